"""Fit a Lotka-Volterra model to pelt counts, from several starting guesses at once.

The model is plain NumPy: RK4 in a Python loop, filling ``np.zeros``. The counts are the Hudson's
Bay Company's for 1900 to 1920, in thousands, as tabulated by P. Howard (Modeling Basics, Texas
A&M).
"""

import sys
import time
import timeit

import functrans as ft
import functrans.numpy as np

# fmt: off
HARE = [30.0, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22.0, 25.4, 27.1,
        40.3, 57.0, 76.6, 52.3, 19.5, 11.2, 7.6, 14.6, 16.2, 24.7]
LYNX = [4.0, 6.1, 9.8, 35.2, 59.4, 41.7, 19.0, 13.0, 8.3, 9.1, 7.4,
        8.0, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7, 10.1, 8.6]
# fmt: on
PELTS = np.column_stack([HARE, LYNX])
NAMES = ("a", "b", "c", "d", "hare in 1900", "lynx in 1900")
GUESS = np.array([0.6, 0.03, 0.7, 0.02, 30.0, 4.0])
STEPS_PER_YEAR = 4
STARTS = 8


def slope(state, rates):
    hare, lynx = state
    a, b, c, d = rates
    return np.array([(a - b * lynx) * hare, (d * hare - c) * lynx])


def simulate(parameters, steps_per_year=STEPS_PER_YEAR):
    rates, dt = parameters[:4], 1 / steps_per_year
    path = np.zeros(((len(PELTS) - 1) * steps_per_year + 1, 2))
    path[0] = parameters[4:]
    for n in range(len(path) - 1):
        k1 = slope(path[n], rates)
        k2 = slope(path[n] + dt / 2 * k1, rates)
        k3 = slope(path[n] + dt / 2 * k2, rates)
        k4 = slope(path[n] + dt * k3, rates)
        path[n + 1] = path[n] + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return path


def residuals(log_parameters):
    """Working in logarithms keeps the parameters positive and of one scale."""
    yearly = simulate(np.exp(log_parameters))[::STEPS_PER_YEAR]
    return np.log(yearly / PELTS).ravel()


def loss(log_parameters):
    return np.sum(residuals(log_parameters) ** 2)


def minimise(losses, gradients, points, iterations=300):
    """BFGS with a backtracking step, on every row of ``points`` in lockstep."""
    identity = np.eye(points.shape[1])
    inverse_hessians = np.tile(0.002 * identity, (len(points), 1, 1))
    values, slopes, lengths = losses(points), gradients(points), np.ones(len(points))
    for _ in range(iterations):
        steps = -lengths[:, None] * np.matvec(inverse_hessians, slopes)
        trial_values, trial_slopes = losses(points + steps), gradients(points + steps)
        better = trial_values <= values + 1e-4 * np.vecdot(slopes, steps)
        curvature = np.vecdot(steps, trial_slopes - slopes)
        for i in np.flatnonzero(better & (curvature > 1e-14)):
            mix = identity - np.outer(steps[i], trial_slopes[i] - slopes[i]) / curvature[i]
            inverse_hessians[i] = mix @ inverse_hessians[i] @ mix.T
            inverse_hessians[i] += np.outer(steps[i], steps[i]) / curvature[i]
        points = np.where(better[:, None], points + steps, points)
        values[better], slopes[better] = trial_values[better], trial_slopes[better]
        lengths = np.where(better, 1.0, lengths / 2)
    return points, values


def standard_errors(log_parameters):
    """From the Gauss-Newton covariance, with the noise estimated from the residuals."""
    jacobian = ft.jacfwd(residuals)(log_parameters)
    variance = loss(log_parameters) / (jacobian.shape[0] - jacobian.shape[1])
    covariance = variance * np.linalg.inv(jacobian.T @ jacobian)
    return np.exp(log_parameters) * np.sqrt(np.diag(covariance))


def finite_differences(points, step=1e-6):
    shifts = step * np.eye(points.shape[1])
    return np.array([[(loss(x + h) - loss(x - h)) / (2 * step) for h in shifts] for x in points])


def save_plot(parameters, filename):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    path, years = simulate(parameters, 20), 1900 + np.arange(len(PELTS))
    for column, animal in enumerate(("hare", "lynx")):
        times = np.linspace(years[0], years[-1], len(path))
        (line,) = axes.plot(times, path[:, column], label=f"{animal}, fitted")
        axes.plot(years, PELTS[:, column], "o", color=line.get_color(), label=f"{animal}, counted")
    axes.set(xlabel="year", ylabel="pelts (thousands)", xticks=years[::4], ylim=(0, 95))
    axes.legend(ncols=4, loc="upper center", frameon=False)
    figure.savefig(filename, dpi=120)


def main(filename="lynx_hare.png"):
    starts = np.log(GUESS) + 0.15 * np.random.default_rng(0).standard_normal((STARTS, len(GUESS)))
    losses, gradients = ft.jit(ft.vmap(loss)), ft.jit(ft.vmap(ft.grad(loss)))

    began = time.perf_counter()
    gradients(starts)
    compile_seconds = time.perf_counter() - began
    points, values = minimise(losses, gradients, starts)
    best = points[np.argmin(values)]

    print(f"Least squares on the logarithms, from {STARTS} starts at once")
    for name, value, error in zip(NAMES, np.exp(best), standard_errors(best), strict=True):
        print(f"  {name:14} {value:#9.4g} +- {error:#.2g}")
    agreeing = np.sum(values < values.min() + 1e-6)
    print(f"  sum of squares {values.min():9.4f}, reached by {agreeing} of the starts")

    lines = str(ft.make_fx(loss)(best)).splitlines()
    print(f"\nThe graph of the loss has {len(lines)} lines")
    print(*lines[:3], "    ...", *lines[-14:], sep="\n")

    with ft.debug_mode() as report:
        checked = ft.vmap(ft.grad(loss))(starts)
    np.testing.assert_allclose(gradients(starts), checked, rtol=1e-9)
    print(f"\nDebug mode: {report.checks:,} checks passed on vmap(grad(loss))")

    began = time.perf_counter()
    estimate = finite_differences(starts)
    slow = time.perf_counter() - began
    fast = min(timeit.repeat(lambda: gradients(starts), number=1, repeat=100))
    mismatch = np.max(np.abs(estimate - checked)) / np.max(np.abs(checked))
    print(f"\n{STARTS} gradients, which agree to {mismatch:.0e}")
    print(f"  finite differences     {1e3 * slow:9.3f} ms")
    print(
        f"  jit(vmap(grad(loss)))  {1e3 * fast:9.3f} ms, {slow / fast:,.0f} times as fast,", end=" "
    )
    print(f"after {compile_seconds:.1f} s to compile")

    save_plot(np.exp(best), filename)
    print(f"\nSaved {filename}")
    return np.exp(best), values.min()


if __name__ == "__main__":
    main(*sys.argv[1:])
