"""Stand-ins that live for one subscript or one attribute access, to route what it runs."""

import contextlib
import functools
import types
from collections.abc import Callable
from typing import Any

from functrans._array.array import Array
from functrans._array.indexing import select
from functrans._array.layout import dense
from functrans._array.operands import as_array, has_array, is_constant
from functrans._core.errors import FuncTransError, InvariantError
from functrans._core.spec import NDArray
from functrans._routing.rewrite import OPERATORS

OURS = (FuncTransError, InvariantError)
Route = Callable[[Any], Any]
Augmented = Callable[[str, Any, Any], Any]


def is_refusal(error: BaseException | None) -> bool:
    """Whether an error is ours, perhaps inside the one that NumPy makes of it."""
    return error is not None and (isinstance(error, OURS) or isinstance(error.__cause__, OURS))


def class_attribute(cls: type, name: str) -> Any:
    """An attribute as the class holds it, before any descriptor has run."""
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


class PlainItems:
    """A plain ndarray, which can be read at a traced index."""

    def __init__(self, array: NDArray) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Any:
        if not has_array(key) or is_constant(key):
            return self._array[key]
        picked = as_array(self._array)[key]
        if type(picked) is Array and all(
            pick.is_scalar for pick in select(dense(self._array.shape), key).picks
        ):
            picked.setflags(write=False)  # NumPy's would be a view, which this cannot be
        return picked

    def __setitem__(self, key: Any, value: Any) -> None:
        self._array[key] = value


class UserItems:
    """An instance of a user's class, whose ``__getitem__`` and ``__setitem__`` get routed."""

    def __init__(self, instance: Any, route: Route) -> None:
        self._instance, self._route = instance, route

    def __getitem__(self, key: Any) -> Any:
        return self._route(self._instance.__getitem__)(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if not hasattr(self._instance, "__setitem__"):
            self._instance[key] = value  # raises Python's own error
        self._route(self._instance.__setitem__)(key, value)

    def __delitem__(self, key: Any) -> None:
        del self._instance[key]


class SuperAttributes:
    """The result of ``super()``, through which inherited properties get routed."""

    def __init__(self, parent: Any, route: Route) -> None:
        self.target = parent, route

    def __getattribute__(self, name: str) -> Any:
        parent, route = object.__getattribute__(self, "target")
        bases = parent.__self_class__.__mro__
        for base in bases[bases.index(parent.__thisclass__) + 1 :]:
            if name in vars(base):
                if type(found := vars(base)[name]) is property and found.fget:
                    return route(found.fget)(parent.__self__)
                break
        return getattr(parent, name)


class UserManager:
    """A context manager whose methods get routed, and which cannot swallow a refusal."""

    def __init__(self, instance: Any, route: Route) -> None:
        self._enter, self._exit = route(instance.__enter__), route(instance.__exit__)

    def __enter__(self) -> Any:
        return self._enter()

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> Any:
        return self._exit(kind, error, traceback) and not is_refusal(error)


class _Operand:
    """The old value in ``a.b += c`` or ``a[b] += c``, whose operator gets routed."""

    def __init__(self, value: Any, augmented: Augmented) -> None:
        self._value, self._augmented = value, augmented

    def apply(self, name: str, other: Any) -> Any:
        return self._augmented(name, self._value, other)


for _name in OPERATORS.values():
    setattr(_Operand, f"__i{_name}__", functools.partialmethod(_Operand.apply, _name))


class Updated:
    """The ``a`` of ``a.b += c`` or ``a[b] += c``, so that Python still orders the steps."""

    def __init__(self, holder: Any, augmented: Augmented) -> None:
        object.__setattr__(self, "target", (holder, augmented))

    def __getattribute__(self, name: str) -> Any:
        holder, augmented = object.__getattribute__(self, "target")
        return _Operand(getattr(holder, name), augmented)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(object.__getattribute__(self, "target")[0], name, value)

    def __getitem__(self, key: Any) -> Any:
        holder, augmented = object.__getattribute__(self, "target")
        return _Operand(holder[key], augmented)

    def __setitem__(self, key: Any, value: Any) -> None:
        object.__getattribute__(self, "target")[0][key] = value


class UserAttributes:
    """An instance of a user's class, whose properties and attribute hooks get routed."""

    def __init__(self, instance: Any, route: Route) -> None:
        object.__setattr__(self, "target", (instance, route))

    def __getattribute__(self, name: str) -> Any:
        instance, route = object.__getattribute__(self, "target")
        found = class_attribute(type(instance), name)
        if type(found) is property and found.fget:
            return route(found.fget)(instance)
        if type(found) is functools.cached_property and name not in vars(instance):
            vars(instance)[name] = route(found.func)(instance)
        if (fallback := class_attribute(type(instance), "__getattr__")) is None:
            return getattr(instance, name)
        with contextlib.suppress(AttributeError):
            return class_attribute(type(instance), "__getattribute__")(instance, name)
        return route(fallback.__get__(instance))(name)

    def __setattr__(self, name: str, value: Any) -> None:
        instance, route = object.__getattribute__(self, "target")
        found = class_attribute(type(instance), name)
        store = class_attribute(type(instance), "__setattr__")
        if type(found) is property and found.fset and store is object.__setattr__:
            route(found.fset)(instance, value)
        elif type(store) is types.FunctionType:
            route(store)(instance, name, value)
        else:
            setattr(instance, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(object.__getattribute__(self, "target")[0], name)
