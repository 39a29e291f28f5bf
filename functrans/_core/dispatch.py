"""The dispatcher: an op goes to the highest level among its operands, or else to its kernel.

A level unwraps its own tensors, applies one of the op's rules to what was inside, and wraps the
result. The rules are written in ops, so they dispatch again, to strictly lower levels.
"""

from __future__ import annotations

import enum
import functools
import math
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from functrans._core import hooks
from functrans._core.errors import EscapedValueError, ValueDependenceError
from functrans._core.isolation import process_lock
from functrans._core.spec import DType, NDArray, Shape, Value

# Given the sizes of the enclosing batches, it draws an array with those as leading axes.
Draw: TypeAlias = Callable[[Shape], NDArray]

OPS: dict[str, Op] = {}
NO_PARAMS: dict[str, Any] = {}  # shared, like all parameters, so never changed
RESULT = -1  # stands for the result among the positions that `Op.saves` returns


class Aliasing(enum.Enum):
    """How an op's result relates to the memory of its first operand."""

    FRESH = "fresh"  # shares nothing with any operand
    VIEW = "view"  # shares its memory
    VIEW_OR_COPY = "view or copy"  # shares it when strides allow, so it is treated as a view
    CONSUME = "consume"  # overwrites it, so nothing may use the operand or its views again


def _saves_nothing(wanted: Sequence[bool]) -> Collection[int]:
    return ()


@dataclass(eq=False, repr=False, slots=True)
class Op:
    """A primitive with all of its rules. Operands are values, and parameters are static.

    - ``kernel(*operands, **params)`` computes it with NumPy.
    - ``infer(*operands, **params)`` gives the result's Spec from shapes and dtypes alone.
    - ``batch(size, batched, *operands, **params)`` computes it for a batch. The operands flagged
      in ``batched``, and the result, have the batch as their first axis.
    - ``jvp(tangents, out, *operands, **params)`` gives the result's tangent. None means zero.
    - ``vjp(cotangent, wanted, out, *operands, **params)`` gives a cotangent for each operand
      flagged in ``wanted``. The caller sums away any axes that broadcasting added.
    - ``saves(wanted)`` names the positions whose values ``vjp`` reads. The rest arrive as Specs.
    - ``prepare(wanted, out, *operands, **params)``, if given, runs in the forward pass and gives
      the parameters that ``vjp`` gets.

    An op without ``jvp`` and ``vjp`` is piecewise constant. One with ``multiple`` results deals
    in tuples of them. One that ``raises`` on some values is never removed as dead code.
    """

    name: str
    kernel: Callable[..., Any]
    infer: Callable[..., Any]
    batch: Callable[..., Any]
    jvp: Callable[..., Any] | None = None
    vjp: Callable[..., Sequence[Any]] | None = None
    saves: Callable[[Sequence[bool]], Collection[int]] = _saves_nothing
    aliasing: Aliasing = Aliasing.FRESH
    multiple: bool = False
    raises: Callable[..., bool] | None = None
    prepare: Callable[..., dict[str, Any]] | None = None

    def __post_init__(self) -> None:
        OPS[self.name] = self

    def __call__(self, *operands: Value, **params: Any) -> Value:
        return self.apply(operands, params)

    def apply(self, operands: Sequence[Value], params: dict[str, Any]) -> Value:
        """The same as a call. Hot code uses this, as Python enters a plain method much faster."""
        top = None
        for operand in operands:
            if isinstance(operand, Tensor) and (top is None or operand.level.number > top.number):
                top = operand.level
        if top is not None and not top.alive:
            raise top.escape_error()
        if hooks.watchers and (checker := hooks.checker.get()):
            return checker.dispatch(self, top, operands, params)
        if top is not None:
            return top.process(self, operands, params)
        return self.kernel(*operands, **params) if params else self.kernel(*operands)

    def __repr__(self) -> str:
        return self.name


current_level: ContextVar[Level | None] = ContextVar("functrans level", default=None)
_clock = process_lock()
_entered: dict[int, weakref.ref[Level]] = {}  # by every thread; weakly, as an exit may be skipped


