"""Calls of SciPy's toolboxes, across their keywords.

In each, ``p`` is four traced numbers near 1.
"""

import itertools

PRELUDE = """
import numpy as np
import scipy.sparse as sp
from scipy import integrate, interpolate, ndimage, optimize, signal, spatial
from scipy.optimize import elementwise
from scipy.sparse import linalg
from scipy.spatial import distance
from scipy.spatial.transform import Rotation

rng = np.random.default_rng(0)
X = np.array([0, 0.4, 1.1, 1.5, 2.3, 3, 3.2, 4])
Q = np.array([[0.21, 1.3], [2.77, 3.9]])
FAR = np.array([-0.7, 1.23, 4.9])
Y, WAVE, IMAGE, CUBE = rng.random(8), rng.normal(size=40), rng.random((7, 8)), rng.random((3, 8, 2))
TIGHT = {"rtol": 1e-10, "atol": 1e-12}
EXACT = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}
ROWS, COLUMNS = np.array([0, 1, 2, 2, 0, 3, 2]), np.array([0, 1, 2, 0, 3, 3, 0])
CHAIN = sp.diags_array([-1.0, 2.5, -1.0], offsets=[-1, 0, 1], shape=(8, 8), format="csr")
SOS = signal.butter(3, 0.3, output="sos")
TURNS = Rotation.from_rotvec(rng.normal(size=(3, 3)))

def swing(t, y, p):
    return [y[1], -p[0] * np.sin(y[0]) - 0.3 * p[1] * y[1] + np.cos(t)]

def event(function, **attributes):
    vars(function).update(attributes)
    return function

def bowl(x, p):
    return np.cosh(x[0] - p[0]) + (x[1] - p[1] * x[0]) ** 2 + 0.1 * x[1] ** 4

def decay(t, height, rate):
    return height * np.exp(-rate * t)

def entries(p):
    return np.concatenate([p + 3, p[:3] ** 2])

def matrix(p, cls=sp.csr_array):
    return cls(sp.coo_array((entries(p), (ROWS, COLUMNS)), shape=(4, 4)))

def chain(p):
    return CHAIN * p[0] + sp.diags_array(Y ** p[1])
"""

SOLVED = 2e-5  # the tolerance of a sample whose values come from an iteration


def ivp(options, span="(0, 2 * p[2])", start="[p[3], 0]"):
    return f"s = integrate.solve_ivp(swing, {span}, {start}, args=(p,), {options}); "


