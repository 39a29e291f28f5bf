"""Pytrees: tuples, lists, dicts, namedtuples, dataclasses, None and registered classes."""

from functrans._core.pytree import (
    flatten,
    flatten_with_path,
    leaves,
    leaves_with_path,
    map_with_path,
    register,
    unflatten,
)
from functrans._core.pytree import map_leaves as map
from functrans._structure.ravel import ravel

__all__ = [
    "flatten",
    "flatten_with_path",
    "leaves",
    "leaves_with_path",
    "map",
    "map_with_path",
    "ravel",
    "register",
    "unflatten",
]
