"""Where machine code cannot run, ``jit`` says so once and runs NumPy's kernels instead."""

import importlib
import itertools
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

from functrans._core.host import NoMachineCode
from functrans._core.source import SourceLine, user_line
from functrans._core.spec import Value
from functrans._ir.program import Program

if TYPE_CHECKING:
    from functrans._compile.native.compiled import NativeProgram

_failures = itertools.count()  # of threads that fail at once, only one draws the zero


class NumpyInstead:
    """A backend that leaves every call to NumPy, and can say why."""

    def __init__(self, reason: str = "") -> None:
        self._reason = reason

    def run(self, arguments: Sequence[Value]) -> None:
        return None

    def explain(self) -> list[str]:
        why = [f"machine code cannot run, because {self._reason}"] if self._reason else []
        return [*why, "every op runs its NumPy kernel"]


def _native(program: Program) -> "NativeProgram":
    try:
        importlib.import_module("llvmlite.binding")
    except Exception as error:  # an OSError, if it is there but its library will not load
        raise NoMachineCode(f"llvmlite cannot be imported ({error})") from error
    from functrans._compile.native.compiled import NativeProgram

    return NativeProgram(program)


def native_or_numpy(program: Program) -> "NativeProgram | NumpyInstead":
    try:
        return _native(program)
    except NoMachineCode as error:
        reason = str(error)
    if not next(_failures):
        filename, line, _ = user_line() or SourceLine(__file__, 0, "")
        message = (
            f"jit cannot run machine code, because {reason}. It uses NumPy's kernels instead, "
            'which is slower. Pass backend="numpy" to choose that without this warning.'
        )
        warnings.warn_explicit(message, RuntimeWarning, filename, line or 0)
    return NumpyInstead(reason)
