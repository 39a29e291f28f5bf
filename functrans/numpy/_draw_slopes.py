"""Draws that NumPy must make from the plain values of their parameters, and their derivatives.

A continuous draw moves with its parameters so as to keep its quantile. That path is written in
differentiable functions, so it is right to any order, and lends the draw only its derivatives.
"""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from functrans._array.array import Array, detached, read, result
from functrans._array.constants import map_nested
from functrans._array.kinds import WEAK
from functrans._array.operands import arrays_in, as_array, is_constant, value_of
from functrans._core.dispatch import decide
from functrans._core.errors import UnsupportedError
from functrans._core.lazy_imports import import_whole
from functrans._core.spec import is_inexact
from functrans._ops.unknown import Refusal

Argument = TypeVar("Argument")
Numbers: TypeAlias = Any  # an ndarray, a scalar or an Array, which NumPy's stubs know nothing of

DISCRETE = frozenset(
    {
        *("binomial", "geometric", "hypergeometric", "integers", "logseries", "multinomial"),
        *("multivariate_hypergeometric", "negative_binomial", "poisson", "randint"),
        *("random_integers", "zipf"),
    }
)


class Parameter(NamedTuple):
    """A parameter as it is traced, and the plain value at which the draw was made."""

    traced: Numbers
    fixed: Numbers

    def map(self, function: Callable[[Numbers], Numbers]) -> "Parameter":
        return Parameter(function(self.traced), function(self.fixed))


def decided(x: Argument, name: str) -> Argument:
    """An argument of the draw ``name``, with plain values in place of any that are traced."""

    def plain(item: object) -> object:
        if type(item) is not Array:
            return item
        value = decide(read(item), f"a draw from {name}")
        return value.item() if item._kind is WEAK else np.array(value)[()]

    return cast(Argument, map_nested(plain, x))


def parameter(x: object, name: str) -> Parameter:
    return Parameter(as_array(x).astype(float), np.asarray(decided(x, name), float))


def moving_like(drawn: Numbers, path: Numbers) -> Numbers:
    """The drawn numbers to the last bit, with the derivatives of a path through them."""
    with np.errstate(invalid="ignore"):
        step = np.where(np.isfinite(path), path - detached(path), 0)
    return drawn + step.astype(value_of(drawn).dtype)[()]


def without_slope(drawn: Numbers, parameters: object, name: str) -> Numbers:
    """The drawn numbers, whose derivative by the parameters is refused."""
    refusal = Refusal(
        f"the derivative of a draw from {name} by this parameter is not implemented.",
        "Pass the parameter through functrans.stop_gradient, "
        "or write the draw as a function of others.",
    )
    for x in arrays_in(parameters):
        if is_inexact(x) and not is_constant(x):
            zeros = result(refusal.zeros(read(x)))
            drawn = drawn + np.sum(zeros).astype(value_of(drawn).dtype)
    return drawn


def _special() -> ModuleType:
    return import_whole("scipy.special")


def _root(x: Numbers, a: Parameter) -> Numbers:
    return np.where(x > 0, np.where(x > 0, x, 1) ** (a.fixed / a.traced), 0)


def _pareto(x: Numbers, a: Parameter) -> Numbers:
    return np.expm1(np.log1p(x) * a.fixed / a.traced)


def _triangular(x: Numbers, left: Parameter, mode: Parameter, right: Parameter) -> Numbers:
    is_rising = (x < mode.fixed) | (mode.fixed == right.fixed)

    def side(low: Numbers, peak: Numbers, high: Numbers) -> tuple[Numbers, Numbers]:
        """The end of the draw's side, and the scale of distances from it at a given quantile."""
        end = np.where(is_rising, low, high)
        return end, np.sqrt((high - low) * abs(peak - end))

    end, scale = side(left.traced, mode.traced, right.traced)
    fixed_end, fixed_scale = side(left.fixed, mode.fixed, right.fixed)
    return end + (x - fixed_end) * scale / fixed_scale


def _gamma(x: Numbers, shape: Parameter) -> Numbers:
    return _special().gammaincinv(shape.traced, _special().gammainc(shape.fixed, x))


