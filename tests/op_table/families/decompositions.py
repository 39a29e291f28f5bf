"""Factorisations, spectra and least squares."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.linalg import LinAlgError

import op_table
from op_table import complexes, floats, given

Sample = partial(op_table.Sample, grows=False)  # native code runs the same kernels at any size


def graded(*shape, dtype=float, layout="C"):
    """Near a positive diagonal whose entries are well apart. The two triangles differ."""
    noise = (complexes if np.dtype(dtype).kind == "c" else floats)(
        *shape, dtype=dtype, within=(0.1, 0.3), layout=layout
    )

    def draw(rng, size):
        return noise.draw(rng, size) + np.eye(*size[-2:]) * np.arange(1, size[-1] + 1)

    return replace(noise, draw=draw)


def samples():
    for call in "cholesky(x)", "eigh(x)", "eigvalsh(x)", "eig(x)", "svd(x)", "qr(x)", "pinv(x)":
        code = f"np.linalg.{call}"
        yield Sample(code, graded(3, 3))
        yield Sample(code, graded(3, 3, dtype=complex))
        yield Sample(code, graded(2, 3, 3, dtype="f4", layout="F"), brief=True)
        yield Sample(code, floats(0, 0), brief=True)
        yield Sample(code, given([[2, 1], [1, 3]]), brief=True)
        yield Sample(code, floats(3), raises=LinAlgError)
    for call in "cholesky(x, upper=True)", "eigh(x, 'U')", "eigvalsh(x, 'U')", "eigvals(x)":
        yield Sample(f"np.linalg.{call}", graded(2, 3, 3, dtype=complex), brief=True)
    yield Sample("np.linalg.cholesky(x)", graded(9, 2, 2, dtype=complex), brief=True)
    yield Sample("np.linalg.cholesky(-x); x", graded(2, 2), raises=LinAlgError)
    yield Sample("np.linalg.eigh(x, 'X')", graded(2, 2), raises=ValueError)
    yield Sample("np.linalg.eig(x)", given([[1.0, -2.0, 0.1], [1.0, 0.5, 0.3], [0.2, 0.1, 3.0]]))
    yield Sample("np.linalg.eigvals(x)", graded(3, 3), brief=True)

    for shape in (4, 2), (2, 4):
        for call in "svd(x, False)", "qr(x)", "pinv(x)":
            yield Sample(f"np.linalg.{call}", graded(*shape, dtype=complex))
        yield Sample("np.linalg.svd(x)", graded(*shape), smooth=False, brief=True)
    yield Sample("np.linalg.svd(x)[0][:, :2]", graded(4, 2))
    yield Sample("np.linalg.svd(x)", graded(2, 3))
    yield Sample("np.linalg.svdvals(x)", graded(2, 3, dtype=complex))
    yield Sample("np.linalg.svd(x, compute_uv=False)", graded(2, 3, 2), brief=True)
    for vectors in True, False:
        code = f"np.linalg.svd(x - 1, compute_uv={vectors}, hermitian=True)"
        yield Sample(code, graded(3, 3), brief=True)
    yield Sample("np.linalg.qr(x, 'complete')", graded(3, 2))
    yield Sample("np.linalg.qr(x, 'r')", graded(2, 3, 2), brief=True)
    yield Sample("np.linalg.qr(x, 'thin')", graded(2, 2), raises=ValueError)

    yield Sample("np.linalg.pinv(x, 0.45)", graded(4, 3, dtype=complex))
    yield Sample("np.linalg.pinv(x @ y, rtol=None)", graded(4, 2), graded(2, 3))
    yield Sample("np.linalg.pinv(x, hermitian=True)", graded(3, 3, dtype=complex), brief=True)
    yield Sample("np.linalg.pinv(x, 0.1, rtol=0.1)", graded(2, 2), raises=ValueError)
    ranks = "[np.linalg.matrix_rank(x, **k) for k in ({}, {'tol': 1.6}, {'rtol': 0.85})]"
    yield Sample(ranks, graded(2, 4, 3), smooth=False, brief=True)

    lstsq = "np.linalg.lstsq(x, y)"
    yield Sample(lstsq, graded(4, 2), floats(4))
    yield Sample(lstsq, graded(2, 3, dtype=complex), floats(2, 2), brief=True)
    yield Sample(lstsq, graded(3, 2, dtype="f4"), floats(3, 2, dtype="f4"), brief=True)
    yield Sample("np.linalg.lstsq(x, y, -1)", graded(3, 2), floats(3), brief=True)
    yield Sample("np.linalg.lstsq(x, y, 0.45)", graded(4, 3), floats(4), brief=True)
    yield Sample(lstsq, graded(3, 2), floats(2), raises=LinAlgError)
