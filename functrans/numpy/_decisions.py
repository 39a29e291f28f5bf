"""For functions whose shapes or dtypes depend on values that may be traced."""

import functools
from typing import Any, cast

from functrans._array.array import Array
from functrans._array.constants import map_nested
from functrans._array.operands import value_of
from functrans._core.dispatch import Tensor, decide
from functrans._core.errors import ValueDependenceError
from functrans._core.spec import Value
from functrans._ops.control import check
from functrans._ops.reductions import all_true
from functrans._transforms.batching import BatchedTensor


def decided(tree: Any, purpose: str) -> Any:
    """Plain values for the Arrays in nested lists. A capture guards on them, and vmap refuses."""
    return map_nested(lambda x: decide(value_of(x), purpose) if type(x) is Array else x, tree)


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


def _holds_throughout(flag: Value, purpose: str) -> bool:
    while isinstance(flag, Tensor):
        whole = cast(Tensor, all_true(flag, axes=tuple(range(flag.ndim)))) if flag.ndim else flag
        flag = whole.value if type(whole) is BatchedTensor else whole.decide(purpose)
    return bool(flag.all())


def unanimous(condition: Any, purpose: str, way_out: str) -> bool:
    """Like ``bool``, but it also works under vmap for as long as all examples agree."""
    flag = value_of(condition)
    if _holds_throughout(flag, purpose):
        return True
    if _holds_throughout(~flag, purpose):
        return False
    raise ValueDependenceError(f"{purpose} differs between the examples of a vmap.", way_out)
