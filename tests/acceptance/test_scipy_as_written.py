"""Models written against plain SciPy, as its users write them.

A solver's tolerance is tight so that differences are stable. `SOLVED` lets any correct algorithm
that meets the requested tolerance pass: SciPy's own steps and iterates are not required.
"""

import numpy as np
import pytest
import scipy.sparse as sp
from acceptance.checks import check, every_way
from scipy import integrate, interpolate, linalg, ndimage, optimize, signal, special, stats
from scipy.integrate import odeint, quad, solve_ivp
from scipy.sparse.linalg import cg, splu, spsolve
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.spatial.transform import Rotation

SOLVED = {"step": 1e-4, "value_tolerance": 1e-6}
TIGHT = {"rtol": 1e-10, "atol": 1e-12}
T = np.linspace(0.0, 4.0, 9)
DATA = np.array([2.1, 1.6, 1.15, 0.95, 0.7, 0.62, 0.48, 0.45, 0.38])
WAVE = np.sin(0.3 * np.arange(40)) + 0.5 * np.cos(1.1 * np.arange(40))
IMAGE = np.random.default_rng(0).random((7, 8))


def near(*x):
    """Three points, whose coordinates move by up to 15% and not in step."""
    return np.array(x) * (1 + 0.15 * np.sin(np.outer([0, 1, 2], 1 + np.arange(len(x)))))


@every_way
def test_epidemic_by_rk45_with_args_and_t_eval(way):
    def sir(t, y, beta, gamma):
        s, i, _ = y
        return [-beta * s * i, beta * s * i - gamma * i, gamma * i]

    def f(p):
        sol = solve_ivp(sir, (0, 4), [1 - p[2], p[2], 0], args=(p[0], p[1]), t_eval=T, **TIGHT)
        return np.sum((sol.y[1] - DATA / 10) ** 2)

    check(f, near(1.8, 0.5, 0.1), way, **SOLVED)


@every_way
def test_orbit_by_dop853_with_a_closure_and_a_traced_end(way):
    def f(p):
        def gravity(t, y):
            return np.concatenate([y[2:], -p[0] * y[:2] / np.linalg.norm(y[:2]) ** 3])

        sol = solve_ivp(gravity, [0, p[2]], np.array([1, 0, 0, p[1]]), method="DOP853", **TIGHT)
        return sol.y[0, -1] + 2 * sol.y[1, -1]

    check(f, near(1.0, 1.1, 2.5), way, **SOLVED)


@every_way
@pytest.mark.slow
@pytest.mark.parametrize("method", ["Radau", "BDF", "LSODA"])
def test_stiff_kinetics(method, way):
    def robertson(t, y, k):
        slow, pair, back = 0.04 * k[0] * y[0], 3e7 * k[1] * y[1] ** 2, 1e4 * k[2] * y[1] * y[2]
        return np.array([back - slow, slow - pair - back, pair])

    def f(k):
        sol = solve_ivp(
            robertson,
            (0, 1000),
            [1.0, 0.0, 0.0],
            method,
            args=(k,),
            t_eval=[1, 10, 100, 1000],
            rtol=1e-9,
            atol=1e-13,
        )
        return sol.y[2].sum()

    check(f, near(1.0, 1.0, 1.0), way, step=1e-3, value_tolerance=1e-6)


@every_way
def test_dense_output_at_a_traced_time(way):
    def f(p):
        def pendulum(t, y):
            return y[1], -p[0] * np.sin(y[0]) - p[1] * y[1] + 0.3 * np.cos(t)

        sol = solve_ivp(pendulum, (0, 4), (1.0, 0.0), dense_output=True, **TIGHT)
        return sol.sol(p[2])[0] + np.mean(sol.sol(T)[1] ** 2)

    check(f, near(2.0, 0.3, 1.7), way, **SOLVED)


