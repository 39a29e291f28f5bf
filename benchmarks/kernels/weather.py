"""Updates of a weather model's fields, which are indexed by longitude, latitude and level."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from numba import prange

from .kernel import Kernel, parallel, serial

HEATING = 2490.0  # kelvins for each unit of vapour that condenses
NEWTON_STEPS = 3


def horizontal_diffusion(field, coefficient):
    """Diffusion of the fourth order, without the fluxes that would sharpen a gradient."""
    around = field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2]
    laplacian = 4 * field[1:-1, 1:-1] - around
    east = laplacian[1:, 1:-1] - laplacian[:-1, 1:-1]
    east = np.where(east * (field[2:-1, 2:-2] - field[1:-2, 2:-2]) > 0, 0, east)
    north = laplacian[1:-1, 1:] - laplacian[1:-1, :-1]
    north = np.where(north * (field[2:-2, 2:-1] - field[2:-2, 1:-2]) > 0, 0, north)
    return field[2:-2, 2:-2] - coefficient * (east[1:] - east[:-1] + north[:, 1:] - north[:, :-1])


@serial
def limited(flux, rise):
    return 0.0 if flux * rise > 0 else flux


@parallel
def horizontal_diffusion_numba(field, coefficient):
    out = np.empty_like(coefficient)
    for i in prange(out.shape[0]):
        # Each point works out its five Laplacians, which is cheaper than storing the field of them.
        a, b, c, d, e = field[i], field[i + 1], field[i + 2], field[i + 3], field[i + 4]
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                s, m, n = j + 1, j + 2, j + 3
                here = 4 * c[m, k] - (d[m, k] + b[m, k] + c[n, k] + c[s, k])
                west = 4 * b[m, k] - (c[m, k] + a[m, k] + b[n, k] + b[s, k])
                east = 4 * d[m, k] - (e[m, k] + c[m, k] + d[n, k] + d[s, k])
                south = 4 * c[s, k] - (d[s, k] + b[s, k] + c[m, k] + c[j, k])
                north = 4 * c[n, k] - (d[n, k] + b[n, k] + c[j + 4, k] + c[m, k])
                out[i, j, k] = c[m, k] - coefficient[i, j, k] * (
                    limited(east - here, d[m, k] - c[m, k])
                    - limited(here - west, c[m, k] - b[m, k])
                    + limited(north - here, c[n, k] - c[m, k])
                    - limited(here - south, c[m, k] - c[s, k])
                )
    return out


def horizontal_diffusion_jax(field, coefficient):
    around = field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2]
    laplacian = 4 * field[1:-1, 1:-1] - around
    east = laplacian[1:, 1:-1] - laplacian[:-1, 1:-1]
    east = jnp.where(east * (field[2:-1, 2:-2] - field[1:-2, 2:-2]) > 0, 0, east)
    north = laplacian[1:-1, 1:] - laplacian[1:-1, :-1]
    north = jnp.where(north * (field[2:-2, 2:-1] - field[2:-2, 1:-2]) > 0, 0, north)
    return field[2:-2, 2:-2] - coefficient * (east[1:] - east[:-1] + north[:, 1:] - north[:, :-1])


def horizontal_inputs(rng, n, levels):
    return rng.normal(size=(n + 4, n + 4, levels)), rng.uniform(0.01, 0.03, (n, n, levels))


def vertical_diffusion(field, mixing):
    """An implicit step, by Thomas's algorithm in each column. `mixing` lies between the levels."""
    levels = field.shape[2]
    ratio, out = np.empty_like(field), np.empty_like(field)
    pivot = 1 + mixing[:, :, 0] + mixing[:, :, 1]
    ratio[:, :, 0] = mixing[:, :, 1] / pivot
    out[:, :, 0] = field[:, :, 0] / pivot
    for k in range(1, levels):
        below, above = mixing[:, :, k], mixing[:, :, k + 1]
        pivot = 1 + below + above - below * ratio[:, :, k - 1]
        ratio[:, :, k] = above / pivot
        out[:, :, k] = (field[:, :, k] + below * out[:, :, k - 1]) / pivot
    for k in range(levels - 2, -1, -1):
        out[:, :, k] += ratio[:, :, k] * out[:, :, k + 1]
    return out


