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

from functrans._compile.xla import formulas, matrices
from functrans._ir.program import Node, Var
from functrans._ops.pointwise import select
from functrans._ops.ufuncs import add, power, subtract

Translation = Callable[..., jax.Array]  # of (status, *operands, **params)


class Status(Protocol):
    def require(self, holds: object) -> None:
        """Where this fails, the result means nothing."""

    def prefer(self, holds: object) -> None:
        """Where this fails, the result is a special value that may differ from NumPy's."""


def _plain(function: Callable[..., jax.Array]) -> Translation:
    return lambda status, *operands, **params: function(*operands, **params)


def _while_finite(function: Callable[..., Any]) -> Translation:
    def rule(status: Status, *operands: Any, **params: Any) -> Any:
        out = function(*operands, **params)
        for x in (*operands, *(out if isinstance(out, tuple) else [out])):
            status.prefer(jnp.isfinite(x))
        return out

    return rule


def _named(wrap: Callable[[Any], Translation], names: str) -> dict[str, Translation]:
    return {name: wrap(getattr(jnp, name)) for name in names.split()}


def _cast(status: Status, x: Any, dtype: Any) -> Any:
    if x.dtype.kind == "c" and dtype.kind in "iuf":
        x = x.real
    if x.dtype.kind == "f" and dtype.kind in "iu":  # out of range, XLA saturates
        limits = np.iinfo(dtype)
        status.prefer((x > float(limits.min - 1)) & (x < float(limits.max + 1)))
    return x != 0 if dtype.kind == "b" else x.astype(dtype)


def _by_nonzero(function: Callable[..., Any]) -> Translation:
    return lambda status, x, y: jnp.where(y == 0, 0, function(x, jnp.where(y == 0, 1, y)))


def _whole_power(status: Status, x: Any, y: Any) -> Any:
    """By squaring. JAX's own looks at six bits of the exponent."""

    def step(_: Any, state: Any) -> Any:
        out, base, bits = state
        return jnp.where(bits & 1, out * base, out), base * base, bits >> 1

    status.require(y >= 0)
    x, y = jnp.broadcast_arrays(x, y)
    return jax.lax.fori_loop(0, 8 * y.dtype.itemsize, step, (jnp.ones_like(x), x, y))[0]


def _power(status: Status, x: Any, y: Any) -> Any:
    # To the power of a half, NumPy may take a square root, which differs at -0 and -inf.
    status.prefer((y != 0.5) | ~jnp.signbit(x))
    return jnp.power(x, y)


def _whole_where_exact(function: Callable[..., Any], inverse: Callable[..., Any]) -> Translation:
    """JAX's log10(1000) is just under 3, which a floor would turn into 2."""

    def rule(status: Status, x: Any) -> Any:
        out = function(x.astype(float))
        whole = jnp.rint(out)
        return formulas.corrected(out, inverse(whole).astype(x.dtype) == x, whole)

    return rule


def _product(status: Status, x: Any, axes: Any) -> Any:
    return _in_range(status, x.prod(axes), (x == 0).any(axes))


def _running_product(status: Status, x: Any, axis: int) -> Any:
    return _in_range(status, x.cumprod(axis), (x == 0).cumsum(axis) > 0)


def _in_range(status: Status, product: Any, has_zero: Any) -> Any:
    """XLA multiplies in another order, in which a part may overflow or underflow."""
    status.prefer(jnp.isfinite(product) & ((product != 0) | has_zero))
    return product


def _extreme(function: Callable[..., Any]) -> Translation:
    def rule(status: Status, x: Any, axes: Any) -> Any:
        out = function(x, axes)  # which drops NaN from large or sharded arrays
        return jnp.where(jnp.isnan(x).any(axes), jnp.nan, out) if x.dtype.kind == "f" else out

    return rule


def _position(function: Callable[..., object]) -> Translation:
    def rule(status: Status, x: object, axis: int) -> Any:
        status.prefer(x == x)
        return function(x, axis=axis)

    return rule


def _search(status: Status, ordered: jax.Array, needles: jax.Array, side: str) -> jax.Array:
    # Among unsorted numbers, the result depends on the order in which the search tries them.
    status.prefer(ordered[..., 1:] >= ordered[..., :-1])
    return formulas.searchsorted(ordered, needles, side)


def _picking(status: Status, x: Any, indices: Any, key: Any, axes: Any) -> tuple[Any, Any]:
    """``x[key]`` with the indexed axes first, and the indices, made non-negative and checked."""
    view = jnp.moveaxis(x[key], axes, range(len(axes)))
    indices = jnp.broadcast_arrays(*(index.astype(np.int64) for index in indices))
    wrapped = [jnp.where(i < 0, i + n, i) for i, n in zip(indices, view.shape, strict=False)]
    for index, length in zip(wrapped, view.shape, strict=False):
        status.require((index >= 0) & (index < length))
    return view, tuple(wrapped)


