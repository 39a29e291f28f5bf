"""Derivatives at points where the code takes a special path.

Where the function has a slope, the result must be that slope, whichever path gave the value. Cases
that use `right_or_refused` may raise a `FuncTransError` or give NaN instead. A warning never will
do. Ordinary programs, which meet ties and zeros harmlessly, must keep their gradient.
"""

import contextlib
import warnings

import numpy as np
import pytest
from acceptance.checks import close, differences

import functrans as ft


def among_others(transform):
    """The point is the middle one of three examples, whose others are a little way off."""

    def way(f):
        batched = transform(ft.vmap(ft.grad(f)))
        shift = 0.0 if f.__name__ == "entropy" else 0.125  # its shares must sum to one
        return lambda x: batched(np.stack([x + shift, x, x + 2 * shift]))[1]

    return way


WAYS = {
    "grad": ft.grad,
    "jacfwd": ft.jacfwd,
    "jit_grad": lambda f: ft.jit(ft.grad(f)),
    "vmap_grad": among_others(lambda f: f),
    "jit_vmap_grad": among_others(ft.jit),
}
pytestmark = [
    pytest.mark.parametrize("way", WAYS),
    # NumPy's own warnings, from a discarded branch, are those that the plain call gives too.
    pytest.mark.filterwarnings("error", "ignore:.*encountered in:RuntimeWarning"),
]

C = np.array([1.0, -2.0, 3.0])
POINTS = np.array([[0.0, 0.0], [1.0, 0.2], [0.3, 1.1]])


def slope(way, f, x):
    return WAYS[way](f)(np.array(x, dtype=float))


def right(way, f, x, expected=None):
    if expected is None:
        expected = differences(f, np.array(x, dtype=float))
    close(slope(way, f, x), expected, 1e-6)


def right_or_refused(way, f, x, expected):
    try:
        actual = slope(way, f, x)
    except ft.FuncTransError:
        return
    close(np.where(np.isnan(actual), expected, actual), expected, 1e-6)


# A special case that hides a slope


def test_zero_weight_that_is_skipped(way):
    def total(weights):
        result = 0.0
        for weight, value in zip(weights, C, strict=True):
            if weight == 0:
                continue
            result += weight * value
        return result

    right(way, total, [0.5, 0.0, 2.0], C)


def test_loan_at_zero_interest(way):
    def payment(p):
        rate, principal = p
        if rate == 0:
            return principal / 360
        return principal * rate / (1 - (1 + rate) ** -360)

    right(way, payment, [0.0, 1000.0], [1000 * 361 / 720, 1 / 360])


def test_compiled_or_not_the_special_point_may_come_second(way):
    def relative_growth(x):
        return 1.0 if x[0] == 0 else np.expm1(x[0]) / x[0]

    derivative = WAYS[way](relative_growth)
    close([derivative(np.array([x]))[0] for x in (1.0, 0.0, 1.0)], [1.0, 0.5, 1.0], 1e-6)


def test_limit_filled_in_by_where(way):
    right(way, lambda x: np.sum(np.where(x == 0, 1.0, np.expm1(x) / x)), [0.0, 1.0], [0.5, 1.0])


def test_log_mean_of_close_temperatures(way):
    def log_mean(t):
        return t[0] if np.isclose(t[0], t[1]) else (t[0] - t[1]) / np.log(t[0] / t[1])

    right(way, log_mean, [40.0, 40.0], [0.5, 0.5])


@pytest.mark.parametrize(
    "is_still",
    [lambda w: np.linalg.norm(w) < 1e-6, lambda w: not np.linalg.norm(w) > 0, lambda w: w @ w == 0],
    ids=["tolerance", "positive", "square"],
)
def test_rotation_by_no_angle(way, is_still):
    def turned(w):
        if is_still(w):
            return C[0]
        angle = np.linalg.norm(w)
        across = np.cross(w / angle, C)
        return (C + np.sin(angle) * across + (1 - np.cos(angle)) * np.cross(w / angle, across))[0]

    right(way, turned, np.zeros(3), [0.0, C[2], -C[1]])


@pytest.mark.parametrize("a", [1.0, 2.0], ids=["exactly", "to rounding"])
def test_newton_loop_that_starts_at_its_root(way, a):
    def square_root(p):
        x = a**0.5
        while abs(x * x - p[0]) > 1e-12:
            x = (x + p[0] / x) / 2
        return x

    right(way, square_root, [a], [0.5 / a**0.5])


def test_steps_that_land_on_the_end_time(way):
    def decay(p):
        rate, end = p
        t, y = 0.0, 1.0
        while t < end:
            h = min(0.25, end - t)
            t, y = t + h, y * np.exp(-h * rate)
        return y

    right(way, decay, [0.3, 1.0], -np.exp(-0.3) * np.array([1.0, 0.3]))