def integrate():
    for method in ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"):
        tolerance = "rtol=1e-7, atol=1e-9" if method == "RK23" else "**TIGHT"
        yield ivp(f"method='{method}', t_eval=X[:4], {tolerance}") + "s.y, s.t, s.success, s.status"
    yield (
        ivp("dense_output=True, method='DOP853', **TIGHT")
        + "s.sol(p[0]), s.sol(X[:3]), s.y[:, -1], s.t[-1]"
    )
    yield (
        ivp("t_eval=X[3::-1] + 0.1, max_step=0.1, first_step=0.01, **TIGHT", "(2 * p[2], 0)")
        + "s.y"
    )
    yield (
        ivp(
            "events=[event(lambda t, y, p: y[0], terminal=2), event(lambda t, y, p: y[1], direction=1)], **TIGHT",
            "(0, 30)",
        )
        + "s.t_events[0], s.y_events[1][0], s.y[:, -1], s.status"
    )
    yield (
        ivp(
            "t_eval=X, events=event(lambda t, y, p: t - 2 * p[0], terminal=True), **TIGHT", "(0, 4)"
        )
        + "s.y"
    )
    yield "integrate.solve_ivp(lambda t, y: 1j * p[0] * y, (0, 1), [p[1] + 0j], vectorized=True, **TIGHT).y[0, -1]"
    yield "integrate.solve_ivp(lambda t, y: -(p[0] if t < p[1] else 3 * p[2]) * y, (0, 2), [1.0], **TIGHT).y[0, -1]"
    yield "integrate.solve_ivp(lambda t, y: np.where(y > 0.6 * p[1], -p[0], -y / 4), (0, 2), [p[2]], **TIGHT).y[0, -1]"
    yield "integrate.odeint(swing, [1, p[3]], [0, 1, 1, 2 * p[2]], (p,), tfirst=True, **TIGHT)"
    yield "integrate.odeint(lambda y, t: -1e4 * p[0] * (y - np.cos(p[1] * t)), p[2], X[:3], hmax=0.5, **TIGHT)"
    for limits in (
        "0, p[1]",
        "p[2], -p[1]",
        "p[1], np.inf",
        "-np.inf, p[1]",
        "-np.inf, np.inf",
        "np.inf, 0",
    ):
        yield f"integrate.quad(lambda x, a: np.exp(-a * x * x), {limits}, p[0], epsabs=1e-12)[0]"
    yield "integrate.quad(lambda x: 1 / np.sqrt(p[0] ** 2 - x**2 + p[1] * (p[0] - x)), 0, p[0], epsabs=1e-11)[0]"
    yield "integrate.quad(lambda x: np.log(x) * x ** (p[0] - 1), 0, p[1], epsabs=1e-11, limit=100)[0]"
    yield "integrate.quad(lambda x: abs(x - p[0]), 0, 3, points=[p[0]])[0]"
    yield "integrate.quad(lambda x: np.exp(-p[0] * x), 0, 3, weight='cos', wvar=5 * p[1])[0]"
    yield "integrate.quad(lambda x: np.exp(1j * p[0] * x), 0, p[1], complex_func=True)[0]"
    yield "integrate.quad_vec(lambda x: np.exp(-p * x), 0, p[0])[0]"
    yield "integrate.dblquad(lambda y, x, a: np.cos(a * x * y), 0, p[0], lambda x: -x, p[1], (p[2],))[0]"
    yield "integrate.nquad(lambda y, x: x * np.exp(p[0] * y), [lambda x: (0, x), (0, p[1])])[0]"
    yield "integrate.fixed_quad(lambda x, a: np.sin(a * x), p[0], 3, (p[1],), n=7)[0]"
    for count, x in itertools.product((2, 3, 6, 7), ("dx=p[1]", "x=X[:{}] ** p[1]")):
        call = f"(IMAGE[:{count}] ** p[0], {x.format(count)}, axis=0"
        yield f"integrate.simpson{call}), integrate.cumulative_simpson{call}, initial=p[2]), integrate.cumulative_trapezoid{call})"
    yield "integrate.cumulative_trapezoid(IMAGE, np.cumsum(IMAGE * p[0], 1), initial=0)"


