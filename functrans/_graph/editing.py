"""The edits that users ask for. Unlike the compiler's passes, they leave a program transformable.

So no edit hands an op that consumes its operand any memory that something else reads, or that a
tape would keep.
"""

import copy as copying
from collections.abc import Callable, Collection
from typing import Any, NoReturn

from functrans._array.array import Array
from functrans._array.kinds import ARRAY
from functrans._array.layout import dense
from functrans._array.operands import value_of
from functrans._core.captures import Captures
from functrans._core.dispatch import Aliasing, Tensor
from functrans._core.errors import (
    ArgumentError,
    InvariantError,
    OutputError,
    RandomnessError,
    UnsupportedError,
    ValueDependenceError,
)
from functrans._core.quiet import quietly
from functrans._core.spec import Value, describe, spec_of
from functrans._graph.nodes import GraphNode, nodes_of
from functrans._graph.passes import renamed
from functrans._graph.printing import is_shown
from functrans._graph.program import Node, Program, Var, memory_owners
from functrans._graph.proxy import CaptureLevel, ProxyTensor
from functrans._ops.shapes import copy
from functrans._transforms.leaves import is_numeric
from functrans._transforms.outcome import Constant, Fresh, Outcome
from functrans._transforms.randomness import no_plain_draws

Edit = Callable[[Program], Program]


def _with_bodies(node: Node, edit: Edit) -> Node:
    if not node.programs:
        return node
    params = node.params | {k: edit(x) for k, x in node.params.items() if isinstance(x, Program)}
    if "branches" in params:
        params["branches"] = tuple(map(edit, node.params["branches"]))
    return node._replace(params=params)


def throughout(edit: Edit, program: Program) -> Program:
    """Edit a program, and then each branch and loop body in it."""
    program = edit(program)
    nodes = [_with_bodies(node, lambda body: throughout(edit, body)) for node in program.nodes]
    return Program(program.inputs, nodes, program.outputs)


def _copy_of(x: Any, user: Node) -> Node:
    return Node(copy, (x,), {}, (Var(x.shape, x.dtype),), user.line)


def _evaluate(node: Node, known: dict[Var, Value]) -> bool:
    """Add a node's results to the known values, if they can be worked out now."""
    if node.programs or node.op.name == "custom_op":  # it might never end, or have effects
        return False
    if any(x not in known if type(x) is Var else isinstance(x, Tensor) for x in node.operands):
        return False
    try:
        with quietly():
            node.run(known)
    except InvariantError:
        raise
    except Exception:  # the error belongs to the call
        return False
    return True


def with_constants_folded(program: Program) -> Program:
    """Work out now what no input affects."""
    freeze = CaptureLevel("fold_constants").atom
    known: dict[Var, Value] = {}
    nodes = []

    def settled(operands: Any) -> list[Any]:
        return [freeze(known[x]) if type(x) is Var and x in known else x for x in operands]

    for node in program.nodes:
        if not _evaluate(node, known):
            operands = settled(node.operands)
            if node.op.aliasing is Aliasing.CONSUME and type(operands[0]) is not Var:
                nodes.append(_copy_of(operands[0], node))
                operands[0] = nodes[-1].results[0]
            nodes.append(node._replace(operands=tuple(operands)))
    return Program(program.inputs, nodes, settled(program.outputs))


class _RuleLevel(CaptureLevel):
    def assume(self, proxy: ProxyTensor, purpose: str) -> NoReturn:
        raise ValueDependenceError(
            f"{purpose} depends on a value, but the operands of a rewrite rule have none.",
            "Decide from the node, or use np.where or functrans.cond.",
        )

    def draw(self, sample: Any, outer: Any) -> NoReturn:
        raise RandomnessError(
            "a rewrite rule drew random numbers, which the graph would not draw again.",
            "Draw in the function that is traced.",
        )

    def lend(self, x: Any) -> Array:
        value = ProxyTensor(self, x) if type(x) is Var else x
        return Array(value, dense(x.shape)._replace(writeable=False))


def _doomed(program: Program) -> set[Var]:
    """The variables whose memory some node consumes."""
    owners = memory_owners(program.nodes)
    consumed = [n.operands[0] for n in program.nodes if n.op.aliasing is Aliasing.CONSUME]
    roots = {owners.get(x, x) for x in consumed}
    return roots | {view for view, x in owners.items() if type(x) is Var and x in roots}


