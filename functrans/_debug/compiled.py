"""The compiled check: machine code must agree with its program, run on NumPy.

The two may round differently, and a program may magnify that without limit. So where they differ,
the program runs again with rounding noise, and the difference must be like what the noise causes.
For XLA, one more run does as it does: it flushes subnormals, and its long sums do not drift.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._core.dispatch import Aliasing
from functrans._core.source import attributed_to
from functrans._core.spec import (
    NDArray,
    Value,
    is_inexact,
)
from functrans._debug.failure import broken
from functrans._ir.program import Node, Program, Var
from functrans._ops.reductions import cumsum, total

_TRIALS = 6
_MARGIN = 100  # how many times the noise's effect a difference may be
_ULPS = 8


def _run(program: Program, arguments: Sequence[Value], step: Callable[..., None]) -> list[NDArray]:
    values = dict(zip(program.inputs, arguments, strict=True))
    with np.errstate(all="ignore"):
        for node, dying in zip(program.nodes, program.last_uses, strict=True):
            step(node, values)
            for variable in dying:
                del values[variable]
    return [np.asarray(values[x] if type(x) is Var else x) for x in program.outputs]


def _exact_step(node: Node, values: dict[Var, Value]) -> None:
    with attributed_to(node.line):
        node.run(values)


def run_exactly(program: Program, arguments: Sequence[Value]) -> list[NDArray]:
    return _run(program, arguments, _exact_step)


def _noisy_step(generator: np.random.Generator, node: Node, values: dict[Var, Value]) -> None:
    def noisy(x: Any) -> Any:
        value = values[x] if type(x) is Var else x
        if not is_inexact(value):
            return value
        noise = generator.uniform(-_ULPS, _ULPS, value.shape) * float(np.finfo(value.dtype).eps)
        return np.asarray(value * (1 + noise)).astype(value.dtype)

    rounds = node.op.aliasing is Aliasing.FRESH and any(map(is_inexact, node.results))
    (node._replace(operands=tuple(map(noisy, node.operands))) if rounds else node).run(values)


def _flushing_step(node: Node, values: dict[Var, Value]) -> None:
    def flushed(value: Any) -> Any:
        if not is_inexact(value):
            return value
        value = np.array(value)
        for part in (value.real, value.imag) if value.dtype.kind == "c" else [value]:
            part[abs(part) < np.finfo(part.dtype).tiny] *= 0
        return value

    if node.programs:
        node = node._replace(params={k: _flushing(x) for k, x in node.params.items()})
    operands = (flushed(values[x] if type(x) is Var else x) for x in node.operands)
    if node.op in (total, cumsum) and is_inexact(out := node.results[0]):
        wide = next(operands).astype(np.promote_types(out.dtype, np.longdouble))
        values[out] = node.op.kernel(wide, **node.params).astype(out.dtype)
    else:
        node._replace(operands=tuple(operands)).run(values)
    values.update({x: flushed(values[x]) for x in node.results})


class _FlushingProgram(Program):
    def run(self, *arguments: Value, instead: object = None) -> list[Value]:
        return list(_run(self, arguments, _flushing_step))


def _flushing(param: object) -> Any:
    """A parameter, with the bodies of loops and branches in it made to flush."""
    if type(param) is tuple:
        return tuple(map(_flushing, param))
    if type(param) is Program:
        return _FlushingProgram(param.inputs, param.nodes, param.outputs)
    return param


def _distance(a: NDArray, b: NDArray) -> NDArray:
    """Zero between equal elements, NaNs included, and infinite where only one is finite."""
    with np.errstate(all="ignore"):
        apart = np.nan_to_num(abs(a.astype(complex) - b), nan=np.inf, posinf=np.inf)
    least = 0 if is_inexact(a) else 1  # large integers may be one and the same complex number
    return np.where((a == b) | ((a != a) & (b != b)), 0, np.maximum(apart, least))


def compare(
    program: Program,
    arguments: Sequence[NDArray],
    outputs: Sequence[NDArray],
    backend: str,
    unchecked: Callable[..., Any],
) -> None:
    expected = run_exactly(program, arguments)
    suspects = {}
    for number, (got, want) in enumerate(zip(outputs, expected, strict=True)):
        distance = _distance(np.asarray(got), want)
        close = (
            _MARGIN * np.finfo(want.dtype).eps * abs(np.nan_to_num(want, posinf=0, neginf=0))
            if is_inexact(want)
            else 0
        )
        if np.any(distance > close):
            suspects[number] = np.where(distance > close, distance, 0)
    noisy = functools.partial(_noisy_step, np.random.default_rng(0))
    steps: list[Callable[..., None]] = [noisy] * _TRIALS
    if backend == "xla":
        steps.append(_flushing_step)
    for step in steps if suspects else ():
        try:
            trial = unchecked(_run, program, arguments, step)
        except Exception:
            continue  # the noise has tipped a guard, so this trial says nothing
        for number, distance in suspects.items():
            distance[distance <= _MARGIN * _distance(trial[number], expected[number])] = 0
    for number, distance in suspects.items():
        if distance.any():
            at = np.unravel_index(distance.argmax(), distance.shape)
            maker = next(
                (n for n in program.nodes if any(x is program.outputs[number] for x in n.results)),
                None,
            )
            raise broken(
                "compiled",
                f"at {list(map(int, at))} of output {number}, from {maker and maker.op}, "
                f"compiled code gave {outputs[number][at]}, but NumPy gives {expected[number][at]}",
                maker and maker.line,
            )
