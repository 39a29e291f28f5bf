"""``jax.Array`` arguments under every transform, against NumPy and derivatives worked by hand."""

import numpy as onp
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import functrans as ft
import functrans.numpy as np

jax = pytest.importorskip("jax")

X, V = onp.array([0.1, 0.7, 1.3]), onp.array([0.3, -1.1, 0.9])
BATCH = onp.stack([X, V])
WEIGHTS = onp.array([1.0, 3.0, 3.0])


@pytest.fixture(params=[False, True], ids=["plain", "debug"])
def _either_mode(request):
    with ft.debug_mode(request.param):
        yield


@pytest.fixture(params=["host", "accelerator"], autouse=True)
def place(request, monkeypatch):
    """With no accelerator at hand, the CPU plays one too."""
    if request.param == "accelerator":
        monkeypatch.setattr("functrans._compile.xla.devices.lies_in_host_memory", lambda _: False)
    return request.param


either_mode = pytest.mark.usefixtures("_either_mode")


def device(x):
    with jax.enable_x64(True):  # and only here: the calls under test run without it
        return jax.device_put(onp.array(x))


def same(got, expected):
    expected = onp.asarray(expected)
    assert isinstance(got, jax.Array)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert_allclose(onp.asarray(got), expected, rtol=50 * onp.finfo(expected.dtype).eps)


def waves(x):
    """``WEIGHTS * sin(x)``, by writes through a view."""
    out = np.zeros(3, x.dtype)
    tail = out[1:]
    out[:] = np.sin(x)
    tail *= 3
    return out


def loss(x):
    return waves(x).sum()


@ft.custom_jvp
def steep(x):
    return np.sin(x)


steep.defjvp(lambda primals, tangents: (np.sin(primals[0]), 5 * tangents[0]))


@ft.custom_vjp
def clipped(x):
    return np.sin(x)


clipped.defvjp(lambda x: (np.sin(x), x), lambda x, cotangent: (x * cotangent,))
opaque = ft.custom_op(onp.sinc)


def unedited(x):
    out = onp.zeros(3)
    out[:] = onp.sin(x)
    return out @ WEIGHTS


def branching(x):
    return waves(x) if x[0] > 0 else -x


def scanned(x):
    return ft.scan(lambda total, item: (total + item * item, total), np.zeros(()), x)


