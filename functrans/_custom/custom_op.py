"""``custom_op``: opaque code, with its aliasing and its writes declared."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from functrans._array.array import Array, view
from functrans._array.cell import note_layout_mattered
from functrans._array.kinds import ARRAY, SCALAR
from functrans._array.layout import Layout, shadow
from functrans._array.operands import supported, value_of
from functrans._array.ufuncs import deliver
from functrans._core import pytree
from functrans._core.dispatch import inside_transform
from functrans._core.errors import ArgumentError, OutputError, SharedWriteError, UnsupportedError
from functrans._core.spec import Spec
from functrans._custom.closure import Closure
from functrans._custom.derivatives import name_of
from functrans._custom.invocation import Invocation, Returned, opaque_call
from functrans._custom.names import named_call, registered
from functrans._custom.user_rule import objects_in, rules_being_transposed, with_rule
from functrans._ops.control import opaque
from functrans._transforms.boundary import Boundary
from functrans._transforms.exit import Exit
from functrans._transforms.leaves import entry_layout, is_array, overlapping
from functrans._transforms.settling import routed
from functrans._transforms.transformed import Transformed

OptionalRule = Callable[..., object] | None


def _leaf_position(boundary: Boundary, args: Sequence[object], index: int) -> int:
    if not -len(args) <= index < len(args) or not is_array(args[index]):
        raise ArgumentError(
            f"{boundary.name} views or writes argument {index}, which is not an array.",
            "Pass an array there, by position.",
        )
    return boundary.spans[index % len(args)].start


def _declare(code: Invocation, shape: Callable[..., object], boundary: Boundary) -> None:
    leaves = list(boundary.leaves)
    for position in code.positions:
        leaves[position] = Spec(leaves[position].shape, leaves[position].dtype)
    args, kwargs = boundary.structure.unflatten(leaves)
    specs, structure = pytree.flatten(shape(*args, **kwargs))
    if not all(type(spec) is Spec for spec in specs):
        raise OutputError(
            f"the shape rule of {code.name} returned something other than Specs.",
            "Return a Spec(shape, dtype) in place of each array that the op returns.",
        )
    code.returned = Returned(structure, [Spec(x.shape, supported(x.dtype)) for x in specs], None)
    code.forms, code.is_declared = [(ARRAY if x.shape else SCALAR, None) for x in specs], True


def _view_of(source: Any, region: Layout) -> Any:
    layout = entry_layout(source)
    if region == layout:
        return source
    if type(source) is Array:
        return view(source, region)
    size = source.itemsize
    made = shadow(
        source,
        (region.offset - layout.offset) * size,
        region.shape,
        tuple(s * size for s in region.strides),
    )
    made.flags.writeable = region.writeable
    return made


def _run_custom_op(
    kernel: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    aliases: int | None,
    mutates: tuple[int, ...],
    shape: OptionalRule,
    jvp: OptionalRule,
    vjp: OptionalRule,
    batch: OptionalRule,
    saved_as: str | None,
) -> Any:
    boundary = Boundary(name_of(kernel), args, kwargs)
    name, leaves = boundary.name, boundary.leaves
    if not inside_transform() and Array not in map(type, leaves):
        return kernel(*args, **kwargs)
    aliased = None if aliases is None else _leaf_position(boundary, args, aliases)
    written = [_leaf_position(boundary, args, index) for index in mutates]
    for position in written:
        if not entry_layout(leaves[position]).writeable:
            raise ValueError("assignment destination is read-only")
        if overlapping(leaves, position):
            raise SharedWriteError(
                f"{name} writes to an argument that overlaps another.",
                "Pass a copy of one of them.",
            )
    code = Invocation(name, kernel, batch, (tuple(args), dict(kwargs)), aliased, written)
    code.named_call = named_call(saved_as, args, kwargs)
    if written or aliased is not None or any(leaves[p].ndim > 1 for p in code.positions):
        note_layout_mattered()  # the kernel can see it
    if shape is not None and aliased is None:
        _declare(code, shape, boundary)
    # The rules cover no keyword, so a derivative by one is left for the op to refuse.
    covered = len(pytree.leaves(tuple(args))) if jvp or vjp else 0
    operands = [
        opaque(value_of(leaves[p])) if p < covered else value_of(leaves[p]) for p in code.positions
    ]
    results, leave = opaque_call.each(*operands, code=code), Exit(())
    assert code.returned is not None
    out = code.returned.structure.unflatten(
        leave(x, *form) for x, form in zip(results, code.forms, strict=False)
    )
    updates = [leave(value) for value in results[len(code.forms) :]]
    if jvp or vjp:
        out, *updates = _differentiable(code, (out, *updates), tuple(args), kwargs, jvp, vjp)
    for position, update in zip(written, updates, strict=True):
        deliver(update, leaves[position])
    return out if code.returned.view is None else _view_of(leaves[aliased or 0], code.returned.view)


def _differentiable(
    code: Invocation,
    outputs: Any,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    jvp: OptionalRule,
    vjp: OptionalRule,
) -> Any:
    """The returned value and the written arrays, with the user's rules attached."""
    name = code.name
    if not vjp and name in rules_being_transposed(args):
        raise UnsupportedError(
            f"the `jvp` of {name} applies that op to a tangent, so it cannot serve reverse mode.",
            "Give custom_op a `vjp` as well.",
        )
    closure = Closure(name, [jvp, vjp], objects_in((args, kwargs)))
    out = with_rule(
        name,
        outputs if len(outputs) > 1 else outputs[0],
        dict(kwargs),
        args,
        closure,
        jvp
        and (lambda out, fixed, primals, tangents: routed(jvp)(out, primals, tangents, **fixed)),
        vjp
        and (
            lambda out, fixed, primals: (out, primals),
            lambda fixed, kept, seed: routed(vjp)(*kept, seed, **fixed),
        ),
        code.named_call,
    )
    return out if len(outputs) > 1 else (out,)


