"""The settings under which XLA computes what NumPy does. None outlasts a call of ours."""

import contextlib
import functools
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

# By default XLA rewrites expressions as if they were of real numbers, and fuses multiply and add.
_EXACT = {"xla_disable_hlo_passes": "algsimp"}
_EXACT_ON_CPU = {
    "xla_backend_optimization_level": 0,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_enable_fast_math": False,  # whatever XLA_FLAGS says
    "xla_cpu_enable_fast_min_max": False,
}

_process = os.getpid()


def is_forked() -> bool:
    """JAX's threads do not survive a fork, and a call that needs them hangs."""
    return os.getpid() != _process


@contextlib.contextmanager
def scope() -> Iterator[None]:
    """Each of these is local to the thread, so the user's configuration is never changed."""
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision("highest"),
        jax.transfer_guard("allow"),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
        jax.no_tracing(False),
        jax.core.eval_context(),  # or inside a jax.jit our calls would join its trace
        contextlib.nullcontext() if jax.sharding.get_abstract_mesh().empty else jax.set_mesh(None),
    ):
        yield


@functools.cache
def _options() -> dict[str, Any]:
    options = _EXACT | (_EXACT_ON_CPU if jax.default_backend() == "cpu" else {})
    # XLA ignores the name of a pass that it does not know, so make sure that they took effect.
    canary = jax.jit(lambda x, y: ((x + 1e16) - 1e16, x * x - y * y), compiler_options=options)
    with scope():
        if any(np.any(part) for part in canary(np.array([0.1, 0.3]), np.array([0.1, 0.3]))):
            message = f"XLA in JAX {jax.__version__} rounds some expressions differently from NumPy"
            warnings.warn(message, RuntimeWarning, stacklevel=2)
    return options


def compiled(function: Callable[..., object]) -> Callable[..., Any]:
    """It must be called inside ``scope``."""
    return jax.jit(function, compiler_options=_options())