VALUE, SLOPE = WEIGHTS * onp.sin(X), WEIGHTS * onp.cos(X)
CASES = {
    "grad": (ft.grad(loss), SLOPE),
    "value": (lambda x: ft.value_and_grad(loss)(x)[0], VALUE.sum()),
    "aux": (lambda x: ft.grad(lambda a: (loss(a), waves(a)), has_aux=True)(x)[1], VALUE),
    "zero gradient": (ft.grad(lambda x: np.float64(2)), onp.zeros(3)),
    "vjp": (lambda x: ft.vjp(waves, x)[0], VALUE),
    "pullback": (lambda x: ft.vjp(waves, x)[1](device(V))[0], SLOPE * V),
    "pullback of an ndarray": (lambda x: ft.vjp(waves, x)[1](V)[0], SLOPE * V),
    "linear pullback": (lambda x: ft.vjp(lambda a: 2 * a, x)[1](V)[0], 2 * V),
    "mapped pullback": (lambda x: ft.vmap(ft.vjp(waves, x)[1])(BATCH)[0], SLOPE * BATCH),
    "jvp": (lambda x: ft.jvp(waves, (x,), (V,))[1], SLOPE * V),
    "jvp by a device tangent": (lambda x: ft.jvp(waves, (V,), (x,))[1], WEIGHTS * onp.cos(V) * X),
    "jacrev": (ft.jacrev(waves), onp.diag(SLOPE)),
    "jacfwd": (ft.jacfwd(waves), onp.diag(SLOPE)),
    "jacrev in chunks": (ft.jacrev(waves, chunk_size=2), onp.diag(SLOPE)),
    "hessian": (ft.hessian(loss), onp.diag(-VALUE)),
    "vmap": (lambda x: ft.vmap(waves)(device(BATCH)), WEIGHTS * onp.sin(BATCH)),
    "vmap of grad": (lambda x: ft.vmap(ft.grad(loss))(device(BATCH)), WEIGHTS * onp.cos(BATCH)),
    "unmapped": (lambda x: ft.vmap(np.multiply, (0, None))(BATCH, x), BATCH * X),
    "keyword": (lambda x: ft.vmap(lambda a, by: a * by)(BATCH, by=x), BATCH * X),
    "functionalize": (ft.functionalize(waves), VALUE),
    "graph": (lambda x: ft.make_fx(ft.grad(loss))(x)(x), SLOPE),
    "graph of a Spec": (lambda x: ft.make_fx(waves)(ft.Spec((3,), float))(x), VALUE),
    **{
        f"jit on {name}": (ft.jit(ft.grad(loss), backend=name), SLOPE)
        for name in ("auto", "xla", "native", "numpy")
    },
    "grad of jit": (ft.grad(ft.jit(loss)), SLOPE),
    "jit of a constant": (ft.jit(lambda x: np.ones(2)), onp.ones(2)),
    "jit of a view": (ft.jit(lambda x: x[::-1]), X[::-1]),
    "jit of the identity": (ft.jit(lambda x: x), X),
    "branch": (ft.jit(branching), VALUE),
    "other branch": (lambda x: CASES["branch"][0](device(-X)), X),
    "mask": (ft.grad(lambda x: (x[x > 0.5] ** 2).sum()), 2 * X * (X > 0.5)),
    "cond": (lambda x: ft.cond(device(True), waves, np.negative, x), VALUE),
    "grad of cond": (ft.grad(lambda x: ft.cond(x[0] > 0, loss, np.sum, x)), SLOPE),
    "while_loop": (lambda x: ft.while_loop(lambda a: a[0] < 0.5, lambda a: 2 * a, x), 8 * X),
    "fori_loop": (lambda x: ft.fori_loop(0, device(3), lambda i, a: a + i, x), X + 3),
    "scan": (lambda x: ft.scan(lambda c, a: (c + a, c + a), 0.0, x)[1], X.cumsum()),
    "grad of scan": (ft.grad(lambda x: scanned(x)[0]), 2 * X),
    "vmap of while_loop": (
        ft.vmap(lambda x: ft.while_loop(lambda a: a < 1, lambda a: 2 * a, x)),
        X * [16, 2, 1],
    ),
    "jit of while_loop": (
        ft.jit(lambda x: ft.while_loop(lambda a: a[0] < 1, np.exp, x)),
        onp.exp(X),
    ),
    "checkpoint": (ft.checkpoint(waves), VALUE),
    "grad of checkpoint": (ft.grad(ft.checkpoint(loss)), SLOPE),
    "custom_jvp": (steep, onp.sin(X)),
    "grad of custom_jvp": (ft.grad(lambda x: steep(x).sum()), onp.full(3, 5.0)),
    "custom_vjp": (clipped, onp.sin(X)),
    "grad of custom_vjp": (ft.grad(lambda x: clipped(x).sum()), X),
    "custom_op": (opaque, onp.sinc(X)),
    "jit of custom_op": (ft.jit(lambda x: 2 * opaque(x)), 2 * onp.sinc(X)),
    "stop_gradient": (ft.stop_gradient, X),
    "grad of stop_gradient": (ft.grad(lambda x: x @ ft.stop_gradient(x)), X),
    "plain_numpy": (ft.grad(ft.plain_numpy(unedited)), SLOPE),
    "an op on the host": (ft.jit(lambda x: np.linalg.eigh(np.diag(x))[0]), X),
}


@either_mode
@pytest.mark.parametrize("name", CASES)
def test_a_jax_array_goes_in_and_comes_out_in_float64(name):
    function, expected = CASES[name]
    same(function(device(X)), expected)
    assert not jax.config.jax_enable_x64


def test_debug_mode_checks_ops_on_a_device():
    with ft.debug_mode() as mode:
        ft.functionalize(waves)(device(X))
    assert mode.checks > 0


def test_float32_stays_float32():
    same(ft.grad(loss)(device(X.astype("f4"))), SLOPE.astype("f4"))


def test_numpy_arguments_still_give_numpy_results_afterwards():
    compiled = ft.jit(ft.grad(loss))
    compiled(device(X))
    for function in (compiled, ft.grad(loss), ft.make_fx(ft.grad(loss))(device(X))):
        got = function(X)
        assert type(got) is onp.ndarray
        assert_allclose(got, SLOPE)


STAGES = {
    "functionalize": ft.functionalize,
    "jit": ft.jit,
    "graph": lambda f: lambda *args: ft.make_fx(f)(*args)(*args),
    "grad": lambda f: lambda *args: ft.value_and_grad(f)(*args)[0],
    "jvp": lambda f: lambda *args: ft.jvp(f, args, args)[0],
}
each_stage = pytest.mark.parametrize("stage", STAGES.values(), ids=STAGES)


@either_mode
@each_stage
def test_a_write_to_a_numpy_argument_lands_beside_a_jax_array(stage):
    def accumulate(x, total):
        total += x
        return total.sum()

    total = V.copy()
    if stage is STAGES["jvp"]:  # where a tangent may not be the primal that is written
        got = ft.jvp(accumulate, (device(X), total), (X, V))[0]
    else:
        got = stage(accumulate)(device(X), total)
    same(got, (X + V).sum())
    assert_array_equal(total, X + V)


@either_mode
@each_stage
def test_a_captured_jax_array_is_a_constant(stage):
    held = device(V)

    def f(x):
        return (held * x + x * held + np.sin(held)).sum() + held @ x

    expected = (3 * X * V + onp.sin(V)).sum()
    assert_allclose(stage(f)(X), expected, rtol=1e-14)
    same(stage(f)(device(X)), expected)


