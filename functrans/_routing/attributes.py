"""Attributes in routed code. Those that run Python code, as properties do, are followed."""

import functools
import types
from typing import Any

import numpy as np

from functrans._array.array import Array
from functrans._array.overlays import OVERLAYS, overlaid
from functrans._routing import implicit, writes
from functrans._routing.following import has_python_methods, python_method
from functrans._routing.operators import augmented
from functrans._routing.router import call_now
from functrans._state.journal import current_journal
from functrans._state.objects import may_hold_traced
from functrans._state.places import ATOMS, CONTAINERS, MISSING, class_attribute, namespace_of

_ALWAYS_PLAIN = ATOMS | {*CONTAINERS, tuple, type, Array, types.ModuleType, types.FunctionType}
_REMEMBERED = 2048  # classes, which are kept alive meanwhile

# The classes none of whose attributes run code. Routed code tests this without calling a hook.
PLAIN_OWNERS: set[type] = set(_ALWAYS_PLAIN)
HOLDERS = PLAIN_OWNERS - {Array}  # whose attributes can be read twice at no cost
_plain_targets: set[type] = set()  # those of them that have no `__setattr__` either
_computed: dict[type, frozenset[str] | None] = {}


def _is_computed(member: object) -> bool:
    return type(member) in (property, functools.cached_property) or any(
        python_method(type(member), name) for name in ("__get__", "__set__")
    )


def _computed_names(cls: type) -> frozenset[str] | None:
    """The attributes of a class that run code. None stands for all, if it has hooks for them."""
    if len(_computed) > _REMEMBERED:
        _computed.clear()
        _plain_targets.clear()
        PLAIN_OWNERS.intersection_update(_ALWAYS_PLAIN)
        HOLDERS.intersection_update(_ALWAYS_PLAIN)
    implicit.meet(cls)
    names: frozenset[str] | None = frozenset()
    if any(python_method(cls, f"__{x}__") for x in ("getattr", "getattribute")):
        names = None
    elif has_python_methods(cls):
        members = ((name, x) for base in cls.__mro__ for name, x in vars(base).items())
        names = frozenset(name for name, member in members if _is_computed(member))
    if names == frozenset() and not issubclass(cls, np.ndarray | super):
        PLAIN_OWNERS.add(cls)
        HOLDERS.add(cls)
    _computed[cls] = names
    return names


def _runs_code(cls: type, name: str) -> bool:
    names = _computed[cls] if cls in _computed else _computed_names(cls)
    return names is None or name in names


def _described(member: Any, instance: object, name: str) -> Any:
    """The value of a class's member for an instance, or MISSING if that runs no code."""
    namespace = namespace_of(instance)
    if isinstance(member, property) and type(member).__get__ is property.__get__ and member.fget:
        return call_now(member.fget, instance)
    is_shadowed = (
        namespace is not None and name in namespace and not hasattr(type(member), "__set__")
    )
    if is_shadowed:
        return MISSING
    if type(member) is functools.cached_property and namespace is not None:
        value = call_now(member.func, instance)
        # Filling the cache with a constant is no change that anyone could tell.
        if may_hold_traced([value]) and (journal := current_journal.get()) is not None:
            journal.note_attribute(instance, name)
        return namespace.setdefault(name, value)
    getter = python_method(type(member), "__get__")
    return MISSING if getter is None else call_now(getter, member, instance, type(instance))


def get_attribute(instance: Any, name: str) -> Any:
    cls: Any = type(instance)
    try:
        if (hook := python_method(cls, "__getattribute__")) is not None:
            return call_now(hook, instance, name)
        found = _described(class_attribute(cls, name), instance, name)
        return cls.__getattribute__(instance, name) if found is MISSING else found
    except AttributeError:
        if (fallback := class_attribute(cls, "__getattr__")) is None:
            raise
    return call_now(fallback.__get__(instance), name)


