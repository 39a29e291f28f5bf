"""Keeps 64-bit types on for an exported function, whatever the user's JAX configuration is.

A scope around the call is not enough. JAX traces parts of an op again when it later batches or
compiles it, and would then narrow them. So the function is one primitive, whose rules each enter
the scope.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import jax
from jax import Array
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.interpreters import batching, mlir

Flat = Callable[..., Sequence[Array]]


@contextlib.contextmanager
def scope() -> Iterator[None]:
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision("highest"),
    ):
        yield


def call_in_scope(function: Flat, *operands: Array) -> list[Array]:
    """JAX cannot differentiate it."""
    return list(_primitive.bind(*operands, function=function))  # type: ignore[no-untyped-call]


@scope()
def _call(*operands: Array, function: Flat) -> Sequence[Array]:
    return function(*operands)


@scope()
def _types(*operands: jax.core.ShapedArray, function: Flat) -> Sequence[object]:
    return list(jax.make_jaxpr(function)(*operands).out_avals)


def _batch(
    operands: Sequence[Array], axes: Sequence[int | None], *, function: Flat
) -> tuple[list[Array], list[int]]:
    found = call_in_scope(jax.vmap(function, tuple(axes)), *operands)
    return found, [0] * len(found)


def _lower(
    context: mlir.LoweringRuleContext, *operands: "ir.Value[ir.Type]", function: Flat
) -> "Sequence[ir.Value[ir.Type]]":
    # The symbolic sizes of `jax.export` have the width of the user's integers, which must stay.
    with contextlib.nullcontext() if context.dim_var_values else scope():
        lower = mlir.lower_fun(_call, multiple_results=True)
        return list(lower(context, *operands, function=function))


_primitive = Primitive("functrans_graph")
_primitive.multiple_results = True
_primitive.def_impl(_call)  # type: ignore[no-untyped-call]
_primitive.def_abstract_eval(_types)  # type: ignore[no-untyped-call]
mlir.register_lowering(_primitive, _lower)
batching.primitive_batchers[_primitive] = _batch
