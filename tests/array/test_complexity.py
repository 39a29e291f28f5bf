"""A write costs O(slice), forwards and backwards at any order. Kernels count the elements moved."""

import numpy as onp
import pytest

import functrans as ft
import functrans.numpy as np
from functrans._core.dispatch import OPS, Aliasing


@pytest.fixture
def elements_moved(monkeypatch):
    moved = []

    def counting(op, kernel):
        def run(*operands, **params):
            out = kernel(*operands, **params)
            if op.aliasing is Aliasing.CONSUME:
                moved.append(OPS["take"].infer(operands[0], *operands[2:], **params).size)
            elif op.multiple:
                moved.extend(part.size for part in out)
            elif op.aliasing is Aliasing.FRESH:
                moved.append(
                    out.size if op.name == "take" else max(x.size for x in (out, *operands))
                )
            elif op.aliasing is Aliasing.VIEW_OR_COPY and not onp.may_share_memory(
                out, operands[0]
            ):
                moved.append(out.size)
            return out

        return run

    for op in OPS.values():
        monkeypatch.setattr(op, "kernel", counting(op, op.kernel))

    def measure(thunk):
        moved.clear()
        with ft.debug_mode(False):
            thunk()
        return sum(moved)

    return measure


def element(a, step):
    a[step, 1] = a[step - 1, 1] * a[step, 0]


def row(a, step):
    a[step] += np.sin(a[step - 1])


def through_transpose(a, step):
    a.T[:, step] = a.T[::-1, step - 1] ** 2


def through_ravel(a, step):
    a.ravel()[step] = a.ravel()[step - 1] ** 2


def through_ravel_and_rows(a, step):
    a.ravel()[step] = a[step, 1] ** 2
    a[step] *= a.ravel()[step - 1]


def advanced(a, step):
    a[[step, 0], [1, 2]] = a[[step - 1, 1], 0] ** 2


def add_at(a, step):
    np.add.at(a, [step, step], a[step - 1] ** 2)


def advanced_through_ravel(a, step):
    a.ravel()[[step, 0]] = a.ravel()[[1, step]] ** 2


def advanced_with_a_short_axis(a, step):
    a[[step, 0], None, :1] = a[[1, step], None, 1:2] ** 2


def advanced_through_reshape(a, step):
    a.reshape(-1, 2)[[step, 0], 1] = a[step, :2] ** 2


def at_a_computed_integer(a, step):
    a[np.argmax(a[step]), 1] = a[step, 0] ** 2


def at_a_computed_column(a, step):
    column = a[:, np.argmax(a[step])]
    column[step] = column[step - 1] ** 2


def squared_gradient(f):
    return lambda x: (ft.grad(f)(x) ** 2).sum()


def pair(x):
    return onp.stack([x, x])


TRANSFORMS = {
    "functionalize": lambda f, x: ft.functionalize(f)(x),
    "jvp": lambda f, x: ft.jvp(f, (x,), (x,)),
    "grad": lambda f, x: ft.grad(f)(x),
    "grad of grad": lambda f, x: ft.grad(squared_gradient(f))(x),
    "jvp of grad": lambda f, x: ft.jvp(ft.grad(f), (x,), (x,)),
    "vmap": lambda f, x: ft.vmap(f)(pair(x)),
    "vmap of grad": lambda f, x: ft.vmap(ft.grad(f))(pair(x)),
    "grad of vmap": lambda f, x: ft.grad(lambda x: ft.vmap(f)(x).sum())(pair(x)),
    "graph of grad": lambda f, x: ft.make_fx(ft.grad(f))(x)(x),
    "jit of grad": lambda f, x: ft.jit(ft.grad(f), backend="numpy")(x),
}
WRITES = [
    *(element, row, through_transpose, through_ravel, through_ravel_and_rows, advanced, add_at),
    *(advanced_through_ravel, advanced_with_a_short_axis, advanced_through_reshape),
    *(at_a_computed_integer, at_a_computed_column),
]


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("write", WRITES)
def test_the_cost_of_a_write_does_not_grow_with_the_array(elements_moved, write, transform, order):
    def cost(rows, steps):
        def f(x):
            a = np.sin(x).copy() if "ravel" in write.__name__ else np.sin(x)
            a = a.copy() if write is advanced_through_reshape else a
            for step in range(1, steps):
                write(a, step)
            return (a * a).sum()

        x = onp.full((rows, 4), 0.1, order=order)
        return elements_moved(lambda: TRANSFORMS[transform](f, x))

    small, large = (cost(rows, 8) - cost(rows, 4) for rows in (100, 1000))
    assert 0 < large == small
