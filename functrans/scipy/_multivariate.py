"""The densities of the multivariate distributions, and ``entropy``."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special as sc
from scipy import stats
from scipy.stats import _multivariate as frozen_classes

from functrans._array.array import Array, detached
from functrans._array.operands import as_array, is_constant, require, value_of
from functrans._array.registry import IMPLEMENTATIONS, call, refuse_keywords
from functrans._core.errors import UnsupportedError
from functrans._core.spec import NDArray
from functrans._ops.control import check, opaque
from functrans.numpy._composition import composed
from functrans.numpy._draw_slopes import moving_like
from functrans.scipy import _variates
from functrans.scipy._frozen import Frozen, accepting_arrays, in_double, untraced
from functrans.scipy._lapack import BEFORE_1_18

LogDensity = Callable[[Any], Any]

_SINGULAR = 1e6 * np.finfo(float).eps  # SciPy drops eigenvalues below this share of the largest


def _squeezed(x: Any) -> Any:
    x = np.squeeze(x)
    return x if x.ndim else x[()]


class _Ellipsoid:
    """A centre and a scale matrix, given in any of SciPy's shorthands."""

    def __init__(self, centre: Any, matrix: Any, allow_singular: bool) -> None:
        if isinstance(matrix, stats.Covariance):
            matrix, allow_singular = matrix.covariance, True
        matrix = in_double(1 if matrix is None else matrix)
        if centre is None:
            centre = np.zeros(len(matrix) if matrix.ndim > 1 else 1)
        centre = in_double(centre)
        self.dim = dim = centre.size
        if dim == 1:
            centre, matrix = centre.reshape(1), matrix.reshape(1, 1)
        if centre.ndim != 1 or matrix.shape not in ((), (dim,), (dim, dim)):
            raise ValueError(
                f"a centre of shape {centre.shape} does not fit a matrix of shape {matrix.shape}"
            )
        self.centre, self.matrix = centre, matrix if matrix.ndim == 2 else matrix * np.eye(dim)
        if allow_singular:
            self._refuse_if_singular()
        self._factor = np.linalg.cholesky(self.matrix)
        self.log_volume = np.sum(np.log(self._factor[np.arange(dim), np.arange(dim)]))

    def _refuse_if_singular(self) -> None:
        spectrum = np.linalg.eigvalsh(Array(opaque(value_of(self.matrix))))
        refusal = functools.partial(
            UnsupportedError,
            "a singular covariance (`allow_singular`) is not supported on traced arrays.",
            "Add a small multiple of the identity, or work in the subspace that it spans.",
        )
        check(value_of(abs(spectrum) > _SINGULAR * np.max(abs(spectrum))), error=refusal)

    def squared_distance(self, x: Any) -> Any:
        x = in_double(x)
        offsets = (x[:, None] if x.ndim == self.dim == 1 else x) - self.centre
        if offsets.shape[-1] != self.dim:
            raise ValueError(f"points of shape {x.shape} do not have {self.dim} components")
        whitened = np.linalg.solve(self._factor, offsets.reshape(-1, self.dim).T)
        return np.sum(whitened * whitened, 0).reshape(offsets.shape[:-1])

    def normal(self, x: Any) -> Any:
        return _squeezed(self._gaussian(self.squared_distance(x)))

    def _gaussian(self, distance: Any) -> Any:
        return -(distance + self.dim * math.log(2 * math.pi)) / 2 - self.log_volume

    def student(self, df: Any, x: Any) -> Any:
        distance, is_normal = self.squared_distance(x), np.isinf(df)
        df = np.where(is_normal, 1, df)
        power = (df + self.dim) / 2
        height = sc.gammaln(power) - sc.gammaln(df / 2) - self.dim / 2 * np.log(df * math.pi)
        heavy = height - self.log_volume - power * np.log1p(distance / df)
        return _squeezed(np.where(is_normal, self._gaussian(distance), heavy))


