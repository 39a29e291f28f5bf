"""Runs one op, or one compiled function, whose operands include a ``jax.Array``."""

from collections.abc import Sequence
from typing import Any

from functrans._compile.executable import Executable, call, with_entry
from functrans._compile.xla import settings
from functrans._compile.xla.placement import as_results, to_device, to_host
from functrans._core.dispatch import Op
from functrans._core.errors import UnsupportedError
from functrans._core.spec import Value, spec_of
from functrans._graph.passes import hashable_params
from functrans._graph.proxy import capture
from functrans._ops.control import check
from functrans._ops.shapes import copy
from functrans._transforms.devices import DeviceTensor

__all__ = ["run_op", "to_device", "to_host"]

_MAX_CACHED = 1024
_single_ops: dict[Any, Executable] = {}


def _executable_of(op: Op, operands: Sequence[Value], params: dict[str, Any]) -> Executable:
    global _single_ops
    key = op, *map(spec_of, operands), *hashable_params(params)
    if (found := _single_ops.get(key)) is None:

        def apply(first: Value, *rest: Value) -> Sequence[Value]:
            out = op(copy(first), *rest, **params)  # a program may not consume its input
            return out if op.multiple else [out]

        found = Executable(capture(apply, *operands), "xla")
        _single_ops = with_entry(_single_ops, key, found, _MAX_CACHED)
    return found


def run_op(op: Op, operands: Sequence[Value], params: dict[str, Any]) -> Value:
    if settings.is_forked():
        raise UnsupportedError(
            "a jax.Array was used in a forked process, where JAX would hang.",
            'Start processes with the "spawn" method, or pass NumPy arrays.',
        )
    arrays = [x.array if type(x) is DeviceTensor else x for x in operands]
    if op is check:
        return op(*map(to_host, arrays), **params)
    executable = params["executable"] if op is call else _executable_of(op, operands, params)
    results = as_results(executable.run_on_device(arrays, to_host), arrays)
    outputs = list(map(DeviceTensor, results))
    return tuple(outputs) if op.multiple else outputs[0]
