"""Wrong values, checks that can miss, and saves that lose or leak. All under default settings."""

import sys

import numpy as np
import pytest
import scipy.optimize
import scipy.special
from acceptance.checks import close, run_script

import functrans as ft
from functrans import extend

X = np.array([0.5, 1.0, 2.0])


# Values and derivative rules


@pytest.mark.parametrize("name", ["arcsin", "arccos", "arccosh"])
def test_slope_along_a_branch_cut(name):
    def f(t):
        sine = 1.5 * np.sin(t) + 0j  # beyond 1, as in total internal reflection
        angle = getattr(np, name)(-sine if name == "arccosh" else sine)
        return angle.real + angle.imag

    close(ft.grad(ft.plain_numpy(f))(1.0), (f(1 + 1e-6) - f(1 - 1e-6)) / 2e-6, 1e-6)


def test_gammainc_is_flat_at_infinity():
    assert ft.grad(ft.plain_numpy(lambda x: scipy.special.gammainc(2.5, x)))(np.inf) == 0


@pytest.mark.parametrize("x", [19.5, 40.0])
def test_tanh_keeps_its_slope_in_the_tail(x):
    close(ft.grad(np.tanh)(x), 4 * np.exp(-2 * x), 1e-9)


@pytest.mark.parametrize(
    "dtype, n, tolerance", [(np.float32, 1_000_000, 1e-5), (np.float16, 10_000, 1e-2)]
)
def test_vmap_over_columns_sums_as_accurately_as_numpy(dtype, n, tolerance):
    table = np.full((n, 2), 0.1, dtype)
    close(
        ft.vmap(np.sum, in_dims=1)(table),
        np.array([np.sum(column) for column in table.T]),
        tolerance,
    )


def test_simple_eigenvector_while_other_eigenvalues_repeat():
    direction = np.array([[0.0, 1.0, 2.0], [1.0, 0.5, 3.0], [2.0, 3.0, 1.0]])

    def f(t):
        top = np.linalg.eigh(np.diag([1.0, 1.0, 3.0]) + t * direction)[1][:, -1]
        return top[0] * top[2]

    close(ft.grad(ft.plain_numpy(f))(0.0), 1.0, 1e-9)


def test_discarded_nan_does_not_poison_a_matrix_product():
    readings = np.array([[1.0, 2.0], [np.nan, np.nan]])

    def f(w):
        scores = readings @ w
        return np.sum(np.where(np.isnan(scores), 0.0, scores))

    close(ft.grad(ft.plain_numpy(f))(np.ones(2)), readings[0], 1e-12)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "dtype, rows, tolerance", [(np.float16, 8192, 1e-2), (np.float32, 2_000_000, 1e-5)]
)
def test_gradient_of_a_bias_is_as_accurate_as_the_loss(dtype, rows, tolerance, compiled):
    gradient = ft.grad(lambda bias, y: np.mean((y - bias) ** 2))
    slope = (ft.jit(gradient) if compiled else gradient)(
        np.zeros(4, dtype), np.ones((rows, 4), dtype)
    )
    close(slope, np.full(4, -0.5), tolerance)


def test_squared_abs_of_a_python_float_keeps_its_curvature():
    assert ft.hessian(lambda x: abs(x) ** 2)(0.0) == 2


def test_seeded_draw_with_a_traced_covariance_is_numpys():
    def f(scale):
        np.random.seed(0)
        return np.random.multivariate_normal(
            np.zeros(2), scale * np.array([[2.0, 1.0], [1.0, 3.0]])
        ).sum()

    close(ft.value_and_grad(ft.plain_numpy(f))(1.0), [f(1.0), f(1.0) / 2], 1e-9)


def test_device_arrays_keep_subnormal_weights():
    jax = pytest.importorskip("jax")

    def posterior(log_likelihoods):
        weights = np.exp(log_likelihoods)
        return weights / weights.sum()

    logs = np.array([-87.0, -88.0], np.float32)
    close(np.asarray(ft.jit(posterior)(jax.device_put(logs))), posterior(logs), 1e-5)


def test_carry_may_list_its_keys_in_another_order():
    def step(carry, _):
        return {"b": carry["b"] + 1, "w": carry["w"] * 2}, None

    assert ft.jit(lambda start: ft.scan(step, start, None, length=2)[0])({"w": 1.0, "b": 0.0}) == {
        "w": 4,
        "b": 2,
    }


