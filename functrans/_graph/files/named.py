"""Custom ops and rules in a file, which holds their names and never their code.

Loading traces the registered function again, on arguments like those of the saved call, and takes
the op or the rule from that trace.
"""

from collections.abc import Sequence

import numpy as np

from functrans._array.kinds import ARRAY, WEAK
from functrans._core import pytree
from functrans._core.dispatch import Op, Params
from functrans._core.errors import GraphFileError
from functrans._core.spec import Spec, spec_of
from functrans._custom.invocation import Mapped, made_up, opaque_call
from functrans._custom.names import NAMED, NamedCall, Operand
from functrans._custom.user_rule import BatchedRule
from functrans._graph.files import fields
from functrans._graph.files.fields import Json, exactly, expect, record, unsavable
from functrans._graph.files.recipes import KINDS
from functrans._graph.files.trees import read_static, read_structure, write_static, write_structure
from functrans._ir.program import Atom, Node
from functrans._ops.conditions import is_permutation
from functrans._ops.rules import ruled
from functrans._transforms.capture import capture_graph
from functrans._transforms.proxy import CaptureLevel

PARAMETERS = {opaque_call: "code", ruled: "rule"}  # the one that each of these ops has
_BATCHED = {opaque_call: Mapped, ruled: BatchedRule}


def write(node: Node) -> Json:
    code, batches = node.params[PARAMETERS[node.op]], []
    while isinstance(code, Mapped | BatchedRule):
        batches.append([fields.write_integer(code.size), list(map(bool, code.flags))])
        code = code.inner
    if (call := getattr(code, "named_call", None)) is None:
        what = f"a {node.op}".replace("_", " ")
        raise unsavable(
            f"it holds {what}, which is Python code" + (f", at {node.line}" if node.line else ""),
            "If it is yours, give custom_op, custom_jvp or custom_vjp a `name`. "
            "Otherwise trace a version of the function that does without it.",
        )
    leaves = list(map(_write_leaf, call.leaves))
    return {
        "name": call.name,
        "structure": write_structure(call.structure),
        "leaves": leaves,
        "batches": batches[::-1],
    }


def _write_leaf(leaf: object) -> Json:
    if type(leaf) is not Operand:
        return {"static": write_static(leaf)}
    return {"operand": [fields.write_spec(leaf.spec), fields.name_in(KINDS, leaf.kind), leaf.order]}


def _read_leaf(found: Json) -> object:
    tag, body = fields.tagged(found)
    if not fields.named({"operand": True, "static": False}, tag):
        return read_static(body)
    spec, kind, order = exactly(list, body)
    leaf = Operand(fields.read_spec(spec), fields.named(KINDS, kind), fields.integers(order))
    expect(is_permutation(leaf.order, leaf.spec.ndim), "an operand has no valid order")
    return leaf


def _example(leaf: Operand) -> object:
    values = made_up(leaf.spec)
    if leaf.kind is ARRAY:
        return values.transpose(leaf.order).copy().transpose(np.argsort(leaf.order))
    return values.item() if leaf.kind is WEAK else values[()]


def _traced_again(op: Op, call: NamedCall) -> Node:
    if (function := NAMED.get(call.name)) is None:
        raise GraphFileError(
            f"the saved graph needs a custom op or rule named {call.name[:80]!r}.",
            "Import the module that defines it before load_graph.",
        )

    def run(*operands: object) -> object:
        given = iter(operands)
        args, kwargs = pytree.unflatten(
            call.structure, (next(given) if type(x) is Operand else x for x in call.leaves)
        )
        return function(*args, **kwargs)

    examples = [_example(x) for x in call.leaves if type(x) is Operand]
    program = capture_graph(run, examples, {}, CaptureLevel("load_graph"), None).program
    found = [node for node in program.nodes if node.op is op]
    expect(found, f"{call.name} is no longer a {op}")
    return found[-1]


def read(op: Op, found: Json, operands: Sequence[Atom]) -> Params:
    name, structure, leaves, batches = record(found, "name", "structure", "leaves", "batches")
    leaves = list(map(_read_leaf, exactly(list, leaves)))
    stand_ins = [_example(x) if type(x) is Operand else x for x in leaves]
    node = _traced_again(
        op, NamedCall(exactly(str, name), read_structure(structure, stand_ins), leaves)
    )
    code, count = node.params[PARAMETERS[op]], len(node.results) * (op is ruled)
    specs = list(map(spec_of, node.operands))
    for size, flags in exactly(list, batches):
        size, flags = fields.integer(size), [exactly(bool, x) for x in exactly(list, flags)]
        pairs = zip(specs, [True] * count + flags, strict=True)
        specs = [Spec((size,) * flag + x.shape, x.dtype) for x, flag in pairs]
        code = _BATCHED[op](code, size, flags)
    if specs != list(map(spec_of, operands)):
        raise GraphFileError(
            f"{name} no longer takes or returns what it did when the graph was saved.",
            "Register the function as it was then.",
        )
    return {PARAMETERS[op]: code}
