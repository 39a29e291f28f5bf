"""A dependence of unknown slope, so that a derivative through it fails instead of being 0."""

import functools
from typing import NamedTuple

import numpy as np

from functrans._core.dispatch import Op
from functrans._core.errors import UnsupportedError
from functrans._core.spec import Flags, NDArray, Seeds, Value, filled
from functrans._ops.control import check
from functrans._ops.pointwise import elementwise, equal, times


class Refusal(NamedTuple):
    """Why a slope is not known, and what the user can do about it."""

    problem: str
    fix: str

    def unless(self, holds: Value) -> None:
        check(holds, error=functools.partial(UnsupportedError, *self))

    def zeros(self, x: Value, lazy: bool = False) -> Value:
        """Zeros, to add to a value that depends on ``x`` in an unknown way.

        Forward mode cannot tell whether that value will be used. So if ``lazy``, it gets a tangent
        of NaN instead of the error.
        """
        return unknown_slope(x, problem=self.problem, fix=self.fix, lazy=lazy)


def _kernel(x: NDArray, problem: str, fix: str, lazy: bool) -> NDArray:
    return np.zeros_like(x)[()]


def _through(seed: Value, problem: str, fix: str, lazy: bool) -> Value:
    if not lazy:
        Refusal(problem, fix).unless(equal(seed, filled((), seed.dtype)))
    # A seed that is zero may still have a derivative, which has to meet the unknown slope too.
    return times(seed, filled((), seed.dtype, np.nan))


def _vjp(
    seed: Value, wanted: Flags, out: Value, x: Value, problem: str, fix: str, lazy: bool
) -> Seeds:
    return [_through(seed, problem, fix, lazy=False)]


def _accepts(x: Value, *, problem: str, fix: str, lazy: bool) -> bool:
    return type(problem) is type(fix) is str


unknown_slope: Op = elementwise(
    "unknown_slope", _kernel, lambda dtype, **params: dtype, accepts=_accepts
)
unknown_slope.jvp = lambda tangents, out, x, **params: _through(tangents[0], **params)
unknown_slope.vjp = _vjp
