"""Corners of Python in which a transformed function once differed from the plain one.

A program is a function of ``(s, x)``, where ``s`` is state that outlives the call. Each is called
several times, plainly and transformed, and its results, output and state must agree.
"""

import array
import asyncio
import collections
import contextlib
import dataclasses
import functools
import io
import itertools
import pickle
import sys
import threading
import types

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad

import functrans as ft
import functrans.numpy as fnp

slowly = pytest.mark.filterwarnings("ignore:.*(vmap loops|without being compiled|traced again)")
strictly = pytest.mark.filterwarnings("error:.*(vmap loops|without being compiled)")

POINTS = np.array([[1.0, 2, 3], [0.5, 1, 2], [0.5, 1, 2], [2, 0.25, 1]])
Box = types.SimpleNamespace


def valued(f):
    return lambda x: ft.value_and_grad(f)(x)[0]


def twice(f):
    return lambda x: np.array([f(x), f(2 * x)])


def mapped(f):
    return lambda x: ft.vmap(f)(np.stack([x, 2 * x]))


# Each with the plain call that it must equal.
WAYS = {
    "jit": (ft.jit, lambda f: f),
    "grad": (valued, lambda f: f),
    "jit of grad": (lambda f: ft.jit(valued(f)), lambda f: f),
    "vmap": (mapped, twice),
    "vmap of jit": (lambda f: mapped(ft.jit(f)), twice),
}
every_way = pytest.mark.parametrize("way", WAYS)


def history(transform, program, make, edit, look):
    state, seen = make(), []
    f = transform(functools.partial(program, state))
    for n, x in enumerate(POINTS):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            value = f(x.copy())
        seen.append((np.round(value, 9).tolist(), output.getvalue(), repr(look(state))))
        if n:
            edit(state, n + 1.0)
    return seen


def agrees(way, program, make=Box, edit=lambda s, k: None, look=lambda s: None):
    ours, plain = (history(transform, program, make, edit, look) for transform in WAYS[way])
    assert ours == plain


def filled(x):
    """A plain ndarray that holds traced values."""
    u = np.zeros(3)
    u[:] = x
    return u


@dataclasses.dataclass
class Field:
    u: np.ndarray


class Signal:
    def __init__(self, u):
        self.u = u

    def __getitem__(self, index):
        return self.u[index]

    def __bool__(self):
        return bool(self.u[0] > 0)

    def __contains__(self, level):
        return level < self.u[0]

    def __lt__(self, other):
        return self.u[0] < other.u[0]

    def ramp(self, t):
        return self.u[0] * t


# Arrays with an overlay


def unpacks_in_depth(s, x):
    (a, b, c), k = filled(x), 2.0
    first, *middle, (d, *_) = [1, 2, 3, filled(x)]
    return a * b + c * k + d * first + len(middle)


def unpacks_in_a_chain(s, x):
    whole = a, _, c = u = filled(x)
    return a + c + (whole is u)


def unpacks_in_loops(s, x):
    total = sum(a * b for a, b, _ in [filled(x)])
    for a, _, c in [filled(x)]:
        total += a * c
    for n, (_, b, _) in enumerate([filled(x)], 1):
        total += n * b
    return total


def asks_for_truth(s, x):
    zero = filled(0 * x)[:1]
    match x.size:
        case 3 if zero:
            return x[0]
    if (same := zero) or (same if x.size else True):
        return x[1]
    return x[2] + len([1 for _ in range(2) if zero])


def chains(s, x):
    return sum(itertools.chain.from_iterable([filled(x), filled(x)]))


def stacks_other_sequences(s, x):
    class Rows(list):
        pass

    return np.stack(collections.deque([filled(x)])).sum() + np.sum(Rows([filled(x)]))


def writes_while_it_iterates(s, x):
    u, v, total = np.ones(3), np.ones(3), 0
    for _, value in np.ndenumerate(u):
        total, u[2] = total + value, x[0]
    flat = v.flat
    for value in flat:
        total, v[2] = total + value, x[1]
    return total + flat[2]


def writes_while_it_evaluates(s, x):
    def fill():
        u[:] = x
        return 2.0

    u = np.ones(3)
    return (u * fill()).sum()


def has_special_methods(s, x):
    signal = Signal(filled(x))
    pair = [signal, Signal(filled(-x))]
    least = sorted(pair)[0]
    assert min(pair) is least and max(least, signal) is signal
    pair.sort()
    assert pair[0] is least
    return sum(v for v in signal) * (2 if signal else 3) * (5 if 0 in signal else 7) + least[1]


def converts_a_dataclass(s, x):
    return dataclasses.asdict(Field(filled(x)))["u"].sum()