# Users' rules, solvers and patterns


def test_custom_root_refuses_a_solver_that_did_not_converge():
    root = ft.custom_root(lambda x, a: x * x - a, lambda a: (1.0 + a) / 2)  # one Newton step from 1
    with pytest.raises(ft.FuncTransError):
        ft.grad(root)(100.0)


def test_custom_root_refuses_an_equation_that_has_no_root():
    def residual(x, a):
        return np.exp(x) - a

    root = ft.custom_root(residual, lambda a: scipy.optimize.root(residual, 0.0, (a,)).x[0])
    close(ft.grad(root)(2.0), 0.5, 1e-6)
    with pytest.raises(ft.FuncTransError):
        ft.grad(root)(-1.0)


def test_short_sparsity_pattern_is_noticed_beside_a_stiff_row():
    rates = np.array([[1e14, 0.0, 0.0], [0.0, 1.0, 5.0], [0.0, 0.0, 1.0]])
    jacobian = ft.sparse_jacobian(ft.plain_numpy(lambda x: rates @ x), sparsity=np.eye(3))
    with pytest.raises(ft.ArgumentError, match="outside the given `sparsity`"):
        jacobian(X)


def test_custom_rule_whose_workspace_serves_two_calls():
    workspace = {}

    def forward(x):
        workspace["y"] = np.exp(x)
        return workspace["y"], None

    exp = ft.custom_vjp(lambda x: np.exp(x))
    exp.defvjp(forward, lambda _, cotangent: (cotangent * workspace["y"],))
    close(ft.grad(exp)(1.0), np.e, 1e-9)
    with pytest.raises(ft.CapturedStateError, match="workspace"):
        ft.grad(lambda x: exp(x) + exp(2 * x))(1.0)


def test_write_through_the_view_that_a_custom_function_returns_is_not_lost():
    tail, x = ft.custom_jvp(lambda x: x[1:]), X.copy()
    tail(x)[0] = 9.0
    assert x.tolist() == [0.5, 9.0, 2.0]


def test_same_randomness_reaches_a_custom_op():
    noisy = ft.custom_op(lambda x: x + np.random.randn())
    with pytest.raises(ft.RandomnessError, match="each example its own"):
        ft.vmap(noisy, randomness="same")(np.zeros(3))


def test_gradient_clipping_under_vmap_equals_the_loop():
    clip = ft.custom_vjp(lambda w: w)
    clip.defvjp(lambda w: (w, None), lambda _, cotangent: (np.clip(cotangent, -1, 1),))
    assert ft.grad(lambda w: ft.vmap(lambda x: clip(w) * x)(X + 3).sum())(1.0) == 3


# Checks, graphs and interpreters


def test_gradcheck_fails_a_wrong_sign_at_a_small_scale():
    def with_rule(sign):
        f = ft.custom_jvp(lambda x: 1e-7 * np.sin(x))
        f.defjvp(
            lambda primals, tangents: (f(*primals), sign * 1e-7 * np.cos(primals[0]) * tangents[0])
        )
        return f

    assert ft.gradcheck(with_rule(1), (X,))
    assert not ft.gradcheck(with_rule(-1), (X,), raise_exception=False)


def test_gradcheck_fails_a_wrong_sign_at_a_large_input():
    def with_rule(sign):
        f = ft.custom_jvp(lambda x: np.log(x))
        f.defjvp(lambda primals, tangents: (f(*primals), sign * tangents[0] / primals[0]))
        return f

    assert ft.gradcheck(with_rule(1), (1e7 * X,))
    assert not ft.gradcheck(with_rule(-1), (1e7 * X,), raise_exception=False)


def test_gradcheck_passes_a_right_derivative_at_a_small_input():
    with np.errstate(invalid="ignore"):
        assert ft.gradcheck(np.log, (1e-6 * X,), raise_exception=False)


