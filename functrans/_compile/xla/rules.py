"""The lowering table. An op or a dtype that has no entry runs its NumPy kernel on the host.

XLA never raises. So a rule tells ``status`` what must hold for its result to be NumPy's, and
whenever that fails, NumPy runs the program and gives its own result or error.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from functrans._graph.program import Node, Var

Rule = Callable[..., Any]  # of (status, *operands, **params)


class Status(Protocol):
    def require(self, holds: Any) -> None:
        """Where this fails, the result means nothing."""

    def prefer(self, holds: Any) -> None:
        """Where this fails, the result is a special value that may differ from NumPy's."""


def _plain(function: Callable[..., Any]) -> Rule:
    return lambda status, *operands, **params: function(*operands, **params)


def _while_finite(function: Callable[..., Any]) -> Rule:
    def rule(status: Status, *operands: Any, **params: Any) -> Any:
        out = function(*operands, **params)
        for x in (*operands, *(out if isinstance(out, tuple) else [out])):
            status.prefer(jnp.isfinite(x))
        return out

    return rule


def _named(wrap: Callable[[Any], Rule], names: str) -> dict[str, Rule]:
    return {name: wrap(getattr(jnp, name)) for name in names.split()}


@jax.custom_jvp
def _scale(seed: Any, factor: Any) -> Any:
    return jnp.where(seed == 0, seed, seed * factor)


# For JAX's own derivatives of `to_jax`: a `where` on the seed would lose the curvature at zero.
_scale.defjvps(lambda t, out, seed, factor: t * factor, lambda t, out, seed, factor: seed * t)


@jax.custom_jvp
def _scale_either(x: Any, y: Any) -> Any:
    return jnp.where((x == 0) | (y == 0), 0, x * y)


_scale_either.defjvps(lambda t, out, x, y: t * y, lambda t, out, x, y: x * t)


def _cast(status: Status, x: Any, dtype: Any) -> Any:
    if x.dtype.kind == "f" and dtype.kind in "iu":  # out of range, XLA saturates
        limits = np.iinfo(dtype)
        status.require((x > float(limits.min - 1)) & (x < float(limits.max + 1)))
    return x != 0 if dtype.kind == "b" else x.astype(dtype)


def _by_nonzero(function: Callable[..., Any]) -> Rule:
    return lambda status, x, y: jnp.where(y == 0, 0, function(x, jnp.where(y == 0, 1, y)))


def _extreme(function: Callable[..., Any]) -> Rule:
    def rule(status: Status, x: Any, axes: Any) -> Any:
        out = function(x, axes)  # which drops NaN from large or sharded arrays
        return jnp.where(jnp.isnan(x).any(axes), jnp.nan, out) if x.dtype.kind == "f" else out

    return rule


def _position(function: Callable[..., Any]) -> Rule:
    def rule(status: Status, x: Any, axis: int) -> Any:
        status.prefer(x == x)
        return function(x, axis=axis)

    return rule


def _picking(status: Status, x: Any, indices: Any, key: Any, axes: Any) -> tuple[Any, Any]:
    """``x[key]`` with the indexed axes first, and the indices, made non-negative and checked."""
    view = jnp.moveaxis(x[key], axes, range(len(axes)))
    indices = jnp.broadcast_arrays(*(index.astype(np.int64) for index in indices))
    wrapped = [jnp.where(i < 0, i + n, i) for i, n in zip(indices, view.shape, strict=False)]
    for index, length in zip(wrapped, view.shape, strict=False):
        status.require((index >= 0) & (index < length))
    return view, tuple(wrapped)


def _take(status: Status, x: Any, *indices: Any, key: Any, axes: Any = ()) -> Any:
    if not indices:
        return x[key]
    view, wrapped = _picking(status, x, indices, key, axes)
    return view[wrapped]


def _write(
    adds: bool, status: Status, x: Any, new: Any, *indices: Any, key: Any, axes: Any = ()
) -> Any:
    if not indices:
        return x.at[key].add(new) if adds else x.at[key].set(new)
    view, wrapped = _picking(status, x, indices, key, axes)
    if not adds and wrapped[0].size > 1:  # XLA does not say which repeat wins, so drop the losers
        serial = jnp.arange(wrapped[0].size).reshape(wrapped[0].shape)
        last = jnp.zeros(view.shape[: len(axes)], serial.dtype).at[wrapped].max(serial)
        wrapped = jnp.where(last[wrapped] == serial, wrapped[0], view.shape[0]), *wrapped[1:]
    view = view.at[wrapped].add(new) if adds else view.at[wrapped].set(new, mode="drop")
    view = jnp.moveaxis(view, range(len(axes)), axes)
    return x.at[key].set(view) if key else view


def _in_double(function: Callable[..., Any]) -> Rule:
    """NumPy factorises in double precision, and raises where XLA gives inf or NaN."""

    def widened(*operands: Any, **params: Any) -> Any:
        out = function(*(x.astype(np.promote_types(x.dtype, float)) for x in operands), **params)
        return tuple(out) if isinstance(out, tuple) else out

    return _while_finite(widened)


