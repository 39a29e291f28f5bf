"""What an Array can stand for: an array, a scalar, a Python number or part of a complex array."""

import enum
from collections.abc import Callable

from functrans._core.spec import Value
from functrans._ops.pointwise import imag, make_complex, real


class Kind(enum.Enum):
    """What an Array stands for."""

    ARRAY = enum.auto()
    SCALAR = enum.auto()  # a NumPy scalar, which is immutable
    WEAK = enum.auto()  # a Python number, which also adopts the precision of what it meets
    REAL = enum.auto()  # the real parts of a complex array
    IMAG = enum.auto()


ARRAY, SCALAR, WEAK, REAL, IMAG = Kind


PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "f": float, "c": complex}


def part_of(value: Value, kind: Kind) -> Value:
    return real(value) if kind is REAL else imag(value) if kind is IMAG else value


def with_part(whole: Callable[[], Value], new: Value, kind: Kind) -> Value:
    """What to store so that an array of this kind holds ``new``."""
    if kind is REAL:
        return make_complex(new, imag(whole()))
    return make_complex(real(whole()), new) if kind is IMAG else new
