"""``scipy.special``: its ufuncs, called as SciPy's own and as ours, and its other functions."""

import numpy as np
import scipy.special  # noqa: F401

from op_table import Sample, complexes, floats, given, integers, number, scalar

ANYWHERE, POSITIVE, UNIT = (-2, 2), (0.4, 3), (0.1, 0.9)

# Those that are smooth in every operand, by the operands' domains.
SMOOTH = {
    (ANYWHERE,): "erf erfc erfi dawsn ndtr expit log_expit expm1 exprel i0 i1 j0 j1 softplus",
    ((-1, 8),): "erfcx",
    ((-6, 3),): "log_ndtr rgamma",
    (POSITIVE,): "gamma gammaln loggamma digamma entr log1p cbrt exp1 expi y0 y1 k0 k1 k0e k1e",
    ((-3, -0.2),): "i0e i1e",
    ((-1.8, -1.2),): "gamma gammaln gammasgn psi",
    (UNIT,): "erfinv erfcinv ndtri logit",
    ((-3, 0.8),): "ellipk ellipe",
    (POSITIVE, POSITIVE): "beta betaln poch rel_entr kl_div gammainc gammaincc",
    (POSITIVE, UNIT): "gammaincinv gammainccinv",
    ((2, 6), UNIT): "stdtrit",
    (ANYWHERE, POSITIVE): "xlogy xlog1py",
    (POSITIVE, ANYWHERE): "huber pseudo_huber boxcox boxcox1p stdtr",
    ((3, 5), POSITIVE): "binom",
}
# Those that are differentiable by the last operand alone.
BY_LAST = "jv yv iv kv ive kve yn kn zeta polygamma"
HOLOMORPHIC = "erf erfc erfcx erfi wofz dawsn ndtr log_ndtr expm1 log1p exp1 expi"
# Slopes that are ops of their own, with a plain formula that is good at an ordinary point.
SLOPES = {
    "dawsn(t)": "1 - 2 * x * sc.dawsn(x)",
    "log_ndtr(t)": "np.exp(-x * x / 2) / (2 * np.pi) ** 0.5 / sc.ndtr(x)",
    "psi(t)": "sc.polygamma(1, x)",
    "betaln(t, 0.01)": "sc.psi(x) - sc.psi(x + 0.01)",
    "boxcox(np.e, t)": "(np.exp(x) - sc.exprel(x)) / x",
    "pseudo_huber(1, t)": "x / np.hypot(1, x)",
    "xlogy(2, t)": "2 / x",
    "kl_div(t, 2)": "np.log(x / 2)",
    **{f"{kind}v(1.5, t)": f"sc.{kind}vp(1.5, x)" for kind in "jyik"},
    "ive(1.5, t)": "sc.ivp(1.5, x) * np.exp(-x) - sc.ive(1.5, x)",
    "kve(1.5, t)": "sc.kvp(1.5, x) * np.exp(x) + sc.kve(1.5, x)",
    "gammainc(2, t)": "x * np.exp(-x)",
    "betainc(2, 2, t)": "6 * x * (1 - x)",
    "stdtr(1, t)": "1 / (np.pi * (1 + x * x))",
}


def samples():
    yield from ufuncs()
    yield from reductions()
    yield from counting()


def ufuncs():
    for domains, names in SMOOTH.items():
        operands = ", ".join("xy"[: len(domains)])
        pairs = list(zip([(2, 3), (3,)], domains, strict=False))
        double = [floats(*shape, within=domain) for shape, domain in pairs]
        single = [floats(*shape, within=domain, dtype="f4", layout="F") for shape, domain in pairs]
        for name in names.split():
            yield Sample(f"scipy.special.{name}({operands})", *double, grows=name == "erf")
            module = "scipy" if name == "softplus" else "oscipy"  # only ufuncs route themselves
            yield Sample(f"{module}.special.{name}({operands})", *single, brief=True)
    orders = integers(2, 1, within=(2, 4))
    for name in BY_LAST.split():
        yield Sample(f"scipy.special.{name}(x, y)", orders, floats(3, within=POSITIVE), grows=False)
    shapes = floats(2, 1, within=POSITIVE), floats(within=POSITIVE)
    for name in "betainc", "betaincc", "betaincinv":
        yield Sample(f"scipy.special.{name}(x, y, z)", *shapes, floats(3, within=UNIT))
    for name in HOLOMORPHIC.split():
        code = f"scipy.special.{name}(x)"
        yield Sample(code, complexes(3, within=(0.2, 1.2)), brief=name not in ("erfcx", "wofz"))
    for call in "gamma(x)", "loggamma(x)", "xlogy(x, x)", "jv(0.5, x)", "kve(1.5, x)":
        yield Sample(f"scipy.special.{call}", complexes(3, within=POSITIVE), brief=True)
    for x in integers(3), integers(3, dtype="i1"), floats(0, 2), floats(), scalar(), number():
        yield Sample("oscipy.special.erf(x)", x, brief=True)
    yield Sample("scipy.special.jv(0.5, x)", floats(3, within=POSITIVE, dtype="f4"), brief=True)
    yield Sample("scipy.special.expit([x, 2 * x])", scalar(), brief=True)
    # No `where=`: with it, SciPy 1.17 gives wrong results itself, and can crash.
    yield Sample("oscipy.special.expit(x, out=y)", floats(3), floats(3), brief=True)
    yield Sample("oscipy.special.zeta(x)", floats(3, within=(2, 4)), smooth=False, brief=True)
    yield Sample("oscipy.special.zeta(2.5, x)", floats(3, within=POSITIVE), brief=True)
    yield Sample("scipy.special.polygamma(0, x)", scalar(floats(within=POSITIVE)))
    yield Sample("scipy.special.gammaln(x)", complexes(2), raises=TypeError)
    # The derivative ops are reached only by differentiating.
    for name, slope in {
        "erfcx": "2 * x * oscipy.special.erfcx(x) - 2 / np.pi**0.5",
        "exprel": "(np.exp(x) - oscipy.special.exprel(x)) / x",
        "ellipe": "(oscipy.special.ellipe(x) - oscipy.special.ellipk(x)) / (2 * x)",
        "ellipk": "(oscipy.special.ellipe(x) / (1 - x) - oscipy.special.ellipk(x)) / (2 * x)",
    }.items():
        code = f"ft.grad(lambda t: scipy.special.{name}(t).sum())(x)"
        yield Sample(code, floats(3, within=(0.3, 0.7)), reference=slope, grows=False)
    for call, slope in SLOPES.items():
        code = f"ft.grad(lambda t: scipy.special.{call}.sum())(x)"
        reference = slope.replace("sc.", "oscipy.special.")
        yield Sample(code, floats(3, within=(0.3, 0.7)), reference=reference, grows=False)
    for call, slope in {
        "gammainc(t, x)": "-np.exp(-x) * (np.log(x) + np.euler_gamma) - oscipy.special.exp1(x)",
        "betainc(t, 1, x)": "x * np.log(x)",
        "stdtr(t, 0 * x)": "0 * x",
    }.items():
        code = f"ft.grad(lambda t: scipy.special.{call}.sum())(np.ones(3))"
        yield Sample(code, floats(3, within=(0.3, 0.7)), reference=slope, grows=False)


