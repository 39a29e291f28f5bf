"""The functions of ``numpy.random``, drawing from NumPy's global generator through the levels.

Outside a transform, and for one example, each gives the very numbers that NumPy's would.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._array.array import Array, result
from functrans._array.constants import adopt, map_nested
from functrans._array.kinds import WEAK
from functrans._array.operands import as_array, is_constant, require
from functrans._core.dispatch import Tensor, inside_transform
from functrans._core.errors import UnsupportedError
from functrans._core.spec import NDArray, Shape
from functrans._transforms.randomness import GLOBAL_GENERATOR, draw, refuse_where_repeated

# Their `size` does not simply add leading axes, so a batch takes one call per example.
_ONE_BY_ONE = {"choice", "permutation", "dirichlet", "multinomial", "multivariate_normal"}
_UNSIZED = {"rand", "randn"}
_NO_DRAWS = {"get_state", "bytes"}


def _plain(x: Any) -> Any:
    """A parameter as it is now, for a draw that may be made later."""
    if type(x) is Array and x._kind is WEAK:
        return int(x)
    return np.array(x) if isinstance(x, np.ndarray) else x


def _sample(name: str, args: Any, kwargs: Any, lead: Shape) -> NDArray:
    method = getattr(GLOBAL_GENERATOR, name)
    if not lead:
        return np.asarray(method(*args, **kwargs))
    if name in _UNSIZED:
        return np.asarray(method(*lead, *args))
    # A throwaway generator tells the shape of one draw, and rejects bad arguments.
    one = np.asarray(getattr(np.random.RandomState(0), name)(*args, **kwargs))
    if name in _ONE_BY_ONE:
        draws = [method(*args, **kwargs) for _ in range(math.prod(lead))]
        return np.array(draws, one.dtype).reshape(lead + one.shape)
    bound = _signature(name).bind(*args, **kwargs)
    bound.arguments["size"] = lead + one.shape
    return np.asarray(method(*bound.args, **bound.kwargs))


@functools.cache
def _signature(name: str) -> inspect.Signature:
    return inspect.signature(getattr(GLOBAL_GENERATOR, name))


def _through_levels(name: str, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = map_nested(_plain, (args, kwargs))
    value = draw(functools.partial(_sample, name, args, kwargs))
    if value.dtype.kind not in "biufc":
        return value[()]
    drawn = result(value)
    if value.shape or name in _ONE_BY_ONE:
        return drawn
    return drawn.item() if isinstance(value, Tensor) or value.dtype.char in "dl" else drawn


def _size(size: Any, *parameters: Any) -> Any:
    shape = np.broadcast_shapes(*map(np.shape, parameters))
    if size is not None and np.broadcast_shapes(shape, size) != np.broadcast_shapes(size):
        raise ValueError(f"shape mismatch: parameters of shape {shape} do not fit size={size}")
    return (shape or None) if size is None else size


class Reparameterised:
    """Distributions whose parameters may be traced: each is a function of a standard draw."""

    def __init__(self, standard: Callable[..., Any]) -> None:
        self._draw = standard

    def _shifted(self, name: str, loc: Any, scale: Any, size: Any) -> Any:
        loc, scale = _as_double(loc), _as_double(scale)
        require(~np.less(scale, 0), ValueError, "scale < 0")
        return loc + scale * self._draw(name, size=_size(size, loc, scale))

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._shifted("normal", loc, scale, size)

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._shifted("laplace", loc, scale, size)

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._shifted("logistic", loc, scale, size)

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        return self._shifted("gumbel", loc, scale, size)

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._shifted("exponential", 0.0, scale, size)

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Any:
        return self._shifted("rayleigh", 0.0, scale, size)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
        return np.exp(self.normal(mean, sigma, size))

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
        low, high = _as_double(low), _as_double(high)
        return low + (high - low) * self._draw("uniform", size=_size(size, low, high))

    def multivariate_normal(self, mean: Any, cov: Any, size: Any = None) -> Any:
        """A traced covariance is factorised by Cholesky, so the numbers are not NumPy's own."""
        mean = _as_double(mean)
        if is_constant(cov):
            return mean + self._draw("multivariate_normal", np.zeros(mean.shape), cov, size)
        lead = () if size is None else np.broadcast_shapes(size)
        return (
            mean
            + self._draw("normal", size=(*lead, len(mean))) @ np.linalg.cholesky(_as_double(cov)).T
        )

    def permutation(self, x: Any) -> Any:
        return as_array(x)[self._draw("permutation", len(x))]

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        count = len(a) if np.ndim(a) else int(a)
        if is_constant(p):
            chosen = self._draw("choice", count, size, replace, p)
        elif replace:  # as NumPy does it
            chosen = np.searchsorted(_cumulative(p, count), self._draw("random", size), "right")
        else:
            raise UnsupportedError(
                "numpy.random's choice without replacement does not take a traced `p`.",
                "Draw the indices as np.argsort(-np.log(p) - np.random.gumbel(size=len(p)))[:size],"
                " which has the same distribution.",
            )
        return as_array(a)[chosen] if np.ndim(a) else chosen