@every_way
def test_projectile_stops_at_a_terminal_event(way):
    def flight(t, y, drag):
        speed = np.hypot(y[2], y[3])
        return [y[2], y[3], -drag * speed * y[2], -9.81 - drag * speed * y[3]]

    def lands(t, y, drag):
        return y[1]

    lands.terminal, lands.direction = True, -1

    def f(p):
        start = [0, 1, p[0] * np.cos(p[1]), p[0] * np.sin(p[1])]
        sol = solve_ivp(flight, (0, 30), start, events=lands, args=(p[2],), **TIGHT)
        return sol.y_events[0][0, 0] + sol.t_events[0][0]

    check(f, near(8.0, 0.5, 0.2), way, **SOLVED)


@every_way
def test_predators_by_odeint(way):
    def rates(y, t, a, b, c):
        dydt = np.zeros(2)
        dydt[0] = a * y[0] - b * y[0] * y[1]
        dydt[1] = y[0] * y[1] - c * y[1]
        return dydt

    def f(p):
        return np.sum((odeint(rates, [2.0, 1.0], T, args=tuple(p), **TIGHT)[:, 0] - DATA) ** 2)

    check(f, near(1.1, 0.8, 1.4), way, **SOLVED)


@every_way
def test_debye_heat_by_quad_with_traced_limits(way):
    def f(p):
        value, _ = quad(lambda x: x ** p[2] * np.exp(x) / np.expm1(x) ** 2, p[0], p[1])
        return value / p[1]

    check(f, near(0.8, 3.0, 4.0), way, **SOLVED)


@every_way
def test_reaction_rate_by_quad_to_infinity(way):
    def gamow(energy, barrier, kt):
        return energy * np.exp(-energy / kt - barrier / np.sqrt(energy))

    def f(p):
        return quad(gamow, 0, np.inf, args=(p[0], p[1]), epsabs=1e-12, epsrel=1e-12)[0]

    check(f, near(1.5, 2.0), way, **SOLVED)


@every_way
def test_beam_through_a_wedge_by_dblquad(way):
    def f(p):
        def intensity(y, x):
            return np.exp(-(x**2 + p[0] * y**2))

        return integrate.dblquad(intensity, 0, p[1], 0, lambda x: p[2] * x)[0]

    check(f, near(1.5, 1.2, 0.8), way, **SOLVED)


@every_way
def test_emergent_light_by_cumulative_trapezoid_and_simpson(way):
    def f(p):
        z = p[0] * np.linspace(0, 1, 12) ** 1.5
        depth = integrate.cumulative_trapezoid(p[1] * np.exp(-z), z, initial=0)
        return integrate.simpson((1 + z) * np.exp(-depth), x=z)

    check(f, near(2.0, 1.3), way)


@every_way
def test_kepler_by_brentq_for_each_time(way):
    def kepler(anomaly, e, mean):
        return anomaly - e * np.sin(anomaly) - mean

    def f(p):
        roots = [optimize.brentq(kepler, -1, 7, args=(p[0], p[1] * t)) for t in T]
        return np.sum(DATA * np.cos(roots))

    check(f, near(0.4, 1.2), way, **SOLVED)


@every_way
def test_pipe_friction_by_newton_and_root_scalar(way):
    def f(p):
        def colebrook(x, reynolds):
            return x + 2 * np.log10(1e-3 * p[0] / 3.7 + 2.51 * x / reynolds)

        slow = optimize.newton(colebrook, 6.0, args=(1e4 * p[1],), tol=1e-12)
        fast = optimize.root_scalar(colebrook, args=(1e5 * p[1],), bracket=[1, 20], xtol=1e-12)
        return 1 / slow**2 + 1 / fast.root**2

    check(f, near(2.0, 1.5), way, **SOLVED)


