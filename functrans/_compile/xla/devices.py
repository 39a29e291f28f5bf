"""Runs one op, or one compiled function, whose operands include a ``jax.Array``.

XLA flushes subnormal numbers to zero, and cannot be told not to. So unless the user has asked for
XLA, arrays that lie in the host's memory anyway go to NumPy or to native code.
"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from functrans._compile.executable import Executable, call, with_entry
from functrans._compile.xla import settings
from functrans._compile.xla.placement import as_results, lies_in_host_memory, to_device, to_host
from functrans._core.dispatch import Aliasing, Op, Params
from functrans._core.errors import UnsupportedError
from functrans._core.spec import (
    Results,
    Value,
    Values,
    spec_of,
)
from functrans._ir.passes import hashable_params
from functrans._ops.control import check
from functrans._ops.shapes import copy
from functrans._transforms.devices import DeviceTensor
from functrans._transforms.proxy import trace_program

__all__ = ["lies_in_host_memory", "run_op", "to_device", "to_host"]

_MAX_CACHED = 1024
_single_ops: dict[Any, Executable] = {}


def _executable_of(op: Op, operands: Sequence[Value], params: Params) -> Executable:
    global _single_ops
    key = op, *map(spec_of, operands), *hashable_params(params)
    if (found := _single_ops.get(key)) is None:

        def apply(first: Value, *rest: Value) -> Sequence[Value]:
            out = op(copy(first), *rest, **params)  # a program may not consume its input
            return cast(Values, out) if op.multiple else [out]

        found = Executable(trace_program(apply, *operands), "xla")
        _single_ops = with_entry(_single_ops, key, found, _MAX_CACHED)
    return found


def _run_on_host(op: Op, values: list[Value], params: Params) -> Sequence[Value]:
    if op.aliasing is Aliasing.CONSUME:
        values[0] = np.array(values[0])  # a jax.Array is immutable
    out = op.kernel(*values, **params)
    return out if op.multiple else [out]


def run_op(op: Op, operands: Sequence[Value], params: Params) -> Results:
    if settings.is_forked():
        raise UnsupportedError(
            "a jax.Array was used in a forked process, where JAX would hang.",
            'Start processes with the "spawn" method, or pass NumPy arrays.',
        )
    arrays = [x.array if type(x) is DeviceTensor else x for x in operands]
    if op is check:
        return op(*map(to_host, arrays), **params)
    is_local = lies_in_host_memory(arrays)
    if op is call:
        results = params["executable"].run_on_device(arrays, to_host, prefers_xla=not is_local)
    elif is_local:
        results = _run_on_host(op, list(map(to_host, arrays)), params)
    else:
        results = _executable_of(op, operands, params).run_on_device(arrays, to_host)
    outputs = list(map(DeviceTensor, as_results(results, arrays)))
    return tuple(outputs) if op.multiple else outputs[0]