# Each of these checks the parameters, and gives the log density and a frozen one's attributes.
def _normal(
    mean: Any = None, cov: Any = 1, allow_singular: bool = False
) -> tuple[LogDensity, dict[str, Any]]:
    ellipsoid = _Ellipsoid(mean, cov, allow_singular)
    attributes = {"dim": ellipsoid.dim, "mean": ellipsoid.centre, "cov": ellipsoid.matrix}
    return ellipsoid.normal, attributes


def _student(
    loc: Any = None, shape: Any = 1, df: Any = 1, allow_singular: bool = False
) -> tuple[LogDensity, dict[str, Any]]:
    ellipsoid, df = _Ellipsoid(loc, shape, allow_singular), in_double(1 if df is None else df)
    require(df > 0, ValueError, "`df` must be greater than zero")
    attributes = {"dim": ellipsoid.dim, "loc": ellipsoid.centre, "shape": ellipsoid.matrix}
    return functools.partial(ellipsoid.student, df), attributes | {"df": df}


def _dirichlet(alpha: Any) -> tuple[LogDensity, dict[str, Any]]:
    alpha = in_double(alpha)
    if alpha.ndim != 1:
        raise ValueError(f"`alpha` must have one axis, but its shape is {alpha.shape}")
    require(~(alpha <= 0), ValueError, "every entry of `alpha` must be greater than zero")

    def log_density(x: Any) -> Any:
        x = in_double(x)
        if x.ndim not in (1, 2) or len(alpha) - len(x) not in (0, 1):
            raise ValueError(f"points of shape {x.shape} do not fit {len(alpha)} concentrations")
        if len(x) < len(alpha):
            x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
        powers = (alpha if x.ndim == 1 else alpha[:, None]) - 1
        require(~((x < 0) | (x > 1)), ValueError, "every entry of `x` must be between 0 and 1")
        require(
            ~((x == 0) & (powers < 0)), ValueError, "`x` must be positive where `alpha` is below 1"
        )
        require(
            ~(abs(np.sum(x, 0) - 1) > 1e-9), ValueError, "`x` must sum to 1 along its first axis"
        )
        log_beta = np.sum(sc.gammaln(alpha)) - sc.gammaln(np.sum(alpha))
        return _squeezed(np.sum(sc.xlogy(powers, x), 0) - log_beta)

    return log_density, {"alpha": alpha}


def _multinomial(n: NDArray, p: NDArray) -> tuple[LogDensity, dict[str, NDArray]]:
    n, p = in_double(n), in_double(p)
    rest = 1 - np.sum(p[..., :-1], -1, keepdims=True)
    is_valid = abs(detached(rest - p[..., -1:]))[..., 0] <= 10 * np.finfo(float).eps
    if BEFORE_1_18:  # which takes the last probability to be whatever the others leave
        p, is_valid = (
            np.concatenate(
                [
                    p[..., :-1],
                    np.where(is_valid[..., None], moving_like(detached(p[..., -1:]), rest), rest),
                ],
                -1,
            ),
            True,
        )
    poison = np.where(is_valid & np.all(detached(p) >= 0, -1) & (n >= 0), 1, math.nan)

    def log_mass(x: NDArray) -> NDArray:
        x = in_double(x)
        is_possible = np.all((x >= 0) & (x == np.floor(x)), -1) & (np.sum(x, -1) == n)
        found = sc.gammaln(n + 1) + np.sum(sc.xlogy(x, p) - sc.gammaln(x + 1), -1)
        return (np.where(is_possible, found, -math.inf) * poison)[()]

    return log_mass, {"n": n, "p": p}


