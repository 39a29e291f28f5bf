"""Repeats a method over a stack: inside a nest, or else as a routine that threads may share."""

import math
from collections.abc import Callable, Sequence
from typing import cast

from functrans._array.layout import Layout
from functrans._compile.native.expressions import INDEX, load, number
from functrans._compile.native.forms import Forms, Fused, stored
from functrans._compile.native.ir import Operand
from functrans._compile.native.memory import Region, allocate
from functrans._compile.native.threads import thread_count
from functrans._compile.native.tight import factorisations, sorting
from functrans._compile.native.tight.code import Code, Index, Place
from functrans._compile.native.tight.elements import Arrays, Elements
from functrans._compile.native.tight.methods import Method
from functrans._compile.native.tight.sharing import SharedCode
from functrans._core.dispatch import Op
from functrans._core.spec import Shape
from functrans._ir.program import Atom, Node

_KIND = "factorisations and sorts"
_SHARED_FROM = 300_000  # additions
_MOST_ROUTINES = 16  # LLVM optimises each, so an unrolled loop over many shapes would be slow

_METHODS: dict[Op, Callable[[Node], Method | None]] = {**factorisations.METHODS, **sorting.METHODS}


def method_for(node: Node) -> Method | None:
    if node.op not in _METHODS or any(0 in x.shape for x in node.operands):
        return None
    return _METHODS[node.op](node)


def _with_stack_first(method: Method, place: Place, is_operand: bool) -> Place:
    layout = place.layout
    if method.axis is not None:
        others = (axis for axis in range(len(layout.shape)) if axis != method.axis)
        layout = layout.select([*others, method.axis])
    elif is_operand and method.stack:
        layout = layout.broadcast(method.stack + layout.shape[-2:])
    return place._replace(layout=layout)


def _item(code: Code, whole: Place, index: Index) -> Place:
    _, shape, strides, *_ = whole.layout
    start = code.address(whole, index + (0,) * (len(shape) - len(index)))
    return Place(start, Layout(0, shape[len(index) :], strides[len(index) :]), whole.dtype)


def _unravelled(code: Code, position: Operand, shape: Shape) -> Index:
    index: list[Operand] = []
    for extent in shape[:0:-1]:
        position, last = code.divide(position, extent)
        index.insert(0, last)
    return (position, *index) if shape else ()


def _repeat(
    code: Code, method: Method, operands: Sequence[Place], results: Sequence[Place], shares: bool
) -> None:
    places = [_with_stack_first(method, x, is_operand=True) for x in operands]
    places += [_with_stack_first(method, x, is_operand=False) for x in results]
    count = math.prod(method.stack)
    is_shared = shares and isinstance(code, SharedCode)
    loop = cast(SharedCode, code).turns(count, count, 1) if is_shared else code.count(count)
    with loop as position:
        index = _unravelled(code, position, method.stack)
        method.write(code, *(_item(code, x, index) for x in places))
        code.spend(method.work)


def in_a_nest(arrays: Arrays, node: Node, *operands: Elements) -> list[Elements]:
    code, method = arrays.code, method_for(node)
    assert method is not None
    results = [code.room(x.shape, x.dtype) for x in node.results]
    _repeat(code, method, list(map(arrays.own_place, operands)), results, shares=False)
    return list(map(arrays.fetched, results))


def _at_the_start(forms: Forms, x: Atom) -> Region:
    """An offset would be part of the text, and so keep like steps from sharing their code."""
    region = forms.region(x)
    return forms.materialise(stored(region)) if region.layout.offset else region


def as_routine(forms: Forms, node: Node) -> list[Fused] | None:
    if (method := method_for(node)) is None or sorting.is_faster_in_numpy(node):
        return None
    count = math.prod(method.stack)
    is_large = count > 1 < thread_count() and count * method.work >= _SHARED_FROM
    code = SharedCode(0, _KIND) if is_large and not method.has_threads else Code(0)
    operands = [code.place_of(_at_the_start(forms, x)) for x in node.operands]
    results = [allocate(x.shape, x.dtype) for x in node.results]
    _repeat(code, method, operands, list(map(code.place_of, results)), shares=True)
    first, *others = code.routines(0, [x.buffer for x in results])
    if first.text not in forms.methods and len(forms.methods) >= _MOST_ROUTINES:
        return None
    forms.methods.add(first.text)
    if isinstance(code, SharedCode):
        forms.loop(number(0, INDEX), load(code.board))
    forms.steps += [first._replace(kind=_KIND), *others]
    return list(map(stored, results))
