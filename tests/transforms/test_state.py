"""After a transform, state is what a plain call would have left, and effects have happened."""

import collections
import contextlib
import copy
import dataclasses
import functools
import io
import logging
import time
import types
import warnings

import numpy as np
import pytest
from oracles import close, rand
from scipy.spatial.distance import cdist

import functrans as ft

slowly = pytest.mark.filterwarnings("ignore:.*(vmap loops|without being compiled)")


@pytest.fixture(autouse=True)
def no_slow_way_unless_allowed(request):
    if not request.node.get_closest_marker("filterwarnings"):
        warnings.filterwarnings("error", ".*(vmap loops|without being compiled|traced again)")


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Slotted:
    __slots__ = ("total",)


def described(x):
    """Types and values, so that a traced value or a NumPy scalar cannot pass for a float."""
    if isinstance(x, Box | types.SimpleNamespace):
        return type(x), described(vars(x))
    if isinstance(x, Slotted):
        return described(x.total)
    if isinstance(x, dict | collections.UserDict):
        return type(x), {key: described(item) for key, item in x.items()}
    if isinstance(x, list | tuple | collections.deque):
        return type(x), [described(item) for item in x]
    return type(x), np.round(x, 10).tolist() if isinstance(x, np.ndarray | float) else x


def rebinds(s, x):
    s.t += 1
    s.u = s.u * 0.5 + x


def writes_in_place(s, x):
    s.u[1:] += x[0] * s.u[:-1]


def writes_through_out(s, x):
    np.multiply(s.u, x, out=s.u)


def writes_a_constant(s, x):
    s.u[0] += 1.0


def swaps_buffers(s, x):
    s.v[:] = s.u * x
    s.u, s.v = s.v, s.u


def updates_items(s, x):
    s.table["a"] += x[0]
    s.items[1] = s.items[0] * x[1]


def rebuilds_a_dict(s, x):
    s.table = {key: value * x[0] for key, value in s.table.items()}


def slides_a_window(s, x):
    s.items.append(x.sum())
    s.items.pop(0)


def fills_a_deque(s, x):
    s.recent.append(x[0] + s.recent[0])


def sets_a_slot(s, x):
    s.slotted.total = s.slotted.total + x[0]


def logs_objects(s, x):
    s.log.append(Box(value=x * 2, parts=[x[0], {"n": 3}], label="step"))


def keeps_a_view(s, x):
    s.u[0] = x[0]
    s.head = s.u[:2]


def sets_by_name(s, x):
    for name in ("u", "v"):
        setattr(s, name, getattr(s, name) + x)


def uses_a_user_dict(s, x):
    s.options["gain"] = s.options["gain"] * x[0]


STEPS = [
    *(rebinds, writes_in_place, writes_through_out, writes_a_constant, swaps_buffers),
    *(updates_items, rebuilds_a_dict, slides_a_window, fills_a_deque, sets_a_slot, logs_objects),
    *(keeps_a_view, sets_by_name, uses_a_user_dict),
]
each_step = pytest.mark.parametrize("step", STEPS, ids=lambda f: f.__name__)


def stepper(step):
    slotted = Slotted()
    slotted.total = np.float64(1)
    state = Box(t=0, u=np.arange(1.0, 4), v=np.zeros(3), log=[], slotted=slotted)
    state.table, state.items = {"a": np.float64(1), "b": np.float64(2)}, list(np.ones(2))
    state.recent = collections.deque(np.ones(2), 2)
    state.options = collections.UserDict(gain=np.float64(2))

    def f(x):
        step(state, x)
        return (x * state.u).sum() + state.table["a"] + state.items[1] + state.slotted.total

    return f, state


def first(f):
    return lambda *args: f(*args)[0]


def in_chunks(f):
    return lambda x: ft.jacfwd(lambda y: (f(y),) * 2, has_aux=True, chunk_size=1)(x)[1]


WAYS = {
    "jit": ft.jit,
    "grad": lambda f: first(ft.value_and_grad(f)),
    "jit of grad": lambda f: first(ft.jit(ft.value_and_grad(f))),
    "grad of jit": lambda f: first(ft.value_and_grad(ft.jit(f))),
    "jacfwd in chunks": in_chunks,
}