def optimize():
    cubic = "lambda x, a: x**3 + a * x - 3 * p[1]"
    for method in ("brentq", "brenth", "bisect", "ridder", "toms748"):
        yield f"optimize.{method}({cubic}, 0, 3, args=(p[0],))"
    yield "x, r = optimize.brentq(lambda x: np.sin(9 * x) - p[0] / 3, 0, 3.7, full_output=True); x, r.root, r.converged"
    rise, bend = "fprime=lambda x, a: 3 * x**2 + a", "fprime2=lambda x, a: 6 * x"
    for options in ("", "x1=2.0,", f"{rise},", f"{rise}, {bend},"):
        yield f"optimize.newton({cubic}, 1.0, {options} args=(p[0],), tol=1e-12)"
        yield f"optimize.root_scalar({cubic}, x0=1.0, {options} args=(p[0],), xtol=1e-12).root"
    yield "optimize.root_scalar(lambda x: (x * x - p[0], 2 * x), x0=2.0, fprime=True).root"
    yield "optimize.newton(lambda x: x**3 + x - p, np.ones(4), tol=1e-12)"
    yield "r = elementwise.find_root(lambda x, a: x**3 + a * x - p[0], (0, 3), args=(p,)); r.x, r.success"
    yield "r = elementwise.find_minimum(lambda x, a: np.cosh(x - a) + x / 3, (-3, 1, 4), args=(p,)); r.f_x"
    system = "lambda x: [x[0] ** 3 + x[1] - p[0], x[1] + np.sin(x[1] * x[0]) / 3 + p[1]]"
    for method in ("hybr", "lm", "broyden1"):
        yield f"r = optimize.root({system}, [1, -1], method='{method}', tol=1e-12); r.x, r.success"
    yield "optimize.root(lambda x, a: (x**3 - a, np.diag(3 * x**2)), np.ones(4), (p,), jac=True, tol=1e-12).x"
    yield "optimize.fsolve(lambda x: np.cos(x) - p[0] * x, 1, fprime=lambda x: [-np.sin(x) - p[0]], xtol=1e-12)"
    yield "optimize.fixed_point(lambda x, a: np.sqrt(a / (x + 3)), np.ones(4), (p,), xtol=1e-13)"
    rise = "jac=lambda x, p: [np.sinh(x[0] - p[0]) - 2 * p[1] * (x[1] - p[1] * x[0]), 2 * (x[1] - p[1] * x[0]) + 0.4 * x[1] ** 3]"
    for options in (
        "method='BFGS'",
        "method='Newton-CG'",
        "method='L-BFGS-B', bounds=[(None, 0.5 * p[2]), (0, None)]",
        "method='SLSQP', constraints={'type': 'ineq', 'fun': lambda x: p[3] / 2 - x[0] - x[1]}, bounds=optimize.Bounds(0, 5)",
        "method='SLSQP', constraints=[optimize.NonlinearConstraint(lambda x: x @ x * p[2], 3, 3), optimize.LinearConstraint([1, 1], -9, 9)]",
    ):
        yield f"r = optimize.minimize(bowl, [0.3, 0.2], (p,), {rise}, {options}, tol=1e-14); r.x, r.fun"
    yield "optimize.minimize(bowl, [0.3, 0.2], (p,), 'Nelder-Mead', tol=1e-12).fun"
    curve = "lambda x: np.cosh(x - p[0]) + p[1] * x"
    for options in (
        "",
        ", (0, 1), method='golden'",
        ", bounds=(p[2] / 2, 3), options={'xatol': 1e-12}",
    ):
        yield f"optimize.minimize_scalar({curve}{options}).fun"
    yield f"optimize.golden({curve}, full_output=True)[1], optimize.brent({curve}, full_output=True)[1], optimize.fminbound({curve}, -2, 2, full_output=True)[1]"
    rise = "jac=lambda w: np.stack([decay(X, 1, w[1]), -X * decay(X, *w)], 1)"
    for options in (
        "method='lm'",
        "loss='soft_l1', f_scale=p[2] / 4",
        "bounds=([0, 0.9 * p[3]], 9)",
    ):
        yield f"r = optimize.least_squares(lambda w: decay(X, *w) - Y ** p[0] / (X + p[1]), [1, 2], {rise}, {options}, **EXACT); r.x, r.cost, r.fun"
    rise = "jac=lambda t, a, b: np.stack([decay(t, 1, b), -t * decay(t, a, b)], 1)"
    for options in (
        "",
        "sigma=1 + X * p[2], absolute_sigma=True,",
        "sigma=CHAIN.toarray(),",
        "bounds=(0, 9),",
    ):
        yield f"optimize.curve_fit(decay, X * p[0], Y / 9 + 1 / (X + p[1]), {rise}, {options} **EXACT)"
    yield "optimize.nnls(IMAGE[:, :5] ** p[0], Y[:7] - p[1] / 4)"


