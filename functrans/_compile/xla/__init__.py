"""Runs programs on XLA, through JAX. No other part of functrans imports JAX."""

import importlib.util

from functrans._core.errors import UnsupportedError

if importlib.util.find_spec("jax") is None:
    raise UnsupportedError(
        "the XLA backend needs JAX, which is not installed.",
        'Install functrans with its extra, as in pip install ".[jax]", or use another backend.',
    )