@each_step
@pytest.mark.parametrize("way", WAYS)
def test_state_ends_as_in_python(step, way):
    (plain, expected), (f, state) = stepper(step), stepper(step)
    transformed = WAYS[way](f)
    for seed in range(5):
        close(transformed(rand(3, seed=seed)), plain(rand(3, seed=seed)))
        assert described(state) == described(expected)
    assert "head" not in vars(state) or np.shares_memory(state.head, state.u)


@each_step
def test_stepping_does_not_keep_tracing(step):
    compiled = ft.jit(stepper(step)[0])
    for seed in range(6):
        compiled(rand(3, seed=seed))
    assert compiled.trace_count <= 2


@each_step
def test_a_derivative_passes_through_state(step):
    def once(x):
        return stepper(step)[0](x)

    steps = 1e-6 * np.eye(3)
    want = [(once(rand(3) + h) - once(rand(3) - h)) / 2e-6 for h in steps]
    close(ft.grad(stepper(step)[0])(rand(3)), want, 1e-6)
    close(ft.grad(ft.jit(stepper(step)[0]))(rand(3)), want, 1e-6)


@slowly
@each_step
@pytest.mark.parametrize("transform", [ft.vmap, lambda f: ft.jit(ft.vmap(f))])
def test_vmap_hands_state_from_each_example_to_the_next(step, transform):
    (plain, expected), (f, state) = stepper(step), stepper(step)
    close(transform(f)(rand(4, 3)), [plain(x) for x in rand(4, 3)])
    assert described(state) == described(expected)


@each_step
@pytest.mark.parametrize("transform", [ft.jit, ft.grad, ft.vmap])
def test_a_call_that_raises_leaves_state_as_it_was(step, transform):
    f, state = stepper(step)
    before = described(state)
    with pytest.raises(KeyError):
        transform(lambda x: f(x.reshape(-1)[:3]) + {}["missing"])(rand(3, 3))
    assert described(state) == before


@pytest.mark.parametrize("transform", [ft.jit, ft.vmap, ft.grad])
def test_objects_that_the_call_makes_are_no_state(transform):
    class Node:
        def __init__(self, parent):
            self.parent, self.children, self.values = parent, [], np.zeros(2)
            if parent:
                parent.children.append(self)

    def f(x):
        total, cache = 0.0, {}

        def add(term):
            nonlocal total
            total = total + term

        root, looped = Node(None), []
        looped.append(looped)
        for k in range(40):
            Node(root).values[k % 2] = cache[k] = x * k
        for child in root.children:
            add(child.values.sum())
        return total

    close(transform(f)(np.ones(1) if transform is ft.vmap else 1.0).sum(), 780.0)


def test_a_log_of_the_arguments_holds_the_callers_objects():
    log, parameters = [], {"w": rand(2)}
    for transform in (ft.jit, ft.grad):
        transform(lambda p: log.append(p) or p["w"].sum())(parameters)
    assert log[0] is parameters and log[1] is parameters


@pytest.mark.parametrize("transform", [ft.jit, ft.vmap])
def test_an_object_can_be_a_result(transform):
    f = transform(lambda x: Box(twice=2 * x, name="fit", inner=Box(parts=[x + 1])))
    first, second = f(rand(3)), f(rand(3, seed=1))
    assert type(first) is Box and type(first.twice) is np.ndarray
    close([first.twice, second.inner.parts[0]], [2 * rand(3), rand(3, seed=1) + 1])
    assert first.name == "fit" and first.inner is not second.inner


def test_instances_share_a_trace_and_are_each_updated():
    def step(ball, dt):
        ball.height = ball.height - ball.material.drag * dt
        return ball

    compiled = ft.jit(step)
    for k in range(12):
        ball = Box(height=float(k), material=Box(drag=2.0 * k))
        assert compiled(ball, 0.25) is ball and ball.height == k / 2
    assert compiled.trace_count <= 2


