import numpy as onp
import pytest
import scipy.linalg
import scipy.optimize
from oracles import FD_TOL, central, close, loop, rand

import functrans as ft
import functrans.numpy as np
from functrans.testing import opcheck


def _cube_root(a):
    assert type(a) is onp.ndarray
    return onp.array([scipy.optimize.brentq(lambda x, v=v: x**3 - v, 0, 9, xtol=1e-15) for v in a])


def _axpy(alpha, x, y):
    return scipy.linalg.blas.daxpy(x, y, a=alpha)  # it overwrites y, whatever its flags say


cube_root = ft.custom_op(_cube_root, jvp=lambda out, primals, t: t[0] / (3 * out**2))
cube_root_by_vjp = ft.custom_op(
    _cube_root, shape=lambda a: a, vjp=lambda out, primals, g: (g / (3 * out**2),)
)
axpy = ft.custom_op(
    _axpy,
    aliases=2,
    mutates=(2,),
    jvp=lambda out, p, t: (None, t[0] * p[1] + p[0] * t[1] + t[2]),
)
odd_rows = ft.custom_op(lambda a: onp.asarray(a)[1::2].T, aliases=0)
summary = ft.custom_op(lambda a, *, scale: {"total": scale * a.sum(), "order": onp.argsort(a)})


@pytest.mark.parametrize(
    ("op", "args"),
    [
        (cube_root, (rand(3),)),
        (cube_root_by_vjp, (rand(3),)),
        (axpy, (2.0, rand(3), rand(3, seed=1))),
        (odd_rows, (rand(4, 3),)),
        (odd_rows, (rand(3, 4).T,)),
        (ft.custom_op(lambda a: a.sort(), mutates=0), (rand(4),)),
    ],
)
def test_declared_ops_pass_the_generic_tests(op, args):
    assert opcheck(op, args)


def test_views_and_writes_reach_every_alias_under_all_the_transforms():
    def f(x):
        table = np.ones((4, 3))
        row = table[1]
        odd_rows(table)[:, 0] = cube_root(x)
        axpy(x[0], x, row)[1] *= x[2]
        return np.sum(table**2)

    xs = rand(2, 3)
    with ft.debug_mode():
        got = ft.jit(ft.vmap(ft.grad(f)))(xs)
    close(got, [central(f, x) for x in xs], FD_TOL)


def test_it_runs_once_per_call_between_native_segments():
    calls = []
    op = ft.custom_op(lambda a: calls.append(1) or a + 1, shape=lambda a: a)
    compiled = ft.jit(lambda x: np.sin(op(2 * x)))
    with ft.debug_mode(False):
        for x in rand(3, 100):
            close(compiled(x), onp.sin(2 * x + 1))
    assert len(calls) == 3
    assert "NumPy kernels: 1" in compiled.explain(ft.Spec((100,), float))


def test_pytrees_keywords_specs_and_empty_batches():
    def f(a):
        return summary(a, scale=2)

    got = ft.make_fx(ft.vmap(f))(ft.Spec((2, 3), float))(rand(2, 3))
    close(got["total"], 2 * rand(2, 3).sum(1))
    close(got["order"], onp.argsort(rand(2, 3)))
    assert ft.vmap(f)(rand(0, 3))["order"].shape == (0, 3)


def test_a_batch_rule_replaces_the_innermost_loop():
    seen = []

    def batch(in_dims, a, b):
        seen.append(in_dims)
        return a + b

    add = ft.custom_op(lambda a, b: a + b, batch=batch)
    with ft.debug_mode(False):
        got = ft.vmap(ft.vmap(add, (0, None)))(rand(2, 5, 3), rand(2, 3))
    close(got, rand(2, 5, 3) + rand(2, 3)[:, None])
    assert seen == [(0, None)] * 2


def test_without_a_rule_only_the_derivative_is_refused():
    op = ft.custom_op(_cube_root)
    close(ft.vmap(op)(rand(2, 3)), loop(onp.cbrt, rand(2, 3)))
    close(ft.grad(lambda x: x @ op(ft.stop_gradient(x)))(rand(3)), onp.cbrt(rand(3)))
    for mode in (ft.jacrev, ft.jacfwd):
        with pytest.raises(ft.UnsupportedError, match="_cube_root has no derivative"):
            mode(op)(rand(3))


