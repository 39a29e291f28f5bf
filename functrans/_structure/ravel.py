"""From a pytree of parameters to one flat vector, and back."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import functrans.numpy as np
from functrans._core import pytree
from functrans._core.errors import ArgumentError
from functrans._core.spec import DType, Shape
from functrans._transforms.devices import entry_point
from functrans._transforms.leaves import is_array, is_numeric

_Form = tuple[Shape, DType | None, bool]  # a leaf's shape, dtype to restore, and being an array


@entry_point
def _unravel(structure: pytree.TreeDef, forms: list[_Form], vector: object) -> Any:
    vector = np.asarray(vector)
    ends = list(itertools.accumulate((math.prod(form[0]) for form in forms), initial=0))
    if vector.shape != (ends[-1],):
        raise ArgumentError(
            f"unravel needs a vector of {ends[-1]} elements, not an array of shape {vector.shape}.",
            "Pass a vector like the one that ravel gave, or use vmap for several.",
        )
    leaves = []
    for (shape, dtype, was_array), (start, stop) in zip(
        forms, itertools.pairwise(ends), strict=True
    ):
        part = vector[start:stop].reshape(shape)
        if dtype is not None and dtype.kind != "c":
            part = part.real
        part = part.astype(dtype or part.dtype)  # a copy, since optimisers overwrite their vectors
        leaves.append(part if was_array else part[()])
    return structure.unflatten(leaves)


@entry_point
def ravel(tree: object) -> tuple[Any, Callable[[Any], Any]]:
    """All the numbers in a pytree as one new vector, and a function that takes such a vector back.

    If the leaves have several dtypes, that function restores them. Otherwise it keeps the vector's.
    """
    leaves, structure = pytree.flatten(tree)
    for name, leaf in zip(pytree.leaf_names(structure, "tree"), leaves, strict=True):
        if not is_numeric(leaf):
            raise ArgumentError(
                f"ravel cannot put {name}, which is a {type(leaf).__name__}, in a vector.",
                "Keep only arrays and numbers in the pytree.",
            )
    arrays = [np.asarray(leaf) for leaf in leaves]
    is_mixed = len({x.dtype for x in arrays}) > 1
    forms = [
        (x.shape, x.dtype if is_mixed else None, is_array(leaf))
        for leaf, x in zip(leaves, arrays, strict=True)
    ]
    vector = np.concatenate([x.reshape(-1) for x in arrays]) if arrays else np.zeros(0)
    return vector, functools.partial(_unravel, structure, forms)
