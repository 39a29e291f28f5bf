"""The places in which Python keeps state. Reading or setting one runs none of the user's code."""

import collections
import contextvars
import ctypes
import operator
import random
import threading
import types
from collections.abc import Callable, Hashable, Iterator
from typing import Any, Generic, TypeVar, cast

import numpy as np

from functrans._array.array import Array
from functrans._array.overlays import stand_in_for
from functrans._core.snapshot import same_bits, without_repeats
from functrans._core.spec import NDArray

Owner = TypeVar("Owner")
Stored = Any  # whatever a user's program keeps in a place
Container = (
    list[Stored] | dict[Stored, Stored] | set[Stored] | collections.deque[Stored] | bytearray
)

MISSING: Stored = object()  # the value of a place that does not exist
CONTAINERS = (list, dict, set, collections.deque, bytearray)
GLOBAL_GENERATOR: np.random.RandomState = np.random.mtrand._rand
GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
# These can neither change nor hold anything that can.
ATOMS = frozenset(
    {int, float, complex, bool, str, bytes, type(None), range, np.ufunc, types.CodeType}
    | {np.dtype(code).type for code in "?bBhHiIlLqQefdFDU"}
)
# The code of the special methods that run routed for now. See `_routing.implicit`.
SET_ASIDE: dict[types.FunctionType, types.CodeType] = {}
_BASES = (collections.OrderedDict, *CONTAINERS)


def _hold_same_objects(a: tuple[object, ...], b: tuple[object, ...]) -> bool:
    if len(a) < 64:
        return all(map(operator.is_, a, b))
    # A tuple is a header and then its items' addresses, and bytes compare fifty times faster.
    size = len(a) * tuple.__itemsize__
    ours, theirs = (ctypes.string_at(id(x) + tuple.__basicsize__, size) for x in (a, b))
    return ours == theirs


def same(a: Stored, b: Stored) -> bool:
    """Identity, or equality that no program could tell from it."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is tuple:
        return len(a) == len(b) and (_hold_same_objects(a, b) or all(map(same, a, b)))
    if type(a) in (str, bytes, int):
        return bool(a == b)
    is_number = type(a) in (float, complex) or issubclass(type(a), np.number | np.bool_)
    return is_number and repr(a) == repr(b)


def class_attribute(cls: type, name: str) -> Stored:
    """An attribute as the class holds it, before any descriptor has run."""
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


def namespace_of(instance: object) -> dict[str, Stored] | None:
    """An instance's ``__dict__``, whatever its ``__getattr__`` would say."""
    if issubclass(type(instance), threading.local):  # this thread's
        local = cast(threading.local, instance)
        return cast(dict[str, Stored], threading.local.__getattribute__(local, "__dict__"))
    if not type(instance).__dictoffset__ or issubclass(type(instance), type):
        return None
    try:
        found = object.__getattribute__(instance, "__dict__")
    except (AttributeError, TypeError):
        return None
    return found if isinstance(found, dict) else None


def _base_of(container: Container) -> Stored:
    """The built-in class whose methods reach a container's items, past any override."""
    cls = type(container)
    return cls if cls in _BASES else next(base for base in _BASES if issubclass(cls, base))


class Place(Generic[Owner]):
    __slots__ = ("key", "owner")

    def __init__(self, owner: Owner, key: Stored = None) -> None:
        self.owner, self.key = owner, key

    @property
    def identity(self) -> tuple[int, type, Hashable]:
        return id(self.owner), type(self), self.key

    def get(self) -> Stored:
        """Its value, which later writes to the place leave as it is."""
        raise NotImplementedError

    def set(self, value: Stored) -> None:
        raise NotImplementedError

    def holds(self, value: Stored) -> bool:
        return same(self.get(), value)


