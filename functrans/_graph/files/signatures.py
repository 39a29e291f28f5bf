"""The ops that a file may name, and what each one asks of its operands and parameters.

An op's own ``infer`` trusts its caller, and so does the native backend. Where an op's condition
here holds, the inferred shapes are the true ones, and every static address is within its array.
A condition's positional arguments are the operands, and its keywords are the parameters.
"""

import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._core.dispatch import OPS, Op
from functrans._core.spec import Shape, Spec, Value, is_inexact, spec_of
from functrans._graph.loops import Walk
from functrans._graph.program import Program
from functrans._ops.memory import Key, sliced_shape, take

Condition = Callable[..., object]

_TRUTH = Spec((), bool)


def _are_axes(axes: Sequence[int], ndim: int) -> bool:
    return len(set(axes)) == len(axes) and all(0 <= axis < ndim for axis in axes)


def is_permutation(axes: Sequence[int], ndim: int) -> bool:
    return len(axes) == ndim and _are_axes(axes, ndim)


def is_key(key: Key, shape: Shape) -> bool:
    pairs = zip(key, shape, strict=False)
    return len(key) <= len(shape) and all(isinstance(i, slice) or -n <= i < n for i, n in pairs)


def broadcasts(shape: Shape, target: Shape) -> bool:
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(n in (1, m) for n, m in pairs)


def _one_dtype(*values: Value) -> bool:
    return len({x.dtype for x in values}) == 1


def _unary(x: Value) -> bool:
    return True


def _binary(x: Value, y: Value) -> bool:
    return _one_dtype(x, y)


def _ufunc(*operands: Value) -> bool:
    return True  # its inference asks the ufunc for a loop of exactly these dtypes


def _derivative(x: Value, *, order: int) -> bool:
    return is_inexact(x) and order >= 0


def _partial_derivative(count: int) -> Condition:
    return lambda *operands, orders: (
        len(operands) == count == len(orders) + 1 and _one_dtype(*operands) and min(orders) >= 0
    )