def test_rewritten_graph_has_the_derivative_of_its_own_values():
    f = ft.custom_jvp(lambda x: np.sin(x))
    f.defjvp(lambda primals, tangents: (f(*primals), np.cos(primals[0]) * tangents[0]))
    edited = ft.make_fx(f)(0.5).rewrite(
        lambda node, *args: np.tanh(*args) if node.op == "sin" else None
    )
    close(ft.grad(edited)(0.5), (edited(0.5 + 1e-6) - edited(0.5 - 1e-6)) / 2e-6, 1e-6)


@pytest.mark.parametrize("inside", ["checkpoint", "scan"])
def test_interpreter_sees_the_ops_of_a_body(inside):
    names = []

    class OpLog(extend.Interpreter):
        def apply(self, op, operands, params):
            names.append(op.name)
            return super().apply(op, operands, params)

    f = {
        "checkpoint": ft.checkpoint(lambda x: np.sin(x).sum()),
        "scan": ft.jit(
            lambda x: ft.scan(lambda total, item: (total + np.sin(item), None), 0.0, x)[0]
        ),
    }[inside]
    close(OpLog().run(f, (X,)), np.sin(X).sum(), 1e-12)
    assert "sin" in names


def test_debug_mode_catches_a_wrong_batch_rule():
    running_total = ft.custom_op(
        lambda x: np.cumsum(x), batch=lambda in_dims, x: np.cumsum(x, axis=0)
    )
    with ft.debug_mode(), pytest.raises(ft.InvariantError):
        ft.vmap(running_total)(np.arange(6.0).reshape(2, 3))


def test_interpreter_that_remembers_results_keeps_copies_apart():
    class Memo(extend.Interpreter):
        def __init__(self):
            super().__init__()
            self.known = {}

        def apply(self, op, operands, params):
            key = op.name, *map(id, operands), repr(params)
            if key not in self.known:
                self.known[key] = operands, super().apply(op, operands, params)
            return self.known[key][1]

    def f(x):
        a, b = x.copy(), x.copy()
        a[0], b[1] = 10.0, 20.0
        return a + b

    with ft.debug_mode(), pytest.raises(ft.InvariantError, match="given before"):
        Memo().run(f, (X,))


# Saving, and memory


def test_saved_graph_holds_no_comment(tmp_path):
    def f(x):
        return 1.07 * x  # the margin agreed with Initech

    ft.make_fx(f)(X).save(tmp_path / "model.ftgraph")
    assert b"Initech" not in (tmp_path / "model.ftgraph").read_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="it has no user ids")
def test_save_does_not_replace_a_write_protected_file():
    """`np.save` raises PermissionError. No file is protected from root, so it steps down."""
    source = """
        import contextlib, os, pathlib, tempfile
        import functrans as ft

        old, new = ft.make_fx(lambda x: x + 1)(1.0), ft.make_fx(lambda x: x * 5)(1.0)
        with tempfile.TemporaryDirectory() as folder:
            path = pathlib.Path(folder, "release.ftgraph")
            old.save(path)
            path.chmod(0o444)
            before = path.read_bytes()
            if is_root := os.geteuid() == 0:
                os.chown(folder, 65534, -1)
                os.chown(path, 65534, -1)
                os.seteuid(65534)
            with contextlib.suppress(PermissionError, ft.FuncTransError):
                new.save(path)
            if is_root:
                os.seteuid(0)
            print("kept" if path.read_bytes() == before else "replaced")
    """
    assert run_script(source).strip() == "kept"


def test_a_failed_save_names_the_path_that_was_given(tmp_path):
    graph = ft.make_fx(lambda x: x + 1)(1.0)
    with pytest.raises(OSError, match=r"model\.ftgraph"):
        graph.save(tmp_path / "missing" / "model.ftgraph")


def test_scratch_memory_does_not_add_up_over_shapes():
    """Plain NumPy needs about 25 MB for any one of these calls, and keeps nothing."""
    kept = run_script("""
        import tracemalloc, warnings
        import numpy as np
        import functrans as ft

        def f(x):
            table = np.cumsum(np.outer(x, x), axis=0)
            return (table * table.T).sum()

        warnings.simplefilter("ignore")
        compiled = ft.jit(f)
        compiled(np.ones(100))
        tracemalloc.start()
        for n in range(1000, 1040):
            compiled(np.ones(n))
        print(tracemalloc.get_traced_memory()[0])
    """)
    assert int(kept) < 100e6