@pytest.mark.parametrize("transform", [ft.jit, ft.vmap, ft.functionalize])
@pytest.mark.parametrize(
    ("op", "match"),
    [
        (ft.custom_op(lambda a: a[1:]), "`aliases` does not name"),
        (ft.custom_op(lambda a: a.copy(), aliases=0), "did not return a view"),
        (ft.custom_op(lambda a: a.fill(0)), "`mutates` does not list"),
        (ft.custom_op(lambda a: a + 1, shape=lambda a: ft.Spec((9,), float)), "`shape` rule"),
    ],
)
def test_a_false_declaration_is_caught_and_loses_nothing(transform, op, match):
    x = rand(2, 3)
    with pytest.raises(ft.InvariantError, match=match):
        transform(op)(x)
    close(x, rand(2, 3))
    assert not opcheck(op, (x,), raise_exception=False)


def test_a_shape_or_a_view_that_depends_on_values_is_not_frozen():
    x = onp.array([[1.0, -1.0], [1.0, 1.0]])
    positive = ft.custom_op(lambda a: a[a > 0])
    tail = ft.custom_op(lambda a: a[int(a[1] > 0) :], aliases=0)
    for op in (positive, tail):
        graph = ft.make_fx(op)(x[0])
        close(graph(x[0]), op(x[0]))
        for run in (lambda op=op: ft.vmap(op)(x), lambda graph=graph: graph(x[1])):
            with pytest.raises(ft.ValueDependenceError):
                run()


@pytest.mark.parametrize(
    ("rules", "error"),
    [
        ({"jvp": lambda out, p, t: t[0] / out}, ft.GradcheckError),
        ({"jvp": lambda out, p, t: t[0] / (3 * ft.stop_gradient(out) ** 2)}, ft.GradcheckError),
        ({"batch": lambda in_dims, a: onp.cbrt(a[::-1])}, ft.InvariantError),
    ],
)
def test_opcheck_catches_a_wrong_rule(rules, error):
    with pytest.raises(error):
        opcheck(ft.custom_op(_cube_root, **rules), (rand(3),))


def test_the_kernel_sees_the_layout_of_each_call():
    in_memory_order = ft.custom_op(lambda a: a.ravel("K").copy())
    compiled = ft.jit(in_memory_order)
    for x in (rand(2, 3), rand(3, 2).T):
        close(compiled(x), in_memory_order(x))
    clear = ft.custom_op(lambda a: a.ravel().fill(0), mutates=0)
    for transform in (ft.functionalize, ft.jit):
        dense, strided = rand(3), rand(6)[::2]
        transform(clear)(dense), transform(clear)(strided)
        assert not dense.any() and strided.all()


@pytest.mark.parametrize("transform", [ft.jit, ft.vmap, ft.functionalize])
def test_a_python_float_from_the_kernel_stays_weak(transform):
    total = ft.custom_op(lambda a: float(a.sum()))
    assert transform(lambda x: x * total(x))(rand(2, 3).astype("float32")).dtype == "float32"


def test_results_that_share_memory_are_refused():
    with pytest.raises(ft.InvariantError, match="share memory"):
        ft.jit(ft.custom_op(lambda a: (b := a + 1, b[1:])))(rand(3))
    close(ft.jit(ft.custom_op(lambda a: tuple(a + 1)))(rand(2, 3))[1], rand(2, 3)[1] + 1)


def test_a_keyword_may_be_traced_but_not_differentiated():
    op = ft.custom_op(lambda a, *, k: a * k, jvp=lambda out, p, t, *, k: t[0] * k)
    close(ft.jit(ft.vmap(ft.grad(lambda a, k: op(a, k=k))))(rand(2), rand(2) + 1), rand(2) + 1)
    for mode in (ft.jacrev, ft.jacfwd):
        with pytest.raises(ft.UnsupportedError, match="by position"):
            mode(lambda k: op(1.0, k=k))(2.0)


def test_a_jvp_that_needs_its_own_transpose_is_refused():
    double = ft.custom_op(lambda a: 2 * a, jvp=lambda out, p, t: double(t[0]))
    close(ft.jacfwd(double)(1.0), 2.0)
    with pytest.raises(ft.UnsupportedError, match="`vjp` as well"):
        ft.grad(double)(1.0)


def test_opcheck_takes_integer_empty_and_zero_dimensional_arguments():
    assert opcheck(odd_rows, (onp.arange(4),)) and opcheck(odd_rows, (rand(0),))
    double = ft.custom_op(
        lambda a: a.__imul__(2), aliases=0, mutates=0, jvp=lambda out, p, t: (None, 2 * t[0])
    )
    assert opcheck(double, (onp.array(2.0),))
