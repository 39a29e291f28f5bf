"""Recognises, by their frames, the few callers to whom an Array must answer differently."""

import dis
from types import FrameType

_MODULO = next(
    bytes([step.opcode, step.arg or 0])
    for step in dis.get_instructions(lambda a, b: a % b)
    if step.argrepr == "%"
)


def is_foreign_operator(caller: FrameType | None) -> bool:
    """SciPy leaves ``sparse @ x`` to us, and JAX ``array * x``, only if x is no ndarray."""
    if caller is None:
        return False
    name = caller.f_code.co_name
    return name == "_matmul_dispatch" or (
        name.startswith(("_operator_", "deferring_binary_op"))
        and caller.f_globals.get("__name__", "").startswith("jax.")
    )


def is_formatting(caller: FrameType | None) -> bool:
    """Whether ``float()`` was called by the ``%`` operator, which only a string's does."""
    return caller is not None and caller.f_code.co_code[caller.f_lasti :].startswith(_MODULO)
