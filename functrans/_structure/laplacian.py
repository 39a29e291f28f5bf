"""The forward Laplacian: a value, its Jacobian and its Laplacian go through each op together.

For ``y = f(x)``, the Laplacian is ``f'(x) Δx + Σ f''(x)[J, J]``, summed over the input directions.
The first term and the Jacobian are the op's JVP. The second is the JVP of that, but for the ops
where it has a cheaper form: linear, bilinear and real pointwise ones.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

from functrans._array.kinds import ARRAY, SCALAR
from functrans._compile.executable import Executable, call
from functrans._core.callables import Parameters
from functrans._core.dispatch import RESULT, Op, Params, Tensor
from functrans._core.spec import (
    Results,
    Seeds,
    Value,
    Values,
    filled,
    is_inexact,
)
from functrans._ops.convolution import convolve
from functrans._ops.linalg import matmul, sum_terms
from functrans._ops.memory import part
from functrans._ops.pointwise import POINTWISE, scale_either
from functrans._ops.reductions import accurate_total
from functrans._ops.shapes import broadcast
from functrans._ops.ufuncs import multiply
from functrans._regions.derived import present, with_gaps
from functrans._transforms.batching import BatchedTensor, BatchLevel, Chunk
from functrans._transforms.boundary import Boundary
from functrans._transforms.derivatives import (
    Argnums,
    DerivativeLevel,
    Rules,
    Run,
    Slopes,
    Subject,
    Variables,
    evaluate,
)
from functrans._transforms.exit import Exit
from functrans._transforms.forward import DualLevel
from functrans._transforms.jacobians import Basis, require_real_inputs
from functrans._transforms.transformed import Transformed

# Each with the op that multiplies two of its operands' tangents.
_BILINEAR = {multiply: scale_either, matmul: matmul, convolve: convolve}


class LaplacianTensor(Tensor):
    """Its Jacobian is a batch of tangents, and it has a Laplacian, or None, for each argument."""

    __slots__ = ("laplacians", "tangent")

    def __init__(
        self, level: "LaplacianLevel", value: Value, tangent: Value, laplacians: Seeds
    ) -> None:
        self.level, self.value, self.tangent, self.laplacians = level, value, tangent, laplacians
        self.shape, self.dtype = value.shape, value.dtype

    def parts(self) -> tuple[Value, ...]:
        return self.value, self.tangent, *present(self.laplacians)[1]

    def __repr__(self) -> str:
        return f"LaplacianTensor(level={self.level.number}, {self.value!r}, {self.laplacians!r})"


def _sum_or_none(*terms: Value | None) -> Value | None:
    return sum_terms(*terms) if any(term is not None for term in terms) else None


def _is_linear(op: Op, tangents: Seeds) -> bool:
    """It is, if its derivative reads neither its result nor anything that varies."""
    varies = tuple(tangent is not None for tangent in tangents)
    saved = op.saves(varies)
    return not (op.multiple or op.prepare or RESULT in saved or any(varies[n] for n in saved))


def _push(op: Op, tangents: Seeds, outs: Values, values: Values, params: Params) -> Seeds:
    """The JVP, as a list even if there is one result."""
    assert op.jvp is not None
    if all(tangent is None for tangent in tangents):
        return [None] * len(outs)
    found = op.jvp(tangents, outs if op.multiple else outs[0], *values, **params)
    return cast(Seeds, found if op.multiple else [found])


def _second_derivative(
    op: Op, first: Seeds, second: Seeds, pushed: Seeds, outs: Values, values: Values, params: Params
) -> Seeds:
    """``f''[first, second]``, given that ``pushed`` is ``f'[second]``."""
    with DualLevel("laplacian") as level:
        duals = list(map(level.wrap, values, second))
        slopes = _push(op, first, tuple(map(level.wrap, outs, pushed)), duals, params)
        return [x.tangent if level.owns(x) else None for x in slopes]