def test_an_instance_whose_identity_matters_is_not_copied():
    boxes = [Box(value=1.0), Box(value=2.0), Box(value=3.0)]
    weights = {boxes[1]: 10.0}
    compiled = ft.jit(lambda box: box.value * weights.get(box, 1.0))
    assert [compiled(box) for box in (*boxes, *boxes)] == [1.0, 20.0, 3.0] * 2


def test_identity_of_arguments_is_guarded():
    compiled, x = ft.jit(lambda a, b: a + (1 if a is b else 2)), rand(2)
    close([compiled(x, x), compiled(x, x.copy()), compiled(x, x)], [x + 1, x + 2, x + 1])


def test_a_cache_keyed_on_a_traced_value_keeps_its_derivative():
    cube = functools.lru_cache(lambda x: x**3)
    assert [cube(2.0), ft.grad(cube)(2.0), ft.grad(lambda x: cube(x))(2.0)] == [8.0, 12.0, 12.0]


def test_a_deep_copy_holds_what_was_written():
    def f(x):
        box = Box(u=np.zeros(2))
        box.u[0] = x
        twin = copy.deepcopy(box)
        box.u[0] = 0
        return twin.u.sum() * x

    assert ft.grad(f)(3.0) == 6.0


def test_a_view_at_a_traced_position_sees_and_makes_writes():
    def f(x, i):
        grid = np.zeros((3, 2))
        row = grid[i]
        grid[:, 0] = 1.0
        row[1] = x
        return row.sum() + grid.reshape(i + 1, -1)[0].sum() + 10 * grid[2, 1]

    compiled = ft.jit(f)
    assert [compiled(5.0, i) for i in range(3)] == [f(5.0, i) for i in range(3)]


# Effects


def chatty(x):
    message = f"sum {x.sum():.2f}, " + str(x[0] > 1)
    print(message)
    print("%.1f of %s" % (x[1], "two"), x, [x[0]], sep=" | ")  # noqa: UP031
    print("{:>6.1f}".format(x[0] * 2), end="!\n")  # noqa: UP032
    logging.getLogger("fit").warning("loss %.3f", x @ x)
    warnings.warn(f"at {x[0]:.1f}", UserWarning, stacklevel=1)
    return x @ x


@pytest.mark.parametrize("way", [*WAYS, "vmap", "jit of vmap of grad"])
def test_output_is_that_of_a_plain_call(way, capsys, caplog):
    def heard(run):
        caplog.clear()
        with pytest.warns(UserWarning) as caught:
            run(rand(3, 2))
        logs = [(x.getMessage(), x.filename, x.lineno, x.funcName) for x in caplog.records]
        return capsys.readouterr().out, logs, [(str(x.message), x.lineno) for x in caught]

    want = heard(lambda batch: list(map(chatty, batch)))
    if way in WAYS:
        f = WAYS[way](chatty)
        assert heard(lambda batch: list(map(f, batch))) == want
    else:
        f = ft.vmap(chatty) if way == "vmap" else ft.jit(ft.vmap(ft.grad(chatty)))
        assert heard(f) == heard(f) == want


def test_a_log_level_that_changes_is_followed(caplog):
    compiled = ft.jit(lambda x: logging.getLogger("quiet").debug("x is %s", x) or x)
    compiled(1.0)
    with caplog.at_level(logging.DEBUG, "quiet"):
        compiled(2.0)
    assert caplog.messages == ["x is 2.0"]


@slowly
@pytest.mark.parametrize("transform", [lambda f: lambda xs: list(map(ft.jit(f), xs)), ft.vmap])
def test_output_that_the_function_redirects_stays_redirected(transform, capsys):
    def f(x):
        with contextlib.redirect_stdout(text := io.StringIO()):
            print(x)
        return len(text.getvalue())

    assert list(transform(f)(np.array([1.0, 1.25, 1.5]))) == [4, 5, 4]
    assert not capsys.readouterr().out


def test_output_before_an_error_is_not_lost(capsys):
    def f(x):
        print("at", x)
        return np.linalg.inv(np.array([[x]]))

    compiled = ft.jit(f)
    for x in (0.0, 2.0, 0.0):
        with contextlib.suppress(np.linalg.LinAlgError):
            compiled(x)
    assert capsys.readouterr().out == "at 0.0\nat 2.0\nat 0.0\n"