def _chisquare(x: Numbers, df: Parameter) -> Numbers:
    return 2 * _gamma(x / 2, df.map(_half))


def _beta(x: Numbers, a: Parameter, b: Parameter) -> Numbers:
    return _special().betaincinv(a.traced, b.traced, _special().betainc(a.fixed, b.fixed, x))


def _shares(x: Numbers, y: Numbers, a: Parameter, b: Parameter) -> tuple[Numbers, Numbers]:
    """``x / (x + y)``, a beta draw, and its complement. Only the lesser has all of its digits."""
    is_less, total = x < y, x + y

    def either(p: Parameter, q: Parameter) -> Parameter:
        return Parameter(*(np.where(is_less, *pair) for pair in zip(p, q, strict=True)))

    lesser = _beta(np.minimum(x, y) / np.where(total > 0, total, 1), either(a, b), either(b, a))
    return np.where(is_less, lesser, 1 - lesser), np.where(is_less, 1 - lesser, lesser)


def _f(x: Numbers, dfnum: Parameter, dfden: Parameter) -> Numbers:
    above, below = _shares(x * dfnum.fixed, dfden.fixed, dfnum.map(_half), dfden.map(_half))
    return above / below * dfden.traced / dfnum.traced


def _student(x: Numbers, df: Parameter) -> Numbers:
    return -np.sign(x) * _special().stdtrit(df.traced, _special().stdtr(df.fixed, -abs(x)))


def _dirichlet(x: Numbers, alpha: Parameter) -> Numbers:
    """Each component takes a share of what the earlier ones left, by an independent beta draw."""
    own, later = alpha.map(lambda a: a[:-1]), alpha.map(_sums_after)
    taken, left = _shares(x[..., :-1], _sums_after(x), own, later)
    whole = np.ones((*x.shape[:-1], 1))
    return np.concatenate([taken, whole], -1) * np.concatenate([whole, np.cumprod(left, -1)], -1)


def _half(x: Numbers) -> Numbers:
    return x / 2


def _sums_after(x: Numbers) -> Numbers:
    return np.cumsum(x[..., :0:-1], -1)[..., ::-1]


class _Path(NamedTuple):
    parameters: tuple[str, ...]  # by NumPy's names, and in its order
    through: Callable[..., Numbers]
    needs_scipy: bool = False


_PATHS = {
    "weibull": _Path(("a",), _root),
    "power": _Path(("a",), _root),
    "pareto": _Path(("a",), _pareto),
    "triangular": _Path(("left", "mode", "right"), _triangular),
    "vonmises": _Path(("mu",), lambda x, mu: x + mu.traced),
    "standard_gamma": _Path(("shape",), _gamma, True),
    "chisquare": _Path(("df",), _chisquare, True),
    "beta": _Path(("a", "b"), _beta, True),
    "f": _Path(("dfnum", "dfden"), _f, True),
    "standard_t": _Path(("df",), _student, True),
    "dirichlet": _Path(("alpha",), _dirichlet, True),
}


def draw_at_values(
    standard: Callable[..., Numbers],
    name: str,
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> Numbers:
    """NumPy's draw ``name``, which ``standard`` makes, for parameters that are traced."""
    title = f"numpy.random's {name}"
    if kwargs.get("out") is not None:
        raise UnsupportedError(
            f"{title} does not take `out` with traced parameters.", "Assign its result instead."
        )
    named = {key: decided(x, title) for key, x in kwargs.items()}
    drawn = standard(name, *(decided(x, title) for x in args), **named)
    if name in DISCRETE:
        return drawn
    path = _PATHS.get(name)
    if path is None or (path.needs_scipy and not importlib.util.find_spec("scipy")):
        return without_slope(drawn, (args, kwargs), title)
    given = dict(zip(path.parameters, args, strict=False)) | dict(kwargs)
    parameters = [parameter(given.pop(key), title) for key in path.parameters]
    with np.errstate(all="ignore"):
        moved = moving_like(drawn, path.through(as_array(drawn).astype(float), *parameters))
    return without_slope(moved, (args[len(parameters) :], given), title)