class LaplacianLevel(DerivativeLevel[LaplacianTensor]):
    """``spans`` says which of the directions belong to each argument."""

    def __init__(self, directions: BatchLevel, spans: Sequence[range]) -> None:
        super().__init__("laplacian")
        self._directions, self._spans = directions, spans

    def orders_of_derivative(self) -> int:
        return 2

    def wrap(self, value: Value, tangent: Value | None, *laplacians: Value | None) -> Value:
        return value if tangent is None else LaplacianTensor(self, value, tangent, laplacians)

    def derivatives(self, x: Value) -> Seeds:
        """Its tangent, and then its Laplacians."""
        return (x.tangent, *x.laplacians) if self.owns(x) else [None] * (1 + len(self._spans))

    def laplacians_of(self, outputs: Values) -> list[Value]:
        """By each argument, for one output after another."""
        pairs = ((x, found) for x in outputs for found in self.derivatives(x)[1:])
        return [filled(x.shape, x.dtype) if found is None else found for x, found in pairs]

    def process(self, op: Op, operands: Sequence[Value], params: Params) -> Results:
        if (
            op in self.watched
            and (heard := self.watch.hear(self, op, operands, params)) is not None
        ):
            return tuple(heard)
        if op is call:
            return self._call_compiled(params["executable"], operands)
        values = [self.unwrap(x) for x in operands]
        out = op.apply(values, params)
        if op.jvp is None or not (op.multiple or is_inexact(out)):
            return out
        outs = cast(Values, out) if op.multiple else (out,)
        tangents, *laplacians = zip(*map(self.derivatives, operands), strict=True)
        with Rules():
            pushed = _push(op, tangents, outs, values, params)
            carried = [_push(op, each, outs, values, params) for each in laplacians]
            if not _is_linear(op, tangents):
                curvatures = self._curvatures(op, tangents, pushed, outs, values, params)
                carried = [
                    list(map(_sum_or_none, *pair)) for pair in zip(carried, curvatures, strict=True)
                ]
        results = tuple(map(self.wrap, outs, pushed, *carried))
        return results if op.multiple else results[0]

    def _traces(self, x: Value | None) -> Seeds:
        """The sum over each argument's directions."""
        if x is None:
            return [None] * len(self._spans)
        batch = self._directions.batch_of(x)
        if len(self._spans) == 1:
            return [accurate_total(batch, (0,))]
        return [accurate_total(part(batch, 0, slice(s.start, s.stop)), (0,)) for s in self._spans]

    def _curvatures(
        self, op: Op, tangents: Seeds, pushed: Seeds, outs: Values, values: Values, params: Params
    ) -> Sequence[Seeds]:
        """For each argument and each result, the trace of the second derivative."""
        if op in _BILINEAR:
            return [
                [_sum_or_none(x, x)]
                for x in self._traces(_BILINEAR[op](*present(tangents)[1], **params))
            ]
        if op in POINTWISE and all(x.dtype.kind != "c" for x in (*values, *outs)):
            return self._pointwise_curvatures(op, tangents, outs, values, params)
        each = _second_derivative(op, tangents, tangents, pushed, outs, values, params)
        return list(zip(*map(self._traces, each), strict=True))

    def _pointwise_curvatures(
        self, op: Op, tangents: Seeds, outs: Values, values: Values, params: Params
    ) -> Sequence[Seeds]:
        """The directions are summed first, so the op's rules run on no batch."""
        shape, varying = outs[0].shape, [n for n, x in enumerate(tangents) if x is not None]
        values = [broadcast(x, shape) if n in varying else x for n, x in enumerate(values)]
        products = {
            (i, j): self._traces(a * a if i == j else scale_either(a, b))
            for i in varying
            for j in varying
            if i <= j and (a := tangents[i]) is not None and (b := tangents[j]) is not None
        }

        def term(argument: int, i: int) -> Value | None:
            unit = [filled(shape, x.dtype, 1) if n == i else None for n, x in enumerate(values)]
            weights = [
                broadcast(cast(Value, products[min(i, j), max(i, j)][argument]), shape)
                if j in varying
                else None
                for j in range(len(values))
            ]
            pushed = _push(op, weights, outs, values, params)
            return _second_derivative(op, unit, weights, pushed, outs, values, params)[0]

        return [[_sum_or_none(*(term(n, i) for i in varying))] for n in range(len(self._spans))]

    def flattened(self, x: Value) -> Seeds:
        """The value, its Jacobian as a plain batch, and its Laplacians."""
        tangent, *laplacians = self.derivatives(x)
        batch = None if tangent is None else self._directions.batch_of(tangent)
        return self.unwrap(x), batch, *laplacians

    def rebuilt(self, flat: Seeds) -> list[Value]:
        """The values whose flattened forms lie end to end."""
        width = 2 + len(self._spans)
        return [
            self.wrap(
                cast(Value, value),
                batch if batch is None else BatchedTensor(self._directions, batch),
                *rest,
            )
            for value, batch, *rest in (flat[n : n + width] for n in range(0, len(flat), width))
        ]

    def _call_compiled(self, executable: Executable, operands: Values) -> tuple[Value, ...]:
        """The Laplacian of a compiled function is compiled too."""
        flags, given = present([x for operand in operands for x in self.flattened(operand)])
        size, spans = self._directions.size, self._spans

        def carry(*values: Value) -> list[Value]:
            with BatchLevel("laplacian", size) as batch, LaplacianLevel(batch, spans) as level:
                outputs = executable.program.run(*level.rebuilt(with_gaps(flags, values)))
                return [
                    filled((size,) * (n == 1) + x.shape, x.dtype) if found is None else found
                    for x in outputs
                    for n, found in enumerate(level.flattened(x))
                    if not n or is_inexact(x)
                ]

        found = executable.derive(("laplacian", flags, *spans), carry, *given)
        kept = [
            not n or is_inexact(x)
            for x in executable.program.outputs
            for n in range(2 + len(spans))
        ]
        return tuple(self.rebuilt(with_gaps(kept, found)))