@pytest.mark.parametrize("transform", [lambda f: lambda xs: list(map(ft.jit(f), xs)), ft.vmap])
def test_a_file_gets_every_value_and_the_line_is_named(transform, tmp_path):
    def f(x):
        with open(tmp_path / "log.txt", "a") as file:
            np.savetxt(file, [x * 2], "%.1f")
        return x

    with pytest.warns(RuntimeWarning, match=r"(?s)opens a file.*log\.txt") as caught:
        transform(f)(np.arange(4.0))
    assert (tmp_path / "log.txt").read_text() == "0.0\n2.0\n4.0\n6.0\n" and len(caught) == 1


@slowly
def test_a_clock_is_read_on_every_call():
    compiled = ft.jit(lambda x: x + time.perf_counter_ns())
    assert len({compiled(0) for _ in range(4)}) == 4


def test_a_message_that_is_never_needed_costs_nothing():
    def f(x):
        message = "bad value " + str(x)
        assert x > 0, message
        return x

    close(ft.jit(ft.vmap(f))(rand(3)), rand(3))
    with pytest.raises(AssertionError, match=r"bad value -1\.0"):
        ft.jit(f)(-1.0)


def test_a_body_that_is_traced_once_appends_at_every_step():
    log = []
    compiled = ft.jit(lambda x: ft.fori_loop(0, 3, lambda i, c: log.append(c) or c + 1, x))
    assert [compiled(1.0), compiled(5.0)] == [4, 8]
    assert log == [1, 2, 3, 5, 6, 7]


# Captured data


@dataclasses.dataclass
class Model:
    data: np.ndarray

    def __len__(self):
        return len(self.data)


def guarded_elements(compiled):
    """How many values a call compares."""
    ((variant, *_),) = compiled._variants.values()
    guards = variant.guards
    return len(guards._names) + sum(
        np.size(x.value)
        if isinstance(x.value, np.ndarray)
        else len(x.value)
        if type(x.value) is tuple
        else 1
        for x in guards._contents
    )


@pytest.mark.parametrize("transform", [lambda f: f, ft.grad])
def test_large_data_is_an_argument_and_needs_no_comparing(transform):
    model = Model(rand(1000, 100))

    def f(w):
        return (
            np.sum(((model.data - model.data.mean(0)) @ w) ** 2) / len(model) + model.data.T[0, 1]
        )

    compiled = ft.jit(transform(f))
    for _ in range(2):
        close(compiled(rand(100)), transform(f)(rand(100)))
        model.data[1] += 1
    assert compiled.trace_count == 1 and guarded_elements(compiled) < 100


@pytest.mark.parametrize(
    "read",
    [
        lambda data: ft.as_is(lambda: data[0])(),
        lambda data: np.unique(data)[-1],
        lambda data: np.sort(data)[-1],
        lambda data: memoryview(data)[0],
        lambda data: copy.deepcopy(Box(x=data)).x[0],
    ],
)
def test_large_data_is_followed_however_it_is_read(read):
    data = rand(50_000)
    compiled = ft.jit(lambda x: x * read(data))
    for value in (2.0, 3.0):
        data[0] = value
        assert compiled(1.0) == value


def test_a_large_table_is_guarded_only_where_it_was_read():
    table = {k: Box(weight=float(k)) for k in range(5000)}
    compiled = ft.jit(lambda x: x * table[7].weight)
    assert compiled(1.0) == 7 and guarded_elements(compiled) < 100
    table[8].weight = 0.0
    assert compiled(1.0) == 7 and compiled.trace_count == 1
    table[7].weight = 1.0
    assert compiled(1.0) == 1
    table[7] = Box(weight=2.0)
    assert compiled(1.0) == 2


@pytest.mark.parametrize(
    "f",
    [
        lambda table: lambda x: x * sum(table),
        lambda table: lambda x: x * (table[1] + max(table)),
        lambda table: lambda x: x * table[:3][0],
        lambda table: lambda x: x * sum(table[k] for k in range(500)),
        lambda table: lambda x: x * ft.as_is(lambda: table[0])(),
    ],
)
def test_a_large_table_is_followed_however_it_is_read(f):
    table = [1.0] * 1000
    compiled = ft.jit(f(table))
    for value in (2.0, 3.0):
        table[0] = value
        assert compiled(1.0) == f(table)(1.0)


