"""Long chains, many leaves and deep nests take linear work, and no deep recursion."""

import math
import sys

import numpy as onp
import pytest
from oracles import close

import functrans as ft
import functrans.numpy as np

OPS = 200_000
LEAVES = 100_000


@pytest.fixture
def unchecked():
    with ft.debug_mode(False):  # the checks would take minutes at these sizes
        yield


def calls_made(work, size):
    count = 0

    def profile(frame, event, argument):
        nonlocal count
        count += 1

    sys.setprofile(profile)
    try:
        work(size)
    finally:
        sys.setprofile(None)
    return count


def chain(x, ops):
    for _ in range(ops):
        x = np.sin(x)
    return x


def chain_and_slope(x, ops):
    slope = 1.0
    for _ in range(ops):
        x, slope = math.sin(x), slope * math.cos(x)
    return x, slope


def differentiate_chain(ops):
    assert ft.value_and_grad(chain)(1.0, ops) == pytest.approx(chain_and_slope(1.0, ops))


def capture_chain(ops):
    graph = ft.make_fx(lambda x: chain(x, ops))(onp.float64(2))
    assert f"{ops} ops" in repr(graph)
    assert graph(onp.float64(1)) == pytest.approx(chain_and_slope(1.0, ops)[0])


def compile_chain(ops):
    assert ft.jit(lambda x: chain(x, ops))(1.0) == pytest.approx(chain_and_slope(1.0, ops)[0])


def numbered(count):
    return onp.arange(float(count)).reshape(count, 1)


def differentiate_leaves(count):
    gradient = ft.grad(lambda tree: tree[0] * tree[count - 1])(dict(enumerate([2.0] * count)))
    assert list(gradient.values()) == [2, *[0] * (count - 2), 2]


def map_leaves(count):
    out = ft.vmap(lambda tree: tree[::-1])(list(numbered(count)))
    close(onp.array(out), numbered(count)[::-1])


def compile_leaves(count):
    compiled = ft.jit(lambda tree: tree[1] + tree[-1])
    assert compiled(list(numbered(count))) == count


def increment(rows):
    for row in rows:
        row += 1
    return rows[0].sum()


def writing(transform, captured=False):
    def write_leaves(count):
        matrix, others = numbered(count), list(numbered(count))
        function = transform((lambda rows: others and increment(rows)) if captured else increment)
        function(list(matrix)), function(list(matrix))
        close(matrix, numbered(count) + 2)

    return write_leaves


def refuse_leaves(count):
    with pytest.raises(ft.ArgumentError, match="batch sizes") as sizes:
        ft.vmap(increment)([onp.broadcast_to(0.0, n) for n in range(count)])
    with pytest.raises(ft.ArgumentError, match=rf"args\[0\]\[{count}\]") as integer:
        ft.grad(increment)([1.0] * count + [1])
    with pytest.raises(ft.OutputError) as output:
        ft.grad(lambda tree: tree)([1.0] * count)
    assert all(len(str(caught.value)) < 1000 for caught in (sizes, integer, output))


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize(
    ("work", "size"),
    [
        (differentiate_chain, OPS),
        (capture_chain, OPS),
        (differentiate_leaves, LEAVES),
        (map_leaves, LEAVES),
        (compile_leaves, LEAVES),
    ],
)
@pytest.mark.slow
def test_full_size(work, size):
    work(size)


WORK = {
    "grad of a chain": differentiate_chain,
    "make_fx of a chain": capture_chain,
    "jit of a chain": compile_chain,
    "grad by leaves": differentiate_leaves,
    "vmap over leaves": map_leaves,
    "jit of leaves": compile_leaves,
    "writes under grad": writing(ft.grad),
    "writes under grad of jit": writing(lambda f: ft.grad(ft.jit(f, backend="numpy"))),
    "writes under jit": writing(ft.jit),
    "writes beside captured arrays": writing(lambda f: ft.jit(f, backend="numpy"), captured=True),
    "errors": refuse_leaves,
}


@pytest.mark.usefixtures("unchecked")
@pytest.mark.parametrize("name", WORK)
def test_four_times_the_size_makes_four_times_the_calls(name):
    WORK[name](20)  # which fills caches and imports modules
    assert calls_made(WORK[name], 400) < 4.4 * calls_made(WORK[name], 100)


@pytest.mark.parametrize("view", [lambda x: x[3:5], lambda x: x[4::-4], lambda x: x[4:5]])
@pytest.mark.parametrize("outer", [lambda f: f, ft.functionalize], ids=["plain", "traced"])
def test_one_overlap_is_found_among_many_leaves(view, outer):
    def call(x, transform):
        transform(increment)([*x.reshape(-1, 1), view(x)])

    ours, theirs = onp.zeros(30), onp.zeros(30)
    outer(call)(ours, ft.functionalize), call(theirs, lambda f: f)
    close(ours, theirs)
    with pytest.raises(ft.SharedWriteError, match=r"overlaps args\[0\]\[30\]"):
        outer(call)(ours, ft.grad)


def test_two_arrays_over_one_buffer_overlap_among_many_leaves():
    buffer = bytearray(8)
    with pytest.raises(ft.SharedWriteError, match="overlaps"):
        ft.grad(increment)([onp.frombuffer(buffer), *numbered(30), onp.frombuffer(buffer)])


def test_fifty_nested_grads_of_sin():
    derivative = np.sin
    for _ in range(50):
        derivative = ft.grad(derivative)
    assert derivative(0.5) == pytest.approx(-math.sin(0.5))
