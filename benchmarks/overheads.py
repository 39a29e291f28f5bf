"""What a cached call of a trivial function costs beside JAX's, and what importing costs."""

import os
import subprocess
import sys
import tempfile
import timeit

import numpy as np
from libraries import LOADERS

IMPORTS = ("import functrans", "from functrans import grad, jit, numpy, vmap")


def call_seconds(functions, x):
    best = dict.fromkeys(functions, float("inf"))
    for _ in range(20):
        for name, function in functions.items():
            seconds = timeit.timeit("f(x)", number=1000, globals={"f": function, "x": x}) / 1000
            best[name] = min(best[name], seconds)
    return best


def import_seconds(statement):
    """After NumPy, and with bytecode cached, as pip leaves it."""
    script = (
        f"import numpy, time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    )
    with tempfile.TemporaryDirectory() as cache:
        env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        runs = (subprocess.check_output([sys.executable, "-c", script], env=env) for _ in range(6))
        return min(map(float, runs))


def main():
    for statement in IMPORTS:
        print(f"{statement}: {import_seconds(statement) * 1e3:.0f} ms")
    functions = {name: LOADERS[name]().jit(lambda x: x + 1) for name in ("functrans", "jax")}
    ours, theirs = call_seconds(functions, np.ones(3)).values()
    print(f"cached call: {ours * 1e6:.1f} us, which is {ours / theirs:.2f}x jax.jit's")


if __name__ == "__main__":
    main()
