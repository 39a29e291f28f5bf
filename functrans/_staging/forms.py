"""What a variable holds, taken apart into numbers that an op can carry, and the rest.

    (0, "left")  joined with  (x, "left")  is  (a traced float, "left")

A join is the *pattern* of what the variable may hold after a branch, or at any step of a loop.
"""

import dataclasses
import enum
import reprlib
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import TypeAlias

import numpy as np

from functrans._array.array import Array, cell_of, new_array
from functrans._array.cell import Cell
from functrans._array.kinds import ARRAY, SCALAR, WEAK, Kind
from functrans._array.operands import arrangement, value_of
from functrans._array.overlays import overlaid, owner_of
from functrans._array.windows import Window
from functrans._core.dispatch import Level, Tensor
from functrans._core.errors import not_staged
from functrans._core.spec import DType, Shape, Value, as_truth, describe, filled
from functrans._ops.memory import take
from functrans._ops.pointwise import convert
from functrans._state.journal import overlay_for
from functrans._state.objects import is_plain_instance, may_hold_traced
from functrans._state.places import (
    ATOMS,
    MISSING,
    Stored,
    attribute_place,
    namespace_of,
    same,
    slots_of,
)
from functrans._transforms.leaves import is_numeric, is_subclass_array, kind_of

_PYTHONS = frozenset(map(np.dtype, (bool, int, float, complex)))


class Mismatch(Exception):
    """Two forms have no join. Its arguments are those forms."""


@dataclasses.dataclass(frozen=True)
class Number:
    """A scalar or an array. Two are equal if they have the same type."""

    shape: Shape
    dtype: DType
    kind: Kind
    order: Shape = ()  # of its long axes in memory
    value: Value | None = dataclasses.field(default=None, compare=False)
    source: object = dataclasses.field(default=None, compare=False)
    cell: Cell | None = dataclasses.field(default=None, compare=False)


@dataclasses.dataclass(frozen=True, eq=False)
class Fixed:
    item: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and same(self.item, other.item)


@dataclasses.dataclass(frozen=True)
class Compound:
    """A tuple, or a list, a dict or an instance that nothing else refers to."""

    cls: type
    keys: tuple[Stored, ...]
    parts: tuple["Form", ...]


@dataclasses.dataclass(frozen=True)
class Optional:
    absent: Fixed  # None, or what an unbound variable holds
    is_present: Number
    inner: "Form"


@dataclasses.dataclass(frozen=True)
class Choice:
    """One of a few labels. See ``labels``."""

    options: tuple[Fixed, ...]
    position: Number


# None stands for what nothing will read.
Form: TypeAlias = Number | Fixed | Compound | Optional | Choice | None


class Maybe:
    """What a variable holds while it may be None or unbound. Only a rewritten read meets one."""

    def __init__(self, absent: object, is_present: Value, item: object) -> None:
        self.absent, self.is_present, self.item = absent, is_present, item


class OneOf:
    """What a variable holds while it may be any of some labels. Likewise."""

    def __init__(self, options: Sequence[object], position: Value) -> None:
        self.options, self.position = options, position


def _position(value: Value | None = None) -> Number:
    return Number((), np.dtype(int), WEAK, (), value)


def _labels_of(form: Form) -> tuple[Fixed, ...]:
    if isinstance(form, Fixed):
        return (form,) if isinstance(form.item, str | enum.Enum) else ()
    return form.options if isinstance(form, Choice) else ()


def _truth(value: Value) -> Number:
    return Number((), np.dtype(bool), WEAK, (), value)


