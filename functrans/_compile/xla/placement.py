"""Moves arrays between the host and devices, and keeps several processes from blending results."""

import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding

from functrans._compile.xla.settings import scope
from functrans._core.errors import ArgumentError
from functrans._core.spec import NDArray
from functrans._graph.program import Program, Var


def spans_processes(x: Any) -> bool:
    return isinstance(x, jax.Array) and not x.is_fully_addressable


def to_host(x: Any) -> NDArray:
    with scope():
        if spans_processes(x) and not x.is_fully_replicated:
            x = multihost_utils.process_allgather(x, tiled=True)
        return np.asarray(x)


def to_device(x: Any) -> Any:
    with scope():
        return x if isinstance(x, jax.Array) else jax.device_put(np.array(x))  # which may not copy


def as_argument(x: Any) -> Any:
    if not isinstance(x, jax.Array):
        return np.array(x)  # XLA may read its input after the call, or return it as an output
    sharding = x.sharding
    if isinstance(sharding, NamedSharding) and AxisType.Explicit in sharding.mesh.axis_types:
        # Under explicit axes each op would have to name its result's sharding.
        mesh = Mesh(sharding.mesh.devices, sharding.mesh.axis_names)
        return jax.device_put(x, NamedSharding(mesh, sharding.spec))
    return x


def fingerprint(program: Program) -> bytes:
    """Equal in any two processes that hold the same program."""
    digest, numbers = hashlib.sha256(), {x: n for n, x in enumerate(program.inputs)}

    def add(*atoms: Any) -> None:
        for x in atoms:
            content = numbers.setdefault(x, len(numbers)) if type(x) is Var else x.tobytes()
            digest.update(repr((x.shape, x.dtype.str, content)).encode())

    add(*program.inputs)
    for node in program.nodes:
        held = node.programs
        params = {k: x for k, x in node.params.items() if k not in (*held, "branches", "error")}
        digest.update(repr((node.op.name, params, list(map(fingerprint, held.values())))).encode())
        add(*node.operands, *node.results)
    add(*program.outputs)
    return digest.digest()


def require_agreement(program_digest: bytes, arguments: Sequence[Any]) -> None:
    """XLA takes it on trust that all processes run one program on the same replicated values."""
    replicated = hashlib.sha256()
    for x in arguments:
        if not spans_processes(x) or x.is_fully_replicated:
            replicated.update(np.asarray(x).tobytes())
    ours = np.frombuffer(program_digest + replicated.digest(), np.uint8).reshape(2, -1)
    everyones = multihost_utils.process_allgather(ours)
    for part, what in enumerate(("graphs, or the constants in them,", "replicated arguments")):
        if (everyones[:, part] != ours[part]).any():
            raise ArgumentError(
                f"the processes disagree: their {what} are not the same.",
                "Run the same code on the same values in each, and shard whatever should differ.",
            )
