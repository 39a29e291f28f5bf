"""The family of pointwise ops, and those of its members that are not NumPy ufuncs.

A pointwise op gives one partial derivative per operand, which serves both modes. A partial's
parameters say what it reads, and so what the tape saves: ``x`` and ``y`` are the operands, and
``out`` is the result.
"""

import cmath
import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from functrans._core.dispatch import NO_PARAMS, OPS, RESULT, Op, Tensor
from functrans._core.spec import DType, Shape, Spec, Value
from functrans._ops.shapes import align_examples, broadcast

POINTWISE: set[Op] = set()
UFUNC_OPS: dict[np.ufunc, Op] = {}

_POSITIONS = {"x": 0, "y": 1, "out": RESULT}


@dataclass(frozen=True, slots=True)
class Derivative:
    """A linear map and its conjugate transpose, as functions of a seed and the values read."""

    push: Callable[..., Value]
    pull: Callable[..., Value]
    reads: tuple[int, ...]


def _reads(function: Callable[..., Value], skip: int = 0) -> tuple[int, ...]:
    code = function.__code__
    return tuple(_POSITIONS[name] for name in code.co_varnames[skip : code.co_argcount])


def explicit(push: Callable[..., Value], pull: Callable[..., Value] | None = None) -> Derivative:
    """A derivative that is not a product with a partial. Without ``pull`` it is self-adjoint."""
    return Derivative(push, pull or push, _reads(push, skip=1))


def _from_partial(partial: Callable[..., Value]) -> Derivative:
    def pull(cotangent: Value, *values: Value) -> Value:
        factor = partial(*values)
        return times(cotangent, conj(factor) if factor.dtype.kind == "c" else factor)

    return Derivative(
        lambda tangent, *values: times(tangent, partial(*values)), pull, _reads(partial)
    )


SAME = explicit(lambda seed: seed)
NEGATED = explicit(lambda seed: -seed)


def broadcast_shapes(operands: Sequence[Value]) -> Shape:
    shape: Shape = ()
    for operand in operands:
        if (other := operand.shape) and other != shape:
            shape = _common_shape(shape, other) if shape else other
    return shape


_common_shape = functools.lru_cache(maxsize=1024)(np.broadcast_shapes)


def elementwise(
    name: str,
    kernel: Callable[..., Value],
    dtype: Callable[..., DType],
    *partials: Callable[..., Value] | Derivative | None,
) -> Op:
    """Declare a pointwise op. ``dtype`` maps the operands' dtypes to the result's."""
    rules = [p if p is None or isinstance(p, Derivative) else _from_partial(p) for p in partials]

    def infer(*operands: Value, **params: Any) -> Spec:
        return Spec(broadcast_shapes(operands), dtype(*[x.dtype for x in operands], **params))

    def batch(size: int, batched: Sequence[bool], *operands: Value, **params: Any) -> Value:
        is_aligned = all(batched) and len(operands) < 3 and operands[0].ndim == operands[-1].ndim
        return op.apply(operands if is_aligned else align_examples(batched, operands), params)

    def jvp(tangents: Sequence[Value], out: Value, *operands: Value, **params: Any) -> Value:
        values = (*operands, out)
        pushed = (
            rule.push(tangent, *[values[position] for position in rule.reads])
            for rule, tangent in zip(rules, tangents, strict=True)
            if rule and tangent is not None
        )
        terms = [term for term in pushed if term is not None]  # a rule may find that it is zero
        return broadcast(functools.reduce(operator.add, terms), out.shape) if terms else None

    def vjp(cotangent: Value, wanted: Sequence[bool], out: Value, *operands: Value) -> list[Value]:
        values = (*operands, out)
        parts: list[Value] = []
        for position, rule in enumerate(rules):
            if rule is None or not wanted[position]:
                parts.append(None)
            elif rule is SAME:
                parts.append(cotangent)
            elif len(rule.reads) == 1:
                parts.append(rule.pull(cotangent, values[rule.reads[0]]))
            else:
                parts.append(rule.pull(cotangent, *[values[n] for n in rule.reads]))
        return parts

    def saves(wanted: Sequence[bool]) -> frozenset[int]:
        used = (rule for rule, want in zip(rules, wanted, strict=True) if rule and want)
        return frozenset(position for rule in used for position in rule.reads)

    op = Op(name, kernel, infer, batch, *((jvp, vjp, saves) if any(rules) else ()))
    POINTWISE.add(op)
    return op


def pointwise(
    ufunc: np.ufunc,
    *partials: Callable[..., Value] | Derivative | None,
    kernel: Callable[..., Value] | None = None,
) -> Op:
    """Declare a ufunc as an op."""

    @functools.cache
    def dtype(*dtypes: DType) -> DType:
        *loop, result = ufunc.resolve_dtypes((*dtypes, None))
        if tuple(loop) != dtypes:
            raise TypeError(f"{ufunc.__name__} has no loop for exactly {dtypes}")
        return result

    op = UFUNC_OPS[ufunc] = elementwise(ufunc.__name__, kernel or ufunc, dtype, *partials)
    return op


