"""Minima, as inner problems. The derivative is that of the point where the gradient vanishes."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import optimize

from functrans._array.array import detached
from functrans._array.operands import is_constant
from functrans._core.spec import NDArray, Spec, spec_of
from functrans._toolboxes.covering import Function, array, bound, covers, muted, number, unsupported
from functrans._toolboxes.driving import COUNTS, Callback, by_scipy
from functrans._toolboxes.optimize.solutions import (
    Limits,
    completed,
    constrained_minimum,
    limits_of,
    minimum,
)

Objective = Callable[..., object]
Constraint: TypeAlias = (
    Mapping[str, object] | optimize.LinearConstraint | optimize.NonlinearConstraint
)

_DOUBLE = Spec((), float)


class _Range(NamedTuple):
    """A constraint in one form for all: a function's values lie between two constant limits."""

    function: Function
    low: NDArray
    high: NDArray

    def margins(self, x: NDArray) -> NDArray:
        values = np.atleast_1d(array(self.function(x)))
        low, high = (np.broadcast_to(end, values.shape) for end in (self.low, self.high))
        return np.concatenate(
            [
                values - np.nan_to_num(low),
                np.where(low == high, 1e300, np.nan_to_num(high) - values),
            ]
        )

    def equalities(self, x: NDArray) -> NDArray:
        is_equal = np.broadcast_to(
            self.low == self.high, np.atleast_1d(array(muted(self.function)(x))).shape
        )
        return np.concatenate([is_equal, np.zeros(is_equal.shape, bool)])


def _range_of(constraint: Constraint) -> _Range:
    if isinstance(constraint, Mapping):
        function = bound(constraint["fun"], tuple(constraint.get("args", ())))
        return _Range(function, np.zeros(()), np.array(0 if constraint["type"] == "eq" else np.inf))
    is_linear = isinstance(constraint, optimize.LinearConstraint)
    function = (lambda x: constraint.A @ x) if is_linear else bound(constraint.fun)
    return _Range(
        function, detached(array(constraint.lb, float)), detached(array(constraint.ub, float))
    )


def _for_scipy(constraint: Constraint, x: NDArray) -> object:
    if isinstance(constraint, Mapping):
        extra = tuple(constraint.get("args", ()))
        return {
            k: Callback(bound(f, extra), x) if callable(f) else f
            for k, f in constraint.items()
            if k != "args"
        }
    unsupported("optimize.minimize", constraints=not is_constant([constraint.lb, constraint.ub]))
    if isinstance(constraint, optimize.LinearConstraint):
        return constraint
    jac = Callback(bound(constraint.jac), x) if callable(constraint.jac) else constraint.jac
    return [Callback(bound(constraint.fun), x), constraint.lb, constraint.ub, jac]


def _minimize(
    limits: Limits | None, constraints: Sequence[object], **given: object
) -> optimize.OptimizeResult:
    built = [optimize.NonlinearConstraint(*x) if type(x) is list else x for x in constraints]
    found = optimize.minimize(
        bounds=limits and optimize.Bounds(*limits), constraints=built, **given
    )
    # A line search that has run into rounding is as near as it can be, which is then checked.
    is_stuck = "precision loss" in str(found.message) or "ABNORMAL" in str(found.message)
    return optimize.OptimizeResult(found, is_near=found.success or is_stuck)


