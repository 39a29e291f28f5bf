"""Lowers the ops that touch NumPy's complex arrays, whose parts alternate in memory."""

from functrans._array.layout import Layout
from functrans._compile.native import array_rules
from functrans._compile.native.expressions import copied, is_native, load
from functrans._compile.native.forms import Forms, Fused, stored
from functrans._compile.native.memory import Region, allocate
from functrans._compile.native.steps import Small
from functrans._ir.program import Node, Var
from functrans._ops.memory import take
from functrans._ops.pointwise import imag, is_complex, make_complex, real, real_dtype


def is_compilable(node: Node) -> bool:
    return all(is_complex(x) or is_native(x.dtype) for x in (*node.operands, *node.results))


def _part(whole: Region, which: int) -> Region:
    offset, shape, strides, _ = whole.layout
    layout = Layout(2 * offset + which, shape, tuple(2 * stride for stride in strides))
    return Region(whole.buffer, layout, real_dtype(whole.dtype))


def _write(forms: Forms, form: Small | Fused, target: Region) -> None:
    if isinstance(form, Small):
        forms.store(form, target)
    else:
        forms.loop(form.value, load(target))


def _read_part(forms: Forms, node: Node) -> Small | Fused:
    part = _part(forms.region(node.operands[0]), int(node.op is imag))
    if 0 < part.layout.size <= forms.small_size:
        return forms.loaded(part)
    return Fused(copied(load(part)), part.shape)


def _put_together(forms: Forms, node: Node) -> Fused:
    whole = allocate(node.results[0].shape, node.results[0].dtype)
    for which, x in enumerate(node.operands):
        is_small = type(x) is Var and forms.is_scalars(x)
        form = forms.scalars(x) if is_small else forms.fused(x, whole.shape)
        _write(forms, form, _part(whole, which))
    return stored(whole)


def _take(forms: Forms, node: Node) -> Fused:
    """Pick from each part where it lies."""
    (x, *indices), (result,) = node.operands, node.results
    source, whole = forms.region(x), allocate(result.shape, result.dtype)
    for which in range(2):
        part, picked = (Var(y.shape, real_dtype(y.dtype)) for y in (x, result))
        forms.define(part, stored(_part(source, which)))
        real_node = node._replace(operands=(part, *indices), results=(picked,))
        form = array_rules.lower(forms, real_node, ())
        assert isinstance(form, Small | Fused)
        _write(forms, form, _part(whole, which))
        forms.forget(part)
    return stored(whole)


_RULES = {real: _read_part, imag: _read_part, make_complex: _put_together, take: _take}


def lower(forms: Forms, node: Node) -> Small | Fused | None:
    return _RULES[node.op](forms, node) if node.op in _RULES and is_compilable(node) else None
