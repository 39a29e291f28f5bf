"""Rewrites that keep a program's results, errors and ownership as they were."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import cast

from functrans._core import hooks
from functrans._core.dispatch import Aliasing, Params, Tensor
from functrans._core.sizes import for_any_size
from functrans._core.spec import filled
from functrans._ir.pipeline import run_passes
from functrans._ir.program import Atom, Node, Program, Var, memory_owners
from functrans._ops.rules import ruled
from functrans._ops.shapes import broadcast_op, copy
from functrans._ops.unknown import unknown_slope
from functrans._ops.windows import blank

_CONSUME = Aliasing.CONSUME


def without_dead_code(program: Program) -> Program:
    """Drop the nodes that no output needs, unless they can raise."""
    needed = {x for x in program.outputs if type(x) is Var}
    kept = []
    for node in reversed(program.nodes):
        if not needed.isdisjoint(node.results) or node.raises:
            needed.update(node.variables)
            kept.append(node)
    return program.with_nodes(kept[::-1])


def needed_for(nodes: Sequence[Node], wanted: Iterable[Var | None]) -> set[Var | None]:
    """Some variables, and all that they are computed from."""
    needed = set(wanted)
    for node in reversed(nodes):
        if not needed.isdisjoint(node.results):
            needed.update(node.variables)
    return needed


def _identity(x: Atom) -> Hashable:
    if type(x) is Var:
        return x
    return id(x) if x.shape or isinstance(x, Tensor) else (x.dtype, x.tobytes())


def _hashable(param: Hashable) -> Hashable:
    if type(param) is tuple and slice in map(type, param):
        return tuple([(x.start, x.stop, x.step) if type(x) is slice else x for x in param])
    return param


def hashable_params(params: Params) -> tuple[Hashable, ...]:
    return tuple(map(_hashable, params.values())) if params else ()


def renamed(operands: Iterable[Atom], names: Mapping[Var, Atom]) -> tuple[Atom, ...]:
    return tuple([names.get(x, x) if type(x) is Var else x for x in operands])


def _with_names(node: Node, names: dict[Var, Atom]) -> Node:
    for x in node.operands:
        if type(x) is Var and x in names:
            return Node(node.op, renamed(node.operands, names), *node[2:])
    return node


def without_common_subexpressions(program: Program) -> Program:
    """Compute each common subexpression once. What is later consumed stays apart."""
    owners = memory_owners(program.nodes)
    consumed = [n.consumed for n in program.nodes if n.op.aliasing is _CONSUME]
    private = {*consumed, *(owners.get(x, x) for x in consumed)}
    earlier: dict[Hashable, Node] = {}
    names: dict[Var, Atom] = {}
    nodes = []
    for node in program.nodes:
        node = _with_names(node, names)
        if (
            private.isdisjoint(node.results)
            and node.op.aliasing is not _CONSUME
            and node.op is not blank
        ):
            key = node.op, *map(_identity, node.operands), *hashable_params(node.params)
            if (twin := earlier.setdefault(key, node)) is not node:
                names.update(zip(node.results, twin.results, strict=True))
                continue
        nodes.append(node)
    return program.with_nodes(nodes, renamed(program.outputs, names))


def without_needless_copies(program: Program) -> Program:
    """Reuse a value's memory instead of copying it, where the copy is the last use of any of it."""
    owners = memory_owners(program.nodes)
    last_use: dict[Atom, int] = {}
    for time, operands in enumerate([*(node.operands for node in program.nodes), program.outputs]):
        for x in operands:
            if type(x) is Var and type(owner := owners.get(x, x)) is Var:
                last_use[owner] = time
    reusable = {program.inputs[j] for j in program.donated.values()}  # the whole of our own memory
    names: dict[Var, Atom] = {}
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
    return program.with_nodes(nodes, renamed(program.outputs, names))


@for_any_size
def _is_rearrangement(node: Node) -> bool:
    """Whether a view shows each element of its operand exactly once."""
    before, after = (sorted(x.shape, key=hash) for x in (node.operands[0], node.results[0]))
    return node.op is not broadcast_op and before == after


def spliced(program: Program, expansion: Callable[[Node], Program | None]) -> Program:
    """The program, with the nodes of another in place of some of its own, at any depth."""
    names: dict[Var, Atom] = {}
    nodes = []
    for node in program.nodes:
        node = _with_names(node, names).with_programs(lambda held: spliced(held, expansion))
        if (parts := expansion(node)) is None:
            nodes.append(node)
            continue
        names.update(zip(parts.inputs, node.operands, strict=True))
        nodes += [_with_names(part, names)._replace(line=node.line) for part in parts.nodes]
        pairs = zip(renamed(parts.outputs, names), node.results, strict=True)
        nodes += [Node(copy, (x,), {}, (result,), node.line) for x, result in pairs]
    return program.with_nodes(nodes)


def without_rules(program: Program) -> Program:
    """Drop custom derivatives, from a program that will not be differentiated any further."""
    nodes = []
    for node in program.nodes:
        if node.op is ruled:
            pairs = zip(node.operands, node.results, strict=False)
            nodes += [Node(copy, (x,), {}, (result,), node.line) for x, result in pairs]
        elif node.op is unknown_slope:
            zeros = filled(node.results[0].shape, node.results[0].dtype)
            nodes.append(Node(copy, (zeros,), {}, node.results, node.line))
        else:
            nodes.append(node)
    return program.with_nodes(nodes)


def verified(program: Program) -> Program:
    """In debug mode, check the passes so far."""
    if hooks.watchers and (checker := hooks.checker.get()):
        checker.verify(program)
    return program


# Every backend starts with these.
OPTIMISATIONS = (
    without_rules,
    without_common_subexpressions,
    without_dead_code,
    without_needless_copies,
    verified,
)


def optimise(program: Program) -> Program:
    """The same results from less work."""
    return cast(Program, run_passes(OPTIMISATIONS, program))
