"""For functions whose errors, or whose sizes, depend on values that may be traced."""

import functools
from typing import Any

from functrans._array.array import Array
from functrans._array.constants import map_nested
from functrans._array.operands import value_of
from functrans._core.dispatch import decide
from functrans._ops.control import check


def ensure(condition: Any, error: type[Exception], message: str) -> None:
    """Raise unless the condition holds everywhere, in every example and every call of a graph."""
    check(value_of(condition), error=functools.partial(error, message))


def decided(tree: Any, purpose: str) -> Any:
    """Plain values for the Arrays in nested lists. A capture guards on them, and vmap refuses."""
    return map_nested(lambda x: decide(value_of(x), purpose) if type(x) is Array else x, tree)
