"""Recognises, by their frames, the few callers to whom an Array must answer differently."""

import dis
import sys
from collections.abc import Callable
from types import FrameType, MethodType
from typing import Any

from functrans._core.errors import UntracedWriteError

_MODULO = next(
    bytes([step.opcode, step.arg or 0])
    for step in dis.get_instructions(lambda a, b: a % b)
    if step.argrepr == "%"
)
_PANDAS_STORAGE = (
    "pandas.core.construction",
    "pandas.core.internals",
    "pandas.core.dtypes.missing",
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


def is_pandas(caller: FrameType | None) -> bool:
    """pandas would store what passes for an ndarray inside an object that cannot trace it."""
    return caller is not None and caller.f_globals.get("__name__", "")[:7] == "pandas."


def refuse_storing(caller: FrameType | None) -> None:
    """Raise if the caller is a part of pandas that would keep a traced value, or miss its NaN."""
    module = caller.f_globals.get("__name__", "") if caller else ""
    if module.startswith(_PANDAS_STORAGE):
        raise _put_into_pandas(
            "Combine the two with operators, or take the numbers with .to_numpy()."
        )


def _put_into_pandas(fix: str) -> UntracedWriteError:
    return UntracedWriteError(
        "a traced value was put into a plain pandas object, which cannot hold it.", fix
    )


def pandas_priority(is_traced: Callable[[Any], bool]) -> property:
    """A ``__pandas_priority__`` above a DataFrame's, whose operators then leave the work to ours.

    Their augmented forms cannot do that, and would fail obscurely.
    """

    def priority(operand: object) -> int | None:
        caller = sys._getframe(1).f_back
        if not (caller and is_pandas(caller) and caller.f_code.co_name == "_inplace_method"):
            return 5000
        if is_traced(operand):
            raise _put_into_pandas("Write `a = a + b` in place of `a += b`.")
        return None

    return property(priority)


def ufunc_protocol(method: Callable[..., object]) -> property:
    """An ``__array_ufunc__`` that a masked array takes for None, so that its operators defer.

    They ask the instance, and would otherwise convert it. NumPy asks the class, which gives it the
    property itself without running any Python, and then calls that.
    """

    class Protocol(property):
        __call__ = staticmethod(method)

    def bound(instance: object) -> MethodType | None:
        is_masked_operator = sys._getframe(1).f_code.co_name == "_delegate_binop"
        return None if is_masked_operator else MethodType(method, instance)

    return Protocol(bound)


def is_formatting(caller: FrameType | None) -> bool:
    """Whether ``float()`` was called by the ``%`` operator, which only a string's does."""
    return caller is not None and caller.f_code.co_code[caller.f_lasti :].startswith(_MODULO)
