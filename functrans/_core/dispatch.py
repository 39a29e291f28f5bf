"""The dispatcher: an op goes to the highest level among its operands, or else to its kernel.

A level unwraps its own tensors, applies one of the op's rules to what was inside, and wraps the
result. The rules are written in ops, so they dispatch again, to strictly lower levels.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import math
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    NamedTuple,
    Self,
    TypeAlias,
    TypedDict,
    TypeGuard,
    TypeVar,
    cast,
)

import numpy as np

from functrans._core import hooks
from functrans._core.errors import EscapedValueError, RandomnessError, ValueDependenceError
from functrans._core.host import process_lock
from functrans._core.spec import DType, Flags, NDArray, Results, Seeds, Shape, Value, Values

# The class of a level's tensors. Python's own TypeVar takes a default only from version 3.13.
if TYPE_CHECKING:
    import typing_extensions

    Own = typing_extensions.TypeVar("Own", bound="Tensor", default="Tensor", covariant=True)
else:
    Own = TypeVar("Own")


class Draw(NamedTuple):
    """A random draw that can be made again. ``sample`` takes the generator and leading axes."""

    generator: object
    sample: Callable[[Any, Shape], NDArray]
    lead: Shape = ()  # an axis for each batch that it is made for
    shape: Shape | None = None  # of one draw, if that has symbolic sizes

    def for_each(self, count: int) -> Draw:
        return self._replace(lead=(count, *self.lead))


Params: TypeAlias = dict[str, Any]

OPS: dict[str, Op] = {}
NO_PARAMS: dict[str, Any] = {}  # shared, like all parameters, so never changed
NO_DATA = cast(Value, None)  # what a tensor without storage wraps
RESULT = -1  # stands for the result among the positions that `Op.saves` returns


class Aliasing(enum.Enum):
    """How an op's result relates to the memory of its first operand."""

    FRESH = "fresh"  # shares nothing with any operand
    VIEW = "view"  # shares its memory
    VIEW_OR_COPY = "view or copy"  # shares it when strides allow, so it is treated as a view
    CONSUME = "consume"  # overwrites it, so nothing may use the operand or its views again


