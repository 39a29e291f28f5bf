import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import scipy.signal
from algorithms import in_place
from oracles import close, rand

import functrans as ft


def positive_qr(a):
    q, r = np.linalg.qr(a)
    signs = np.sign(np.diag(r))
    return q * signs, r * signs[:, None]


def dense_tridiagonal(below, diagonal, above, right):
    return np.linalg.solve(np.diag(below, -1) + np.diag(diagonal) + np.diag(above, 1), right)


def filtered(u, rate):
    for _ in range(2):
        u = u + rate * np.pad(scipy.ndimage.laplace(u)[1:-1, 1:-1, 1:-1], 1)
    return u


# Each algorithm, its arguments, and an independent way to its result.
CASES = {
    in_place.lu: ((rand(4, 4),), lambda a: scipy.linalg.lu_factor(a)[0]),
    in_place.cholesky: ((rand(4, 4) + 4 * np.eye(4),), np.linalg.cholesky),
    in_place.gram_schmidt: ((rand(4, 3),), positive_qr),
    in_place.solve_tridiagonal: (
        (rand(4), rand(5) + 3, rand(4, seed=1), rand(5)),
        dense_tridiagonal,
    ),
    in_place.radix2_fft: ((rand(8) + 1j * rand(8, seed=1),), np.fft.fft),
    in_place.diffuse: ((rand(4, 3, 4), 0.1), filtered),
    in_place.n_body_step: ((rand(4, 3), rand(4, 3, seed=1), rand(4)), in_place.n_body_step),
    in_place.convolve: ((rand(3, 4), rand(3, 3)), lambda *x: scipy.signal.convolve2d(*x, "same")),
}


@pytest.mark.parametrize("stage", [ft.functionalize, ft.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("algorithm", CASES, ids=lambda f: f.__name__)
def test_value_and_derivatives(algorithm, stage):
    args, reference = CASES[algorithm]
    f = stage(ft.plain_numpy(algorithm))
    results = (g(*ft.tree.map(np.copy, args)) for g in (f, reference))
    for got, want in zip(*map(ft.tree.leaves, results), strict=True):
        close(got, want)
    assert ft.gradcheck(f, args)
