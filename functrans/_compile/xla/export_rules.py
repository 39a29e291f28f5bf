"""The lowering table of ``to_jax``: the backend's, with the ops for which JAX only comes close.

The backend leaves those to NumPy, but an exported function has no NumPy to turn to.
"""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from functrans._compile.xla import formulas, matrices, special
from functrans._compile.xla.rounding import as_divisor, sealed
from functrans._compile.xla.rules import Status, rule_for
from functrans._core.dispatch import Op
from functrans._core.spec import DType, filled
from functrans._ir.program import Atom, Node, Var
from functrans._ops.memory import add_at, put
from functrans._ops.norms import divide_or_zero
from functrans._ops.pointwise import POINTWISE, UFUNC_OPS, astype
from functrans._ops.shapes import concatenate
from functrans._ops.sizes import arange_op, size_op

Results = Array | Sequence[Array]
Function = Callable[..., Results]

_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)


def _by_side_of_cut(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """On the real axis, NumPy lets the sign of a zero choose the side of a branch cut."""

    def mirrored(z: Array) -> Array:
        is_below = jnp.signbit(z.imag)
        above = function(jnp.where(is_below, z.conj(), z))
        return jnp.where(is_below, above.conj(), above)

    return mirrored


_sqrt, _log = _by_side_of_cut(jnp.sqrt), _by_side_of_cut(jnp.log)


def _complex_power(z: Array, w: Array) -> Array:
    is_below = jnp.signbit(z.imag)
    above = jnp.power(jnp.where(is_below, z.conj(), z), jnp.where(is_below, w.conj(), w))
    return jnp.where(is_below, above.conj(), above)


def _complex_tanh_slope(z: Array, tanh: Array) -> Array:
    decay = jnp.exp(jnp.where(z.real < 0, z, -z))
    return jnp.broadcast_arrays((2 * decay / (1 + decay * decay)) ** 2, tanh)[0]


def _spacing(x: Array) -> Array:
    return jnp.nextafter(x, jnp.where(x < 0, -jnp.inf, jnp.inf).astype(x.dtype)) - x


_AS_IN_JAX = "tan tanh sinh cosh expm1 exp2 arctan sign reciprocal"
_WITH_CUTS = "log2 log10 log1p arcsin arccos arccosh arctanh"
_COMPLEX: dict[str, Function] = {
    **{name: getattr(jnp, name) for name in _AS_IN_JAX.split()},
    **{name: _by_side_of_cut(getattr(jnp, name)) for name in _WITH_CUTS.split()},
    "arcsinh": lambda z: jnp.where(jnp.signbit(z.real), -jnp.arcsinh(-z), jnp.arcsinh(z)),
    "sqrt": _sqrt,
    "log": _log,
    "rint": lambda z: jax.lax.complex(jnp.rint(z.real), jnp.rint(z.imag)),
    "power": _complex_power,
    "float_power": _complex_power,
    "tanh_slope": _complex_tanh_slope,
    "arcsin_slope": _by_side_of_cut(lambda z: 1 / (_sqrt(-(z - 1)) * _sqrt(z + 1))),
    "arctanh_slope": lambda z: 1 / (1 - z) / (1 + z),
    "convolve": formulas.convolve,
}
# These work in double precision, as NumPy and SciPy do for most of them.
_IN_DOUBLE: dict[str, dict[str, Function]] = {
    "f": {
        **special.FUNCTIONS,
        **matrices.FUNCTIONS,
        "float_power": jnp.power,
        "logaddexp2": jnp.logaddexp2,
        "convolve": formulas.convolve,
    },
    "c": _COMPLEX | special.OF_COMPLEX | matrices.FUNCTIONS,
}
_INTEGERS: dict[str, Function] = {
    "gcd": jnp.gcd,
    "lcm": jnp.lcm,
    "convolve": formulas.convolve,
    "share_ties": jnp.copy,
}
# These deal in the bits of their own dtype.
_IN_OWN_DTYPE: dict[str, dict[str, Function]] = {
    "f": {
        "nextafter": jnp.nextafter,
        "spacing": _spacing,
        "exponent": lambda x: jnp.frexp(x)[1],
        "ldexp": jnp.ldexp,
    },
    "i": _INTEGERS,
    "u": _INTEGERS,
}


def _is_zero_or_one(x: Atom) -> bool:
    return type(x) is not Var and bool(np.isin(np.asarray(x), (0, 1)).all())


_ONLY_IF: dict[str, Callable[[Node], bool]] = {
    # SciPy's other drivers give the vectors other signs.
    "eigh": lambda node: (
        node.params.get("driver") in (None, "evd") and not node.params.get("subset")
    ),
    "gammainc_derivative": lambda node: node.params["orders"] == (1,),
    "iv_derivative": lambda node: _is_zero_or_one(node.operands[0]),
    "ive_derivative": lambda node: _is_zero_or_one(node.operands[0]),
}


def _as_list(found: Results) -> list[Array]:
    return list(found) if isinstance(found, Sequence) else [found]


def _own_rule(node: Node) -> Function | None:
    name, kinds = node.op.name, {x.dtype.kind for x in node.operands}
    kind = "c" if "c" in kinds else node.operands[0].dtype.kind
    if name in _ONLY_IF and not _ONLY_IF[name](node):
        return None
    if exact := _IN_OWN_DTYPE.get(kind, {}).get(name):
        return lambda status, *operands, **params: exact(*operands, **params)
    if (function := _IN_DOUBLE.get(kind, {}).get(name)) is None:
        return None

    def rule(status: Status, *operands: Array, **params: object) -> Results:
        found = function(*(x.astype(np.promote_types(x.dtype, float)) for x in operands), **params)
        if node.raises:  # LAPACK did not converge, which XLA shows by NaN
            for x in _as_list(found):
                status.require(~jnp.isnan(x))
        return found

    return rule


def _widened(dtype: DType) -> DType:
    return _SINGLE if dtype == _HALF else dtype


def _in_single(node: Node) -> Function | None:
    """NumPy computes a float16 op in float32, and then rounds."""

    def widen(x: Atom) -> Atom:
        if type(x) is Var:
            return Var(x.shape, _widened(x.dtype))
        return np.asarray(x, _widened(x.dtype))

    results = tuple(Var(x.shape, _widened(x.dtype)) for x in node.results)
    rule = rule_for(node._replace(operands=tuple(map(widen, node.operands)), results=results))
    if rule is None:
        return None
    if node.op is astype and node.operands[0].dtype != _HALF:
        return rule
    return lambda status, *operands, **params: rule(
        status, *(x.astype(_widened(x.dtype)) for x in operands), **params
    )


def _without_elements(node: Node) -> Function | None:
    """XLA rejects most empty arrays, but an op on one has little to compute."""
    if all(0 in x.shape for x in node.results):
        found = [np.zeros(x.shape, x.dtype) for x in node.results]
    elif all(0 in x.shape or type(x) is not Var for x in node.operands) and not node.raises:
        given = [filled(x.shape, x.dtype) if type(x) is Var else x for x in node.operands]
        out = node.op.kernel(*map(np.array, given), **node.params)
        found = list(out) if node.op.multiple else [out]
    elif node.op is concatenate:
        return lambda status, *parts, axis: jnp.concatenate(parts, axis)
    elif node.op in (put, add_at):
        return lambda status, x, *nothing, **place: x
    else:
        return None
    arrays = functools.partial(map, jnp.asarray, found)
    return lambda *_, **params: list(arrays()) if node.op.multiple else next(arrays())


def _unsealed_rule(node: Node) -> Function | None:
    atoms = *node.operands, *node.results
    if not node.operands or node.op.has_effects or any(x.dtype.char in "gG" for x in atoms):
        return None
    if not all(math.prod(x.shape) for x in atoms):
        return _without_elements(node)
    is_half = any(x.dtype == _HALF for x in atoms)
    return _own_rule(node) or (_in_single(node) if is_half else rule_for(node))


# These are left in a program only where its sizes are JAX's own symbols.
_OF_SIZES: dict[Op, Function] = {
    size_op: lambda status, length: jnp.asarray(length, np.intp),
    arange_op: lambda status, length: jnp.arange(length, dtype=np.intp),
}


def export_rule_for(node: Node) -> Function | None:
    """A rule whose results XLA rounds as they stand, whatever options it compiles with."""
    if (rule := _OF_SIZES.get(node.op) or _unsealed_rule(node)) is None:
        return None
    if node.op.multiple or (node.op not in POINTWISE and node.results[0].dtype != _HALF):
        return rule

    def rounded(status: Status, *operands: Array, **params: object) -> Array:
        if node.op in (UFUNC_OPS[np.divide], divide_or_zero):
            operands = operands[0], as_divisor(operands[1], operands[0])
        [found] = _as_list(rule(status, *operands, **params))
        return sealed(found.astype(node.results[0].dtype))

    return rounded
