import concurrent.futures
import contextlib
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as onp
import pytest
from oracles import close, rand

import functrans as ft
import functrans.numpy as np

TRANSFORMS = {
    "grad": ft.grad,
    "jacfwd": ft.jacfwd,
    "vmap": ft.vmap,
    "jit": ft.jit,
    "make_fx": ft.make_fx,
}


def escaped_from(transform):
    queue = SimpleQueue()
    # Another thread's write is one that no journal hears of.
    with ThreadPoolExecutor(1) as worker, contextlib.suppress(ZeroDivisionError):
        transform(lambda x: worker.submit(queue.put, x).result() or 1 / 0)(rand(2, 2))
    return queue.get()


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_escaped_value_is_refused_wherever_it_is_used(transform, debug):
    kept = escaped_from(transform)
    uses = [
        lambda: kept * 2,
        lambda: onp.asarray(kept),
        lambda: ft.grad(np.sum)(kept),
        lambda: ft.jit(np.sum)(kept),
        lambda: ft.vmap(np.sum)(kept),
        lambda: ft.grad(lambda y: (y * kept).sum())(1.0),
        lambda: ft.vmap(lambda y: y * kept)(rand(2)),
        lambda: ft.jit(lambda y: y * kept)(1.0),
        lambda: ft.jit(lambda y: kept)(1.0),
    ]
    for use in uses:
        with ft.debug_mode(debug), pytest.raises(ft.EscapedValueError):
            use()


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_an_exception_leaves_no_level_behind(transform):
    with contextlib.suppress(ZeroDivisionError):
        transform(lambda x: 1 / 0)(rand(2))
    assert type(np.zeros(2)) is onp.ndarray


def test_constant_array_outlives_its_transform():
    kept = []
    ft.grad(lambda x: kept.append(np.arange(3.0)) or x)(1.0)
    close(onp.asarray(kept[0] + 1), [1, 2, 3])


def test_repr_shows_the_nest():
    shown = []
    ft.grad(lambda y: ft.jvp(lambda x: shown.append(repr(x)) or x.sum(), (y,), (y,))[1])(rand(2))
    assert 0 < shown[0].index("DualTensor") < shown[0].index("GradTensor")


def test_inner_derivative_ignores_the_outer_variable():
    def push(f, x):
        return ft.jvp(f, (x,), (1.0,))[1]

    def pull(f, x):
        return ft.grad(f)(x)

    for outer in (push, pull):
        for inner in (push, pull):
            assert outer(lambda x, inner=inner: x * inner(lambda y: x + y, 1.0), 1.0) == 1.0


def test_one_compiled_function_serves_many_threads():
    cube = ft.jit(ft.grad(lambda x: (x**3).sum()))
    inputs = [rand(1 + n % 3, seed=n) for n in range(24)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for x, got in zip(inputs, pool.map(cube, inputs), strict=True):
            close(got, 3 * x * x)


def test_import_loads_no_heavy_dependency():
    script = "import sys, functrans; print({'scipy', 'llvmlite', 'jax'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
