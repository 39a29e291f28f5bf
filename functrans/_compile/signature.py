"""What must be equal for two calls to share compiled code."""

import builtins
import dataclasses
import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from functrans._array.array import Array, layout_of
from functrans._array.layout import WRITEABLE
from functrans._array.operands import is_device_array
from functrans._core import pytree
from functrans._core.errors import ArgumentError
from functrans._core.source import is_known_library, module_of
from functrans._core.spec import Spec
from functrans._routing.router import call_now
from functrans._state.objects import is_plain_instance
from functrans._state.places import namespace_of, slots_of
from functrans._transforms.capture import is_input
from functrans._transforms.instances import Unpacked

DEVICE_KEY = object()  # a leaf that has yet to be admitted as an Array
_MAX_DEPTH, _MAX_LEAVES = 3, 1000  # of an instance that is unpacked
_FROZENDICT = getattr(builtins, "frozendict", ())  # new in Python 3.15


class _Identity:
    """Stands in a key for an object that cannot be hashed, and keeps its id from being reused."""

    def __init__(self, target: object) -> None:
        self.target = target

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.target is self.target


def _static_key(value: object) -> Any:
    """A key that tells 1 from 1.0 and True, and 0.0 from -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(_static_key, value)
    if isinstance(value, frozenset):
        return type(value), frozenset(map(_static_key, value))
    if isinstance(value, _FROZENDICT):
        return type(value), *map(_static_key, value.items())
    if dataclasses.is_dataclass(value) and type(value).__eq__ is not object.__eq__:
        fields = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        return type(value), value, *map(_part_key, fields)
    return type(value), repr(value) if isinstance(value, float | complex | np.inexact) else value


def _part_key(value: object) -> Any:
    """The key of a value that need not be hashable."""
    key = _static_key(value)
    try:
        hash(key)
    except TypeError:
        return _Identity(value)
    return key


def leaf_key(leaf: Any) -> Any:
    cls = type(leaf)
    if cls is np.ndarray and leaf.dtype.kind in "biufc":
        return cls, leaf.shape, leaf.dtype, leaf.flags.num & WRITEABLE
    if type(leaf) is Array:
        if leaf.__class__ is not np.ndarray:
            return leaf.__class__
        return np.ndarray, leaf.shape, leaf.dtype, WRITEABLE * layout_of(leaf).writeable
    if cls is Spec:
        return np.ndarray, leaf.shape, leaf.dtype, WRITEABLE
    if cls is float:
        return cls
    if is_device_array(leaf):
        return DEVICE_KEY
    if cls in (np.random.Generator, np.random.RandomState):  # each call draws from its own
        return cls
    if not is_input(leaf):  # an object that can change is guarded, so no equal one will do
        return _Identity(leaf) if is_plain_instance(leaf) else _part_key(leaf)
    if isinstance(leaf, np.ndarray):
        return cls, leaf.shape, leaf.dtype, leaf.flags.num & WRITEABLE
    return cls


class Instances:
    """The plain classes whose instances a function takes as pytrees of their attributes.

    A lone instance is taken for constant, which compiles best. That would trace again for each
    further one, so its class is unpacked from the second on.
    """

    def __init__(self) -> None:
        self.classes: frozenset[type] = frozenset()
        self._first: dict[
            type, int | None
        ] = {}  # the id of the first; None if it cannot be unpacked

    def meet(self, args: Iterable[object], depth: int = 0) -> None:
        for x in args:
            if _can_unpack(x) and self._first.setdefault(type(x), id(x)) not in (id(x), None):
                self.classes |= {type(x)}
            if _can_unpack(x) and depth < _MAX_DEPTH:
                self.meet(vars(x).values(), depth + 1)

    def give_up(self, instances: Iterable[object]) -> None:
        classes = set(map(type, instances))
        self._first |= dict.fromkeys(classes)
        self.classes -= classes

    def unpacked(self, args: Sequence[object]) -> tuple[object, ...]:
        """The arguments as they are, if any instance occurs twice: its copies would come apart."""
        met: list[int] = []

        def unpack(x: object, depth: int) -> object:
            if type(x) not in self.classes or depth > _MAX_DEPTH:
                return x
            met.append(id(x))
            return Unpacked(x, {name: unpack(item, depth + 1) for name, item in vars(x).items()})

        found = tuple(unpack(x, 0) for x in args)
        met += [id(x) for x in pytree.leaves(found) if type(x) in self.classes]
        return found if len(set(met)) == len(met) else tuple(args)


def _can_unpack(x: object) -> bool:
    cls = type(x)
    is_plain = is_plain_instance(x) and namespace_of(x) is not None and not any(slots_of(cls))
    if not is_plain or is_known_library(module_of(cls)) or hasattr(cls, "__del__"):
        return False
    return pytree.flatten(x)[1].is_leaf() and len(pytree.leaves(vars(x))) <= _MAX_LEAVES


def unpacked_in(args: Iterable[object]) -> list[object]:
    found = [x for x in args if type(x) is Unpacked]
    return [y for x in found for y in (x.instance, *unpacked_in(x.attributes.values()))]


class StaticArguments:
    """The arguments that are part of the program. Each counts by position and by name alike."""

    def __init__(
        self,
        function: Callable[..., object],
        numbers: int | Iterable[int],
        names: str | Iterable[str],
    ) -> None:
        self._numbers = {numbers} if isinstance(numbers, int) else set(numbers)
        self._names = {names} if isinstance(names, str) else set(names)
        self.are_any = bool(self._numbers or self._names)
        if not all(hasattr(n, "__index__") for n in self._numbers):
            raise ArgumentError(
                f"static_argnums is {numbers!r}.", "Give positions, or use static_argnames."
            )
        try:
            parameters = (
                list(inspect.signature(function).parameters.values()) if self.are_any else []
            )
        except ValueError:
            return
        positional = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        kinds = {p.kind for p in parameters}
        unknown: list[Any] = []
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            unknown += [n for n in self._numbers if not -len(positional) <= n < len(positional)]
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            unknown += self._names - {p.name for p in parameters}
        if unknown:
            raise ArgumentError(
                f"jit was told that {unknown[0]!r} is static, but there is no such argument.",
                "Check static_argnums and static_argnames against its signature.",
            )
        if inspect.Parameter.VAR_POSITIONAL not in kinds:  # however many the caller passes
            self._numbers = {n % len(positional) for n in self._numbers}
        self._names |= {name for n, name in enumerate(positional) if n in self._numbers}
        self._numbers |= {n for n, name in enumerate(positional) if name in self._names}

    def bind(
        self, function: Callable[..., object], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any], Hashable]:
        """The function with its static arguments fixed, the other arguments, and a key."""
        if not self.are_any:
            return function, tuple(args), dict(kwargs), None
        count = len(args)
        fixed = {
            n: x for n, x in enumerate(args) if n in self._numbers or n - count in self._numbers
        }
        named = {name: x for name, x in kwargs.items() if name in self._names}
        key = tuple((place, _static_key(x)) for place, x in (*fixed.items(), *named.items()))
        try:
            hash(key)
        except TypeError as error:
            raise ArgumentError(
                f"a static argument of jit cannot be hashed ({error}).",
                "Use a tuple or a frozen dataclass, and pass arrays as ordinary arguments.",
            ) from None

        @functools.wraps(function, updated=())
        def bound(*args: object, **kwargs: object) -> Any:
            return call_now(
                function, *(fixed.get(n, x) for n, x in enumerate(args)), **kwargs, **named
            )

        rest = tuple(None if n in fixed else x for n, x in enumerate(args))
        return bound, rest, {name: x for name, x in kwargs.items() if name not in named}, key
