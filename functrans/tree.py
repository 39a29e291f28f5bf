"""Pytrees: tuples, lists, dicts, namedtuples, dataclasses, None and registered classes."""

from functrans._core.pytree import flatten, leaves, register, unflatten
from functrans._core.pytree import map_leaves as map
from functrans._structure.ravel import ravel

__all__ = ["flatten", "leaves", "map", "ravel", "register", "unflatten"]
