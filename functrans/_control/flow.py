"""The public control-flow functions: pytrees in and out, and flat values to the ops between."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from functrans._array.array import Array
from functrans._array.boxes import Integer, as_integer, as_value, limits, plus, steps_between
from functrans._array.kinds import SCALAR, WEAK
from functrans._array.operands import value_of
from functrans._array.windows import integer_of
from functrans._control.bodies import Bodies, as_scan, trace_step, trace_test
from functrans._core import pytree
from functrans._core.callables import Parameters, Result
from functrans._core.dispatch import Tensor, active_levels, decide
from functrans._core.errors import ArgumentError, OutputError, not_staged
from functrans._core.sizes import as_number, sizes_of, whole
from functrans._core.spec import (
    Value,
    describe,
    filled,
)
from functrans._custom.derivatives import has_traced
from functrans._custom.user_rule import Template, values_in
from functrans._ir.program import Program
from functrans._ops.pointwise import convert
from functrans._ops.reductions import any_true
from functrans._ops.shapes import zeros_like
from functrans._regions import loops
from functrans._staging.levels import Lifted, apply_op
from functrans._staging.merges import Arm, merge
from functrans._staging.steps import Steps
from functrans._transforms.batching import BatchedTensor
from functrans._transforms.boundary import Boundary
from functrans._transforms.devices import entry_point, fetched
from functrans._transforms.exit import Exit
from functrans._transforms.leaves import is_array, is_numeric, kind_of
from functrans._transforms.proxy import CaptureLevel
from functrans._transforms.settling import routed
from functrans._transforms.transformed import Transformed

_CARRY = "the carry after a step of {} and before it"


def _truth(name: str, predicate: object) -> Value:
    value = value_of(predicate) if is_numeric(predicate) else None
    if value is None or value.shape:
        what = f"a {type(predicate).__name__}" if value is None else describe(value)
        raise ArgumentError(
            f"the predicate of {name} is {what}, not a scalar.",
            "Reduce it with np.any or np.all, or use np.where to choose elementwise.",
        )
    return convert(fetched(value), np.dtype(bool))


def _types(tree: object) -> Any:
    """What must stay the same between branches and between steps."""
    leaves, structure = pytree.flatten(tree)
    return structure, [describe(value_of(x)) if is_numeric(x) else x for x in leaves]


def _matched(tree: object, other: object) -> Any:
    """The tree, with each Python number in the dtype that it takes beside its counterpart."""
    leaves, structure = pytree.flatten(tree)
    others, other_structure = pytree.flatten(other)
    if structure != other_structure:
        leaves, structure = pytree.flatten(tree := pytree.reordered(tree, other_structure))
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


def _stand_ins(tree: object) -> Any:
    """A tree that promotes and is shaped like one whose traced values are about to die."""

    def stand_in(x: object) -> Any:
        if type(x) is not Array:
            return x
        if is_array(x) and sizes_of(x.shape):
            return Array(filled(x.shape, x.dtype))
        return np.broadcast_to(x.dtype.type(0), x.shape) if is_array(x) else x.__class__(0)

    return pytree.map_leaves(stand_in, tree)


def _export(like: object, values: Sequence[Value]) -> Any:
    leave, items = Exit(()), iter(values)

    def export(x: object) -> Any:
        if not is_numeric(x):
            return x
        value = next(items)
        return leave(value) if value.shape or is_array(x) else leave(value, SCALAR)

    return pytree.map_leaves(export, like)


def _run_directly(
    function: Callable[..., object],
    operands: Sequence[object],
    keeps_numbers: bool = False,
) -> Any:
    """Call a body that Python has chosen, as a traced one would run: on copies."""
    out = routed(function)(*Template(operands).fill(values_in(operands)))
    values = values_in(out)
    return Template(out).fill(values) if keeps_numbers else _export(out, values)


@entry_point
def cond(
    pred: object,
    true_fun: Callable[..., object],
    false_fun: Callable[..., object],
    *operands: object,
) -> Any:
    """``true_fun(*operands) if pred else false_fun(*operands)``, where ``pred`` may be traced.

    The branches must return the same structure, shapes and dtypes. They work on copies.
    """
    holds = _truth("cond", pred)
    if not isinstance(holds, Tensor):
        return _run_directly(true_fun if holds else false_fun, operands)
    bodies = Bodies("cond", true_fun, false_fun)
    return bodies.staged_or(
        lambda: _staged_cond(bodies, holds, (false_fun, true_fun), operands),
        lambda: _run_directly(true_fun if decide(holds, "cond") else false_fun, operands),
    )


def _staged_cond(
    bodies: Bodies,
    holds: Value,
    functions: Sequence[Callable[..., object]],
    operands: Sequence[object],
) -> Any:
    template, values, lifted = Template(operands), values_in(operands), Lifted()
    outs: dict[bool, Any] = {}

    def trace(taken: bool) -> Arm:
        def branch() -> Sequence[Value]:
            out = routed(functions[taken])(*template.fill(values))
            out = _matched(out, outs[not taken]) if (not taken) in outs else out
            outs[taken] = _stand_ins(out)
            return values_in(out)

        return bodies.arm(branch, lifted)

    arms = [trace(False), trace(True)]
    if not outs:
        raise not_staged("both branches of cond raise")
    if len(outs) == 2 and _types(outs[False]) != _types(outs[True]):
        arms[0] = trace(False)  # its Python numbers can now adopt the other's dtypes
        _require_alike(_types(outs[True]), _types(outs[False]), "the results of cond's branches")
    like = outs[max(outs)]
    arms = [
        x._replace(results=list(map(zeros_like, values_in(like)))) if x.raises else x for x in arms
    ]
    return _export(like, merge(holds, arms, lifted, bodies.site))


class _Step(NamedTuple):
    steps: Steps
    program: Program  # of the index, the carry, the items, and then what else it carries
    start: Any
    stacked: Any


def _trace_step(
    bodies: Bodies,
    count: Integer | None,
    step: Callable[[Value, Any, Any], Any],
    init: object,
    items: object = None,
) -> _Step:
    """For a body that takes the index, the carry and some items, and gives ``(carry, stacked)``."""
    found: list[Any] = []

    def trace(start: object) -> tuple[Steps, Program]:
        template, steps = Template((start, items)), bodies.steps(count)

        def body(index: Value, *inputs: Value) -> Sequence[Value]:
            carry, stacked = step(index, *template.fill(inputs))
            carry = _matched(carry, start)
            found[:] = _stand_ins((carry, stacked))
            return values_in((carry, stacked))

        return steps, trace_step(steps, body, template.specs)

    traced = trace(init)
    # A Python number that starts a carry adopts the dtype that the body gives it.
    while _kinds(init) != _kinds(init := _matched(init, found[0])):
        traced = trace(init)
    _require_alike(_types(found[0]), _types(init), _CARRY.format(bodies.name))
    return _Step(*traced, init, found[1])


def _without_index(program: Program) -> Program:
    return Program(program.inputs[1:], program.nodes, program.outputs)


def _narrows(init: object, settled: object) -> bool:
    """Whether a Python number would lose digits, or range, by starting as the dtype it ends in.

    The first step must then see the number itself, so it is taken before the loop.
    """
    pairs = zip(values_in(init), values_in(settled), strict=True)
    return any(not np.can_cast(before.dtype, after.dtype) for before, after in pairs)


def _kinds(tree: object) -> list[Any]:
    return [kind_of(x) for x in pytree.leaves(tree)]


def _is_capturing() -> bool:
    """If not, a loop runs in Python, where its body may index plain arrays and branch on values."""
    return any(isinstance(level, CaptureLevel) for level in active_levels())


def _scan_directly(step: Callable[[Any, Any], Any], carry: object, xs: object, order: range) -> Any:
    ys: list[Any] = [None] * len(order)
    for index in order:
        item = pytree.map_leaves(operator.itemgetter(index), xs)
        new, ys[index] = _run_directly(step, (carry, item), keeps_numbers=True)
        new = _matched(new, carry)
        _require_alike(_types(new), _types(_matched(carry, new)), _CARRY.format("scan"))
        carry = new
    stacks = pytree.map_leaves(
        lambda *items: np.stack(items) if is_numeric(items[0]) else items[0], *ys
    )
    return _export((carry, stacks), values_in((carry, stacks)))


def _scan_after_first_step(
    step: Callable[[Any, Any], Any], init: Any, xs: Any, count: int, reverse: bool
) -> Any:
    first, rest = (-1, slice(-1)) if reverse else (0, slice(1, None))
    item, others = (pytree.map_leaves(operator.itemgetter(at), xs) for at in (first, rest))
    carry, y = _run_directly(step, (init, item), keeps_numbers=True)
    carry, ys = scan(step, _matched(carry, init), others, count - 1, reverse)

    def joined(later: Any, early: Any) -> Any:
        if not is_numeric(early):
            return later
        parts = [np.stack([early]), later] if count > 1 else [np.stack([early])]
        return np.concatenate(parts[::-1] if reverse else parts)

    return carry, pytree.map_leaves(joined, ys, y)


def _in_any_example(holds: Value) -> bool:
    while isinstance(holds, Tensor):
        if type(holds) is BatchedTensor:
            holds = any_true(holds.value, axes=(0,))
        else:
            holds = holds.decide("whether while_loop goes on")
    return bool(holds)


@entry_point
def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: object
) -> Any:
    """``while cond_fun(val): val = body_fun(val)``. Under ``vmap`` each example stops on its own.

    ``val`` starts as ``init_val``, and its last value is returned. It is a pytree that keeps its
    structure, shapes and dtypes. Under ``jit`` and ``make_fx`` the loop is one op.
    """
    run = functools.partial(_while_directly, cond_fun, body_fun, init_val)
    if not _is_capturing():
        return run()
    bodies = Bodies("while_loop", body_fun, cond_fun)
    return bodies.staged_or(lambda: _staged_while(bodies, cond_fun, body_fun, init_val), run)


def _while_directly(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], carry: object
) -> Any:
    while _in_any_example(holds := _truth("while_loop", _run_directly(cond_fun, (carry,)))):
        if isinstance(holds, Tensor) and not holds.can_be_decided():
            new = cond(Array(holds, None, SCALAR), body_fun, lambda x: x, carry)
        else:
            new = _run_directly(body_fun, (carry,), keeps_numbers=True)
        carry = _matched(new, carry)
    return _run_directly(lambda x: x, (carry,))


def _staged_while(
    bodies: Bodies, cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: object
) -> Any:
    steps, body, init, _ = _trace_step(
        bodies, None, lambda _, x, __: (routed(body_fun)(x), None), init_val
    )
    if _narrows(init_val, init):
        holds = _truth("while_loop", _run_directly(cond_fun, (init_val,)))
        return cond(
            Array(holds, None, SCALAR),
            lambda x: while_loop(cond_fun, body_fun, _matched(routed(body_fun)(x), x)),
            lambda x: _matched(x, _stand_ins(init)),
            init_val,
        )
    template, start = Template(init), values_in(init)
    test = trace_test(
        steps,
        lambda _, *xs: _truth("while_loop", routed(cond_fun)(template.fill(xs))),
        template.specs,
    )
    constants, programs = steps.lifted.closing([_without_index(test), _without_index(body)])
    params = dict(zip(("test", "body"), programs, strict=True))
    found = apply_op(loops.while_op, [*constants, *start, *steps.carry.start()], params)
    steps.carry.finish(found[len(start) :], None)
    return _export(init, found[: len(start)])


def _length(sequences: Sequence[Any], length: int | None) -> int:
    lengths = {x.shape[0] if is_array(x) and x.ndim else None for x in sequences}
    lengths |= set() if length is None else {whole(length)}
    if len(lengths) != 1 or None in lengths or min(lengths) < 0:  # type: ignore[operator, type-var]
        raise ArgumentError(
            f"scan needs one length, but its sequences and `length` give {lengths or 'none'}.",
            "Pass arrays whose first axes agree, or xs=None and a length.",
        )
    return lengths.pop() or 0


@entry_point
def scan(
    f: Callable[[Any, Any], Any],
    init: object,
    xs: object = None,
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

    def step(carry: object, item: object) -> Any:
        out = routed(f)(carry, item)
        if not isinstance(out, tuple | list) or len(out) != 2:
            raise OutputError(
                "the body of scan did not return a pair.", "Return (carry, y), where y may be None."
            )
        return out

    def stage() -> Any:
        traced = _trace_step(bodies, count, lambda _, carry, item: step(carry, item), init, items)
        if count and _narrows(init, traced.start):
            return _scan_after_first_step(step, init, xs, count, bool(reverse))
        own, ys = as_scan(
            traced.steps, traced.program, values_in(traced.start), values_in(xs), bool(reverse)
        )
        return _export((traced.start, traced.stacked), [*own, *ys])

    def run() -> Any:
        return _scan_directly(step, init, xs, range(count)[:: -1 if reverse else 1])

    if count and not _is_capturing():
        return run()
    bodies = Bodies("scan", f)
    return bodies.staged_or(stage, run) if count else stage()


@entry_point
def fori_loop(
    lower: Any,
    upper: Any,
    body_fun: Callable[[Any, Any], Any],
    init_val: object,
    *,
    unroll: int | bool | None = None,
) -> Any:
    """``for i in range(lower, upper): val = body_fun(i, val)``, starting from ``init_val``.

    Under ``jit`` and ``make_fx`` the loop is one op. ``unroll`` is JAX's hint, and has no effect.
    """
    lower, upper = as_number(lower), as_number(upper)
    if not all(
        is_numeric(x) and not np.ndim(x) and np.result_type(x).kind in "iu" for x in (lower, upper)
    ):
        raise ArgumentError(
            "the bounds of fori_loop are not integer scalars.", "Convert them with astype(int)."
        )

    def step(state: Any) -> Any:
        return state[0] + 1, routed(body_fun)(*state)

    def run() -> Any:
        if has_traced((lower, upper)):
            return _while_directly(lambda state: state[0] < upper, step, (lower, init_val))[1]
        steps = range(len(range(lower, upper)))
        return _scan_directly(lambda state, _: (step(state), None), (lower, init_val), None, steps)[
            0
        ][1]

    first, end = integer_of(lower), integer_of(upper)
    if (count := steps_between(first, end, 1)) == 0:
        return _run_directly(lambda x: x, (init_val,))
    if not _is_capturing():
        return run()

    def indexed(k: Value, carry: object, _: None) -> Any:
        index = plus(first, as_integer(k))
        cast(Tensor, index).assume_limits(limits(first)[0], limits(end)[1] - 1)
        typed = Array(
            convert(as_value(index), value_of(lower).dtype),
            None,
            WEAK if kind_of(lower) is WEAK else SCALAR,
        )
        return routed(body_fun)(typed, carry), None

    def stage() -> Any:
        steps, program, start, _ = _trace_step(bodies, count, indexed, init_val)
        if not _narrows(init_val, start):
            return _export(start, steps.counted(program, values_in(start)))
        if isinstance(count, Tensor):
            return while_loop(lambda state: state[0] < upper, step, (lower, init_val))[1]
        carry = _run_directly(body_fun, (lower, init_val), keeps_numbers=True)
        return fori_loop(lower + 1, upper, body_fun, _matched(carry, init_val))

    bodies = Bodies("fori_loop", body_fun)
    return bodies.staged_or(stage, run)


def _run_checkpoint(
    function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> Any:
    if not any(active_levels()):
        return function(*args, **kwargs)
    bodies, found = Bodies("checkpoint", function), []

    def call() -> Any:
        boundary = Boundary("checkpoint", args, kwargs)
        boundary.admit_rest("but checkpoint runs it again, on the arguments as they were")
        return boundary.call(function)

    def body() -> Sequence[Value]:
        found.append(_stand_ins(out := call()))
        return values_in(out)

    def stage() -> Any:
        arm = bodies.arm(body, lifted := Lifted(), is_certain=True)
        return _export(found[-1], merge(None, [arm], lifted, bodies.site))

    return bodies.staged_or(stage, call)


def checkpoint(f: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """``f``, whose intermediates reverse mode computes again instead of keeping them.

    That trades time for memory. Under a transform, ``f`` may not write to its arguments.
    """
    return Transformed(_run_checkpoint, f, {})
