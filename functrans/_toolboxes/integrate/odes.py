"""``solve_ivp`` and ``odeint``. Every stiff method is Radau IIA here, with exact Jacobians."""

import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np
from scipy import integrate
from scipy.optimize import OptimizeResult

from functrans._array.array import Array, detached
from functrans._array.operands import require
from functrans._array.windows import Window
from functrans._core.dispatch import derivative_order
from functrans._core.spec import NDArray
from functrans._ops.unknown import Refusal
from functrans._routing.router import call_now
from functrans._routing.toolboxes import StandIn
from functrans._staging.lists import Growing
from functrans._structure.implicit import unless
from functrans._toolboxes.covering import (
    Function,
    array,
    bound,
    covers,
    doubles,
    number,
    succeeded,
    unsupported,
)
from functrans._toolboxes.staged import ivp
from functrans._toolboxes.staged.steppers import PAIRS, Problem, on_curve
from functrans._toolboxes.switches import standing

_STIFF_METHODS = ("Radau", "BDF", "LSODA")
_ABOUT_JACOBIANS = {"jac", "jac_sparsity", "lband", "uband", "min_step"}
_SMALL_SYSTEM = 32  # equations, for which an implicit step costs little more than an explicit one
_MESSAGES = {
    ivp.FAILED: "Required step size is less than spacing between numbers.",
    ivp.FINISHED: "The solver successfully reached the end of the integration interval.",
    ivp.STOPPED: "A termination event occurred.",
}
_HAS_FAILED = Refusal(
    "the integration of an ODE has failed, so its solution has no derivative to give.",
    "Check `success`, and look for a singularity, or try a stiff method.",
)
_IS_AT_REST = Refusal(
    "the solution of an ODE never moves, so its steps may be far too long for its derivative.",
    "Give a `max_step` that is short beside the system's time scales.",
)


class OdeResult(OptimizeResult):  # type: ignore[misc]
    """Its message is made on demand, since a traced status would have to be decided for it."""

    def __missing__(self, key: str) -> str:
        if key != "message":
            raise KeyError(key)
        return _MESSAGES[int(self["status"])]


def _stacked(items: Sequence[NDArray] | Sequence[float]) -> NDArray:
    """As ``np.array``, which leaves the length open if a compiled loop decides it."""
    return call_now(np.array, items)


def _length(items: Sequence[float]) -> int | Array:
    """As ``len``, but left open if a compiled loop decides it."""
    return items.length if isinstance(items, Growing) else len(items)


def _padded(items: Sequence[NDArray] | Sequence[float], fill: float = 0) -> NDArray:
    found = items.stacked() if isinstance(items, Growing) else None
    return found.padded(fill) if isinstance(found, Window) else array(items)


class Solution(StandIn):
    """The solution at any time, from the curves of the steps."""

    _stands_for = integrate.OdeSolution

    def __init__(self, record: ivp.Record, taint: NDArray) -> None:
        self.ts = _stacked(record.times)
        self.t_min, self.t_max = np.min(self.ts), np.max(self.ts)
        self._direction, self._last = record.direction, _length(record.lengths) - 1
        self._starts, self._states = _padded(record.times), _padded(record.states) + taint
        self._lengths, self._curves = _padded(record.lengths), _padded(record.curves)

    def __call__(self, t: NDArray | float) -> NDArray:
        if (t := doubles(t)).ndim > 1:
            raise ValueError("`t` must be a float or a 1-D array.")
        is_step = np.arange(len(self._starts)) <= self._last
        edges = np.where(is_step, self._direction * detached(self._starts), np.inf)
        n = np.maximum(np.searchsorted(edges, self._direction * detached(t)) - 1, 0)
        fraction = ((t - self._starts[n]) / self._lengths[n])[..., None]
        return on_curve(self._states[n], np.moveaxis(self._curves[n], -2, 0), fraction).T


def _rate(function: Function, like: NDArray) -> Function:
    def rate(t: float, y: NDArray) -> NDArray:
        found = array(function(t, y.copy()), like.dtype)
        return np.broadcast_to(found.reshape(-1), like.shape)

    return rate


def _event(function: Callable[..., object], args: tuple[object, ...]) -> ivp.Event:
    terminal, level = getattr(function, "terminal", None) or 0, bound(function, args)
    if terminal < 0 or int(terminal) != terminal:
        raise ValueError(
            "The `terminal` attribute of each event must be a boolean or positive integer."
        )
    direction = getattr(function, "direction", 0)
    return ivp.Event(lambda t, y: number(level(t, y.copy())), direction, terminal or math.inf)


def _run(
    name: str, problem: Problem, method: str, span: Sequence[float], y: NDArray, **options: object
) -> tuple[ivp.Record, bool, NDArray]:
    """The record, whether it is a success, and zeros that refuse a derivative if there is none."""
    order = derivative_order()
    has_switches = order and standing(problem.rate, order, span[0], y).has_switches
    stiff_above = math.inf if method != "LSODA" else 0.7 if y.size <= _SMALL_SYSTEM else 2.8
    pair = PAIRS.get("RK45" if method == "LSODA" else method)
    plan = ivp.Plan(pair, stiff_above, jump_order=order * has_switches, **options)
    record = call_now(ivp.integrate, problem, plan, *span, y)
    is_success, taint = succeeded(record.status != ivp.FAILED, name), np.zeros(())
    if order:
        source = np.sum(record.last_state).real
        is_resolved = (
            record.has_moved | (plan.max_step < math.inf) | (detached(span[1] - span[0]) == 0)
        )
        taint = (
            unless(is_resolved, source, _IS_AT_REST)
            if is_success
            else unless(False, source, _HAS_FAILED)
        )
    return record, is_success, taint


