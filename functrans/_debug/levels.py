"""The levels check and the types check, which need nothing but metadata."""

from collections.abc import Sequence
from typing import cast

from functrans._core.dispatch import Op, Params, Tensor
from functrans._core.spec import (
    Value,
    Values,
    describe,
)
from functrans._debug.failure import broken


def check_nests(op: Op, values: Sequence[Value], ceiling: float) -> None:
    """Levels are alive, are at most ``ceiling``, and fall strictly inwards."""
    for value in values:
        if isinstance(value, Tensor):
            level = value.level
            if not level.alive or level.number > ceiling:
                fault = "out of order" if level.alive else "dead"
                raise broken("levels", f"at {op}, level {level.number} of {value!r} is {fault}")
            check_nests(op, value.parts(), level.number - 1)


def check_types(op: Op, operands: Sequence[Value], params: Params, out: Value) -> None:
    """The results, and the tangents that they carry, have the declared shapes and dtypes."""
    try:
        inferred = op.infer(*operands, **params)
    except (TypeError, ValueError) as error:
        raise broken(
            "types", f"{op} ran on operands that its shape rule rejects: {error}"
        ) from error
    pairs = zip(cast(Values, out), inferred, strict=True) if op.multiple else [(out, inferred)]
    for result, spec in pairs:
        tangent: Value = getattr(result, "tangent", result)
        for value in (result,) if tangent is result else (result, tangent):
            if value.shape != spec.shape or value.dtype != spec.dtype:
                detail = (
                    f"{op} gave {describe(value)}, but declares {describe(spec)}, in {result!r}"
                )
                raise broken("types", detail)