def prints_an_object(s, x):
    print(Field(filled(x)), f"{Field(filled(x))}", Box(u=filled(x)))
    return x[0]


def calls_a_cached_closure(s, x):
    s.u = filled(x)
    return cached_reader(s)(0)


def cached_reader(s):
    return functools.cache(lambda index: s.u[index])


def calls_code_as_it_is(s, x):
    holder = Box(u=fnp.zeros(3))
    holder.u[:] = x
    return ft.as_is(lambda u, box: u[0] * box.u[1])(filled(x), holder)


def iterates_asynchronously(s, x):
    async def pairs():
        yield 1, 2

    async def total():
        return sum([a * x[0] async for a, _ in pairs()])

    return asyncio.run(total())


@slowly
@every_way
@pytest.mark.parametrize(
    "program",
    [
        *(unpacks_in_depth, unpacks_in_a_chain, unpacks_in_loops, asks_for_truth, chains),
        *(stacks_other_sequences, writes_while_it_iterates, writes_while_it_evaluates),
        *(has_special_methods, converts_a_dataclass, prints_an_object, calls_a_cached_closure),
        *(calls_code_as_it_is, iterates_asynchronously),
    ],
)
def test_no_nan_shows_through_an_overlay(program, way):
    agrees(way, program)


@pytest.mark.parametrize(
    ("inner", "error"), [((1,), "not enough"), ((1, 2, 3), "too many"), (1, "cannot unpack")]
)
def test_unpacking_in_depth_raises_pythons_errors(inner, error):
    def f(x):
        (a, b), c = inner, x
        return a + b + c

    with pytest.raises((TypeError, ValueError), match=error):
        ft.grad(f)(1.0)


@slowly
def test_method_that_scipy_calls_back_sees_an_overlay():
    agrees("jit", lambda s, x: quad(Signal(filled(x)).ramp, 0, 1)[0])


@slowly
def test_function_without_source_never_reads_nan():
    first = eval("lambda box: box.u[0]")
    agrees("jit", lambda s, x: first(Signal(filled(x))))
    with pytest.raises(ft.UntracedWriteError, match="has no source"):
        ft.grad(lambda x: first(Signal(filled(x))))(POINTS[0])


@slowly
@every_way
def test_checkpoint_holds_real_values(way, tmp_path):
    path = tmp_path / "checkpoint"

    def program(s, x):
        s.u += x
        with path.open("wb") as file:
            pickle.dump(s, file)
        return x[0]

    agrees(way, program, lambda: Field(np.zeros(3)), look=lambda s: pickle.loads(path.read_bytes()))


# Reads


def changes_class():
    class Double(Signal):
        def ramp(self, t):
            return 2 * t

    s = Signal([1.0])
    return lambda x: s.ramp(x[0]), lambda k: setattr(s, "__class__", Double)


def gains_an_override():
    class Later(Signal):
        pass

    s = Later([1.0])
    return lambda x: s.ramp(x[0]), lambda k: setattr(Later, "ramp", lambda self, t: k * t)


def is_restored():
    s = Signal([1.0])
    return lambda x: s.u[0] * x[0], lambda k: setattr(s, "__dict__", {"u": [k]})


def gains_a_setting():
    settings = types.ModuleType("settings")
    return lambda x: getattr(settings, "gain", 1) * x[0], lambda k: setattr(settings, "gain", k)


def gains_a_class_attribute():
    class Model:
        pass

    s = Model()
    return lambda x: getattr(s, "gain", 1) * x[0], lambda k: setattr(Model, "gain", k)


def reads_a_view():
    table = {"a": 1.0}
    values = table.values()
    return lambda x: sum(values) * x[0], lambda k: table.update(a=k)


def matches_a_class():
    s = Field(1.0)

    def f(x):
        match s:
            case Field(gain):
                return gain * x[0]

    return f, lambda k: setattr(s, "u", k)


def makes_text():
    class Named:
        name = ""

        def __str__(self):
            return self.name

    s = Named()
    return lambda x: len(str(s)) * x[0], lambda k: setattr(s, "name", "a" * int(k))


def evaluates_text():
    s = Signal(1.0)
    return lambda x: eval("s.u * x[0]", {"s": s, "x": x}), lambda k: setattr(s, "u", k)


def reads_what_is_cached():
    weights = functools.cache(lambda: np.ones(3))
    return lambda x: weights() @ x, lambda k: weights().fill(k)


def reads_the_notes_of_a_frame():
    frame = pd.DataFrame({"a": [1.0]})
    frame.attrs["gain"] = 1.0
    return lambda x: frame.attrs["gain"] * x[0], lambda k: frame.attrs.update(gain=k)