def interpolate():
    for kind in (
        "'linear'",
        "'nearest'",
        "'nearest-up'",
        "'previous'",
        "'next'",
        "'zero'",
        "'slinear'",
        "'quadratic'",
        "'cubic'",
        5,
    ):
        yield f"interpolate.interp1d(X[::-1] * p[0], CUBE ** p[1], {kind}, 1, bounds_error=False, fill_value=(p[2], 2))(FAR * p[3])"
        yield f"interpolate.interp1d(X, Y, {kind})(Q * p[0] / 2)"
    yield "interpolate.interp1d(X, Y * p[0], 'cubic', fill_value='extrapolate')(FAR), interpolate.interp1d(X, Y * p[0])(p[1])"
    uses = "c(Q * p[2]), c(FAR, 1), c.derivative(2)(p[3]), c.antiderivative()(Q), c.integrate(p[3], 3.5), c.c"
    for ends in (
        "'not-a-knot'",
        "'natural'",
        "'clamped'",
        "((1, np.ones((3, 2))), 'not-a-knot')",
        "('natural', (2, p[2] * np.ones((3, 2))))",
    ):
        yield f"c = interpolate.CubicSpline(X * p[0], CUBE ** p[1], 1, {ends}); {uses}"
    for count in (2, 3, 4):
        for cls in ("CubicSpline", "PchipInterpolator", "Akima1DInterpolator"):
            yield f"interpolate.{cls}(X[:{count}] * p[0], Y[:{count}] ** p[1])(0.3)"
    yield "interpolate.CubicSpline(np.arange(40) * p[0], WAVE * p[1])(Q)"
    for made in (
        "CubicSpline(X * p[0], np.append(Y[1:], Y[1]) ** p[1], bc_type='periodic')",
        "CubicSpline(X, Y, extrapolate=False)",
        "CubicHermiteSpline(X, Y * p[0], X ** p[1])",
        "PchipInterpolator(X * p[0], CUBE ** p[1], 1)",
        "Akima1DInterpolator(X * p[0], Y ** p[1])",
        "Akima1DInterpolator(X, CUBE ** p[1], 1, method='makima', extrapolate=True)",
        "PPoly(IMAGE[:3, :7] * p[0], X)",
    ):
        yield f"c = interpolate.{made}; {uses}"
    uses = uses.removesuffix(", c.c")
    for options in (
        "2",
        "3",
        "4",
        "5",
        "bc_type='natural'",
        "bc_type=([(1, np.ones((3, 2)))], 'clamped')",
    ):
        yield f"c = interpolate.make_interp_spline(X * p[0], CUBE ** p[1], {options}, axis=1); {uses}, c.c, c.t"
    yield "interpolate.make_interp_spline(X, Y * p[0], 2, [0, 0, 0, 0.7, 1.3, 2, 2.6, 3.1, 4, 4, 4])(Q)"
    yield f"c = interpolate.BSpline(X, Y[:5] * p[0], 2, extrapolate='periodic'); {uses}"
    yield f"c = interpolate.make_interp_spline(X, Y); {uses}"
    for k, ext in ((1, 0), (2, 1), (3, 3), (4, 0)):
        yield f"t = interpolate.splrep(X * p[0], Y ** p[1], k={k}); t[:2], interpolate.splev(FAR, t, 0, {ext}), interpolate.splev(p[2], t, 1), interpolate.splint(-1, p[3], t)"
    yield "interpolate.splev(Q * p[0], interpolate.splrep(X, Y, s=0.05))"
    for made in (
        "InterpolatedUnivariateSpline(X, Y * p[0], ext='const')",
        "UnivariateSpline(X, Y * p[0], s=0, k=2)",
        "UnivariateSpline(X, Y, s=0.05)",
    ):
        yield f"c = interpolate.{made}; c(FAR * p[1]), c.integral(p[2], 3), c.derivative()(p[3])"
    yield "interpolate.pchip_interpolate(X, Y * p[0], Q, der=1)"
    for method in ("linear", "nearest", "slinear"):
        yield f"interpolate.RegularGridInterpolator((X[:3], X[::-1] * p[0]), CUBE ** p[1], '{method}', False, p[2])(Q * p[3] / 2)"
    yield "interpolate.RegularGridInterpolator((X[:7], X), IMAGE * p[0], 'cubic', solver=linalg.spsolve)((Q * p[1] / 2, 1.0), nu=(1, 0))"
    yield "g = interpolate.RegularGridInterpolator((X[:7], X), IMAGE, bounds_error=False, fill_value=None); g(p[:2]), g((p[0], -p[1]))"
    yield "interpolate.interpn((X[:7], X), IMAGE * p[0], p[2:]), interpolate.interpn((X,), Y * p[0], X[1:3] * p[1])"
    for made in (
        "X[:7] * p[0], X, IMAGE ** p[1]",
        "X[:7], X, IMAGE * p[1], kx=1, ky=4",
        "X[:7], X, IMAGE, s=1",
    ):
        yield f"c = interpolate.RectBivariateSpline({made}); c(FAR * p[2], p[3]), c.ev(p[2], Q, dy=1)"


