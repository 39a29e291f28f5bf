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
from typing import Unpack

import numpy as np

from functrans._core.dispatch import NO_PARAMS, OPS, RESULT, Declared, Op, Tensor
from functrans._core.sizes import OPEN, for_any_size
from functrans._core.spec import (
    DType,
    Flags,
    NDArray,
    Seeds,
    Shape,
    Shaped,
    Spec,
    Value,
    common_shape,
)
from functrans._ops.conditions import (
    any_operand,
    left_to_ufunc,
    two_of_one_dtype,
)
from functrans._ops.notation import by_position
from functrans._ops.shapes import align_examples, broadcast

POINTWISE: set[Op] = set()
UFUNC_OPS: dict[np.ufunc, Op] = {}

_POSITIONS = {"x": 0, "y": 1, "out": RESULT}


@dataclass(frozen=True, slots=True)
class Derivative:
    """A linear map and its conjugate transpose, as functions of a seed and the values read."""

    push: Callable[..., Value | None]
    pull: Callable[..., Value | None]
    reads: tuple[int, ...]


def _reads(function: Callable[..., object], skip: int = 0) -> tuple[int, ...]:
    code = function.__code__
    return tuple(_POSITIONS[name] for name in code.co_varnames[skip : code.co_argcount])


def explicit(
    push: Callable[..., Value | None], pull: Callable[..., Value] | None = None
) -> Derivative:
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


@for_any_size
def broadcast_shapes(operands: Sequence[Shaped]) -> Shape:
    shape: Shape = ()
    for operand in operands:
        if (other := operand.shape) and other != shape:
            # An answer that is remembered would leave no guard.
            shape = (common_shape if OPEN else _common_shape)(shape, other) if shape else other
    return shape


_common_shape = functools.lru_cache(maxsize=1024)(common_shape)


def elementwise(
    name: str,
    kernel: Callable[..., Value],
    dtype: Callable[..., DType],
    *partials: Callable[..., Value] | Derivative | None,
    **fields: Unpack[Declared],
) -> Op:
    """Declare a pointwise op. ``dtype`` maps the operands' dtypes to the result's."""
    rules = [p if p is None or isinstance(p, Derivative) else _from_partial(p) for p in partials]

    def infer(*operands: Value, **params: object) -> Spec:
        return Spec(broadcast_shapes(operands), dtype(*[x.dtype for x in operands], **params))

    def batch(size: int, batched: Flags, *operands: Value, **params: object) -> Value:
        is_aligned = all(batched) and len(operands) < 3 and operands[0].ndim == operands[-1].ndim
        return op.apply(operands if is_aligned else align_examples(batched, operands), params)

    def jvp(
        tangents: Sequence[Value], out: Value, *operands: Value, **params: object
    ) -> Value | None:
        values = (*operands, out)
        pushed = (
            rule.push(tangent, *[values[position] for position in rule.reads])
            for rule, tangent in zip(rules, tangents, strict=True)
            if rule and tangent is not None
        )
        terms = [term for term in pushed if term is not None]  # a rule may find that it is zero
        return broadcast(functools.reduce(operator.add, terms), out.shape) if terms else None

    def vjp(cotangent: Value, wanted: Flags, out: Value, *operands: Value) -> Seeds:
        values = (*operands, out)
        parts: list[Value | None] = []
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

    def saves(wanted: Flags) -> frozenset[int]:
        used = (rule for rule, want in zip(rules, wanted, strict=True) if rule and want)
        return frozenset(position for rule in used for position in rule.reads)

    op = Op(name, kernel, infer, batch, **fields)
    if any(rules):
        op.jvp, op.vjp, op.saves = jvp, vjp, saves
    POINTWISE.add(op)
    return op


def pointwise(
    ufunc: np.ufunc,
    *partials: Callable[..., Value] | Derivative | None,
    kernel: Callable[..., Value] | None = None,
    **fields: Unpack[Declared],
) -> Op:
    """Declare a ufunc as an op."""

    @functools.cache
    def dtype(*dtypes: DType) -> DType:
        *loop, result = ufunc.resolve_dtypes((*dtypes, None))
        if tuple(loop) != dtypes:
            raise TypeError(f"{ufunc.__name__} has no loop for exactly {dtypes}")
        return result

    fields["accepts"] = left_to_ufunc
    op = UFUNC_OPS[ufunc] = elementwise(ufunc.__name__, kernel or ufunc, dtype, *partials, **fields)
    return op


