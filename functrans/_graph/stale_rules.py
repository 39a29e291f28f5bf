"""Takes a custom derivative off a function whose code has been rewritten.

In a program, such a function is some ordinary nodes that read their arguments through
``stop_gradient``, and then a ``ruled`` node that gives their results the user's derivative. Once
one of those nodes has been replaced, that is the derivative of some other function.
"""

from collections.abc import Collection

from functrans._ir.passes import renamed
from functrans._ir.program import Atom, Node, Program, Var
from functrans._ops.control import opaque
from functrans._ops.rules import ruled
from functrans._ops.shapes import copy


class _Functions:
    """Finds the nodes that make up the function behind a ``ruled`` node."""

    def __init__(self, program: Program) -> None:
        self._nodes = program.nodes
        self._places = {x: place for place, node in enumerate(program.nodes) for x in node.results}

    def behind(self, node: Node) -> list[Node]:
        count, arguments = node.params["rule"].count, _arguments(node)
        pending, places = [x for x in node.operands[:count] if type(x) is Var], set()
        while pending:
            x = pending.pop()
            place = self._places.get(x) if x not in arguments else None
            if place is not None and place not in places:
                places.add(place)
                pending += self._nodes[place].variables
        return [self._nodes[place] for place in sorted(places)]


def _arguments(node: Node) -> set[Var]:
    return {x for x in node.operands[node.params["rule"].count :] if type(x) is Var}


def stale_results(program: Program, edited: Collection[Var]) -> set[Var]:
    """The results of the ``ruled`` nodes whose functions compute any of the edited variables."""
    functions = _Functions(program)
    return {
        result
        for node in program.nodes
        if node.op is ruled
        and any(x in edited for part in functions.behind(node) for x in part.results)
        for result in node.results
    }


def without_stale_rules(program: Program, stale: set[Var]) -> Program:
    """Compute those results by the function's own nodes, with nothing to stop a derivative."""
    while node := next((n for n in program.nodes if _is_stale(n, stale)), None):
        function = _Functions(program).behind(node)
        place = next(place for place, other in enumerate(program.nodes) if other is node)
        # The function is repeated, because other code may share its nodes and need them stopped.
        rest = [*_repeated(function, node), *program.nodes[place + 1 :]]
        needed = {x for x in program.outputs if type(x) is Var}
        needed.update(x for later in rest for x in later.variables)
        parts, kept = set(map(id, function)), []
        for earlier in reversed(program.nodes[:place]):
            if id(earlier) not in parts or not needed.isdisjoint(earlier.results):
                needed.update(earlier.variables)
                kept.append(earlier)
        program = Program(program.inputs, [*reversed(kept), *rest], program.outputs)
    return program


def _is_stale(node: Node, stale: set[Var]) -> bool:
    return node.op is ruled and not stale.isdisjoint(node.results)


def _repeated(function: list[Node], node: Node) -> list[Node]:
    arguments, names, nodes = _arguments(node), dict[Var, Atom](), []
    for part in function:
        if part.op is opaque and not arguments.isdisjoint(part.variables):
            names[part.results[0]] = part.operands[0]
            continue
        results = tuple(Var(x.shape, x.dtype) for x in part.results)
        nodes.append(part._replace(operands=renamed(part.operands, names), results=results))
        names.update(zip(part.results, results, strict=True))
    outputs = zip(renamed(node.operands, names), node.results, strict=False)
    return nodes + [Node(copy, (x,), {}, (result,), node.line) for x, result in outputs]
