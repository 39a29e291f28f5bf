"""NumPy's errors that depend on values, raised in a way that survives batching and capture."""

import functools
from typing import Any

from functrans._array.operands import value_of
from functrans._ops.control import check


def require(condition: Any, error: type[Exception], message: str) -> None:
    """Raise unless the condition holds everywhere, without branching on it."""
    check(value_of(condition), error=functools.partial(error, message))