@either_mode
@each_stage
def test_a_captured_jax_array_may_go_to_an_inner_transform(stage):
    held = device(X)
    got = stage(lambda v: ft.grad(loss)(held) @ v)(V)
    assert_allclose(onp.asarray(got), SLOPE @ V, rtol=1e-14)


@either_mode
def test_a_captured_jax_array_leaves_its_operators_to_a_traced_scalar():
    held = device(V)
    assert_allclose(ft.grad(lambda s: (held * s + (held > s) * s).sum())(0.5), V.sum() + 1)


def test_a_captured_jax_array_as_an_output_is_kept_or_refused():
    held = device(V)
    same(ft.jit(lambda x: held)(X), V)
    for transform in (ft.vmap, ft.jacrev):
        with pytest.raises(ft.OutputError):
            transform(lambda x: held)(X)


def test_jit_sees_a_captured_jax_array_replaced():
    held = device(V)
    compiled = ft.jit(lambda x: x * held)
    same(compiled(device(X)), X * V)
    held = device(X)
    same(compiled(device(X)), X * X)


def test_a_result_does_not_follow_a_numpy_argument():
    source = onp.zeros(4096)
    results = [stage(lambda x, a: a)(device(X), source) for stage in (ft.jit, ft.functionalize)]
    source[:] = 7
    for got in results:
        same(got, onp.zeros(4096))


def test_a_jax_array_has_no_storage():
    seen = []

    def f(x):
        seen.extend([ft.alias_info(x), ft.alias_info(x[1:])])
        return x

    ft.functionalize(f)(device(X))
    whole, part = seen
    assert not whole.has_storage and not part.has_storage
    assert part.storage_id == whole.storage_id and part.shape == (2,)
    assert not ft.alias_info(device(X)).has_storage


def doubles_its_argument(x):
    x[1:] *= 2
    return x.sum()


@either_mode
@pytest.mark.parametrize("stage", [*STAGES.values(), lambda f: ft.vmap(lambda x: f(x.ravel()))])
def test_a_write_to_a_jax_array_is_refused(stage):
    with pytest.raises(ft.SharedWriteError, match="write_back=False"):
        stage(doubles_its_argument)(device(BATCH))


@either_mode
@each_stage
def test_a_write_that_does_not_land_is_allowed(stage):
    x = device(X)
    same(stage(ft.functionalize(doubles_its_argument, write_back=False))(x), X @ [1, 2, 2])
    same(x, X)


def test_a_change_to_a_container_is_seen_or_refused():
    def logged(x, log):
        log.append("called")
        return loss(x)

    def rebinds(state):
        state["x"] = 2 * state["x"]

    log = []
    same(ft.grad(logged)(device(X), log), SLOPE)
    assert log == ["called"]
    with pytest.raises(ft.CapturedStateError):
        ft.plain_numpy(rebinds)({"x": device(X)})


def test_a_forked_process_is_refused(monkeypatch):
    monkeypatch.setattr("functrans._compile.xla.settings.is_forked", lambda: True)
    with pytest.raises(ft.UnsupportedError, match="spawn"):
        ft.grad(loss)(device(X))


def test_auto_picks_xla_for_an_accelerator_alone(place):
    compiled = ft.jit(waves)
    assert compiled.explain(device(X)).startswith("native" if place == "host" else "xla")
    assert compiled.explain(X).startswith("native backend")


@pytest.mark.parametrize("stage", [ft.functionalize, ft.jit])
def test_numpys_errors_are_raised(stage):
    with pytest.raises(IndexError):
        stage(lambda x, i: x[i])(device(X), device([3]))
    with pytest.raises(onp.linalg.LinAlgError):
        stage(np.linalg.inv)(device(onp.ones((2, 2))))


@each_stage
@pytest.mark.parametrize(
    "make", [lambda: jax.numpy.ones(2, "bfloat16"), lambda: jax.random.key(0)], ids=["bf16", "key"]
)
def test_a_dtype_that_numpy_lacks_is_refused(stage, make):
    with pytest.raises(ft.UnsupportedError, match="dtype"):
        stage(np.sum)(make())


@each_stage
@pytest.mark.parametrize("outer", [jax.jit, jax.grad])
def test_a_jax_tracer_is_refused(stage, outer):
    with pytest.raises(ft.UnsupportedError, match="to_jax"):
        outer(stage(loss))(jax.numpy.ones(3))


def test_gradcheck_passes_a_right_rule_and_fails_a_wrong_one():
    assert ft.gradcheck(waves, (device(X),))
    assert ft.gradgradcheck(waves, (device(X),))
    with pytest.raises(ft.GradcheckError):
        ft.gradcheck(steep, (device(X),))
    with pytest.raises(ft.GradcheckError):  # though the only ndarray has the right derivative
        ft.gradcheck(lambda a, x: a + steep(x), (V, device(X)))
    with pytest.raises(ft.GradcheckError):
        ft.testing.opcheck(steep, (device(X),))
