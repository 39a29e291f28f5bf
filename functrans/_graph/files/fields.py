"""The plain pieces of a description. Each reader returns just the type that it names, or raises."""

import math
import reprlib
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

import numpy as np

from functrans._core.errors import UnsupportedError
from functrans._core.polynomials import Polynomial
from functrans._core.sizes import Sizes, is_symbolic
from functrans._core.spec import (
    SUPPORTED_DTYPES,
    DType,
    Shape,
    Shaped,
    Spec,
)
from functrans._ops.memory import Key

Json: TypeAlias = Mapping[str, "Json"] | Sequence["Json"] | str | int | float | None
Item = TypeVar("Item")

MAX_AXES = 64  # NumPy's own limit
MAX_ELEMENTS = 2**48  # so that no address overflows in machine code

_MAX_TERMS, _MAX_DEGREE = 64, 8  # of a symbolic size, so that checking it is quick
# The symbols and quotients of the description that is being read.
FACTORS: ContextVar[Sequence[int]] = ContextVar("functrans factors", default=())

_DTYPES = {dtype.name: np.dtype(dtype.name) for dtype in SUPPORTED_DTYPES}


class Malformed(ValueError):
    """A description breaks a rule of the format."""


def expect(holds: object, problem: str) -> None:
    if not holds:
        raise Malformed(problem)


def unsavable(reason: str, fix: str) -> UnsupportedError:
    return UnsupportedError(f"this graph cannot be saved: {reason}.", fix)


def _misplaced(found: Json, wanted: str) -> Malformed:
    return Malformed(f"{reprlib.repr(found)} stands where {wanted} should")


def exactly(cls: type[Item], found: Json) -> Item:
    if type(found) is not cls:
        raise _misplaced(found, f"a value of type {cls.__name__}")
    return found


def record(found: Json, *names: str) -> list[Any]:
    """The fields of an object that has these and no others."""
    if (entries := exactly(dict, found)).keys() != set(names):
        raise _misplaced(found, f"an object with the fields {', '.join(names)}")
    return [entries[name] for name in names]


def tagged(found: Json) -> tuple[str, Any]:
    """The only field of an object, whose name says what it holds."""
    if len(exactly(dict, found)) != 1:
        raise _misplaced(found, "an object with one field")
    [(tag, body)] = exactly(dict, found).items()
    return tag, body


def named(choices: Mapping[str, Item], found: Json) -> Item:
    if (name := exactly(str, found)) not in choices:
        raise _misplaced(found, f"one of {', '.join(sorted(choices))}")
    return choices[name]


def name_in(choices: Mapping[str, Item], item: Item) -> str:
    return next(name for name, choice in choices.items() if choice is item)


def item_of(items: Sequence[Item], found: Json) -> Item:
    if not 0 <= (index := exactly(int, found)) < len(items):
        raise _misplaced(found, f"an index below {len(items)}")
    return items[index]


def write_terms(terms: Polynomial, sizes: Sizes) -> Json:
    """Each factor is given by its number among the symbols and then the quotients."""
    numbers = {name: number for number, name in enumerate(sizes.present)}
    return [[multiple, *map(numbers.__getitem__, factors)] for factors, multiple in terms]


def read_size(found: Json) -> int:
    expect(
        (factors := FACTORS.get()) and len(exactly(list, found)) <= _MAX_TERMS,
        "a size is misplaced or too long",
    )
    terms = [exactly(list, term) for term in exactly(list, found)]
    expect(all(0 < len(term) <= _MAX_DEGREE + 1 for term in terms), "a size has too many factors")
    return sum(
        integer(exactly(int, multiple)) * math.prod(item_of(factors, x) for x in numbers)
        for multiple, *numbers in terms
    )


def write_integer(number: Any) -> Json:
    return {"size": write_terms(number.terms, number.sizes)} if is_symbolic(number) else int(number)


def integer(found: Json) -> int:
    if type(found) is dict:
        size = read_size(*record(found, "size"))
        expect(-(2**62) <= size < 2**62, "a size is too large")
        return size
    if not -(2**63) <= (number := exactly(int, found)) < 2**63:
        raise _misplaced(found, "an integer of 64 bits")
    return number


def integers(found: Json) -> Shape:
    return tuple(map(integer, exactly(list, found)))


def write_integers(numbers: Sequence[Any]) -> Json:
    return list(map(write_integer, numbers))


def read_shape(found: Json) -> Shape:
    shape = integers(found)
    is_valid = len(shape) <= MAX_AXES and all(n >= 0 for n in shape)
    if not is_valid or math.prod(max(n, 1) for n in shape) > MAX_ELEMENTS:
        raise _misplaced(found, "a shape of at most 2**48 elements")
    return shape


def read_dtype(found: Json) -> DType:
    return named(_DTYPES, found)


def write_spec(value: Shaped) -> Json:
    return [value.dtype.name, write_integers(value.shape)]


def read_spec(found: Json) -> Spec:
    dtype, shape = exactly(list, found)
    return Spec(read_shape(shape), read_dtype(dtype))


def write_key(key: Key) -> Json:
    return [
        [None if n is None else write_integer(n) for n in (index.start, index.stop, index.step)]
        if isinstance(index, slice)
        else write_integer(index)
        for index in key
    ]


def _read_index(found: Json) -> int | slice:
    if type(found) is not list:
        return integer(found)
    start, stop, step = (None if n is None else integer(n) for n in found)
    expect(step != 0, "a slice has a step of zero")
    return slice(start, stop, step)


def read_key(found: Json) -> Key:
    return tuple(map(_read_index, exactly(list, found)))
