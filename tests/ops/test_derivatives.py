"""Every sample's first and second derivatives, against differences of real NumPy.

They are compared along random directions, which a wrong entry anywhere would show in.
"""

import itertools

import numpy as np
from op_table.compare import assert_near, precision
from op_table.functions import both_sides, is_double, variables_of
from op_table.table import each_sample

import functrans as ft


def random_like(values, generator):
    def draw(x):
        parts = generator.uniform(-1, 1, (2, *np.shape(x)))
        drawn = parts[0] + 1j * parts[1] if np.iscomplexobj(x) else parts[0]
        return np.array(drawn, x.dtype) if isinstance(x, np.ndarray) else type(x)(drawn)

    return [draw(x) for x in values]


def widened(x):
    if type(x) in (float, complex):
        return x
    wide = np.array(x, np.result_type(x, np.float64))
    return wide if isinstance(x, np.ndarray) else wide[()]


def moved(point, direction, step):
    """In double precision, so that differences can check single and half precision."""
    results = []
    for x, v in zip(point, direction, strict=True):
        wide = widened(x)
        wide += step * widened(v)  # in place, which keeps the layout
        results.append(wide)
    return results


def inner(left, right):
    """The real inner product, under which a pullback is the adjoint of a pushforward."""
    return sum(np.sum(np.real(np.conj(a) * b)) for a, b in zip(left, right, strict=True))


@each_sample(lambda sample: sample.smooth)
def test_first_derivatives_match_differences_in_both_modes(sample):
    ours, numpys = both_sides(sample)
    point, generator = variables_of(sample), sample.generator(3)
    values = numpys(*point)
    tangents, cotangents = random_like(point, generator), random_like(values, generator)

    rounding = precision(numpys(*moved(point, tangents, 0)))  # coarse if the code itself narrows
    step = rounding ** (1 / 3)
    ahead, behind = (numpys(*moved(point, tangents, h)) for h in (step, -step))
    slopes = [(widened(a) - widened(b)) / (2 * step) for a, b in zip(ahead, behind, strict=True)]
    tolerance = max(1e-7, 4 * step**2, 16 * precision(point, values))

    with ft.debug_mode():
        _, pushed = ft.jvp(ours, tuple(point), tuple(tangents))
        pulled = ft.vjp(ours, *point)[1](cotangents)
    for tangent, slope, value in zip(pushed, slopes, values, strict=True):
        assert np.result_type(tangent) == np.result_type(value)
        assert_near(tangent, slope, tolerance)
    for cotangent, x in zip(pulled, point, strict=True):
        assert (np.shape(cotangent), np.result_type(cotangent)) == (np.shape(x), np.result_type(x))
    size = inner(map(np.abs, cotangents), map(np.abs, slopes))
    error = inner(map(widened, pulled), tangents) - inner(cotangents, slopes)
    assert abs(error) <= tolerance * max(size, 1)


def forward(function, direction):
    return lambda *point: ft.jvp(function, point, tuple(direction))[1]


def reverse(function, direction):
    gradient = ft.grad(function, argnums=tuple(range(len(direction))))
    return lambda *point: inner(direction, gradient(*point))


@each_sample(is_double)
def test_second_derivatives_match_differences_in_every_nesting(sample):
    ours, numpys = both_sides(sample)
    point, generator = variables_of(sample), sample.generator(4)
    weights = random_like(numpys(*point), generator)
    first, second = random_like(point, generator), random_like(point, generator)

    def loss(function):
        # The square makes the cotangents vary, so that a linear op's rules are differentiated too.
        return lambda *at: inner(weights, [x * (x + 1) for x in function(*at)])

    def mixed_difference(h):
        corners = itertools.product((h, -h), repeat=2)
        terms = (
            a * b * loss(numpys)(*moved(moved(point, first, a), second, b)) for a, b in corners
        )
        return sum(terms) / (4 * h**4)

    want = (4 * mixed_difference(2e-4) - mixed_difference(4e-4)) / 3
    rounding = 2e-7 * inner(map(np.abs, weights), [abs(x * (x + 1)) for x in numpys(*point)])
    for outer, within in itertools.product((reverse, forward), repeat=2):
        got = outer(within(loss(ours), first), second)(*point)
        nesting = f"{outer.__name__} over {within.__name__}"
        assert abs(got - want) <= 1e-6 * max(abs(want), 1) + rounding, nesting