def _saves_nothing(wanted: Flags) -> Collection[int]:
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

    - With ``asks_usage``, ``vjp`` also gets ``used``: for each result, a mask of the elements that
      later ops have read. That tells an unused element from one whose cotangent happens to be 0.
    - ``inline(*operands, **params)``, for an op that holds programs, runs their ops one by one.
    - ``parts(*operands, **params)`` computes it with simpler ops, for a backend that lacks it.
    - ``bends(**params)`` says whether ``vjp`` may be other than linear, as a user's rule may.

    The other fields are facts for those who read programs, so that none need know an op by name.

    - ``accepts(*operands, **params)`` says whether a saved graph may apply it so. ``infer`` and the
      backends trust their callers, but a file is a stranger: where this holds, the inferred shapes
      are the true ones and every static address is within its array. Its parameters are keyword
      only, and a file may leave out those that have defaults. An op without it cannot be saved.
    - ``symbol`` is its operator in Python. Otherwise ``notation(out, *operands, **params)`` writes
      it in a listing, from the text of its operands, or else it is written as a call.
    - ``combines`` is the ufunc with which it merges several elements into one place.
    - ``first_index`` is the position from which its operands are indices into the first one.
    - ``moves_elements``: its kernel only rearranges, so it also runs on arrays of objects.
    - ``is_product``: it is zero wherever an operand is.
    - ``has_effects``: it must run when the program does, and never earlier.
    """

    name: str
    kernel: Callable[..., Any]
    infer: Callable[..., Any]
    batch: Callable[..., Value | Values]
    jvp: Callable[..., Value | Seeds | None] | None = None
    vjp: Callable[..., Sequence[Any]] | None = None
    saves: Callable[[Sequence[bool]], Collection[int]] = _saves_nothing
    aliasing: Aliasing = Aliasing.FRESH
    multiple: bool = False
    raises: Callable[..., bool] | None = None
    prepare: Callable[..., dict[str, Any]] | None = None
    asks_usage: bool = False
    inline: Callable[..., Sequence[Value]] | None = None
    parts: Callable[..., Any] | None = None
    bends: Callable[..., bool] | None = None
    accepts: Callable[..., object] | None = None
    symbol: str = ""
    notation: Callable[..., str] | None = None
    combines: np.ufunc | None = None
    first_index: int | None = None
    moves_elements: bool = False
    is_product: bool = False
    has_effects: bool = False

    def __post_init__(self) -> None:
        OPS[self.name] = self

    def __call__(self, *operands: Value, **params: object) -> Value:
        return self.apply(operands, params)

    def apply(self, operands: Sequence[Value], params: Params) -> Value:
        """The same as a call. Hot code uses this, as Python enters a plain method much faster."""
        top = None
        for operand in operands:
            if isinstance(operand, Tensor) and (top is None or operand.level.number > top.number):
                top = operand.level
        if top is not None:
            if not top.alive:
                raise top.escape_error()
            if BODIES and (body := open_body.get()) is not None and body.number > top.number:
                top = body  # or work on outer values would escape the branch that guards it
        if hooks.watchers and (checker := hooks.checker.get()):
            return checker.dispatch(self, top, operands, params)
        if top is not None:
            return top.process(self, operands, params)  # type: ignore[return-value]  # see `each`
        return self.kernel(*operands, **params) if params else self.kernel(*operands)  # type: ignore[no-any-return]

    def each(self, *operands: Value, **params: object) -> tuple[Value, ...]:
        """A call of an op that has ``multiple`` results."""
        return cast(tuple[Value, ...], self.apply(operands, params))

    def __repr__(self) -> str:
        return self.name


class Declared(TypedDict, total=False):
    """The optional fields of an ``Op``, for a function that declares one and passes them on."""

    jvp: Callable[..., Value | Seeds | None] | None
    vjp: Callable[..., Sequence[Any]] | None
    saves: Callable[[Sequence[bool]], Collection[int]]
    multiple: bool
    raises: Callable[..., bool]
    asks_usage: bool
    accepts: Callable[..., object]
    symbol: str
    notation: Callable[..., str]
    combines: np.ufunc
    is_product: bool


current_level: ContextVar[Level | None] = ContextVar("functrans level", default=None)
# The innermost branch or loop body that is being traced. The list, which has those of all threads,
# is the quick test.
open_body: ContextVar[Level | None] = ContextVar("functrans body", default=None)
BODIES: list[Level] = []
# What is computed now will be a constant to the levels up to this number.
blind_up_to = ContextVar("functrans constants", default=0)
_clock = process_lock()
_entered: dict[int, weakref.ref[Level]] = {}  # by every thread; weakly, as an exit may be skipped


class Level(Generic[Own]):
    """One call of a transform. Used as a context manager, it is alive inside and dead after."""

    newest = 0  # the last number given out: a clock that tells which levels an array predates
    defers_errors = False  # whether its program may never run, so that no op should raise yet
    repeats_draws = False  # whether a draw made once inside would be used where many are meant
    shares_draws = False  # whether all of its examples are to get the same random numbers
    ignores_seeds = False
    differentiates = False
    digits_shown: set[str] | None = None  # the numbers in any text that was made of its values

    def __init__(self, name: str) -> None:
        self.name = name
        with _clock:
            self.number = Level.newest = Level.newest + 1
        self.parent = current_level.get()
        self.body = open_body.get() if BODIES else None  # the one that it lies in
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

    def owns(self, value: object) -> TypeGuard[Own]:
        return isinstance(value, Tensor) and value.level is self

    def unwrap(self, value: Value) -> Value:
        """The value without this level's wrapper, if it has one."""
        return value.value if isinstance(value, Tensor) and value.level is self else value

    def outside(self, value: Value) -> Value:
        """What a value that outlives this level is to hold once the level has ended."""
        return self.unwrap(value)

    def process(self, op: Op, operands: Sequence[Value], params: Params) -> Results:
        """Apply an op of whose operands at least one is this level's."""
        raise NotImplementedError

    def captured_write(self, cell: Any) -> None:
        """Hear of a write, about to happen, to an array that was made before this level."""

    def touch(self, cell: Any) -> None:
        """Hear, if this is the open body, that an array is about to be read or written."""

    def expects_reverse_mode(self) -> bool:
        """Whether cotangents may come to be pulled back through its tensors."""
        return False

    def orders_of_derivative(self) -> int:
        """How many times it differentiates what runs inside it, or may come to."""
        return int(self.differentiates)

    def truth_per_example(self) -> Value | None:
        """True, as a tensor of this level, if the level stands for a loop over examples."""
        return None

    def draw(self, sample: Draw, outer: Callable[[Draw], Value]) -> Value:
        """A random value, for which ``outer`` asks the enclosing levels."""
        return outer(sample)

    def hear_draw(self, generator: object) -> None:
        """Hear that a generator is about to be drawn from."""

    def takes_draws_of(self, generator: object) -> bool:
        """Whether a draw from a generator other than NumPy's global one must pass through it."""
        return False

    def cannot_repeat_draw(self, what: str) -> None:
        """Hear of something random that would happen once, where it ``repeats_draws``."""
        raise RandomnessError(
            f"{what} would happen once under {self.name}, where it should happen each time.",
            "Do it outside, and draw with numpy.random or pass the numbers in.",
        )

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
            "Return the value from the function (has_aux=True carries extras). It was kept by "
            "a graph's trace, another thread, or code that runs as it is.",
        )


