"""Pytrees, on optree. Dicts keep their order, and any dataclass is a container."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import optree

from functrans._core.errors import ArgumentError, LimitError
from functrans._core.isolation import process_lock

TreeDef: TypeAlias = optree.PyTreeSpec

_NAMESPACE = "functrans"
_registering = process_lock()
_leaf_types: set[type] = set()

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


def _register_dataclass(cls: type) -> None:
    fields = [field.name for field in dataclasses.fields(cls)]

    def flatten(instance: Any) -> tuple[list[Any], tuple[str, ...], tuple[str, ...]]:
        # Attributes set by __post_init__ are state too.
        candidates = dict.fromkeys([*fields, *getattr(instance, "__dict__", ())])
        names = tuple(name for name in candidates if hasattr(instance, name))
        return [getattr(instance, name) for name in names], names, names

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


def unflattener(cls: type) -> Any:
    """How to build an instance of a dataclass or a registered class. None for any other."""
    if dataclasses.is_dataclass(cls):
        _register_dataclass(cls)
    entry = optree.register_pytree_node.get(cls, namespace=_NAMESPACE)
    return entry.unflatten_func if entry and entry.kind == optree.PyTreeKind.CUSTOM else None


def flatten(tree: Any) -> tuple[list[Any], TreeDef]:
    """The leaves of a pytree, in order, and its structure."""
    while True:
        try:
            found, structure = optree.tree_flatten(tree, namespace=_NAMESPACE)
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
        for cls in set(map(type, found)):
            if dataclasses.is_dataclass(cls):
                _register_dataclass(cls)
            else:
                _leaf_types.add(cls)


def unflatten(structure: TreeDef, leaves: Iterable[Any]) -> Any:
    """The pytree with this structure and these leaves."""
    return structure.unflatten(leaves)


def leaves(tree: Any) -> list[Any]:
    """The leaves of a pytree, in order."""
    return flatten(tree)[0]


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


def map_leaves(function: Callable[..., Any], tree: Any, *rest: Any) -> Any:
    """Apply a function to the corresponding leaves of pytrees that have one structure."""
    found, structure = flatten(tree)
    others = [leaves_like(structure, other, "a later tree") for other in rest]
    return structure.unflatten(map(function, found, *others))


def spread(prefix: Any, structure: TreeDef, what: str) -> list[Any]:
    """One entry of ``prefix`` for each leaf of ``structure``. In a prefix, None is a leaf."""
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
    return entries


def brief(tree: Any) -> str:
    """A pytree or a structure as an error shows it, however many leaves it has."""
    text = repr(tree)
    return text if len(text) <= 400 else f"{text[:200]} ... {text[-200:]}"


def classes_and_statics(structure: TreeDef) -> list[Any]:
    """The class and the static data of each container that is not a plain tuple, list or dict."""
    found: list[Any] = []

    def note(cls: type, static: Any, children: Any) -> None:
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
