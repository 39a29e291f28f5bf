"""What every stand-in for a part of SciPy needs."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar, cast

import numpy as np

from functrans._array.array import Array, detached, result
from functrans._array.operands import has_array, is_constant, value_of
from functrans._array.overlays import overlaid_within
from functrans._compile.trace_level import TraceLevel
from functrans._core.dispatch import Level, active_levels, blind_up_to, decide, open_body
from functrans._core.errors import AskPython, UnsupportedError
from functrans._core.spec import NDArray, Value
from functrans._ops.control import check
from functrans._ops.shapes import copy
from functrans._routing.router import call_now
from functrans._routing.table import COVERED
from functrans._staging.levels import capturing_level
from functrans._transforms.rehearsal import without_trace

Function = Callable[..., NDArray]
Start = TypeVar("Start")
Cover = TypeVar("Cover", bound=Callable[..., object])


def covers(*originals: object) -> Callable[[Cover], Cover]:
    def register(ours: Cover) -> Cover:
        COVERED.update(dict.fromkeys(originals, ours))
        return ours

    return register


def array(x: object, dtype: np.dtype[np.generic] | type | None = None) -> NDArray:
    """A new array, which can be indexed by traced values and be written to with them."""
    value = value_of(overlaid_within(x), None if dtype is None else np.dtype(dtype))
    return cast(NDArray, Array(value).copy())


def doubles(x: object) -> NDArray:
    """The same in double precision, complex if it is."""
    found = array(x)
    return found.astype(np.result_type(found.dtype, float))


def inexact(x: object) -> NDArray:
    found = array(x)
    return found if found.dtype.kind in "fc" else found.astype(float)


def number(x: object) -> float:
    """A scalar in double precision, from anything that has one element."""
    return cast(float, result(value_of(doubles(x).reshape(()))))


def known(x: object, what: str) -> NDArray:
    """The plain value of something that decides a shape or a method. An integer gets a guard."""
    value = value_of(x) if has_array(x) else np.asarray(x)
    if has_array(x) and value.dtype.kind in "fc" and not is_constant(x):
        raise UnsupportedError(f"{what} cannot be traced.", "Give it a constant.")
    return np.asarray(decide(value, what))


def bound(function: Callable[..., object], args: object = (), **kwargs: object) -> Function:
    """A callback of the user's, routed, with the arguments that follow those of the solver."""
    extra = args if isinstance(args, tuple) else (args,)
    return lambda *given: call_now(function, *given, *extra, **kwargs)


def is_compiling() -> bool:
    is_traced = any(type(x) is TraceLevel and x.is_recording for x in active_levels())
    return is_traced or open_body.get() is not None


def succeeded(holds: object, name: str) -> bool:
    """Compiled code takes success for granted. Should that fail, the call is made again eagerly."""
    if not is_compiling():
        return bool(holds)
    check(value_of(holds), error=partial(AskPython, f"{name} has failed."))
    return True


def unsupported(name: str, **given: object) -> None:
    """Refuse each keyword that is flagged as given, rather than ignore it."""
    for keyword in (keyword for keyword, is_given in given.items() if is_given):
        raise UnsupportedError(
            f"scipy.{name} does not support this value of `{keyword}` on traced arrays.",
            "Leave it at its default, or make the call outside the transform.",
        )


def along(axis: int, ndim: int, index: slice | int | NDArray) -> tuple[slice | int | NDArray, ...]:
    """A key that applies an index to one axis."""
    return (slice(None),) * (axis % ndim) + (index,)


def muted(function: Function) -> Function:
    """For calls that only a derivative needs, whose effects are not to happen."""

    def call(*args: object) -> NDArray:
        with without_trace():
            return call_now(function, *args)

    return call


def beside(x: NDArray, like: NDArray) -> NDArray:
    """With axes added at its end, to broadcast against the values at its points."""
    return np.reshape(x, np.shape(x) + (1,) * (like.ndim - np.ndim(x)))


def constant(function: Function) -> Function:
    """For the calls of a search. A solver inside it need not prepare for any derivative."""

    def call(*args: object) -> NDArray:
        token = blind_up_to.set(Level.newest)
        try:
            return detached(call_now(function, *args))
        finally:
            blind_up_to.reset(token)

    return call


def open_ended(start: Start) -> Start:
    """What a ``while`` first tests. Were that known, its first step would be compiled by itself."""
    level = capturing_level() if is_compiling() else None
    if level is None:
        return start
    return cast(Start, result(cast(Value, level.process(copy, [value_of(start)], {}))))


def looped(count: int) -> int:
    """The length of a ``for`` that is not to be unrolled, as each step would copy a callback."""
    return cast(int, np.clip(open_ended(count), 0, count)) if is_compiling() else count
