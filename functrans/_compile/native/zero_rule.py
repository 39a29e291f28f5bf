"""Leaves out the checks of the zero rule that a later check makes needless.

Machine code multiplies matrices plainly. That breaks the zero rule only if the product holds a NaN,
so a product that is ``absorbing`` is checked for one, and then NumPy repeats the call. But a NaN
spreads: in a backward pass most products feed the next, and only the last needs its check.
"""

from functrans._ir.program import Node, Program, Var
from functrans._ops.linalg import matmul
from functrans._ops.memory import add_at
from functrans._ops.pointwise import scale
from functrans._ops.reductions import total
from functrans._ops.shapes import broadcast_op, copy, reshape_op, transpose_op
from functrans._ops.ufuncs import add, multiply, negative, subtract

# For each op, how many of its first operands pass any NaN that they hold on to its result.
_SPREADING = {
    **dict.fromkeys((add, subtract, multiply, matmul, add_at), 2),
    **dict.fromkeys((negative, scale, total, copy, reshape_op, transpose_op, broadcast_op), 1),
}


def with_fewer_nan_checks(program: Program) -> Program:
    watched: set[Var] = set()  # a NaN in one of these is sure to fail some check
    nodes: list[Node] = []
    for node in reversed(program.nodes):
        if node.op in _SPREADING and 0 not in node.results[0].shape:
            is_checked = "absorbing" in node.params
            if is_checked and node.results[0] in watched:
                node = node._replace(params={})
            if is_checked or node.results[0] in watched:
                spreading = node.operands[: _SPREADING[node.op]]
                watched.update(x for x in spreading if type(x) is Var)
        if node.raises or node.op.inline:  # which must not act on a false NaN
            watched.clear()
        nodes.append(node)
    return program.with_nodes(nodes[::-1])
