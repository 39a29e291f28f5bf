"""Fit a predator-prey model to pelt counts, by maximum likelihood.

The model is plain NumPy and SciPy: a Python loop of 7,300 daily steps, a branch on the state, and a
likelihood from ``scipy.stats``. It is Lotka and Volterra's, except that lynx may starve at another
rate than they breed. The counts are the Hudson's Bay Company's for 1900 to 1920, in thousands, as
tabulated by P. Howard (Modeling Basics, Texas A&M).
"""

import sys
import timeit

import numpy as np
import scipy.optimize
import scipy.stats

import functrans as ft

# fmt: off
HARE = [30.0, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22.0, 25.4, 27.1,
        40.3, 57.0, 76.6, 52.3, 19.5, 11.2, 7.6, 14.6, 16.2, 24.7]
LYNX = [4.0, 6.1, 9.8, 35.2, 59.4, 41.7, 19.0, 13.0, 8.3, 9.1, 7.4,
        8.0, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7, 10.1, 8.6]
# fmt: on
PELTS = np.column_stack([HARE, LYNX])
GUESS = {
    "hare births": 0.6,
    "predation": 0.03,
    "lynx breeding": 0.02,
    "lynx starving": 0.02,
    "hares needed": 35.0,
    "hare in 1900": 30.0,
    "lynx in 1900": 5.0,
    "noise": 0.3,
}
DAYS = 365


def slope(state, rates):
    hare, lynx = state
    births, predation, breeding, starving, needed = rates
    surplus = hare - needed
    growth = breeding * surplus if surplus > 0 else starving * surplus
    return np.array([(births - predation * lynx) * hare, growth * lynx])


def simulate(parameters):
    """Both populations on every day, by the midpoint rule."""
    rates, dt = parameters[:5], 1 / DAYS
    path = np.zeros(((len(PELTS) - 1) * DAYS + 1, 2))
    path[0] = parameters[5:7]
    for day in range(len(path) - 1):
        midday = path[day] + dt / 2 * slope(path[day], rates)
        path[day + 1] = path[day] + dt * slope(midday, rates)
    return path


def loss(log_parameters):
    """Minus the log-likelihood. Logarithms keep the parameters positive and of one scale."""
    parameters = np.exp(log_parameters)
    yearly, noise = simulate(parameters)[::DAYS], parameters[7]
    return -np.sum(scipy.stats.lognorm.logpdf(PELTS, noise, scale=yearly))


def standard_errors(log_parameters):
    """From the Fisher information of log-normal noise."""
    parameters = np.exp(log_parameters)
    jacobian = ft.jit(ft.jacfwd(lambda p: np.log(simulate(np.exp(p))[::DAYS]).ravel()))
    slopes = jacobian(log_parameters) / parameters[7]
    information = slopes.T @ slopes
    information[7, 7] = 2 * PELTS.size  # of the noise, which moves no prediction
    return parameters * np.sqrt(np.diag(np.linalg.inv(information)))


def finite_differences(point, step=1e-6):
    shifts = step * np.eye(len(point))
    return np.array([(loss(point + h) - loss(point - h)) / (2 * step) for h in shifts])


def timed(f, *args):
    began = timeit.default_timer()
    return f(*args), timeit.default_timer() - began


def compare_gradients(value_and_gradient, point):
    estimate, slow = timed(finite_differences, point)
    (_, gradient), first = timed(value_and_gradient, point)
    fast = min(timed(value_and_gradient, point)[1] for _ in range(100))
    mismatch = np.max(np.abs(estimate - gradient)) / np.max(np.abs(gradient))
    print(f"The gradient in two ways, which agree to {mismatch:.0e}")
    print(f"  finite differences         {1e3 * slow:8.2f} ms")
    print(f"  jit(value_and_grad(loss))  {1e3 * fast:8.2f} ms, after {first:.1f} s to compile")


def save_plot(parameters, filename):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    path, years = simulate(parameters), 1900 + np.arange(len(PELTS))
    for column, animal in enumerate(("hare", "lynx")):
        times = np.linspace(years[0], years[-1], len(path))
        (line,) = axes.plot(times, path[:, column], label=f"{animal}, fitted")
        axes.plot(years, PELTS[:, column], "o", color=line.get_color(), label=f"{animal}, counted")
    axes.set(xlabel="year", ylabel="pelts (thousands)", xticks=years[::4], ylim=(0, 95))
    axes.legend(ncols=4, loc="upper center", frameon=False)
    figure.savefig(filename, dpi=120)


def main(filename="lynx_hare.png"):
    start = np.log(list(GUESS.values()))
    value_and_gradient = ft.jit(ft.value_and_grad(loss))
    compare_gradients(value_and_gradient, start)
    report = str(value_and_gradient.explain(start)).splitlines()
    print("\nCompiled as a real branch and a real loop")
    print(*(line for line in report if line.endswith("staged")), sep="\n")

    within_a_factor_of_three = scipy.optimize.Bounds(start - np.log(3), start + np.log(3))
    fit = scipy.optimize.minimize(
        value_and_gradient, start, jac=True, bounds=within_a_factor_of_three, tol=1e-11
    )
    best = np.exp(fit.x)
    print(f"\nLog-likelihood {-fit.fun:.3f}, after {fit.nfev} gradients")
    for name, value, error in zip(GUESS, best, standard_errors(fit.x), strict=True):
        print(f"  {name:14} {value:#9.4g} +- {error:#.2g}")

    save_plot(best, filename)
    print(f"\nSaved {filename}")
    return best


if __name__ == "__main__":
    main(*sys.argv[1:])
