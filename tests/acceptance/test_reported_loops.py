"""Faults with loops that people have met in other compilers. Plain NumPy gives the answer."""

import collections
import math
import types
import warnings

import numpy as np
import pytest
from acceptance.checks import check, close, differences, every_way

import functrans as ft

pytestmark = pytest.mark.slow
POINTS = [[0.3, 0.8, 1.1], [0.9, 0.4, 0.7], [0.55, 1.2, 0.35]]
WAVE = np.sin(0.37 * np.arange(600)) + 0.5 * np.cos(0.011 * np.arange(600))


def run(f, points, way, **options):
    """The value or the gradient at each point, for cases that differences cannot judge."""
    g, points = f, np.array(points)
    if way in ("grad", "jit"):
        return np.array(list(map(getattr(ft, way)(g), points)))
    return (ft.vmap(g, **options) if way == "vmap" else ft.jit(ft.vmap(ft.grad(g), **options)))(
        points
    )


@every_way
def test_variable_that_no_trip_assigned_is_unbound(way):
    # A name assigned only in a branch has the last value assigned, or none at all.
    def f(x):
        for i in range(400):
            if x[0] * WAVE[i] > 0.4:
                hit = x[1] * i + x[2]
        return hit

    check(f, POINTS[1:], way)
    with pytest.raises(UnboundLocalError):
        run(f, [POINTS[1], [0.1, 1, 1]], way)


@every_way
def test_break_leaves_only_the_inner_loop(way):
    # A conditional `break` in a short inner loop must not end the long outer one.
    def f(x):
        total = 0.0
        for i in range(300):
            for j in range(3):
                if x[j] * WAVE[i] > 0.5:
                    break
                total += 0.01 * np.cos(x[j] * (j + 1))
            else:
                continue
            total = 0.98 * total + 0.01 * j * x[0]
        return total

    check(f, POINTS, way)


@every_way
def test_running_maximum_with_continue(way):
    # With `continue`, the gradient belongs to the trip that won, not to the last that ran.
    def f(x):
        best, where = -math.inf, -1
        for i in range(500):
            score = x[0] * WAVE[i] - x[1] * (i / 300 - x[2]) ** 2
            if i % 7 == 0 or score <= best:
                continue
            best, where = score, i
        return best * (1 + WAVE[where + 1])

    check(f, POINTS, way)


@every_way
def test_return_from_inside_an_endless_loop(way):
    # `return` is the only way out, and the writes after it must not happen.
    def fall(state, drag):
        while True:
            above = state[0]
            state[0] += 0.001 * state[1]
            if state[0] < 0:
                return state[2] + 0.001 * above / (above - state[0])
            state[1:] += 0.001 * np.array([-9.81 - drag * state[1], 1.0])

    def f(x):
        state = np.array([x[0], x[1], 0.0])
        return fall(state, x[2]) + 0.1 * state[1]

    check(f, POINTS, way)


@every_way
def test_nonlinear_use_of_an_accumulator_after_the_loop(way):
    # Values pass around a loop of computed length, and its total is used nonlinearly afterwards.
    def f(x):
        bypass, total, product = np.exp(x[0] * x[2]), 0.5, 1.0
        for i in range(300 + int(200.3 * x[1])):
            total += 0.01 * (x[0] * WAVE[i]) ** 2
            product *= 1 + 0.01 * x[1] * WAVE[i]
        return bypass * product / total**2

    check(f, POINTS, way)


@every_way
def test_recomputed_trips_read_their_own_column(way):
    # Each trip of a prime number of them reads its own data and inverts its own matrix.
    data = WAVE[:598].reshape(2, 299).repeat(2, axis=1)

    def f(x):
        state, score = x[:2], 0.0
        for t in range(331):
            spread = np.outer(state, state) + np.diag(1 + data[:, t] ** 2)
            state = 0.9 * state + x[2] * np.linalg.inv(spread) @ data[:, t + 1]
            score += state[0] * t / 331
        return score

    check(f, POINTS, way)


@every_way
def test_integer_state_becomes_float_and_then_complex(way):
    # A carried array changes its dtype on the first trip, and again far into the loop.
    def f(x):
        y, total = np.arange(3), 0
        for i in range(400):
            y = y * 0.995 + 0.01 * x
            if i == 333:
                y = y * np.exp(1j * x[0])
            total += y[i % 3] / 400
        return total.real + 3 * total.imag + np.abs(y).sum()

    check(f, POINTS, way)


