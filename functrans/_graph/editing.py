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
from functrans._core.dispatch import Aliasing, Draw, Tensor
from functrans._core.errors import (
    ArgumentError,
    InvariantError,
    OutputError,
    RandomnessError,
    UnsupportedError,
    ValueDependenceError,
)
from functrans._core.quiet import quietly
from functrans._core.sizes import Sizes, sizes_of
from functrans._core.spec import (
    Value,
    describe,
    spec_of,
)
from functrans._graph.nodes import GraphNode, nodes_of
from functrans._graph.stale_rules import stale_results, without_stale_rules
from functrans._ir.passes import renamed
from functrans._ir.program import Atom, Node, Program, Var, memory_owners
from functrans._ops.shapes import copy
from functrans._ops.sizes import OF_SIZES
from functrans._state.reachable import Reachable
from functrans._transforms.capture import Captured
from functrans._transforms.leaves import is_numeric
from functrans._transforms.outcome import Constant, Fresh, Outcome, is_shown
from functrans._transforms.proxy import CaptureLevel, ProxyTensor
from functrans._transforms.randomness import no_plain_draws
from functrans._transforms.settling import routed
from functrans._transforms.sized import recording_sizes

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


def copy_of(x: Atom, user: Node | None) -> Node:
    return Node(copy, (x,), {}, (Var(x.shape, x.dtype),), user.line if user else None)


def _evaluate(node: Node, known: dict[Var, Value]) -> bool:
    """Add a node's results to the known values, if they can be worked out now."""
    if node.programs or node.op.has_effects:  # a loop might never end
        return False
    if node.op in OF_SIZES or any(sizes_of(x.shape) for x in node.results):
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
                nodes.append(copy_of(operands[0], node))
                operands[0] = nodes[-1].results[0]
            nodes.append(node._replace(operands=tuple(operands)))
    return Program(program.inputs, nodes, settled(program.outputs))


class _RuleLevel(CaptureLevel):
    def assume(self, proxy: ProxyTensor, purpose: str) -> NoReturn:
        raise ValueDependenceError(
            f"{purpose} depends on a value, but the operands of a rewrite rule have none.",
            "Decide from the node, or use np.where or functrans.cond.",
        )

    def draw(self, sample: Draw, outer: object) -> NoReturn:
        raise RandomnessError(
            "a rewrite rule drew random numbers, which the graph would not draw again.",
            "Draw in the function that is traced.",
        )

    def lend(self, x: Atom) -> Array:
        value = ProxyTensor(self, x) if type(x) is Var else x
        return Array(value, dense(x.shape)._replace(writeable=False))


def doomed_in(program: Program) -> set[Var]:
    """The variables whose memory some node consumes."""
    owners = memory_owners(program.nodes)
    consumed = [n.consumed for n in program.nodes if n.op.aliasing is Aliasing.CONSUME]
    roots = {root for x in consumed if type(root := owners.get(x, x)) is Var}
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

    def __init__(self, rule: Callable[..., object], sizes: Sizes | None) -> None:
        if not callable(rule):
            raise ArgumentError(f"the rule is {rule!r}.", "Give a function of (node, *operands).")
        self._rule, self._sizes = rule, sizes
        self._replacements = 0
        self.replaced: set[Var] = set()

    def __call__(self, program: Program) -> Program:
        with no_plain_draws(Reachable(self._rule, []), "the graph would repeat that draw"):
            return self._program(program, is_body=False)

    def _program(self, program: Program, is_body: bool = True) -> Program:
        doomed, names, lent = doomed_in(program), dict[Var, Any](), set[Var]()
        edited = set[Var]()  # the results of nodes that were replaced, or whose bodies were edited
        with _RuleLevel("rewrite") as level, recording_sizes(self._sizes, level):
            for node, shown in zip(program.nodes, nodes_of(program), strict=True):
                operands, count = list(renamed(node.operands, names)), self._replacements
                kept = _with_bodies(node._replace(operands=tuple(operands)), self._program)
                for position, x in enumerate(node.operands):
                    if type(x) is Var and x in doomed:
                        level.nodes.append(copy_of(operands[position], node))
                        operands[position] = level.nodes[-1].results[0]
                        lent.update(level.nodes[-1].results)
                returned = self._ask(shown, map(level.lend, operands), level)
                self._replacements += returned is not None
                if self._replacements > count:
                    edited.update(node.results)
                if returned is None:
                    level.nodes.append(kept)
                    continue
                self.replaced.update(node.results)
                for result, value in zip(node.results, _replacements(node, returned), strict=True):
                    names[result] = level.atom(value)
                    if result in doomed:
                        level.nodes.append(copy_of(names[result], node))
                        names[result] = level.nodes[-1].results[0]
        if level.holds_outer_values and is_body:  # its op would hide that value from its transform
            raise UnsupportedError(
                "a rewrite rule used a traced value from outside the branch or body that it edits.",
                "Compute the replacement from the operands, or trace with the loop unrolled.",
            )
        outputs = list(renamed(program.outputs, names))
        lent.difference_update(x for node in level.nodes for x in node.variables)
        lent.difference_update(x for x in outputs if type(x) is Var)
        nodes = [node for node in level.nodes if lent.isdisjoint(node.results)]
        rewritten = Program(program.inputs, nodes, outputs)
        return without_stale_rules(rewritten, stale_results(program, edited))

    def _ask(self, node: GraphNode, operands: Any, level: CaptureLevel) -> Any:
        returned = routed(self._rule)(node, *operands)
        if level.hidden_refusal is not None:
            raise level.hidden_refusal
        return returned


def without_replaced_views(captured: Captured, replaced: Collection[Var]) -> Outcome:
    """The recipe, giving a new array for each view whose node was replaced.

    A recipe rebuilds views without looking at their nodes, so it would ignore the replacement.
    """
    outcome, program, result_count = captured.outcome, captured.program, captured.result_count
    makers = {x: node for node in program.nodes for x in node.results}
    owners = {x for x in program.outputs[:result_count] if type(x) is Var}

    def was_replaced(x: object) -> bool:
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
