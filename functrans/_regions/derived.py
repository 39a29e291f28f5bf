"""A program under each transform, on flat values: what an op that holds one builds its rules of."""

from collections.abc import Callable
from typing import Any

from functrans._core.spec import (
    Flags,
    Seeds,
    Value,
    Values,
    is_inexact,
)
from functrans._ir.program import Program
from functrans._ops.shapes import with_batch
from functrans._transforms.batching import BatchedTensor, BatchLevel
from functrans._transforms.forward import DualLevel
from functrans._transforms.tape import pull_back


def present(values: Seeds) -> tuple[tuple[bool, ...], list[Value]]:
    """Which values are not None, and those values."""
    return tuple(x is not None for x in values), [x for x in values if x is not None]


def with_gaps(flags: Flags, values: Values) -> list[Value | None]:
    """The reverse of ``present``."""
    items = iter(values)
    return [next(items) if flag else None for flag in flags]


def run_batched(
    program: Program, size: int, flags: Flags, values: Values
) -> tuple[list[Value], list[bool]]:
    """The outputs, and which of them are batches."""
    with BatchLevel("vmap", size) as level:
        pairs = zip(values, flags, strict=True)
        outputs = program.run(*(BatchedTensor(level, x) if flag else x for x, flag in pairs))
        return list(map(level.unwrap, outputs)), list(map(level.owns, outputs))


def as_batches(values: Values, flags: Flags, size: int, wanted: Flags | None = None) -> list[Value]:
    """The values, with a batch axis on each that is wanted to have one: by default, all."""
    triples = zip(values, flags, wanted or [True] * len(values), strict=True)
    return [with_batch(x, has or not wants, size) for x, has, wants in triples]


def run_dual(program: Program, values: Values, tangents: Seeds) -> tuple[list[Value], list[Value]]:
    """The outputs, and the tangents of those that are inexact."""
    with DualLevel("jvp") as level:
        outputs = program.run(*map(level.wrap, values, tangents))
        return list(map(level.unwrap, outputs)), [
            level.tangent_of(x) for x in outputs if is_inexact(x)
        ]


def rules_of_call(again: Callable[..., Values]) -> dict[str, Any]:
    """The rules of an op that runs a program once, and saves its operands in order to run it again.

    ``again(key, function, operands, **params)`` must apply the same op to ``function(program,
    *operands)``. The key identifies that function, should the op keep a cache.
    """

    def batch(size: int, batched: Flags, *operands: Value, **params: object) -> Values:
        def mapped(program: Program, *values: Value) -> Values:
            return as_batches(*run_batched(program, size, batched, values), size)

        return again(("batch", size, *batched), mapped, operands, **params)

    def jvp(tangents: Seeds, out: Values, *operands: Value, **params: object) -> Seeds:
        (flags, given), count = present(tangents), len(operands)

        def pushed(program: Program, *values: Value) -> Values:
            return run_dual(program, values[:count], with_gaps(flags, values[count:]))[1]

        found = again(("jvp", flags), pushed, (*operands, *given), **params)
        return with_gaps(list(map(is_inexact, out)), found)

    def vjp(
        cotangents: Seeds, wanted: Flags, out: Values, *operands: Value, **params: object
    ) -> Seeds:
        (flags, given), count = present(cotangents), len(operands)

        def pulled(program: Program, *values: Value) -> Values:
            return pull_back(program.run, values[:count], wanted, with_gaps(flags, values[count:]))

        return with_gaps(
            wanted, again(("vjp", flags, wanted), pulled, (*operands, *given), **params)
        )

    return {"batch": batch, "jvp": jvp, "vjp": vjp, "saves": saves_operands, "multiple": True}


def saves_operands(wanted: Flags) -> range:
    return range(len(wanted))
