"""Subscripts in routed code."""

import collections
from operator import getitem
from typing import Any, cast

import numpy as np

from functrans._array.array import Array, shown
from functrans._array.operands import arrays_in, as_array, has_array, is_constant
from functrans._array.overlays import OVERLAYS, overlaid, overlaid_within
from functrans._array.registry import call_operator
from functrans._array.windows import varies
from functrans._core.dispatch import BODIES
from functrans._core.source import module_of
from functrans._core.spec import NDArray
from functrans._routing import writes
from functrans._routing.following import python_method
from functrans._routing.operators import augmented
from functrans._routing.router import call_now
from functrans._routing.table import SUBSCRIPTED
from functrans._state.journal import HEEDED, current_journal, overlay_for
from functrans._state.places import ATOMS

SEQUENCES = frozenset({list, tuple, np.ndarray})
_NEED_NOTHING = frozenset({list, tuple, dict, str, range})


def _is_plain(key: Any) -> bool:
    if type(key) is slice:
        return ATOMS.issuperset(map(type, (key.start, key.stop, key.step)))
    return type(key) in ATOMS or (type(key) is tuple and all(map(_is_plain, key)))


def _of_ndarray(array: NDArray, key: Any) -> Any:
    if OVERLAYS and type(traced := overlaid(array)) is Array:
        return traced[overlaid_within(key)]
    key = overlaid_within(key)
    if _is_plain(key) or not has_array(key) or is_constant(key):
        return array[key]
    if array.dtype.kind not in "biufc":  # only Python's own indices can pick strings or objects
        return array[tuple(map(_decided, key)) if type(key) is tuple else _decided(key)]
    if any(x.shape for x in arrays_in(key)) or _gives_scalar(array, key):
        return as_array(array)[key]
    if array.flags.writeable and (overlay := overlay_for(array)):
        return overlay.view(array)[key]  # a view, which sees later writes and can be written to
    picked = as_array(array)[key]
    if isinstance(picked, np.ndarray):
        picked.setflags(write=False)  # NumPy's would be a view, which this cannot be
    return picked


def _gives_scalar(array: NDArray, key: Any) -> bool:
    parts = key if type(key) is tuple else (key,)
    return len(parts) == array.ndim and all(
        type(x) is Array or hasattr(x, "__index__") for x in parts
    )


def _decided(key: Any) -> Any:
    """A key with no traced value in it. Hashing one raises if that cannot be had."""
    if type(key) is tuple:
        return tuple(map(_decided, key))
    if type(key) is not Array:
        return key
    if not isinstance(key, np.ndarray):
        hash(key)
    return key if (value := shown(key)) is None else value


def _is_row_of_pandas(cls: type, key: object) -> bool:
    first = key[0] if type(key) is tuple and key else key
    return module_of(cls).startswith("pandas") and varies(first) and not cast(Array, first).shape


def get_item(target: Any, key: Any) -> Any:
    cls = type(target)
    if cls in _NEED_NOTHING:
        if (
            type(key) is Array
            and (cls is list or cls is tuple or (cls is dict and {int} == set(map(type, target))))
            and varies(key)
            and (journal := current_journal.get())
            and journal.stager
        ):
            journal.hear_opaque_call(None, None, [target])  # all of its items are read
            return journal.stager.item_at(target, key)
        if HEEDED and id(target) in HEEDED and (journal := current_journal.get()) is not None:
            journal.hear_item(target, key := _decided(key))
        return target[key]
    if cls is np.ndarray:
        return target[key] if type(key) is int and not OVERLAYS else _of_ndarray(target, key)
    if cls is Array:
        return call_operator(getitem, target, overlaid_within(key) if OVERLAYS else key)
    if cls is np.flatiter:
        return overlaid(target.base).flat[overlaid_within(key)]
    if cls in SUBSCRIPTED and has_array(key := overlaid_within(key)):
        return SUBSCRIPTED[cls][key]
    if (
        BODIES
        and _is_row_of_pandas(cls, key)
        and (journal := current_journal.get())
        and journal.stager
    ):
        return journal.stager.item_at(target, key)
    if (method := python_method(cls, "__getitem__")) is not None:
        return call_now(method, target, key)
    if issubclass(cls, dict) and key not in target:
        if (method := python_method(cls, "__missing__")) is not None:
            return call_now(method, target, key)
        if issubclass(cls, collections.defaultdict) and target.default_factory is not None:
            made = call_now(target.default_factory)
            if (
                target.default_factory is list
                and (journal := current_journal.get())
                and journal.stager
            ):
                made = journal.stager.list_made(made, repr(_decided(key)))
            set_item(made, target, key)
    return overlaid(target)[overlaid_within(key)]


def set_item(value: Any, target: Any, key: Any) -> None:
    if (cls := type(target)) is Array:
        target[overlaid_within(key) if OVERLAYS else key] = value
        return
    journal = current_journal.get()
    if cls is list:
        if type(key) is Array and varies(key) and journal and journal.stager:
            journal.stager.hear_store(target, value)
        if journal is not None and id(target) not in journal.covered:
            journal.note_contents(target)
        target[key] = overlaid(value) if type(key) is slice else value
    elif cls is dict:
        key = key if type(key) in ATOMS else _decided(key)
        if journal is not None:
            journal.note_item(target, key)
        target[key] = value
    else:
        _set_other_item(value, target, key)


def stored(target: Any) -> Any:
    """One of the ``SEQUENCES``, into which a formula is about to put plain values."""
    journal = current_journal.get()
    if journal is None or (id(target) in journal.covered and getattr(target, "base", None) is None):
        return target
    return writes.target(target)


def _set_other_item(value: Any, target: Any, key: Any) -> None:
    cls = type(target)
    if (method := python_method(cls, "__setitem__")) is not None:
        call_now(method, target, key, value)
    elif issubclass(cls, np.ndarray | np.flatiter):
        is_flat, key = cls is np.flatiter, overlaid_within(key)
        array = target.base if is_flat else target
        value = value if array.dtype == object else overlaid_within(value)
        written = writes.target(array, key, value)
        (written.flat if is_flat else written)[key] = value
    elif hasattr(cls, "__setitem__"):
        call_now(target.__setitem__, _decided(key) if issubclass(cls, dict) else key, value)
    else:
        target[key] = value  # raises Python's own error


def _delete_item(target: Any, key: Any) -> None:
    if hasattr(type(target), "__delitem__"):
        call_now(target.__delitem__, key)
    else:
        del target[key]  # raises Python's own error


class Items:
    """Stands for ``a`` where ``a[key]`` is deleted, or is one of several targets."""

    __slots__ = ("_target",)

    def __init__(self, target: object) -> None:
        self._target = target

    def __setitem__(self, key: object, value: object) -> None:
        set_item(value, self._target, key)

    def __delitem__(self, key: object) -> None:
        _delete_item(self._target, key)


def read_item(target: object, key: object) -> tuple[object, object, object]:
    """The first half of ``a[key] += value``, which Python does before it works out the value."""
    return target, key, get_item(target, key)


def update_item(read: tuple[object, object, object], name: str, value: object) -> None:
    target, key, old = read
    set_item(augmented(name, old, value), target, key)