@contextlib.contextmanager
def in_body(body: Level | None) -> Iterator[None]:
    """Do work that belongs to an outer level, while bodies inside that one are open."""
    token = open_body.set(body)
    try:
        yield
    finally:
        open_body.reset(token)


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


def is_under_reverse_mode() -> bool:
    return any(level.expects_reverse_mode() for level in active_levels())


def derivative_order() -> int:
    """The highest derivative that can be taken of what is computed now."""
    return sum(x.orders_of_derivative() for x in active_levels() if x.number > blind_up_to.get())


def _operator(name: str, reflected: bool = False) -> Callable[[Tensor, Value | complex], Value]:
    def method(self: Tensor, number: Value | complex) -> Value:
        other = number if hasattr(number, "dtype") else self.dtype.type(number)
        return OPS[name].apply((other, self) if reflected else (self, other), NO_PARAMS)  # type: ignore[arg-type]

    return method


class Tensor:
    """An immutable wrapper that belongs to one level and has no storage of its own.

    It wraps ``value``, which is an ndarray, a NumPy scalar or another wrapper. A subclass that
    holds further arrays lists them all in ``parts``, for the debug checks.

    Its operators exist so that rules read like formulas. They promote nothing: both sides have
    one dtype, or one is a Python number.
    """

    __slots__ = ("dtype", "level", "shape", "value")
    __array_ufunc__ = None  # makes `ndarray * tensor` defer to us

    level: Level
    shape: Shape
    dtype: DType
    value: Value  # what it wraps, or NO_DATA

    def __init__(self, level: Level, value: Value) -> None:
        self.level, self.value = level, value
        self.shape, self.dtype = value.shape, value.dtype

    def __repr__(self) -> str:
        extras = "".join(f", {name}={x!r}" for name, x in getattr(self, "__dict__", {}).items())
        return f"{type(self).__name__}(level={self.level.number}, {self.value!r}{extras})"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def decide(self, purpose: str) -> Value:
        """The value one level down, on which Python is about to base a branch or a shape."""
        return self.value

    def example(self) -> NDArray | None:
        """A plain value that represents this one, if any is at hand. It has no effects."""
        return example(self.value)

    def shown(self) -> Value | None:
        """What to print for this value one level down, or None if it is not one known value."""
        return self.value

    def limits(self) -> tuple[int, int] | None:
        """The least and the most that an integer can be, if that is known without its value."""
        return self.value.limits() if isinstance(self.value, Tensor) else None

    def assume_limits(self, low: int, high: int) -> None:
        """Hear of limits that hold for a reason which its arithmetic does not show."""

    def terms(self) -> Mapping[object, int]:
        """An integer as a sum of multiples of unknowns. The constant is the multiple of None."""
        return {self: 1}

    def can_be_decided(self) -> bool:
        """Whether it is one value for the whole call, and not one for each step or example."""
        return not isinstance(self.value, Tensor) or self.value.can_be_decided()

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


def decide(value: Value, purpose: str) -> NDArray:
    """The plain value inside a nest. Each wrapper may refuse, or record what was assumed."""
    while isinstance(value, Tensor):
        ensure_alive(value)
        if BODIES:
            with in_body(value.level.body):
                value = value.decide(purpose)
        else:
            value = value.decide(purpose)
    return value


def example(value: Value | None) -> NDArray | None:
    """A plain value that represents a nest, or None if it has no data."""
    return value.example() if isinstance(value, Tensor) else value