OFFSET = 0.0


def summed(n):
    return sum(k + OFFSET for k in range(n))


def test_a_helper_that_is_given_only_numbers_can_still_meet_a_traced_global():
    def f(x):
        global OFFSET
        before = summed(3)
        OFFSET = x
        total = summed(3)
        OFFSET = 0.0
        return total + before

    assert ft.value_and_grad(f)(2.0) == ft.jit(ft.value_and_grad(f))(2.0) == (12.0, 3.0)


def test_a_helper_that_loops_over_numbers_still_has_its_effects(capsys):
    class Counter:
        made = 0

    def count(n):
        for _ in range(n):
            Counter.made += 1

    def say(n):
        for k in range(n):
            print(k, end="")

    compiled = ft.jit(lambda x: count(2) or say(2) or x)
    assert [compiled(1.0) for _ in range(3)] == [1.0] * 3
    assert Counter.made == 6 and capsys.readouterr().out == "010101"


@pytest.mark.parametrize("transform", [ft.jit, lambda f: first(ft.value_and_grad(f))])
def test_a_masked_array_can_be_an_argument(transform):
    f = transform(lambda x, observed: np.sum((observed - x) ** 2))
    observed = np.ma.masked_invalid([1.0, np.nan, 3.0])
    assert f(0.0, observed) == 10
    observed[0] = np.ma.masked
    assert f(0.0, observed) == 9


@slowly
def test_compiled_code_gets_plain_values_after_a_clock_was_read():
    def f(x):
        return cdist(x, x).sum() * (time.time() > 0)

    close(ft.jit(f)(np.eye(2)), f(np.eye(2)))


def test_a_base_class_of_object_has_no_state_of_its_own():
    class Part:
        def __init__(self):
            super().__init__()

    compiled = ft.jit(lambda x: Part() and x)
    assert [compiled(1.0) for _ in range(3)] == [1.0] * 3 and compiled.trace_count == 1


class Calculator:
    x = energy = None

    def __init__(self, is_same):
        self.is_same = is_same

    def __call__(self, x):
        if self.x is None or not self.is_same(x, self.x):
            self.x, self.energy = x.copy(), np.sum(x**3)
        return self.energy


@pytest.mark.parametrize("is_same", [np.array_equal, np.allclose, lambda a, b: (a == b).all()])
@pytest.mark.parametrize("transform", [ft.grad, lambda f: ft.jit(ft.grad(f))])
def test_a_cache_never_gives_a_derivative_of_zero(transform, is_same):
    calculator = Calculator(is_same)
    slope = transform(calculator)
    for seed in range(3):
        close(slope(x := rand(2, seed=seed)), 3 * x**2)
        assert calculator(x) == pytest.approx(np.sum(x**3))
    with pytest.raises(ft.CapturedStateError, match=r"\.x, which an earlier call stored"):
        slope(x)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_function_without_source_appends_for_each_example_and_call():
    exec("log = []\ndef f(x):\n    log.append(1)\n    return x", scope := {})
    ft.vmap(scope["f"])(rand(3))
    compiled = ft.jit(scope["f"])
    compiled(1.0), compiled(2.0)
    assert scope["log"] == [1] * 5


def test_jit_notices_a_special_method_that_a_class_is_given_later():
    class Base:
        def __call__(self, x):
            return 2 * x

    class Model(Base):
        pass

    model = Model()
    f = ft.jit(lambda x: model(x) if model else -x)
    assert f(1.0) == 2
    Model.__call__ = lambda self, x: 3 * x
    assert f(1.0) == 3
    Base.__len__ = lambda self: 0
    assert f(1.0) == -1


def test_jit_notices_the_first_attribute_of_a_function():
    def scaled(x):
        return x * getattr(scaled, "scale", 1.0)

    f = ft.jit(scaled)
    assert f(1.0) == 1
    scaled.scale = 2.0
    assert f(1.0) == 2
