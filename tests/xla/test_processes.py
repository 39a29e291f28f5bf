"""Two processes of two CPU devices each, which listen and talk on 127.0.0.1 alone.

A process whose peer is gone aborts with no exception, so the tests supervise both from outside.
"""

import functools
import json
import os
import socket
import subprocess
import sys
import time

import numpy as onp
import pytest
from numpy.testing import assert_allclose

import functrans as ft
import functrans.numpy as np

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.slow
P = jax.sharding.PartitionSpec

LOOPBACK, SECONDS = "127.0.0.1", 120
W = onp.array([0.3, -0.2, 0.7])
XS = onp.random.default_rng(0).normal(size=(8, 3))
GRADIENT = onp.cos(XS @ W) @ XS


def loss(w, xs):
    return ft.vmap(lambda x: np.sin(w @ x))(xs).sum()


def join(rank, port):
    from jaxlib import _jax

    # JAX has no public setting for gloo's address, and by default it uses the host's name.
    _jax.make_gloo_tcp_collectives = functools.partial(
        _jax.make_gloo_tcp_collectives, hostname=LOOPBACK
    )
    jax.distributed.initialize(
        coordinator_address=f"{LOOPBACK}:{port}",
        coordinator_bind_address=f"{LOOPBACK}:{port}",
        num_processes=2,
        process_id=rank,
        cluster_detection_method="deactivate",
        initialization_timeout=60,
        shutdown_timeout_seconds=30,
    )


def calls(rank):
    mesh = jax.sharding.Mesh(onp.reshape(jax.devices(), (2, 2)), ("process", "local"))

    def place(x, *spec):
        with jax.enable_x64(True):  # unlike device_put, this takes each process at its word
            sharding = jax.sharding.NamedSharding(mesh, P(*spec))
            return jax.make_array_from_callback(x.shape, sharding, x.__getitem__)

    xs, gradient = place(XS, mesh.axis_names), ft.jit(ft.grad(loss))
    large = onp.ones((5000, 3))
    large[2500, 0] += rank

    def in_debug_mode():
        with ft.debug_mode():
            return gradient(W, xs)

    def through(kernel):
        op = ft.custom_op(kernel)
        return ft.jit(lambda w, xs: ft.grad(loss)(op(w), xs))(W, xs)

    return {
        "compiled": lambda: gradient(W, xs),
        "eager": lambda: ft.grad(loss)(W, xs),
        "debug mode": in_debug_mode,
        "replicated on devices": lambda: gradient(place(W), xs),
        "partly replicated": lambda: gradient(W, place(XS, "local")),
        "a branch": lambda: ft.jit(lambda x: gradient(W, x) if x[7, 0] < 9 else W)(xs),
        "a kernel on the host": lambda: through(lambda w: w.copy()),
        "graphs": lambda: ft.jit(lambda x: (np.sin, np.cos)[rank](x).sum())(xs),
        "a constant": lambda: ft.jit(lambda x: (x * (1.0 + rank / 2)).sum())(xs),
        "a large constant": lambda: ft.jit(lambda x: (x @ large.T).sum())(xs),
        "a loop's body": lambda: ft.jit(
            lambda x: ft.fori_loop(0, 3, lambda i, a: a * (2 + rank), x).sum()
        )(xs),
        "an argument": lambda: gradient(W + rank, xs),
        "an argument, eagerly": lambda: ft.grad(loss)(W + rank, xs),
        "a number": lambda: ft.jit(lambda x, by: (x * by).sum())(xs, 1.0 + rank),
        "replicas": lambda: gradient(place(W + rank), xs),
        "partial replicas": lambda: gradient(W, place(XS + rank, "local")),
        "shardings": lambda: gradient(W, place(XS, mesh.axis_names[rank])),
        "kernels": lambda: through(lambda w: w + rank),
        "after the refusals": lambda: gradient(W, xs),
    }


def work(rank, port):
    join(rank, port)
    found = {}
    for name, call in calls(rank).items():
        try:
            out = call()
            found[name] = [str(out.dtype), onp.asarray(out).tolist()]
        except ft.FuncTransError as error:
            found[name] = f"{type(error).__name__}: {error}"
    print(json.dumps(found), flush=True)
    jax.distributed.shutdown()


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        port = probe.getsockname()[1]
    # A proxy would carry the coordinator's traffic off the loopback interface.
    environment = {k: x for k, x in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    logs = [tmp_path_factory.mktemp("worker") / "log" for _ in range(2)]
    workers, deadline = [], time.monotonic() + SECONDS
    try:
        for rank, log in enumerate(logs):
            with log.open("w") as stream:
                command = [sys.executable, __file__, str(rank), str(port)]
                workers.append(
                    subprocess.Popen(command, env=environment, stdout=stream, stderr=stream)
                )
        while time.monotonic() < deadline:
            codes = [worker.poll() for worker in workers]
            if any(codes) or None not in codes:
                break
            time.sleep(0.1)
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    texts = [log.read_text() for log in logs]
    assert [worker.returncode for worker in workers] == [0, 0], "\n".join(texts)
    return [json.loads(next(x for x in text.splitlines() if x.startswith("{"))) for text in texts]


@pytest.mark.parametrize(
    "name",
    [
        "compiled",
        "eager",
        "debug mode",
        "replicated on devices",
        "partly replicated",
        "a branch",
        "a kernel on the host",
        "after the refusals",
    ],
)
def test_both_processes_get_the_whole_gradient(reports, name):
    for report in reports:
        assert report[name][0] == "float64", report[name]
        assert_allclose(report[name][1], GRADIENT, rtol=1e-13)


@pytest.mark.parametrize(
    ("name", "what"),
    [
        ("graphs", "graphs"),
        ("a constant", "constants"),
        ("a large constant", "constants"),
        ("a loop's body", "constants"),
        ("an argument", "replicated arguments"),
        ("an argument, eagerly", "replicated arguments"),
        ("a number", "replicated arguments"),
        ("replicas", "replicated arguments"),
        ("partial replicas", "replicated arguments"),
        ("shardings", "shardings"),
        ("kernels", "results of NumPy kernels"),
    ],
)
def test_both_processes_refuse_to_blend(reports, name, what):
    for report in reports:
        assert "ArgumentError: the processes disagree" in report[name]
        assert what in report[name]


if __name__ == "__main__":
    work(*map(int, sys.argv[1:]))