@every_way
def test_equilibria_by_fsolve_and_root(way):
    def binding(free, total, k):
        a, b = free
        return [a + k * a * b + 2 * a**2 - total, b + k * a * b - 1]

    def f(p):
        a, b = optimize.fsolve(binding, [0.5, 0.5], args=(p[0], p[1]), xtol=1e-11)
        diluted = optimize.root(lambda x: binding(x, p[0] / 2, p[1]), [a, b], tol=1e-11)
        return a * b + diluted.x[0]

    check(f, near(1.5, 2.0), way, **SOLVED)


@every_way
def test_bond_length_by_minimize_scalar(way):
    def f(p):
        best = optimize.minimize_scalar(
            lambda r: p[0] * np.exp(-3 * r) / r + p[1] * r**2,
            bounds=(0.2, 3),
            method="bounded",
            options={"xatol": 1e-10},
        )
        return best.x + best.fun

    check(f, near(4.0, 0.6), way, step=2e-3, value_tolerance=1e-6)


@every_way
def test_penalty_chosen_around_an_inner_minimize(way):
    def objective(w, penalty):
        return np.sum(np.log(np.cosh(w[0] + w[1] * T - DATA))) + penalty @ w**2

    def f(p):
        best = optimize.minimize(
            objective, np.zeros(2), args=(p,), method="BFGS", jac="3-point", options={"gtol": 1e-9}
        )
        return best.x[0] + 2 * best.x[1] + 0.1 * best.fun

    check(f, near(0.5, 0.8), way, step=2e-3, value_tolerance=1e-6)


