"""``rvs`` with traced parameters: SciPy's own numbers, which move as ``numpy.random``'s do."""

import functools
import math
import types
from collections.abc import Callable, Sequence
from typing import TypeAlias, cast

import numpy as np
from scipy import stats
from scipy._lib._util import check_random_state

from functrans._array.array import result
from functrans._array.operands import require
from functrans._core.dispatch import Draw
from functrans._core.spec import NDArray, Shape, common_shape
from functrans._state.places import GLOBAL_GENERATOR
from functrans._transforms.randomness import draw, levels_for
from functrans.numpy import _draws
from functrans.numpy._draw_slopes import Numbers, decided, moving_like, parameter, without_slope
from functrans.scipy._distributions import FORMULAS
from functrans.scipy._frozen import in_double

Generator: TypeAlias = np.random.Generator | np.random.RandomState
Seed: TypeAlias = Generator | int | None
Size: TypeAlias = int | Shape | None
Univariate: TypeAlias = stats.rv_continuous | stats.rv_discrete


def source(default: Generator, random_state: Seed) -> Generator:
    """The generator that SciPy draws from, given that of the distribution."""
    seed = decided(random_state, "scipy.stats")
    return default if seed is None else cast(Generator, check_random_state(seed))


def _standard(
    family: Univariate, shapes: Sequence[NDArray], size: Shape, generator: Generator
) -> Numbers:
    def sample(generator: Generator, lead: Shape) -> NDArray:
        return np.asarray(family.rvs(*shapes, size=lead + size, random_state=generator))

    return result(draw(Draw(generator, sample)) if levels_for(generator) else sample(generator, ()))


def univariate(
    family: Univariate, arguments: Sequence[object], size: Size, generator: Generator
) -> Numbers:
    """A draw, where ``arguments`` are the shape parameters, ``loc`` and any ``scale``."""
    title, count = f"scipy.stats.{family.name}", family.numargs
    shape = common_shape(*(in_double(x).shape for x in arguments))
    size = shape if size is None else common_shape(decided(size, title))
    if common_shape(shape, size) != size:
        raise ValueError(f"size does not match the broadcast shape of the parameters, {shape}")
    fixed = [np.asarray(decided(x, title)) for x in arguments[:count]]
    if isinstance(family, stats.rv_discrete):
        counts = _standard(family, fixed, size, generator) + in_double(arguments[count])
        return counts.astype(np.int64)
    loc, scale = map(in_double, arguments[count:])
    require(scale >= 0, ValueError, "Domain error in arguments: `scale` must not be negative")
    if np.all(scale == 0):  # SciPy then draws nothing
        return without_slope(loc * np.ones(size), scale, title)
    z = _standard(family, fixed, size, generator)
    if count:
        formulas, shapes = FORMULAS[family], [parameter(x, title).traced for x in arguments[:count]]
        assert formulas.ppf
        with np.errstate(all="ignore"):
            z = moving_like(z, formulas.ppf(formulas.cdf(z, *fixed), *shapes))
    drawn = z * scale + loc
    return (drawn + math.pi) % (2 * math.pi) - math.pi if family is stats.vonmises else drawn


def _method(generator: Generator, name: str) -> Callable[..., Numbers]:
    if generator is GLOBAL_GENERATOR:
        return _draws.FUNCTIONS[name]
    return cast(Callable[..., Numbers], _draws.method_of_generator(getattr(generator, name)))


def _normal(known: types.SimpleNamespace, size: Size, generator: Generator) -> Numbers:
    return np.squeeze(_method(generator, "multivariate_normal")(known.mean, known.cov, size))[()]


def _student(known: types.SimpleNamespace, size: Size, generator: Generator) -> Numbers:
    is_normal = known.df == math.inf
    spread = 1.0 if is_normal else _method(generator, "chisquare")(known.df, size) / known.df
    z = _method(generator, "multivariate_normal")(np.zeros(known.dim), known.shape, size)
    return np.squeeze(known.loc + z / np.expand_dims(np.sqrt(spread), -1))[()]


def _dirichlet(known: types.SimpleNamespace, size: Size, generator: Generator) -> Numbers:
    return _method(generator, "dirichlet")(known.alpha, size)


MULTIVARIATE = {
    "multivariate_normal": _normal,
    "multivariate_t": _student,
    "dirichlet": _dirichlet,
}


def multivariate(
    name: str, attributes: dict[str, Numbers], default: Generator
) -> Callable[..., Numbers]:
    """The ``rvs`` of the frozen distribution that has these attributes."""
    sample = functools.partial(MULTIVARIATE[name], types.SimpleNamespace(**attributes))
    return lambda size=1, random_state=None: sample(size, source(default, random_state))
