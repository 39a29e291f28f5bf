"""Moves arrays between the host and devices, and keeps several processes from blending results."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType, Mesh, NamedSharding

from functrans._compile.xla.settings import scope
from functrans._core.errors import ArgumentError, UnsupportedError
from functrans._core.snapshot import without_repeats
from functrans._core.spec import NDArray
from functrans._ir.program import Program, Var


def spans_processes(x: object) -> bool:
    return isinstance(x, jax.Array) and not x.is_fully_addressable


def lies_in_host_memory(arrays: Sequence[Any]) -> bool:
    """Whether every ``jax.Array`` among them is whole, on one and the same CPU device."""
    devices = _devices_of(arrays)
    return len(devices) == 1 and devices.pop().platform == "cpu"


def _devices_of(arrays: Sequence[object]) -> set[jax.Device]:
    return {device for x in arrays if isinstance(x, jax.Array) for device in x.sharding.device_set}


def to_host(x: Any) -> NDArray:
    with scope():
        if spans_processes(x) and not x.is_fully_replicated:
            x = multihost_utils.process_allgather(x, tiled=True)
        return np.asarray(x)


def to_device(x: object, device: jax.Device | None = None) -> Any:
    if isinstance(x, jax.Array):
        return x
    with scope():
        return jax.device_put(np.array(x), device)  # which may not copy


def as_argument(x: object) -> Any:
    if not isinstance(x, jax.Array):
        return np.array(x)  # XLA may read its input after the call, or return it as an output
    # Under explicit axes each op would have to name its result's sharding.
    return _on_mesh(x, _automatic(mesh)) if (mesh := _explicit_mesh(x)) else x


def as_results(outputs: Sequence[object], arguments: Sequence[object]) -> list[Any]:
    """On a device, and with the axis types that the caller's own JAX code expects."""
    meshes = {_automatic(mesh): mesh for x in arguments if (mesh := _explicit_mesh(x))}
    chosen = _devices_of([x for x in arguments if isinstance(x, jax.Array) and x.committed])
    device = chosen.pop() if len(chosen) == 1 else None
    with scope():
        return [
            _on_mesh(x, mesh) if (mesh := meshes.get(_mesh_of(x))) else to_device(x, device)
            for x in outputs
        ]


def _mesh_of(x: object) -> Any:
    return getattr(x.sharding, "mesh", None) if isinstance(x, jax.Array) else None


def _explicit_mesh(x: object) -> Any:
    return mesh if (mesh := _mesh_of(x)) and AxisType.Explicit in mesh.axis_types else None


def _automatic(mesh: Mesh) -> Mesh:
    return Mesh(mesh.devices, mesh.axis_names)


def _on_mesh(x: Any, mesh: Mesh) -> Any:
    return jax.device_put(x, NamedSharding(mesh, x.sharding.spec))


def fingerprint(program: Program) -> bytes:
    """Equal in any two processes that hold the same program."""
    digest, numbers = hashlib.sha256(), {x: n for n, x in enumerate(program.inputs)}

    def add(*atoms: Any) -> None:
        for x in atoms:
            number = numbers.setdefault(x, len(numbers)) if type(x) is Var else None
            held = np.empty(0) if type(x) is Var else without_repeats(np.asarray(x))
            digest.update(repr((x.shape, x.dtype.str, number, held.shape)).encode())
            digest.update(held.tobytes())

    add(*program.inputs)
    for node in program.nodes:
        held = node.programs
        params = {k: x for k, x in node.params.items() if k not in (*held, "branches", "error")}
        # An object's address differs between processes. What opaque code gives is checked later.
        digest.update(re.sub(r" at 0x\w+", "", repr((node.op.name, params))).encode())
        digest.update(b"".join(map(fingerprint, held.values())))
        add(*node.operands, *node.results)
    add(*program.outputs)
    return digest.digest()


def _digest(*parts: bytes) -> NDArray:
    return np.frombuffer(hashlib.sha256(b"".join(parts)).digest(), np.uint8)


def _disagreement(what: str) -> ArgumentError:
    return ArgumentError(
        f"the processes disagree: their {what} are not the same.",
        "Run the same code on the same values in each, and shard whatever should differ.",
    )


def _holders(x: Any) -> dict[str, list[Any]]:
    """For each distinct piece of a sharded array, the devices that hold it."""
    holders: dict[str, list[Any]] = {}
    for device, index in x.sharding.devices_indices_map(x.shape).items():
        holders.setdefault(repr(index), []).append(device)
    return dict(sorted(holders.items()))


def _require_equal_replicas(x: Any) -> None:
    """An array that is split along one mesh axis may still be repeated along another."""
    pieces = [key for key, on in _holders(x).items() if len({d.process_index for d in on}) > 1]
    if not pieces:
        return
    shards = {repr(shard.index): shard.data for shard in x.addressable_shards}
    ours = np.zeros((len(pieces), 32), np.uint8)  # zeros for a piece that is held elsewhere
    for row, key in enumerate(pieces):
        if key in shards:
            ours[row] = _digest(np.asarray(shards[key]).tobytes())
    everyones = multihost_utils.process_allgather(ours)
    if (everyones.any(axis=2) & (everyones != everyones.max(axis=0)).any(axis=2)).any():
        raise _disagreement("replicated arguments")


def require_agreement(
    program_digest: bytes, arguments: Sequence[Any], what: str = "replicated arguments"
) -> None:
    """XLA takes it on trust that all processes run one program on the same replicated values."""
    layouts, replicated, split = [], list[Any](), list[Any]()
    for x in arguments:
        if spans_processes(x):
            if len({d.process_index for d in x.sharding.device_set}) < jax.process_count():
                raise UnsupportedError(
                    "an array lies on the devices of only some of the processes.",
                    "Build the mesh from all of jax.devices().",
                )
            layouts.append({key: [d.id for d in on] for key, on in _holders(x).items()})
        else:
            layouts.append({})
        (split if spans_processes(x) and not x.is_fully_replicated else replicated).append(x)
    parts = {
        "graphs, or the constants in them,": _digest(program_digest),
        "shardings": _digest(repr(layouts).encode()),
        what: _digest(*(_digest(np.asarray(x).tobytes()).tobytes() for x in replicated)),
    }
    # One exchange of a fixed size comes first, since any other could hang if they disagree.
    everyones = multihost_utils.process_allgather(np.stack(list(parts.values())))
    for row, (name, ours) in enumerate(parts.items()):
        if (everyones[:, row] != ours).any():
            raise _disagreement(name)
    for x in split:
        _require_equal_replicas(x)
