"""The containers and objects among a call's arguments, and the copies that the function gets."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from functrans._array.foreign import Role, role_of
from functrans._core import pytree
from functrans._core.source import is_known_library, module_of
from functrans._state.journal import assign
from functrans._state.objects import is_plain_instance
from functrans._state.places import Contents, Item, Place, Stored, namespace_of, places_in, slots_of
from functrans._transforms.leaves import is_numeric

_MAX_DEPTH = 8  # of instances in a result, which may refer to each other

Fixed = tuple[tuple[str, object], ...]


class Unpacked:
    """An instance of a plain class as a pytree. It rebuilds as a new instance of that class."""

    def __init__(self, instance: object, attributes: dict[str, object], fixed: Fixed = ()) -> None:
        self.instance, self.attributes, self.fixed = instance, attributes, fixed


def _rebuilt(static: tuple[type, tuple[str, ...], Fixed], values: Sequence[object]) -> object:
    twin: object = object.__new__(static[0])
    vars(twin).update(zip(static[1], values, strict=True), **dict(static[2]))
    return twin


pytree.register(
    Unpacked,
    lambda x: (x.attributes.values(), (type(x.instance), tuple(x.attributes), x.fixed)),
    _rebuilt,
)


def stackable(x: object, depth: int = 0) -> object:
    """A result as ``vmap`` takes it: a plain instance's numbers are stacked, and the rest kept."""
    if role_of(type(x)) is Role.LABELLED and pytree.flatten(x)[1].is_leaf():  # a real Series
        return np.asarray(x)
    is_plain = is_plain_instance(x) and not any(slots_of(type(x))) and depth < _MAX_DEPTH
    if not is_plain or not (namespace := namespace_of(x)) or is_known_library(module_of(type(x))):
        return x
    inner = pytree.map_leaves(lambda item: stackable(item, depth + 1), namespace)
    numbers = {
        name: item for name, item in inner.items() if all(map(is_numeric, pytree.leaves(item)))
    }
    return Unpacked(
        x, numbers, tuple((name, namespace[name]) for name in inner if name not in numbers)
    )


def containers_in(tree: object, structure: pytree.TreeDef) -> Iterator[object]:
    """The nodes of a pytree, each after those in it, as ``built`` notes them."""
    if (top := structure.one_level()) is not None:
        children: list[object] = top.flatten_up_to(tree)  # type: ignore[arg-type, assignment]
        for child, part in zip(children, structure.children(), strict=True):
            yield from containers_in(child, part)
        yield tree.instance if type(tree) is Unpacked else tree


def built(structure: pytree.TreeDef, leaves: Sequence[object], nodes: list[object]) -> Any:
    """The pytree with these leaves. Its nodes are added to ``nodes``."""

    def note(node: object) -> object:
        nodes.append(node)
        return node

    return structure.traverse(leaves, note)


def pass_on_changes(
    copy: object, pristine: object, original: object, is_unchanged: Callable[[object, object], bool]
) -> bool:
    """Do to a container what the function did to its copy. Says whether that was anything."""
    is_changed = False
    for ours, before, theirs in zip(*map(places_in, (copy, pristine, original)), strict=True):
        triples: list[list[Place[Stored]]]
        if isinstance(ours.owner, dict) and _keeps_order(ours.owner, before.owner):
            keys = [*ours.owner, *(key for key in before.owner if key not in ours.owner)]
            triples = [[Item(x.owner, key) for x in (ours, before, theirs)] for key in keys]
        else:
            triples = [[ours, before, theirs]]
        for now, then, target in triples:
            new, old = (x.get() if type(x) is Contents else (x.get(),) for x in (now, then))
            if len(new) != len(old) or not all(map(is_unchanged, new, old)):
                assign(target, now.get())
                is_changed = True
    return is_changed


def _keeps_order(now: dict[Stored, Stored], before: dict[Stored, Stored]) -> bool:
    kept = [key for key in before if key in now]
    return list(now)[: len(kept)] == kept
