"""Which ops can meet a special point, and a tally of how often they have."""

import functools
import operator
from collections.abc import Callable, Collection
from typing import NamedTuple, cast

import numpy as np

from functrans._core.dispatch import Op, Params, Tensor
from functrans._core.spec import Flags, NDArray, Value, Values, as_index, as_truth, is_inexact
from functrans._ir.program import Node, Var
from functrans._ops.control import opaque
from functrans._ops.norms import norm
from functrans._ops.pointwise import UFUNC_OPS, astype, broadcast_shapes, convert, equal
from functrans._ops.reductions import any_true, total
from functrans._ops.shapes import broadcast
from functrans._ops.ufuncs import absolute, isinf, minimum
from functrans._ops.windows import within

_COUNT = np.dtype(np.int64)
_ONE_OP = 1 << 32  # what an op with ties counts for, beside 1 for each of its elements that has one


class Tally(NamedTuple):
    exact: Value  # a test of equality holds, or a slope is infinite
    close: Value  # the two sides of an inequality tie
    zeros: Value  # a magnitude is zero, which may go on to be compared with a tolerance
    kinks: Value  # `maximum` or `minimum` ties
    tests: Value  # comparisons, tied or not
    faults: Value  # errors that would have been raised


EXACT, CLOSE, ZEROS, KINKS, TESTS, FAULTS = range(len(Tally._fields))
NOTHING = Tally(*[as_index(0)] * len(Tally._fields))


class Met(NamedTuple):
    """An op's operands."""

    operands: Values
    varying: Flags
    params: Params
    terms: Values = ()  # of the subtraction that came just before it, if any
    counts: Values = ()  # of the elements along each axis that are not padding


def _constant(x: Value) -> Value:
    """Or an enclosing derivative would take our own tests for the user's."""
    return opaque(x) if isinstance(x, Tensor) else x


def _is_zero(x: Value) -> Value:
    return equal(opaque(x), x.dtype.type(0)) if isinstance(x, Tensor) else cast(Value, x == 0)


def _are_equal(met: Met) -> Value:
    return equal(*map(_constant, met.operands))


@functools.cache
def _rounding(dtype: np.dtype[np.floating]) -> float:
    return 4 * float(np.finfo(dtype).eps)


def _are_close(a: Value, b: Value) -> Value:
    """Scalars tie if they differ by rounding alone. Arrays, for speed, must be equal."""
    if a.shape or b.shape or a.dtype.kind != "f":
        return equal(_constant(a), _constant(b))
    if not isinstance(a, Tensor) and not isinstance(b, Tensor):
        x, y = float(a), float(b)
        return as_truth(abs(x - y) <= min(abs(x), abs(y)) * _rounding(a.dtype))
    a, b = _constant(a), _constant(b)
    if any(not isinstance(x, Tensor) and not x for x in (a, b)):
        return equal(a, b)
    with np.errstate(all="ignore"):
        return absolute(a - b) <= minimum(absolute(a), absolute(b)) * _rounding(a.dtype)


def _magnitude(met: Met) -> Value:
    is_zero = _is_zero(met.operands[0])
    return is_zero | _are_close(*met.terms) if met.terms and not is_zero.shape else is_zero


def _is_whole(exponent: Value) -> bool:
    return not isinstance(exponent, Tensor) and bool((exponent == abs(np.rint(exponent))).all())


def _root(met: Met) -> Value | None:
    base, exponent = met.operands
    return None if _is_whole(exponent) or not met.varying[0] else _is_zero(base)


def _truth(met: Met) -> Value | None:
    return _is_zero(met.operands[0]) if met.params["dtype"].kind == "b" else None


def _zero_at(position: int) -> Callable[[Met], Value | None]:
    return lambda met: _is_zero(met.operands[position]) if met.varying[position] else None


def _named(names: str) -> list[Op]:
    return [UFUNC_OPS[getattr(np, name)] for name in names.split()]


