"""Products, inverses and solves of stacks of matrices."""

import functools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from functrans._core.dispatch import NO_PARAMS, RESULT, Op
from functrans._core.spec import (
    DType,
    Flags,
    NDArray,
    Seeds,
    Shape,
    Spec,
    Value,
    common_shape,
    spec_of,
)
from functrans._ops.bilinear import absorbed, including, may_absorb
from functrans._ops.conditions import (
    is_square,
    is_system,
)
from functrans._ops.pointwise import conj, scale_either, times, where
from functrans._ops.reductions import total
from functrans._ops.shapes import (
    align_examples,
    insert_axis,
    move_axis,
    reshape,
    swap_last,
)
from functrans._ops.ufuncs import absolute


def adjoint(a: Value) -> Value:
    return swap_last(conj(a) if a.dtype.kind == "c" else a)


def as_column(x: Value) -> Value:
    return insert_axis(x, x.ndim)


def as_row(x: Value) -> Value:
    return insert_axis(x, x.ndim - 1)


def per_matrix(x: Value) -> Value:
    """One number for each matrix of a stack, in a shape that broadcasts against the stack."""
    return reshape(x, (*x.shape, 1, 1)) if x.shape else x


def inner(a: Value, b: Value) -> Value:
    """The sum of the products of corresponding entries, for each matrix of a stack."""
    entries = a * b
    return total(entries, axes=(entries.ndim - 2, entries.ndim - 1))


def sum_terms(*terms: Value | None) -> Value:
    """None stands for zero, and at least one term must be something else."""
    return functools.reduce(operator.add, [term for term in terms if term is not None])


def always(*operands: Value, **params: object) -> bool:
    """The ``raises`` rule of an op that any operands may make raise."""
    return True


@functools.lru_cache(maxsize=1024)
def matmul_shape(a: Shape, b: Shape) -> Shape:
    if not a or not b:
        raise ValueError("matmul: an operand does not have enough dimensions; use * for scalars")
    if a[-1] != b[-2 if len(b) > 1 else 0]:
        raise ValueError(f"matmul: shapes {a} and {b} have a mismatch in their core dimension")
    stack = a[:-2] if a[:-2] == b[:-2] else common_shape(a[:-2], b[:-2])
    return stack + a[-2:-1] + (b[-1:] if len(b) > 1 else ())


def _matmul_batch(
    size: int, batched: Flags, a: Value, b: Value, absorbing: tuple[int, ...] = ()
) -> Value:
    shape = (size, *matmul_shape(a.shape[batched[0] :], b.shape[batched[1] :]))
    if not batched[1] and b.ndim <= 2:  # one large product rather than many small ones
        rows = reshape(a, (math.prod(a.shape[:-1]), a.shape[-1]))
        return reshape(product(rows, b, absorbing), shape)
    if not batched[0] and a.ndim <= 2 and b.ndim == 2:
        return product(b, swap_last(a) if a.ndim == 2 else a, _SWAPPED[absorbing])
    a = as_row(a) if a.ndim - batched[0] == 1 else a
    b = as_column(b) if b.ndim - batched[1] == 1 else b
    a, b = align_examples(batched, [a, b])
    return reshape(product(a, b, absorbing), shape)


_SMALL = 256  # elements
_SWAPPED: dict[tuple[int, ...], tuple[int, ...]] = {(): (), (0,): (1,), (1,): (0,), (0, 1): (0, 1)}


def product(a: Value, b: Value, absorbing: tuple[int, ...]) -> Value:
    """``a @ b``, under the zero rule for the operands at the positions ``absorbing``."""
    if type(a) is type(b) is np.ndarray and a.size <= _SMALL >= b.size and b.ndim <= 2 >= a.ndim:
        # The bulk of a backward pass through small matrices, for which `dot` starts fastest.
        out = a.dot(b)
        if (witness := np.vdot(out, out)) == witness:
            return out
    return matmul.apply((a, b), {"absorbing": absorbing} if absorbing else NO_PARAMS)


def _is_quiet_outer_product(a: NDArray, b: NDArray) -> bool:
    """Whether it is a large one that has no floating-point error to report."""
    if (
        a.size * b.size < 2**16
        or min(a.ndim, b.ndim) < 2
        or b.shape[-2] != 1
        or a.dtype.kind != "f"
    ):
        return False
    is_in_range = float(abs(a).max()) * float(abs(b).max()) < float(np.finfo(a.dtype).max)
    return is_in_range and np.geterr()["under"] == "ignore"


def _matmul_kernel(a: NDArray, b: NDArray, absorbing: tuple[int, ...] = ()) -> NDArray:
    if absorbing and a.ndim > 2 == b.ndim and a.size and a.flags.c_contiguous:
        rows = _matmul_kernel(a.reshape(-1, a.shape[-1]), b, absorbing)  # one product, not many
        return rows.reshape(*a.shape[:-1], b.shape[1])
    if absorbing:
        return absorbed(_matmul_kernel, a, b, absorbing)
    if a.shape[-1:] == (1,) and _is_quiet_outer_product(a, b):
        return np.einsum("...ij,...jk->...ik", a, b, order="C")  # which is thrice as fast
    return a @ b