@parallel
def vertical_diffusion_numba(field, mixing):
    out, levels = np.empty_like(field), field.shape[2]
    for i in prange(field.shape[0]):
        ratio = np.empty(levels)
        for j in range(field.shape[1]):
            last_ratio = last = 0.0
            for k in range(levels):
                below, above = mixing[i, j, k], mixing[i, j, k + 1]
                pivot = 1 + below + above - below * last_ratio
                last_ratio, last = above / pivot, (field[i, j, k] + below * last) / pivot
                ratio[k], out[i, j, k] = last_ratio, last
            for k in range(levels - 2, -1, -1):
                last = out[i, j, k] + ratio[k] * last
                out[i, j, k] = last
    return out


def vertical_diffusion_jax(field, mixing):
    def up(last, level):
        value, below, above = level
        pivot = 1 + below + above - below * last[0]
        return ((above / pivot, (value + below * last[1]) / pivot),) * 2

    def down(last, level):
        return (level[1] + level[0] * last,) * 2

    field, mixing = jnp.moveaxis(field, 2, 0), jnp.moveaxis(mixing, 2, 0)
    zero = jnp.zeros_like(field[0])
    eliminated = lax.scan(up, (zero, zero), (field, mixing[:-1], mixing[1:]))[1]
    return jnp.moveaxis(lax.scan(down, zero, eliminated, reverse=True)[1], 0, 2)


def vertical_inputs(rng, n, levels):
    return rng.normal(size=(n, n, levels)), rng.uniform(0.1, 2, (n, n, levels + 1))


def saturation_adjustment(temperature, vapour, pressure):
    """The temperature once the vapour above saturation has condensed."""
    condensed = np.zeros_like(vapour)
    for _ in range(NEWTON_STEPS):
        warmed = temperature + HEATING * condensed
        saturated = 380 / pressure * np.exp(17.27 * (warmed - 273.15) / (warmed - 35.85))
        slope = saturated * 4098 / (warmed - 35.85) ** 2
        condensed += (vapour - condensed - saturated) / (1 + HEATING * slope)
        condensed = np.maximum(condensed, 0)
    return temperature + HEATING * condensed


@parallel
def saturation_adjustment_numba(temperature, vapour, pressure):
    out = np.empty_like(temperature)
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            for k in range(out.shape[2]):
                condensed, scale = 0.0, 380 / pressure[k]
                for _ in range(NEWTON_STEPS):
                    warmed = temperature[i, j, k] + HEATING * condensed
                    inverse = 1 / (warmed - 35.85)
                    saturated = scale * np.exp(17.27 * (warmed - 273.15) * inverse)
                    slope = saturated * 4098 * inverse**2
                    condensed += (vapour[i, j, k] - condensed - saturated) / (1 + HEATING * slope)
                    condensed = max(condensed, 0.0)
                out[i, j, k] = temperature[i, j, k] + HEATING * condensed
    return out


def saturation_adjustment_jax(temperature, vapour, pressure):
    condensed = jnp.zeros_like(vapour)
    for _ in range(NEWTON_STEPS):
        warmed = temperature + HEATING * condensed
        saturated = 380 / pressure * jnp.exp(17.27 * (warmed - 273.15) / (warmed - 35.85))
        slope = saturated * 4098 / (warmed - 35.85) ** 2
        condensed += (vapour - condensed - saturated) / (1 + HEATING * slope)
        condensed = jnp.maximum(condensed, 0)
    return temperature + HEATING * condensed


def moist_air(rng, n, levels):
    temperature = np.linspace(295, 260, levels) + rng.normal(size=(n, n, levels))
    return temperature, rng.uniform(0, 0.02, temperature.shape), np.linspace(1e5, 4e4, levels)


KERNELS = [
    Kernel(
        horizontal_diffusion,
        horizontal_diffusion_numba,
        horizontal_diffusion_jax,
        horizontal_inputs,
        (240, 64),
        (8, 6),
        (0, 1),
    ),
    Kernel(
        vertical_diffusion,
        vertical_diffusion_numba,
        vertical_diffusion_jax,
        vertical_inputs,
        (180, 60),
        (5, 60),
        (0, 1),
    ),
    Kernel(
        saturation_adjustment,
        saturation_adjustment_numba,
        saturation_adjustment_jax,
        moist_air,
        (170, 60),
        (6, 8),
        (0, 1),
    ),
]
