"""For functions whose result has one shape and dtype for nearly all values, but not for all."""

import functools
from typing import Any

from functrans._array.operands import value_of
from functrans._core.errors import ValueDependenceError
from functrans._ops.control import check


def holds(condition: Any, *, usually: bool, deciding: str) -> bool:
    """``bool(condition)``. Where no branch can be taken, the usual answer is given and checked."""
    try:
        return bool(condition)
    except ValueDependenceError:
        error = functools.partial(
            ValueDependenceError,
            f"{deciding} depends on values, and is not the usual one for some of these.",
            "Handle those examples separately, outside vmap and any graph traced from a Spec.",
        )
        check(value_of(condition == usually), error=error)
        return usually
