"""Ops whose kernels are SciPy's compiled code, with rules that are written in NumPy's terms."""

from collections.abc import Callable, Sequence

from functrans._array.array import result
from functrans._array.operands import value_of
from functrans._core.dispatch import RESULT, Op
from functrans._core.spec import Flags, NDArray, Seeds, Spec, Value, Values
from functrans._ops.memory import part
from functrans._ops.shapes import stack
from functrans._regions.loops import for_each_example
from functrans._staging.levels import capturing_level

Rule = Callable[..., NDArray]


def one_by_one(
    op: Op, size: int, batched: Flags, *operands: Value, **params: object
) -> Value | Values:
    """A batch rule, for a kernel that takes one example."""

    def example(*values: Value) -> Values:
        return op.each(*values, **params) if op.multiple else [op(*values, **params)]

    if size and capturing_level() is None:
        pairs = list(zip(operands, batched, strict=True))
        rows = [example(*(part(x, 0, n) if flag else x for x, flag in pairs)) for n in range(size)]
        found: Values = [stack(*column, axis=0) for column in zip(*rows, strict=True)]
    else:
        found = for_each_example(example, size, batched, operands)
    return found if op.multiple else found[0]


def kernel_op(
    name: str,
    kernel: Callable[..., NDArray],
    infer: Callable[..., Spec],
    pushes: Sequence[Rule],
    pulls: Sequence[Rule],
) -> Callable[..., NDArray]:
    """A function of arrays, and of static keywords.

    For each operand, ``pushes`` has its term of the tangent, and ``pulls`` its cotangent. Each rule
    takes the seed, the result, the operands and the keywords.
    """

    def jvp(tangents: Seeds, *values: Value, **params: object) -> Value:
        given = list(map(result, values))
        pairs = zip(pushes, tangents, strict=True)
        terms = [push(result(x), *given, **params) for push, x in pairs if x is not None]
        return value_of(sum(terms[1:], terms[0]))

    def vjp(seed: Value, wanted: Flags, *values: Value, **params: object) -> Seeds:
        given = list(map(result, (seed, *values)))
        pairs = zip(pulls, wanted, strict=True)
        return [value_of(pull(*given, **params)) if flag else None for pull, flag in pairs]

    def batch(size: int, batched: Flags, *operands: Value, **params: object) -> Value | Values:
        return one_by_one(op, size, batched, *operands, **params)

    op: Op = Op(
        name,
        kernel,
        infer,
        batch,
        jvp,
        vjp,
        lambda wanted: (RESULT, *range(len(wanted))),
        raises=lambda *operands, **params: True,
    )
    return lambda *operands, **params: result(op(*map(value_of, operands), **params))