def _inherited(parent: Any, name: str) -> Any:
    bases = parent.__self_class__.__mro__
    for base in bases[bases.index(parent.__thisclass__) + 1 :]:
        if name in vars(base):
            if type(found := vars(base)[name]) is property and found.fget:
                return call_now(found.fget, parent.__self__)
            break
    return getattr(parent, name)


def _override(cls: type, name: str) -> Any:
    """A class's own ``__setattr__`` or ``__delattr__``, which may be ``dict.__setitem__``."""
    found = class_attribute(cls, name)
    is_borrowed = type(found) is types.WrapperDescriptorType and found.__name__ != name
    return found if is_borrowed else python_method(cls, name)


def set_attribute(instance: Any, name: str, value: object) -> None:
    cls = type(instance)
    member = class_attribute(cls, name)
    if (hook := _override(cls, "__setattr__")) is not None:
        call_now(hook, instance, name, value)
    elif isinstance(member, property) and type(member).__set__ is property.__set__ and member.fset:
        call_now(member.fset, instance, value)
    elif (setter := python_method(type(member), "__set__")) is not None:
        call_now(setter, member, instance, value)
    elif issubclass(cls, np.ndarray) and name in ("real", "imag", "flat"):
        setattr(writes.target(instance, overlaid(value)), name, overlaid(value))
    else:
        setattr(_noted(instance, name), name, value)


def _noted(instance: Any, name: str) -> Any:
    if type(instance) is not Array and (journal := current_journal.get()) is not None:
        journal.note_attribute(instance, name)
    return instance


class _Attributes:
    """Stands for ``a`` in ``a.name``, so that the user's own frame still does the access."""

    __slots__ = ("_instance",)

    def __init__(self, instance: object) -> None:
        object.__setattr__(self, "_instance", instance)

    def __getattribute__(self, name: str) -> Any:
        instance = object.__getattribute__(self, "_instance")
        return (_inherited if type(instance) is super else get_attribute)(instance, name)

    def __setattr__(self, name: str, value: object) -> None:
        set_attribute(object.__getattribute__(self, "_instance"), name, value)

    def __delattr__(self, name: str) -> None:
        instance = object.__getattribute__(self, "_instance")
        member = class_attribute(type(instance), name)
        if (hook := _override(type(instance), "__delattr__")) is not None:
            call_now(hook, instance, name)
        elif type(member) is property and member.fdel is not None:
            call_now(member.fdel, instance)
        else:
            delattr(_noted(instance, name), name)


def owner(target: Any, name: str) -> Any:
    """What to read an attribute of in place of an object."""
    cls = type(target)
    if cls in PLAIN_OWNERS:
        return target
    if cls is np.ndarray or cls is np.memmap:
        return overlaid(target) if OVERLAYS else target
    if cls is super:
        return _Attributes(target) if isinstance(target.__self__, target.__thisclass__) else target
    return _Attributes(target) if _runs_code(cls, name) else target


def assigned(target: Any, name: str) -> Any:
    """What to set or delete an attribute of in place of an object."""
    cls = type(target)
    if cls not in _plain_targets:
        if (
            _runs_code(cls, name)
            or _override(cls, "__setattr__")
            or _override(cls, "__delattr__")
            or issubclass(cls, np.ndarray)
        ):
            return _Attributes(target)
        _plain_targets.update([cls] if cls in PLAIN_OWNERS else ())
    journal = current_journal.get()
    if journal is not None and name not in journal.names.get(id(target), ()) and cls is not Array:
        journal.note_attribute(target, name)
    return target


def read_attribute(target: object, name: str) -> tuple[object, str, object]:
    """The first half of ``a.name += value``, which Python does before it works out the value."""
    return (
        target,
        name,
        getattr(target if type(target) in PLAIN_OWNERS else owner(target, name), name),
    )


def update_attribute(read: tuple[object, str, object], operator: str, value: object) -> None:
    target, name, old = read
    new = augmented(operator, old, value)
    setattr(assigned(target, name), name, new)