def _by_first_factor(cotangent: Value, a: Value, b: Value, absorbing: tuple[int, ...]) -> Value:
    if b.ndim == 1:
        multiply = scale_either if 1 in absorbing else times
        return multiply(as_column(cotangent) if cotangent.ndim else cotangent, conj(b))
    if b.ndim > 2 and a.ndim == 1:
        cotangent = as_row(cotangent)
    return product(cotangent, adjoint(b), absorbing)


def _by_second_factor(cotangent: Value, a: Value, b: Value, absorbing: tuple[int, ...]) -> Value:
    if a.ndim == 1 and b.ndim == 1:
        return (scale_either if 0 in absorbing else times)(cotangent, conj(a))
    if a.ndim == 1:
        return product(as_column(conj(a)), as_row(cotangent), absorbing)
    if a.ndim == 2 or b.ndim > 2:
        return product(adjoint(a), cotangent, absorbing)
    rows = math.prod(a.shape[:-1])  # folding the stack into the rows sums over it
    folded = reshape(cotangent, (rows, *b.shape[1:]))
    return product(adjoint(reshape(a, (rows, a.shape[-1]))), folded, absorbing)


matmul: Op = Op(
    "matmul",
    _matmul_kernel,
    lambda a, b, absorbing=(): Spec(matmul_shape(a.shape, b.shape), a.dtype),
    batch=_matmul_batch,
    jvp=lambda tangents, out, a, b, absorbing=(): sum_terms(
        None if tangents[0] is None else product(tangents[0], b, including(absorbing, 0)),
        None if tangents[1] is None else product(a, tangents[1], including(absorbing, 1)),
    ),
    vjp=lambda cotangent, wanted, out, a, b, absorbing=(): (
        _by_first_factor(cotangent, a, b, including(absorbing, 0)) if wanted[0] else None,
        _by_second_factor(cotangent, a, b, including(absorbing, 1)) if wanted[1] else None,
    ),
    saves=lambda wanted: [1 - position for position in (0, 1) if wanted[position]],
    accepts=lambda a, b, *, absorbing=(): may_absorb(a, b, absorbing),
    symbol="@",
)


def _between(inverse: Value, seed: Value) -> Value:
    return -product(product(inverse, seed, (1,)), inverse, (0,))


def _inverse_op(
    name: str, kernel: Callable[[NDArray], NDArray], raises: Callable[..., bool] | None = None
) -> Op:
    op: Op = Op(
        name,
        kernel,
        spec_of,
        batch=lambda size, batched, a: op(a),
        jvp=lambda tangents, out, a: _between(out, tangents[0]),
        vjp=lambda cotangent, wanted, out, a: [_between(adjoint(out), cotangent)],
        saves=lambda wanted: (RESULT,),
        raises=raises,
        accepts=is_square,
    )
    return op


def _inverse_or_nan_kernel(a: NDArray) -> NDArray:
    try:
        return np.linalg.inv(a)
    except np.linalg.LinAlgError:
        singular = (np.linalg.slogdet(a)[0] == 0)[..., None, None]
        stand_in = np.where(singular, np.eye(a.shape[-1], dtype=a.dtype), a)
        return np.where(singular, np.nan, np.linalg.inv(stand_in))


inv = _inverse_op("inv", np.linalg.inv, raises=always)
inverse_or_nan = _inverse_op("inverse_or_nan", _inverse_or_nan_kernel)


def nan_where(condition: Value, dtype: DType) -> Value:
    """NaN or 1. As a factor it spoils higher derivatives too, which selecting a NaN would not."""
    return where(condition, dtype.type(math.nan), 1)


def reliable_inverse(a: Value, limit: float) -> Value:
    """The inverse, or NaN where the condition number is over the limit."""
    inverse = inverse_or_nan(a)
    sizes = [total(absolute(x), axes=(a.ndim - 2, a.ndim - 1)) for x in (a, inverse)]
    return inverse * per_matrix(nan_where(sizes[0] * sizes[1] > limit * a.shape[-1] ** 2, a.dtype))


def _solve_batch(size: int, batched: Flags, a: Value, b: Value) -> Value:
    if not batched[0] and a.ndim == 2 and b.ndim == 3:  # factorise once for all examples
        columns = reshape(move_axis(b, 0, 1), (b.shape[1], size * b.shape[2]))
        return move_axis(reshape(solve(a, columns), (b.shape[1], size, b.shape[2])), 1, 0)
    return solve(*align_examples(batched, [a, b]))


def _solve_jvp(tangents: Sequence[Value], out: Value, a: Value, b: Value) -> Value:
    return solve(a, sum_terms(tangents[1], None if tangents[0] is None else -(tangents[0] @ out)))


def _solve_vjp(cotangent: Value, wanted: Flags, out: Value, a: Value, b: Value) -> Seeds:
    by_b = solve(adjoint(a), cotangent)
    return [-product(by_b, adjoint(out), (0,)) if wanted[0] else None, by_b]


# The right-hand side is always a stack of matrices, never a vector.
solve: Op = Op(
    "solve",
    np.linalg.solve,
    lambda a, b: Spec(common_shape(a.shape[:-2], b.shape[:-2]) + b.shape[-2:], a.dtype),
    batch=_solve_batch,
    jvp=_solve_jvp,
    vjp=_solve_vjp,
    saves=lambda wanted: (0, RESULT),
    raises=always,
    accepts=is_system,
)
