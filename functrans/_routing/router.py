"""Decides what each call, operator, subscript and attribute of routed code really runs."""

import functools
import operator
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans import numpy as traced_numpy
from functrans._array.array import Array
from functrans._array.operands import has_array
from functrans._core.source import is_library_file, is_library_module
from functrans._routing import construction, library
from functrans._routing.fresh import fresh
from functrans._routing.proxies import PlainItems, UserAttributes, UserItems, class_attribute
from functrans._routing.rewrite import RoutedCode
from functrans._transforms.transformed import Transformed
from functrans.numpy import _functional

_INDEX_TRICKS = {
    type(np.r_): "r_",
    type(np.c_): "c_",
    type(np.mgrid): "mgrid",
    type(np.ogrid): "ogrid",
}
_NEVER_USERS = frozenset(
    {Array, np.ndarray, np.float64, types.ModuleType, int, float, list, tuple, dict}
)


class Router:
    """Routed code holds one of these among its constants, and calls its public methods."""

    fresh = staticmethod(fresh)

    def __init__(self, packages: frozenset[str]) -> None:
        self.code = RoutedCode(self)
        self._packages = packages | {"numpy.polynomial"}  # which is plain NumPy code itself
        self._user_classes = weakref.WeakKeyDictionary[type, bool]()
        self._with_properties = weakref.WeakKeyDictionary[type, bool]()

    def callee(self, function: Any) -> Any:
        """What to call in place of a function."""
        cls, partial = type(function), functools.partial
        if cls is types.FunctionType and self._is_user_function(function):
            return self.code.function(function)
        if cls is types.MethodType and construction.is_dataclass_initialiser(function):
            return partial(construction.initialise_dataclass, self.callee, function)
        if cls is types.MethodType and self._is_users(function.__func__):
            return types.MethodType(self.callee(function.__func__), function.__self__)
        if cls is partial:
            return partial(self.callee(function.func), *function.args, **function.keywords)
        if isinstance(function, Transformed):
            return function.around(self, self._wrapped)
        if isinstance(function, type) and self._is_user_class(function):
            is_ordinary = cls.__call__ is type.__call__ and function.__init__ is not object.__init__  # type: ignore[misc]
            return (
                partial(construction.construct, self.callee, function) if is_ordinary else function
            )
        if self._is_user_class(cls) and callable(function):
            return self.callee(function.__call__)
        if isinstance(function, np.vectorize):
            pyfunc = self.callee(function.pyfunc)
            return lambda *args, **kwargs: _functional.call_vectorized(
                function, pyfunc, args, kwargs
            )
        if cls.__module__.startswith("numba") and hasattr(function, "py_func"):
            return partial(self._uncompiled, function)
        found = library.replacement(function)
        return (
            partial(self._with_routed_arguments, found) if library.calls_back(function) else found
        )

    def binary(self, name: str, a: Any, b: Any) -> Any:
        if type(a) is str and name == "mod":
            return library.formatted(a, b)
        if not (self._is_user_class(type(a)) or self._is_user_class(type(b))):
            return fresh(getattr(operator, f"__{name}__")(a, b), [])
        attempts = [(a, f"__{name}__", b), (b, f"__r{name}__", a)]
        if type(a) is type(b):
            attempts.pop()
        elif type(a) in (list, tuple, str) or _overrides(type(b), type(a), f"__r{name}__"):
            attempts.reverse()
        for receiver, method, other in attempts:
            if (out := fresh(self._special(receiver, method, other), [])) is not NotImplemented:
                return out
        return getattr(operator, f"__{name}__")(a, b)  # raises Python's own error

    def augmented(self, name: str, a: Any, b: Any) -> Any:
        out = NotImplemented
        if self._is_user_class(type(a)):
            out = self._special(a, f"__i{name}__", b)
        elif hasattr(type(a), f"__i{name}__"):
            out = getattr(operator, f"__i{name}__")(a, b)
        return self.binary(name, a, b) if out is NotImplemented else out

    def unary(self, name: str, a: Any) -> Any:
        if self._is_user_class(type(a)) and hasattr(a, f"__{name}__"):
            return self._special(a, f"__{name}__")
        return fresh(getattr(operator, name)(a), [])

    def container(self, target: Any) -> Any:
        """What to subscript in place of an object."""
        cls = type(target)
        if cls is np.ndarray:
            return PlainItems(target)
        if cls in _INDEX_TRICKS:
            return getattr(traced_numpy, _INDEX_TRICKS[cls])
        is_users = self._is_user_class(cls) and hasattr(cls, "__getitem__")
        return UserItems(target, self.callee) if is_users else target

    def owner(self, target: Any) -> Any:
        """What to get or set an attribute of in place of an object."""
        cls = type(target)
        if not self._is_user_class(cls):
            return target
        if cls not in self._with_properties:
            kinds = {type(member) for base in cls.__mro__ for member in vars(base).values()}
            self._with_properties[cls] = not kinds.isdisjoint((property, functools.cached_property))
        return UserAttributes(target, self.callee) if self._with_properties[cls] else target

    def _is_user_module(self, name: str) -> bool:
        named = any(name == package or name.startswith(f"{package}.") for package in self._packages)
        return named or not is_library_module(name)

    def _is_user_function(self, function: types.FunctionType) -> bool:
        is_installed = is_library_file(function.__code__.co_filename)
        return not is_installed or self._is_user_module(function.__globals__.get("__name__", "sys"))

    def _is_users(self, function: Any) -> bool:
        if type(function) is types.FunctionType:
            return self._is_user_function(function)
        return isinstance(function, Transformed)

    def _is_user_class(self, cls: type) -> bool:
        if cls in _NEVER_USERS:
            return False
        if cls not in self._user_classes:
            self._user_classes[cls] = any(self._is_user_module(c.__module__) for c in cls.__mro__)
        return self._user_classes[cls]

    def _wrapped(self, function: Any) -> Callable[..., Any]:
        """A function that library code can call, and that is routed when it does."""

        @functools.wraps(function, updated=())
        def routed(*args: Any, **kwargs: Any) -> Any:
            return fresh(self.callee(function)(*args, **kwargs), [])

        return routed

    def _special(self, receiver: Any, name: str, *args: Any) -> Any:
        method = class_attribute(type(receiver), name)
        if method is None:
            return NotImplemented
        bound = method.__get__(receiver) if hasattr(method, "__get__") else method
        return (self.callee(bound) if self._is_user_class(type(receiver)) else bound)(*args)

    def _with_routed_arguments(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        def routed(x: Any) -> Any:
            if type(x) is list and any(map(callable, x)):
                return [routed(item) for item in x]
            return self._wrapped(x) if callable(x) and not hasattr(x, "__len__") else x

        return function(*map(routed, args), **{name: routed(x) for name, x in kwargs.items()})

    def _uncompiled(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Only the Python original of a numba function can take our arrays."""
        chosen = self.callee(function.py_func) if has_array((args, kwargs)) else function
        return chosen(*args, **kwargs)


def _overrides(subclass: type, base: type, name: str) -> bool:
    differs = class_attribute(subclass, name) is not class_attribute(base, name)
    return differs and base in subclass.__mro__