def _common(*dtypes: DType) -> DType:
    if len(set(dtypes)) > 1:
        raise TypeError(f"operands must have one dtype, not {dtypes}")
    return dtypes[0]


def constant(number: complex, like: Shaped) -> NDArray:
    return like.dtype.type(number)


def _beside(x: Value | complex, other: Value | complex) -> Value:
    """A value as it is, or a Python number in the dtype of the other, which is then a value."""
    return x if hasattr(x, "dtype") else other.dtype.type(x)  # type: ignore[return-value, union-attr]


def is_complex(x: Shaped) -> bool:
    return bool(x.dtype.kind == "c")


def conj(x: Value) -> Value:
    return OPS["conjugate"](x) if x.dtype.kind == "c" else x


def equal(x: Value, y: Value | complex) -> Value:
    return OPS["equal"](x, _beside(y, x))


def real_dtype(dtype: DType) -> DType:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def where(condition: Value, x: Value | complex, y: Value | complex) -> Value:
    """``select``, where one of the branches may be a Python number."""
    return select(condition, _beside(x, y), _beside(y, x))


select = elementwise(
    "where",
    np.where,
    lambda condition, *branches: _common(*branches),
    None,
    explicit(lambda seed, x: where(x, seed, 0)),
    explicit(lambda seed, x: where(x, 0, seed)),
    accepts=lambda condition, x, y: condition.dtype.kind == "b",
)


def convert(x: Value, dtype: DType) -> Value:
    """``x`` in another dtype. From complex to real, it keeps the real part."""
    if x.dtype == dtype:
        return x
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        return convert(real(x), dtype)
    return astype(x, dtype=dtype)


astype = elementwise(
    "astype",
    lambda x, dtype: x.astype(dtype),
    lambda source, dtype: dtype,
    accepts=lambda x, *, dtype: True,
    notation=by_position("astype"),
)
astype.jvp = lambda tangents, out, x, dtype: convert(tangents[0], dtype)
astype.vjp = lambda cotangent, wanted, out, x, dtype: [convert(cotangent, x.dtype)]


def _complex_kernel(x: NDArray, y: NDArray) -> NDArray:
    # `x + 1j * y` would turn an infinite y into NaN in the real part.
    out = np.empty(common_shape(x.shape, y.shape), np.result_type(x.dtype, np.complex64))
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
    accepts=two_of_one_dtype,
)
real: Op = elementwise(
    "real",
    lambda x: x.real.copy(),
    real_dtype,
    explicit(lambda seed: real(seed), _as_real_part),
    accepts=any_operand,
)
imag: Op = elementwise(
    "imag",
    lambda x: x.imag.copy(),
    real_dtype,
    explicit(lambda seed: imag(seed), _as_imaginary_part),
    accepts=any_operand,
)


def _scale_kernel(seed: NDArray, factor: NDArray, either: bool = False) -> NDArray:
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
scale: Op = elementwise(
    "scale",
    _scale_kernel,
    _common,
    lambda y: y,
    _BY_FIRST,
    accepts=two_of_one_dtype,
    is_product=True,
)
scale_either: Op = elementwise(
    "scale_either",
    lambda x, y: _scale_kernel(x, y, either=True),
    _common,
    explicit(lambda seed, y: _times_seed(seed, y), lambda seed, y: _times_seed(seed, conj(y))),
    _BY_FIRST,
    accepts=two_of_one_dtype,
    is_product=True,
)


def _uniform_number(x: Value) -> Value | None:
    """The one finite number that a constant holds throughout, if it is known to."""
    if isinstance(x, Tensor) or (x.shape and (any(x.strides) or not x.size)):
        return None
    number = x.flat[0] if x.shape else x
    return number if cmath.isfinite(number) else None


def times(seed: Value, factor: Value) -> Value:
    """A tangent or cotangent times a partial derivative, under the zero rule."""
    # The commonest case comes first.
    if type(factor) is np.float64 and cmath.isfinite(factor):  # type: ignore[comparison-overlap]
        return seed * factor
    if _uniform_number(factor) is not None or _uniform_number(seed):
        return seed * factor
    return scale.apply((seed, factor), NO_PARAMS)
