"""Prints the coefficients in ``functrans/_compile/native/coefficients.py``.

Each set is a weighted least-squares fit at Chebyshev points, which is close to the minimax fit.
"""

import mpmath as mp

POINTS = 120


def fit(sample, low, high, terms):
    """``sample(x)`` gives the polynomial's variable, its wanted value, and the error's weight."""
    angles = (mp.pi * (n + 0.5) / POINTS for n in range(POINTS))
    rows = [sample(low + (high - low) * (1 + mp.cos(angle)) / 2) for angle in angles]
    powers = mp.matrix([[weight * x**n for n in range(terms)] for x, _, weight in rows])
    wanted = mp.matrix([weight * y for _, y, weight in rows])
    found = mp.lu_solve(powers.T * powers, powers.T * wanted)
    return [float(c) for c in found], float(mp.norm(powers * found - wanted, mp.inf))


def erf_exponent(floor):
    """``erfc(x)`` is ``exp(-x - x * p(x))``. The floor keeps ``p`` near where erf rounds to 1."""
    return lambda x: (x, -mp.log(mp.erfc(x)) / x - 1, max(x * mp.erfc(x) / mp.erf(x), floor))


def erfc_factor(t):
    """``erfc(x)`` is ``exp(-x**2) * (1 + p(t)) / (1 + 2 x)``, for ``t = x / (x + 4) - 1/2``."""
    x = 4 * (t + 0.5) / (0.5 - t)
    return t, (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1, 1


if __name__ == "__main__":
    mp.mp.dps = 120
    for name, *problem in [
        ("erf, float32", erf_exponent(1e-7), 0, 4, 9),
        ("erf, float64", erf_exponent(1e-16), 0, 6, 24),
        ("erfc, float32", erfc_factor, -0.5, 11 / 15 - 0.5, 11),
        ("erfc, float64", erfc_factor, -0.5, 28 / 32 - 0.5, 23),
    ]:
        coefficients, error = fit(*problem)
        print(f"{name}, to {error:.1e}: {coefficients}")