class Level:
    """One call of a transform. Used as a context manager, it is alive inside and dead after."""

    newest = 0  # the last number given out: a clock that tells which levels an array predates
    repeats_draws = False  # whether a draw made once inside would be used where many are meant

    def __init__(self, name: str) -> None:
        self.name = name
        with _clock:
            self.number = Level.newest = Level.newest + 1
        self.parent = current_level.get()
        # The number of the outermost level around this one.
        self.nest: int = self.parent.nest if self.parent and self.parent.alive else self.number
        self.alive: bool = False
        self.layout_mattered = False
        self.hidden_refusal: Exception | None = None

    def __enter__(self) -> Self:
        self.alive = True
        _entered[self.number] = weakref.ref(self, functools.partial(_entered.pop, self.number))
        current_level.set(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self.alive = False
        _entered.pop(self.number, None)
        current_level.set(self.parent)

    def owns(self, value: Value) -> bool:
        return isinstance(value, Tensor) and value.level is self

    def unwrap(self, value: Value) -> Value:
        """The value without this level's wrapper, if it has one."""
        return value.value if isinstance(value, Tensor) and value.level is self else value

    def process(self, op: Op, operands: Sequence[Value], params: dict[str, Any]) -> Value:
        """Apply an op of whose operands at least one is this level's."""
        raise NotImplementedError

    def captured_write(self, cell: Any) -> None:
        """Hear of a write, about to happen, to an array that was made before this level."""

    def draw(self, sample: Draw, outer: Callable[[Draw], Value]) -> Value:
        """A random value, for which ``outer`` asks the enclosing levels."""
        return outer(sample)

    def refuse_if_caught(self, error: Exception, others: str) -> None:
        """Note an error that depends on values. A handler for it would be an unseen branch."""
        self.hidden_refusal = ValueDependenceError(
            f"the function caught {error!r} under {self.name}, "
            f"which would run the handler for {others}.",
            "Test the condition with np.where or functrans.cond, instead of catching the error.",
        )

    def escape_error(self) -> EscapedValueError:
        return EscapedValueError(
            f"a value traced by {self.name} was used after that call of {self.name} had returned.",
            "Return the value from the function (has_aux=True carries extras) "
            "instead of keeping it in a list, a global or an attribute.",
        )


def active_levels() -> Iterator[Level]:
    """The levels that this thread is inside, innermost first."""
    level = current_level.get()
    while level is not None:
        if level.alive:  # a task can outlive the transform that started it
            yield level
        level = level.parent


def levels_of_all_threads() -> list[Level]:
    """What a worker may be inside: a thread does not inherit the levels of its starter."""
    return [level for entry in _entered.copy().values() if (level := entry()) and level.alive]


def any_thread_inside_transform() -> bool:
    return bool(_entered)


def inside_transform() -> bool:
    level = current_level.get()
    return level is not None and (level.alive or any(active_levels()))


def _operator(name: str, reflected: bool = False) -> Callable[[Tensor, Value], Value]:
    def method(self: Tensor, other: Value) -> Value:
        if not hasattr(other, "dtype"):
            other = self.dtype.type(other)
        return OPS[name].apply((other, self) if reflected else (self, other), NO_PARAMS)

    return method


class Tensor:
    """An immutable wrapper that belongs to one level and has no storage of its own.

    Its operators exist so that rules read like formulas. They promote nothing: both sides have
    one dtype, or one is a Python number.
    """

    __slots__ = ("dtype", "level", "shape", "value")
    __array_ufunc__ = None  # makes `ndarray * tensor` defer to us

    level: Level
    shape: Shape
    dtype: DType
    value: Value  # what it wraps, or None where there is no data

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def decide(self, purpose: str) -> Value:
        """The value one level down, on which Python is about to base a branch or a shape."""
        return self.value

    def example(self) -> Value | None:
        """A plain value that represents this one, if any is at hand. It has no effects."""
        return example(self.value)

    def shown(self) -> Value | None:
        """What to print for this value one level down, or None if it is not one known value."""
        return self.value

    def parts(self) -> tuple[Value, ...]:
        """Every value that this tensor holds."""
        return (self.value,)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    def __neg__(self) -> Value:
        return OPS["negative"](self)

    def __invert__(self) -> Value:
        return OPS["invert"](self)


def ensure_alive(value: Value) -> Value:
    if isinstance(value, Tensor) and not value.level.alive:
        raise value.level.escape_error()
    return value


def decide(value: Value, purpose: str) -> Value:
    """The plain value inside a nest. Each wrapper may refuse, or record what was assumed."""
    while isinstance(value, Tensor):
        value = ensure_alive(value).decide(purpose)
    return value


def example(value: Value) -> Value | None:
    """A plain value that represents a nest, or None if it has no data."""
    return value.example() if isinstance(value, Tensor) else value
