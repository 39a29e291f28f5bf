"""The densities of the multivariate normal, Student and Dirichlet distributions."""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special as sc
from scipy import stats
from scipy.stats import _multivariate as frozen_classes

from functrans._array.array import Array
from functrans._array.operands import is_constant, require, value_of
from functrans._array.registry import IMPLEMENTATIONS
from functrans._core.errors import UnsupportedError
from functrans._ops.control import check, opaque
from functrans.numpy._composition import composed
from functrans.scipy._frozen import Frozen, accepting_arrays, in_double, untraced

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


def _register(name: str, prepare: Callable[..., tuple[LogDensity, dict[str, Any]]]) -> None:
    family, frozen_class = getattr(stats, name), getattr(frozen_classes, f"{name}_frozen")
    parameters = list(inspect.signature(prepare).parameters)
    finishes: dict[str, LogDensity] = {"logpdf": lambda x: x, "pdf": np.exp}

    @functools.wraps(family.__call__)
    def freeze(*args: Any, **kwargs: Any) -> Any:
        if is_constant((args, kwargs)):
            args, kwargs = untraced((args, kwargs))
            return accepting_arrays(family(*args, **kwargs))
        given = inspect.signature(family).bind(*args, **kwargs).arguments
        # The other arguments serve only methods that a stand-in refuses.
        log_density, attributes = prepare(**{n: x for n, x in given.items() if n in parameters})
        methods = {"logpdf": log_density, "pdf": lambda x: np.exp(log_density(x))}
        return Frozen(name, frozen_class, attributes | methods)

    def register_method(method: str, finish: LogDensity) -> None:
        @composed(getattr(family, method))
        def of_family(x: Any, *args: Any, **kwargs: Any) -> Any:
            inspect.signature(getattr(family, method)).bind(x, *args, **kwargs)
            return finish(prepare(*args, **kwargs)[0](x))

        @composed(getattr(frozen_class, method))
        def of_frozen(self: Any, x: Any) -> Any:
            return finish(prepare(*(getattr(self, n) for n in parameters))[0](x))

    IMPLEMENTATIONS[family] = freeze
    for method, finish in finishes.items():
        register_method(method, finish)


_register("multivariate_normal", _normal)
_register("multivariate_t", _student)
_register("dirichlet", _dirichlet)
