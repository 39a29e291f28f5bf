"""Ops that compute nothing, and exist for their effect on a transform or a graph."""

from collections.abc import Callable

from functrans._core.dispatch import Aliasing, Op
from functrans._core.spec import NDArray, spec_of
from functrans._ops.conditions import (
    any_operand,
)


def _check_kernel(holds: NDArray, error: Callable[[], Exception]) -> tuple[()]:
    if not holds.all():
        raise error()
    return ()


# Raises unless a condition holds everywhere. In a graph, it is tested again on every call.
check: Op = Op(
    "check",
    _check_kernel,
    lambda holds, error: (),
    batch=lambda size, batched, holds, error: check(holds, error=error),
    multiple=True,
    raises=lambda holds, error: True,
    accepts=lambda holds, *, error: holds.dtype.kind == "b",
    notation=lambda out, holds, error: f"assert np.all({holds})",
)

# The identity, with no derivative. As an op, it still blocks one when a graph is differentiated.
opaque: Op = Op(
    "stop_gradient",
    lambda x: x,
    spec_of,
    batch=lambda size, batched, x: opaque(x),
    aliasing=Aliasing.VIEW,
    accepts=any_operand,
    moves_elements=True,
)
