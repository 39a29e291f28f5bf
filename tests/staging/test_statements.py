"""Each of Python's ways to loop and to branch becomes an op, with Python's value and its slope."""

import itertools
import math
import types

import numpy as np
import pytest
from acceptance.checks import close, differences
from tqdm import tqdm

import functrans as ft

WAVE = np.sin(0.37 * np.arange(300))
LISTED = WAVE.tolist()
POINTS = np.array([[0.3, 0.8, 1.1], [0.9, 0.4, 0.7]])
STAGED = []


def staged(f):
    STAGED.append(f)
    return f


@staged
def over_an_array_and_a_list(x):
    total = 0
    for n, (a, b) in enumerate(zip(WAVE * x[0], reversed(LISTED), strict=True), start=3):
        total = 0.9 * total + a * b * x[n % 3]
    return total


@staged
def with_a_nested_continue_past_an_overwrite(x):
    a = x[0]
    for n in range(300):
        if a * WAVE[n] > -0.2:
            step = np.cos(a + x[1])
            if step > 0.3:
                a = 0.5 * a + step * x[2]
                continue
        a = x[1] * WAVE[n]
    return a * x[0]


@staged
def with_a_nested_break_past_an_overwrite(x):
    a = found = x[0]
    for _ in range(300):
        a = a + 0.01 * x[1]
        if a > 1.001:
            if a > x[2] + 0.503:
                found = a * a
                break
            a = a + 0.02
        found = x[2]
    return found


@staged
def with_a_continue_past_the_else_of_a_try(x):
    a = x[0]
    for n in range(300):
        try:
            if a > 0.1 * WAVE[n]:
                a = 0.9 * a - 0.01 * x[2]
                continue
        except KeyError:
            raise
        else:
            a = x[1]
    return a * x[0]


@staged
def with_a_break_in_a_real_step_past_an_else(x):
    total = 0.0
    for n in range(300):
        for k in range(2):
            if x[k] > WAVE[n]:
                found = x[k] * WAVE[n]
                break
        else:
            found = x[2]
        total += found
    return total


@staged
def over_a_grid(x):
    grid = np.outer(WAVE[:12], WAVE[:11]) * x[0]
    for i, j in np.ndindex(grid.shape):
        grid[i, j] += 0.1 * grid[i - 1, j - 1] * x[1]
    for i, j in itertools.product(range(12), range(1, 11)):
        grid[i, j] *= np.cos(grid[i, j - 1])
    return np.sum(grid**2)


@staged
def with_a_progress_bar(x):
    for _ in tqdm(range(200), disable=True):
        x = x + 0.01 * np.sin(x[::-1])
    return x @ x


@staged
def with_break_continue_and_else(x):
    total = 0.0
    for i in range(200):
        for j in range(10):
            if x[j % 3] * WAVE[i + j] > 0.7:
                break
            if WAVE[j] < 0:
                continue
            total += 0.01 * x[j % 3]
        else:
            total *= 0.99 * x[2]
    return total


@staged
def with_a_while_that_returns(x):
    y, steps = x[0], 0
    while True:
        y, steps = y + 0.01 * x[1] * np.cos(y) ** 2 + 0.003, steps + 1
        if y > 2 or steps > 1000:
            return y * x[2] + steps


@staged
def with_conditions_in_expressions(x):
    total = 0.0
    for w in WAVE:
        inside = -0.5 < w * x[0] < math.sin(x[1]) <= 1 and not w * x[2] > 0.4
        total += x[1] * w if inside or w < -0.9 else x[2] ** 2
    return total


@staged
def with_generators(x):
    squares = [x[0] * w**2 for w in WAVE if w * x[1] > -0.2]
    top = max(w * x[2] for w in WAVE) + min(x[1] + w for w in LISTED)
    flags = any(w * x[0] > 0.5 for w in WAVE) + 2 * all(w * x[1] < 0.5 for w in WAVE)
    return np.sum(np.array(squares)) + top * (1 + flags) + sum(x[i % 3] ** 2 for i in range(100))


@staged
def with_triangular_slices(x):
    a = np.outer(WAVE[:70], WAVE[1:71]) * x[0]
    for i in range(1, 70):
        a[i, :i] = np.tanh(a[i - 1, :i] * x[1] + a[:i, i])
        a[i, i] = a[i, i:] @ a[i:, i - 1] + np.max(a[i, : i + 1]) + a[i, :i].mean()
    return np.sum(a**2)


@staged
def with_slices_bounded_by_data(x):
    starts, values, total = np.cumsum(np.arange(71) % 4), WAVE * x[0], 0.0
    for row in range(70):
        total += np.sum(values[starts[row] : starts[row + 1]] ** 2) * x[1]
    return total


@staged
def with_a_sliding_window_and_new_arrays(x):
    y = WAVE[:80] * x[0]
    for i in range(78):
        y[i : i + 2] += 0.1 * x[1:] * np.sum(np.ones(i) * np.arange(i) * y[:i]) / 3000
    return y @ y


