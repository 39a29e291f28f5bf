"""Each structured derivative of every sample agrees with the dense Jacobian or Hessian.

Those are themselves checked against differences and JAX, in ``tests/ops``.
"""

import zlib

import numpy as onp
import pytest
from op_table.compare import assert_near
from op_table.functions import both_sides, is_double, variables_of
from op_table.table import each_sample

import functrans as ft
import functrans.numpy as np

pytestmark = pytest.mark.slow
MOST_INPUTS = 40


def as_real(x):
    x = np.ravel(x)
    return np.concatenate([x.real, x.imag]) if x.dtype.kind == "c" else x


def on_vectors(sample):
    """The sample as a map between real vectors, and a point."""
    function, point = both_sides(sample)[0], variables_of(sample)
    ends = onp.cumsum([as_real(x).size for x in point])

    def flat(vector):
        parts = np.split(vector, ends[:-1])
        values = [
            (v[: len(v) // 2] + 1j * v[len(v) // 2 :] if onp.iscomplexobj(x) else v).reshape(
                onp.shape(x)
            )
            for x, v in zip(point, parts, strict=True)
        ]
        values = [
            v if isinstance(x, onp.ndarray) else v[()] for x, v in zip(point, values, strict=True)
        ]
        return np.concatenate([as_real(y) for y in function(*values)])

    return flat, onp.concatenate([as_real(x) for x in point])


def applies(sample):
    return is_double(sample) and 0 < on_vectors(sample)[1].size <= MOST_INPUTS


def pattern_and_values(transform, f, x, sample):
    """One in eight is compiled. The rest run the same transform without its jit."""
    function = transform(f)
    return (function if zlib.crc32(str(sample).encode()) % 8 == 0 else function.__wrapped__)(
        x
    ).toarray()


@each_sample(applies)
def test_first_derivatives_agree_with_the_dense_jacobian(sample):
    f, x = on_vectors(sample)
    value, dense, v = f(x.copy()), ft.jacfwd(f)(x), onp.cos(onp.arange(x.size))
    assert_near(pattern_and_values(ft.sparse_jacobian, f, x, sample), dense, 1e-9)
    for got, want in zip(ft.value_and_jacobian(f)(x), (value, dense), strict=True):
        assert_near(got, want, 1e-9)
    assert_near(ft.linearize(f, x)[1](v), dense @ v, 1e-9)
    if 0 < value.size <= MOST_INPUTS and abs(value).max() < 1e3:
        root = ft.custom_root(lambda y, x: np.sinh(y) - f(x), lambda x: onp.arcsinh(value))
        assert_near(ft.jacrev(root)(x), dense / onp.hypot(1, value)[:, None], 1e-9)


@each_sample(applies)
def test_second_derivatives_agree_with_the_dense_hessian(sample):
    inner, x = on_vectors(sample)

    def f(v):  # the inner map gives each op a Laplacian to carry, as well as a Jacobian
        return inner(v + 0.3 * (v - x) * np.roll(v - x, 1) + 0.2 * (v - x) ** 2)

    def loss(v):
        y = inner(v)
        return np.sum(onp.cos(onp.arange(y.size)) * y * (y + 1))

    with ft.debug_mode():
        laplacian = ft.laplacian(f)(x)
    assert_near(laplacian, onp.trace(ft.jacfwd(ft.jacfwd(f))(x), axis1=1, axis2=2), 1e-8)
    dense, v = ft.hessian(loss)(x), onp.cos(onp.arange(x.size))
    assert_near(pattern_and_values(ft.sparse_hessian, loss, x, sample), dense, 1e-8)
    assert_near(ft.hvp(loss, (x,), (v,)), dense @ v, 1e-8)
