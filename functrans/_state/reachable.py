"""Finds the Python state that a function can read: what a trace of it takes for constant.

The walk follows the closure cells, globals and attributes that the user's code names, and the
contents of containers. Following another package's code by name would reach most of that package,
so only what really runs is added, as it runs. A library's object is read whole.
"""

import builtins
import contextvars
import functools
import gc
import io
import os
import sys
import threading
import types
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from functrans._array.array import Array
from functrans._array.overlays import overlaid, owner_of
from functrans._core.lazy_imports import import_now, import_submodules
from functrans._core.source import (
    as_written,
    is_known_library,
    is_library_file,
    is_library_module,
    module_of,
    own_package,
)
from functrans._core.spec import NDArray
from functrans._state.hidden import hidden_state_of, is_iterator
from functrans._state.names import MATCHES_CLASS, SPECIAL_METHODS, Names, appends_to, names_in
from functrans._state.objects import is_plain_instance
from functrans._state.places import (
    ATOMS,
    CONTAINERS,
    GENERATORS,
    GLOBAL_GENERATOR,
    MISSING,
    Attribute,
    Code,
    Contents,
    Item,
    Memory,
    Place,
    Reading,
    Stored,
    Table,
    Variable,
    attribute_place,
    class_attribute,
    namespace_of,
    slots_of,
)

MAX_LIBRARY_OBJECTS = 20_000  # beyond it, as in a plot's figure, guards would cost too much

# Python 3.15's frozendict is no dict. It cannot change, but what it holds can.
_FIXED_MAPPINGS = (types.MappingProxyType, getattr(builtins, "frozendict", types.MappingProxyType))
REFLECTION = frozenset(
    {"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple", MATCHES_CLASS}
)
_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_ENVIRONMENT = frozenset({"environ", "environb", "getenv", "expandvars", "expanduser"})
_FEW_OBJECTS = 64  # up to here, each attribute that one lacks has a guard of its own


class Binding(NamedTuple):
    """A place, and what it held when it was found."""

    name: str
    place: Place[Stored]
    value: Stored
    is_cache: bool = False  # a cached_property, which a call may fill harmlessly


def _is_inert(name: str, method: object) -> bool:
    """Whether a special method cannot affect a result: it prints, or ``dataclass`` wrote it."""
    is_generated = "__create_fn__" in getattr(getattr(method, "__code__", None), "co_qualname", "")
    return name in ("__repr__", "__str__") or (is_generated and name != "__init__")


def _keys(mapping: dict[Stored, Stored]) -> tuple[Stored, ...]:
    return tuple(mapping)


def _items(mapping: dict[Stored, Stored]) -> tuple[Stored, ...]:
    return tuple(mapping.items())


@functools.lru_cache(maxsize=1024)
def _has_caches(cls: type) -> bool:
    members = (member for base in cls.__mro__ for member in vars(base).values())
    return any(type(member) is functools.cached_property for member in members)


@functools.lru_cache(maxsize=1024)
def _compiled_attributes(cls: type) -> list[str]:
    """Those that another package's C code keeps, and that no ``__dict__`` shows."""
    kinds = types.GetSetDescriptorType, types.MemberDescriptorType
    bases = [base for base in cls.__mro__ if not is_known_library(module_of(base))]
    members = (
        item for base in bases if "__slots__" not in vars(base) for item in vars(base).items()
    )
    return [name for name, member in members if type(member) in kinds and name[:2] != "__"]