class CustomOp(Transformed):
    @property
    def _is_differentiable(self) -> bool:
        options = self._options
        only_views = options["aliases"] is not None and not options["mutates"]
        return bool(options["jvp"] or options["vjp"] or only_views)


def custom_op(
    kernel: Callable[..., object],
    *,
    aliases: int | None = None,
    mutates: int | Sequence[int] = (),
    shape: OptionalRule = None,
    jvp: OptionalRule = None,
    vjp: OptionalRule = None,
    batch: OptionalRule = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """Opaque code, such as a SciPy solver or a C routine, as an op. It always gets real ndarrays.

    ``aliases`` is the index of the argument that the result views, and ``mutates`` those of the
    arguments that it writes. Every run checks both. The rules are optional:

    - ``shape(*args)`` gets a ``Spec`` for each array, and gives one for each result. Without it,
      tracing runs the kernel once.
    - ``jvp(out, primals, tangents)`` gives the tangent of ``out``, and ``vjp(out, primals,
      cotangent)`` a tuple of cotangents. Either serves both modes, unless it is opaque itself. If
      the op writes, ``out`` is ``(result, *written arrays)``, and ``primals`` are as on entry.
    - ``batch(in_dims, *args)`` is the kernel for a batch, which lies on axis 0 where ``in_dims``
      says 0. Without it, ``vmap`` loops.

    With a ``name``, graphs that hold it can be saved.
    """
    mutates = (mutates,) if isinstance(mutates, int) else tuple(mutates)
    if not all(type(index) is int for index in (*mutates, 0 if aliases is None else aliases)):
        raise ArgumentError(
            f"custom_op was given aliases={aliases!r} and mutates={mutates!r}.",
            "Give the indices of positional arguments.",
        )
    rules = {"shape": shape, "jvp": jvp, "vjp": vjp, "batch": batch}
    options = {"aliases": aliases, "mutates": mutates, "saved_as": name, **rules}
    return registered(name, CustomOp(_run_custom_op, kernel, options))
