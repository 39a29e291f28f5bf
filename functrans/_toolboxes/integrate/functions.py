"""Integrals of functions. The mesh moves with the limits, which gives the derivative by those."""

import functools
import itertools
import warnings
from collections.abc import Callable, Sequence

import numpy as np
from scipy import integrate, special

from functrans._array.array import detached
from functrans._array.operands import require
from functrans._core.dispatch import derivative_order
from functrans._core.spec import NDArray
from functrans._ops.unknown import Refusal
from functrans._routing.router import call_now
from functrans._structure.implicit import unless
from functrans._toolboxes.covering import (
    Function,
    array,
    bound,
    constant,
    covers,
    doubles,
    known,
    muted,
    number,
    succeeded,
    unsupported,
)
from functrans._toolboxes.staged.quadrature import Integral, adaptive
from functrans._toolboxes.switches import standing

Callback = Callable[..., object]
Limit = float | Callable[..., float]

_ROOM = 8  # panels for each of QUADPACK's, which has extrapolation to help it at a singularity
_NOT_CONVERGED = Refusal(
    "an integral has not converged, so it has no derivative to give.",
    "Raise `limit`, name its awkward places in `points`, or check that it exists.",
)


def _on_unit_interval(f: Function, a: float, b: float) -> Function:
    """The integrand after a change of variable. Either limit may be infinite."""
    starts, ends = np.isfinite(a), np.isfinite(b)
    low, high = np.where(starts, a, 0)[()], np.where(ends, b, 0)[()]
    if type(starts) is np.bool_ is type(ends) and starts and ends:
        return lambda u: f(a + u * (b - a)) * (b - a)
    # An infinite limit adds a term that has its pole at that end.
    below, above = (
        np.where(is_finite, 0, np.sign(detached(x)))[()]
        for x, is_finite in ((a, starts), (b, ends))
    )
    origin, width = np.where(starts, low, high)[()], np.where(starts & ends, high - low, 0)[()]

    def integrand(u: float) -> NDArray:
        left, right = np.where(starts, 1, u)[()], np.where(ends, 1, 1 - u)[()]
        x = origin + u * width + below * (1 - u) / left + above * u / right
        return f(x) * (width - below / (left * left) + above / (right * right))

    return integrand


def _integral(
    name: str, f: Function, edges: Sequence[float], epsabs: float, epsrel: float, room: int
) -> Integral:
    """Of a function that gives arrays of any shape, across each interval between the edges."""
    order, parts = derivative_order(), []
    for a, b in itertools.pairwise(edges):
        whole = _on_unit_interval(lambda x: doubles(f(x)), a, b)
        like, flat = constant(muted(whole))(np.float64(0.5)), functools.partial(_flat, whole)
        has_switches = bool(order) and standing(flat, order, np.float64(0.5)).has_switches
        tolerances = epsabs / (len(edges) - 1), epsrel
        parts.append(
            call_now(adaptive, flat, np.ravel(like), *tolerances, room, order, has_switches)
        )
    value, error, panels = (functools.reduce(np.add, x) for x in list(zip(*parts, strict=True))[:3])
    has_converged = succeeded(
        functools.reduce(np.logical_and, (x.has_converged for x in parts)), name
    )
    if not has_converged:
        message = "The requested tolerance was not reached within the limit on subdivisions."
        call_now(warnings.warn, message, integrate.IntegrationWarning)
        value = value + unless(False, value, _NOT_CONVERGED)
    return Integral(value.reshape(np.shape(like))[()], error, panels, has_converged)


def _flat(f: Function, u: float) -> NDArray:
    return np.ravel(f(u))


def _edges(a: float, b: float, points: Sequence[float] | None) -> list[float]:
    a, b = number(a), number(b)
    if points is None or not len(points):
        return [a, b]
    inside = np.sort(np.clip(doubles(points), np.minimum(a, b), np.maximum(a, b)))
    return [a, *np.where(detached(a <= b), inside, inside[::-1]), b]