@every_way
def test_python_number_is_exact_on_the_first_trip(way):
    # A Python number that later becomes float32 has all its digits until then.
    def f(x):
        mark, total = 1e8 + 1, 0.0
        for i in range(400):
            total, mark = total + x[0] * (mark - 1e8 * (i == 0)), np.float32(0.001) * i
        return total

    check(f, POINTS, way, value_tolerance=1e-6)


@every_way
def test_carried_shapes_change(way):
    # One variable broadcasts from a scalar to a vector, and another grows on every trip.
    def f(x):
        drift, path = 0.0, x[:1]
        for i in range(300):
            drift = 0.9 * drift + np.sin(x * path[-1])
            path = np.append(path, 0.5 * path[i // 2] + 0.05 * drift.sum())
        return path.std() + path[-1]

    check(f, POINTS, way)


@every_way
def test_three_buffers_rotate(way):
    # Buffers swap names on every trip, while an outside view stays with one of them.
    def f(x):
        old, now, new = np.zeros(40), x[0] * WAVE[:40], np.zeros(40)
        probe, total = now[5:9], 0.0
        for _ in range(301):
            new[1:-1] = 1.98 * now[1:-1] - 0.99 * old[1:-1] + 0.2 * x[1] * np.diff(now, 2)
            old, now, new = now, new, old
            total += x[2] * probe[0] ** 2
        probe *= 2
        return total + now.sum() - 2 * old.sum() + 3 * new.sum()

    check(f, POINTS, way)


@every_way
def test_dependence_reaches_a_carry_late(way):
    # The input reaches the result only through a long delay line, beside state that stays idle.
    def f(x):
        line, idle, spoiled = np.ones(150), x[2], x[1]
        for i in range(400):
            line[1:] = 1.001 * line[:-1]
            line[0] = np.sin(x[0] * line[-1]) if i > 100 else 0.5
            idle, spoiled = idle, spoiled * spoiled + 2.0
        return line.sum() * idle

    with np.errstate(over="ignore"):
        check(f, POINTS, way)


@every_way
def test_list_grows_while_it_is_iterated(way):
    # A loop over a list or an array sees what its body appends or writes ahead.
    def f(x):
        work = [x[0]]
        for item in work:
            if len(work) < 300:
                work.append(0.98 * item + 0.05 * np.cos(x[1] * item))
        values = np.array(work)
        for i, value in enumerate(values[:-1]):
            values[i + 1] += 0.5 * x[2] * value
        return values.mean()

    check(f, POINTS, way)


@every_way
def test_stack_and_bounded_queue(way):
    # A queue drops its oldest item and a stack is popped, so their lengths change between trips.
    def f(x):
        recent, stack, y = collections.deque(maxlen=7), [], x[0]
        for i in range(400):
            recent.appendleft(y)
            stack.append(y * x[2])
            if i % 5 == 4:
                y = y + 0.1 * (stack.pop() - stack.pop(0))
            y = 0.8 * y + 0.2 * np.cos(x[1] * recent[-1]) + 0.1 * WAVE[i]
        return sum(stack) / len(stack) + sum(recent)

    check(f, POINTS, way)


@every_way
def test_state_changed_only_by_functions_that_the_body_calls(way):
    # The body assigns nothing itself: a cell, a dict and an attribute change out of its sight.
    def f(x):
        heat, counts, body = x[0], {"calls": 0}, types.SimpleNamespace(speed=x[1])

        def warm():
            nonlocal heat
            heat = heat + 0.01 * body.speed**2

        def slow():
            counts["calls"] += 1
            body.speed -= x[2] * heat * body.speed / (100 + counts["calls"])

        for _ in range(400):
            warm()
            slow()
        return heat + body.speed * counts["calls"]

    check(f, POINTS, way)


@every_way
def test_captured_bound_and_function_change_between_calls(way):
    # The trip count, a table and the function that a loop calls all change after compilation.
    settings = types.SimpleNamespace(trips=300, force=np.sin, table=WAVE.copy())

    def f(x):
        for i in range(settings.trips):
            x = x + 0.003 * settings.force(x) + 0.01 * settings.table[i]
        return x @ x

    g = ft.grad(f) if "grad" in way else f
    g = ft.vmap(g) if "vmap" in way else g
    g, x = ft.jit(g) if "jit" in way else g, np.array(POINTS[0])
    for change in [{}, {"trips": 410}, {"force": np.cos}, None]:
        if change is None:
            settings.table[405] += 5
        vars(settings).update(change or {})
        actual = g(np.array(POINTS))[0] if "vmap" in way else g(x)
        close(actual, differences(f, x) if "grad" in way else f(x), 1e-6)


@every_way
def test_generator_is_shared_by_two_loops(way):
    # A generator is advanced by the header, by the body, and by a second loop after `break`.
    def orbit(y, rate):
        for _ in range(900):
            yield (y := y + 0.004 * np.cos(rate * y))

    def f(x):
        stream, total = orbit(x[0], x[1]), 0.0
        for n, y in enumerate(stream):
            total += y * next(stream)
            if n == 299:
                break
        for y in stream:
            total -= x[2] * y
        return total + sum(stream)

    check(f, POINTS, way)


@every_way
def test_fixed_width_integers_wrap(way):
    # Small and unsigned NumPy integers keep their width when they meet the loop index.
    def f(x):
        code, byte, total = np.array([1], np.uint64), np.zeros(1, np.int8), 0.0
        for i in range(500):
            code, byte = (code * 6364136223846793005 + i) ^ (code >> 7), byte + i % 100
            total += np.sin(x[code[0] % 3] + byte[0] / 100)
        return total

    check(f, POINTS, way)


@every_way
def test_index_error_ends_a_loop_and_is_caught(way):
    # A loop runs off the end of an array, and the work done before the error stays done.
    def f(x):
        y, i, data = x[0], 0, x[1] * WAVE[:400]
        try:
            while True:
                y = 0.99 * y + 0.01 * x[2]
                y = y + 0.1 * data[i] ** 2
                i += 1
        except IndexError:
            y = y * i
        return y

    check(f, POINTS, way)


@every_way
def test_warning_raised_as_an_error_rejects_a_step(way):
    # A floating-point warning is made an exception and caught, for some examples and trips only.
    def f(x):
        total = 0.0
        with warnings.catch_warnings(action="error"):
            for i in range(300):
                try:
                    total = total + np.sqrt(x[0] + 0.6 * np.sign(WAVE[i]))
                except RuntimeWarning:
                    total = total - x[1]
        return total

    check(f, POINTS, way)


@every_way
def test_finished_examples_do_not_raise(way):
    # For an example that has ended, one more trip would fail an assertion, a logarithm and an
    # index.
    def f(x):
        fuel, range_ = x[0], 0.0
        while fuel > 0.1:
            assert fuel > 0.1
            range_ += x[1] * math.log(fuel - 0.1 + 1e-4) * WAVE[int(60 / fuel)]
            fuel -= 0.0019 + 0.0001 * x[2]
        return range_

    check(f, [[0.7003, 0.8, 1.1], [0.9507, 0.4, 0.7], [0.0501, 1.2, 0.35]], way, step=1e-8)


@pytest.mark.parametrize("compiled", [False, True])
def test_nested_vmap_where_one_level_sets_the_trip_count(compiled):
    # Only one of two batch levels decides the number of trips, in either order.
    def f(rate, limit):
        t, y = 0, 1.0
        while t < limit:
            t, y = t + 1, y + 0.01 * np.sin(rate * y)
        return y

    rates, limits = np.array([0.3, 0.9]), np.array([0, 300, 420])
    expected = np.array([[f(rate, limit) for limit in limits] for rate in rates])
    g, finish = f, ft.jit if compiled else lambda h: h
    close(finish(ft.vmap(ft.vmap(g, (None, 0)), (0, None)))(rates, limits), expected, 1e-9)
    close(finish(ft.vmap(ft.vmap(g, (0, None)), (None, 0)))(rates, limits), expected.T, 1e-9)


@every_way
def test_loop_condition_short_circuits(way):
    # The right side of `and` would be out of bounds, and that of `or` would divide by zero.
    def f(x):
        edges, k, total = np.cumsum(np.full(400, 0.002 * x[1])), 0, 0.0
        while k < len(edges) and edges[k] < x[0]:
            if k == 0 or 1 / k < 0.02:
                total += edges[k] * x[2]
            k += 1
        return total

    check(f, [[0.5003, 0.8, 1.1], [0.9, 0.4, 0.7], [0.8507, 1.2, 0.35]], way)


@every_way
def test_seeded_generator_with_rejected_draws(way):
    # A generator made inside the function advances on every trip, by a varying number of draws.
    def f(x):
        rng, y = np.random.default_rng(3), x[0]
        for _ in range(300):
            kick = rng.standard_normal()
            while abs(kick) > 1.5:
                kick = rng.standard_normal()
            y = y - 0.02 * x[1] * y + 0.1 * x[2] * kick
        return y

    check(f, POINTS, way)