def test_zero_times_an_infinite_slope(way):
    right_or_refused(way, lambda x: np.cos(np.sqrt(x[0])), [0.0], [-0.5])


def test_cache_of_the_last_point(way):
    last = {}

    def energy(x):
        if not (last and np.array_equal(x, last["x"])):
            last.update(x=x.copy(), energy=np.sum(x**2))
        return last["energy"]

    energy(C)
    right_or_refused(way, energy, C, 2 * C)


def test_skipped_weight_beside_a_kink(way):
    def lasso(weights):
        return sum(w * c for w, c in zip(weights, C, strict=True) if w != 0) + 0.1 * np.sum(
            np.abs(weights)
        )

    right_or_refused(way, lasso, [1.0, 0.0, 0.0], C + [0.1, 0.0, 0.0])


def test_bisection(way):
    def square_root(a):
        low, high = 0.0, 3.0
        while high - low > 1e-12:
            middle = (low + high) / 2
            low, high = (low, middle) if middle * middle > a[0] else (middle, high)
        return low

    right_or_refused(way, square_root, [2.0], [0.5 / 2**0.5])


def test_saturation_curve_at_zero_dose(way):
    right_or_refused(way, lambda dose: np.sum(1 / (1 + 2 / dose)), [0.0, 2.0], [0.5, 0.125])


def test_stable_softplus_at_zero(way):
    """Every logit is zero at the usual start of a logistic regression."""
    right(way, lambda z: max(z[0], 0) + np.log1p(np.exp(-abs(z[0]))), [0.0], [0.5])


def test_softplus_past_an_overflow(way):
    right_or_refused(way, lambda x: np.log(1 + np.exp(x[0])), [800.0], [1.0])


# Curvature of a smooth function whose formula has a kink


def curvature(way, f, x):
    gradient = ft.grad(f)
    second = {
        "grad": ft.jacrev(gradient),
        "jacfwd": ft.jacfwd(gradient),
        "jit_grad": ft.jit(ft.hessian(f)),
    }
    second["vmap_grad"] = lambda x: ft.vmap(ft.hessian(f))(np.stack([x + 1, x]))[1]
    second["jit_vmap_grad"] = lambda x: ft.jit(ft.vmap(ft.hessian(f)))(np.stack([x + 1, x]))[1]
    return second[way](np.array(x, dtype=float))


@pytest.mark.slow
@pytest.mark.parametrize(
    "f, expected",
    [
        (lambda x: np.sum((np.abs(x) / 2) ** 2), 0.5),
        (lambda x: np.sum(np.abs(x) * np.abs(x)), 2.0),
        (lambda x: np.sum((np.abs(np.fft.fft(x)) / 2) ** 2), 1.0),
        (lambda x: np.linalg.norm(x) ** 2, 2.0),
        (lambda z: np.sum(np.maximum(z, 0) - z + np.log1p(np.exp(-np.abs(z)))), 0.25),
    ],
    ids=["chi square", "product", "spectrum", "norm", "cross entropy"],
)
def test_curvature_at_zero(way, f, expected):
    close(curvature(way, f, np.zeros(2)), expected * np.eye(2), 1e-5)


def test_matern_curvature_at_zero_distance(way):
    def kernel(d):
        r = np.sqrt(5.0) * np.sqrt(np.sum(d**2))
        return (1 + r + r**2 / 3) * np.exp(-r)

    with contextlib.suppress(ft.FuncTransError):
        actual, expected = curvature(way, kernel, np.zeros(2)), -5 / 3 * np.eye(2)
        close(np.where(np.isnan(actual), expected, actual), expected, 1e-5)


def test_effects_happen_once_at_a_special_point(way):
    warnings.filterwarnings("ignore", "vmap loops over its examples")  # pytest restores the filters
    calls = []

    def relative_growth(x):
        calls.append("called")
        return 1.0 if x[0] == 0 else np.expm1(x[0]) / x[0]

    right(way, relative_growth, [0.0], [0.5])
    assert calls == ["called"] * (3 if "vmap" in way else 1)


# Ordinary programs


def test_ordinary_self_distances_are_skipped(way):
    def energy(points):
        total = 0.0
        for a in points:
            for b in points:
                r = np.linalg.norm(a - b)
                if r == 0:
                    continue
                total += 1 / r
        return total

    right(way, energy, POINTS)