@every_way
def test_calibration_around_least_squares_and_curve_fit(way):
    # The residuals do not vanish, so Gauss-Newton's matrix would give the wrong derivative.
    def decay(t, height, rate):
        return height * np.exp(-rate * t)

    def f(p):
        y, stop = DATA ** p[0] + p[1], {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
        fit = optimize.least_squares(lambda w: decay(T, *w) - y, [1.0, 1.0], **stop)
        popt, _ = optimize.curve_fit(decay, T, y, p0=[1.0, 1.0], sigma=1 + T, **stop)
        return fit.x[1] + fit.cost + popt[1]

    check(f, near(1.2, 0.4), way, step=2e-3, value_tolerance=1e-6)


@every_way
def test_shifted_template_by_interp1d(way):
    def f(p):
        line = interpolate.interp1d(p[0] * T, DATA ** p[1], fill_value="extrapolate")
        return np.sum(line(T + p[2]) ** 2) + interpolate.interp1d(T, DATA, kind="cubic")(p[2])

    check(f, near(0.93, 1.2, 0.31), way)


@every_way
def test_path_by_cubic_spline(way):
    def f(p):
        path = interpolate.CubicSpline([0, 1, 2.5, 3, 4], [0, *p[:3], 0], bc_type="natural")
        return np.mean(path(T, 2) ** 2) + path(p[3]) + path.integrate(0.5, 3.5)

    check(f, near(1.0, 0.4, -0.7, 1.6), way)


@every_way
def test_yield_curve_by_pchip(way):
    def f(p):
        curve = interpolate.PchipInterpolator([0, 0.7, 2, 4], p[:4])
        return np.sum(np.exp(-curve(T) * T)) + curve.derivative()(p[4])

    check(f, near(0.1, 0.25, 0.5, 0.3, 1.3), way)


@every_way
def test_profile_by_make_interp_spline(way):
    def f(p):
        spline = interpolate.make_interp_spline(T, np.sin(p[0] * T) * DATA, k=3)
        return np.sum(spline(p[1] * np.array([0.3, 1.1, 2.9])) ** 2) + spline(1.2, nu=1)

    check(f, near(1.3, 1.05), way)


@every_way
def test_table_by_regular_grid_interpolator(way):
    def f(p):
        table = interpolate.RegularGridInterpolator((T[:7], T[:8] ** 2), IMAGE ** p[0])
        return table([[p[1], p[2]], [0.7, 2 * p[2]]]).sum()

    check(f, near(1.4, 1.23, 3.1), way)


@every_way
def test_bar_assembled_by_coo_with_repeated_entries(way):
    ends = np.array([[0, 1], [1, 2], [2, 3], [3, 4], [1, 3]])
    rows, columns, free = np.repeat(ends, 2, 1).ravel(), np.tile(ends, 2).ravel(), np.arange(1, 5)

    def f(area):
        entries = np.outer(area, [1, -1, -1, 1]).ravel()
        stiffness = sp.coo_matrix((entries, (rows, columns)), shape=(5, 5)).tocsc()
        u = np.zeros(5)
        u[free] = spsolve(stiffness[free, :][:, free], DATA[:4])
        return u @ (stiffness @ u)

    check(f, near(2.0, 1.2, 0.8, 1.0, 0.5), way)


@every_way
def test_implicit_advection_by_diags_and_splu(way):
    def f(p):
        operator = sp.diags([p[0] + p[1], -2 * p[0] - p[1], p[0]], [-1, 0, 1], shape=(40, 40))
        lu, u = splu((sp.eye(40) - 0.5 * operator).tocsc()), WAVE.copy()
        for _ in range(5):
            u = lu.solve(u)
        return u @ WAVE

    check(f, near(0.7, 0.4), way)


@every_way
def test_resistor_ladder_by_lil_and_cg(way):
    def f(p):
        matrix = sp.lil_matrix((9, 9))
        matrix.setdiag(p[0] * DATA)
        for i in range(8):
            g = p[1] + p[2] * i
            matrix[i, i] += g
            matrix[i + 1, i + 1] += g
            matrix[i, i + 1] = matrix[i + 1, i] = -g
        voltage, _ = cg(matrix.tocsr(), WAVE[:9], rtol=1e-12)
        return voltage[0] - voltage[-1] / 2

    check(f, near(1.0, 0.8, 0.3), way, **SOLVED)


@every_way
def test_arma_likelihood_by_lfilter(way):
    def f(p):
        shocks = signal.lfilter([1, -p[0], -p[1]], [1, p[2]], WAVE - p[3])
        return 20 * np.log(np.mean(shocks**2))

    check(f, near(0.6, -0.2, 0.4, 0.3), way)


@every_way
def test_detector_by_fftconvolve_and_sosfilt(way):
    def f(p):
        pulse = signal.fftconvolve(np.tanh(p[0] * WAVE), np.exp(-T / p[1]), mode="same")
        return np.mean(signal.sosfilt(signal.butter(4, 0.3, output="sos"), pulse) ** 2)

    check(f, near(1.2, 0.8), way)


@every_way
def test_blur_by_convolve2d(way):
    def f(p):
        psf = np.outer([p[0], 1, p[1]], [0.5, 1, p[0], 0.1])
        return np.var(signal.convolve2d(IMAGE ** p[2], psf, mode="same", boundary="symm"))

    check(f, near(0.3, 0.6, 1.5), way)


@every_way
def test_phase_field_by_gaussian_filter_and_convolve(way):
    def f(p):
        field = ndimage.gaussian_filter(np.tanh(p[0] * (IMAGE - 0.5)), sigma=0.8)
        stencil = np.array([[0, 1, 0], [p[1], -4, 1], [0, 1, 0]])
        return np.sum(ndimage.convolve(field, stencil, mode="wrap") ** 2)

    check(f, near(2.0, 1.3), way)


@every_way
def test_registration_by_map_coordinates(way):
    def f(p):
        rows, columns = np.mgrid[1:5, 1:6]
        where = [rows + p[0], columns + p[1] * rows]
        linear = ndimage.map_coordinates(IMAGE, where, order=1, mode="nearest")
        return np.sum(linear * ndimage.map_coordinates(IMAGE ** p[2], where, mode="mirror"))

    check(f, near(0.37, 0.29, 1.4), way)


@every_way
def test_gaussian_process_by_pdist_and_cdist(way):
    def f(p):
        sites = IMAGE[:, :2] / p[:2]
        kernel = np.exp(-squareform(pdist(sites))) + p[2] * np.eye(7)
        cross = np.exp(-cdist(IMAGE[:3, 2:4] / p[:2], sites, "sqeuclidean"))
        return np.sum(cross @ np.linalg.solve(kernel, DATA[:7]))

    check(f, near(0.5, 0.8, 0.2), way)


@every_way
def test_pose_by_rotation(way):
    def f(p):
        pose = Rotation.from_rotvec(p[:3]) * Rotation.from_euler("zyx", [p[3], 0.2, -0.4])
        misfit = np.sum((pose.apply(IMAGE[:, :3]) - IMAGE[:, 3:6]) ** 2)
        return misfit + pose.inv().as_rotvec()[0] + pose.as_matrix()[0, 1]

    check(f, near(0.3, -0.5, 0.7, 0.4), way)


@every_way
def test_regulators_by_riccati_and_lyapunov(way):
    def f(p):
        a, b = np.array([[0, 1], [p[0], -0.3]]), np.array([[0.0], [1.0]])
        cost = linalg.solve_continuous_are(a, b, np.diag([p[1], 1]), [[p[2]]])
        a, b = np.eye(2) + 0.2 * a, 0.2 * b
        x = linalg.solve_discrete_are(a, b, np.eye(2), np.eye(1))
        gain = np.linalg.solve(1 + b.T @ x @ b, b.T @ x @ a)
        return np.trace(cost) + 0.1 * linalg.solve_discrete_lyapunov(a - b @ gain, np.eye(2))[0, 0]

    check(f, near(1.5, 2.0, 0.7), way)


@every_way
def test_enzyme_progress_by_lambertw(way):
    def f(p):
        substrate = p[0] * special.lambertw(2 / p[0] * np.exp((2 - p[1] * T) / p[0])).real
        return np.sum((substrate - DATA) ** 2)

    check(f, near(1.2, 0.7), way)


@every_way
def test_growth_factor_and_rice_mean_by_hypergeometrics(way):
    def f(p):
        growth = special.hyp2f1(1 / 3, 1, 11 / 6, (1 - 1 / p[0]) / (1 + T) ** 3) / (1 + T)
        return growth.sum() + special.hyp1f1(-0.5, 1, -(p[1] ** 2) / 2)

    check(f, near(0.3, 1.4), way)


@every_way
def test_partial_waves_by_spherical_jn_and_legendre(way):
    def f(p):
        n = np.arange(5)
        radial = special.spherical_jn(n, p[0]) + special.spherical_jn(n, p[0], derivative=True)
        return np.sum((2 * n + 1) * radial * special.eval_legendre(n, p[1])) / special.ellipk(p[2])

    check(f, near(2.3, 0.4, 0.5), way)


@every_way
def test_posterior_by_truncnorm_and_halfcauchy(way):
    def f(p):
        fitted = stats.truncnorm(-p[0] / p[1], (3 - p[0]) / p[1], loc=p[0], scale=p[1])
        prior = stats.halfcauchy.logpdf(p[1], scale=2.5) + stats.halfcauchy.cdf(p[0])
        return fitted.logpdf(DATA).sum() + fitted.cdf(1.0) + fitted.ppf(0.9) + prior

    check(f, near(1.3, 0.9), way)


@every_way
def test_wind_and_counts_by_skewnorm_vonmises_and_multinomial(way):
    def f(p):
        speed = stats.skewnorm.logpdf(DATA, p[0], 0.3, p[1]).sum() + stats.skewnorm.cdf(1.0, p[0])
        heading = stats.vonmises.logpdf(T - 2, p[2], loc=p[3]).sum()
        return speed + heading + stats.multinomial.logpmf([3, 5, 2], 10, special.softmax(p[:3]))

    check(f, near(2.0, 0.9, 1.5, 0.4), way)