@staged
def with_indices_from_values(x):
    counts = np.zeros(8)
    for w in WAVE:
        place = 3.97 * (1 + np.sin(w * x[0]))
        counts[int(place)] += place - math.floor(place)
    return counts @ counts * x[1]


@staged
def with_variables_that_start_as_none(x):
    best = previous = None
    for w in WAVE * x[0]:
        if previous is not None and (best is None or w - previous > best):
            best = w - previous
        previous = w * x[1]
    return best


def _root_or_none(y):
    return math.sqrt(y) if y > 0 else None


@staged
def with_a_helper_that_may_give_none(x):
    total = 0.0
    for w in WAVE:
        root = _root_or_none(w * x[0] + 0.1)
        if root is not None:
            total += root * x[1]
    return total


@staged
def with_swapped_buffers(x):
    old, new = WAVE[:40] * x[0], np.zeros(40)
    for _ in range(101):
        new[1:-1] = old[1:-1] + 0.2 * x[1] * (old[2:] - 2 * old[1:-1] + old[:-2])
        old, new = new, old
    return old @ old + new[3]


@staged
def with_attributes_items_and_closures(x):
    body, state, heat = types.SimpleNamespace(speed=x[0]), {"place": 0}, 0.0

    def warm():
        nonlocal heat
        heat += 0.01 * body.speed**2

    for _ in range(200):
        body.speed -= 0.01 * x[1] * state["place"]
        state["place"] += 0.01 * body.speed
        warm()
    return heat + state["place"]


@staged
def with_a_list_whose_length_a_while_decides(x):
    path = [x[:2]]
    while path[-1][0] < 3:
        path.append(path[-1] + 0.01 * np.array([1 + x[2], np.cos(path[-1][0])]))
    return np.sum(np.array(path) ** 2) + len(path)


@staged
def with_bookkeeping(x):
    y, kept = x[0], []
    for step in range(1000):
        y = y + 0.001 * np.sin(y * x[1])
        if step % 100 == 0:
            kept.append(y)
    return np.stack(kept) @ np.arange(10)


@staged
def with_a_small_solve_and_an_assertion(x):
    y = x[:2]
    for w in WAVE:
        y = np.linalg.solve(np.array([[2 + w, x[2]], [0.3, 2]]), y + w)
        assert abs(y[0]) < 100, "it has blown up"
        if y[1] > 100:
            raise ValueError("so has this")
    return y @ y


@staged
def with_a_stream_of_its_own(x):
    rng, y = np.random.default_rng(3), x[0]
    for _ in range(200):
        kick = rng.standard_normal()
        while abs(kick) > 1.5:
            kick = rng.normal()
        y = y - 0.02 * x[1] * y + rng.normal(0, x[2]) * kick
    return y


def fates(compiled, *args):
    return compiled.explain(*args).partition("branches and loops:")[2]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("f", STAGED)
def test_it_is_staged_with_its_value_and_its_gradient(f):
    value, gradient = ft.jit(f, max_nodes=1500), ft.jit(ft.grad(f), max_nodes=1500)
    for x in POINTS:
        close(value(x), f(x), 1e-11)
        close(gradient(x), differences(f, x, 1e-7), 1e-5)
    for compiled in value, gradient:
        assert "staged" in (said := fates(compiled, POINTS[0])) and "because" not in said
        assert "NumPy kernels: 0" in compiled.explain(POINTS[0])


@pytest.mark.parametrize("f", STAGED[:1] + STAGED[3:5] + STAGED[7:8] + STAGED[13:14])
def test_other_transforms_compose_with_it(f):
    x, direction = POINTS
    gradient = ft.jit(ft.grad(f))
    close(ft.jit(lambda x: ft.jvp(f, (x,), (direction,))[1])(x), gradient(x) @ direction, 1e-10)
    close(ft.grad(ft.jit(f))(x), gradient(x), 1e-10)
    close(ft.jit(ft.vmap(ft.grad(f)))(POINTS), list(map(gradient, POINTS)), 1e-10)
    curvature = differences(lambda y: gradient(y) @ direction, x, 1e-7)
    close(ft.jit(ft.grad(lambda y: ft.grad(f)(y) @ direction))(x), curvature, 1e-5)
    close(ft.jit(ft.hessian(f))(x) @ direction, curvature, 1e-5)


@pytest.mark.parametrize("backend", ["numpy", "xla"])
@pytest.mark.parametrize("f", STAGED[3:5] + STAGED[7:10])
def test_other_backends_run_it(f, backend):
    if backend == "xla":
        pytest.importorskip("jax")
    x = POINTS[0]
    close(ft.jit(f, backend=backend)(x), f(x), 1e-11)
    close(ft.jit(ft.grad(f), backend=backend)(x), ft.jit(ft.grad(f))(x), 1e-9)


