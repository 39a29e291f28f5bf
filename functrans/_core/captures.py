"""Finds the Python state that a function can reach by name: what a graph of it would freeze.

The walk follows the closure cells, globals and attributes that user code names, and the contents
of containers. It stops at library modules, classes and functions.
"""

import collections
import dis
import functools
import random
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from functrans._core.source import is_library_file, is_library_module, module_of, own_package
from functrans._core.spec import NDArray

MISSING: Any = object()
CONTAINERS = (list, dict, set, collections.deque, bytearray)

_ATOMS = frozenset(
    {int, float, complex, bool, str, bytes, type(None), range, slice, np.ufunc, types.CodeType}
)
_GENERATORS = (
    np.random.Generator,
    np.random.RandomState,
    np.random.BitGenerator,
    np.random.SeedSequence,
    random.Random,
)
_REFLECTION = frozenset({"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"})
_ATTRIBUTE_LOADS = ("LOAD_METHOD", "LOAD_ATTR")
_APPENDERS = frozenset({"append", "appendleft", "extend", "add"})


class Slot(NamedTuple):
    """A name that can be rebound, and what it was bound to."""

    name: str
    get: functools.partial[Any]
    set: Callable[[Any], None]
    value: Any


class _Names(NamedTuple):
    variables: frozenset[str]
    attributes: frozenset[str]
    imports: frozenset[str]


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> _Names:
    variables, attributes, imports = set[str](), set[str](), set[str]()
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        name, kind = step.argval, step.opname
        if not isinstance(name, str):
            continue
        # A log that is only ever appended to cannot influence a result.
        method = following and following.opname in _ATTRIBUTE_LOADS and following.argval
        if method in _APPENDERS and kind in ("LOAD_DEREF", "LOAD_GLOBAL", "LOAD_ATTR"):
            attributes.add(f"{name}.{method}")
            continue
        if kind == "STORE_ATTR" and code.co_name == "__init__":
            continue  # it fills a new object, and says nothing of what is read from an old one
        if kind.endswith(("_GLOBAL", "_DEREF", "_NAME")):
            (imports if kind == "IMPORT_NAME" else variables).add(name)
        elif kind.endswith(("_ATTR", "_METHOD")) or kind in ("LOAD_CONST", "IMPORT_FROM"):
            attributes.add(name)  # a string may be meant for getattr
    for nested in code.co_consts:
        if isinstance(nested, types.CodeType):
            inner = _names_in(nested)
            variables |= inner.variables
            attributes |= inner.attributes
            imports |= inner.imports
    attributes |= {name.partition(".")[2] for name in attributes if "." in name}
    if "globals" in variables:
        variables |= attributes
    return _Names(frozenset(variables), frozenset(attributes), frozenset(imports))


@functools.lru_cache(maxsize=4096)
def _appends_to(name: str) -> list[str]:
    return [f"{name}.{appender}" for appender in _APPENDERS]


def _is_inert(name: str, method: Any) -> bool:
    """Whether a special method cannot affect a result: it prints, or ``dataclass`` wrote it."""
    is_generated = "__create_fn__" in getattr(getattr(method, "__code__", None), "co_qualname", "")
    return name in ("__repr__", "__str__") or (is_generated and name != "__init__")


