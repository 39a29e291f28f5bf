"""The batching check: a custom op's ``batch`` rule must give what a loop over its kernel does."""

from collections.abc import Callable, Sequence

import numpy as np

from functrans._core.spec import NDArray, is_inexact
from functrans._debug.failure import broken


def _differs(found: NDArray, expected: NDArray) -> NDArray:
    """The two may round differently. Each example is judged at its own scale."""
    if not is_inexact(expected):
        return np.asarray(found != expected)
    sizes = np.where(np.isfinite(expected), abs(expected), 0)
    scale = sizes.max(tuple(range(1, expected.ndim)), keepdims=True, initial=0)
    precision = float(np.finfo(expected.dtype).eps)
    allowed = precision ** (1 / 3) * scale + 1000 * precision * scale.max(initial=0)
    return ~np.isclose(found, expected, rtol=0, atol=allowed, equal_nan=True)


def compare(name: str, results: Sequence[NDArray], loop: Callable[[], Sequence[NDArray]]) -> None:
    for number, (found, expected) in enumerate(zip(results, loop(), strict=True)):
        wrong = _differs(found, expected)
        if wrong.any() and not _differs(loop()[number], expected).any():  # or else it is random
            at = tuple(map(int, np.argwhere(wrong)[0]))
            raise broken(
                "batching",
                f"at {list(at)} of result {number}, the `batch` rule of {name} gave {found[at]}, "
                f"but a loop over the examples gives {expected[at]}",
            )
