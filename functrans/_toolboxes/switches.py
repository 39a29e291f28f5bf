"""Finds out which way the switches in a function stand, and how near the nearest is to flipping.

A switch is an op that is piecewise constant, as ``t < lockdown`` is. Where one flips, the function
may jump. If that place moves with a parameter, an integral of the function gains a term.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from functrans._array.array import Array, detached, result
from functrans._array.operands import value_of
from functrans._core.dispatch import Level, Op, Params
from functrans._core.spec import NDArray, Value, Values
from functrans._ir.program import Node, Program, Var
from functrans._ops.ordering import search
from functrans._ops.pointwise import UFUNC_OPS, astype
from functrans._ops.reductions import argmax, argmin
from functrans._regions.flow_of_data import Positions
from functrans._special.threading import HOLDERS, Threading, operands_of
from functrans._toolboxes.covering import Function, constant
from functrans._transforms.derivatives import DerivativeLevel
from functrans._transforms.rehearsal import without_trace
from functrans._transforms.tape import GradLevel, GradTensor

# From an op's operands, how it stands and a level which is zero where that changes.
Reader = Callable[..., tuple[NDArray, NDArray | float]]


def _by_sign(a: NDArray, b: NDArray | float = 0.0) -> tuple[NDArray, NDArray]:
    return a > b, a - b


def _by_whole_part(x: NDArray) -> tuple[NDArray, NDArray]:
    return np.floor(x), x - np.rint(x)


def _by_interval(edges: NDArray, x: NDArray) -> tuple[NDArray, NDArray]:
    above = np.searchsorted(edges, x)
    gaps = [x - edges[np.clip(n, 0, len(edges) - 1)] for n in (above - 1, above)]
    return above, np.where(abs(gaps[0]) < abs(gaps[1]), *gaps)


def _readers(names: str, reader: Reader) -> dict[Op, Reader]:
    return {UFUNC_OPS[getattr(np, name)]: reader for name in names.split()}


_JUMPS: dict[Op, Reader] = {
    **_readers("less less_equal greater greater_equal sign signbit", _by_sign),
    **_readers("heaviside", lambda x, _: _by_sign(x)),
    **_readers("copysign", lambda _, x: _by_sign(x)),
    **_readers("floor ceil trunc", _by_whole_part),
    **_readers("rint", lambda x: _by_whole_part(x + 0.5)),
    **_readers("remainder fmod floor_divide", lambda a, b: _by_whole_part(a / b)),
    astype: _by_whole_part,
    search: _by_interval,
    argmax: lambda x: (np.argmax(x, -1), np.inf),
    argmin: lambda x: (np.argmin(x, -1), np.inf),
}
# A kink is a jump in the first derivative, so it matters to the second.
_JUMPS_AND_KINKS = _JUMPS | _readers("absolute fabs maximum minimum fmax fmin", _by_sign)


class Standing(NamedTuple):
    signature: int  # it changes when any switch flips
    level: float  # the one that is nearest to zero
    has_switches: bool


@dataclass(frozen=True)
class _Reading(Threading):
    """Its state is a signature and a level."""

    has_kinks: bool

    def concerns(self, node: Node, varying: Positions) -> bool:
        is_real = bool(varying) and all(x.dtype.kind != "c" for x in node.operands)
        is_listed = node.op in (_JUMPS_AND_KINKS if self.has_kinks else _JUMPS)
        return (
            is_real and is_listed and (node.op is not astype or node.params["dtype"].kind in "iu")
        )

    def visit(
        self,
        program: Program,
        node: Node,
        varying: Positions,
        values: dict[Var, Value],
        state: Values,
    ) -> Values:
        state = self.read(node.op, operands_of(node, values), state)
        node.run(values)
        return state

    def read(self, op: Op, operands: Values, state: Values) -> Values:
        signature, nearest = map(Array, state)
        with np.errstate(all="ignore"):
            stands, levels = (np.ravel(x) for x in _JUMPS_AND_KINKS[op](*map(Array, operands)))
            weights = np.random.default_rng(0).integers(1, 2**20, stands.size)
            marks = np.sum(np.where(np.isfinite(stands), stands, 0).astype(np.int64) * weights)
            levels = np.append(levels, nearest)
            sizes = np.where(detached(levels) == 0, np.inf, abs(detached(levels)))
            return [value_of(signature * 1_000_003 + marks), value_of(levels[np.argmin(sizes)])]


class _Probe:
    """It hears of the ops that a level's own values meet, as a derivative's watch does."""

    def __init__(self, has_kinks: bool) -> None:
        self._reading = _Reading(has_kinks)
        self.state: Values = [np.array(0), np.array(np.inf)]
        self.has_switches = False

    def attach(self, level: DerivativeLevel) -> None:
        level.watch, level.watched = self, _JUMPS_AND_KINKS.keys() | HOLDERS

    def hear_draw(self, generator: object) -> None:
        pass

    def hear(self, level: Level, op: Op, operands: Values, params: Params) -> None:
        node, values = Node(op, tuple(operands), params, (), None), [*map(level.unwrap, operands)]
        varying = frozenset(j for j, x in enumerate(operands) if level.owns(x))
        if op in HOLDERS and self._reading.enters(node, varying):
            self.state = self._reading.apply(node, varying, values, self.state)[-2:]
        elif self._reading.concerns(node, varying):
            self.state = self._reading.read(op, values, self.state)
        else:
            return
        self.has_switches = True


def standing(function: Function, order: int, *point: NDArray | float) -> Standing:
    """Of the switches that depend on the function's arguments. Its effects do not happen."""
    probe = _Probe(has_kinks=order > 1)
    with without_trace(), GradLevel("grad") as level, np.errstate(all="ignore"):
        probe.attach(level)
        constant(function)(*(result(GradTensor(level, value_of(x))) for x in point))
    signature, nearest = map(result, probe.state)
    return Standing(signature, nearest, probe.has_switches)
