"""The function that walks a table of routines, and the routines that steer it.

An entry of the table is a routine's address, the number of its words, and those words.
"""

import ctypes
import functools
from typing import Any

from functrans._compile.native.interrupts import (
    FUEL,
    burn,
    leave_if_interrupted,
    python_function,
    when_out_of,
)
from functrans._compile.native.ir import NAME, Function
from functrans._compile.native.machine import machine_code
from functrans._compile.native.steps import JUMP, RUN_KERNEL, SUCCESS


def _driver_text() -> str:
    """It gives zero at the end of the table, and runs without the GIL.

    Otherwise the low half of its result is a step's status, and the high half is how many bytes of
    the table follow that step.
    """
    f = Function(f"i64 {NAME}.walk(i64 %first, i64 %end, ptr %tuple)")
    arrays, step = f.moved("%tuple", tuple.__basicsize__), f.variable("i64", "%first")
    fuel = f.variable("i64", FUEL)
    with f.repeat():
        f.leave_unless(f.compare("ne", f.get(step), "%end"), "i64 0")
        entry = f(f"inttoptr i64 {f.get(step)} to ptr")
        routine, words = f(f"load ptr, ptr {entry}"), f.moved(entry, 16)
        status = f(f"call i32 {routine}(ptr {arrays}, ptr {words}, i64 0, i64 0)")
        length = f(f"load i64, ptr {f.moved(entry, 8)}")
        f.set(step, f.add(f.get(step), f.multiply(f.add(length, 2), 8)))
        with f.when(f(f"icmp ne i32 {status}, {SUCCESS}"), is_rare=True):
            remaining = f.multiply(f.subtract("%end", f.get(step)), 2**32)
            stop = f.add(remaining, f(f"zext i32 {status} to i64"))
            f.leave_unless(f(f"icmp eq i32 {status}, {JUMP}"), f"i64 {stop}")
            f.set(step, f.add(f.get(step), f.multiply(f(f"load i64, ptr {words}"), 8)))
            burn(f, fuel, f(f"load i64, ptr {f.moved(words, 8)}"))
            with when_out_of(f, fuel):
                leave_if_interrupted(f, "i64 0")
    outer = Function(f"i64 {NAME}(i64 %first, i64 %end, ptr %tuple)")
    thread = outer(f"call ptr {python_function('PyEval_SaveThread')}()")
    result = outer(f"call i64 {NAME}.walk(i64 %first, i64 %end, ptr %tuple)")
    outer.do(f"call void {python_function('PyEval_RestoreThread')}(ptr {thread})")
    return "\n".join([f.text("unreachable"), outer.text(f"ret i64 {result}")])


def _jump_text() -> str:
    """Its words are how many words to skip, its cost, and the bool that forbids it."""
    f = Function()
    f.leave_unless(f(f"icmp ne i8 {f(f'load i8, ptr {f.pointer(2)}')}, 0"), f"i32 {JUMP}")
    return f.text()


JUMP_UNLESS = _jump_text()
LEAVE_FOR_KERNEL = Function().text(f"ret i32 {RUN_KERNEL}")


@functools.cache
def driver() -> Any:
    """The function that runs the routines of a table, from one address to another."""
    (code,) = machine_code([_driver_text()]).values()
    signature = ctypes.PYFUNCTYPE(
        ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.py_object
    )
    function = signature(code.address)
    function.code = code  # type: ignore[attr-defined]
    return function