def _concatenate(*parts: Value, axis: int) -> bool:
    others = {(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in parts}
    return len(others) == 1 and _one_dtype(*parts) and 0 <= axis < parts[0].ndim


def _read(x: Value, *indices: Value, key: Key, axes: Shape = ()) -> bool:
    return (
        is_key(key, x.shape)
        and _are_axes(axes, len(sliced_shape(x.shape, key)))
        and len(axes) == len(indices)
        and all(index.dtype.kind in "iu" for index in indices)
    )


def _write(x: Value, new: Value, *indices: Value, key: Key, axes: Shape = ()) -> bool:
    return (
        _read(x, *indices, key=key, axes=axes)
        and _one_dtype(x, new)
        and broadcasts(new.shape, take.infer(x, *indices, key=key, axes=axes).shape)
    )


def _reduction(x: Value, *, axes: Shape) -> bool:
    return _are_axes(axes, x.ndim)


def _logical_reduction(x: Value, *, axes: Shape) -> bool:
    return _are_axes(axes, x.ndim) and x.dtype.kind == "b"


def _along_axis(x: Value, *, axis: int) -> bool:
    return bool(0 <= axis < x.ndim)


def _fourier(length: Callable[[int], int]) -> Condition:
    return lambda x, *, n, axis, norm: (
        is_inexact(x)
        and _along_axis(x, axis=axis)
        and x.shape[axis] == length(n)
        and norm in ("backward", "ortho", "forward")
    )


def _convolve(a: Value, b: Value, *, start: int, length: int) -> bool:
    return _one_dtype(a, b) and 0 <= start <= start + length < a.shape[-1] + b.shape[-1]


def _search(ordered: Value, needles: Value, *, side: str) -> bool:
    rows = ordered.shape[:-1]
    return ordered.ndim > 0 and needles.shape[: len(rows)] == rows and side in ("left", "right")


def _matrix(a: Value) -> bool:
    return a.ndim >= 2 and is_inexact(a)


def _square(a: Value) -> bool:
    return _matrix(a) and a.shape[-1] == a.shape[-2]


def _system(a: Value, b: Value) -> bool:
    return _square(a) and _matrix(b) and _one_dtype(a, b) and b.shape[-2] == a.shape[-1]


def _eigh(a: Value, *, lower: bool, driver: Any = None, subset: Any = None) -> bool:
    in_range = subset is None or (len(subset) == 2 and 0 <= subset[0] <= subset[1] < a.shape[-1])
    return _square(a) and in_range and driver in (None, "ev", "evd", "evr", "evx")


def _pseudoinverse(
    a: Value, relative: Value, absolute: Value, *, hermitian: bool, truncates: bool
) -> bool:
    fit = all(broadcasts(cutoff.shape, a.shape[:-2]) for cutoff in (relative, absolute))
    return fit and (_square(a) if hermitian else _matrix(a))


def _sylvester(a: Value, b: Value, q: Value) -> bool:
    one_stack = a.shape[:-2] == b.shape[:-2] == q.shape[:-2]
    return one_stack and _system(a, q) and _square(b) and q.shape[-1] == b.shape[-1]


def _banded(bands: Value, b: Value, *, upper: int, definite: bool = False) -> bool:
    fit = _matrix(bands) and _matrix(b) and b.shape[:-1] == (*bands.shape[:-2], bands.shape[-1])
    return fit and _one_dtype(bands, b) and 0 <= upper < bands.shape[-2]


def _alike(these: Sequence[Value], those: Sequence[Value]) -> bool:
    return list(map(spec_of, these)) == list(map(spec_of, those))


def _cond(*operands: Value, branches: Sequence[Program]) -> bool:
    if_false, if_true = branches
    return (
        _alike(operands[:1], [_TRUTH])
        and all(_alike(operands, branch.inputs) for branch in branches)
        and _alike(if_false.outputs, if_true.outputs)
    )


def _while(*operands: Value, test: Program, body: Program) -> bool:
    return (
        all(_alike(operands, program.inputs) for program in (test, body))
        and _alike(test.outputs, [_TRUTH])
        and _alike(body.outputs, operands[len(operands) - len(body.outputs) :])
    )


def _scan(*operands: Value, body: Program, walk: Walk) -> bool:
    constants, carry, sequences = walk.split(operands)
    items = [Spec(x.shape[1:], x.dtype) for x in sequences]
    return (
        (len(constants), len(carry)) == (walk.constants, walk.carried)
        and walk.length >= 0
        and all(x.shape[:1] == (walk.length,) for x in sequences)
        and _alike(body.inputs, [*constants, *carry, *items])
        and _alike(body.outputs[: walk.carried], carry)
    )


def _each(names: str, condition: Condition) -> dict[str, Condition]:
    return dict.fromkeys(names.split(), condition)


_CORE: dict[str, Condition] = {
    **_each(
        """equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor
        logical_not bitwise_and bitwise_or bitwise_xor invert bitwise_count left_shift right_shift
        gcd lcm isinf isfinite isnan signbit spacing floor ceil rint trunc floor_divide add subtract
        multiply divide negative positive conjugate reciprocal square remainder fmod nextafter
        heaviside ldexp power float_power sqrt cbrt exp exp2 expm1 log log2 log10 log1p logaddexp
        logaddexp2 sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh hypot
        arctan2 deg2rad radians rad2deg degrees absolute fabs sign copysign maximum minimum fmax
        fmin""",
        _ufunc,
    ),
    **_each("copy stop_gradient real imag squared_magnitude share_ties", _unary),
    **_each("exponent fraction", lambda x: x.dtype.kind == "f"),
    **_each("complex scale scale_either divide_or_zero matmul", _binary),
    **_each("sinc i0", _derivative),
    "astype": lambda x, *, dtype: True,
    "where": lambda condition, x, y: condition.dtype.kind == "b",
    "reshape": lambda x, *, shape: math.prod(shape) == math.prod(x.shape),
    "transpose": lambda x, *, axes: is_permutation(axes, x.ndim),
    "broadcast_to": lambda x, *, shape: broadcasts(x.shape, shape),
    "concatenate": _concatenate,
    "stack": lambda *parts, axis: len(set(map(spec_of, parts))) == 1 and 0 <= axis <= parts[0].ndim,
    "slice": lambda x, *, key: is_key(key, x.shape),
    "take": _read,
    **_each("put add_at", _write),
    **_each("sum prod max min apex euclidean_norm", _reduction),
    **_each("any all", _logical_reduction),
    **_each("cumsum cumprod argmax argmin argsort", _along_axis),
    **_each("argpartition partition_order", lambda x, *, kth: x.ndim > 0),
    "searchsorted": _search,
    "tie_means": lambda x, ordered: x.ndim > 0 and x.shape == ordered.shape,
    "bin_count": lambda x, *, estimator, limits: x.ndim > 0,
    "convolve": _convolve,
    **_each("fft ifft rfft", _fourier(lambda n: n)),
    "irfft": _fourier(lambda n: n // 2 + 1),
    **_each("inv inverse_or_nan det slogdet cofactors cholesky lu_factor complex_eig", _square),
    "det_curvature": lambda a, direction: _system(a, direction) and _square(direction),
    "solve": _system,
    "solve_triangular": lambda a, b, *, lower: _system(a, b),
    "row_order": lambda pivots: pivots.ndim > 0 and pivots.dtype.kind in "iu",
    "qr": lambda a, *, mode: _matrix(a) and mode in ("reduced", "complete"),
    "lock_phase": lambda vectors, pivots: _matrix(vectors),
    "eigh": _eigh,
    "eigvalsh": lambda a, *, lower: _square(a),
    "svd": lambda a, *, full_matrices: _matrix(a),
    "svdvals": _matrix,
    "pseudoinverse": _pseudoinverse,
    "check": lambda holds, *, error: holds.dtype == np.bool_,
    "checkpoint": lambda *operands, body: _alike(operands, body.inputs),
    "cond": _cond,
    "while": _while,
    "scan": _scan,
}

_SPECIAL: dict[str, Condition] = {
    **_each(
        """erf erfc erfi erfcx wofz erfinv erfcinv dawsn ndtr log_ndtr ndtri zeta riemann_zeta psi
        gamma rgamma gammaln loggamma gammasgn betaln beta binom poch expit logit log_expit xlogy
        xlog1py entr rel_entr kl_div exprel scipy_expm1 scipy_log1p scipy_cbrt exp1 expi boxcox
        boxcox1p huber pseudo_huber jv yv iv kv ive kve yn kn j0 j1 y0 y1 scipy_i0 i1 k0 k1 i0e i1e
        k0e k1e ellipk ellipe gammainc gammaincc gammaincinv gammainccinv betainc betaincc
        betaincinv stdtr stdtrit""",
        _ufunc,
    ),
    **_each("erfcx_derivative exprel_derivative ellipk_derivative ellipe_derivative", _derivative),
    **_each("gammainc_derivative stdtr_derivative", _partial_derivative(2)),
    "betainc_derivative": _partial_derivative(3),
}

_LINALG: dict[str, Condition] = {
    **_each("expm complex_sqrtm", _square),
    "solve_sylvester": _sylvester,
    "solve_banded": _banded,
}

CONDITIONS = _CORE | _SPECIAL | _LINALG


def op_named(name: str) -> Op:
    """One of these ops. Some are declared only once the module that uses them is imported."""
    importlib.import_module("functrans.numpy")
    if name in _SPECIAL:
        importlib.import_module("functrans.scipy.special")
    elif name in _LINALG:
        importlib.import_module("functrans.scipy.linalg")
    return OPS[name]
