"""Builds of SciPy whose BLAS and LAPACK are not what machine code expects."""

import ctypes

import numpy as np
import pytest
from scipy.linalg import cython_blas, cython_lapack

import functrans as ft
from functrans._compile.native import blas, matrix_rules

MATRIX, SIDES = np.random.default_rng(0).normal(size=(2, 40, 40))
NO_CALLS = "BLAS and LAPACK calls: 0"


def python_function(name, result, *parameters):
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


signature_of = python_function("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
new_capsule = python_function(
    "PyCapsule_New", ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p
)


@pytest.fixture
def replace(monkeypatch):
    """Put a Python function of pointers in a routine's place, with another type of integer."""
    kept = []

    def put(module, name, function, integer=b"int"):
        signature = signature_of(module.__pyx_capi__[name]).replace(b"int *", integer + b" *")
        routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * signature.count(b"*"))(function)
        kept.append((routine, signature))
        monkeypatch.setitem(module.__pyx_capi__, name, new_capsule(routine, signature, None))
        blas._entry_point.cache_clear()

    monkeypatch.setattr(matrix_rules, "_BLAS_FROM", 1)
    yield put
    blas._entry_point.cache_clear()


ROUTINES = [
    (cython_lapack, "dgetrf", lambda a, b: np.linalg.slogdet(a)[1]),
    (cython_lapack, "dgetrs", lambda a, b: np.linalg.solve(a, b)),
    (cython_lapack, "dgetrs", lambda a, b: np.linalg.inv(a)),
    (cython_blas, "dgemm", lambda a, b: a @ b),
]


@pytest.mark.parametrize("integer", [b"int64_t", b"long", b"__pyx_t_5scipy_blas_int"])
@pytest.mark.parametrize(("module", "name", "f"), ROUTINES)
def test_a_routine_that_takes_other_integers_is_not_called(replace, module, name, f, integer):
    assert NO_CALLS not in ft.jit(f).explain(MATRIX, SIDES)
    calls = []
    replace(module, name, lambda *pointers: calls.append(name), integer)
    np.testing.assert_allclose(ft.jit(f)(MATRIX, SIDES), f(MATRIX, SIDES), atol=1e-10)
    assert not calls


def test_a_failure_that_lapack_reports_leaves_the_result_to_numpy(replace):
    calls = []

    def refuse(*pointers):
        calls.append("dgetrs")
        ctypes.c_int.from_address(pointers[-1]).value = -3

    replace(cython_lapack, "dgetrs", refuse)
    solution = ft.jit(lambda a, b: np.linalg.solve(a, b))(MATRIX, SIDES)
    np.testing.assert_allclose(solution, np.linalg.solve(MATRIX, SIDES), atol=1e-10)
    assert calls


def test_a_failed_factorisation_is_not_used(replace):
    replace(cython_lapack, "dgetrf", lambda *pointers: ctypes.memset(pointers[-1], 255, 4))
    found = ft.jit(lambda a: np.linalg.slogdet(a)[1])(MATRIX)
    np.testing.assert_allclose(found, np.linalg.slogdet(MATRIX)[1])
