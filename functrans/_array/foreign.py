"""Sorts the array types of other libraries by what they would lose if taken as bare numbers."""

import enum
import functools
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from functrans._core.errors import UnsupportedError


class Role(enum.Enum):
    """What a class is to us. The value of one that we can trace names its package."""

    ORDINARY = enum.auto()  # ours, NumPy's own, or no array at all
    CONVERTIBLE = enum.auto()  # it computes just as the ndarray that it gives
    OPAQUE = enum.auto()  # it has arithmetic of its own, which we do not know
    WRAPPING = enum.auto()  # NumPy computes, and its `__array_wrap__` then finishes the result
    WINDOW = enum.auto()  # ours, with a shape that varies from step to step of a loop
    MATRIX = enum.auto()  # ours, in place of an `np.matrix`
    LABELLED = "pandas"
    MASKED = "numpy.ma"


CONVERTIBLE = Role.CONVERTIBLE  # much quicker to read
_not_taken: set[type] = set()

# A subclass of ndarray that overrides only these still computes as its base does.
_BOOKKEEPING = frozenset(
    {
        *("__new__", "__init__", "__array_finalize__", "__array_priority__", "__doc__"),
        *("__module__", "__repr__", "__str__", "__reduce__", "__reduce_ex__", "__setstate__"),
        *("__getstate__", "__class_getitem__", "__init_subclass__", "__dict__"),
    }
)


def _adds_no_behaviour(cls: type, base: type, *apart_from: str) -> bool:
    added = {name for own in cls.__mro__ if own not in base.__mro__ for name in vars(own)}
    overrides = (hasattr(base, name) for name in added.difference(_BOOKKEEPING, apart_from))
    return issubclass(cls, base) and not any(overrides)


def _role_of(cls: type) -> Role:
    """Whoever has a Series or a masked array has imported its package, so we need not."""
    package = str(cls.__module__).partition(".")[0]
    if package == "functrans":
        declared: Role = getattr(cls, "_role", Role.ORDINARY)
        return declared
    if (
        cls in (np.ndarray, np.memmap, np.poly1d)
        or issubclass(cls, np.generic)
        or package.startswith("jax")
    ):
        return Role.ORDINARY
    if (pandas := sys.modules.get("pandas")) and cls in (pandas.Series, pandas.DataFrame):
        return Role.LABELLED
    if (ma := sys.modules.get("numpy.ma")) and cls in (ma.MaskedArray, type(ma.masked)):
        return Role.MASKED
    if issubclass(cls, np.ndarray):
        if _adds_no_behaviour(cls, np.ndarray):
            return Role.CONVERTIBLE
        only_wraps = cls.__array_wrap__ is not np.ndarray.__array_wrap__ and _adds_no_behaviour(
            cls, np.ndarray, "__array_wrap__", "__getitem__"
        )
        return Role.WRAPPING if only_wraps else Role.OPAQUE
    if not hasattr(cls, "__array__"):
        return Role.ORDINARY
    takes_over = hasattr(cls, "__array_ufunc__") or hasattr(cls, "__array_wrap__")
    return Role.OPAQUE if takes_over else Role.CONVERTIBLE


role_of: Callable[[type], Role] = functools.lru_cache(maxsize=1024)(_role_of)


def is_container(x: object) -> bool:
    """Whether it has labels or a mask, traced or not."""
    return role_of(type(x)) in (Role.LABELLED, Role.MASKED)


def has_foreign(items: Iterable[Any]) -> bool:
    """Whether nested lists and tuples hold an array of another library that we can take."""
    for item in items:
        if (cls := type(item)) in _not_taken:
            continue
        if cls is list or cls is tuple:
            if has_foreign(item):
                return True
        elif role_of(cls) in (Role.ORDINARY, Role.OPAQUE, Role.WRAPPING):
            _not_taken.add(cls)
        else:
            return True
    return False


def behaviour_would_be_lost(x: object) -> UnsupportedError:
    """For a container this is no final word: the registry catches it, and asks ``_data``."""
    return UnsupportedError(
        f"{type(x).__name__} has behaviour of its own, which would be lost beside a traced array.",
        "Pass np.asarray(x), or for a masked array its data and its mask.",
    )
