"""A JAX primitive for a derivative that is given twice: as a linear map, and as its transpose.

``jax.custom_jvp`` alone has JAX transpose the ops of the map, and ``jax.custom_vjp`` has no forward
mode. Our two modes are separate programs, and either may not exist, so each is traced only if used.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

Arrays: TypeAlias = Sequence[Array]
Seeds: TypeAlias = Sequence[Array | None]  # None is a zero that JAX knows of
Map: TypeAlias = Callable[[Arrays, Seeds], Arrays]


class Linear(NamedTuple):
    """Each function takes a point and seeds. JAX must be able to transform it."""

    push: Map
    pull: Map


def pushed(linear: Linear, likes: Arrays, point: Arrays, tangents: Arrays) -> list[Array]:
    """``linear.push(point, tangents)``, whose results have the types of ``likes``."""
    ends = len(likes), len(likes) + len(point)
    return list(_primitive.bind(*likes, *point, *tangents, linear=linear, ends=ends))  # type: ignore[no-untyped-call]


def _push(*operands: Array, linear: Linear, ends: tuple[int, int]) -> list[Array]:
    return list(linear.push(operands[ends[0] : ends[1]], operands[ends[1] :]))


def _transpose(
    cotangents: Sequence[Array | ad.Zero], *operands: Array, linear: Linear, ends: tuple[int, int]
) -> list[Array | None]:
    seeds = [None if isinstance(x, ad.Zero) else x for x in cotangents]
    found = linear.pull(operands[ends[0] : ends[1]], seeds)
    pairs = zip(found, operands[ends[1] :], strict=True)
    wanted = [x if isinstance(seed, ad.UndefinedPrimal) else None for x, seed in pairs]
    return [*[None] * ends[1], *wanted]


def _batch(
    operands: Arrays, axes: Sequence[int | None], *, linear: Linear, ends: tuple[int, int]
) -> tuple[list[Array], list[int]]:
    """The seeds all become batches. A point that the examples share stays one point."""
    pairs = list(zip(operands, axes, strict=True))
    size = next(x.shape[axis] for x, axis in pairs if axis is not None)
    batches = [
        jnp.broadcast_to(x, (size, *x.shape)) if axis is None else jnp.moveaxis(x, axis, 0)
        for x, axis in pairs[: ends[0]] + pairs[ends[1] :]
    ]

    def mapped(function: Map) -> Map:
        each = jax.vmap(function, (list(axes[ends[0] : ends[1]]), 0), axis_size=size)
        return lambda point, seeds: each(list(point), seeds)

    point = operands[ends[0] : ends[1]]
    found = pushed(Linear(*map(mapped, linear)), batches[: ends[0]], point, batches[ends[0] :])
    return found, [0] * len(found)


def _jvp(
    operands: Arrays, tangents: Sequence[Array | ad.Zero], *, linear: Linear, ends: tuple[int, int]
) -> tuple[list[Array], list[Array]]:
    moving = {n: x for n, x in enumerate(tangents) if not isinstance(x, ad.Zero)}

    def push(changed: dict[int, Array]) -> list[Array]:
        return _push(*(changed.get(n, x) for n, x in enumerate(operands)), linear=linear, ends=ends)

    slopes = jax.jvp(push, [{n: operands[n] for n in moving}], [moving])[1]
    return _primitive.bind(*operands, linear=linear, ends=ends), slopes  # type: ignore[no-untyped-call]


_primitive = Primitive("functrans_derivative")
_primitive.multiple_results = True
_primitive.def_impl(_push)  # type: ignore[no-untyped-call]
_primitive.def_abstract_eval(lambda *types, linear, ends: types[: ends[0]])  # type: ignore[no-untyped-call]
mlir.register_lowering(_primitive, mlir.lower_fun(_push, multiple_results=True))
ad.primitive_transposes[_primitive] = _transpose
ad.primitive_jvps[_primitive] = _jvp
batching.primitive_batchers[_primitive] = _batch
