"""``holomorphic=True``: complex derivatives, and the test that the function has them.

Any derivative is linear over the reals. That of a holomorphic function also commutes with ``1j``,
which is what the Cauchy-Riemann equations say. So it is applied to three probes: ``v``, ``1j * v``
and a real combination of those two. The second result must be ``1j`` times the first. The third
follows from the others whatever the function, so its error measures the rounding, which at a
stationary point is as large as the slopes themselves.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from functrans._core.errors import ArgumentError, OutputError, UnsupportedError
from functrans._core.source import user_line
from functrans._core.spec import Seeds, Shaped, Value, Values, describe, filled
from functrans._ops.control import check, opaque
from functrans._ops.pointwise import conj, is_complex
from functrans._ops.reductions import largest
from functrans._ops.ufuncs import absolute
from functrans._transforms.derivatives import Rules

_MIXED = np.exp(1j)  # its parts are no simple ratio, so rounding errors cannot cancel in the third
PROBES = (1, 1j, complex(_MIXED))  # each as a multiple of the first
_MARGIN = 1000  # how far a gap must exceed the rounding that was measured


def require_complex(name: str, inputs: Sequence[Shaped], outputs: Sequence[Shaped] = ()) -> None:
    sides = (inputs, ArgumentError, "input"), (outputs, OutputError, "output")
    for values, error, side in sides:
        for value in values:
            if not is_complex(value):
                raise error(
                    f"{name} was given holomorphic=True, but an {side} is {describe(value)}.",
                    f"Make every {side} complex, or leave holomorphic out.",
                )


def require_holomorphic(name: str, along: Value, across: Value, mixed: Value) -> None:
    """Given what a derivative makes of the three probes. Compiled code checks on every call."""
    if not along.size:
        return
    with Rules():
        along, across, mixed = map(opaque, (along, across, mixed))
        rounding = absolute(mixed - along * float(_MIXED.real) - across * float(_MIXED.imag))
        if rounding.ndim:
            rounding = largest(rounding, axes=tuple(range(rounding.ndim)))
        allowed = rounding * _MARGIN + absolute(along) * float(np.finfo(along.dtype).eps) ** 0.5
        refusal = functools.partial(
            UnsupportedError,
            f"{name} was given holomorphic=True, but the function is not holomorphic here: "
            "its slope depends on the direction, as that of conj, real or abs does.",
            "Leave holomorphic out, and differentiate by the real and imaginary parts.",
            user_line(),
        )
        check(~(absolute(across - along * 1j) > allowed), error=refusal)


def holomorphic_gradient(
    pull_back: Callable[[Seeds], Values], inputs: Values, output: Value
) -> Values:
    """The complex derivative of a scalar, which is the conjugate of what 1 is pulled back to."""
    require_complex("grad", inputs, [output])
    found = [pull_back([filled((), output.dtype, probe)]) for probe in PROBES]
    for probed in zip(*found, strict=True):
        require_holomorphic("grad", *probed)
    return list(map(conj, found[0]))