def reductions():
    for name in "logsumexp", "softmax", "log_softmax":
        yield Sample(f"scipy.special.{name}(x, axis=-1)", floats(2, 3))
        code = f"scipy.special.{name}(x)"
        for x in floats(2, 3, dtype="f4"), integers(3), complexes(3), scalar():
            yield Sample(code, x, brief=True)
        yield Sample(f"scipy.special.{name}(x, 1)", floats(2, 3, 2, layout="F"), brief=True)
        yield Sample(f"scipy.special.{name}(x, (0, 2))", floats(2, 3, 2), brief=True)
        yield Sample(f"scipy.special.{name}(x, 2)", floats(2, 3), raises=np.exceptions.AxisError)
        extremes = given([[-np.inf, -np.inf], [1000, 1000], [np.inf, 0], [-np.inf, 1], [np.nan, 0]])
        yield Sample(f"scipy.special.{name}(x, 1)", extremes, smooth=False)
    logsumexp = "scipy.special.logsumexp"
    yield Sample(f"{logsumexp}(x)", given([1.0, 1.0, 0.5]))
    yield Sample(f"{logsumexp}(x, 0, y, keepdims=True)", floats(2, 3), floats(3, within=POSITIVE))
    signed = f"{logsumexp}(x, 1, y, return_sign=True)"
    yield Sample(signed, floats(2, 3), given([-9.0, 0.1, 0.0]), grows=False)
    yield Sample(f"{logsumexp}(x, b=-1, return_sign=True)", floats(3, dtype="f4"), brief=True)
    yield Sample(f"{logsumexp}(x, return_sign=True)", complexes(3), brief=True)
    yield Sample(f"{logsumexp}(x, b=[0, 1])", given([np.inf, 2.0]), smooth=False, brief=True)
    yield Sample(f"{logsumexp}([x, y], axis=0)", floats(3), floats(3), brief=True)
    yield Sample(f"{logsumexp}(x, axis=1)", floats(2, 0), smooth=False, brief=True)


def counting():
    for call in "_riemann_zeta(x)", "_zeta(2.5, x)":  # which SciPy's own `zeta` chooses between
        code = f"oscipy.special._ufuncs.{call}"
        yield Sample(code, floats(3, within=(2, 4)), smooth=False, brief=True)
    yield Sample("x * len(x.tobytes())", integers(2), decides=True, brief=True)
    yield Sample("scipy.special.multigammaln(x, 3)", floats(2, 3, within=(1.5, 4)))
    yield Sample("scipy.special.multigammaln(x, 2)", floats(2, within=(1, 4), dtype="f4"))
    yield Sample("scipy.special.multigammaln(x, 3)", given([2.0, 1.0]), raises=ValueError)
    yield Sample("scipy.special.factorial(x)", floats(2, 3))
    for x in integers(4), floats(3, dtype="f4"), floats(), scalar(floats(within=POSITIVE)):
        yield Sample("scipy.special.factorial(x)", x, brief=True)
    yield Sample("scipy.special.comb(x, y)", floats(2, 3, within=(1, 5)), floats(3, within=(-1, 3)))
    counts = integers(4, 1, within=(-1, 3)), integers(4, within=(-1, 3))
    yield Sample("scipy.special.comb(x, y)", *counts, brief=True)
    yield Sample("scipy.special.comb(x, y, repetition=True)", *counts, brief=True)
    yield Sample("scipy.special.comb(x, 2)", scalar(floats(within=(3, 5))), brief=True)