def _as_double(x: Any) -> Any:
    return as_array(x).astype(float)[()]


def _cumulative(p: Any, count: int) -> Any:
    """The running totals of ``choice``'s probabilities, which end at exactly 1."""
    if (p := _as_double(p)).shape != (count,):
        raise ValueError(
            f"`p` must hold one probability for each of the {count} items, not shape {p.shape}"
        )
    totals = np.cumsum(p)
    is_valid = np.all(p >= 0) & (abs(totals[-1] - 1) < 1e-7)
    require(is_valid, ValueError, "the probabilities `p` must be non-negative and sum to 1")
    return totals / totals[-1]


def drawing(name: str, own: Callable[..., Any], standard: Callable[..., Any]) -> Callable[..., Any]:
    """A generator's method ``own`` for use in a transform, given how to make a standard draw."""

    def function(*args: Any, **kwargs: Any) -> Any:
        if not inside_transform():
            return own(*args, **kwargs)
        if name == "shuffle" and type(args[0]) is not list and len(args) == 1 and not kwargs:
            args[0][...] = args[0][standard("permutation", len(args[0]))]
            return None
        if name == "shuffle":
            refuse_where_repeated("shuffling in place")
            return own(*args, **kwargs)
        sizes_fixed = map_nested(
            lambda x: int(x) if type(x) is Array and x.__class__ is int else x, (args, kwargs)
        )
        if is_constant(sizes_fixed):
            return standard(name, *sizes_fixed[0], **sizes_fixed[1])
        if not hasattr(Reparameterised, name):
            raise UnsupportedError(
                f"numpy.random's {name} does not take traced parameters.",
                "Write the draw as a function of one with fixed parameters, "
                "as in mean + scale * randn().",
            )
        return getattr(Reparameterised(standard), name)(*args, **kwargs)

    return functools.update_wrapper(function, own, updated=())


def method_of_generator(method: Any) -> Any:
    """The method of a generator other than the global one, able to take traced parameters."""
    generator, name = method.__self__, method.__name__
    if name in ("spawn", "seed", "set_state", *_NO_DRAWS) or name.startswith("_"):
        return method

    def standard(name: str, *args: Any, **kwargs: Any) -> Any:
        if "out" not in kwargs:
            args, kwargs = map_nested(_plain, (args, kwargs))
        return adopt(getattr(generator, name)(*args, **kwargs), (args, kwargs))

    return drawing(name, method, standard)


def _reseeding(own: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(own, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        refuse_where_repeated("setting the global generator's state")
        return own(*args, **kwargs)

    return function


def seeded_only(make: Any) -> Callable[..., Any]:
    """A maker of generators. Given a seed, it draws alike in each example and call anyway."""

    @functools.wraps(make, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        if all(seed is None for seed in (*args[:1], kwargs.get("seed"), kwargs.get("entropy"))):
            refuse_where_repeated("making an unseeded generator")
        return make(*args, **kwargs)

    return function


def _global_function(name: str) -> Callable[..., Any]:
    own = getattr(np.random, name)
    if name in ("seed", "set_state"):
        return _reseeding(own)
    return own if name in _NO_DRAWS else drawing(own.__name__, own, _through_levels)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: _global_function(name)
        for name in np.random.__all__
        if name[0].islower() and hasattr(GLOBAL_GENERATOR, name)
    },
    "default_rng": seeded_only(np.random.default_rng),
}
FUNCTIONS["ranf"] = FUNCTIONS["sample"] = FUNCTIONS["random_sample"]
