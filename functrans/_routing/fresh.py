"""Makes an Array of any ndarray that nothing else refers to, so that it can take traced values.

Reference counts tell. If the expression that produced an array holds the only reference to it and
to its memory, no alias exists that replacing it could leave behind. What that count comes to varies
with the interpreter and with debuggers, so each is compared with a control, handled just the same.
"""

import sys
from typing import Any

import numpy as np

from functrans._array.constants import adopt
from functrans._core.dispatch import inside_transform

_VIEW_CONTROL = np.empty(1)[:]
_ITEM_CONTROL = (np.empty(1),)


def fresh(value: Any, control: list[Any]) -> Any:
    """Call it as ``fresh(expression, [])``."""
    cls = type(value)
    if cls not in (np.ndarray, tuple, list) and not _is_named_tuple(cls):
        return value
    if sys.getrefcount(value) > sys.getrefcount(control) or not inside_transform():
        return value
    if cls is np.ndarray:
        return _adopted(value)
    if np.ndarray not in map(type, value):
        return value
    sole = [
        sys.getrefcount(value[n]) <= sys.getrefcount(_ITEM_CONTROL[0]) for n in range(len(value))
    ]
    items = (_adopted(x) if is_sole else x for x, is_sole in zip(value, sole, strict=True))
    return list(items) if cls is list else tuple.__new__(cls, items)


def _is_named_tuple(cls: type) -> bool:
    """As ``eigh`` returns. One with other attributes could not be remade from its items."""
    return issubclass(cls, tuple) and hasattr(cls, "_fields") and not cls.__dictoffset__


def _adopted(array: Any) -> Any:
    if type(array) is not np.ndarray:
        return array
    if array.base is not None:
        owns_memory = type(array.base) is np.ndarray and array.base.flags.owndata
        if not owns_memory or sys.getrefcount(array.base) > sys.getrefcount(_VIEW_CONTROL.base):
            return array
    return adopt(array, ())
