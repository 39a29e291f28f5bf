"""A program as XLA executables, with NumPy's kernels in between where needed."""

import collections
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from functrans._compile.xla import placement, settings
from functrans._compile.xla.lowering import ASK_NUMPY, FIRST_CHECK, Tracing, unlowered
from functrans._core.dispatch import Aliasing
from functrans._core.snapshot import SMALL_BYTES, without_repeats
from functrans._core.spec import (
    NDArray,
    Value,
    describe,
)
from functrans._ir.program import Node, Program, Var

_SEGMENT_LENGTH = 1000  # ops; on much longer ones, XLA's time to compile stops being linear


class _Segment:
    def __init__(self, nodes: Sequence[Node], dying: Sequence[Sequence[Var]]) -> None:
        made = [x for node in nodes for x in node.results]
        used, own = dict.fromkeys(x for node in nodes for x in node.variables), {*made}
        self._inputs = [x for x in used if x not in own]
        dead = {x for group in dying for x in group}
        self._outputs = [x for x in made if x not in dead]
        constants = {id(x): x for node in nodes for x in node.operands if type(x) is not Var}
        # As arguments, large constants take no time to compile.
        self._constants = {
            key: x
            for key, x in constants.items()
            if x.shape and without_repeats(np.asarray(x)).nbytes > SMALL_BYTES
        }
        self._nodes, self._checks = nodes, list[Node]()

    @functools.cached_property
    def _function(self) -> Any:
        """Made at the first run, so that a forked process never calls into XLA."""
        return settings.compiled(self._trace)

    def _trace(self, *arguments: object) -> tuple[Any, list[Any]]:
        values: dict[Any, Any] = dict(
            zip([*self._inputs, *self._constants], arguments, strict=True)
        )
        tracing = Tracing(self._checks, exact=True)
        tracing.run(self._nodes, values)
        return tracing.status, [values[x] for x in self._outputs]

    def run(self, values: dict[Var, Any]) -> bool:
        """Whether it succeeded."""
        status, outputs = self._function(
            *(values[x] for x in self._inputs), *self._constants.values()
        )
        if (code := int(status)) >= FIRST_CHECK:
            raise self._checks[code - FIRST_CHECK].params["error"]()
        values.update(zip(self._outputs, outputs, strict=True))
        return code != ASK_NUMPY


def _run_on_host(node: Node, values: dict[Var, Any]) -> None:
    local: dict[Var, Value] = {x: placement.to_host(values[x]) for x in node.variables}
    if node.op.aliasing is Aliasing.CONSUME:
        local[node.consumed] = np.array(local[node.consumed], order="C")
    with np.errstate(all="ignore"):
        node.run(local)
    values.update({x: np.asarray(local[x]) for x in node.results})


class XlaProgram:
    def __init__(self, program: Program) -> None:
        self._program, self._digest = program, b""
        self._parts: list[tuple[_Segment | Node, list[Var]]] = []
        steps = zip(program.nodes, program.last_uses, strict=True)
        for on_host, run in itertools.groupby(steps, lambda step: unlowered(step[0]) is not None):
            while chunk := list(itertools.islice(run, 1 if on_host else _SEGMENT_LENGTH)):
                nodes, dying = zip(*chunk, strict=True)
                part = nodes[0] if on_host else _Segment(nodes, dying)
                self._parts.append((part, [x for group in dying for x in group]))

    def run_on_device(self, arguments: Sequence[object]) -> list[Any] | None:
        """The outputs, wherever they were made, or None to have NumPy run the program."""
        with settings.scope():
            if is_shared := any(map(placement.spans_processes, arguments)):
                self._digest = self._digest or placement.fingerprint(self._program)
                placement.require_agreement(self._digest, arguments)
            values = dict(
                zip(self._program.inputs, map(placement.as_argument, arguments), strict=True)
            )
            for part, dying in self._parts:
                if not isinstance(part, _Segment):
                    _run_on_host(part, values)
                    if is_shared:  # no fingerprint can see into opaque code
                        made = [values[x] for x in part.results]
                        placement.require_agreement(b"", made, "results of NumPy kernels")
                elif not part.run(values):
                    return None
                for variable in dying:
                    values.pop(variable, None)
        return [values[x] if type(x) is Var else x for x in self._program.outputs]

    def run(self, arguments: Sequence[NDArray]) -> Sequence[NDArray] | None:
        outputs = None if settings.is_forked() else self.run_on_device(arguments)
        if outputs is None:
            return None
        return [np.array(placement.to_host(x), order="C") for x in outputs]

    def explain(self) -> list[str]:
        left = [unlowered(part) for part, _ in self._parts if not isinstance(part, _Segment)]
        counts = collections.Counter(
            f"{node.op}({', '.join(map(describe, node.operands))}) at {node.line}"
            for node in left
            if node
        )
        return [
            f"XLA executables: {len(self._parts) - len(left)}",
            f"NumPy kernels: {len(left)}",
            *(f"  {count} x {place}" for place, count in counts.items()),
        ]
