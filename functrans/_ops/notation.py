"""The vocabulary of ``Op.notation``: how an op is written in a listing, as NumPy code."""

from collections.abc import Callable, Sequence
from types import EllipsisType

import numpy as np

from functrans._core.spec import Shape, Spec


def _index(item: int | slice | EllipsisType) -> str:
    if not isinstance(item, slice):
        return "..." if item is ... else str(item)
    bounds = (item.start, item.stop) + (() if item.step is None else (item.step,))
    return ":".join("" if bound is None else str(bound) for bound in bounds)


def subscript(
    target: str, indices: Sequence[str], key: Sequence[int | slice | EllipsisType], axes: Shape = ()
) -> str:
    if key or not indices:
        target += f"[{', '.join(map(_index, key)) or '...'}]"
    leading = tuple(range(len(axes)))
    if axes != leading:
        target = f"np.moveaxis({target}, {axes}, {leading})"
    return f"{target}[{', '.join(indices)}]" if indices else target


def call(name: str, *operands: str, **params: object) -> str:
    """The default. A sum's ``pairwise`` changes only its rounding, so it is not shown."""
    shown = {"axis" if key == "axes" else key: x for key, x in params.items() if key != "pairwise"}
    arguments = [*operands, *(f"{key}={x!r}" for key, x in shown.items())]
    module = "np." if hasattr(np, name) else "np.linalg." if hasattr(np.linalg, name) else ""
    return f"{module}{name}({', '.join(arguments)})"


def by_position(name: str) -> Callable[..., str]:
    def notation(out: Spec, x: str, **params: object) -> str:
        options = (f"np.{x}" if isinstance(x, np.dtype) else str(x) for x in params.values())
        return call(name, x, *options)

    return notation


def of_list(name: str) -> Callable[..., str]:
    return lambda out, *parts, axis: call(name, f"[{', '.join(parts)}]", axis=axis)
