"""Rewrites that keep a program's results, errors and ownership as they were."""

from collections.abc import Collection, Hashable
from typing import Any

from functrans._core import hooks
from functrans._core.dispatch import Aliasing, Tensor
from functrans._graph.program import Node, Program, Var, memory_owners
from functrans._ops.rules import ruled
from functrans._ops.shapes import broadcast_op, copy

_CONSUME = Aliasing.CONSUME


def without_dead_code(program: Program) -> Program:
    """Drop the nodes that no output needs, unless they can raise."""
    needed = {x for x in program.outputs if type(x) is Var}
    kept = []
    for node in reversed(program.nodes):
        if not needed.isdisjoint(node.results) or node.raises:
            needed.update(node.variables)
            kept.append(node)
    return Program(program.inputs, kept[::-1], program.outputs)


def _identity(x: Any) -> Hashable:
    if type(x) is Var:
        return x
    return id(x) if x.shape or isinstance(x, Tensor) else (x.dtype, x.tobytes())


def _hashable(param: Any) -> Hashable:
    if type(param) is tuple and slice in map(type, param):
        return tuple([(x.start, x.stop, x.step) if type(x) is slice else x for x in param])
    return param  # type: ignore[no-any-return]


def hashable_params(params: dict[str, Any]) -> tuple[Hashable, ...]:
    return tuple(map(_hashable, params.values())) if params else ()


def renamed(operands: Any, names: dict[Var, Any]) -> tuple[Any, ...]:
    return tuple([names.get(x, x) if type(x) is Var else x for x in operands])


def _with_names(node: Node, names: dict[Var, Any]) -> Node:
    for x in node.operands:
        if type(x) is Var and x in names:
            return Node(node.op, renamed(node.operands, names), *node[2:])
    return node


def without_common_subexpressions(program: Program) -> Program:
    """Compute each common subexpression once. What is later consumed stays apart."""
    owners = memory_owners(program.nodes)
    consumed = [n.operands[0] for n in program.nodes if n.op.aliasing is _CONSUME]
    private = {*consumed, *(owners.get(x, x) for x in consumed)}
    earlier: dict[Hashable, Node] = {}
    names: dict[Var, Any] = {}
    nodes = []
    for node in program.nodes:
        node = _with_names(node, names)
        if private.isdisjoint(node.results) and node.op.aliasing is not _CONSUME:
            key = node.op, *map(_identity, node.operands), *hashable_params(node.params)
            if (twin := earlier.setdefault(key, node)) is not node:
                names.update(zip(node.results, twin.results, strict=True))
                continue
        nodes.append(node)
    return Program(program.inputs, nodes, list(renamed(program.outputs, names)))


def without_needless_copies(program: Program, donated: Collection[Var] = ()) -> Program:
    """Reuse a value's memory instead of copying it, where the copy is the last use of any of it."""
    owners = memory_owners(program.nodes)
    last_use: dict[Any, int] = {}
    for time, operands in enumerate([*(node.operands for node in program.nodes), program.outputs]):
        for x in operands:
            if type(x) is Var and type(owner := owners.get(x, x)) is Var:
                last_use[owner] = time
    reusable = {x for x in donated if x.shape}  # values that are the whole of memory that is ours
    names: dict[Var, Any] = {}
    nodes = []
    for time, node in enumerate(program.nodes):
        source = node.operands[0] if node.operands and type(node.operands[0]) is Var else None
        for result in node.results:
            if result.shape and (
                not node.is_view or (source in reusable and _is_rearrangement(node))
            ):
                reusable.add(result)
        if node.op is copy and source in reusable and last_use[owners.get(source, source)] == time:
            names[node.results[0]] = names.get(source, source)
        else:
            nodes.append(_with_names(node, names))
    return Program(program.inputs, nodes, list(renamed(program.outputs, names)))


def _is_rearrangement(node: Node) -> bool:
    """Whether a view shows each element of its operand exactly once."""
    return node.op is not broadcast_op and sorted(node.results[0].shape) == sorted(
        node.operands[0].shape
    )


def without_rules(program: Program) -> Program:
    """Drop custom derivatives, from a program that will not be differentiated any further."""
    nodes = []
    for node in program.nodes:
        if node.op is ruled:
            pairs = zip(node.operands, node.results, strict=False)
            nodes += [Node(copy, (x,), {}, (result,), node.line) for x, result in pairs]
        else:
            nodes.append(node)
    return Program(program.inputs, nodes, program.outputs)


def optimise(program: Program, donated: Collection[Var] = ()) -> Program:
    """The same results from less work. It may then consume the inputs that are ``donated``."""
    program = without_dead_code(without_common_subexpressions(without_rules(program)))
    program = without_needless_copies(program, donated)
    if not donated and hooks.watchers and (checker := hooks.checker.get()):
        checker.verify(program)
    return program
