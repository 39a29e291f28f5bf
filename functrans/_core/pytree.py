"""Pytrees, on optree. Dicts keep their order, and any dataclass is a container."""

import contextlib
import dataclasses
import enum
import functools
import itertools
import numbers
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import optree

from functrans._core.errors import ArgumentError, LimitError
from functrans._core.host import process_lock

TreeDef: TypeAlias = optree.PyTreeSpec
Path: TypeAlias = tuple[Hashable, ...]
IsLeaf: TypeAlias = Callable[[Any], bool] | None

_NAMESPACE = "functrans"
_registering = process_lock()
_leaf_types: set[type] = set()
_registered: set[type] = set()
_dataclasses: set[type] = set()  # but not those that the user has registered

# optree offers this setting only as a context. It covers our namespace alone, and stays open.
_settings = contextlib.ExitStack()
_settings.enter_context(optree.dict_insertion_ordered(True, namespace=_NAMESPACE))


def register(
    cls: type,
    flatten: Callable[[Any], tuple[Iterable[Any], Any]],
    unflatten: Callable[[Any, Any], Any],
) -> None:
    """Make a class a container.

    ``flatten(obj)`` gives ``(children, static)``, where ``static`` is hashable, and
    ``unflatten(static, children)`` builds the object again.
    """
    try:
        optree.register_pytree_node(cls, flatten, unflatten, namespace=_NAMESPACE)
    except ValueError as error:
        raise ArgumentError(
            f"{cls.__name__} is a pytree container already.",
            "Register a class once, before it is first passed to a transform.",
        ) from error
    is_static.cache_clear()
    if not cls.__module__.startswith("functrans."):
        _registered.add(cls)


def is_registered(cls: object) -> bool:
    """Whether only the user's own functions know what an instance of a class holds."""
    return isinstance(cls, type) and cls in _registered


@functools.lru_cache(maxsize=1024)
def is_static(cls: type) -> bool:
    """Whether a dataclass's field of this class is a setting: no number, array or container."""
    if issubclass(cls, str | bytes | enum.Enum | np.dtype):
        return not issubclass(cls, int | float)
    is_data = issubclass(cls, numbers.Number) or hasattr(cls, "shape") or hasattr(cls, "__array__")
    is_container = optree.register_pytree_node.get(cls, namespace=_NAMESPACE) is not None
    return not (is_data or is_container or dataclasses.is_dataclass(cls))


def _holds_statics(value: Any) -> bool:
    cls: type = type(value)
    if cls in (tuple, list, dict):
        return all(map(is_static, map(type, value.values() if cls is dict else value)))
    return is_static(cls)


class Attributes(tuple[str, ...]):
    """The names in a dataclass, with a note of those whose values are static.

    Such values are leaves like any other, and the note takes no part in comparisons. So a saved
    structure, or a tree of axes or tangents, fits whatever stands in their places.
    """

    static: frozenset[str] = frozenset()


def _register_dataclass(cls: type) -> None:
    fields = [field.name for field in dataclasses.fields(cls)]

    def flatten(instance: object) -> tuple[list[Any], tuple[str, ...], tuple[str, ...]]:
        # Attributes set by __post_init__ are state too.
        candidates = dict.fromkeys([*fields, *getattr(instance, "__dict__", ())])
        names = tuple(name for name in candidates if hasattr(instance, name))
        values = [getattr(instance, name) for name in names]
        if not any(flags := list(map(_holds_statics, values))):
            return values, names, names
        noted = Attributes(names)
        noted.static = frozenset(itertools.compress(names, flags))
        return values, noted, names

    def unflatten(names: Any, children: Iterable[Any]) -> Any:
        # __init__ is skipped: it may validate or convert what are now traced values.
        instance: Any = object.__new__(cls)
        for name, child in zip(names, children, strict=True):
            object.__setattr__(instance, name, child)
        return instance

    with _registering:
        if optree.register_pytree_node.get(cls, namespace=_NAMESPACE) is None:
            optree.register_pytree_node(
                cls, flatten, unflatten, path_entry_type=optree.GetAttrEntry, namespace=_NAMESPACE
            )
            _dataclasses.add(cls)


