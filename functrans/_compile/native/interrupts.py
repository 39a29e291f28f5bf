"""Lets Ctrl-C stop machine code, which runs without the GIL.

A loop burns fuel in proportion to its work. When that runs out, after some milliseconds, it takes
the GIL and runs Python's signal handlers. An exception from one stays set while the code returns,
and ``ctypes`` then raises it.
"""

import contextlib
from collections.abc import Iterator

from functrans._compile.native.ir import Function, Operand
from functrans._compile.native.symbols import named_function
from functrans._core import host

FUEL = 2**25  # in additions, roughly
_SIGNATURES = {
    "PyErr_CheckSignals": "i32",
    "PyErr_Occurred": "ptr",
    "PyEval_RestoreThread": "void ptr",
    "PyEval_SaveThread": "ptr",
    "PyGILState_Ensure": "i32",
    "PyGILState_Release": "void i32",
}


def python_function(name: str) -> str:
    """One of the C API's, as an operand of ``call``."""
    result, *parameters = _SIGNATURES[name].split()
    return named_function(name, host.python_function(name), result, parameters)


def burn(f: Function, fuel: str, cost: Operand) -> None:
    f.set(fuel, f.subtract(f.get(fuel), cost))


def is_interrupted(f: Function) -> str:
    state = f(f"call i32 {python_function('PyGILState_Ensure')}()")
    status = f(f"call i32 {python_function('PyErr_CheckSignals')}()")
    f.do(f"call void {python_function('PyGILState_Release')}(i32 {state})")
    return f(f"icmp ne i32 {status}, 0")


@contextlib.contextmanager
def when_out_of(f: Function, fuel: str) -> Iterator[None]:
    with f.when(f.compare("slt", f.get(fuel), 0), is_rare=True):
        f.set(fuel, FUEL)
        yield


def leave_if_interrupted(f: Function, result: str) -> None:
    f.leave_unless(f(f"xor i1 {is_interrupted(f)}, 1"), result)
