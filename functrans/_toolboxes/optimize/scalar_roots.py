"""Roots of one equation, or of many that share no unknowns."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from scipy import optimize
from scipy.optimize import elementwise

from functrans._array.array import detached
from functrans._array.operands import require
from functrans._core.spec import NDArray, Spec
from functrans._routing.router import call_now
from functrans._structure.implicit import diagonal_inverse, implicit, slope
from functrans._toolboxes.covering import (
    Function,
    array,
    bound,
    constant,
    covers,
    doubles,
    muted,
    number,
    succeeded,
    unsupported,
)
from functrans._toolboxes.driving import COUNTS, Callback, by_scipy
from functrans._toolboxes.optimize.solutions import completed, slack_of
from functrans._toolboxes.staged import roots

Scalar = Callable[..., float]
Answer = float | NDArray | tuple[float, optimize.RootResults]

_EPS = float(np.finfo(float).eps)
_DOUBLE = Spec((), float)
_NATIVE = {
    "brentq": roots.brent,
    "brenth": functools.partial(roots.brent, is_hyperbolic=True),
    "bisect": roots.bisect,
}


def _values(f: Function) -> Function:
    return constant(lambda x: number(f(x)))


def _answer(
    method: str,
    f: Function,
    found: roots.Found,
    xtol: float,
    rtol: float,
    full_output: bool,
    disp: bool,
) -> Answer:
    if disp:
        require(
            found.has_converged,
            RuntimeError,
            f"{method} failed to converge within `maxiter` iterations.",
        )
    is_solved = disp or succeeded(found.has_converged, method)
    slack = (1e-3 + 10 * rtol) * abs(detached(found.root)) + 10 * xtol
    root = implicit(method, lambda x: number(f(x)), found.root, diagonal_inverse, slack, is_solved)
    if not full_output:
        return root
    return root, optimize.RootResults(
        root, found.iterations, found.calls, 0 if is_solved else -2, method
    )


def _by_scipy(method: str, f: Function, a: float, b: float, **options: object) -> roots.Found:
    def solve(**given: object) -> dict[str, object]:
        return dict(getattr(optimize, method)(**given, full_output=True, disp=False)[1])

    fields = {
        "root": _DOUBLE,
        "iterations": COUNTS["nit"],
        "function_calls": COUNTS["nit"],
        "converged": Spec((), bool),
    }
    found = by_scipy(method, solve, fields, f=Callback(f, _DOUBLE), a=a, b=b, **options)
    return roots.Found(*(found[name] for name in fields))


def _bracketing(
    method: str,
    f: Scalar,
    a: float,
    b: float,
    args: object = (),
    xtol: float = 2e-12,
    rtol: float = 4 * _EPS,
    maxiter: int = 100,
    full_output: bool = False,
    disp: bool = True,
) -> Answer:
    require(np.greater(xtol, 0), ValueError, "xtol too small")
    require(np.greater_equal(rtol, 4 * _EPS), ValueError, "rtol too small")
    function, ends = bound(f, args), (detached(number(a)), detached(number(b)))

    def value(x: float) -> float:
        found = _values(function)(x)
        require(~np.isnan(found), ValueError, "The function value is NaN; solver cannot continue.")
        return found

    if method in _NATIVE:
        values = value(ends[0]), value(ends[1])
        require(
            np.sign(values[0]) * np.sign(values[1]) <= 0,
            ValueError,
            "f(a) and f(b) must have different signs",
        )
        found = call_now(_NATIVE[method], value, ends, values, xtol, rtol, maxiter)
    else:
        found = _by_scipy(method, value, *ends, xtol=xtol, rtol=rtol, maxiter=maxiter)
    answer = _answer(method, function, found, xtol, rtol, full_output, disp)
    return (answer[0].item(), answer[1]) if full_output else answer.item()  # type: ignore[index, union-attr]


for _name in (*_NATIVE, "ridder"):
    covers(getattr(optimize, _name))(functools.partial(_bracketing, _name))


@covers(optimize.toms748)
def toms748(
    f: Scalar, a: float, b: float, args: object = (), k: int = 1, *rest: float, **options: float
) -> Answer:
    unsupported("optimize.toms748", k=k != 1)
    return _bracketing("toms748", f, a, b, args, *rest, **options)


@covers(optimize.newton)
def newton(
    func: Scalar,
    x0: float | NDArray,
    fprime: Scalar | None = None,
    args: tuple[object, ...] = (),
    tol: float = 1.48e-08,
    maxiter: int = 50,
    fprime2: Scalar | None = None,
    x1: float | None = None,
    rtol: float = 0.0,
    full_output: bool = False,
    disp: bool = True,
) -> Answer:
    require(np.greater(tol, 0), ValueError, "tol too small")
    f, rise, bend = (x and bound(x, tuple(args)) for x in (func, fprime, fprime2))
    if array(x0).size > 1:
        unsupported("optimize.newton", full_output=full_output)
        return _newton_for_each(f, detached(doubles(x0)), rise, bend, tol=tol, maxiter=maxiter)
    start = detached(number(x0))
    if rise is None:
        other = start * (1 + 1e-4)
        other = (
            other + np.where(other.real >= 0, 1e-4, -1e-4) if x1 is None else detached(number(x1))
        )
        method, found = (
            "secant",
            call_now(roots.secant, _values(f), start, number(other), tol, rtol, maxiter),
        )
    else:
        method = "newton" if bend is None else "halley"
        functions = _values(f), _values(rise), bend and _values(bend)
        found = call_now(roots.newton, *functions, start, tol, rtol, maxiter)
    return _answer(method, f, found, tol, rtol, full_output, disp)


def _newton_for_each(
    f: Function, x0: NDArray, rise: Function | None, bend: Function | None, **options: float
) -> NDArray:
    def solve(**given: object) -> dict[str, object]:
        root, converged, _ = optimize.newton(**given, full_output=True)
        return {"x": root, "success": converged.all()}

    func, fprime, fprime2 = (x and Callback(x, x0) for x in (f, rise, bend))
    fields = {"x": Spec(x0.shape, x0.dtype)}
    found = by_scipy(
        "newton", solve, fields, func=func, x0=x0, fprime=fprime, fprime2=fprime2, **options
    )
    return implicit(
        "newton",
        lambda x: array(f(x)),
        array(found.x),
        diagonal_inverse,
        slack_of(found.x),
        found.success,
    )


def _derivative(
    whole: Function, order: int, given: Scalar | bool | None, args: object
) -> Function | None:
    """True says that the function itself returns it."""
    if callable(given):
        return bound(given, args)
    return (lambda x: whole(x)[order]) if given else None


@covers(optimize.root_scalar)
def root_scalar(
    f: Scalar,
    args: object = (),
    method: str | None = None,
    bracket: Sequence[float] | None = None,
    fprime: Scalar | bool | None = None,
    fprime2: Scalar | bool | None = None,
    x0: float | None = None,
    x1: float | None = None,
    xtol: float | None = None,
    rtol: float | None = None,
    maxiter: int | None = None,
    options: dict[str, float] | None = None,
) -> optimize.RootResults:
    whole = bound(f, args)
    function = (lambda x: whole(x)[0]) if True in (fprime, fprime2) else whole
    rise = _derivative(whole, 1, fprime2 is True or fprime, args)
    bend = _derivative(whole, 2, fprime2, args)
    if method is None and bracket is None and x0 is None:
        raise ValueError(
            "Unable to select a solver as neither bracket nor starting point provided."
        )
    by_default = (
        "brentq"
        if bracket is not None
        else "halley"
        if rise and bend
        else "secant"
        if x1 is not None and not rise
        else "newton"
    )
    method = (method or by_default).lower()
    settings = {
        k: x for k, x in {"xtol": xtol, "rtol": rtol, "maxiter": maxiter}.items() if x is not None
    }
    settings |= {**(options or {}), "full_output": True, "disp": False}
    if method in (*_NATIVE, "ridder", "toms748"):
        if bracket is None:
            raise ValueError(f"Bracket needed for {method}")
        return _bracketing(method, function, *bracket[:2], **settings)[1]  # type: ignore[index]
    if method not in ("secant", "newton", "halley"):
        raise ValueError(f"Unknown solver {method}")
    if x0 is None:
        raise ValueError(f"x0 must not be None for {method}")
    if "xtol" in settings:
        settings["tol"] = settings.pop("xtol")
    rise = (
        None
        if method == "secant"
        else rise or functools.partial(slope, lambda x: number(function(x)))
    )
    return newton(
        function, x0, rise, fprime2=bend if method == "halley" else None, x1=x1, **settings
    )[1]  # type: ignore[index]


def _elementwise(
    name: str, f: Function, init: Sequence[NDArray], args: Sequence[NDArray], **options: object
) -> tuple[Function, optimize.OptimizeResult]:
    """SciPy drops the elements that have converged.

    The callback keeps one shape, and so has all.
    """
    given = np.broadcast_arrays(*(array(x, float) for x in init), *map(array, args))
    init, function = given[: len(init)], bound(f, tuple(given[len(init) :]))

    def solve(whole: Function, init: Sequence[NDArray], **options: object) -> dict[str, object]:
        def some(x: NDArray, places: NDArray) -> NDArray:
            everywhere = np.array(init[1])
            everywhere.flat[places] = x
            return np.ravel(whole(everywhere))[places]

        places = np.arange(np.size(init[0])).reshape(np.shape(init[0]))
        found = getattr(elementwise, name)(some, init, args=(places,), **options)
        return {**found, "successes": found.success, "success": np.all(found.success)}

    shape = init[0].shape
    fields = {"x": Spec(shape, float), "successes": Spec(shape, bool)} | dict.fromkeys(
        ("status", "nit", "nfev"), Spec(shape, np.int32)
    )
    return function, by_scipy(
        name, solve, fields, whole=Callback(function, init[0]), init=tuple(init), **options
    )


def _each_solved(
    name: str, f: Function, residual: Function, found: optimize.OptimizeResult
) -> optimize.OptimizeResult:
    x = implicit(
        name, residual, array(found.x), diagonal_inverse, slack_of(found.x), found.success
    )[()]
    return completed(name, found, x=x, f_x=muted(f)(x), success=found.pop("successes"))


@covers(elementwise.find_root)
def find_root(
    f: Function, init: Sequence[NDArray], /, *, args: Sequence[NDArray] = (), **options: object
) -> optimize.OptimizeResult:
    unsupported("optimize.elementwise.find_root", callback=options.get("callback"))
    function, found = _elementwise("find_root", f, init, args, **options)
    return _each_solved("find_root", function, function, found)


@covers(elementwise.find_minimum)
def find_minimum(
    f: Function, init: Sequence[NDArray], /, *, args: Sequence[NDArray] = (), **options: object
) -> optimize.OptimizeResult:
    unsupported("optimize.elementwise.find_minimum", callback=options.get("callback"))
    function, found = _elementwise("find_minimum", f, init, args, **options)
    return _each_solved("find_minimum", function, functools.partial(slope, function), found)