def sparse():
    kinds = (
        "coo_array",
        "csr_array",
        "csc_array",
        "lil_array",
        "csr_matrix",
        "coo_matrix",
        "dok_matrix",
    )
    for cls in kinds:
        made = f"a = matrix(p, sp.{cls}); "
        yield (
            made
            + "a.toarray(), a @ p, IMAGE[:, :4] @ a, a.T @ p, a.diagonal(), a.diagonal(-2), a.sum(), np.asarray(a.sum(0)), a.trace(), a.shape"
        )
        yield (
            made
            + "[x.toarray() for x in (a + a.T, a - CHAIN[:4, :4], CHAIN[:4, :4] - a, a @ a, a * a, p[0] * a / p[1], -a, a.multiply(p), a.power(2))]"
        )
    yield "a = matrix(p, sp.csc_matrix); a.data, a.indices, a.indptr, a * p, (a**2).toarray(), a.mean(1).A1, a.dot(p), a.nnz"
    yield "a = matrix(p); a[2, 0], a[1, 0], a[1:, ::2].toarray(), a[[2, 0]][:, [0, 3]].toarray(), a[[0, 2], [3, 0]], a + IMAGE[:4, :4]"
    yield "sp.csr_array((p, [0, 2, 1, 0], [0, 2, 3, 4]), shape=(3, 3)).toarray(), sp.csc_array(np.outer(p, p)).toarray()"
    yield "[x.toarray() for x in (CHAIN * p[0], p[1] * CHAIN, CHAIN / p[2], CHAIN.multiply(Y * p[3]))], CHAIN.dot(Y * p[0])"
    yield "a = CHAIN.copy(); b = a; a *= p[0]; a[0, 0] = p[1]; a.setdiag(p, 1); b.toarray()"
    yield "a = CHAIN.copy(); a.data[:4] = p; b = CHAIN.copy(); b.data = b.data * p[0]; (a @ b).toarray()"
    yield "a = sp.lil_array((4, 4)); a[0, 1] = 2; a[1, 1] += p[0]; a[1, 1] *= p[1]; a[2] = p; a[np.ix_([0, 3], [0, 3])] += Q * p[2]; a[-1, 0] = 5; a.tocsr() @ p"
    yield "sp.diags([p[:3], p, p[0]], [-1, 0, 2], (4, 5)).toarray(), sp.diags_array(p, offsets=1).toarray(), sp.spdiags([p, p * p], [0, 1], 4, 4).toarray()"
    yield "a = matrix(p); [x.toarray() for x in (sp.kron(a, CHAIN), sp.kron(np.eye(2), a, 'csr'), sp.kronsum(a, CHAIN), sp.triu(a), sp.tril(a, -1))]"
    yield "a = matrix(p); [x.toarray() for x in (sp.bmat([[a, None], [a.T, a]]), sp.hstack([a, a]), sp.vstack([a, CHAIN[:1, :4]]), sp.block_diag([a, CHAIN]))]"
    yield "linalg.spsolve(matrix(p), p), linalg.spsolve(CHAIN, IMAGE.T * p[0]), linalg.spsolve(matrix(p) * (1 + 1j * p[0]), p), linalg.norm(matrix(p))"
    yield "lu = linalg.splu(matrix(p, sp.csc_array)); lu.solve(p), lu.solve(p, 'T'), linalg.factorized(chain(p).tocsc())(Y)"
    yield "linalg.splu(CHAIN.tocsc()).solve(Y * p[0]), linalg.factorized(CHAIN.tocsc())(Y * p[0])"
    yield "linalg.spsolve_triangular(sp.tril(matrix(p), format='csr'), p)"
    for method in ("cg", "gmres", "bicgstab", "minres", "lgmres"):
        yield f"linalg.{method}(chain(p), Y * p[2], rtol=1e-12)"
    yield "linalg.gmres(linalg.LinearOperator((8, 8), lambda x: p[0] * x + np.roll(x, 1) / 3, dtype=float), Y, Y, M=CHAIN, rtol=1e-12)"
    yield "linalg.eigsh(chain(p), 2, v0=Y, return_eigenvectors=False)"
    yield "w, v = linalg.eigsh(chain(p), 2, sp.diags_array(1 + X * p[2]), 0, v0=Y); w, v**2"


