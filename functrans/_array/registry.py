"""What each of NumPy's callables means for traced arrays.

Every operation on an Array, from ``a + b`` to ``np.linalg.solve``, is named by the callable that
does it to an ndarray. So debug mode can run that callable beside ours, whatever the operation.
"""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from functrans._core import hooks
from functrans._core.errors import UnsupportedError

Function = TypeVar("Function", bound=Callable[..., Any])

IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}
ON_CONSTANTS = "on constants"  # the key of what runs NumPy's own callable, if nothing is traced


def implements(*functions: Any) -> Callable[[Function], Function]:
    def register(implementation: Function) -> Function:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def find(function: Any) -> Callable[..., Any] | None:
    return IMPLEMENTATIONS.get(function) or _load(function)


def _load(function: Any) -> Callable[..., Any] | None:
    """SciPy is slow to import, so our part for each of its modules loads once the user has it."""
    importlib.import_module("functrans.numpy")  # which a function that was unpickled may lack
    for name in ("special", "linalg", "stats"):
        if f"scipy.{name}" in sys.modules:
            importlib.import_module(f"functrans.scipy.{name}")
    return IMPLEMENTATIONS.get(function)


def is_implemented(function: Any) -> bool:
    return find(function) is not None


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    ours = IMPLEMENTATIONS.get(function) or _load(function)
    if ours is None:
        return IMPLEMENTATIONS[ON_CONSTANTS](function, args, kwargs, None)
    try:
        if hooks.watchers and (checker := hooks.checker.get()):
            return checker.mirror(ours, function, args, kwargs)
        return ours(*args, **kwargs) if kwargs else ours(*args)
    except UnsupportedError as refusal:
        return IMPLEMENTATIONS[ON_CONSTANTS](function, args, kwargs, refusal)


def call_operator(function: Any, x: Any, y: Any) -> Any:
    """``call``, for two operands. Python enters a function much faster without ``*args``."""
    if hooks.watchers:
        return call(function, (x, y), {})
    try:
        return IMPLEMENTATIONS[function](x, y)
    except UnsupportedError as refusal:
        return IMPLEMENTATIONS[ON_CONSTANTS](function, (x, y), {}, refusal)


def refuse_keywords(function: str, **given: bool) -> None:
    """Refuse each keyword that is flagged as given, rather than ignore it."""
    for keyword, is_given in given.items():
        if is_given:
            raise UnsupportedError(
                f"{function} does not support this value of `{keyword}` on traced arrays.",
                "Leave it at its default, and get the same effect with a separate operation.",
            )