def _replacements(node: Node, returned: Any) -> list[Value]:
    """What a rule returned, as a value for each of the node's results."""
    several = node.op.multiple and isinstance(returned, tuple | list)
    items = list(returned) if several else [returned]
    if all(map(is_numeric, items)):
        values = list(map(value_of, items))
        if list(map(spec_of, values)) == list(map(spec_of, node.results)):
            return values
    given = (describe(value_of(x)) if is_numeric(x) else f"a {type(x).__name__}" for x in items)
    raise OutputError(
        f"a rewrite rule returned {', '.join(given) or 'nothing'} for {node.op}, "
        f"which gives {', '.join(map(describe, node.results)) or 'nothing'}.",
        "Return the same shapes and dtypes (see astype and broadcast_to), or None to keep it.",
        node.line,
    )


class Rewrite:
    """The work of one rule. The rule sees and gives only copies of memory that gets consumed."""

    def __init__(self, rule: Callable[..., Any]) -> None:
        if not callable(rule):
            raise ArgumentError(f"the rule is {rule!r}.", "Give a function of (node, *operands).")
        self._rule = rule
        self.replaced: set[Var] = set()

    def __call__(self, program: Program) -> Program:
        with no_plain_draws(Captures(self._rule, []), "the graph would repeat that draw"):
            return self._program(program)

    def _program(self, program: Program) -> Program:
        doomed, names, lent = _doomed(program), dict[Var, Any](), set[Var]()
        with _RuleLevel("rewrite") as level:
            for node, shown in zip(program.nodes, nodes_of(program), strict=True):
                operands = list(renamed(node.operands, names))
                kept = _with_bodies(node._replace(operands=tuple(operands)), self._program)
                for position, x in enumerate(node.operands):
                    if type(x) is Var and x in doomed:
                        level.nodes.append(_copy_of(operands[position], node))
                        operands[position] = level.nodes[-1].results[0]
                        lent.add(operands[position])
                returned = self._ask(shown, map(level.lend, operands), level)
                if returned is None:
                    level.nodes.append(kept)
                    continue
                self.replaced.update(node.results)
                for result, value in zip(node.results, _replacements(node, returned), strict=True):
                    names[result] = level.atom(value)
                    if result in doomed:
                        level.nodes.append(_copy_of(names[result], node))
                        names[result] = level.nodes[-1].results[0]
        if level.holds_outer_values:
            raise UnsupportedError(
                "a rewrite rule used a traced value from outside the graph or body that it edits.",
                "Compute the replacement from the operands and from plain arrays.",
            )
        outputs = list(renamed(program.outputs, names))
        lent.difference_update(x for node in level.nodes for x in node.variables)
        lent.difference_update(x for x in outputs if type(x) is Var)
        nodes = [node for node in level.nodes if lent.isdisjoint(node.results)]
        return Program(program.inputs, nodes, outputs)

    def _ask(self, node: GraphNode, operands: Any, level: CaptureLevel) -> Any:
        returned = self._rule(node, *operands)
        if level.hidden_refusal is not None:
            raise level.hidden_refusal
        return returned


def without_replaced_views(
    outcome: Outcome, program: Program, result_count: int, replaced: Collection[Var]
) -> Outcome:
    """The recipe, giving a new array for each view whose node was replaced.

    A recipe rebuilds views without looking at their nodes, so it would ignore the replacement.
    """
    makers = {x: node for node in program.nodes for x in node.results}
    owners = {x for x in program.outputs[:result_count] if type(x) is Var}

    def was_replaced(x: Any) -> bool:
        while type(x) is Var and x in makers and x not in owners and x not in replaced:
            x = next(iter(makers[x].operands), None)
        return type(x) is Var and x in replaced and x not in owners

    edited = copying.copy(outcome)
    edited.leaves = list(outcome.leaves)
    shown = [position for position, leaf in enumerate(outcome.leaves) if is_shown(leaf)]
    for index, position in enumerate(shown, result_count):
        is_view = type(outcome.leaves[position]) not in (Constant, Fresh)
        if is_view and was_replaced(program.outputs[index]):
            edited.leaves[position] = Fresh(index, ARRAY)
    return edited
