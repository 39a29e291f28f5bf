"""Loops that keep their state in new arrays, lists and dicts, or that look things up in them."""

import collections
import dataclasses
import itertools
import types

import numpy as np
import pandas as pd
import pytest
from acceptance.checks import close, differences

import functrans as ft

WAVE = np.sin(0.37 * np.arange(300))
OBSERVED = dict(enumerate(WAVE.tolist()))
DOSES = {10: 1.0, 200: 2, 77: 0.5}
POINTS = np.array([[0.3, 0.8], [0.9, 0.4]])
FRAME = pd.DataFrame({"rain": WAVE, "day": np.arange(300)}, index=np.arange(300) * 2)
NEIGHBOURS = [[(node * step) % 100 for step in range(node % 5)] for node in range(100)]
STAGED = []


def staged(f):
    STAGED.append(f)
    return f


def stepped(state, x):
    new = np.empty(2)
    new[0] = state[0] + 0.1 * state[1]
    new[1] = state[1] - 0.1 * x[0] * np.sin(state[0])
    return new


@staged
def with_a_new_array_in_each_step(x):
    state = np.ones(2)
    for _ in range(300):
        state = stepped(state, x)
    return state @ x


@staged
def with_a_new_dict_that_is_then_changed(x):
    state = {"a": 1.0, "b": 0}
    for _ in range(300):
        state = {**state, "a": np.cos(state["a"] * x[0])}
        state["b"] += state["a"] * x[1]
    return state["b"]


@staged
def with_a_list_made_at_full_length(x):
    y = [0] * 300
    y[0] = 1
    for i in range(299):
        y[i + 1] = y[i] - 0.01 * x[0] * y[i] ** 2
    return y[-1] * x[1] + sum(y) + np.array(y) @ WAVE


@staged
def with_a_ring_buffer(x):
    ring, level = WAVE[:7].tolist(), 1.0
    for step in range(300):
        level += 0.01 * (x[1] - x[0] * ring[step % 7])
        ring[step % 7] = level
    return level


@staged
def with_a_list_sorted_in_place(x):
    items = list(np.sin(x[0] * np.arange(1, 21) + x[1]))
    for _ in range(20):
        for i in range(19):
            if items[i] > items[i + 1]:
                items[i], items[i + 1] = items[i + 1], items[i]
    return np.array(items) @ WAVE[:20]


@staged
def with_rows_as_lists(x):
    rows, level = [], 1.0
    for step in range(300):
        level = level * (1 - 0.01 * x[0])
        rows.append([step, level, x[1]])
    return np.array(rows).prod(axis=1).sum() + rows[-1][1]


@staged
def with_rows_as_dicts(x):
    rows, level = [], 1.0
    for step in range(300):
        level = level * (1 - 0.01 * x[0])
        rows.append({"step": step, "level": level})
    return sum(row["level"] * row["step"] * x[1] for row in rows)


@staged
def with_lookups(x):
    level = 1.0
    for day in range(300):
        if day in {3, 50, 120} or day + 150 not in OBSERVED:
            level += x[1]
        level = level * (1 - 0.01 * x[0]) + DOSES.get(day, 0) + OBSERVED.get(2 * day, 0.25)
    return level


@staged
def over_a_dict(x):
    total = 0
    for day, value in OBSERVED.items():
        total += (value - x[0] * np.sin(x[1] * day)) ** 2
    return total


@staged
def over_a_count(x):
    level = 1.0
    for step in itertools.count(1):
        level *= 1 - 0.01 * x[0]
        if level < 0.1 * x[1]:
            return level * step


@staged
def over_selections(x):
    total, places = 0, WAVE[:15] * x[0]
    for a, b in itertools.combinations(places, 2):
        total = 0.99 * total + np.cos(a - 2 * b)
    for i, j in itertools.permutations(range(15), 2):
        total = 0.99 * total + places[i] * j
    for i, j in itertools.combinations_with_replacement(range(15), 2):
        total = 0.99 * total + places[i] * j
    for a, b in itertools.pairwise(WAVE * x[1]):
        total += a * a * b
    return total


@staged
def with_powers_of_integers(x):
    total = 0
    for n in range(100):
        total += (-1) ** n * x[0] / (n + 1) + 2**-n * x[1] + (-1) ** (n - 1) * x[1] ** n
    return total


@staged
def with_the_end_of_a_history(x):
    history, level, time = [0.0], 1.0, 0.0
    for _ in range(300):
        time = round(time + 0.1, 1)
        level = np.sin(x[0] * np.mean(history[-10:]) + x[1] * sum(history[-5::2]) / 3 + time)
        history.append(level)
    return np.array(history[1:]) @ WAVE + history[::-1][:3][2]


@staged
def with_lists_of_neighbours(x):
    level, vectors = WAVE[:100] * x[0], [np.array(each, int) for each in NEIGHBOURS]
    for node in range(100):
        for other in NEIGHBOURS[node]:
            level[node] += x[1] * np.sin(level[other]) / len(NEIGHBOURS[node])
    for node, others in enumerate(vectors):
        level[node] += 0.1 * level[others].sum()
    return level @ level


@staged
def with_items_of_a_frame(x):
    level = 0
    for i in range(300):
        level = 0.9 * level + x[0] * FRAME["rain"][2 * i] + FRAME.rain.iloc[-i] * FRAME.iat[i, 1]
        level += x[1] * FRAME.loc[2 * i, "day"] + FRAME.at[2 * i, "rain"] + FRAME.iloc[i]["rain"]
    return level


