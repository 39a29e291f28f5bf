"""The table's first derivatives against JAX's, wherever JAX computes NumPy's value.

Unlike differences, JAX checks each entry of a pullback, and it has an answer at ties.
By default a case runs only if it reaches something new. ``FUNCTRANS_JAX_ALL=1`` runs them all.
"""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from op_table.compare import precision
from op_table.sample import OURS
from ops.jax_oracle import ask_jax, cases, tolerance

import functrans as ft

pytestmark = pytest.mark.slow
EVERYTHING = os.environ.get("FUNCTRANS_JAX_ALL") == "1"

# A little under what is compared today.
FLOORS = {"samples": 900 if EVERYTHING else 440, "functions": 410}

# Why, the kind of the first input, and the code. Differences of NumPy side with us.
DIFFERENT = [
    (
        "JAX computes these on the host, and drops the derivative",
        "f",
        [
            "np.arange(x, 2, y)",
            "np.arange(x, x + 2.5)",
            "np.r_[0:y:3j]",
            "np.mgrid[0:x:3j, x:1:2j]",
            "np.mgrid[x:1:4j]",
            "np.ogrid[x:2:3j, :2]",
            "np.unique(x)",
            "np.unique(x, equal_nan=False)",
            "np.unique(x, return_counts=True)",
            "np.unique(x, return_inverse=True)",
            "np.unique_inverse(x)",
        ],
    ),
    (
        "JAX holds the phase of each vector still, where we follow the one that LAPACK picks",
        "c",
        [
            "np.linalg.eigh(x)",
            "np.linalg.eigh(x, 'U')",
            "np.linalg.svd(x)",
            "np.linalg.svd(x, False)",
            "scipy.linalg.eigh(x)[1] ** 2",
        ],
    ),
    (
        "JAX averages the two triangles, where SciPy reads one",
        "c",
        [
            "[scipy.linalg.solve(x.real + 1j * np.tril(x.imag, -1), y, low, assume_a='pos')"
            " for low in (False, True)]"
        ],
    ),
    (
        "JAX takes z / abs(z) to be constant",
        "c",
        ["np.sign(x)", "scipy.special.logsumexp(x, return_sign=True)"],
    ),
    (
        "JAX masks a term whose weight is zero, so the weight gets no derivative",
        "f",
        ["scipy.special.logsumexp(x, 1, y, return_sign=True)"],
    ),
    ("JAX's rule assumes that the cutoff drops only zeros", "c", ["np.linalg.pinv(x, 0.45)"]),
    ("JAX's rule has the wrong sign left of the imaginary axis", "c", ["np.arccosh(x)"]),
]
LISTED = {(kind, code) for _, kind, codes in DIFFERENT for code in codes}


def key(case):
    return case.sample.inputs[0].dtype.kind, case.code


def agrees(case, jaxs):
    function = case.function(OURS, ft.numpy.copy)
    tangents, cotangents = case.directions
    ours = [
        *ft.jvp(function, tuple(case.point), tuple(tangents))[1],
        *ft.vjp(function, *case.point)[1](cotangents),
    ]
    within = tolerance(case.point, case.values, jaxs)
    for got, want in zip(ours, jaxs, strict=True):
        finite = np.isfinite(want)  # JAX has no zero rule, so its NaN says nothing
        got, want = np.asarray(got)[finite], want[finite]
        if not np.all(np.abs(got - want) <= within * np.abs(want).max(initial=1)):
            return False
    return True


def comparisons(pool):
    """The cases that JAX can run, each with its derivatives."""
    reached = set()
    # Double precision first, so that a function's one case is a sharp one.
    for index, case in sorted(enumerate(cases()), key=lambda pair: precision(pair[1].point)):
        listed = key(case) in LISTED
        wanted = EVERYTHING or listed or not case.sample.smooth or case.features - reached
        if not wanted or not any(map(np.size, case.values)):
            continue
        if (jaxs := pool.submit(ask_jax, index).result()) is None:
            continue
        if not listed and any(np.any(np.isfinite(x) & (x != 0)) for x in jaxs):
            reached |= case.features
        yield case, jaxs


# One test, since under xdist each worker that shared a fixture would repeat the compiling.
def test_derivatives_match_those_of_jax():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        outcomes = [(case, agrees(case, jaxs)) for case, jaxs in comparisons(pool)]

    disagreeing = [case for case, agreed in outcomes if not agreed]
    unexplained = [str(case) for case in disagreeing if key(case) not in LISTED]
    assert not unexplained, "\n".join(unexplained)
    assert not LISTED - set(map(key, disagreeing)), "an entry of DIFFERENT is no longer needed"

    compared = [case for case, agreed in outcomes if agreed]
    counts = {
        "samples": len({case.sample for case in compared}),
        "functions": len(set().union(*(case.functions for case in compared))),
    }
    print(f"{len(compared)} cases agree, from {counts}; {len(disagreeing)} differ as listed")
    assert all(counts[name] >= floor for name, floor in FLOORS.items()), counts
