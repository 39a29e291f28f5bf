"""Transformed functions survive a fork, and pickle to other processes."""

import multiprocessing
import threading
from concurrent.futures import ProcessPoolExecutor

import numpy as onp
import pytest
from oracles import close, rand

import functrans as ft
import functrans.numpy as np
from functrans._compile.native import pipeline as native

FORK = multiprocessing.get_context("fork")


def succeeds_in_a_fork(work):
    child = FORK.Process(target=work, daemon=True)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0


def test_a_forked_child_runs_inherited_code_and_compiles_more():
    compiled, x = ft.jit(lambda x: np.sin(x) * x), rand(100)
    compiled(x)

    def work():
        close(compiled(x), onp.sin(x) * x)
        close(ft.jit(lambda x: np.exp(x) / 3 - x)(x), onp.exp(x) / 3 - x)

    assert succeeds_in_a_fork(work)
    work()


def test_a_fork_while_another_thread_compiles_leaves_no_lock_held(monkeypatch):
    original, compiling, forked = native.fuse, threading.Event(), threading.Event()

    def stalling(steps):
        if not compiling.is_set():
            compiling.set()
            forked.wait()
        return original(steps)

    monkeypatch.setattr(native, "fuse", stalling)
    compiled, x = ft.jit(lambda x: np.cos(x) * x), rand(100)
    thread = threading.Thread(target=compiled, args=(x,))
    thread.start()
    try:
        compiling.wait(60)
        assert succeeds_in_a_fork(lambda: close(compiled(x), onp.cos(x) * x))
    finally:
        forked.set()
        thread.join()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_functions_and_their_errors_pickle_to_a_process_pool(method):
    slopes, x = ft.jit(ft.vmap(ft.grad(onp.sin))), rand(5)
    slopes(x)  # its machine code must be left behind
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        close(pool.submit(slopes, x).result(60), onp.cos(x))
        close(pool.submit(ft.jacfwd(onp.exp), x).result(60), onp.diag(onp.exp(x)))
        with pytest.raises(ft.LimitError, match="max_nodes=1 "):
            pool.submit(ft.make_fx(slopes, max_nodes=1), x).result(60)
