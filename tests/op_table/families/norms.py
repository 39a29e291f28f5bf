"""Norms and condition numbers."""

from numpy.exceptions import AxisError
from numpy.linalg import LinAlgError

from op_table import Sample, complexes, floats, given, integers, matrices


def samples():
    for x in floats(3), complexes(2, 3, layout="F"), floats(), floats(0), integers(3):
        yield Sample("np.linalg.norm(x)", x)
    yield Sample("np.linalg.norm(x, axis=-1, keepdims=True)", floats(2, 3))
    yield Sample("np.linalg.norm(x, axis=1)", complexes(2, 3, 2, layout="F"), brief=True)
    yield Sample("ft.grad(np.linalg.norm)(x)", complexes(3), reference="x / np.linalg.norm(x)")
    yield Sample("np.linalg.norm(x, 3)", floats(4, layout="strided"))
    vectors = "[np.linalg.norm(x, p, 0) for p in (0, 1, 2, -1, 2.5, np.inf, -np.inf)]"
    yield Sample(vectors, floats(3, 2, dtype="f4"), brief=True)
    yield Sample(vectors, complexes(3), brief=True)
    orders = "('fro', 'nuc', 1, -1, 2, -2, np.inf, -np.inf)"
    yield Sample(f"[np.linalg.norm(x, p, (2, 0)) for p in {orders}]", floats(2, 2, 3), brief=True)
    yield Sample("np.linalg.matrix_norm(x, ord=1, keepdims=True)", floats(2, 2, 3), brief=True)
    yield Sample("np.linalg.vector_norm(x)", floats(2, 3), brief=True)
    yield Sample(
        "np.linalg.vector_norm(x, axis=(0, 2), ord=1, keepdims=True)", floats(2, 3, 2), brief=True
    )
    yield Sample("np.linalg.norm(x, 'fro')", floats(3), raises=ValueError)
    yield Sample("np.linalg.norm(x, 3)", floats(3, 3), raises=ValueError)
    yield Sample("np.linalg.norm(x, 2)", floats(2, 2, 2), raises=ValueError)
    yield Sample("np.linalg.norm(x, axis=1)", floats(3), raises=AxisError)

    conditions = "[np.linalg.cond(x, p) for p in (None, -2, 1, 'fro')]"
    yield Sample(conditions, matrices(2, 3, 3), brief=True)
    yield Sample(conditions, given([[0.0, 0.0], [0.0, 0.0]]), smooth=False, brief=True)
    yield Sample("np.linalg.cond(x)", floats(0, 0), raises=LinAlgError)