class Item(Place[dict[Stored, Stored]]):
    """An entry of a dict: a global and an instance's attribute too."""

    def get(self) -> Stored:
        return dict.get(self.owner, self.key, MISSING)

    def set(self, value: Stored) -> None:
        if value is not MISSING:
            _base_of(self.owner).__setitem__(self.owner, self.key, value)
        elif dict.__contains__(self.owner, self.key):
            _base_of(self.owner).__delitem__(self.owner, self.key)


class Attribute(Place[object]):
    """An attribute that lies in no writable dict: a slot, a class's own, or a closure's cell."""

    def get(self) -> Stored:
        if isinstance(self.owner, type):
            return self.owner.__dict__.get(self.key, MISSING)
        try:
            return object.__getattribute__(self.owner, self.key)
        except (AttributeError, ValueError):
            return MISSING

    def set(self, value: Stored) -> None:
        base: Stored = type if isinstance(self.owner, type) else object
        if value is not MISSING:
            base.__setattr__(self.owner, self.key, value)
        elif self.get() is not MISSING:
            base.__delattr__(self.owner, self.key)


class Code(Place[types.FunctionType]):
    """A function's code as it was written. That of a special method is routed at times."""

    def get(self) -> types.CodeType:
        return SET_ASIDE.get(self.owner, self.owner.__code__)

    def set(self, value: types.CodeType) -> None:
        self.owner.__code__ = value