def _take(status: Status, x: Any, *indices: object, key: Any, axes: object = ()) -> Any:
    if not indices:
        return x[key]
    view, wrapped = _picking(status, x, indices, key, axes)
    return view[wrapped]


def _write(
    adds: bool, status: Status, x: Any, new: Any, *indices: object, key: Any, axes: Any = ()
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


def _matmul(a: jax.Array, b: jax.Array, absorbing: tuple[int, ...] = ()) -> jax.Array:
    return formulas.absorbed(jnp.matmul, a, b, absorbing)


def _in_double(function: Callable[..., Any]) -> Translation:
    """NumPy factorises in double precision, and raises where XLA gives inf or NaN."""

    def widened(*operands: Any, **params: Any) -> Any:
        out = function(*(x.astype(np.promote_types(x.dtype, float)) for x in operands), **params)
        return tuple(out) if isinstance(out, tuple) else out

    return _while_finite(widened)


def _raising(rule: Translation) -> Translation:
    def checked(status: Status, *operands: Any, **params: object) -> Any:
        out = rule(status, *operands, **params)
        given = jnp.stack([jnp.isfinite(x).all() for x in operands])
        status.require(jnp.isfinite(out).all() | ~given.all())
        return out

    return checked


_EVERY_KIND: dict[str, Translation] = {
    **_named(_plain, "equal not_equal where isnan add"),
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
}
_NUMBERS: dict[str, Translation] = {
    "add_at": functools.partial(_write, True),
    "sum": _plain(lambda x, axes, pairwise=False: x.sum(axes, x.dtype)),
    "cumsum": _plain(lambda x, axis: x.cumsum(axis, x.dtype)),
}
_ORDERED: dict[str, Translation] = {
    **_named(_plain, "multiply less less_equal greater greater_equal maximum minimum absolute"),
    "max": _extreme(jnp.max),
    "min": _extreme(jnp.min),
    "argmax": _position(jnp.argmax),
    "argmin": _position(jnp.argmin),
    "argsort": _position(jnp.argsort),
    "searchsorted": _search,
}
_BITS = _named(_plain, "bitwise_and bitwise_or bitwise_xor invert")
_PRODUCTS: dict[str, Callable[..., Any]] = {"square": lambda x: x * x, "matmul": _matmul}
_SCALES: dict[str, Callable[..., Any]] = {
    "scale": formulas.scale,
    "scale_either": formulas.scale_either,
    "divide_or_zero": lambda x, y: x / jnp.where(y == 0, np.inf, y),
}
_INEXACT: dict[str, Translation] = {
    "inv": _raising(_in_double(jnp.linalg.inv)),
    "inverse_or_nan": _raising(_in_double(jnp.linalg.inv)),
    "solve": _raising(_in_double(jnp.linalg.solve)),
    "cholesky": _raising(_in_double(lambda a: jnp.linalg.cholesky(a, symmetrize_input=False))),
    "eigvalsh": _raising(_in_double(lambda a, lower: matrices.eigh(a, lower)[0])),
    "svdvals": _raising(_in_double(jnp.linalg.svdvals)),
    "det": _in_double(formulas.det),
    "slogdet": _in_double(jnp.linalg.slogdet),
    "solve_triangular": _while_finite(formulas.solve_triangular),
    "euclidean_norm": _while_finite(
        lambda x, axes, pairwise=False: jnp.sqrt((x * x.conj()).real.sum(axes))
    ),
    "prod": _product,
    "cumprod": _running_product,
}
_REAL = {
    **_EVERY_KIND,
    **_NUMBERS,
    **_ORDERED,
    **_named(_plain, "negative positive subtract conjugate"),
    **{name: _plain(f) for name, f in _PRODUCTS.items()},
}
_INTEGERS = {
    **_REAL,
    **_BITS,
    **_named(_plain, "sign left_shift right_shift bitwise_count floor ceil trunc"),
    "floor_divide": _by_nonzero(jnp.floor_divide),
    "remainder": _by_nonzero(jnp.remainder),
    "power": _whole_power,
    "prod": _plain(lambda x, axes: x.prod(axes, x.dtype)),
    "cumprod": _plain(lambda x, axis: x.cumprod(axis, x.dtype)),
}
BY_KIND: dict[str, dict[str, Translation]] = {
    "b": {
        **_EVERY_KIND,
        **_ORDERED,
        **_BITS,
        **dict.fromkeys(("any", "sum"), _plain(lambda x, axes, pairwise=False: x.any(axes))),
        "all": _plain(lambda x, axes: x.all(axes)),
    },
    "i": _INTEGERS | {"row_order": _plain(matrices.row_order)},
    "u": _INTEGERS,
    "f": {
        **_REAL,
        **_INEXACT,
        **{name: _plain(f) for name, f in _SCALES.items()},
        **_named(_plain, "divide sqrt fabs floor ceil trunc rint copysign signbit fmax fmin fmod"),
        **_named(_plain, "exp expm1 log sin cos tan tanh arctan arctan2"),
        **_named(_while_finite, "arccos arcsinh arccosh logaddexp cbrt"),
        "log1p": _plain(formulas.log1p),
        "arcsin": _while_finite(formulas.arcsin),
        "arctanh": _while_finite(formulas.arctanh),
        "sinh": _while_finite(formulas.sinh),
        "cosh": _while_finite(formulas.cosh),
        "hypot": _while_finite(formulas.hypot),
        **dict.fromkeys(("deg2rad", "radians"), _plain(lambda x: x * (math.pi / 180))),
        **dict.fromkeys(("rad2deg", "degrees"), _plain(lambda x: x * (180 / math.pi))),
        "power": _power,
        "exp2": _plain(lambda x: jnp.power(2.0, x)),
        "log2": _whole_where_exact(jnp.log2, lambda n: jnp.power(2.0, n)),
        "log10": _whole_where_exact(jnp.log10, lambda n: jnp.power(10.0, n)),
        "remainder": _plain(formulas.remainder),
        "floor_divide": _plain(formulas.floor_divide),
        "reciprocal": _plain(lambda x: 1 / x),
        "sign": _plain(lambda x: jnp.where(x == 0, 0, jnp.sign(x))),
        "squared_magnitude": _plain(lambda x: x * x),
        "complex": _plain(jax.lax.complex),
        "heaviside": _plain(lambda x, y: jnp.select([x == 0, x < 0, x > 0], [y, 0, 1], x)),
        "fraction": _plain(lambda x: jnp.copysign(jnp.where(jnp.isinf(x), 0, x - jnp.trunc(x)), x)),
        "tie_means": _plain(formulas.tie_means),
        "share_ties": _plain(lambda ordered: ordered),
        "apex": _plain(lambda x, axes: jnp.zeros_like(x.sum(axes))),
        "rfft": _while_finite(jnp.fft.rfft),
        "erf": _plain(lambda x: jax.lax.erf(x.astype(float))),
        **dict.fromkeys(("expit", "logistic"), _plain(jax.lax.logistic)),
        "tanh_slope": _plain(lambda x, tanh: formulas.tanh_slope(jnp.broadcast_arrays(x, tanh)[0])),
        "arcsin_slope": _plain(lambda x: 1 / jnp.sqrt((1 - x) * (1 + x))),
        "arctan_slope": _plain(lambda x: 1 / (1 + x * x)),
        "arctanh_slope": _plain(lambda x: 1 / (1 - x) / (1 + x)),
        "hypot_slope": _plain(formulas.hypot_slope),
    },
    "c": {
        **_EVERY_KIND,
        **_NUMBERS,
        **_INEXACT,
        **{name: _while_finite(f) for name, f in (_PRODUCTS | _SCALES).items()},
        **{name: _while_finite(getattr(jnp.fft, name)) for name in ("fft", "ifft", "irfft")},
        **_named(_plain, "negative positive subtract conjugate real imag"),
        **_named(_while_finite, "multiply divide exp"),
        "absolute": _while_finite(lambda z: formulas.hypot(z.real, z.imag)),
        "sin": _while_finite(formulas.complex_sin),
        "cos": _while_finite(formulas.complex_cos),
        "squared_magnitude": _while_finite(lambda x: jnp.abs(x) ** 2),
    },
}


def _is_portable(x: Any) -> bool:
    # XLA keeps more precision between float16 ops than NumPy, and rejects most empty operands.
    return x.dtype.char in "?bBhHiIlLqQfdFD" and 0 not in x.shape


def entry_of(node: Node) -> tuple[str, str] | None:
    """The dtype kind and the name under which ``BY_KIND`` has the node's rule."""
    if not node.operands or not all(map(_is_portable, (*node.operands, *node.results))):
        return None
    name, first = node.op.name, node.operands[node.op is select]
    is_indexed = node.op.first_index or node.op is select
    if not is_indexed and any(x.dtype != first.dtype for x in node.operands):
        return None
    return (first.dtype.kind, name) if name in BY_KIND[first.dtype.kind] else None


def rule_for(node: Node) -> Translation | None:
    if (entry := entry_of(node)) is None:
        return None
    kind, name = entry
    exponent = node.operands[-1]
    if node.op is power and type(exponent) is not Var and not exponent.shape and exponent == 2:
        return _plain(lambda x, two: x * x)  # as NumPy does, so that x**2 - x*x is zero
    is_sum = kind in "fc" and node.op in (add, subtract)
    if is_sum and any(type(x) is not Var and not np.asarray(x).any() for x in node.operands):
        return _plain(lambda x, y: formulas.add_zero(x, y if node.op is add else -y))
    return BY_KIND[kind][name]