def _wishart(df: NDArray, scale: NDArray) -> tuple[LogDensity, dict[str, NDArray]]:
    df, scale = in_double(df), in_double(scale)
    scale = scale if scale.ndim == 2 else np.diag(np.atleast_1d(scale))
    dim, factor = len(scale), np.linalg.cholesky(scale)
    require(
        df > dim - 1,
        ValueError,
        "Degrees of freedom must be greater than the dimension of scale matrix minus 1.",
    )

    def log_volume(factor: NDArray) -> NDArray:
        return np.sum(np.log(np.diagonal(factor, axis1=-2, axis2=-1)), -1)

    def log_density(x: NDArray) -> NDArray:
        x = in_double(x)
        x = (
            x.reshape(-1, 1, 1)
            if dim == 1
            else np.diag(x)
            if x.ndim == 1
            else np.moveaxis(x, (0, 1), (-2, -1))
        )
        spread = np.trace(np.linalg.solve(factor.T, np.linalg.solve(factor, x)), axis1=-2, axis2=-1)
        height = df * (dim / 2 * math.log(2) + log_volume(factor)) + call(
            sc.multigammaln, (df / 2, dim), {}
        )
        return _squeezed((df - dim - 1) * log_volume(np.linalg.cholesky(x)) - spread / 2 - height)

    return log_density, {"df": df, "scale": scale, "dim": dim}


@composed(stats.entropy)
def entropy(
    pk: NDArray,
    qk: NDArray | None = None,
    base: float | None = None,
    axis: int = 0,
    *,
    nan_policy: str = "propagate",
    keepdims: bool = False,
) -> NDArray:
    refuse_keywords("scipy.stats.entropy", nan_policy=nan_policy != "propagate")
    given = np.broadcast_arrays(*(1.0 * as_array(x) for x in (pk, qk) if x is not None))
    shares = [x / np.sum(x, axis, keepdims=True) for x in given]
    total = np.sum((sc.entr if qk is None else sc.rel_entr)(*shares), axis, keepdims=keepdims)
    return total if base is None else total / np.log(base)


def _register(name: str, prepare: Callable[..., tuple[LogDensity, dict[str, Any]]]) -> None:
    family, frozen_class = getattr(stats, name), getattr(frozen_classes, f"{name}_frozen")
    parameters = list(inspect.signature(prepare).parameters)
    density, can_draw = "pmf" if hasattr(family, "pmf") else "pdf", name in _variates.MULTIVARIATE
    finishes: dict[str, LogDensity] = {f"log{density}": lambda x: x, density: np.exp}

    @functools.wraps(family.__call__)
    def freeze(*args: Any, **kwargs: Any) -> Any:
        if is_constant((args, kwargs)):
            args, kwargs = untraced((args, kwargs))
            return accepting_arrays(family(*args, **kwargs))
        given = inspect.signature(family).bind(*args, **kwargs).arguments
        log_density, attributes = prepare(**{n: x for n, x in given.items() if n in parameters})
        methods = {f"log{density}": log_density, density: lambda x: np.exp(log_density(x))}
        if can_draw:
            generator = _variates.source(family.random_state, given.get("seed"))
            methods["rvs"] = _variates.multivariate(name, attributes, generator)
        return Frozen(name, frozen_class, attributes | methods)

    @functools.wraps(family.rvs)
    def rvs(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(family.rvs).bind(*args, **kwargs).arguments
        attributes = prepare(**{n: given.pop(n) for n in parameters if n in given})[1]
        return _variates.multivariate(name, attributes, family.random_state)(**given)

    def register_method(method: str, finish: LogDensity) -> None:
        @composed(getattr(family, method))
        def of_family(x: Any, *args: Any, **kwargs: Any) -> Any:
            inspect.signature(getattr(family, method)).bind(x, *args, **kwargs)
            return finish(prepare(*args, **kwargs)[0](x))

        @composed(getattr(frozen_class, method))
        def of_frozen(self: Any, x: Any) -> Any:
            return finish(prepare(*(getattr(self, n) for n in parameters))[0](x))

    IMPLEMENTATIONS.update({family: freeze, family.rvs: rvs} if can_draw else {family: freeze})
    for method, finish in finishes.items():
        register_method(method, finish)


_register("multivariate_normal", _normal)
_register("multivariate_t", _student)
_register("dirichlet", _dirichlet)
_register("multinomial", _multinomial)
_register("wishart", _wishart)