def signal():
    yield "signal.lfilter(p, [2, p[0], 0.3], CUBE * p[1], 1), signal.lfilter(p, 1, WAVE), signal.lfilter([1], [1, -p[0] / 2], WAVE + 1j)"
    yield "signal.lfilter(p, [2, p[0]], IMAGE, zi=IMAGE[:, :3] * p[1]), signal.lfilter(p, [2, p[0]], Y[:2], zi=p[:3]), signal.lfilter_zi(p, [2, p[0]])"
    yield "signal.sosfilt(SOS, IMAGE * p[0], 0), signal.sosfilt(SOS ** [1, 1, 1, 1, 1, 1] * [p[0], 1, 1, 1, p[1], 1], WAVE, zi=signal.sosfilt_zi(SOS) * p[2])"
    for options in ("", ", padtype='even', padlen=5", ", padtype='constant'", ", padtype=None"):
        yield f"signal.filtfilt(p, [2, p[0]], np.outer(WAVE, p), 0{options}), signal.sosfiltfilt(SOS, np.outer(p, WAVE){options})"
    for mode in ("full", "same", "valid"):
        for name in ("convolve", "correlate", "fftconvolve", "oaconvolve"):
            yield f"[signal.{name}(*x, '{mode}') for x in ((WAVE * p[0], p), (p * 1j, WAVE), (IMAGE ** p[1], Q * p[2]), (np.outer(WAVE, Y), IMAGE * p[3]))]"
        for name, boundary in itertools.product(
            ("convolve2d", "correlate2d"), ("fill", "wrap", "symm")
        ):
            yield f"signal.{name}(IMAGE ** p[0], np.outer(p, p[:3]), '{mode}', '{boundary}', 0.5)"
    yield "signal.fftconvolve(IMAGE, p[None], 'same', axes=1), signal.convolve(np.outer(WAVE, Y), IMAGE * p[0], method='direct')"
    for options in (
        "5, 2",
        "7, 3, 1, p[1]",
        "6, 2, mode='mirror'",
        "5, 2, 2, mode='constant', cval=1.0",
    ):
        yield f"signal.savgol_filter(CUBE ** p[0], {options}, axis=1)"
    yield "signal.detrend(IMAGE ** p[0], 0), signal.detrend(p, type='c'), signal.hilbert(IMAGE * p[0]), signal.hilbert(p, 5)"
    yield "signal.normalize(p[:2], p), signal.tf2ss(p[:2], p), signal.tf2ss([p, p * p], p), signal.ss2tf(*signal.tf2ss(p[:2], p))"
    yield "signal.zpk2tf(p[:1], -p[1:], p[0]), signal.zpk2ss(p[:1], -p[1:], p[0]), signal.sos2tf(SOS * p[0]), signal.bilinear(p[:2], p, 3 * p[0])"
    yield "z, poles, k = signal.tf2zpk(p[:2], [1, 5 * p[2], p[3]]); z, np.sort(poles), k"
    for method in ("'zoh'", "'bilinear'", "'euler'", "'gbt', 0.3"):
        yield f"signal.cont2discrete((p[:2], p), p[0] / 9, {method}), signal.cont2discrete((Q * p[0], Q, Q, Q), 0.1, {method})"
    yield "signal.butter(3, p[0] / 4), signal.butter(2, p[0], 'high', fs=9), signal.butter(2, p[0], analog=True)"
    yield "signal.freqz(p, [2, p[0]], 8), signal.freqz(Y, 1, p, fs=10)"