_EQUALITIES = _named("equal not_equal")
_INEQUALITIES = _named("less less_equal greater greater_equal")
_BY_SECOND = _named("divide copysign")
COMPARISONS = frozenset(_EQUALITIES + _INEQUALITIES)
MAGNITUDES = frozenset(_named("absolute fabs"))
_TESTS: dict[Op, tuple[int, Callable[[Met], Value | None]]] = {
    **dict.fromkeys(_EQUALITIES, (EXACT, _are_equal)),
    **dict.fromkeys(_INEQUALITIES, (CLOSE, lambda met: _are_close(*met.operands))),
    **dict.fromkeys(_named("sign heaviside sqrt cbrt reciprocal log"), (EXACT, _zero_at(0))),
    **dict.fromkeys(_BY_SECOND, (EXACT, _zero_at(1))),
    **dict.fromkeys(_named("power float_power"), (EXACT, _root)),
    **dict.fromkeys(
        _named("arcsin arccos arccosh"),
        (EXACT, lambda met: _is_zero(absolute(_constant(met.operands[0])) - 1)),
    ),
    **dict.fromkeys(MAGNITUDES, (ZEROS, _magnitude)),
    **dict.fromkeys(_named("maximum minimum fmax fmin"), (KINKS, _are_equal)),
    UFUNC_OPS[np.hypot]: (ZEROS, lambda met: operator.and_(*map(_is_zero, met.operands))),
    norm: (ZEROS, lambda met: _is_zero(norm(_constant(met.operands[0]), **met.params))),
    astype: (EXACT, _truth),
}
SUSPECTS = frozenset(_TESTS)


class Converging:
    """Tells a residual that has shrunk to zero, as Newton's does, from a zero that was given."""

    _largest = _last = 0.0

    def has_converged(self, x: NDArray) -> bool:
        size = float(np.max(abs(x), initial=0) if x.shape else abs(x))
        if not size <= self._last:  # another run has begun
            self._largest = size
        last, self._last = self._last, size
        return 0 < (size or last) <= 1e-4 * self._largest


def can_tie(node: Node, varying: Collection[int]) -> bool:
    """For one of the ``SUSPECTS``, some of which have ties only with certain operands."""
    if node.op is astype:
        return bool(node.params["dtype"].kind == "b")
    if _TESTS[node.op][1] is _root:
        return 0 in varying and (type(node.operands[1]) is Var or not _is_whole(node.operands[1]))
    return 1 in varying if node.op in _BY_SECOND else True


def ties_of(op: Op, met: Met, is_precise: bool) -> tuple[int, Value | int]:
    """The kind of an op's ties, and how many elements have one, or else just whether any has."""
    kind, test = _TESTS[op]
    if (found := test(met)) is None:
        return kind, 0
    if not isinstance(found, Tensor):
        return kind, int(np.count_nonzero(found) if found.shape else found)
    if met.counts:
        found = within(broadcast(found, broadcast_shapes(met.operands)), *met.counts, fill=0)
    if not (axes := tuple(range(found.ndim))):
        return kind, found
    return kind, total(convert(found, _COUNT), axes=axes) if is_precise else any_true(
        found, axes=axes
    )


def counted(elements: Value | int) -> Value:
    """What an op's ties add to a tally."""
    if isinstance(elements, int):
        return as_index(elements and _ONE_OP + elements)
    if elements.dtype.kind == "b":
        return convert(elements, _COUNT) * (_ONE_OP + 1)
    return convert(elements > 0, _COUNT) * _ONE_OP + elements


def may_be_true(x: Value | int) -> bool:
    return isinstance(x, Tensor) or bool(x)


def plus(a: Value | int, b: Value | int) -> Value:
    return cast(Value, (a + b if may_be_true(a) else b) if may_be_true(b) else a)


def either(*flags: Value) -> Value:
    return functools.reduce(operator.or_, [*filter(may_be_true, flags)] or [as_truth(False)])


def both(a: Value, b: Value) -> Value:
    return a & b if may_be_true(a) and may_be_true(b) else as_truth(False)


def _anywhere(masks: Values) -> Value:
    return either(*(any_true(x, axes=tuple(range(x.ndim))) if x.ndim else x for x in masks))


def is_infinite(values: Values) -> Value:
    return _anywhere([isinf(_constant(x)) for x in values if is_inexact(x)])


def is_nothing(values: Values) -> Value:
    return ~_anywhere([~_is_zero(x) for x in values])


def is_special(tally: Tally, is_higher_order: bool) -> Value:
    """Whether ties raise the question. One kink is shared equally, which suits the first order."""
    ties, sharp = plus(tally.exact, tally.close), plus(tally.zeros, tally.kinks)
    if is_higher_order:
        return plus(ties, sharp) > 0
    return either(ties > 0, sharp >= 2 * _ONE_OP, both(tally.zeros > 0, tally.tests > 0))
