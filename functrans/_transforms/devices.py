"""``jax.Array`` arguments, as tensors with no storage that lie at the bottom of a nest.

They become Arrays where a call enters the library, and ``jax.Array`` again where it leaves.
"""

import contextvars
import functools
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, cast

import numpy as np

from functrans._array.array import Array, cell_of, read
from functrans._array.operands import is_device_array, supported
from functrans._core import pytree, support
from functrans._core.callables import Parameters, Result
from functrans._core.dispatch import NO_DATA, Level, Op, Params, Tensor, inside_transform
from functrans._core.errors import CapturedStateError, SharedWriteError, UnsupportedError
from functrans._core.spec import (
    NDArray,
    Results,
    Value,
    describe,
)

if TYPE_CHECKING:
    import jax


class Runtime(Protocol):
    """What moves and computes on device arrays. It imports JAX, so it loads only when needed."""

    def run_op(self, op: Op, operands: Sequence[Value], params: Params) -> Results: ...

    def to_host(self, array: "jax.Array") -> NDArray: ...

    def to_device(self, array: NDArray | np.generic) -> "jax.Array": ...

    def lies_in_host_memory(self, arrays: Sequence["jax.Array"]) -> bool: ...


def _runtime() -> Runtime:
    return cast(Runtime, support.FOR_ARRAYS["jax"]())


class _DeviceLevel(Level):
    """The level below all others. It never ends, and its rule for every op is to run it."""

    is_used = False

    def __init__(self) -> None:
        super().__init__("a JAX device")
        self.number, self.alive = 0, True

    def process(self, op: Op, operands: Sequence[Value], params: Params) -> Results:
        return _runtime().run_op(op, operands, params)


DEVICE = _DeviceLevel()
# Some calls, such as an eager loop, enter no level but make further calls with what they admitted.
_will_release = contextvars.ContextVar("functrans releases devices", default=False)


class DeviceTensor(Tensor):
    """A ``jax.Array``. It is immutable, so an op that consumes it in fact leaves it alone."""

    __slots__ = ("array",)

    def __init__(self, array: Any) -> None:
        self.level, self.value, self.array = DEVICE, NO_DATA, array
        self.shape, self.dtype = array.shape, supported(array.dtype)

    def decide(self, purpose: str) -> Value:
        return _runtime().to_host(self.array)

    def example(self) -> NDArray | None:
        return np.asarray(self.array) if self.array.is_fully_addressable else None

    shown = example

    def parts(self) -> tuple[Value, ...]:
        return ()

    def __repr__(self) -> str:
        return f"DeviceTensor({describe(self)})"


def fetched(value: Value) -> Value:
    """A value on the host if it lay on a device, and otherwise as it is."""
    return _runtime().to_host(value.array)[()] if type(value) is DeviceTensor else value


def on_host(tree: object) -> Any:
    """The tree, with an ndarray for each ``jax.Array``."""
    if not _has_device(tree, None):
        return tree
    return pytree.map_leaves(
        lambda x: np.array(fetched(read(_admitted(x)))) if is_device_array(x) else x, tree
    )


def is_on_device(leaves: Sequence[object]) -> bool:
    """Whether any of these was admitted as a ``jax.Array``."""
    return DEVICE.is_used and any(
        type(x) is Array and type(read(x)) is DeviceTensor for x in leaves
    )


def needs_xla(leaves: Sequence[object]) -> bool:
    """Whether any of these lies on an accelerator, or on several devices."""
    values = [read(x) for x in leaves if type(x) is Array]
    arrays = [x.array for x in values if type(x) is DeviceTensor]
    return bool(arrays) and not _runtime().lies_in_host_memory(arrays)


def _refuse_write() -> NoReturn:
    raise SharedWriteError(
        "the function wrote to an argument that is a jax.Array, which is immutable.",
        "Write to a copy made inside, or wrap the function in functionalize(write_back=False).",
    )


def _admitted(leaf: Any) -> Any:
    if not is_device_array(leaf):
        return leaf
    if isinstance(leaf, sys.modules["jax"].core.Tracer):
        raise UnsupportedError(
            "a transform of functrans was called inside one of JAX.",
            "Capture the function with make_fx, and give JAX the graph's to_jax().",
        )
    if not isinstance(leaf.dtype, np.dtype):
        raise UnsupportedError(
            f"dtype {leaf.dtype} cannot be traced.", "Draw the numbers outside, and pass them in."
        )
    DEVICE.is_used = True
    array = Array(DeviceTensor(leaf))
    cell_of(array).before_first_write = _refuse_write
    return array


def released(leaf: Any, from_device: bool = False) -> Any:
    if type(leaf) is Array:
        return value.array if type(value := read(leaf)) is DeviceTensor else leaf
    is_numbers = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "biufc"
    return _runtime().to_device(leaf) if from_device and is_numbers else leaf


def _has_device(args: object, kwargs: object) -> bool:
    return "jax" in sys.modules and any(map(is_device_array, pytree.leaves((args, kwargs))))


def involves_devices(args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
    """Whether a call may take or give a ``jax.Array``. A pullback may hold one unseen."""
    return (DEVICE.is_used and not inside_transform()) or _has_device(args, kwargs)


def _call_admitted(
    function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> Any:
    copies: list[Any] = []

    def admit(argument: object) -> Any:
        if not _has_device(argument, None):
            return argument  # the caller's own, so that it sees any change
        copies.append(pytree.map_leaves(_admitted, argument))
        return copies[-1]

    args, kwargs = list(map(admit, args)), {name: admit(x) for name, x in kwargs.items()}
    leaves, structure = pytree.flatten(copies)
    out = function(*args, **kwargs)
    now = pytree.flatten(copies)
    if now[1] != structure or not all(map(operator.is_, now[0], leaves)):
        raise CapturedStateError(
            "the function changed an item or attribute of an argument that holds a jax.Array, "
            "but it was passed a copy, so the caller would not see it.",
            "Build and return a new container.",
        )
    return out


def call_with_devices(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    on_device: bool = False,
) -> Any:
    """It must be run in a copy of the context."""
    has_device = on_device or _has_device(args, kwargs)
    is_nested = _will_release.get()
    if has_device:
        _will_release.set(True)
    out = _call_admitted(function, args, kwargs) if has_device else function(*args, **kwargs)
    if not DEVICE.is_used or is_nested or inside_transform():
        return out
    if has_device or Array in map(type, pytree.leaves(out)):
        return pytree.map_leaves(lambda leaf: released(leaf, has_device), out)
    return out


def keep_variables(context: contextvars.Context) -> None:
    """Have the context variables that a call set in its copy of the context stay set."""
    for variable, value in context.items():
        if variable.get(context) is not value and not variable.name.startswith("functrans"):
            is_numpys = (
                variable.name == "numpy.ufunc.extobj"
            )  # a `with` block leaves it a new value
            if not is_numpys or context.run(np.geterr) != np.geterr():
                variable.set(value)


def entry_point(
    function: Callable[Parameters, Result], on_device: bool = False
) -> Callable[Parameters, Result]:
    """A way into the library, which may be given ``jax.Array`` leaves, or with ``on_device`` was.

    Each call runs in a copy of the context, so that no level or ``errstate`` can outlive it. A
    ``with`` block cannot promise that: a signal may land just as its ``__exit__`` begins.
    """

    @functools.wraps(function)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        context = contextvars.copy_context()
        out: Result = context.run(call_with_devices, function, args, kwargs, on_device)
        keep_variables(context)
        return out

    return run