class Record(NamedTuple):
    """A dataclass within a pytree, with the positions of its leaves and of each attribute's."""

    cls: type
    structure: TreeDef
    span: range
    spans: dict[str, range]

    def given_names(self) -> set[str]:
        """The attributes that ``__init__`` takes."""
        return {field.name for field in dataclasses.fields(self.cls) if field.init} & {*self.spans}


def records(structure: TreeDef, start: int = 0) -> list[Record]:
    """The dataclasses in a structure whose first leaf is at ``start``, each after those in it."""
    found, pending = [], [(structure, start)] if _dataclasses else []
    while pending:
        node, first = pending.pop()
        children = node.children()
        starts = list(itertools.accumulate((x.num_leaves for x in children), initial=first))
        pending += [pair for pair in zip(children, starts, strict=False) if not pair[0].is_leaf()]
        if node.type is not None and node.type in _dataclasses:
            ranges = itertools.starmap(range, itertools.pairwise(starts))
            spans = dict(zip(node.entries(), ranges, strict=True))
            found.append(Record(node.type, node, range(first, starts[-1]), spans))
    return found[::-1]


def _static_leaves(structure: TreeDef) -> list[bool]:
    def join(cls: type, names: Any, children: Iterable[list[bool]]) -> list[bool]:
        if type(names) is Attributes:
            pairs = zip(names, children, strict=True)
            return [flag or name in names.static for name, flags in pairs for flag in flags]
        return list(itertools.chain.from_iterable(children))

    return structure.walk([[False]] * structure.num_leaves, join)


def unflattener(cls: type) -> Any:
    """How to build an instance of a dataclass or a registered class. None for any other."""
    if dataclasses.is_dataclass(cls):
        _register_dataclass(cls)
    entry = optree.register_pytree_node.get(cls, namespace=_NAMESPACE)
    return entry.unflatten_func if entry and entry.kind == optree.PyTreeKind.CUSTOM else None


def flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeDef]:
    """The leaves of a pytree, in order, and its structure.

    Anything for which ``is_leaf`` is true counts as a leaf, even a container or None.
    """
    while True:
        try:
            found, structure = optree.tree_flatten(tree, is_leaf, namespace=_NAMESPACE)
        except RecursionError as error:
            if "flatten" not in str(error):  # Python's own stack ran out, and not optree's
                raise
            raise LimitError(
                "a pytree contains itself, or is nested deeper than the limit of "
                f"{optree.MAX_RECURSION_DEPTH} containers.",
                "Remove the reference back to a parent, or keep a long chain in one flat list.",
            ) from None
        if _leaf_types.issuperset(map(type, found)):
            return found, structure
        # What `is_leaf` chose may be a container, and must not be remembered as a leaf's type.
        others = found if is_leaf is None else itertools.filterfalse(is_leaf, found)
        if not (unknown := set(map(type, others)) - _leaf_types):
            return found, structure
        for cls in unknown:
            if dataclasses.is_dataclass(cls):
                _register_dataclass(cls)
            else:
                _leaf_types.add(cls)


def tuple_of(children: Iterable[TreeDef]) -> TreeDef:
    return optree.treespec_tuple(list(children), namespace=_NAMESPACE)


def unflatten(structure: TreeDef, leaves: Iterable[object]) -> Any:
    """The pytree with this structure and these leaves."""
    return structure.unflatten(leaves)


