"""Calls of SciPy's solvers, splines, filters and sparse matrices.

Such a call is SciPy's own unless a traced value is involved, be it only in a callback's closure.
Then it goes to what covers it, or else it is refused by name.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NoReturn

from functrans._array.array import is_traced
from functrans._array.operands import is_constant
from functrans._core import support
from functrans._core.errors import UnsupportedError
from functrans._routing.table import ADOPTED, COVERED, Callee
from functrans._state.objects import may_hold_traced
from functrans._state.places import class_attribute
from functrans._state.reachable import Reachable

# These only keep what they are given, or look at its type.
HARMLESS = frozenset(
    {
        *("Bounds", "LinearConstraint", "NonlinearConstraint", "OptimizeResult", "LinearOperator"),
        *("issparse", "isspmatrix", "isspmatrix_csr", "isspmatrix_csc", "isspmatrix_coo"),
    }
)


def is_toolbox(module: str) -> bool:
    return ".".join(module.split(".")[:2]) in support.TOOLBOXES


class StandIn:
    """It passes for an instance of one of SciPy's classes, and refuses what it lacks by name."""

    _stands_for: type

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._stands_for

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(cls := self._stands_for, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        raise refusal(f"{public_name(cls, cls.__module__)}.{name}")


def involves_traced(given: Sequence[object]) -> bool:
    if not is_constant(given):
        return True
    if not may_hold_traced(given, or_user_code=True):
        return False
    found = Reachable(None, given)
    has_stand_in = any(StandIn in type(x).__mro__ for x in found.seen.values())
    return has_stand_in or any(map(is_traced, found.traced))


def public_name(function: object, module: str) -> str:
    named = function if hasattr(function, "__qualname__") else type(function)
    package = ".".join(part for part in module.split(".")[:3] if not part.startswith("_"))
    return f"{package}.{named.__qualname__.lstrip('_')}"


def refusal(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"{name} is not supported on traced arrays.",
        "Use a function that the coverage page lists, call this one outside the transform, or give "
        "it a derivative with functrans.custom_op or custom_root.",
    )


def _as_method(function: Callee, args: Sequence[object]) -> tuple[object, str, Sequence[object]]:
    """The receiver, the method's name and the other arguments. Operators arrive unbound."""
    name = getattr(function, "__name__", None)
    if name is None:
        return function, "__call__", args
    if args and class_attribute(type(args[0]), name) is function:
        return args[0], name, args[1:]
    return getattr(function, "__self__", None), name, args


def call_of(
    function: Callee, module: str, args: Sequence[object], kwargs: Mapping[str, object]
) -> Callable[[], object] | None:
    """None, if nothing traced is involved."""
    receiver, name, others = _as_method(function, args)
    given = [*args, *kwargs.values(), *[receiver] * (not isinstance(receiver, type))]
    if name in HARMLESS or not involves_traced(given):
        return None
    support.TOOLBOXES[".".join(module.split(".")[:2])]()
    if type(function).__hash__ is not None and function in COVERED:
        return partial(COVERED[function], *args, **kwargs)
    for cls, adopt in ADOPTED.items():
        if issubclass(type(receiver), cls):
            return partial(getattr(adopt(receiver, name), name), *others, **kwargs)
    raise refusal(public_name(function, module))