@pytest.mark.parametrize("f", [f for f in STAGED if "stream" not in f.__name__])
def test_a_graph_that_keeps_it_prints_draws_saves_and_is_written_as_code(f, tmp_path):
    graph = ft.make_fx(f, keep_loops=True, max_nodes=1500)(POINTS[0])
    assert "def body(" in str(graph) and "digraph" in graph.to_dot()
    graph.save(tmp_path / "graph")
    exec(graph.code, module := {})
    for copy in graph, ft.load_graph(tmp_path / "graph"), module["forward"]:
        close(copy(POINTS[0]), f(POINTS[0]), 1e-11)


def test_a_graph_unrolls_unless_it_is_asked_to_keep_loops():
    assert "loop" not in {node.op for node in ft.make_fx(with_bookkeeping)(POINTS[0]).nodes}


def test_a_trip_count_that_is_an_argument_does_not_retrace():
    def f(x, steps):
        for _ in range(steps):
            x = np.cos(x)
        return x

    value, gradient = ft.jit(f), ft.jit(ft.grad(f))
    for steps in (3, 0, 5000, -1, 1):
        close(value(0.3, steps), f(0.3, steps), 1e-12)
        slope = math.prod(-math.sin(f(0.3, n)) for n in range(min(steps, 9)))
        assert steps > 9 or gradient(0.3, steps) == pytest.approx(slope)
    assert value.trace_count == gradient.trace_count == 1


def test_lists_are_returned_as_lists():
    def f(y):
        path = []
        while y < 5:
            y += 0.25
            path.append((y, len(path)))
        return path

    compiled = ft.jit(f)
    for start in (1.0, 4.0, 7.0, -2000.0):
        assert compiled(start) == f(start)


def test_progress_is_printed_in_order(capsys):
    def f(y):
        for step in range(1000):
            y = 0.5 * y + step
            if step % 250 == 0:
                print("step", step, y)
        print("done")
        return y

    f(1.0), f(2.0)
    expected, compiled = capsys.readouterr().out, ft.jit(f, max_nodes=200)
    compiled(1.0), compiled(2.0)
    assert capsys.readouterr().out == expected


def test_formatted_progress_is_printed(capsys):
    def f(y):
        for step in range(1000):
            y = 0.5 * y + step
            if step % 250 == 0:
                print(f"step {step:4d}: {y:.3f}, " + "{:.1e}".format(y), "%d" % step)  # noqa: UP031, UP032
        return y

    f(1.0), f(2.0)
    expected, compiled = capsys.readouterr().out, ft.jit(f, max_nodes=200)
    compiled(1.0), compiled(2.0)
    assert capsys.readouterr().out == expected
    assert "because" not in compiled.explain(1.0)


def test_a_costly_loop_that_is_unrolled_warns_once_with_its_line_and_the_reason():
    def f(x):
        seen = set()
        for i in range(11_000):
            seen.add(i)
            x = np.cos(x) * 0.9
        return x + len(seen)

    compiled = ft.jit(f, backend="numpy")
    with pytest.warns(RuntimeWarning, match=r"unrolls the for at test_statements.py:\d+") as heard:
        close(compiled(1.0), f(1.0), 1e-12)
        compiled(np.ones(2))
    assert len(heard) == 1
    assert "unrolled, because" in fates(compiled, 1.0)


@pytest.mark.parametrize("transform", [lambda f: f, ft.grad], ids=["value", "gradient"])
@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (lambda a, i: a[i + 1], IndexError),
        (lambda a, i: math.sqrt(98.5 - i + 0 * a[0]), ValueError),
        (lambda a, i: a[0] + 1 / (99 - i), ZeroDivisionError),
        (lambda a, i: np.max(a[i + 1 :]), ValueError),
    ],
)
def test_an_error_in_a_late_step_has_its_type_and_line_and_leaves_no_write(fault, error, transform):
    def f(a):
        for i in range(100):
            a[i] += fault(a, i)
        return a.sum()

    a = np.linspace(0, 0.01, 100)
    with pytest.raises(error) as caught:
        ft.jit(transform(f), max_nodes=300)(a)
    said = [*getattr(caught.value, "__notes__", ()), *(str(x.path) for x in caught.traceback[1:])]
    assert "test_statements.py" in "".join(said)
    assert np.array_equal(a, np.linspace(0, 0.01, 100))


def test_one_arm_may_write_to_an_array_whose_name_the_other_rebinds():
    def f(x, rebinds):
        a = x * 2
        if rebinds > 0:
            a = np.cos(a)
        else:
            a[0] = 7
        return a

    compiled = ft.jit(f)
    for flag in (1.0, -1.0):
        close(compiled(POINTS[0], flag), f(POINTS[0], flag), 1e-12)


def test_a_fresh_iterator_is_not_taken_for_an_old_one_among_many_objects():
    records = [(n, 0.5) for n in range(60_000)]

    def f(x):
        for _ in range(1000):
            a, b = (np.sin(x[n]) for n in (0, 1))
            x = x + 1e-3 * a * b * records[7][1]
        return x

    close(ft.jit(f, max_nodes=300)(POINTS[0]), f(POINTS[0]), 1e-12)