def leaves(tree: object, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves of a pytree, in order."""
    return flatten(tree, is_leaf)[0]


def leaves_like(structure: TreeDef, tree: Any, what: str) -> list[Any]:
    """The parts of ``tree`` that lie where ``structure`` has leaves. Dicts are matched by key."""
    try:
        return list(structure.flatten_up_to(tree))
    except ValueError as error:
        raise ArgumentError(
            f"the structure of {what} is {brief(flatten(tree)[1])}, "
            f"where {brief(structure)} was expected.",
            "Use the same containers, of the same lengths and with the same keys.",
        ) from error


def reordered(tree: Any, structure: TreeDef) -> Any:
    """The tree with its dicts in the structure's order, if only that sets the two apart."""
    try:
        rebuilt = structure.unflatten(structure.flatten_up_to(tree))
    except ValueError:
        return tree
    # optree also matches a dict with an OrderedDict, whose order is a part of its value.
    ours, theirs = (sorted(map(repr, classes_and_statics(flatten(x)[1]))) for x in (tree, rebuilt))
    return rebuilt if ours == theirs else tree


def map_leaves(
    function: Callable[..., object], tree: object, *rest: object, is_leaf: IsLeaf = None
) -> Any:
    """Apply a function to the corresponding leaves of pytrees that have one structure."""
    found, structure = flatten(tree, is_leaf)
    others = [leaves_like(structure, other, "a later tree") for other in rest]
    return structure.unflatten(map(function, found, *others))


def flatten_with_path(
    tree: object, is_leaf: IsLeaf = None
) -> tuple[list[tuple[Path, Any]], TreeDef]:
    """Like ``flatten``, with a pair ``(path, leaf)`` for each leaf.

    A path is a tuple of the keys, indices and attribute names that lead to the leaf.
    """
    found, structure = flatten(tree, is_leaf)
    return list(zip(paths_of(structure), found, strict=True)), structure


def leaves_with_path(tree: object, is_leaf: IsLeaf = None) -> list[tuple[Path, Any]]:
    """A pair ``(path, leaf)`` for each leaf, in order."""
    return flatten_with_path(tree, is_leaf)[0]


def map_with_path(
    function: Callable[..., object], tree: object, *rest: object, is_leaf: IsLeaf = None
) -> Any:
    """Like ``map``, with each leaf's path as the function's first argument."""
    paths = iter(paths_of(flatten(tree, is_leaf)[1]))
    return map_leaves(lambda *found: function(next(paths), *found), tree, *rest, is_leaf=is_leaf)


def paths_of(structure: TreeDef) -> list[Path]:
    def key(step: optree.PyTreeEntry) -> Hashable:
        return step.field if isinstance(step, optree.NamedTupleEntry) else step.entry

    return [tuple(map(key, accessor)) for accessor in structure.accessors()]


def per_leaf(prefix: Any, structure: TreeDef, what: str) -> list[Any]:
    """One entry of ``prefix`` for each leaf of ``structure``. In a prefix, None is a leaf.

    The static fields of a dataclass get None, whatever the prefix says.
    """
    entries: list[Any] = []
    pending = [(prefix, structure)]
    try:
        while pending:
            outline, part = pending.pop()
            if outline is None or flatten(outline)[1].is_leaf():
                entries += [outline] * part.num_leaves
            elif (top := part.one_level()) is None:
                raise ValueError("a container stands where there is a leaf")
            else:
                pending += [*zip(top.flatten_up_to(outline), part.children(), strict=True)][::-1]
    except ValueError as error:
        raise ArgumentError(
            f"{what} is {brief(prefix)}, which does not fit the structure {brief(structure)}.",
            "Give one integer or None for everything, or one for each item of a container.",
        ) from error
    if not _dataclasses:
        return entries
    return [None if skip else x for x, skip in zip(entries, _static_leaves(structure), strict=True)]


def brief(tree: object) -> str:
    """A pytree or a structure as an error shows it, however many leaves it has."""
    text = repr(tree)
    return text if len(text) <= 400 else f"{text[:200]} ... {text[-200:]}"


def classes_and_statics(structure: TreeDef) -> list[Any]:
    """The class and the static data of each container that is not a plain tuple, list or dict."""
    found: list[Any] = []

    def note(cls: type, static: object, children: object) -> None:
        if cls not in (tuple, list, dict, type(None)):
            found.extend((cls, static))

    structure.walk([None] * structure.num_leaves, note)
    return found


def argument_name(structure: TreeDef, position: int) -> str:
    """An expression for one leaf of ``(args, kwargs)``."""
    groups = zip(structure.children(), ("args", "kwargs"), strict=True)
    return [name for group, root in groups for name in leaf_names(group, root)][position]


def leaf_names(structure: TreeDef, root: str) -> list[str]:
    """An expression for each leaf, such as ``args[0]['w']``."""
    return [accessor.codify(root) for accessor in structure.accessors()]
