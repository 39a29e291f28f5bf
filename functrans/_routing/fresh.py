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
    if type(value) not in (np.ndarray, tuple):
        return value
    if sys.getrefcount(value) > sys.getrefcount(control) or not inside_transform():
        return value
    if type(value) is not tuple:
        return _adopted(value)
    sole = [
        sys.getrefcount(value[n]) <= sys.getrefcount(_ITEM_CONTROL[0]) for n in range(len(value))
    ]
    if not any(is_sole and type(x) is np.ndarray for x, is_sole in zip(value, sole, strict=True)):
        return value
    return tuple(_adopted(x) if is_sole else x for x, is_sole in zip(value, sole, strict=True))


def _adopted(array: Any) -> Any:
    if type(array) is not np.ndarray:
        return array
    if array.base is not None:
        owns_memory = type(array.base) is np.ndarray and array.base.flags.owndata
        if not owns_memory or sys.getrefcount(array.base) > sys.getrefcount(_VIEW_CONTROL.base):
            return array
    return adopt(array, ())
