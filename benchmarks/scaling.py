"""How compiling, running and memory grow with ten times the work, and memory beside JAX's.

Each measurement of a first call has a process of its own, so that no machine code is reused.
Memory is what a call needs beyond its arguments: its results, and the scratch memory and constants
in each compiler's own plan. XLA's leaves out the workspace of its products, so the growth of the
process's peak during the first call, which includes the compiler, stands beside it.
"""

import multiprocessing
import re
import resource
import time
import timeit
import tracemalloc

import numpy as onp
from libraries import LOADERS
from workloads import GROUPS

import functrans as ft
import functrans.numpy as np


def process_peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def ours(workload, scale):
    """Seconds for the first call and for a later one, planned bytes, and the process's growth."""
    function, args = workload(LOADERS["functrans"](), scale)
    ft.jit(np.linalg.inv)(onp.eye(9))  # which loads LLVM and LAPACK
    compiled, before, start = ft.jit(function), process_peak(), time.perf_counter()
    results = compiled(*args)
    first, growth = time.perf_counter() - start, process_peak() - before
    later = min(timeit.repeat(lambda: compiled(*args), number=1, repeat=30))
    kept = re.findall(r"(?:scratch memory|constants): (\d+)", compiled.explain(*args))
    planned = sum(map(int, kept)) + sum(x.nbytes for x in ft.tree.leaves(results))
    return first, later, planned, growth


def jax_memory(workload, scale):
    lib = LOADERS["jax"]()
    function, args = workload(lib, scale)
    args = lib.transforms.tree.map(lib.put, args)
    lib.wait(lib.jit(lib.xp.linalg.inv)(onp.eye(9)))
    before, compiled = process_peak(), lib.jit(function).lower(*args).compile()
    lib.wait(compiled(*args))
    plan = compiled.memory_analysis()
    return plan.temp_size_in_bytes + plan.output_size_in_bytes, process_peak() - before


def cholesky_loss(a):
    factor = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j] - factor[i, :j] @ factor[j, :j]
            factor[i, j] = np.sqrt(rest) if i == j else rest / factor[j, j]
    return np.sum(factor**2)


def eager_peak(function, *args):
    tracemalloc.start()
    function(*args)
    return tracemalloc.get_traced_memory()[1]


def main():
    print("| Workload | First call | Later calls | Memory | Plan over JAX's | Process over JAX's |")
    print("|---|--:|--:|--:|--:|--:|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for workload in (w for group in GROUPS.values() for w in group):
            one, ten = (pool.apply(ours, (workload, scale)) for scale in (1, 10))
            growth = [f"{ten[n] / one[n]:.1f}x" for n in range(3)]
            theirs = pool.apply(jax_memory, (workload, 10))
            beside = [f"{ten[2 + n] / theirs[n]:.2f}" for n in range(2)]
            print(f"| `{workload.__name__}` | {' | '.join(growth + beside)} |")
    peak = eager_peak(ft.grad(cholesky_loss), onp.eye(200) + 0.5)
    print(f"The eager gradient of a hand-written Cholesky at n = 200 peaks at {peak / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
