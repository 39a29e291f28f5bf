"""Signal processing: filters with and without feedback, a spectrum, and a running median."""

import jax
import jax.numpy as jnp
import numba
import numpy as np
from jax import lax
from numba import prange
from numpy.lib.stride_tricks import sliding_window_view

from .kernel import Kernel, parallel, serial

SEGMENT, HOP, WIDTH = 256, 128, 9


def fir_filter(channels, taps):
    return np.array([np.convolve(channel, taps, mode="valid") for channel in channels])


@parallel
def fir_filter_numba(channels, taps):
    length, block = channels.shape[1] - len(taps) + 1, 1024
    filtered = np.empty((len(channels), length))
    for c in prange(len(channels)):
        for start in range(0, length, block):  # which stays in the cache for all of the taps
            out = filtered[c, start : start + block]
            for i in range(len(out)):
                out[i] = 0.0
            for k in range(len(taps)):
                tap, shifted = taps[len(taps) - 1 - k], channels[c, start + k :]
                for i in range(len(out)):
                    out[i] += tap * shifted[i]
    return filtered


def fir_filter_jax(channels, taps):
    return jax.vmap(lambda channel: jnp.convolve(channel, taps, mode="valid"))(channels)


def fir_inputs(rng, channels, length, taps):
    return rng.normal(size=(channels, length)), rng.normal(size=taps) / taps


def biquad_cascade(x, sections):
    y = x.copy()
    for b0, b1, b2, a1, a2 in sections:
        first = second = 0.0
        for n in range(len(y)):
            sample = y[n]
            y[n] = b0 * sample + first
            first = b1 * sample - a1 * y[n] + second
            second = b2 * sample - a2 * y[n]
    return y


@serial
def biquad_cascade_numba(x, sections):
    # With the sections innermost, the processor overlaps their chains of dependent operations.
    y, state = np.empty_like(x), np.zeros((len(sections), 2))
    for n in range(len(x)):
        sample = x[n]
        for s in range(len(sections)):
            out = sections[s, 0] * sample + state[s, 0]
            state[s, 0] = sections[s, 1] * sample - sections[s, 3] * out + state[s, 1]
            state[s, 1] = sections[s, 2] * sample - sections[s, 4] * out
            sample = out
        y[n] = sample
    return y


def biquad_cascade_jax(x, sections):
    def section(x, coefficients):
        b0, b1, b2, a1, a2 = coefficients

        def step(state, sample):
            out = b0 * sample + state[0]
            return (b1 * sample - a1 * out + state[1], b2 * sample - a2 * out), out

        return lax.scan(step, (0.0, 0.0), x)[1], None

    return lax.scan(section, x, sections)[0]


def biquad_inputs(rng, length):
    radius, angle = rng.uniform(0.5, 0.9, 4), rng.uniform(0.3, 2.8, 4)  # of the poles
    feedback = np.stack([-2 * radius * np.cos(angle), radius**2], axis=1)
    return rng.normal(size=length), np.hstack([rng.uniform(0.2, 0.6, (4, 3)), feedback])


def welch_spectrum(x, window):
    segments = sliding_window_view(x, SEGMENT)[::HOP]
    segments = (segments - segments.mean(axis=1, keepdims=True)) * window
    return np.mean(np.abs(np.fft.rfft(segments, axis=1)) ** 2, axis=0)


@parallel
def windowed_segments(x, window):
    segments = np.empty(((len(x) - SEGMENT) // HOP + 1, SEGMENT))
    for s in prange(len(segments)):
        segment = x[s * HOP : s * HOP + SEGMENT]
        mean = segment.sum() / SEGMENT
        for i in range(SEGMENT):
            segments[s, i] = (segment[i] - mean) * window[i]
    return segments


@serial
def welch_spectrum_numba(x, window):
    segments = windowed_segments(x, window)
    with numba.objmode(spectra="complex128[:, ::1]"):  # Numba has no FFT of its own
        spectra = np.fft.rfft(segments, axis=1)
    power = np.zeros(spectra.shape[1])
    for s in range(len(spectra)):
        for k in range(len(power)):
            power[k] += spectra[s, k].real ** 2 + spectra[s, k].imag ** 2
    return power / len(spectra)


def welch_spectrum_jax(x, window):
    halves = x.reshape(-1, HOP)
    segments = jnp.hstack([halves[:-1], halves[1:]])
    spectra = jnp.fft.rfft((segments - segments.mean(axis=1, keepdims=True)) * window)
    return jnp.mean(spectra.real**2 + spectra.imag**2, axis=0)


def welch_inputs(rng, hops):
    return rng.normal(size=hops * HOP), np.hanning(SEGMENT)


def running_median(x):
    return np.sort(sliding_window_view(x, WIDTH), axis=1)[:, WIDTH // 2]


@parallel
def running_median_numba(x):
    medians, block = np.empty(len(x) - WIDTH + 1), 256
    for b in prange((len(medians) + block - 1) // block):
        # An odd-even sorting network has no branches, so it sorts a block of windows at once.
        out = medians[b * block : (b + 1) * block]
        ranks = np.empty((WIDTH, len(out)))
        for k in range(WIDTH):
            shifted = x[b * block + k :]
            for i in range(len(out)):
                ranks[k, i] = shifted[i]
        for sweep in range(WIDTH):
            for k in range(sweep % 2, WIDTH - 1, 2):
                low, high = ranks[k], ranks[k + 1]
                for i in range(len(out)):
                    low[i], high[i] = min(low[i], high[i]), max(low[i], high[i])
        for i in range(len(out)):
            out[i] = ranks[WIDTH // 2, i]
    return medians


@jax.custom_jvp
def running_median_jax(x):
    # The same network, which fuses into one loop. XLA's sort is many times slower.
    ranks = [x[k : len(x) - WIDTH + 1 + k] for k in range(WIDTH)]
    for sweep in range(WIDTH):
        for k in range(sweep % 2, WIDTH - 1, 2):
            low, high = ranks[k : k + 2]
            ranks[k : k + 2] = jnp.minimum(low, high), jnp.maximum(low, high)
    return ranks[WIDTH // 2]


@running_median_jax.defjvp
def running_median_jvp(primals, tangents):
    # Finding where each median came from is far cheaper than differentiating the network.
    (x,), (tangent,) = primals, tangents
    medians = running_median_jax(x)
    places = starts = jnp.arange(len(medians))
    for k in range(1, WIDTH):
        places = jnp.where(x[k : k + len(medians)] == medians, starts + k, places)
    return medians, tangent[places]


def noise(rng, length):
    return (rng.normal(size=length),)


KERNELS = [
    Kernel(
        fir_filter,
        fir_filter_numba,
        fir_filter_jax,
        fir_inputs,
        (32, 300_000, 31),
        (3, 1200, 7),
        (0, 1),
    ),
    Kernel(
        biquad_cascade,
        biquad_cascade_numba,
        biquad_cascade_jax,
        biquad_inputs,
        (60_000,),
        (200,),
        (0, 1),
    ),
    Kernel(
        welch_spectrum,
        welch_spectrum_numba,
        welch_spectrum_jax,
        welch_inputs,
        (28_000,),
        (6,),
        (0,),
    ),
    Kernel(
        running_median, running_median_numba, running_median_jax, noise, (2_000_000,), (300,), (0,)
    ),
]
