"""The functions of ``numpy.random``, drawing from NumPy's global generator through the levels.

Outside a transform, and for one example, each gives the very numbers that NumPy's would.
"""

import functools
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from functrans._array.array import Array, length_of, result
from functrans._array.constants import map_nested
from functrans._array.kinds import WEAK
from functrans._array.operands import as_array, is_constant, require, value_of
from functrans._array.windows import varies
from functrans._core.dispatch import Draw, Tensor, active_levels, inside_transform, open_body
from functrans._core.sizes import OPEN, is_symbolic, sizes_of, typical
from functrans._core.spec import NDArray, Shape, as_shape, common_shape
from functrans._ops.covariance import covariance_factor
from functrans._routing.items import get_item, set_item
from functrans._state.journal import current_journal
from functrans._state.places import GLOBAL_GENERATOR
from functrans._transforms.randomness import (
    draw,
    levels_for,
    refuse_where_repeated,
)
from functrans.numpy._draw_slopes import DISCRETE, decided, draw_at_values

Generator = np.random.Generator | np.random.RandomState

# Their `size` does not simply add leading axes, so a batch takes one call per example.
_ONE_BY_ONE = {
    *("choice", "permutation", "permuted", "dirichlet", "multinomial", "multivariate_normal"),
    "multivariate_hypergeometric",
}
_UNSIZED = {"rand", "randn"}
_NO_DRAWS = {"get_state", "bytes"}


def _plain(x: Any) -> Any:
    """A parameter as it is now, for a draw that may be made later."""
    if type(x) is Array and x._kind is WEAK:
        return int(x)
    return np.array(x) if isinstance(x, np.ndarray) else x


def _plain_size(x: object) -> object:
    return int(x) if type(x) is Array else x


def sample(name: str, args: Any, kwargs: Any, generator: Generator, lead: Shape) -> NDArray:
    method = getattr(generator, name)
    if not lead:
        return np.asarray(method(*args, **kwargs))
    if name in _UNSIZED:
        return np.asarray(method(*lead, *args))
    # A throwaway generator tells the shape of one draw, and rejects bad arguments.
    is_legacy = isinstance(generator, np.random.RandomState)
    throwaway = np.random.RandomState(0) if is_legacy else np.random.default_rng(0)
    one = np.asarray(getattr(throwaway, name)(*args, **kwargs))
    if name in _ONE_BY_ONE:
        draws = [method(*args, **kwargs) for _ in range(math.prod(lead))]
        return np.array(draws, one.dtype).reshape(lead + one.shape)
    bound = inspect.signature(method).bind(*args, **kwargs)
    bound.arguments["size"] = lead + one.shape
    return np.asarray(method(*bound.args, **bound.kwargs))


