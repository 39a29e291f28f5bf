"""The public control-flow functions: pytrees in and out, and flat values to the ops between."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._array.array import Array
from functrans._array.kinds import SCALAR, WEAK
from functrans._array.operands import value_of
from functrans._control.bodies import Bodies
from functrans._core import pytree
from functrans._core.callables import Parameters, Result
from functrans._core.dispatch import Tensor, active_levels
from functrans._core.errors import ArgumentError, OutputError
from functrans._core.spec import Value, describe
from functrans._custom.closure import Sealed
from functrans._custom.derivatives import has_traced
from functrans._custom.user_rule import Template, values_in
from functrans._graph import branches, loops
from functrans._graph.program import Program
from functrans._graph.proxy import CaptureLevel
from functrans._ops.pointwise import convert
from functrans._ops.reductions import any_true
from functrans._transforms.batching import BatchedTensor
from functrans._transforms.boundary import Boundary
from functrans._transforms.devices import entry_point, fetched
from functrans._transforms.exit import Exit
from functrans._transforms.leaves import is_array, is_numeric, kind_of
from functrans._transforms.transformed import Transformed

_CARRY = "the carry after a step of {} and before it"


def _truth(name: str, predicate: Any) -> Value:
    value = value_of(predicate) if is_numeric(predicate) else None
    if value is None or value.shape:
        what = f"a {type(predicate).__name__}" if value is None else describe(value)
        raise ArgumentError(
            f"the predicate of {name} is {what}, not a scalar.",
            "Reduce it with np.any or np.all, or use np.where to choose elementwise.",
        )
    return convert(fetched(value), np.dtype(bool))


def _types(tree: Any) -> Any:
    """What must stay the same between branches and between steps."""
    leaves, structure = pytree.flatten(tree)
    return structure, [describe(value_of(x)) if is_numeric(x) else x for x in leaves]


def _matched(tree: Any, other: Any) -> Any:
    """The tree, with each Python number in the dtype that it takes beside its counterpart."""
    leaves, structure = pytree.flatten(tree)
    others, other_structure = pytree.flatten(other)
    if structure != other_structure:
        return tree

    def match(x: Any, y: Any) -> Any:
        if not is_numeric(x) or not is_numeric(y) or kind_of(x) is not WEAK:
            return x
        dtype = np.result_type(x, y)
        if dtype == value_of(x).dtype and kind_of(y) is WEAK:
            return x
        return Exit(())(value_of(x, dtype), SCALAR)

    return structure.unflatten(map(match, leaves, others))


def _require_alike(got: Any, expected: Any, what: str) -> None:
    if got != expected:
        shown = [pytree.brief(structure.unflatten(leaves)) for structure, leaves in (got, expected)]
        raise OutputError(
            f"{what} differ: {shown[0]} and {shown[1]}.",
            "Give both the same structure, shapes and dtypes, with astype if need be.",
        )


def _stand_ins(tree: Any) -> Any:
    """A tree that promotes and is shaped like one whose traced values are about to die."""

    def stand_in(x: Any) -> Any:
        if type(x) is not Array:
            return x
        return np.broadcast_to(x.dtype.type(0), x.shape) if is_array(x) else x.__class__(0)

    return pytree.map_leaves(stand_in, tree)


def _export(like: Any, values: Sequence[Value]) -> Any:
    leave, items = Exit(()), iter(values)

    def export(x: Any) -> Any:
        if not is_numeric(x):
            return x
        value = next(items)
        return leave(value) if value.shape or is_array(x) else leave(value, SCALAR)

    return pytree.map_leaves(export, like)


def _run_directly(
    name: str, function: Any, operands: Sequence[Any], keeps_numbers: bool = False
) -> Any:
    """Call a body that Python has chosen, as a traced one would run: on copies, with no effects."""
    template, values = Template(operands), values_in(operands)
    with Sealed(name):
        out = function(*template.fill(values))
        values = values_in(out)
    return Template(out).fill(values) if keeps_numbers else _export(out, values)


@entry_point
def cond(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """``true_fun(*operands) if pred else false_fun(*operands)``, where ``pred`` may be traced.

    The branches must return the same structure, shapes and dtypes. They work on copies.
    """
    holds = _truth("cond", pred)
    if not isinstance(holds, Tensor):
        return _run_directly("cond", true_fun if holds else false_fun, operands)
    bodies = Bodies("cond", true_fun, false_fun)
    template, values = Template(operands), values_in(operands)
    outs: dict[bool, Any] = {}

    def trace(taken: bool) -> Program:
        def branch(inputs: Sequence[Value]) -> Sequence[Value]:
            out = (true_fun if taken else false_fun)(*template.fill(inputs))
            out = _matched(out, outs[not taken]) if (not taken) in outs else out
            outs[taken] = _stand_ins(out)
            return values_in(out)

        return bodies.trace(branch, values)

    programs = [trace(False), trace(True)]
    if _types(outs[False]) != _types(outs[True]):
        programs[0] = trace(False)  # its Python numbers can now adopt the other's dtypes
    _require_alike(_types(outs[True]), _types(outs[False]), "the results of cond's branches")
    finished = tuple(bodies.finish(program, holds) for program in programs)
    return _export(outs[True], branches.cond(holds, *bodies.closed(), *values, branches=finished))


def _trace_step(
    bodies: Bodies, name: str, step: Callable[[Any, Any], Any], init: Any, items: Any
) -> tuple[Program, Any, Any]:
    """A body that gives ``(carry, stacked)``: its program, the start, and what it stacks."""
    found: list[Any] = []

    def trace(start: Any) -> Program:
        template = Template((start, items))

        def body(inputs: Sequence[Value]) -> Sequence[Value]:
            carry, stacked = step(*template.fill(inputs))
            carry = _matched(carry, start)
            found[:] = _stand_ins((carry, stacked))
            return values_in((carry, stacked))

        return bodies.trace(body, template.specs)

    program = trace(init)
    # A Python number that starts a carry adopts the dtype that the body gives it.
    while _kinds(init) != _kinds(init := _matched(init, found[0])):
        program = trace(init)
    _require_alike(_types(found[0]), _types(init), _CARRY.format(name))
    return program, init, found[1]


def _kinds(tree: Any) -> list[Any]:
    return [kind_of(x) for x in pytree.leaves(tree)]


def _is_capturing() -> bool:
    """If not, a loop runs in Python, where its body may index plain arrays and branch on values."""
    return any(isinstance(level, CaptureLevel) for level in active_levels())


def _scan_directly(step: Callable[[Any, Any], Any], carry: Any, xs: Any, order: range) -> Any:
    ys: list[Any] = [None] * len(order)
    for index in order:
        item = pytree.map_leaves(operator.itemgetter(index), xs)
        new, ys[index] = _run_directly("scan", step, (carry, item), keeps_numbers=True)
        new = _matched(new, carry)
        _require_alike(_types(new), _types(_matched(carry, new)), _CARRY.format("scan"))
        carry = new
    stacks = pytree.map_leaves(
        lambda *items: np.stack(items) if is_numeric(items[0]) else items[0], *ys
    )
    return _export((carry, stacks), values_in((carry, stacks)))


def _in_any_example(holds: Value) -> bool:
    while isinstance(holds, Tensor):
        if type(holds) is BatchedTensor:
            holds = any_true(holds.value, axes=(0,))
        else:
            holds = holds.decide("whether while_loop goes on")
    return bool(holds)


@entry_point
def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any
) -> Any:
    """``while cond_fun(val): val = body_fun(val)``. Under ``vmap`` each example stops on its own.

    ``val`` starts as ``init_val``, and its last value is returned. It is a pytree that keeps its
    structure, shapes and dtypes. Under ``jit`` and ``make_fx`` the loop is one op, which reverse
    mode cannot differentiate.
    """
    if not _is_capturing():
        carry = _run_directly("while_loop", lambda x: x, (init_val,))
        while _in_any_example(
            holds := _truth("while_loop", _run_directly("while_loop", cond_fun, (carry,)))
        ):
            carry = cond(Array(holds, None, SCALAR), body_fun, lambda x: x, carry)
        return carry
    bodies = Bodies("while_loop", body_fun, cond_fun)
    body, init, _ = _trace_step(
        bodies, "while_loop", lambda x, _: (body_fun(x), None), init_val, None
    )
    template = Template(init)
    test = bodies.trace(
        lambda xs: [_truth("while_loop", cond_fun(template.fill(xs)))], template.specs
    )
    programs = {"test": bodies.finish(test), "body": bodies.finish(body)}
    return _export(init, loops.while_op(*bodies.closed(), *values_in(init), **programs))


def _length(sequences: Sequence[Any], length: int | None) -> int:
    lengths = {len(x) if is_array(x) and x.ndim else None for x in sequences}
    lengths |= set() if length is None else {operator.index(length)}
    if len(lengths) != 1 or None in lengths or min(lengths) < 0:  # type: ignore[operator, type-var]
        raise ArgumentError(
            f"scan needs one length, but its sequences and `length` give {lengths or 'none'}.",
            "Pass arrays whose first axes agree, or xs=None and a length.",
        )
    return lengths.pop() or 0


@entry_point
def scan(
    f: Callable[[Any, Any], Any],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
) -> Any:
    """Run ``carry, y = f(carry, x)`` along the first axis of ``xs``: the last carry and stacked ys.

    The carry starts as ``init``, and keeps its structure, shapes and dtypes. With ``xs=None``,
    ``length`` gives the number of steps. ``reverse`` starts from the end, and leaves each ``y`` at
    the index of its ``x``.

    Under ``jit`` and ``make_fx`` the loop is one op, so the length does not affect the time to
    compile. ``unroll`` is JAX's hint, and has no effect.
    """
    count = _length(pytree.leaves(xs), length)
    items = pytree.map_leaves(lambda x: np.broadcast_to(x.dtype.type(0), x.shape[1:])[()], xs)

    def step(carry: Any, item: Any) -> Any:
        out = f(carry, item)
        if not isinstance(out, tuple | list) or len(out) != 2:
            raise OutputError(
                "the body of scan did not return a pair.", "Return (carry, y), where y may be None."
            )
        return out

    if count and not _is_capturing():
        return _scan_directly(step, init, xs, range(count)[:: -1 if reverse else 1])
    bodies = Bodies("scan", f)
    body, init, stacked = _trace_step(bodies, "scan", step, init, items)
    closed, carry = bodies.closed(), values_in(init)
    walk = loops.Walk(len(closed), len(carry), count, bool(reverse))
    return _export(
        (init, stacked),
        loops.scan(*closed, *carry, *values_in(xs), body=bodies.finish(body), walk=walk),
    )


@entry_point
def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Callable[[Any, Any], Any],
    init_val: Any,
    *,
    unroll: int | bool | None = None,
) -> Any:
    """``for i in range(lower, upper): val = body_fun(i, val)``, starting from ``init_val``.

    With fixed bounds it is a ``scan``, and with traced ones a ``while_loop``. ``unroll`` is
    JAX's hint, and has no effect.
    """
    if not all(
        is_numeric(x) and not np.ndim(x) and np.result_type(x).kind in "iu" for x in (lower, upper)
    ):
        raise ArgumentError(
            "the bounds of fori_loop are not integer scalars.", "Convert them with astype(int)."
        )

    def step(state: Any) -> Any:
        return state[0] + 1, body_fun(*state)

    if has_traced((lower, upper)):
        return while_loop(lambda state: state[0] < upper, step, (lower, init_val))[1]
    steps = len(range(lower, upper))
    return scan(lambda state, _: (step(state), None), (lower, init_val), length=steps)[0][1]


def _run_checkpoint(function: Any, args: Any, kwargs: Any) -> Any:
    if not any(active_levels()):
        return function(*args, **kwargs)
    leaves, structure = pytree.flatten((args, kwargs))
    positions = [p for p, x in enumerate(leaves) if type(x) is Array and has_traced(x)]
    traced = [leaves[p] for p in positions]
    template, values = Template(traced), values_in(traced)
    bodies, found = Bodies("checkpoint", function), []

    def body(inputs: Sequence[Value]) -> Sequence[Value]:
        given = dict(zip(positions, template.fill(inputs), strict=True))
        boundary = Boundary(
            "checkpoint",
            *pytree.unflatten(structure, [given.get(p, x) for p, x in enumerate(leaves)]),
        )
        boundary.admit_rest("but checkpoint runs it again, on the arguments as they were")
        out = boundary.call(function)
        found.append(_stand_ins(out))
        return values_in(out)

    program = bodies.finish(bodies.trace(body, values, real=True))
    return _export(found[0], branches.checkpoint(*bodies.closed(), *values, body=program))


def checkpoint(f: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """``f``, whose intermediates reverse mode computes again instead of keeping them.

    That trades time for memory. Under a transform, ``f`` may not write to its arguments.
    """
    return Transformed(_run_checkpoint, f, {})
