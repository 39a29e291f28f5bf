"""Proves that a program is affine in its inputs, from its ops alone.

A test at sample points would pass a function that bends only elsewhere. Here each variable is
constant, affine in the inputs, or the result of some op that may bend. An op that the table does
not list is taken to bend, so a gap in the table is a refusal and never a wrong answer.
"""

import sys
from collections.abc import Container, Sequence
from typing import TypeAlias

import numpy as np

from functrans._core.errors import FuncTransError
from functrans._core.spec import is_inexact
from functrans._ir.program import Node, Program, Var
from functrans._ops.control import check
from functrans._ops.pointwise import UFUNC_OPS

# False for a constant, True for what is affine, or else the first node that may bend it.
Dependence: TypeAlias = bool | Node

_IN_ALL = """add subtract negative positive conjugate real imag complex astype where deg2rad radians
    rad2deg degrees copy reshape transpose broadcast_to concatenate stack slice take put add_at sum
    cumsum fft ifft rfft irfft read_window put_window add_window within""".split()  # noqa: SIM905
_IN_EITHER = ["multiply", "scale", "scale_either", "matmul", "convolve"]
# For each op, the groups of operands in which it is affine while the others are constant. Like a
# backend's table of rules it goes by name, since the ops of SciPy load later, if at all.
_AFFINE_IN: dict[str, Sequence[Container[int]]] = {
    **dict.fromkeys(_IN_ALL, (range(sys.maxsize),)),
    **dict.fromkeys(_IN_EITHER, ({0}, {1})),
    **dict.fromkeys(["divide", "divide_or_zero", "ldexp", "tie_means", "iterative_solve"], ({0},)),
    **dict.fromkeys(["solve", "solve_triangular", "solve_banded", "sparse_solve"], ({1},)),
    "solve_discrete_lyapunov": ({1},),
    **dict.fromkeys(["solve_sylvester", "lfilter"], ({2},)),
}
# These give one answer for all finite inputs.
_TESTS_OF_FINITENESS = {UFUNC_OPS[test] for test in (np.isfinite, np.isinf, np.isnan)}


class _Bent(Exception):
    """A guard on an input: the program is right for only some of its values."""


def first_bend(program: Program) -> Node | None:
    """An op through which the outputs may be other than affine in the inputs, if there is one."""
    try:
        found = _joined(_spread(program, [True] * len(program.inputs)))
    except _Bent as bent:
        found = bent.args[0]
    return found if isinstance(found, Node) else None


def _joined(parts: Sequence[Dependence]) -> Dependence:
    return next((x for x in parts if isinstance(x, Node)), any(parts))


def _spread(program: Program, inputs: Sequence[Dependence]) -> list[Dependence]:
    known = dict(zip(program.inputs, inputs, strict=True))
    for node in program.nodes:
        operands = [type(x) is Var and known.get(x, False) for x in node.operands]
        if any(operands):
            known.update(zip(node.results, _through(node, operands), strict=True))
    return [type(x) is Var and known.get(x, False) for x in program.outputs]


def _through(node: Node, operands: list[Dependence]) -> list[Dependence]:
    if "executable" in node.params:
        return _spread(node.params["executable"].program, operands)
    if "body" in node.params:
        return _through_body(node, operands)
    if "branches" in node.params and not operands[0]:
        arms = (_spread(branch, operands) for branch in node.params["branches"])
        return list(map(_joined, zip(*arms, strict=True)))
    found = _joined(operands)
    if found is True and node.op in _TESTS_OF_FINITENESS:
        return [False]
    if node.op is check and isinstance(node.params["error"](), FuncTransError):
        raise _Bent(found)
    return [node if found is True and not _is_affine(node, operands) else found] * len(node.results)


def _is_affine(node: Node, operands: Sequence[Dependence]) -> bool:
    """Only what is inexact is ever affine, so a varying index or mask has been noticed before."""
    if not all(map(is_inexact, node.results)):
        return False
    varying = [position for position, x in enumerate(operands) if x]
    return any(all(p in group for p in varying) for group in _AFFINE_IN.get(node.op.name, ()))


def _through_body(node: Node, operands: list[Dependence]) -> list[Dependence]:
    """A checkpoint, or a loop, whose carry is followed until nothing more comes to vary."""
    walk, test = node.params.get("walk"), node.params.get("test")
    is_counted = test is None and "bound" in node.params
    carried = walk.carried if walk else len(node.results) * (is_counted or test is not None)
    first = walk.constants if walk else len(operands) - carried
    while True:
        found = _spread(node.params["body"], operands)
        before = operands[first : first + carried]
        carry = list(map(_joined, zip(before, found, strict=False)))
        if all(x is y for x, y in zip(carry, before, strict=True)):
            break
        operands = [*operands[:first], *carry, *operands[first + carried :]]
    steps = _spread(test, operands)[0] if test else is_counted and operands[0]
    return [steps] * len(node.results) if steps else [*carry, *found[carried:]]