def _cell_value(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _store(namespace: Any, name: str, value: Any) -> None:
    if value is MISSING:
        namespace.pop(name, None)
    else:
        namespace[name] = value


def _assign(owner: Any, name: str, value: Any) -> None:
    base: Any = type if isinstance(owner, type) else object
    if value is MISSING:
        base.__delattr__(owner, name)
    else:
        base.__setattr__(owner, name, value)


class Captures:
    """Everything that a function, and any further roots, can reach."""

    def __init__(self, function: Callable[..., Any], roots: Iterable[Any] = ()) -> None:
        self.slots: list[Slot] = []
        self.containers: list[tuple[str, Any]] = []
        self.arrays: list[tuple[str, NDArray]] = []
        self.generators: list[tuple[str, Any]] = []
        self.traced: list[Any] = []
        self.has_unfilled_caches = False  # a cached_property, which a call may fill harmlessly
        self._packages = {own_package(function)}
        self._is_users: dict[str, bool] = {}
        self._attributes: set[str] = set()
        self._reflects = False
        self._owners: list[tuple[str, Any, set[str]]] = []
        self._seen: dict[int, Any] = {}
        self._pending: list[tuple[str, Any]] = [("f", function)]
        self._pending += [(type(root).__name__.lower(), root) for root in roots]
        # Code found late can name attributes of objects found early, so go on until nothing is new.
        while self._pending:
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

    def _add_slot(
        self, name: str, get: functools.partial[Any], store: Callable[[Any], None]
    ) -> None:
        self.slots.append(Slot(name, get, store, get()))
        self._pending.append((name, self.slots[-1].value))

    def _add_entry(self, label: str, namespace: Any, name: str) -> None:
        get = functools.partial(type(namespace).get, namespace, name, MISSING)
        self._add_slot(label, get, functools.partial(_store, namespace, name))

    def _visit(self, name: str, found: Any) -> None:
        cls = type(found)
        if cls in _ATOMS or found is MISSING or id(found) in self._seen:
            return
        self._seen[id(found)] = found
        if cls.__name__ == "Array" and cls.__module__ == "functrans":
            self.traced.append(found)
        elif isinstance(found, np.ndarray):
            self.arrays.append((name, found))
            if found.dtype == object:
                self._pending += [(name, item) for item in found.flat]
            self._visit_library_state(name, found)
        elif isinstance(found, _GENERATORS):
            self.generators.append((name, found))
        elif cls is types.FunctionType:
            self._visit_function(found)
        elif isinstance(found, types.MethodType | types.BuiltinMethodType):
            parts = found.__self__, getattr(found, "__func__", None)
            self._pending += [("self", part) for part in parts]
        elif isinstance(found, functools.partial):
            self._pending += [(name, part) for part in (found.func, found.args, found.keywords)]
        elif isinstance(found, property | functools.cached_property):
            self._pending += [
                (name, getattr(found, part, None)) for part in ("fget", "fset", "func")
            ]
        elif isinstance(found, types.ModuleType | type):
            module = module_of(found) if isinstance(found, type) else found.__name__
            if self._is_user_module(module):
                self._owners.append((found.__name__, found, set()))
                self._pending += [(name, base) for base in getattr(found, "__bases__", ())]
        elif not isinstance(found, np.generic | np.dtype):
            self._visit_instance(name, found)

    def _visit_function(self, function: types.FunctionType) -> None:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if is_library_file(code.co_filename) and not self._is_user_module(
            function.__globals__.get("__name__")
        ):
            # A library's closure, such as a decorator's wrapper, may hold the user's function.
            self._pending += [(name, _cell_value(cell)) for name, cell in cells.items()]
            return
        names = _names_in(code)
        self._attributes |= names.attributes
        self._reflects |= not _REFLECTION.isdisjoint(names.variables | names.attributes)
        for name, cell in cells.items():
            if self._is_read(name, _cell_value(cell), names.variables, names.attributes):
                store = functools.partial(_assign, cell, "cell_contents")
                self._add_slot(name, functools.partial(_cell_value, cell), store)
        appended = {name.partition(".")[0] for name in names.attributes if "." in name}
        for name in (names.variables | appended) - {*cells, *code.co_cellvars}:
            value = function.__globals__.get(name, MISSING)
            if self._is_read(name, value, names.variables, names.attributes):
                self._add_entry(name, function.__globals__, name)
        package = (function.__globals__.get("__package__") or "").split(".")
        for name in names.imports:  # which may be relative to any enclosing package
            for depth in range(len(package) + 1):
                module = ".".join([*package[:depth], name]).strip(".")
                self._pending.append((name, sys.modules.get(module)))
        for part in ("__code__", "__defaults__", "__kwdefaults__"):  # reloading replaces them
            self._add_attribute(f"{function.__name__}.{part}", function, part, is_slot=True)
        if vars(function):
            self._owners.append((function.__name__, function, set()))

    @staticmethod
    def _is_read(name: str, value: Any, named: Any, attributes: Any) -> bool:
        if name in named:
            return True
        return type(value) not in CONTAINERS and not attributes.isdisjoint(_appends_to(name))

    def _visit_instance(self, name: str, found: Any) -> None:
        if isinstance(found, CONTAINERS):
            self.containers.append((name, found))
        if isinstance(found, dict | types.MappingProxyType):
            items: Iterable[tuple[Any, Any]] = found.items()
        else:
            items = enumerate(found) if isinstance(found, (*CONTAINERS, tuple, frozenset)) else ()
        self._pending += [(f"{name}[{k!r}]", item) for k, item in items if type(item) not in _ATOMS]
        if type(found) in (*CONTAINERS, tuple):
            return
        state = getattr(found, "__dict__", {})
        self._pending.append((name, state.get("__wrapped__", getattr(found, "__func__", None))))
        if module_of(type(found)).partition(".")[0] == "functrans":
            options = state.get("_options", {})  # a transform's, which may hold custom rules
            if packages := options.get("packages"):
                self._packages.update(packages)
                self._is_users.clear()
            self._pending.append((name, options))
            return  # a compiled function's cache is no part of what it computes
        self._owners.append((name, found, set()))
        self._pending.append((name, type(found)))
        if not self._is_user_module(module_of(type(found))):
            self._visit_library_state(name, found)

    def _visit_library_state(self, label: str, found: Any) -> None:
        """A library object, such as a sparse matrix, reads its arrays by names of its own."""
        for name, value in getattr(found, "__dict__", {}).items():
            if isinstance(value, (np.ndarray, np.generic, *_GENERATORS)):
                self._add_attribute(f"{label}.{name}", found, name, is_slot=False)
        if isinstance(generator := getattr(type(found), "random_state", None), property):
            self._pending.append((label, generator.__get__(found)))  # a distribution of SciPy's

    def _follow_attributes(self, label: str, owner: Any, followed: set[str]) -> None:
        state = getattr(owner, "__dict__", {})
        slots = [
            name
            for cls in type(owner).__mro__
            if "__slots__" in vars(cls)
            for name, member in vars(cls).items()
            if type(member) is types.MemberDescriptorType
        ]
        present = {*state, *slots}
        is_class = isinstance(owner, type)
        for name in present - followed:
            is_special = name.startswith("__") and name.endswith("__")
            if is_special:
                wanted = is_class and callable(state.get(name)) and not _is_inert(name, state[name])
            else:
                named = self._attributes
                wanted = self._is_read(name, state.get(name), named, named)
                wanted |= self._reflects and not isinstance(owner, types.ModuleType)
            if wanted:
                followed.add(name)
                self._add_attribute(f"{label}.{name}", owner, name, name in slots)
        if (
            hasattr(owner, "__dict__")
            and not is_class
            and self._is_user_module(module_of(type(owner)))
        ):
            # An attribute that is set later would hide the class's, or change what hasattr says.
            for name in self._attributes - present - followed:
                followed.add(name)
                if isinstance(getattr(type(owner), name, None), functools.cached_property):
                    self.has_unfilled_caches = True
                elif name.isidentifier():
                    self._add_entry(f"{label}.{name}", state, name)

    def _add_attribute(self, label: str, owner: Any, name: str, is_slot: bool) -> None:
        source = owner if is_slot else vars(owner)
        get = functools.partial(getattr if is_slot else type(source).get, source, name, MISSING)
        if isinstance(owner, types.ModuleType):
            self._add_entry(label, vars(owner), name)
        else:
            self._add_slot(label, get, functools.partial(_assign, owner, name))


def generator_state(generator: Any) -> Any:
    """A value that compares unequal after any draw."""
    if isinstance(generator, random.SystemRandom):
        return object()  # it has no state to show that it was left alone
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return _comparable(generator.get_state(legacy=False))
    if isinstance(generator, np.random.SeedSequence):
        return generator.n_children_spawned
    bits = getattr(generator, "bit_generator", generator)
    return _comparable(bits.state), getattr(bits.seed_seq, "n_children_spawned", None)


def _comparable(state: Any) -> Any:
    if isinstance(state, dict):
        return tuple(map(_comparable, state.values()))
    return state.tobytes() if isinstance(state, np.ndarray) else state