@covers(integrate.quad)
def quad(
    func: Callback,
    a: float,
    b: float,
    args: object = (),
    full_output: int = 0,
    epsabs: float = 1.49e-08,
    epsrel: float = 1.49e-08,
    limit: int = 50,
    points: Sequence[float] | None = None,
    weight: str | None = None,
    wvar: float | Sequence[float] | None = None,
    wopts: object = None,
    maxp1: int = 50,
    limlst: int = 50,
    complex_func: bool = False,
) -> tuple[float, float] | tuple[float, float, dict[str, int]]:
    unsupported("integrate.quad", weight=weight not in (None, "cos", "sin", "alg"))
    if epsabs <= 0 and epsrel < 50 * np.finfo(float).eps:
        raise ValueError(
            "If 'epsabs'<=0, 'epsrel' must be greater than both 5e-29 and 50*(machine epsilon)."
        )
    function = bound(func, args)

    def integrand(x: float) -> float:
        value = number(function(x))
        if np.iscomplexobj(value) and not complex_func:
            raise TypeError("the integrand is complex, which needs complex_func=True")
        if weight == "alg":
            return value * (x - a) ** doubles(wvar)[0] * (b - x) ** doubles(wvar)[1]
        return value * getattr(np, weight)(number(wvar) * x) if weight else value

    room = _ROOM * int(known(limit, "quad's limit"))
    found = _integral("quad", integrand, _edges(a, b, points), epsabs, epsrel, room)
    pair = (
        doubles(found.value + 0j if complex_func else found.value).item(),
        doubles(found.error).item(),
    )
    return (*pair, {"last": found.panels, "neval": 42 * found.panels - 21}) if full_output else pair


@covers(integrate.quad_vec)
def quad_vec(
    f: Callback,
    a: float,
    b: float,
    epsabs: float = 1e-200,
    epsrel: float = 1e-08,
    norm: str = "2",
    cache_size: float = 100e6,
    limit: int = 10000,
    workers: int = 1,
    points: Sequence[float] | None = None,
    quadrature: str | None = None,
    full_output: bool = False,
    *,
    args: object = (),
) -> tuple[NDArray, float]:
    unsupported("integrate.quad_vec", full_output=full_output, norm=callable(norm))
    return _integral(
        "quad_vec", bound(f, args), _edges(a, b, points), epsabs, epsrel, min(limit, 1024)
    )[:2]


@covers(integrate.nquad)
def nquad(
    func: Callback,
    ranges: Sequence[Sequence[float] | Callable[..., Sequence[float]]],
    args: tuple[object, ...] | None = None,
    opts: dict[str, float] | Sequence[dict[str, float]] | None = None,
    full_output: bool = False,
) -> tuple[float, float]:
    each = [opts or {}] * len(ranges) if opts is None or isinstance(opts, dict) else opts
    unsupported("integrate.nquad", full_output=full_output, opts=any(map(callable, each)))

    def outermost(depth: int, *fixed: object) -> tuple[float, float]:
        limits = ranges[depth]
        a, b = call_now(limits, *fixed) if callable(limits) else limits
        inner = (lambda *point: outermost(depth - 1, *point)[0]) if depth else func
        return quad(inner, a, b, fixed, **each[depth])[:2]

    return outermost(len(ranges) - 1, *(args or ()))


def _limits(low: Limit, high: Limit, count: int) -> Callable[..., list[float]]:
    """They take the outer variables, outermost first, and none of the integrand's arguments."""
    return lambda *fixed: [
        call_now(x, *fixed[:count][::-1]) if callable(x) else x for x in (low, high)
    ]


@covers(integrate.dblquad)
def dblquad(
    func: Callback,
    a: float,
    b: float,
    gfun: Limit,
    hfun: Limit,
    args: tuple[object, ...] = (),
    epsabs: float = 1.49e-08,
    epsrel: float = 1.49e-08,
) -> tuple[float, float]:
    return nquad(func, [_limits(gfun, hfun, 1), (a, b)], args, {"epsabs": epsabs, "epsrel": epsrel})


@covers(integrate.tplquad)
def tplquad(
    func: Callback,
    a: float,
    b: float,
    gfun: Limit,
    hfun: Limit,
    qfun: Limit,
    rfun: Limit,
    args: tuple[object, ...] = (),
    epsabs: float = 1.49e-08,
    epsrel: float = 1.49e-08,
) -> tuple[float, float]:
    ranges = _limits(qfun, rfun, 2), _limits(gfun, hfun, 1), (a, b)
    return nquad(func, ranges, args, {"epsabs": epsabs, "epsrel": epsrel})


@covers(integrate.fixed_quad)
def fixed_quad(
    func: Callback, a: float, b: float, args: tuple[object, ...] = (), n: int = 5
) -> tuple[NDArray, None]:
    nodes, weights = special.roots_legendre(int(known(n, "the order of fixed_quad")))
    require(
        np.isfinite(a) & np.isfinite(b),
        ValueError,
        "Gaussian quadrature is only available for finite limits.",
    )
    values = array(bound(func, args)((b - a) * (nodes + 1) / 2 + a))
    return (b - a) / 2 * np.sum(weights * values, axis=-1), None
