"""What each of NumPy's callables means for traced arrays.

Every operation on an Array, from ``a + b`` to ``np.linalg.solve``, is named by the callable that
does it to an ndarray. So debug mode can run that callable beside ours, whatever the operation.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from functrans._array.foreign import has_foreign
from functrans._core import hooks, support
from functrans._core.errors import UnsupportedError

Implementation = TypeVar("Implementation", bound=Callable[..., Any])

IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}
ON_CONSTANTS = "on constants"  # the key of what runs NumPy's own callable, if nothing is traced
ON_FOREIGN = "on foreign"  # the key of what takes a call that has another library's array in it
ROUTED = "routed"  # the key of what calls a function of the user's, as routed code would
NAMESPACE = "namespace"  # the key of what ``__array_namespace__`` does


def implements(*functions: Any) -> Callable[[Implementation], Implementation]:
    def register(implementation: Implementation) -> Implementation:
        IMPLEMENTATIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def find(function: Any) -> Callable[..., Any] | None:
    return IMPLEMENTATIONS.get(function) or _load(function)


def _load(function: Any) -> Callable[..., Any] | None:
    support.load_for_imported_modules()
    return IMPLEMENTATIONS.get(function)


def is_implemented(function: Any) -> bool:
    return find(function) is not None


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Do what a callable does. No implementation meets a Series, whose labels it would drop."""
    if has_foreign(args) or (kwargs and has_foreign(kwargs.values())):
        return IMPLEMENTATIONS[ON_FOREIGN](function, args, kwargs)
    return call_directly(function, args, kwargs)


def call_directly(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """``call``, for operators and pointwise ufuncs, which notice a foreign operand themselves."""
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
        return call_directly(function, (x, y), {})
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