def _common(*dtypes: DType) -> DType:
    if len(set(dtypes)) > 1:
        raise TypeError(f"operands must have one dtype, not {dtypes}")
    return dtypes[0]


def constant(number: complex, like: Value) -> Value:
    return like.dtype.type(number)


def is_complex(x: Value) -> bool:
    return bool(x.dtype.kind == "c")


def conj(x: Value) -> Value:
    return OPS["conjugate"](x) if x.dtype.kind == "c" else x


def equal(x: Value, y: Value) -> Value:
    return OPS["equal"](x, y if hasattr(y, "dtype") else constant(y, x))


def real_dtype(dtype: DType) -> DType:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def where(condition: Value, x: Value, y: Value) -> Value:
    """``select``, where one of the branches may be a Python number."""
    if not hasattr(x, "dtype"):
        x = constant(x, y)
    return select(condition, x, y if hasattr(y, "dtype") else constant(y, x))


select = elementwise(
    "where",
    np.where,
    lambda condition, *branches: _common(*branches),
    None,
    explicit(lambda seed, x: where(x, seed, 0)),
    explicit(lambda seed, x: where(x, 0, seed)),
)


def convert(x: Value, dtype: DType) -> Value:
    """``x`` in another dtype. From complex to real, it keeps the real part."""
    if x.dtype == dtype:
        return x
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        return convert(real(x), dtype)
    return cast(x, dtype=dtype)


cast = elementwise("astype", lambda x, dtype: x.astype(dtype), lambda source, dtype: dtype)
cast.jvp = lambda tangents, out, x, dtype: convert(tangents[0], dtype)
cast.vjp = lambda cotangent, wanted, out, x, dtype: [convert(cotangent, x.dtype)]


def _complex_kernel(x: Value, y: Value) -> Value:
    # `x + 1j * y` would turn an infinite y into NaN in the real part.
    out = np.empty(np.broadcast_shapes(x.shape, y.shape), np.result_type(x.dtype, np.complex64))
    out.real, out.imag = x, y
    return out


def _as_real_part(x: Value) -> Value:
    return make_complex(x, constant(0, x))


def _as_imaginary_part(x: Value) -> Value:
    return make_complex(constant(0, x), x)


make_complex = elementwise(
    "complex",
    _complex_kernel,
    lambda *parts: np.result_type(_common(*parts), np.complex64),
    explicit(lambda seed: _as_real_part(seed), lambda seed: real(seed)),
    explicit(lambda seed: _as_imaginary_part(seed), lambda seed: imag(seed)),
)
real: Op = elementwise(
    "real", lambda x: x.real.copy(), real_dtype, explicit(lambda seed: real(seed), _as_real_part)
)
imag: Op = elementwise(
    "imag",
    lambda x: x.imag.copy(),
    real_dtype,
    explicit(lambda seed: imag(seed), _as_imaginary_part),
)


def _scale_kernel(seed: Value, factor: Value, either: bool = False) -> Value:
    product = seed * factor
    # The sum of the squares is NaN if any element is. It takes one pass, and no temporary.
    witness = product if product.ndim == 0 else np.vdot(flat := product.ravel("K"), flat)
    if witness == witness:
        return product
    return np.where((seed == 0) | (either & (factor == 0)), constant(0, product), product)


# The zero rule. `scale` is a product that is zero wherever its first operand is, even against
# inf or NaN. It is bilinear, so unlike a `where` it keeps the curvature at a zero cotangent.
# Its own derivative multiplies two seeds, and `scale_either` lets each of them be the zero.
def _times_seed(seed: Value, x: Value) -> Value:
    return scale_either(seed, x)


_BY_FIRST = explicit(_times_seed, lambda seed, x: _times_seed(seed, conj(x)))
scale: Op = elementwise("scale", _scale_kernel, _common, lambda y: y, _BY_FIRST)
scale_either: Op = elementwise(
    "scale_either",
    lambda x, y: _scale_kernel(x, y, either=True),
    _common,
    explicit(lambda seed, y: _times_seed(seed, y), lambda seed, y: _times_seed(seed, conj(y))),
    _BY_FIRST,
)


def _uniform_number(x: Value) -> Value | None:
    """The one finite number that a constant holds throughout, if it is known to."""
    if isinstance(x, Tensor) or (x.shape and (any(x.strides) or not x.size)):
        return None
    number = x.flat[0] if x.shape else x
    return number if cmath.isfinite(number) else None


def times(seed: Value, factor: Value) -> Value:
    """A tangent or cotangent times a partial derivative, under the zero rule."""
    if type(factor) is np.float64 and cmath.isfinite(factor):  # the commonest case, first
        return seed * factor
    if _uniform_number(factor) is not None or _uniform_number(seed):
        return seed * factor
    return scale.apply((seed, factor), NO_PARAMS)