_EVERY_KIND: dict[str, Rule] = {
    **_named(
        _plain, "negative positive conjugate equal not_equal where real imag isnan add subtract"
    ),
    **_named(_plain, "logical_and logical_or logical_xor logical_not isinf isfinite copy"),
    "astype": _cast,
    "stop_gradient": _plain(jax.lax.stop_gradient),
    "reshape": _plain(lambda x, shape: x.reshape(shape)),
    "transpose": _plain(lambda x, axes: x.transpose(axes)),
    "broadcast_to": _plain(jnp.broadcast_to),
    "concatenate": _plain(lambda *parts, axis: jnp.concatenate(parts, axis)),
    "stack": _plain(lambda *parts, axis: jnp.stack(parts, axis)),
    "slice": _take,
    "take": _take,
    "put": functools.partial(_write, False),
    "any": _plain(lambda x, axes: x.any(axes)),
    "all": _plain(lambda x, axes: x.all(axes)),
}
_NUMBERS: dict[str, Rule] = {
    "add_at": functools.partial(_write, True),
    "sum": _plain(lambda x, axes: x.sum(axes, x.dtype)),
    "cumsum": _plain(lambda x, axis: x.cumsum(axis, x.dtype)),
}
_ORDERED: dict[str, Rule] = {
    **_named(_plain, "multiply less less_equal greater greater_equal maximum minimum absolute"),
    "max": _extreme(jnp.max),
    "min": _extreme(jnp.min),
    "argmax": _position(jnp.argmax),
    "argmin": _position(jnp.argmin),
    "argsort": _position(jnp.argsort),
}
_BITS = _named(_plain, "bitwise_and bitwise_or bitwise_xor invert")
_PRODUCTS: dict[str, Callable[..., Any]] = {
    "square": lambda x: x * x,
    "matmul": jnp.matmul,
    "prod": lambda x, axes: x.prod(axes, x.dtype),
    "cumprod": lambda x, axis: x.cumprod(axis, x.dtype),
}
_INEXACT: dict[str, Rule] = {
    **{name: _in_double(getattr(jnp.linalg, name)) for name in ("inv", "solve", "det", "slogdet")},
    "cholesky": _in_double(functools.partial(jnp.linalg.cholesky, symmetrize_input=False)),
    "euclidean_norm": _while_finite(lambda x, axes: jnp.sqrt((x * x.conj()).real.sum(axes))),
    **{name: _while_finite(getattr(jnp.fft, name)) for name in ("fft", "ifft", "rfft")},
    "scale": _plain(_scale),
    "scale_either": _plain(_scale_either),
}
_REAL = {
    **_EVERY_KIND,
    **_NUMBERS,
    **_ORDERED,
    **{name: _plain(f) for name, f in _PRODUCTS.items()},
}
_INTEGERS = {
    **_REAL,
    **_BITS,
    "sign": _plain(jnp.sign),
    "floor_divide": _by_nonzero(jnp.floor_divide),
    "remainder": _by_nonzero(jnp.remainder),
}
_BY_KIND: dict[str, dict[str, Rule]] = {
    "b": {**_EVERY_KIND, **_ORDERED, **_BITS},
    "i": _INTEGERS,
    "u": _INTEGERS,
    "f": {
        **_REAL,
        **_INEXACT,
        **_named(_plain, "divide sqrt fabs floor ceil trunc rint copysign signbit fmax fmin"),
        **_named(_plain, "exp expm1 log log1p log2 log10 sin cos tan tanh arctan arctan2"),
        **_named(_while_finite, "power sinh cosh arcsin arccos arcsinh arccosh arctanh"),
        **_named(_while_finite, "hypot logaddexp cbrt"),
        **dict.fromkeys(("deg2rad", "radians"), _plain(lambda x: x * (math.pi / 180))),
        **dict.fromkeys(("rad2deg", "degrees"), _plain(lambda x: x * (180 / math.pi))),
        "reciprocal": _plain(lambda x: 1 / x),
        "sign": _plain(lambda x: jnp.where(x == 0, 0, jnp.sign(x))),
        "squared_magnitude": _plain(lambda x: x * x),
        "complex": _plain(jax.lax.complex),
    },
    "c": {
        **_EVERY_KIND,
        **_NUMBERS,
        **_INEXACT,
        **{name: _while_finite(function) for name, function in _PRODUCTS.items()},
        **_named(_while_finite, "multiply divide absolute exp sin cos"),
        "squared_magnitude": _while_finite(lambda x: jnp.abs(x) ** 2),
    },
}


def rule_for(node: Node) -> Rule | None:
    values = (*node.operands, *node.results)
    # XLA keeps more precision between float16 ops than NumPy, and rejects most empty operands.
    if any(x.dtype == np.float16 or 0 in x.shape for x in values):
        return None
    name, first = node.op.name, node.operands[node.op.name == "where"]
    is_indexed = name in ("take", "put", "add_at", "where")
    if not is_indexed and any(x.dtype != first.dtype for x in node.operands):
        return None
    if name == "power" and type(node.operands[1]) is not Var and np.all(node.operands[1] == 0.5):
        return None  # NumPy takes a square root, which differs at minus zero
    return _BY_KIND[first.dtype.kind].get(name)