def _run_laplacian(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    argnums: Argnums,
    has_aux: bool,
) -> Any:
    boundary = Boundary("laplacian", args, kwargs)
    variables = Variables(boundary, argnums, len(args))
    require_real_inputs("laplacian", variables.values)
    basis = Basis(variables.values)
    starts = [*(span.start for span in basis.spans), basis.size]
    spans = [range(starts[leaves.start], starts[leaves.stop]) for leaves in variables.spans]

    @contextlib.contextmanager
    def seeded(point: Values) -> Iterator[tuple[LaplacianLevel, Values]]:
        with (
            BatchLevel("laplacian", basis.size, repeats=False, randomness="same") as directions,
            LaplacianLevel(directions, spans) as level,
        ):
            pairs = zip(point, basis.seeds(directions, Chunk(0, basis.size)), strict=True)
            yield level, [level.wrap(x, seed, *[None] * len(spans)) for x, seed in pairs]

    def derivative(run: Run, point: Values) -> Values:
        with seeded(point) as (level, inputs):
            return level.laplacians_of(run(*inputs))

    with seeded(variables.values) as (level, inputs):
        watch = Subject(function, boundary, variables, has_aux).watch()
        watch.attach(level)
        variables.admit(boundary, inputs)
        evaluation = evaluate(function, boundary, level, has_aux)
    outputs, leave = evaluation.values, Exit(boundary.leaves)
    slopes = Slopes(level.laplacians_of(outputs), derivative, is_second_order=True)
    found = watch.settled(list(map(level.unwrap, outputs)), slopes)
    entries = (leave(x, ARRAY if x.shape else SCALAR) for x in found)
    out = evaluation.structure.unflatten(
        variables.per_argument([next(entries) for _ in spans]) for _ in outputs
    )
    aux = evaluation.finish(leave)
    return (out, aux) if has_aux else out


def laplacian(
    f: Callable[Parameters, Any], argnums: Argnums = 0, *, has_aux: bool = False
) -> Callable[Parameters, Any]:
    """The trace of the Hessian of each output element, in one forward pass, shaped as the output.

    It sums over every number in an argument, even a pytree. A tuple of ``argnums`` gives a tuple.
    """
    return Transformed(_run_laplacian, f, {"argnums": argnums, "has_aux": has_aux})
