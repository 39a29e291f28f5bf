"""The forward Laplacian beside traces of Hessians, and a sparse Jacobian beside its function."""

import time

import numpy as onp
from compare import ROUNDS, best_of_round
from libraries import LOADERS
from workloads import mlp, mlp_params

import functrans as ft
import functrans.numpy as np


def best(calls):
    rounds = [[best_of_round(call) for call in calls] for _ in range(ROUNDS)]
    return onp.min(rounds, axis=0)


def laplacians(sizes):
    params, points = mlp_params(sizes), onp.random.default_rng(0).normal(size=(128, sizes[0]))

    def compiled(lib, operator):
        def at(params, x):
            return operator(lambda x: mlp(lib.xp, params, x)[0])(x)

        function = lib.jit(lib.transforms.vmap(at, (None, 0)))
        args = list(map(lib.put, params)), lib.put(points)
        return lambda: lib.wait(function(*args))

    def traced_hessian(lib):
        return compiled(lib, lambda f: lambda x: lib.xp.trace(lib.transforms.hessian(f)(x)))

    ours, jax = LOADERS["functrans"](), LOADERS["jax"]()
    calls = compiled(ours, ft.laplacian), traced_hessian(ours), traced_hessian(jax)
    for call in calls[1:]:
        onp.testing.assert_allclose(calls[0](), call(), atol=1e-12)
    forward, *others = best(calls)
    ratios = " | ".join(f"{forward / other:.2f}" for other in others)
    print(f"| {'-'.join(map(str, sizes))} | {forward * 1e3:.2f} | {ratios} |")


def residual(u):
    r = np.zeros_like(u)
    r[1:-1] = u[2:] - 2 * u[1:-1] + u[:-2] + 1e-3 * np.exp(u[1:-1])
    r[0], r[-1] = u[0], u[-1]
    return r


def main():
    print("| Layers | Time (ms) | Over our trace of `hessian` | Over JAX's |\n|---|--:|--:|--:|")
    for hidden in ([64, 64], [128, 128, 128]):
        laplacians([30, *hidden, 1])
    u, jacobian = onp.linspace(0, 1, 200_000), ft.sparse_jacobian(residual)
    start = time.perf_counter()
    jacobian(u)
    first = time.perf_counter() - start
    later, plain = best([lambda: jacobian(u), lambda: residual(u)])
    print(
        f"sparse_jacobian: first {first:.1f} s, then {later * 1e3:.1f} ms, {later / plain:.1f}x f"
    )


if __name__ == "__main__":
    main()
