"""Adaptive Gauss-Kronrod quadrature over the unit interval.

The mesh is found first, on constants. A derivative then sums over that mesh again.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from functrans._array.array import detached
from functrans._core.spec import NDArray
from functrans._toolboxes.covering import Function, constant, looped, muted, open_ended
from functrans._toolboxes.staged.jumps import Path, jump_terms

_EPS = float(np.finfo(float).eps)
_PANELS_OF_NOTHING = 16  # An integrand of zero says nothing of the mesh that its derivative needs.


def _kronrod_rule(count: int) -> tuple[NDArray, NDArray]:
    """The nodes on the unit interval, and a row of weights for the whole rule and for Gauss's."""
    gauss, gauss_weights = legendre.leggauss(count)
    # The new nodes are the roots of the polynomial that, times Legendre's, is orthogonal to all of
    # lower degree.
    points, weights = legendre.leggauss(2 * count + 2)
    basis = legendre.legvander(points, count + 1)
    moments = basis[:, : count + 1].T * (weights * basis[:, count]) @ basis
    added = legendre.legroots([*np.linalg.solve(moments[:, :-1], -moments[:, -1]), 1])
    nodes = np.concatenate([gauss, added])
    whole = np.linalg.solve(legendre.legvander(nodes, 2 * count).T, 2 * np.eye(2 * count + 1)[0])
    return (nodes + 1) / 2, np.stack([whole, np.pad(gauss_weights, (0, count + 1))]) / 2


_NODES, _WEIGHTS = _kronrod_rule(10)


class Integral(NamedTuple):
    value: NDArray
    error: float
    panels: int
    has_converged: bool


def _panel(f: Function, like: NDArray, low: float, width: float) -> tuple[NDArray, float]:
    """An integral and its error, estimated as QUADPACK does."""
    values = np.zeros_like(like, shape=(len(_NODES), like.size))
    for n in range(looped(len(_NODES))):
        values[n] = f(low + width * _NODES[n])
    mean, rough = _WEIGHTS @ values
    spread, gap = np.max(_WEIGHTS[0] @ abs(values - mean)), np.max(abs(mean - rough))
    ratio = np.minimum(200 * gap / np.where(spread > 0, spread, 1), 1)
    error = np.maximum(
        spread * ratio * np.sqrt(ratio), 10 * _EPS * np.max(_WEIGHTS[0] @ abs(values))
    )
    return width * mean, width * error


def _warped(f: Function, is_warped: bool) -> Function:
    """A change of variable that is flat at both ends, and so tames a singularity there."""

    def integrand(u: float) -> NDArray:
        point, stretch = (u * u * (3 - 2 * u), 6 * u * (1 - u)) if is_warped else (u, np.float64(1))
        return f(point) * stretch

    return integrand


def adaptive(
    f: Function,
    like: NDArray,
    epsabs: float,
    epsrel: float,
    room: int,
    order: int,
    has_switches: bool,
) -> Integral:
    """``f`` gives vectors like ``like``. There are at most ``room`` panels."""
    lows, widths, errors = np.zeros(room), np.zeros(room), np.zeros(room)
    parts = np.zeros_like(like, shape=(room, like.size))
    total, error = np.zeros_like(like), np.float64(0)
    count, current, pending, is_warped, is_open = 1, 0, 1, np.False_, open_ended(np.True_)
    widths[0] = 1.0
    while is_open:
        part, estimate = _panel(
            _warped(constant(f), is_warped), like, lows[current], widths[current]
        )
        total, error = total + (part - parts[current]), error + (estimate - errors[current])
        parts[current], errors[current], pending = part, estimate, pending - 1
        is_wanting = error > max(epsabs, max(epsrel, 50 * _EPS) * np.max(abs(total)))
        is_wanting |= (order > 0) & (error == 0) & (count < _PANELS_OF_NOTHING)
        if pending:
            current = count - 1
        elif not is_wanting or count == room:
            is_open = np.False_
        elif not is_warped:
            pending, is_warped = 1, np.True_
        else:
            current = np.argmax(errors) if error > 0 else np.argmax(widths)
            widths[current] = widths[count] = widths[current] / 2
            lows[count], count, pending = lows[current] + widths[current], count + 1, 2
    total, error = detached(total), detached(error)
    has_converged = error <= max(epsabs, max(epsrel, 50 * _EPS) * np.max(abs(total)))
    if order:
        again = _over_mesh(
            _warped(muted(f), is_warped), like, lows, widths, min(count, room), order * has_switches
        )
        total = total + (again - detached(again))
    return Integral(total, error, count, has_converged)


def _over_mesh(
    f: Function, like: NDArray, lows: NDArray, widths: NDArray, count: int, jump_order: int
) -> NDArray:
    total = np.zeros_like(like)
    for panel in range(count):
        low, width = lows[panel], widths[panel]
        for n in range(looped(len(_NODES))):
            total = total + width * _WEIGHTS[0, n] * f(low + width * _NODES[n])
        if jump_order:
            total = total + jump_terms(lambda u, _: f(u), jump_order, _across(low, width, like))
    return total


def _across(low: float, width: float, like: NDArray) -> Path:
    """It keeps clear of the ends of the whole interval, where the integrand may be infinite."""
    return lambda fraction: (np.clip(low + fraction * width, 1e-6, 1 - 1e-6), np.zeros_like(like))