class Reachable:
    """Everything that a function, and any further roots, can read.

    Arrays are copied only ``with_contents``. The places in ``skipped`` are left out, with whatever
    only they lead to.
    """

    def __init__(
        self,
        function: object,
        roots: Iterable[object] = (),
        with_contents: bool = False,
        skipped: Collection[Place[Stored]] = (),
    ) -> None:
        self.bindings: list[Binding] = []
        self.arrays: list[tuple[str, NDArray]] = []
        self.generators: list[tuple[str, Any]] = []
        self.traced: list[Array] = []
        self.iterators: list[str] = []  # reading one changes it, and cannot be taken back
        self._logs: list[tuple[str, list[Stored], int]] = []  # only appended to, with their lengths
        self.is_too_large = False
        self.has_handlers = self.asks_identity = False
        self.seen: dict[int, object] = {}  # all of which existed when it was found
        self.labels: dict[int, str] = {}  # an expression for each, by its id
        self._with_contents = with_contents
        self._skipped: set[Hashable] = {place.identity for place in skipped}
        self._partly_skipped = {id(place.owner) for place in skipped if type(place) is Item}
        self._bound: set[Hashable] = set()
        self._visited: set[int] = set()
        self._packages = {own_package(function)}
        self._is_users: dict[str, bool] = {}
        self._attributes: set[str] = set()
        self._asked_for: set[str] = set()  # by `getattr` or `hasattr`, so they may be absent
        self._reflects = self._is_late = False
        # What a place held when the call began, for one that is found later than that.
        self.earlier: Callable[[Place[Stored]], Stored] = lambda place: place.get()
        self._library_objects = 0
        self._owners: list[tuple[str, Any, set[str]]] = []
        self._pending: list[tuple[str, Any]] = [("f", function)]
        self._pending += [(type(root).__name__.lower(), root) for root in roots]
        self._finish()
        self._is_late = True

    def is_old(self, x: object) -> bool:
        return id(x) in self.seen or x is GLOBAL_GENERATOR  # which any code can reach

    def guards(self, place: Place[Stored]) -> bool:
        """Whether a change to a place would be noticed."""
        if type(place) is Memory:
            return any(owner_of(array) is place.owner for _, array in self.arrays)
        return place.identity in self._bound or Contents(place.owner).identity in self._bound

    def grown_logs(self) -> list[str]:
        """The lists that have become longer, of those whose contents need no guard."""
        return [name for name, log, length in self._logs if len(log) > length]

    def name_of(self, place: Place[Stored]) -> str:
        for name, other, _, _ in self.bindings:
            if other.owner is place.owner and other.key in (place.key, None):
                return name
        return place.key if isinstance(place.key, str) else f"a {type(place.owner).__name__}"

    def add_code(self, code: types.CodeType, namespace: dict[str, Stored]) -> None:
        """Add what some code that is about to run names."""
        if id(code) not in self._visited:
            known = len(self._attributes), self._reflects
            self._visit_code(code, namespace)
            self._finish(names_are_new=known != (len(self._attributes), self._reflects))

    def add_whole(self, instance: object) -> None:
        """Add every attribute of an old object, which code that we do not read has been given."""
        if self.is_old(instance) and not isinstance(instance, type | types.ModuleType):
            self._visit_whole(type(instance).__name__.lower(), instance)
            self._finish(names_are_new=False)

    def add(self, name: str, root: object) -> None:
        self._pending.append((name, root))
        self._finish(names_are_new=False)

    def accept_filled_caches(self) -> None:
        for position, binding in enumerate(self.bindings):
            if binding.is_cache and (value := binding.place.get()) is not MISSING:
                self.bindings[position] = binding._replace(value=value, is_cache=False)
                self._pending.append((binding.name, value))
        self._finish(names_are_new=False)

    def _finish(self, names_are_new: bool = True) -> None:
        # Code found late can name attributes of objects found early, so go on until nothing is new.
        while self._pending or names_are_new:
            names_are_new = False
            while self._pending:
                self._visit(*self._pending.pop())
            for name, owner, followed in self._owners:
                self._follow_attributes(name, owner, followed)

    def _is_user_module(self, name: str | None) -> bool:
        name = name or ""
        if name not in self._is_users:
            named = any(f"{name}.".startswith(f"{package}.") for package in self._packages)
            self._is_users[name] = named or not is_library_module(name)
        return self._is_users[name]

    def _bind(self, name: str, place: Place[Stored], is_cache: bool = False) -> Stored:
        """Note a place, and give its value unless that is known already."""
        self.seen[id(place.owner)] = place.owner
        if (identity := place.identity) in self._bound or identity in self._skipped:
            return MISSING
        self._bound.add(identity)
        self.bindings.append(Binding(name, place, value := self.earlier(place), is_cache))
        return value

    def _follow(self, name: str, place: Place[Stored], by_name: bool = False) -> None:
        self._bind(name, place)
        if place.identity in self._skipped:
            return
        self._reach(name, self.earlier(place), by_name)

    def _reach(self, name: str, found: Stored, by_name: bool) -> None:
        """``by_name`` says that the user's own code names it, which matters to a subclass."""
        self._pending.append((name, found))

    def _note_names(self, code: types.CodeType, names: Names) -> None:
        self._attributes |= names.attributes | names.assigned
        self._reflects |= not REFLECTION.isdisjoint(names.variables | names.attributes)

    def _visit(self, name: str, found: Any) -> None:
        cls = type(found)
        if cls in ATOMS or found is MISSING or id(found) in self._visited:
            return
        self._visited.add(id(found))
        self.seen[id(found)], self.labels[id(found)] = found, name
        if type(traced := overlaid(found)) is Array:
            self.traced.append(traced)
        elif issubclass(cls, np.ndarray):
            self._visit_array(name, found)
        elif issubclass(cls, (*GENERATORS, np.random.SeedSequence)):
            self.generators.append((name, found))
        elif cls is types.FunctionType:
            self._visit_function(found)
        elif cls in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
            parts = found.__self__, getattr(found, "__func__", None)
            self._pending += [("self", part) for part in parts]
        elif issubclass(cls, functools.partial):
            self._pending += [(name, part) for part in (found.func, found.args, found.keywords)]
        elif issubclass(cls, property | functools.cached_property):
            self._pending += [
                (name, getattr(found, part, None)) for part in ("fget", "fset", "func")
            ]
        elif issubclass(cls, types.ModuleType | type):
            module = module_of(found) if isinstance(found, type) else found.__name__
            if self._is_user_module(module) or not is_known_library(module):
                self._owners.append((found.__name__, found, set()))
                self._pending += (
                    [(name, x) for x in found.__mro__] if isinstance(found, type) else []
                )
        elif cls is weakref.ref:
            self._pending.append((name, found()))
        elif issubclass(cls, _DICT_VIEWS) or cls is slice:
            self._pending += [(name, part) for part in gc.get_referents(found)]
        elif cls is contextvars.ContextVar:
            self._follow(name, Variable(found))
        elif issubclass(cls, io.IOBase) or is_iterator(found):
            self.iterators += [name] * is_iterator(found)
        elif (place := hidden_state_of(found)) is not None:
            if self._with_contents or type(place) is not Table:
                self._bind(name, place)
        elif not issubclass(cls, np.dtype):
            self._visit_instance(name, found)

    def _visit_array(self, name: str, array: NDArray) -> None:
        self.arrays.append((name, array))
        owner = owner_of(array)
        self.seen[id(owner)] = owner
        if self._with_contents and Memory(owner).identity not in self._skipped:
            self._bind(name, Memory(array))
        if array.dtype == object:
            self._pending += [(name, item) for item in array.flat]
        if type(array) not in (np.ndarray, np.memmap):
            self._visit_whole(name, array)

    def _visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        places = {name: Attribute(cell, "cell_contents") for name, cell in cells}
        module = str(function.__globals__.get("__name__"))
        if is_library_file(code.co_filename) and not self._is_user_module(module):
            # A library's closure, such as a decorator's wrapper, may hold the user's function.
            for name, place in places.items():
                if is_known_library(module):
                    self._pending.append((name, place.get()))
                else:
                    self._follow(name, place)
            return
        names = self._visit_code(code, function.__globals__)
        for name, place in places.items():
            if self._is_read(name, place, names.variables, names.attributes):
                self._follow(name, place, by_name=True)
        self._bind(f"{function.__name__}.__code__", Code(function))  # reloading replaces these
        for part in ("__defaults__", "__kwdefaults__"):
            self._follow(f"{function.__name__}.{part}", Attribute(function, part))
        if vars(function):
            self._owners.append((function.__name__, function, set()))
        else:
            self._bind(f"the attributes of {function.__name__}", Contents(vars(function)))

    def _visit_code(self, code: types.CodeType, namespace: dict[str, Stored]) -> Names:
        names = names_in(as_written(code))
        namespace = getattr(namespace, "stands_for", namespace)  # see `sourceless`
        self._visited.add(id(code))
        self.seen[id(code)] = code
        if namespace is vars(os) or not _ENVIRONMENT.isdisjoint(names.attributes | names.globals):
            self._pending.append(("os.environ", os.environ))
        if namespace is vars(os):
            return names
        self._note_names(code, names)
        self.has_handlers |= names.has_handlers
        self.asks_identity |= not names.globals.isdisjoint(("id", "hash"))
        if "argv" in names.attributes:
            self._follow("sys.argv", Item(vars(sys), "argv"))
        for name in names.globals:
            import_now(namespace, name)
            if self._is_read(name, Item(namespace, name), names.variables, names.attributes):
                self._follow(name, Item(namespace, name), by_name=True)
        package = (namespace.get("__package__") or "").split(".")
        for name in names.imports:  # which may be relative to any enclosing package
            for depth in range(len(package) + 1):
                module = ".".join([*package[:depth], name]).strip(".")
                self._pending.append((name, sys.modules.get(module)))
        return names

    def _is_read(
        self, name: str, place: Place[Stored], named: Collection[str], attributes: Collection[str]
    ) -> bool:
        if name in named:
            return True
        if not any(appending in attributes for appending in appends_to(name)):
            return False
        if type(log := place.get()) is not list:
            return True
        self.seen[id(log)] = log
        if not self._is_late:
            self._logs.append((name, log, len(log)))
        self._bind(name, place)  # which list it is still matters
        return False

    def _visit_container(
        self, name: str, found: Any, item_name: str = "{}[{!r}]", is_users: bool = True
    ) -> None:
        keys: Iterable[Stored]
        if id(found) in self._partly_skipped or (self._is_late and item_name == "{}.{}"):
            self._bind(name, Reading(found, _keys))
            for key in list(found):
                self._follow(item_name.format(name, key), Item(found, key))
            return
        items = self._bind(name, Contents(found))
        if items is MISSING or ATOMS.issuperset(map(type, items)):
            return
        keys = range(len(items))
        if isinstance(found, dict):
            keys, items = items[: len(found)], items[len(found) :]
            self._pending += [(name, key) for key in keys if type(key) not in ATOMS]
        for key, item in zip(keys, items, strict=False):
            if type(item) not in ATOMS:
                label = item_name.format(name, key if type(key) in ATOMS else ...)
                self._reach(
                    label,
                    item,
                    by_name=is_users and isinstance(found, dict) and not self._library_objects,
                )

    def _visit_instance(self, name: str, found: Any) -> None:
        cls: type = type(found)
        if issubclass(cls, CONTAINERS):
            self._visit_container(name, found)
        elif issubclass(cls, _FIXED_MAPPINGS):
            self._bind(name, Reading(found, _items))
            self._pending += [(f"{name}[{key!r}]", item) for key, item in found.items()]
        elif issubclass(cls, tuple | frozenset):
            self._pending += [
                (f"{name}[{n}]", x) for n, x in enumerate(found) if type(x) not in ATOMS
            ]
        if cls in (*CONTAINERS, tuple):
            return
        state = namespace_of(found) or {}
        wrapped = found.__func__ if cls in (staticmethod, classmethod) else state.get("__wrapped__")
        self._pending.append((name, wrapped))
        if module_of(cls).partition(".")[0] == "functrans":
            options = state.get("_options", {})  # a transform's, which may hold custom rules
            if packages := options.get("packages"):
                self._packages.update(packages)
                self._is_users.clear()
            self._pending.append((name, options))
            return  # a compiled function's cache is no part of what it computes
        self._pending.append((name, cls))
        if issubclass(cls, threading.local):
            self._bind(f"the thread that reads {name}", Reading(found, namespace_of))
        if is_plain_instance(found) and self._is_user_module(module_of(cls)):
            for part in ("__class__", "__dict__") if state else ("__class__",):  # both can be set
                self._bind(f"{name}.{part}", Attribute(found, part))
        if any(self._fills_instances(base) for base in cls.__mro__[:-1]):
            self._library_objects += 1
            self.is_too_large |= self._library_objects > MAX_LIBRARY_OBJECTS
            self._visit_whole(name, found)
            if _compiled_attributes(cls):
                self._owners.append((name, found, set()))
        else:
            self._owners.append((name, found, set()))

    def _fills_instances(self, cls: type) -> bool:
        """Whether it is a library's class, whose methods read attributes by names of their own."""
        is_filling = "__init__" in vars(cls) and cls not in CONTAINERS
        return is_filling and not self._is_user_module(module_of(cls))

    def _visit_whole(self, name: str, found: object, is_users: bool = False) -> None:
        if self.is_too_large:
            return
        if (namespace := namespace_of(found)) is not None:
            self._visit_container(name, namespace, "{}.{}", is_users)
        for slot in slots_of(type(found)):
            self._follow(f"{name}.{slot}", Attribute(found, slot))

    def _follow_attributes(self, label: str, owner: object, followed: set[str]) -> None:
        is_class, is_module = isinstance(owner, type), isinstance(owner, types.ModuleType)
        if isinstance(owner, types.ModuleType):
            import_submodules(owner, self._attributes)
        cls: type = type(owner)
        state = vars(owner) if is_class else namespace_of(owner)
        if "__dict__" in followed:
            return
        caches = set() if is_class or is_module else self._follow_absent(label, owner, followed)
        if self._reflects and not is_class and not is_module and not caches:
            followed.add("__dict__")
            self._visit_whole(label, owner, is_users=True)
            return
        for name in {*(state or ()), *slots_of(cls), *_compiled_attributes(cls)} - followed:
            is_named = name in self._attributes or not self._attributes.isdisjoint(appends_to(name))
            if not (is_named or (not is_module and (self._reflects or name.startswith("__")))):
                continue
            place = Attribute(owner, name) if is_class else attribute_place(owner, name)
            if name.startswith("__") and name.endswith("__"):
                wanted = is_class and callable(place.get()) and not _is_inert(name, place.get())
            else:
                named = self._attributes
                wanted = self._is_read(name, place, named, named)
                wanted |= self._reflects and not is_module
            if wanted:
                followed.add(name)
                if is_module:
                    import_now(vars(owner), name)
                self._follow(f"{label}.{name}", place, by_name=True)
        for name in self._asked_for - followed if is_class or is_module else ():
            if name not in (state or ()):
                followed.add(name)
                self._bind(f"{label}.{name}", attribute_place(owner, name))
        if isinstance(owner, type):  # an attribute that is set later would hide that of a base
            if "__class__" not in followed and self._is_user_module(module_of(owner)):
                followed.add("__class__")
                lacks = SPECIAL_METHODS.difference(vars(owner)).isdisjoint
                self._bind(f"the special methods of {label}", Reading(vars(owner), lacks))
            for name in self._attributes - followed - set(state or ()):
                if class_attribute(owner, name) is not None:
                    followed.add(name)
                    self._bind(f"{label}.{name}", Attribute(owner, name))

    def _follow_absent(self, label: str, owner: object, followed: set[str]) -> set[str]:
        """An attribute that is set later would hide the class's, or change what hasattr says."""
        caches: set[str] = set()
        cls: type = type(owner)
        if (state := namespace_of(owner)) is None:
            return caches
        self.seen[id(state)] = state
        absent = self._attributes - state.keys() - followed
        if len(self._owners) > _FEW_OBJECTS and not _has_caches(cls):
            followed |= absent
            if absent and not self._reflects:
                self._bind(
                    f"the attributes of {label}", Reading(state, frozenset(absent).isdisjoint)
                )
            return caches
        for name in self._attributes - state.keys():
            is_cache = type(class_attribute(type(owner), name)) is functools.cached_property
            caches.update([name] * is_cache)
            if name not in followed and name.isidentifier() and (is_cache or not self._reflects):
                followed.add(name)
                self._bind(f"{label}.{name}", Item(state, name), is_cache)
        return caches