@covers(integrate.solve_ivp)
def solve_ivp(
    fun: Callable[..., object],
    t_span: Sequence[float],
    y0: NDArray,
    method: str | type = "RK45",
    t_eval: NDArray | None = None,
    dense_output: bool = False,
    events: Callable[..., object] | Sequence[Callable[..., object]] | None = None,
    vectorized: bool = False,
    args: Sequence[object] | None = None,
    *,
    rtol: NDArray | float = 1e-3,
    atol: NDArray | float = 1e-6,
    first_step: float | None = None,
    max_step: float = math.inf,
    **others: object,
) -> OdeResult:
    name = method if isinstance(method, str) else method.__name__
    unsupported("integrate.solve_ivp", method=method not in (name, getattr(integrate, name, None)))
    if name not in (*PAIRS, *_STIFF_METHODS):
        raise ValueError(f"`method` must be one of {[*PAIRS, *_STIFF_METHODS]} or OdeSolver class.")
    if idle := others.keys() - (_ABOUT_JACOBIANS if name in _STIFF_METHODS else set()):
        call_now(
            warnings.warn, f"The following arguments have no effect for a chosen solver: {idle}."
        )
    (start, end), y, extra = map(number, t_span), doubles(y0), () if args is None else tuple(args)
    times = None if t_eval is None else array(t_eval, float)
    _check_arguments(start, end, y, times)
    require(np.greater(max_step, 0), ValueError, "`max_step` must be positive.")
    require(np.greater_equal(atol, 0), ValueError, "`atol` must be positive.")
    function = bound(fun, extra)
    rate = _rate((lambda t, y: function(t, y[:, None])) if vectorized else function, y)
    listed = [] if events is None else [events] if callable(events) else list(events)
    record, is_success, taint = _run(
        "solve_ivp",
        Problem(
            rate, np.maximum(detached(rtol), 100 * np.finfo(float).eps), detached(doubles(atol))
        ),
        name,
        (start, end),
        y,
        first_step=first_step,
        max_step=detached(max_step),
        times=times,
        keeps_curves=dense_output,
        events=(found := [_event(x, extra) for x in listed]),
    )
    if times is None:
        t, states = _stacked(record.times), _stacked(record.states)
    elif is_success and all(x.most == math.inf for x in found):
        t, states = times, record.wanted
    else:
        t, states = times[: record.count], record.wanted[: record.count]
    return OdeResult(
        t=t,
        y=(states + taint).T,
        sol=Solution(record, taint) if dense_output else None,
        t_events=None if events is None else [_stacked(x) + taint for x in record.event_times],
        y_events=None if events is None else [_stacked(x) + taint for x in record.event_states],
        nfev=record.calls,
        njev=0,
        nlu=0,
        status=record.status,
        success=is_success,
    )


def _check_arguments(start: float, end: float, y: NDArray, times: NDArray | None) -> None:
    if y.ndim != 1:
        raise ValueError("`y0` must be 1-dimensional.")
    require(np.isfinite(y), ValueError, "All components of the initial state `y0` must be finite.")
    if times is None:
        return
    if times.ndim != 1:
        raise ValueError("`t_eval` must be 1-dimensional.")
    start, end, times = map(detached, (start, end, times))
    is_within = (times >= np.minimum(start, end)) & (times <= np.maximum(start, end))
    require(is_within, ValueError, "Values in `t_eval` are not within `t_span`.")
    is_sorted = (np.diff(times) * (end - start) > 0) | (end == start)
    require(is_sorted, ValueError, "Values in `t_eval` are not properly sorted.")


@covers(integrate.odeint)
def odeint(
    func: Callable[..., object],
    y0: NDArray,
    t: NDArray,
    args: tuple[object, ...] = (),
    Dfun: object = None,
    col_deriv: int = 0,
    full_output: int = 0,
    ml: int | None = None,
    mu: int | None = None,
    rtol: NDArray | float | None = None,
    atol: NDArray | float | None = None,
    tcrit: NDArray | None = None,
    h0: float = 0.0,
    hmax: float = 0.0,
    hmin: float = 0.0,
    ixpr: int = 0,
    mxstep: int = 0,
    mxhnil: int = 0,
    mxordn: int = 12,
    mxords: int = 5,
    printmessg: int = 0,
    tfirst: bool = False,
) -> NDArray:
    unsupported("integrate.odeint", full_output=full_output, tcrit=tcrit is not None)
    y, times, function = np.atleast_1d(array(y0, float)), array(t, float), bound(func, args)
    if y.ndim > 1:
        raise ValueError("Initial condition y0 must be one-dimensional.")
    gaps = detached(np.diff(times))
    message = "The values in t must be monotonically increasing or monotonically decreasing."
    require(np.all(gaps >= 0) | np.all(gaps <= 0), ValueError, message)
    tolerances = (detached(doubles(1.49012e-8 if x is None else x)) for x in (rtol, atol))
    record, is_success, taint = _run(
        "odeint",
        Problem(_rate(function if tfirst else lambda t, y: function(y, t), y), *tolerances),
        "LSODA",
        (number(times[0]), number(times[-1])),
        y,
        first_step=abs(h0) or None,
        max_step=hmax or math.inf,
        times=times,
        keeps_curves=False,
        events=[],
    )
    if not is_success:
        call_now(warnings.warn, _MESSAGES[ivp.FAILED], integrate.ODEintWarning)
    return record.wanted + taint
