"""Whether the examples of a batch would take different paths through a program.

If they would not, each op is applied to the whole batch at once. If they would, the program is
better run for one example after another, by a ``scan`` that carries nothing.
"""

from collections.abc import Sequence

from functrans._core import hooks
from functrans._core.dispatch import Op, Params
from functrans._core.spec import Flags, Values
from functrans._ir.program import Node, Program, Var
from functrans._ops.windows import PADDED

_FEW_OPS = 32


def can_run_both(branches: Sequence[Program]) -> bool:
    """Whether it is harmless, and cheap, for every example to run both arms of a branch."""
    nodes = [node for branch in branches for node in branch.nodes]
    return len(nodes) <= _FEW_OPS and not any(
        x.raises or x.op.bends or x.op.has_effects or x.op in PADDED for x in nodes
    )


def _spread(program: Program, flags: Flags) -> list[bool] | None:
    """Which outputs are batches, if the flagged inputs are. None, if the examples diverge."""
    batches = {x for x, flag in zip(program.inputs, flags, strict=True) if flag}
    for node in program.nodes:
        if not batches.isdisjoint(node.variables):
            found = _through(node, [type(x) is Var and x in batches for x in node.operands])
            if found is None:
                return None
            batches.update(x for x, flag in zip(node.results, found, strict=True) if flag)
    return [type(x) is Var and x in batches for x in program.outputs]


def _through(node: Node, flags: list[bool]) -> list[bool] | None:
    everything = [True] * len(node.results)
    if "branches" in node.params:
        if flags[0]:
            return everything if can_run_both(node.params["branches"]) else None
        if_false, if_true = (_spread(x, flags) for x in node.params["branches"])
        return None if if_false is None or if_true is None else list(map(max, if_false, if_true))
    if "body" in node.params:
        return _through_body(node, flags)
    has_moving_window = node.op in PADDED and any(
        flag and not x.shape for flag, x in zip(flags, node.operands, strict=True)
    )
    return None if has_moving_window else everything


def _through_body(node: Node, flags: list[bool]) -> list[bool] | None:
    body, walk, test = (node.params.get(name) for name in ("body", "walk", "test"))
    assert body is not None
    is_counted = test is None and "bound" in node.params
    if is_counted and flags[0]:
        return None
    carried = walk.carried if walk else len(node.results) * (is_counted or test is not None)
    first = walk.constants if walk else len(flags) - carried
    while (found := _spread(body, flags)) is not None:
        carry = list(map(max, flags[first : first + carried], found))
        if carry == flags[first : first + carried]:
            is_even = test is None or _spread(test, flags) == [False]
            return [*carry, *found[carried:]] if is_even else None
        flags = [*flags[:first], *carry, *flags[first + carried :]]
    return None


def diverges(program: Program, flags: Flags) -> bool:
    return _spread(program, flags) is None


def _diverges_at(op: Op, operands: Values, params: Params, flags: Flags) -> bool:
    results = op.infer(*operands, **params) if op.multiple else ()
    variables = tuple(Var(x.shape, x.dtype) for x in results)
    return _through(Node(op, tuple(operands), params, variables, None), list(flags)) is None


hooks.diverges = _diverges_at