class Dissection:
    """Takes some objects apart. ``is_private`` says which of their parts nothing else refers to."""

    def __init__(self, is_private: Callable[[object], bool]) -> None:
        self._is_private, self._seen = is_private, set[int]()

    def form_of(self, x: Stored) -> Form:
        cls = type(x)
        if cls is Maybe:
            return Optional(Fixed(x.absent), _truth(x.is_present), self.form_of(x.item))
        if cls is OneOf:
            return Choice(tuple(map(Fixed, x.options)), _position(x.position))
        if cls is Window:
            return self._number(x._as_operand())
        if is_numeric(x) and not is_subclass_array(x):
            return self._number(x)
        if cls is tuple or (issubclass(cls, tuple) and hasattr(cls, "_fields")):
            return Compound(cls, (), tuple(map(self.form_of, x)))
        is_instance = cls is SimpleNamespace or (
            is_plain_instance(x) and not hasattr(cls, "__del__")
        )
        if not (cls is list or cls is dict or is_instance) or not self._is_private(x):
            return Fixed(x)
        if id(x) in self._seen:
            raise not_staged(f"it leaves one {cls.__name__} in two places")
        self._seen.add(id(x))
        if cls is list:
            return Compound(cls, (), tuple(map(self.form_of, x)))
        items = x if cls is dict else dict(namespace_of(x) or {})
        items = items | {name: getattr(x, name) for name in slots_of(cls) if hasattr(x, name)}
        return Compound(cls, tuple(items), tuple(map(self.form_of, items.values())))

    def _number(self, x: Stored) -> Number:
        value, kind, cell = value_of(x), kind_of(x), None
        if type(x) is Array and kind is ARRAY:
            cell = cell_of(x).root
        elif kind is ARRAY and (overlay := overlay_for(x)) is not None:
            cell = overlay.cell
            if self._is_private(owner_of(x)):
                cell.birth = Level.newest
        elif kind is ARRAY and x.flags.writeable:
            raise not_staged("a variable may or may not hold another library's memory")
        order = tuple(a for a in arrangement(overlaid(x), value).order if value.shape[a] > 1)
        return Number(value.shape, value.dtype, kind, order, value, x, cell)


def _joined_numbers(a: Number, b: Number) -> Form:
    if a.source is not None and same(a.source, b.source):
        return Fixed(a.source)
    if (a.shape, a.order) != (b.shape, b.order) or (a.dtype.kind == "b") != (b.dtype.kind == "b"):
        raise Mismatch(a, b)
    # As in arithmetic, a Python number takes the type of what it meets.
    strong = {x.dtype for x in (a, b) if x.kind is not WEAK}
    dtype = np.result_type(*(x.dtype.type(0).item() if x.kind is WEAK else x.dtype for x in (a, b)))
    if strong - {dtype}:
        raise Mismatch(a, b)
    return Number(a.shape, dtype, a.kind if a.kind is b.kind else SCALAR, a.order)


def _alone(form: Form) -> Form:
    """The pattern of a form that has nothing to be joined with."""
    match form:
        case Number(source=source) if source is not None and type(source) in ATOMS:
            return Fixed(source)
        case Number():
            return Number(form.shape, form.dtype, form.kind, form.order)
        case Compound(cls, keys, parts):
            return Compound(cls, keys, tuple(map(_alone, parts)))
        case Optional(absent, _, inner):
            return Optional(absent, _truth(as_truth(False)), _alone(inner))
        case Choice(options):
            return Choice(options, _position())
        case Fixed(item) if type(item) not in ATOMS and may_hold_traced([item]):
            raise Mismatch(None, form)
    return form


def join(a: Form, b: Form, may_lack: bool = False) -> Form:
    """With ``may_lack``, either may be None or unbound, and the two may be different labels."""
    if a is None or b is None:
        return _alone(b if a is None else a)
    if isinstance(a, Fixed) and isinstance(b, Number):  # it was the same in all that was met before
        a = Dissection(lambda _: False).form_of(a.item)
    if isinstance(a, Number) and isinstance(b, Number):
        return _joined_numbers(a, b)
    if isinstance(a, Compound) and isinstance(b, Compound):
        if (a.cls, a.keys, len(a.parts)) == (b.cls, b.keys, len(b.parts)):
            return Compound(a.cls, a.keys, tuple(map(join, a.parts, b.parts)))
    elif isinstance(a, Fixed) and a == b:
        return a
    elif may_lack and (ours := _labels_of(a)) and (theirs := _labels_of(b)):
        return Choice((*ours, *(x for x in theirs if x not in ours)), _position())
    x, y = _as_optional(a), _as_optional(b)
    absent = [form.absent for form in (x, y) if form.absent.item is not ...]
    if not may_lack or not absent or absent[0] != absent[-1]:
        raise Mismatch(a, b)
    return Optional(absent[0], _truth(as_truth(False)), join(x.inner, y.inner))


