"""Decides what each call, operator, subscript and attribute of routed code really runs."""

import contextlib
import functools
import itertools
import operator
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans import numpy as traced_numpy
from functrans._array.array import Array
from functrans._array.operands import has_array
from functrans._core.source import is_library_file, is_library_module, module_of
from functrans._routing import construction, library, proxies
from functrans._routing.fresh import fresh
from functrans._routing.proxies import class_attribute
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
_HEAP_TYPE = 1 << 9  # a class without this flag is written in C, whatever module it claims
_REFLECTED = {"eq": "__eq__", "lt": "__gt__", "le": "__ge__", "gt": "__lt__", "ge": "__le__"}
# Built-in functions that call the special method of their own name, and those that iterate.
_DELEGATING = frozenset({abs, float, int, complex, round, next})
_ITERATING = frozenset({list, tuple, enumerate, zip, sum})
# Library functions that only call what we route.
_PLAIN_CODE = frozenset(
    {("dataclasses", "replace"), ("dataclasses", "_replace"), ("statistics", "fmean")}
)
_SINGLE_DISPATCH = functools.singledispatch(abs).__code__  # type: ignore[attr-defined]
_CONTEXT_MANAGER = contextlib.contextmanager(lambda: iter(())).__code__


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
        if cls is types.FunctionType and function.__code__ is _CONTEXT_MANAGER:
            return contextlib.contextmanager(self.callee(function.__wrapped__))
        if cls is types.FunctionType and function.__code__ is _SINGLE_DISPATCH:
            return lambda x, /, *args, **kwargs: self.callee(function.dispatch(x.__class__))(
                x, *args, **kwargs
            )
        if cls is types.MethodType and construction.is_dataclass_initialiser(function):
            return partial(construction.initialise_dataclass, self.callee, function)
        if cls is types.MethodType and self._is_users(function.__func__):
            return types.MethodType(self.callee(function.__func__), function.__self__)
        if cls is partial:
            return partial(self.callee(function.func), *function.args, **function.keywords)
        if isinstance(function, Transformed):
            return function._around(self, self._wrapped)
        if isinstance(function, type) and self._is_user_class(function):
            has_steps = function.__init__ is not object.__init__ or self._is_users(function.__new__)  # type: ignore[misc]
            is_ordinary = cls.__call__ is type.__call__ and has_steps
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
        if module_of(cls).startswith("numba") and hasattr(function, "py_func"):
            return partial(self._uncompiled, function)
        found = library.replacement(function)
        if is_callback := library.callback_test(function):
            return partial(self._with_routed_arguments, found, is_callback)
        if cls in (type, types.BuiltinFunctionType):
            if function in _DELEGATING:
                return partial(self._delegating, f"__{function.__name__}__", found)
            if function in _ITERATING:
                return partial(self._iterating, function)
            if function in (getattr, setattr):
                return lambda target, *args: function(self.owner(target), *args)
        return found

    def binary(self, name: str, a: Any, b: Any) -> Any:
        if type(a) is str and name == "mod":
            return library.formatted(a, b)
        if not (self._is_user_class(type(a)) or self._is_user_class(type(b))):
            return fresh(getattr(operator, f"__{name}__")(a, b), [])
        attempts = [(a, f"__{name}__", b), (b, _REFLECTED.get(name, f"__r{name}__"), a)]
        if name in _REFLECTED:
            if type(a) in type(b).__mro__[1:]:
                attempts.reverse()
        elif type(a) is type(b):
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
            return proxies.PlainItems(target)
        if cls in _INDEX_TRICKS:
            return getattr(traced_numpy, _INDEX_TRICKS[cls])
        is_users = self._is_user_class(cls) and hasattr(cls, "__getitem__")
        return proxies.UserItems(target, self.callee) if is_users else target

    def owner(self, target: Any) -> Any:
        """What to get or set an attribute of in place of an object."""
        cls = type(target)
        if cls is super and isinstance(target.__self__, target.__thisclass__):
            return proxies.SuperAttributes(target, self.callee)
        if not self._is_user_class(cls):
            return target
        if cls not in self._with_properties:
            kinds = {type(member) for base in cls.__mro__ for member in vars(base).values()}
            has_hook = self._defines(target, "__getattr__") or self._defines(target, "__setattr__")
            has_property = not kinds.isdisjoint((property, functools.cached_property))
            self._with_properties[cls] = has_hook or has_property
        return proxies.UserAttributes(target, self.callee) if self._with_properties[cls] else target

    def updated(self, holder: Any) -> Any:
        """What stands for ``a`` in ``a.b += c`` and ``a[b] += c``."""
        return holder if type(holder) is Array else proxies.Updated(holder, self.augmented)

    def iterable(self, target: Any) -> Any:
        """What to iterate over in place of an object."""
        if not self._defines(target, "__iter__"):
            return target
        iterator = self._special(target, "__iter__")
        if not self._defines(iterator, "__next__"):
            return iterator
        return map(self._special, itertools.repeat(iterator), itertools.repeat("__next__"))

    def identical(self, a: Any, b: Any, negated: bool) -> Any:
        """``a is b``. Equal bools are one object, which traced ones are not."""
        if Array in (type(a), type(b)) and a.__class__ is b.__class__ is bool:
            return a != b if negated else a == b
        return a is not b if negated else a is b

    def subject(self, x: Any) -> Any:
        """What to ``match`` in place of an object, since ``case True`` tests identity."""
        return bool(x) if type(x) is Array and x.__class__ is bool else x

    def manager(self, target: Any) -> Any:
        """What a ``with`` statement enters in place of an object."""
        is_users = self._defines(target, "__exit__") or type(target) is contextlib.suppress
        return proxies.UserManager(target, self.callee) if is_users else target

    def catching(self, kinds: Any = BaseException) -> Any:
        """What an ``except`` clause catches: none of our refusals, unless it names them.

        NumPy would not have raised, so the fallback would silently be another program's answer.
        """
        if not proxies.is_refusal(sys.exception()):
            return kinds
        named = kinds if isinstance(kinds, tuple) else (kinds,)
        return tuple(kind for kind in named if issubclass(kind, proxies.OURS))

    def _defines(self, instance: Any, method: str) -> bool:
        cls = type(instance)
        return self._is_user_class(cls) and self._is_users(class_attribute(cls, method))

    def _delegating(self, method: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and self._defines(args[0], method):
            args = (self._special(args[0], method),)
            if method not in ("__float__", "__int__", "__complex__"):  # these convert it too
                return args[0]
        return function(*args, **kwargs)

    def _iterating(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        count = len(args) if function is zip else 1
        args = (*map(self.iterable, args[:count]), *args[count:])
        return (self._sum if function is sum else function)(*args, **kwargs)

    def _sum(self, terms: Any, /, start: Any = 0) -> Any:
        rest = iter(terms)  # each is added before the next is made, which may reuse its memory
        first = list(itertools.islice(rest, 1))
        terms = itertools.chain(first, rest)
        if any(self._is_user_class(type(x)) for x in (start, *first)):
            return functools.reduce(functools.partial(self.binary, "add"), terms, start)
        return sum(terms, start)

    def _is_user_module(self, name: str) -> bool:
        named = any(name == package or name.startswith(f"{package}.") for package in self._packages)
        return named or not is_library_module(name)

    def _is_user_function(self, function: types.FunctionType) -> bool:
        if (function.__module__, function.__name__) in _PLAIN_CODE:
            return True
        is_installed = is_library_file(function.__code__.co_filename)
        return not is_installed or self._is_user_module(function.__globals__.get("__name__", "sys"))

    def _is_users(self, function: Any) -> bool:
        if type(function) is types.FunctionType:
            return function.__code__ is _CONTEXT_MANAGER or self._is_user_function(function)
        return isinstance(function, Transformed)

    def _is_user_class(self, cls: type) -> bool:
        if cls in _NEVER_USERS:
            return False
        if cls not in self._user_classes:
            self._user_classes[cls] = any(
                base.__flags__ & _HEAP_TYPE and self._is_user_module(module_of(base))
                for base in cls.__mro__
            )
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

    def _with_routed_arguments(
        self, function: Any, is_callback: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        def routed(place: int | str, x: Any) -> Any:
            if not is_callback(place, x):
                return x
            if type(x) is list:
                return [routed(place, item) for item in x]
            return self._wrapped(x) if callable(x) else x

        kwargs = {name: routed(name, x) for name, x in kwargs.items()}
        return function(*itertools.starmap(routed, enumerate(args)), **kwargs)

    def _uncompiled(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Only the Python original of a numba function can take our arrays."""
        chosen = self.callee(function.py_func) if has_array((args, kwargs)) else function
        return chosen(*args, **kwargs)


def _overrides(subclass: type, base: type, name: str) -> bool:
    differs = class_attribute(subclass, name) is not class_attribute(base, name)
    return differs and base in subclass.__mro__