@covers(optimize.minimize)
def minimize(
    fun: Objective,
    x0: NDArray,
    args: object = (),
    method: str | None = None,
    jac: Objective | str | bool | None = None,
    hess: Objective | str | None = None,
    hessp: Objective | None = None,
    bounds: object = None,
    constraints: Constraint | Sequence[Constraint] = (),
    tol: float | None = None,
    callback: Objective | None = None,
    options: dict[str, object] | None = None,
) -> optimize.OptimizeResult:
    unsupported("optimize.minimize", method=callable(method), callback=callback)
    whole, start = bound(fun, args), np.atleast_1d(array(x0, float))
    listed = list(constraints) if isinstance(constraints, list | tuple) else [constraints]
    limits = None if bounds is None else limits_of(bounds, start, are_pairs=True)
    found = by_scipy(
        "minimize",
        _minimize,
        {"x": spec_of(start), "is_near": Spec((), bool), **COUNTS},
        fun=Callback(whole, start),
        x0=start,
        method=method,
        jac=Callback(bound(jac, args), start) if callable(jac) else jac,
        hess=Callback(bound(hess, args), start) if callable(hess) else hess,
        hessp=hessp and Callback(bound(hessp, args), start, start),
        limits=limits,
        constraints=[_for_scipy(x, start) for x in listed],
        tol=tol,
        options=options,
    )

    is_near = found.pop("is_near")

    def objective(x: NDArray) -> float:
        return number(whole(x)[0] if jac is True else whole(x))

    if listed:
        ranges = list(map(_range_of, listed))
        ranges += [_Range(lambda x: x, *limits)] if limits else []
        is_equality = np.concatenate([x.equalities(start) for x in ranges])
        x = constrained_minimum(
            "minimize",
            objective,
            lambda x: np.concatenate([each.margins(x) for each in ranges]),
            is_equality,
            found.x,
            found.success,
        )
    else:
        x = minimum("minimize", objective, found.x, limits, is_near)
    return completed("minimize", found, x=x, fun=muted(objective)(x.copy()))


@covers(optimize.minimize_scalar)
def minimize_scalar(
    fun: Objective,
    bracket: Sequence[float] | None = None,
    bounds: Sequence[float] | None = None,
    args: object = (),
    method: str | None = None,
    tol: float | None = None,
    options: dict[str, object] | None = None,
) -> optimize.OptimizeResult:
    unsupported("optimize.minimize_scalar", method=callable(method))
    function = bound(fun, args)
    bracket, ends = (None if x is None else tuple(map(number, x)) for x in (bracket, bounds))
    found = by_scipy(
        "minimize_scalar",
        optimize.minimize_scalar,
        {"x": _DOUBLE, **COUNTS},
        fun=Callback(function, _DOUBLE),
        bracket=bracket,
        bounds=ends,
        method=method,
        tol=tol,
        options=options,
    )
    point = np.reshape(found.x, 1)
    [x] = minimum(
        "minimize_scalar",
        lambda x: number(function(x[0])),
        point,
        ends and limits_of(ends, point),
        found.success,
    )
    return completed("minimize_scalar", found, x=x, fun=number(muted(function)(x)))


@covers(optimize.golden)
def golden(
    func: Objective,
    args: object = (),
    brack: Sequence[float] | None = None,
    tol: float = 2.0**-26,
    full_output: bool = False,
    maxiter: int = 5000,
) -> float | tuple[float, float, int]:
    found = minimize_scalar(func, brack, None, args, "golden", tol, {"maxiter": maxiter})
    return (found.x, found.fun, found.nfev) if full_output else found.x


@covers(optimize.brent)
def brent(
    func: Objective,
    args: object = (),
    brack: Sequence[float] | None = None,
    tol: float = 1.48e-08,
    full_output: bool = False,
    maxiter: int = 500,
) -> float | tuple[float, float, int, int]:
    found = minimize_scalar(func, brack, None, args, "brent", tol, {"maxiter": maxiter})
    return (found.x, found.fun, found.nit, found.nfev) if full_output else found.x


@covers(optimize.fminbound)
def fminbound(
    func: Objective,
    x1: float,
    x2: float,
    args: object = (),
    xtol: float = 1e-05,
    maxfun: int = 500,
    full_output: bool = False,
    disp: int = 1,
) -> float | tuple[float, float, int, int]:
    found = minimize_scalar(
        func,
        None,
        (x1, x2),
        args,
        "bounded",
        None,
        {"xatol": xtol, "maxiter": maxfun, "disp": disp},
    )
    return (found.x, found.fun, found.status, found.nfev) if full_output else found.x