class Contents(Place[Container]):
    """All that a container holds, as a tuple. A dict's keys come first, and then its values."""

    def get(self) -> tuple[Stored, ...]:
        if type(self.owner) is list:
            return tuple(self.owner)
        owner, base = self.owner, _base_of(self.owner)
        if isinstance(owner, dict):
            return (*base.keys(owner), *base.values(owner))
        return tuple(owner if type(owner) is base else base.__iter__(owner))

    def set(self, value: tuple[Stored, ...]) -> None:
        owner, base = self.owner, _base_of(self.owner)
        base.clear(owner)
        if isinstance(owner, dict):
            for key, item in zip(value[: len(value) // 2], value[len(value) // 2 :], strict=True):
                base.__setitem__(owner, key, item)
        else:
            getattr(base, "update" if isinstance(owner, set) else "extend")(owner, value)


class Position(Place[list[Stored]]):
    """One item of a list."""

    def get(self) -> Stored:
        return list.__getitem__(self.owner, self.key)

    def set(self, value: Stored) -> None:
        list.__setitem__(self.owner, self.key, value)


class Tail(Place[list[Stored]]):
    """The items of a list from position ``key`` on. Appending needs no copy of those before."""

    def get(self) -> tuple[Stored, ...]:
        return tuple(list.__getitem__(self.owner, slice(self.key, None)))

    def set(self, value: tuple[Stored, ...]) -> None:
        list.__setitem__(self.owner, slice(self.key, None), value)


class Memory(Place[NDArray]):
    """The elements of an ndarray."""

    def get(self) -> NDArray:
        return without_repeats(self.owner.view(np.ndarray)).copy(order="K")

    def set(self, value: NDArray) -> None:
        if self.owner.flags.writeable and self.owner.shape == value.shape:
            self.owner.view(np.ndarray)[...] = value

    def holds(self, value: NDArray) -> bool:
        now = self.owner if type(self.owner) is np.ndarray else self.owner.view(np.ndarray)
        return same_bits(without_repeats(now) if 0 in now.strides else now, value)


class Data(Place[NDArray]):
    """A large captured array, which a compiled function takes as a hidden argument."""

    def get(self) -> NDArray:
        return self.owner

    def set(self, value: Array) -> None:
        stand_in_for(self.owner, value)


class Elements(Place[NDArray]):
    """The objects in an ndarray of objects."""

    def get(self) -> tuple[Stored, ...]:
        return tuple(self.owner.flat)

    def set(self, value: tuple[Stored, ...]) -> None:
        for index, item in zip(np.ndindex(self.owner.shape), value, strict=True):
            self.owner[index] = item


class Variable(Place[contextvars.ContextVar[Stored]]):
    """A context variable. One that has no default cannot be unset again."""

    def get(self) -> Stored:
        try:
            return self.owner.get()
        except LookupError:
            return MISSING

    def set(self, value: Stored) -> None:
        if value is not MISSING:
            self.owner.set(value)


class Stream(Place[Stored]):
    """How far a random generator has got."""

    def get(self) -> Stored:
        if isinstance(self.owner, random.SystemRandom):
            return object()  # it has no state to show that it was left alone
        if isinstance(self.owner, random.Random):
            return self.owner.getstate()
        if isinstance(self.owner, np.random.RandomState):
            return self.owner.get_state(legacy=False)
        if isinstance(self.owner, np.random.SeedSequence):
            return self.owner.n_children_spawned
        bits: Stored = getattr(self.owner, "bit_generator", self.owner)
        return bits.state, getattr(bits.seed_seq, "n_children_spawned", None)

    def set(self, value: Stored) -> None:
        if isinstance(self.owner, np.random.RandomState):
            self.owner.set_state(value)
        elif isinstance(self.owner, np.random.Generator | np.random.BitGenerator):
            bits: Stored = getattr(self.owner, "bit_generator", self.owner)
            bits.state = value[0]
        elif type(value) is tuple:
            self.owner.setstate(value)

    def holds(self, value: Stored) -> bool:
        return bool(_comparable(self.get()) == _comparable(value))


def _comparable(state: object) -> object:
    if isinstance(state, dict):
        return tuple(map(_comparable, state.values()))
    if type(state) is tuple and len(state) == 2:
        return _comparable(state[0]), state[1]
    return state.tobytes() if isinstance(state, np.ndarray) else state


class Reading(Place[Stored]):
    """What the function ``key`` reads from a library's object. It can be compared, and no more."""

    key: Callable[[Stored], object]

    def get(self) -> Stored:
        return self.key(self.owner)

    def set(self, value: Stored) -> None:
        pass


class Table(Place[Stored]):
    """A pandas object, whose insides change whenever it is so much as read."""

    def get(self) -> Stored:
        return self.owner.copy(deep=True)

    def set(self, value: Stored) -> None:
        pass

    def holds(self, value: Stored) -> bool:
        names = [getattr(x, "name", None) if x.ndim == 1 else None for x in (self.owner, value)]
        notes = [repr(getattr(x, "attrs", None)) for x in (self.owner, value)]
        return bool(self.owner.equals(value)) and same(*names) and same(*notes)


def attribute_place(owner: object, name: str) -> Place[Stored]:
    """Where ``owner.name = ...`` ends up, once any property or ``__setattr__`` has had its say."""
    is_slot = type(class_attribute(type(owner), name)) in (
        types.MemberDescriptorType,
        types.GetSetDescriptorType,
    )
    namespace = None if is_slot else namespace_of(owner)
    return Attribute(owner, name) if namespace is None else Item(namespace, name)


def slots_of(cls: type) -> Iterator[str]:
    for base in cls.__mro__:
        if "__slots__" in vars(base):
            members = vars(base).items()
            yield from (name for name, x in members if type(x) is types.MemberDescriptorType)


def places_in(holder: object) -> list[Place[Stored]]:
    """Every place in which an object keeps others. Those of two like objects correspond."""
    cls: type = type(holder)
    found: list[Place[Stored]] = []
    if isinstance(holder, CONTAINERS):
        found.append(Contents(holder))
    elif isinstance(holder, np.ndarray) and holder.dtype == object:
        found.append(Elements(holder))
    elif issubclass(cls, BaseException):
        found.append(Attribute(holder, "args"))
    elif cls is types.CellType:
        return [Attribute(holder, "cell_contents")]
    if cls not in _BASES:
        if (namespace := namespace_of(holder)) is not None:
            found.append(Contents(namespace))
        found += [Attribute(holder, name) for name in slots_of(cls)]
    return found
