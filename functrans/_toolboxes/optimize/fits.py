"""Least squares. The derivative uses the whole Hessian, as the residuals need not vanish."""

import inspect
from collections.abc import Callable

import numpy as np
from scipy import optimize

from functrans._core.spec import NDArray, Spec, spec_of
from functrans._structure.implicit import gradient, jacobian
from functrans._toolboxes.covering import Function, array, bound, covers, muted, unsupported
from functrans._toolboxes.driving import COUNTS, Callback, by_scipy
from functrans._toolboxes.optimize.solutions import UNBOUNDED, completed, limits_of, minimum

Model = Callable[..., object]

_LOSSES: dict[str, Function] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def _cost(residuals: Function, loss: str = "linear", scale: float = 1.0) -> Function:
    return lambda x: scale**2 / 2 * np.sum(_LOSSES[loss]((residuals(x) / scale) ** 2))


@covers(optimize.least_squares)
def least_squares(
    fun: Model,
    x0: NDArray,
    jac: Model | str = "2-point",
    bounds: object = UNBOUNDED,
    method: str = "trf",
    *,
    loss: str = "linear",
    f_scale: float = 1.0,
    args: tuple[object, ...] = (),
    kwargs: dict[str, object] | None = None,
    **options: object,
) -> optimize.OptimizeResult:
    unsupported(
        "optimize.least_squares",
        loss=callable(loss),
        jac=jac == "cs",
        callback=options.get("callback"),
    )
    function, start = bound(fun, tuple(args), **(kwargs or {})), np.atleast_1d(array(x0, float))
    limits = limits_of(bounds, start)

    def residuals(x: NDArray) -> NDArray:
        return np.atleast_1d(array(function(x)))

    found = by_scipy(
        "least_squares",
        optimize.least_squares,
        {
            "x": spec_of(start),
            "active_mask": Spec(start.shape, int),
            "optimality": Spec((), float),
            **COUNTS,
        },
        fun=Callback(residuals, start),
        x0=start,
        jac=Callback(bound(jac, tuple(args), **(kwargs or {})), start) if callable(jac) else jac,
        bounds=limits,
        method=method,
        loss=loss,
        f_scale=f_scale,
        **options,
    )
    cost = muted(_cost(residuals, loss, f_scale))
    x = minimum(
        "least_squares", cost, found.x, None if bounds is UNBOUNDED else limits, found.success
    )
    fields = {
        "x": x,
        "fun": muted(residuals)(x.copy()),
        "cost": cost(x.copy()),
        "grad": gradient(cost, x),
    }
    if loss == "linear" and options.get("jac_sparsity") is None:
        fields["jac"] = jacobian(residuals, x)
    return completed("least_squares", found, **fields)


def _whitening(sigma: NDArray | None) -> Function:
    if sigma is None:
        return lambda r: r
    if sigma.ndim < 2:
        return lambda r: r / sigma
    factor = np.linalg.cholesky(sigma)
    return lambda r: np.linalg.solve(factor, r)


def _curve_fit(
    model: Function, jac: Function | str | None, ydata: NDArray, **given: object
) -> dict[str, object]:
    rise = (lambda _, *p: jac(np.array(p))) if callable(jac) else jac
    return {
        "x": optimize.curve_fit(lambda _, *p: model(np.array(p)), ydata, ydata, jac=rise, **given)[
            0
        ]
    }


@covers(optimize.curve_fit)
def curve_fit(
    f: Model,
    xdata: object,
    ydata: NDArray,
    p0: NDArray | None = None,
    sigma: NDArray | None = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: object = UNBOUNDED,
    method: str | None = None,
    jac: Model | str | None = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    **options: object,
) -> tuple[NDArray, NDArray]:
    unsupported(
        "optimize.curve_fit",
        full_output=full_output,
        nan_policy=nan_policy == "omit",
        loss=options.get("loss", "linear") != "linear",
    )
    xdata = array(xdata, float) if isinstance(xdata, list | tuple | np.ndarray) else xdata
    ydata, sigma = array(ydata, float), None if sigma is None else array(sigma, float)
    start = np.atleast_1d(array(_feasible(f, bounds) if p0 is None else p0, float))
    limits, whiten = limits_of(bounds, start), _whitening(sigma)

    def model(p: NDArray) -> NDArray:
        return array(bound(f)(xdata, *p))

    def residuals(p: NDArray) -> NDArray:
        return whiten(model(p) - ydata)

    found = by_scipy(
        "curve_fit",
        _curve_fit,
        {"x": spec_of(start)},
        model=Callback(model, start),
        jac=Callback(lambda p: bound(jac)(xdata, *p), start) if callable(jac) else jac,
        ydata=ydata,
        p0=start,
        sigma=sigma,
        check_finite=check_finite,
        bounds=limits,
        method=method,
        **options,
    )
    x = minimum(
        "curve_fit", _cost(residuals), found.x, None if bounds is UNBOUNDED else limits, True
    )
    inverse, freedom = np.linalg.pinv(jacobian(residuals, x)), ydata.size - x.size
    if absolute_sigma:
        return x, inverse @ inverse.T
    if freedom <= 0:
        return x, np.full((x.size, x.size), np.inf)
    return x, inverse @ inverse.T * (np.sum(muted(residuals)(x) ** 2) / freedom)


def _feasible(f: Model, bounds: object) -> NDArray:
    """SciPy's default start: 1, or the middle between two bounds, or 1 inside the only one."""
    positional = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    count = sum(x.kind in positional for x in inspect.signature(f).parameters.values()) - 1
    if count < 1:
        raise ValueError("Unable to determine number of fit parameters.")
    low, high = limits_of(bounds, np.ones(count))
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    low, high = np.where(has_low, low, 0), np.where(has_high, high, 0)
    return np.where(
        has_low, np.where(has_high, (low + high) / 2, low + 1), np.where(has_high, high - 1, 1)
    )


@covers(optimize.nnls)
def nnls(A: NDArray, b: NDArray, *, maxiter: int | None = None) -> tuple[NDArray, float]:
    matrix, side = array(A, float), np.ravel(array(b, float))
    solve = lambda **given: {"x": optimize.nnls(**given)[0]}  # noqa: E731
    found = by_scipy(
        "nnls", solve, {"x": Spec(matrix.shape[1:], float)}, A=matrix, b=side, maxiter=maxiter
    )
    limits = limits_of((0, np.inf), found.x)
    x = minimum("nnls", _cost(lambda x: matrix @ x - side), found.x, limits, True)
    return x, np.linalg.norm(matrix @ x - side).item()