def _symbolic_shape(
    generator: Generator, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Shape | None:
    """That of a draw which has a symbolic size, if its arguments plainly tell it."""
    if name in _UNSIZED or name == "permutation":
        size: Any = args
    elif name in _ONE_BY_ONE:
        return None
    else:
        size = (
            inspect.signature(getattr(generator, name)).bind(*args, **kwargs).arguments.get("size")
        )
    lengths = size if isinstance(size, tuple | list) else [size]
    return as_shape(lengths) if sizes_of(lengths) else None


def _through_levels(generator: Generator, name: str, *args: Any, **kwargs: Any) -> Any:
    if is_open := any(map(varies, (*args, *kwargs.values()))):
        bound = inspect.signature(getattr(generator, name)).bind(*args, **kwargs)
        if "size" in bound.arguments:  # which is no parameter, but the shape of the result
            bound.arguments["size"] = map_nested(_plain_size, bound.arguments["size"])
        args, kwargs = bound.args, bound.kwargs
    args, kwargs = map_nested(
        lambda x: x if is_open and type(x) is Array else _plain(x), (args, kwargs)
    )
    shape = _symbolic_shape(generator, name, args, kwargs) if OPEN else None
    if OPEN and shape is None:
        args, kwargs = map_nested(lambda x: int(x) if is_symbolic(x) else x, (args, kwargs))
    stager = journal.stager if (journal := current_journal.get()) else None
    value = stager.draw(generator, name, args, kwargs) if stager else None
    if value is None:
        value = draw(Draw(generator, functools.partial(sample, name, args, kwargs), shape=shape))
    if value.dtype.kind not in "biufc":
        return np.asarray(value)[()]
    drawn = result(value)
    if value.shape or name in (*_ONE_BY_ONE, "integers"):
        return drawn
    return drawn.item() if isinstance(value, Tensor) or value.dtype.char in "dl" else drawn


def _size(size: Any, *parameters: Any) -> Any:
    shape = common_shape(*map(np.shape, parameters))
    if size is not None and common_shape(shape, size) != common_shape(size):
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

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Any:
        scale, size = _as_double(scale), _size(size, as_array(shape), as_array(scale))
        require(~np.less(scale, 0), ValueError, "scale < 0")
        if is_constant(shape):
            return scale * self._draw("standard_gamma", decided(shape, "gamma"), size)
        return scale * draw_at_values(self._draw, "standard_gamma", (shape, size), {})

    def multivariate_normal(self, mean: Any, cov: Any, size: Any = None) -> Any:
        mean = _as_double(mean)
        if is_constant(cov):
            return mean + self._draw("multivariate_normal", np.zeros(mean.shape), cov, size)
        if mean.ndim != 1 or (cov := _as_double(cov)).shape != mean.shape * 2:
            raise ValueError("mean must be a vector, and cov a square matrix of the same length")
        lead = () if size is None else common_shape(size)
        factor = result(covariance_factor(value_of(cov)))
        return mean + self._draw("standard_normal", size=(*lead, len(mean))) @ factor

    def permutation(self, x: Any) -> Any:
        return as_array(x)[self._draw("permutation", length_of(x))]

    def permuted(self, x: Any, *, axis: int | None = None) -> Any:
        x = as_array(x)
        return x.ravel()[self._draw("permuted", np.arange(x.size).reshape(x.shape), axis=axis)]

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        count = len(a) if np.ndim(a) else int(a)
        if p is None or (is_constant(p) and not open_body.get()):
            chosen = self._draw("choice", count, size, replace, p)
        elif replace:  # as NumPy does it
            chosen = np.searchsorted(_cumulative(p, count), self._draw("random", size), "right")
        else:
            chosen = self._draw("choice", count, size, replace, decided(p, "numpy.random's choice"))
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


def _is_simpler_in_parts(name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
    """Whether ``Reparameterised`` turns it into draws that a compiled loop can make itself."""
    if name == "choice":
        is_of_numbers = bool(args) and (
            type(args[0]) is Array or np.asarray(args[0]).dtype.kind in "biufc"
        )
        return is_of_numbers and len(args) <= 2 and kwargs.keys() <= {"size", "p"}
    has_arrays = any(isinstance(x, np.ndarray) for x in (*args, *kwargs.values()))
    return has_arrays and name in ("normal", "uniform", "exponential")


def drawing(name: str, own: Callable[..., Any], standard: Callable[..., Any]) -> Callable[..., Any]:
    """A generator's method ``own`` for use in a transform, given how to make a standard draw."""

    def function(*args: Any, **kwargs: Any) -> Any:
        if not inside_transform():
            return own(*args, **kwargs)
        if name == "shuffle" and type(args[0]) is not list and len(args) == 1 and not kwargs:
            set_item(get_item(args[0], standard("permutation", len(args[0]))), args[0], ...)
            return None
        if name == "shuffle":
            refuse_where_repeated("shuffling in place")
            return own(*args, **kwargs)
        if name in DISCRETE and any(map(varies, (*args, *kwargs.values()))):
            return standard(name, *args, **kwargs)  # which has no derivative to see to
        sizes_fixed = map_nested(
            lambda x: int(x) if type(x) is Array and x.__class__ is int else x, (args, kwargs)
        )
        if open_body.get() and _is_simpler_in_parts(name, args, kwargs):
            return getattr(Reparameterised(standard), name)(*args, **kwargs)
        if is_constant(map_nested(typical, sizes_fixed)):
            return standard(name, *sizes_fixed[0], **sizes_fixed[1])
        if not hasattr(Reparameterised, name):
            return draw_at_values(standard, name, args, kwargs)
        return getattr(Reparameterised(standard), name)(*args, **kwargs)

    return functools.update_wrapper(function, own, updated=())


def method_of_generator(method: Any) -> Any:
    """The method of a generator other than the global one, able to take traced parameters."""
    generator, name = method.__self__, method.__name__
    if name in ("spawn", "seed", "set_state", *_NO_DRAWS) or name.startswith("_"):
        return _unrepeatable(method) if levels_for(generator) and name[0] != "_" else method

    def standard(name: str, *args: Any, **kwargs: Any) -> Any:
        journal = current_journal.get()
        if "out" not in kwargs and (
            levels_for(generator)
            or (journal and journal.stager and journal.stager.carries(generator))
        ):
            return _through_levels(generator, name, *args, **kwargs)
        if "out" not in kwargs:
            args, kwargs = map_nested(_plain, (args, kwargs))
        return getattr(generator, name)(*args, **kwargs)

    return with_plain_result(drawing(name, method, standard))


def with_plain_result(function: Callable[..., Any]) -> Callable[..., Any]:
    """For routed code, in which an ndarray serves traced values and compiled code alike."""

    def plain_function(*args: Any, **kwargs: Any) -> Any:
        out = function(*args, **kwargs)
        return np.array(out) if type(out) is Array and is_constant(out) else out

    return plain_function


def _unrepeatable(own: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(own, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        refuse_where_repeated(f"calling a generator's {own.__name__}")
        is_ignored = own.__name__ == "seed" and any(x.ignores_seeds for x in active_levels())
        return own() if is_ignored else own(*args, **kwargs)

    return function


def seeded_only(make: Any) -> Callable[..., Any]:
    """A maker of generators. Given a seed, it draws alike in each example and call anyway."""

    @functools.wraps(make, updated=())
    def function(*args: Any, **kwargs: Any) -> Any:
        if any(level.ignores_seeds for level in active_levels()):
            return make()
        if all(seed is None for seed in (*args[:1], kwargs.get("seed"), kwargs.get("entropy"))):
            refuse_where_repeated("making an unseeded generator")
        args, kwargs = decided((args, kwargs), "a new generator")
        made = make(*args, **kwargs)
        if (
            (journal := current_journal.get())
            and journal.stager
            and all(made is not x for x in args)
        ):
            journal.stager.note_made(made)
        return made

    return function


def _global_function(name: str) -> Callable[..., Any]:
    own = getattr(np.random, name)
    if name in ("seed", "set_state", *_NO_DRAWS):
        return _unrepeatable(own)
    return drawing(own.__name__, own, functools.partial(_through_levels, GLOBAL_GENERATOR))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: _global_function(name)
        for name in np.random.__all__
        if name[0].islower() and hasattr(GLOBAL_GENERATOR, name)
    },
    "default_rng": seeded_only(np.random.default_rng),
}
FUNCTIONS["ranf"] = FUNCTIONS["sample"] = FUNCTIONS["random_sample"]
SAMPLERS = FUNCTIONS.keys() - {"default_rng", "seed", "set_state", "shuffle", *_NO_DRAWS}