def _as_optional(form: Form) -> Optional:
    if isinstance(form, Optional):
        return form
    if isinstance(form, Fixed) and (form.item is None or form.item is MISSING):
        return Optional(form, _truth(as_truth(False)), None)
    return Optional(Fixed(...), _truth(as_truth(True)), form)


def numbers_in(form: Form, pattern: Form) -> Iterator[Number]:
    """The numbers of a form that a pattern has places for, converted to the types of those."""
    match pattern:
        case Number(shape, dtype) if not isinstance(form, Number):
            yield dataclasses.replace(pattern, value=filled(shape, dtype), cell=None)
        case Number(_, dtype) if isinstance(form, Number) and form.value is not None:
            yield dataclasses.replace(pattern, value=_converted(form.value, dtype), cell=form.cell)
        case Compound(parts=parts):
            given = form.parts if isinstance(form, Compound) else [None] * len(parts)
            for own, part in zip(given, parts, strict=True):
                yield from numbers_in(own, part)
        case Optional(inner=inner):
            yield (optional := _as_optional(form)).is_present
            yield from numbers_in(optional.inner, inner)
        case Choice(options):
            table = np.array([options.index(x) for x in _labels_of(form)] or [0])
            if not isinstance(form, Choice) or (position := form.position.value) is None:
                yield _position(table[0])
            elif form.options == options[: len(table)]:
                yield form.position
            else:
                yield _position(take(table, position, key=(), axes=(0,)))


def _converted(value: Value, dtype: DType) -> Value:
    if value.dtype == dtype:
        return value
    with np.errstate(all="ignore"):
        converted = convert(value, dtype)
    if isinstance(value, Tensor):
        is_exact = dtype in _PYTHONS
    else:
        is_exact = np.asarray(converted).item() == value.item() or value != value
    if not is_exact:
        raise not_staged(f"a Python number would lose digits as {dtype}")
    return converted


def values_of(numbers: Sequence[Number]) -> list[Value]:
    return [x.value for x in numbers if x.value is not None]


def built(pattern: Form, values: Iterator[Value], made: list[Array]) -> Stored:
    """An object of a pattern. ``made`` gets what stands for each of its numbers."""
    match pattern:
        case Number(shape, _, kind, order):
            others = tuple(axis for axis in range(len(shape)) if axis not in order)
            in_c_order = order == tuple(sorted(order))
            value = next(values)
            made.append(
                Array(value, None, kind) if in_c_order else new_array(value, others + order)
            )
            if kind is ARRAY or isinstance(value, Tensor):
                return made[-1]
            return value.item() if kind is WEAK else value
        case Optional(absent, _, inner):
            made.append(Array(is_present := next(values)))
            return Maybe(absent.item, is_present, built(inner, values, made))
        case Choice(options):
            made.append(Array(position := next(values), None, WEAK))
            return OneOf([x.item for x in options], position)
        case Compound(cls, keys, parts):
            return assembled(cls, keys, [built(part, values, made) for part in parts])
    return MISSING if pattern is None else pattern.item


def assembled(cls: type, keys: Sequence[Stored], items: list[Stored]) -> object:
    if issubclass(cls, tuple):
        return tuple.__new__(cls, items)
    if cls is list or cls is dict:
        return items if cls is list else dict(zip(keys, items, strict=True))
    instance: object = cls() if cls is SimpleNamespace else object.__new__(cls)
    for key, item in zip(keys, items, strict=True):
        attribute_place(instance, key).set(item)
    return instance


def text_of(form: Form) -> str:
    match form:
        case Number(kind=kind):
            return (
                f"a Python {type(form.dtype.type(0).item()).__name__}"
                if kind is WEAK
                else describe(form)
            )
        case Fixed(item):
            return (
                "nothing"
                if item is MISSING
                else reprlib.repr(item)
                if type(item) in ATOMS
                else f"one {type(item).__name__}"
            )
        case Compound(cls, _, parts):
            return f"a {cls.__name__} of {len(parts)}"
        case Choice(options):
            return " or ".join(map(text_of, options))
    return "nothing" if form is None else f"{text_of(form.inner)} or {text_of(form.absent)}"
