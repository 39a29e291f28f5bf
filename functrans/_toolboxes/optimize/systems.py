"""Roots and fixed points of systems of equations."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy import optimize

from functrans._core.spec import NDArray, spec_of
from functrans._routing.router import call_now
from functrans._structure.implicit import implicit
from functrans._toolboxes.covering import (
    Function,
    array,
    bound,
    covers,
    doubles,
    muted,
    succeeded,
)
from functrans._toolboxes.driving import COUNTS, Callback, by_scipy
from functrans._toolboxes.optimize.solutions import completed, minimum, slack_of

Equations = Callable[..., object]


def _root(name: str, residual: Function, x: NDArray, is_solved: bool) -> NDArray:
    shape = np.shape(x)

    def flat(x: NDArray) -> NDArray:
        return np.ravel(array(residual(x.reshape(shape))))

    return implicit(name, flat, np.ravel(array(x)), slack=slack_of(x), is_solved=is_solved).reshape(
        shape
    )


@covers(optimize.root)
def root(
    fun: Equations,
    x0: NDArray,
    args: object = (),
    method: str = "hybr",
    jac: Equations | bool | None = None,
    tol: float | None = None,
    callback: Equations | None = None,
    options: dict[str, object] | None = None,
) -> optimize.OptimizeResult:
    whole, start = bound(fun, args), doubles(x0)
    start = np.ravel(start) if method.lower() in ("hybr", "lm") else start
    function = (lambda x: whole(x)[0]) if jac is True else whole
    found = by_scipy(
        "root",
        optimize.root,
        {"x": spec_of(start), **COUNTS},
        fun=Callback(whole, start),
        x0=start,
        method=method,
        jac=Callback(bound(jac, args), start) if callable(jac) else jac,
        tol=tol,
        callback=callback and Callback(bound(callback), start, start),
        options=options,
    )
    if method.lower() == "lm":  # which may have more equations than unknowns
        x = minimum("root", lambda x: np.sum(array(function(x)) ** 2), found.x, None, found.success)
    else:
        x = _root("root", function, found.x, found.success)
    return completed("root", found, x=x, fun=np.atleast_1d(array(muted(function)(x.copy()))))


@covers(optimize.fsolve)
def fsolve(
    func: Equations,
    x0: NDArray,
    args: object = (),
    fprime: Equations | None = None,
    full_output: bool = False,
    col_deriv: bool = False,
    xtol: float = 1.49012e-08,
    maxfev: int = 0,
    band: tuple[int, int] | None = None,
    epsfcn: float | None = None,
    factor: float = 100,
    diag: NDArray | None = None,
) -> NDArray | tuple[NDArray, optimize.OptimizeResult, int, str]:
    options: dict[str, object] = {
        "col_deriv": col_deriv,
        "xtol": xtol,
        "maxfev": maxfev,
        "band": band,
    }
    options |= {"eps": epsfcn, "factor": factor, "diag": diag}
    found = root(func, array(x0, float), args, jac=fprime, options=options)
    is_solved = succeeded(found.success, "fsolve")
    if full_output:
        found["fvec"] = found.fun
        return found.x, found, found.status, found.get("message", "The solution converged.")
    if not is_solved:
        call_now(warnings.warn, found.message, RuntimeWarning)
    return found.x


@covers(optimize.fixed_point)
def fixed_point(
    func: Equations,
    x0: NDArray,
    args: tuple[object, ...] = (),
    xtol: float = 1e-08,
    maxiter: int = 500,
    method: str = "del2",
) -> NDArray:
    function, start = bound(func, tuple(args)), doubles(x0)
    found = by_scipy(
        "fixed_point",
        lambda **given: {"x": optimize.fixed_point(**given)},
        {"x": spec_of(start)},
        func=Callback(lambda x: array(function(x)), start),
        x0=start,
        xtol=xtol,
        maxiter=maxiter,
        method=method,
    )
    return _root("fixed_point", lambda x: array(function(x)) - x, found.x, True)[()]