def unpacks_a_data_set():
    data = np.ones((2, 40_000))

    def f(x):
        (first, _), gain = data, x[0]
        return first[0] * gain

    return f, data.fill


@strictly
@pytest.mark.parametrize(
    "make",
    [
        *(changes_class, gains_an_override, is_restored, gains_a_setting, gains_a_class_attribute),
        *(reads_a_view, matches_a_class, makes_text, evaluates_text, reads_what_is_cached),
        *(reads_the_notes_of_a_frame, unpacks_a_data_set),
    ],
)
def test_jit_follows_a_read(make):
    f, edit = make()
    compiled, x = ft.jit(f), POINTS[0]
    before = compiled(x)
    assert compiled(x) == before == f(x) and compiled.trace_count == 1
    edit(3.0)
    assert compiled(x) == f(x) != before


def test_each_thread_has_its_own_locals_under_jit():
    local, results = threading.local(), []
    compiled = ft.jit(lambda x: local.gain * x)

    def work(gain):
        local.gain = gain
        results.append(compiled(1.0))

    work(2.0)
    (thread := threading.Thread(target=work, args=(3.0,))).start()
    thread.join()
    assert results == [2.0, 3.0]


# Writes and effects


class AttributeDict(dict):
    __getattr__, __setattr__, __delattr__ = dict.__getitem__, dict.__setitem__, dict.__delitem__


class Checked:
    def __init__(self):
        self._total = 0.0

    def __setattr__(self, name, value):
        super().__setattr__(name, value)

    @property
    def total(self):
        return self._total

    @total.setter
    def total(self, value):
        self._total = value


def local_total():
    local = threading.local()
    local.total = 0.0
    return local


@slowly
@every_way
@pytest.mark.parametrize("make", [lambda: AttributeDict(total=0.0), Checked, local_total])
def test_attribute_that_is_set_indirectly(make, way):
    def program(s, x):
        s.total += x[0]
        return s.total

    agrees(way, program, make, look=lambda s: s.total)


def keeps_values_in_objects(s, x):
    s.objects[0], s.error = x[0], ValueError(x[1])
    s.scaled = functools.partial(np.multiply, 2 * x)
    return x[2]


def writes_to_a_positional_out(s, x):
    np.cumsum(s.u + 1, 0, None, s.u)
    x.cumsum(0, None, s.v)
    return s.u @ s.v


def writes_through_nditer(s, x):
    with np.nditer(s.u, op_flags=["readwrite"]) as elements:
        for element in elements:
            element[...] = element + 1
    return s.u @ x


def appends_to_a_buffer(s, x):
    s.buffer.append(1.0)
    return x[0]


def edits_a_frame(s, x):
    s.frame.loc[0, "a"] += 1
    return x[0] * s.frame["a"].sum()


def outgrows_64_bits(s, x):
    s.seed = (s.seed * 6364136223846793005 + 1) % 2**61
    return x[0] * (s.seed % 7)


def writes_to_what_is_cached(s, x):
    scratch = s.scratch()
    scratch += x
    return scratch.sum()


def restyles_its_output(s, x):
    with np.printoptions(precision=1):
        print(x / 3)
    return x[0]


def writes_lines(s, x):
    print(x[0])
    sys.stdout.writelines(["a", "b"])
    return x[0]


def workshop():
    return Box(
        u=np.zeros(3), v=np.zeros(3), objects=np.zeros(1, object), buffer=array.array("d"), seed=1,
        frame=pd.DataFrame({"a": [1.0]}), scratch=functools.cache(lambda: np.zeros(3)),
        error=None, scaled=abs,
    )  # fmt: skip


@slowly
@every_way
@pytest.mark.parametrize(
    "program",
    [
        *(keeps_values_in_objects, writes_to_a_positional_out, writes_through_nditer),
        *(appends_to_a_buffer, edits_a_frame, outgrows_64_bits, writes_to_what_is_cached),
        *(restyles_its_output, writes_lines),
    ],
)
def test_state_and_output_are_pythons(program, way):
    def look(s):
        return s.u, s.v, s.objects, s.buffer, s.seed, s.frame, s.scratch(), s.error, s.scaled(1)

    agrees(way, program, workshop, look=look)


def test_vmap_refuses_a_change_by_a_thread_that_it_started():
    s = Box(count=0)

    def count():
        s.count += 1

    def f(x):
        (thread := threading.Thread(target=count)).start()
        thread.join()
        return x * s.count

    with pytest.raises(ft.CapturedStateError, match="a thread changed"):
        ft.vmap(f)(np.ones(2))
