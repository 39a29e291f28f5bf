"""Classic algorithms in NumPy's natural in-place style, written against plain NumPy."""

import cmath
import math

import numpy as np


def lu(a):
    """With partial pivoting, packed as LAPACK packs it."""
    a = np.array(a, dtype=float)
    for k in range(len(a) - 1):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


def cholesky(a):
    n = len(a)
    lower = np.zeros((n, n))
    for j in range(n):
        lower[j, j] = math.sqrt(a[j, j] - lower[j, :j] @ lower[j, :j])
        for i in range(j + 1, n):
            lower[i, j] = (a[i, j] - lower[i, :j] @ lower[j, :j]) / lower[j, j]
    return lower


def gram_schmidt(a):
    q, r = a.copy(), np.zeros((a.shape[1], a.shape[1]))
    for j, column in enumerate(q.T):
        r[j, j] = np.linalg.norm(column)
        column /= r[j, j]
        r[j, j + 1 :] = column @ q[:, j + 1 :]
        q[:, j + 1 :] -= column[:, None] * r[j, j + 1 :]
    return q, r


def solve_tridiagonal(below, diagonal, above, right):
    """The Thomas algorithm, which overwrites ``diagonal`` and ``right``."""
    for i in range(1, len(right)):
        weight = below[i - 1] / diagonal[i - 1]
        diagonal[i] -= weight * above[i - 1]
        right[i] -= weight * right[i - 1]
    x = np.empty(len(right))
    x[-1] = right[-1] / diagonal[-1]
    for i in reversed(range(len(right) - 1)):
        x[i] = (right[i] - above[i] * x[i + 1]) / diagonal[i]
    return x


def radix2_fft(signal):
    n = len(signal)
    bits = n.bit_length() - 1
    out = np.zeros(n, complex)
    out[[int(f"{i:0{bits}b}"[::-1], 2) for i in range(n)]] = signal
    for stage in range(bits):
        half = 2**stage
        even, odd = out.reshape(-1, 2, half).transpose(1, 0, 2)
        odd *= [cmath.exp(-1j * math.pi * k / half) for k in range(half)]
        even += odd
        odd *= -2
        odd += even
    return out


def diffuse(u, rate):
    """Two steps of a seven-point stencil, with a double buffer."""
    u, new = u.copy(), np.zeros(u.shape)
    for _ in range(2):
        new[...] = u
        core = new[1:-1, 1:-1, 1:-1]
        for axis in range(3):
            moved = np.moveaxis(u, axis, 0)[:, 1:-1, 1:-1]
            core += rate * np.moveaxis(moved[2:] - 2 * moved[1:-1] + moved[:-2], 0, axis)
        u, new = new, u
    return u


def n_body_step(position, velocity, mass, dt=0.1, cutoff=1.0):
    """It updates ``position`` and ``velocity``, and returns the potential energy."""
    apart = position[None, :] - position[:, None]
    squared = np.sum(apart**2, axis=-1)
    near = (squared > 0) & (squared < cutoff**2)
    inverse = np.zeros(squared.shape)
    inverse[near] = squared[near] ** -0.5
    velocity += dt * np.einsum("ij,j,ijk->ik", inverse**3, mass, apart)
    position += dt * velocity
    velocity[position > 1.4] *= -1
    return -0.5 * mass @ inverse @ mass, position, velocity


def convolve(image, kernel):
    """The part of a 2-d convolution that has the image's size."""
    rows, columns = image.shape
    padded = np.zeros((rows + 2, columns + 2))
    padded[1:-1, 1:-1] = image
    out = np.zeros_like(image)
    for (i, j), weight in zip(np.ndindex(3, 3), kernel[::-1, ::-1].flat, strict=True):
        out += weight * padded[i : i + rows, j : j + columns]
    return out
