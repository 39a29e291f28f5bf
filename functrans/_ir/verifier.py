"""The consumption check: proves of a program what the memory checks observe of kernels."""

from functrans._core.errors import InvariantError
from functrans._core.source import SourceLine, user_line
from functrans._core.spec import describe, spec_of
from functrans._ir.program import Atom, Node, Program, Var, memory_owners


def _broken(invariant: str, detail: str, line: SourceLine | None, on: str = "") -> InvariantError:
    parts = f"the {invariant} check failed: {detail}", line or user_line(), on
    return InvariantError("\n  ".join(str(part) for part in parts if part))


def verify(program: Program) -> None:
    """Every variable is defined once and has its op's type, and none is used once consumed."""
    owners = memory_owners(program.nodes)
    defined = set(program.inputs)
    inputs = defined - {program.inputs[j] for j in program.donated.values()}
    consumers: dict[Var, Node] = {}

    def use(x: Atom, user: object, line: SourceLine | None) -> None:
        if type(x) is not Var:
            return
        if x not in defined:
            raise _broken("consumption", f"{user} uses a variable that nothing has defined", line)
        if type(owner := owners.get(x, x)) is Var and owner in consumers:
            detail = f"{user} uses a value after {consumers[owner].op} has consumed it"
            raise _broken("consumption", detail, line, f"on ProxyTensor({describe(x)})")

    for node in program.nodes:
        for x in node.operands:
            use(x, node.op, node.line)
        for position in node.overwritten:
            target = node.operands[position]
            owner = owners.get(target, target) if type(target) is Var else None
            if type(owner) is not Var or owner in inputs:
                raise _broken(
                    "consumption", f"{node.op} consumes an input or a constant", node.line
                )
            use(target, node.op, node.line)
            consumers[owner] = node
        for position, x in enumerate(node.operands) if node.heirs else ():
            if position not in node.overwritten:
                use(x, node.op, node.line)
        inferred = node.op.infer(*node.operands, **node.params)
        declared = list(inferred) if node.op.multiple else [inferred]
        if declared != list(map(spec_of, node.results)) or not defined.isdisjoint(node.results):
            raise _broken(
                "types", f"the results of {node.op} are not new, of types {declared}", node.line
            )
        defined.update(node.results)
        for held in node.programs.values():
            verify(held)
    for x in program.outputs:
        use(x, "an output", None)