def ndimage():
    modes = ("reflect", "constant", "nearest", "mirror", "wrap")
    for mode in modes:
        given = f"mode='{mode}', cval=p[3]"
        yield f"[f(IMAGE ** p[0], np.outer(p, p[:3]), origin=(1, -1), {given}) for f in (ndimage.convolve, ndimage.correlate)]"
        yield f"ndimage.convolve1d(IMAGE * p[0], WAVE * p[1], 0, {given}), ndimage.correlate1d(CUBE, p, 1, origin=-2, {given})"
        yield f"ndimage.gaussian_filter(IMAGE ** p[0], (0.8 * p[1], 0), {given}), ndimage.uniform_filter(IMAGE * p[0], (2, 3), {given}), ndimage.laplace(CUBE * p[0], {given})"
    yield "ndimage.gaussian_filter(CUBE * p[0], 1.5, (1, 2), radius=3, axes=(0, 1)), ndimage.gaussian_filter1d(WAVE * p[0], 5, order=3)"
    yield "ndimage.sobel(IMAGE * p[0], 0), ndimage.prewitt(IMAGE * p[0]), ndimage.gaussian_laplace(IMAGE * p[0], 1), ndimage.gaussian_gradient_magnitude(IMAGE ** p[0], 1)"
    yield "out = np.zeros(8); ndimage.uniform_filter1d(Y * p[0], 3, output=out); out"
    for mode in (*modes, "grid-wrap", "grid-constant"):
        points = "[np.linspace(-2.6, 11.3, 9) * p[1], np.linspace(-1.7, 9.4, 9)[::-1] * p[2]]"
        yield f"[ndimage.map_coordinates(np.kron(IMAGE, Q) ** p[0], {points}, None, n, '{mode}', p[3]) for n in range(6)]"
    yield "ndimage.shift(IMAGE * p[0], (p[1] / 3, -1.4)), ndimage.shift(Y, p[0] / 3, order=1, mode='wrap'), ndimage.zoom(IMAGE * p[0], 1.5)"
    yield "ndimage.affine_transform(IMAGE, Q * p[0] / 4, p[1], (3, 4), mode='mirror'), ndimage.spline_filter(IMAGE * p[0])"


def spatial():
    names = "euclidean sqeuclidean cityblock chebyshev cosine correlation canberra braycurtis seuclidean mahalanobis"
    for metric in (*map(repr, names.split()), "'minkowski', p=3, w=Y[:3]", "lambda u, v: u @ v"):
        yield f"x = IMAGE[:, :3] ** p[:3]; distance.pdist(x, {metric}), distance.cdist(x[:2], IMAGE[:, 3:6], {metric})"
    yield "x = IMAGE * p[0]; d = distance.cdist(x, x); d, distance.squareform(d), distance.squareform(distance.pdist(x)), spatial.distance_matrix(x, IMAGE + 1)"
    yield "distance.euclidean(p, Y[:4]), distance.cosine(p, Y[:4], w=p), distance.minkowski(p, Y[:4], 3)"
    forms = "r.as_matrix(), r.as_rotvec(), r.as_quat(True, scalar_first=True), r.as_mrp(), r.magnitude(), r.apply(p[:3]), r.inv().apply(IMAGE[:3, :3], True)"
    for made in (
        "from_rotvec(p[:3])",
        "from_rotvec(IMAGE[:3, :3] * p[:3] / 999)",
        "from_rotvec(99 * p[:3], degrees=True)",
        "from_quat(p * [1, -2, 3, -1], scalar_first=True)",
        "from_mrp(p[:3])",
        "from_euler('zyx', p[:3])",
        "from_euler('XZ', 50 * IMAGE[:3, :2] * p[:2], degrees=True)",
        "from_euler('y', p[0])",
        "from_matrix(TURNS.as_matrix() * p[0] + IMAGE[:3, :3] * p[1] / 9)",
    ):
        yield f"r = Rotation.{made}; {forms}"
    yield "r = Rotation.from_rotvec(p[:3] * [1, -2, 0.5]); [r.as_euler(x) for x in ('xyz', 'zyx', 'ZYX', 'XZY', 'zxz', 'YXY')]"
    yield "r = Rotation.from_rotvec(p[:3]); (TURNS * r)[1].as_quat(), (r * TURNS).as_quat(), (r ** p[3]).as_rotvec(), TURNS.apply(p[:3]), Rotation.concatenate([r, TURNS]).as_quat()"
    yield "spatial.KDTree(IMAGE[:, :2] ** p[0]).query(Q / 4 * p[1], 3, distance_upper_bound=0.6), spatial.cKDTree(IMAGE[:, :2]).query(p[:2], p=1)"
    yield "spatial.cKDTree(IMAGE[:, :2] * p[0] / 2, boxsize=0.6).query(Q / 9, [2])"


FAMILIES = integrate, optimize, interpolate, sparse, signal, ndimage, spatial
