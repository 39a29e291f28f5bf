"""Four CPU devices. Their number is fixed when JAX starts, so the checks run in a subprocess."""

import json
import os
import subprocess
import sys
import traceback

import numpy as onp
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import functrans as ft
import functrans.numpy as np

jax = pytest.importorskip("jax")
pytestmark = pytest.mark.slow
P = jax.sharding.PartitionSpec

W = onp.array([0.3, -0.2, 0.7])
XS = onp.random.default_rng(0).normal(size=(8, 3))
SLOPES = 2 * onp.cos(XS @ W)[:, None] * XS
AXIS_TYPES = ("Auto", "Explicit")


def loss(w, x):
    terms = np.zeros(3)
    terms[:] = w * x
    return 2 * np.sin(terms.sum())


def total_loss(w, xs):
    return ft.vmap(loss, (None, 0))(w, xs).sum()


per_example = ft.vmap(ft.grad(loss), (None, 0))


def shard(mesh, x, *spec):
    with jax.enable_x64(True):
        return jax.device_put(x, jax.sharding.NamedSharding(mesh, P(*spec)))


def same(got, expected):
    assert isinstance(got, jax.Array) and got.dtype == expected.dtype
    assert_allclose(onp.asarray(got), expected, rtol=1e-13)


def split_by_rows(got, mesh):
    assert got.sharding.mesh == mesh
    assert [piece.data.shape[0] for piece in got.addressable_shards] == [2] * 4


def per_example_gradients_stay_sharded(mesh):
    for function in (ft.jit(per_example), per_example):
        got = function(W, shard(mesh, XS, "batch"))
        same(got, SLOPES)
        split_by_rows(got, mesh)


def nothing_is_gathered_on_the_host(mesh):
    text = ft.jit(per_example).explain(W, shard(mesh, XS, "batch"))
    assert "XLA executables: 1\nNumPy kernels: 0" in text


def a_summed_gradient_is_reduced(mesh):
    for function in (ft.jit(ft.grad(total_loss)), ft.grad(total_loss)):
        got = function(shard(mesh, W), shard(mesh, XS, "batch"))
        assert len(got.addressable_shards) == 4
        for piece in got.addressable_shards:
            same(piece.data, SLOPES.sum(0))


def a_current_mesh_changes_nothing(mesh):
    xs = shard(mesh, XS, "batch")
    with jax.set_mesh(mesh):
        got = ft.jit(per_example)(W, xs)
        picked = ft.jit(lambda x, i: x[i])(xs, onp.array([7, 0]))
    same(got, SLOPES)
    split_by_rows(got, mesh)
    same(picked, XS[[7, 0]])


def extremes_keep_nan(mesh):
    extremes = ft.jit(lambda x: np.stack([x.max(), x.min(), x.argmax(), x.argmin()]))
    for place in range(8):
        x = onp.arange(8.0)
        x[place] = onp.nan
        got = extremes(shard(mesh, x, "batch"))
        assert_array_equal(onp.asarray(got), [onp.nan, onp.nan, place, place])


def a_batch_that_does_not_divide_is_right(mesh):
    xs = shard(mesh, XS, "batch")
    same(ft.jit(lambda w, xs: per_example(w, xs[1:7]))(W, xs), SLOPES[1:7])
    same(ft.jit(ft.grad(lambda w, xs: total_loss(w, xs[3:])))(W, xs), SLOPES[3:].sum(0))
    same(ft.jit(per_example)(shard(mesh, W), XS[:6]), SLOPES[:6])
    same(ft.vmap(ft.grad(loss), (None, 0), chunk_size=3)(W, xs), SLOPES)


def writes_cross_shards(mesh):
    def shuffled(x):
        y = x.copy()
        y[1:] += y[:-1]
        y[[7, 0, 7]] = x[:3]
        return y[::-1].cumsum(0)

    same(ft.jit(shuffled)(shard(mesh, XS, "batch")), shuffled(XS))


def an_op_on_the_host_sees_every_shard(mesh):
    got = ft.jit(lambda x: np.linalg.svd(2 * x)[1] + np.linalg.svdvals(x) + x)(
        shard(mesh, XS, "batch")
    )
    same(got, 3 * onp.linalg.svdvals(XS) + XS)
    split_by_rows(got, mesh)


def an_error_in_one_shard_is_raised(mesh):
    with pytest.raises(IndexError):
        ft.jit(lambda x, i: x[i])(W, shard(mesh, onp.array([0, 1, 2, 3]), "batch"))


def debug_mode_checks_shards(mesh):
    with ft.debug_mode() as mode:
        got = ft.jit(per_example)(W, shard(mesh, XS, "batch"))
    assert mode.checks
    same(got, SLOPES)
    split_by_rows(got, mesh)


def an_exported_graph_sums_the_gradient_of_what_devices_share(mesh):
    each = ft.make_fx(ft.vmap(loss, (None, 0)))(W, XS[:2]).to_jax()
    mapped = jax.shard_map(each, mesh=mesh, in_specs=(P(), P("batch")), out_specs=P("batch"))
    with jax.enable_x64(True), jax.set_mesh(mesh):
        slope = jax.jit(jax.grad(lambda w, xs: mapped(w, xs).sum()))
        same(slope(shard(mesh, W), shard(mesh, XS, "batch")), SLOPES.sum(0))


CHECKS = [
    an_exported_graph_sums_the_gradient_of_what_devices_share,
    per_example_gradients_stay_sharded,
    nothing_is_gathered_on_the_host,
    a_summed_gradient_is_reduced,
    a_current_mesh_changes_nothing,
    extremes_keep_nan,
    a_batch_that_does_not_divide_is_right,
    writes_cross_shards,
    an_op_on_the_host_sees_every_shard,
    an_error_in_one_shard_is_raised,
    debug_mode_checks_shards,
]


def outcome(check, axis_type):
    try:
        check(jax.make_mesh((4,), ("batch",), (jax.sharding.AxisType[axis_type],)))
    except (Exception, pytest.fail.Exception):
        return traceback.format_exc()
    return "passed"


@pytest.fixture(scope="module")
def outcomes():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    done = subprocess.run(
        [sys.executable, __file__], env=environment, capture_output=True, text=True, timeout=180
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("axis_type", AXIS_TYPES)
@pytest.mark.parametrize("name", [check.__name__ for check in CHECKS])
def test_on_four_devices(outcomes, name, axis_type):
    found = outcomes[axis_type][name]
    assert found == "passed", found


if __name__ == "__main__":
    print(json.dumps({t: {c.__name__: outcome(c, t) for c in CHECKS} for t in AXIS_TYPES}))