@staged
def over_the_rows_of_a_frame(x):
    level = 0
    for row in FRAME.itertuples():
        level = 0.9 * level + x[0] * row.rain * row.Index
    for label, row in FRAME.iterrows():
        level = 0.99 * level + x[1] * row["rain"] * row.day + label
    for rain, day in zip(FRAME.rain, FRAME["day"], strict=True):
        level = 0.99 * level + x[1] * rain * day
    return level


@staged
def with_indices_from_where(x):
    potential, weights = WAVE[:20] * x[0], np.outer(WAVE[:20], WAVE[30:50]) * x[1]
    spikes = np.zeros((20, 2))
    for step in range(100):
        fired = np.where(potential > 0.713)[0]
        potential += 0.11 * x[0] + 0.1 * weights[:, fired].sum(axis=1)
        potential[fired] = -x[1]
        potential[np.where(potential < -0.5)] *= 0.9
        spikes[fired, :] += weights[fired, 1:3] * step
    return potential @ potential + np.sum(spikes**2)


@staged
def with_the_past_so_far(x):
    places, total = np.zeros((100, 2)), 0
    for i in range(1, 100):
        places[i] = np.sin(x * i)
        total += np.linalg.norm(places[:i] - places[i], axis=1).min()
        total += np.trapezoid(places[:i, 0], WAVE[:i]) + any(places[i] > 0.9) + all(places[i] > 0)
    return total


@dataclasses.dataclass(frozen=True)
class Moment:
    level: np.ndarray
    time: float = 0.0


@staged
def with_objects_for_state_and_history(x):
    state, now = types.SimpleNamespace(level=1.0), Moment(np.ones(2))
    history, series = [now], collections.defaultdict(list)
    for _ in range(300):
        state = types.SimpleNamespace(level=np.cos(state.level * x[0]) + 0.1 * np.sin(now.time))
        now = Moment(now.level * (1 - 0.01 * x), now.time + 1)
        history.append(now)
        series["level"].append(state.level)
    return sum(each.level[1] * each.time for each in history) + np.array(series["level"]) @ WAVE


@staged
def with_pythons_own_reductions(x):
    levels = [x[0]]
    for value in WAVE:
        levels.append(levels[-1] * x[1] + value)
    return max(levels) + min(WAVE * x[0] + x[1]) + sum(np.sin(np.outer(WAVE, x)))[1]


def test_a_change_to_an_inner_list_or_a_frame_is_seen():
    table, frame = [[1, 2], [3]] * 50, FRAME.copy()

    def f(x):
        for i in range(100):
            x = x + sum(table[i]) + table[i][0] + frame.rain.iloc[i]
        return x

    compiled = ft.jit(f)
    for change in (lambda: None, lambda: table[1].append(5), lambda: frame.update(frame * 2)):
        change()
        close(compiled(1.0), f(1.0), 1e-11)


@pytest.mark.parametrize("f", STAGED)
def test_it_is_staged_and_right(f):
    explanation = ft.jit(f, max_nodes=500).explain(POINTS[0])
    assert "staged" in explanation and "unrolled" not in explanation
    assert "NumPy kernels: 0" in explanation
    compiled = ft.jit(ft.value_and_grad(f))
    for x in POINTS:
        value, gradient = compiled(x)
        close(value, f(x), 1e-11)
        close(gradient, differences(f, x), 1e-5)
    assert compiled.trace_count == 1


def gathered(x):
    rows = []
    for step in range(100):
        x = 0.5 * x + 1
        rows.append({"step": step, "x": x})
    return rows


def test_rows_leave_as_real_lists_and_dicts():
    def f(x, kept):
        kept.last = (rows := gathered(x))[-1]
        return rows, [rows[0]], type(rows[0]) is dict

    ours, plain = types.SimpleNamespace(), types.SimpleNamespace()
    assert (out := ft.jit(f)(3.0, ours)) == f(3.0, plain) and ours == plain
    assert {type(out[0][5]), type(out[1][0]), type(ours.last)} == {dict}


def changes_a_row(x):
    rows = gathered(x)
    rows[3]["x"] = 7.0
    return rows[3]["x"]


def changes_a_row_by_its_name(x):
    rows = []
    for _ in range(100):
        rows.append(row := [x])
        row[0] = 2 * x
    return rows[3][0]


def writes_to_what_was_read_early(x):
    values, total = WAVE[:10] * x, 0
    for a, b in itertools.product(values, values):
        values[3] += 1
        total += a * b
    for a, b in itertools.pairwise(values := WAVE * x):
        values *= 0.99
        total += a * b
    return total


def changes_an_inner_list(x):
    table = [[1.0, 2.0], [3.0]]
    for i in range(100):
        x = x + table[i % 2][0]
        table[i % 2][0] = 0.5 * i
    return x


def writes_to_an_inner_array(x):
    table = [np.ones(2), np.ones(3)]
    for i in range(100):
        x = x + table[i % 2].sum()
        table[0][1] = x / 100
    return x


def shares_its_rows(x):
    table = [[0.0] * 80] * 2
    for j in range(1, 80):
        table[0][j] = table[1][j - 1] + x
    return table[1][-1]


@pytest.mark.parametrize(
    "f",
    [
        changes_a_row,
        changes_a_row_by_its_name,
        writes_to_what_was_read_early,
        changes_an_inner_list,
        writes_to_an_inner_array,
        shares_its_rows,
    ],
)
def test_sharing_means_what_it_does_in_python(f):
    close(ft.jit(f)(3.0), f(3.0), 1e-11)


def test_a_write_past_the_end_of_a_list_raises():
    def f(x):
        y = [0.0] * 100
        for i in range(100):
            y[i + 1] = x
        return y[5]

    with pytest.raises(IndexError, match="list assignment index out of range"):
        ft.jit(f)(1.0)