def test_ordinary_distance_matrix_with_a_zero_diagonal(way):
    def energy(points):
        r = np.sqrt(np.sum((points[:, None] - points) ** 2, axis=-1))
        return np.sum(np.where(r == 0, 0.0, 1 / r))

    right(way, energy, POINTS)


def test_ordinary_coincident_points_in_a_smooth_kernel(way):
    def overlap(points):
        r = np.sqrt(np.sum((points[:, None] - points) ** 2, axis=-1))
        return np.sum(np.exp(-(r**2)))

    right(way, overlap, [[0.0, 0.0], [0.0, 0.0], [1.0, 0.5]])


def test_ordinary_relu_at_an_all_zero_start(way):
    def loss(w):
        z = POINTS @ w
        return np.sum((np.where(z > 0, z, 0.1 * z) - C) ** 2)

    right(way, loss, np.zeros(2), -0.2 * C @ POINTS)


def test_ordinary_branches_and_clips_at_their_bounds(way):
    def f(x):
        return (x[0] if x[0] > 0 else 0.0) + min(x[1], 1.0) + np.clip(x[2], 0.0, 1.0)

    right(way, f, [0.0, 1.0, 1.0], [0.0, 1.0, 0.5])  # the path taken, and a tie shared equally


def test_ordinary_elimination_that_tests_its_pivots(way):
    def determinant(a):
        if a[0, 0] == 0:
            a = a[::-1] * np.array([[1.0], [-1.0]])
        if a[0, 0] == 0:
            raise ValueError("singular")
        return a[0, 0] * (a[1, 1] - a[1, 0] * a[0, 1] / a[0, 0])

    right(way, determinant, [[0.0, 1.0], [2.0, 3.0]], [[3.0, -2.0], [-1.0, 0.0]])


def test_ordinary_check_of_symmetry(way):
    def log_determinant(a):
        if not (a == a.T).all():
            raise ValueError("not symmetric")
        return np.linalg.slogdet(a)[1]

    a = np.array([[2.0, 1.0], [1.0, 3.0]])
    right(way, log_determinant, a, np.linalg.inv(a))


def test_ordinary_check_that_shares_sum_to_one(way):
    def entropy(p):
        if abs(np.sum(p) - 1) > 1e-9:
            raise ValueError("not a distribution")
        return -np.sum(p * np.log(p))

    p = np.array([0.25, 0.25, 0.5])
    right(way, entropy, p, -np.log(p) - 1)


def test_ordinary_loop_until_converged(way):
    def square_root(a):
        x = 1.0
        while abs(x * x - a[0]) > 1e-12:
            x = (x + a[0] / x) / 2
        return x

    right(way, square_root, [2.0], [0.5 / 2**0.5])


def test_ordinary_mask_of_structural_zeros(way):
    def f(k):
        a = np.diag(k) + k[0] * np.eye(3, k=1)
        return np.sum(np.log(a[a != 0]))

    right(way, f, [1.0, 2.0, 4.0], [3.0, 0.5, 0.25])


def test_ordinary_zeros_that_stand_for_missing_data(way):
    right(way, lambda x: np.mean(x[x != 0] ** 2), [1.0, 0.0, 3.0], [1.0, 0.0, 3.0])


def test_ordinary_special_cases_that_have_the_right_slope(way):
    def f(x):
        series = 1 + x[0] / 2 if abs(x[0]) < 1e-8 else np.expm1(x[0]) / x[0]
        return series + np.sum(np.where(x == 0, 1.0, np.sin(x) / x))

    right(way, f, [0.0, 1.0], [0.5, np.cos(1.0) - np.sin(1.0)])


def test_ordinary_mask_of_a_maximum_that_three_share(way):
    def f(x):
        is_top = x == np.max(x)
        return np.sum(x * is_top) / np.sum(is_top)

    right(way, f, [2.0, 2.0, 2.0, 1.0], np.array([1.0, 1.0, 1.0, 0.0]) / 3)


def test_ordinary_pattern_that_is_meant_to_stay_fixed(way):
    right(way, lambda w: (w * (ft.stop_gradient(w) != 0)) @ C, [1.0, 0.0, 2.0], [1.0, 0.0, 3.0])


def test_special_case_at_the_edge_of_a_domain_where_the_formula_cancels(way):
    def effectiveness(p):
        units, ratio = p
        if ratio > 1:
            raise ValueError("the ratio of capacities is at most one")
        if ratio == 1:
            return units / (1 + units)
        decay = np.exp(-units * (1 - ratio))
        return (1 - decay) / (1 - ratio * decay)

    slope = ft.grad(effectiveness)
    close((ft.jit(slope) if "jit" in way else slope)(np.array([2.0, 1.0])), [1 / 9, -2 / 9], 1e-6)
