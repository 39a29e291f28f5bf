"""From LLVM IR to machine code, which lives for as long as some compiled program uses it.

Every routine has the signature ``i32 (ptr arrays, ptr words)``. ``arrays`` points at the items of
a Python tuple of ndarrays, so a call converts no pointers in Python and can release the GIL.

An interrupt inside llvmlite could leave its lock held or an object half freed. So LLVM is never
called from the main thread, where signals land, nor from a finaliser.
"""

import _thread
import atexit
import ctypes
import functools
import os
import queue
import re
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import llvmlite.binding as llvm

from functrans._compile.native.steps import JUMP, RUN_KERNEL, SUCCESS

NAME = "@ROUTINE"  # what a routine's text calls itself
_DATA_POINTER = object.__basicsize__  # an ndarray's first field after the object header
_CALLS = re.compile(r"call (\w+) (@(?!ROUTINE)[\w.]+)\((.*)\)")

# It gives zero at the end of the table. Otherwise the low half of its result is a step's status,
# and the high half is how many bytes of the table follow that step.
_DRIVER = f"""
define i64 {NAME}(ptr %first, ptr %end, ptr %tuple) {{
entry:
  %arrays = getelementptr i8, ptr %tuple, i64 {tuple.__basicsize__}
  br label %test
test:
  %step = phi ptr [%first, %entry], [%next, %run], [%target, %jump]
  %done = icmp eq ptr %step, %end
  br i1 %done, label %succeed, label %run
run:
  %routine = load ptr, ptr %step
  %length.at = getelementptr i64, ptr %step, i64 1
  %length = load i64, ptr %length.at
  %words = getelementptr i64, ptr %step, i64 2
  %status = call i32 %routine(ptr %arrays, ptr %words)
  %next = getelementptr i64, ptr %words, i64 %length
  switch i32 %status, label %stop [i32 {SUCCESS}, label %test i32 {JUMP}, label %jump]
jump:
  %distance = load i64, ptr %words
  %target = getelementptr i64, ptr %step, i64 %distance
  br label %test
succeed:
  ret i64 0
stop:
  %next.address = ptrtoint ptr %next to i64
  %end.address = ptrtoint ptr %end to i64
  %remaining = sub i64 %end.address, %next.address
  %high = shl i64 %remaining, 32
  %low = zext i32 %status to i64
  %result = or i64 %high, %low
  ret i64 %result
}}"""


def word_lines(name: str, position: int) -> list[str]:
    return [
        f"{name}.at = getelementptr i64, ptr %words, i64 {position}",
        f"{name} = load i64, ptr {name}.at",
    ]


def data_lines(name: str, array: int | str) -> list[str]:
    """Lines that name the start of the data of one of the call's arrays."""
    return [
        f"{name}.item = getelementptr ptr, ptr %arrays, i64 {array}",
        f"{name}.object = load ptr, ptr {name}.item",
        f"{name}.field = getelementptr i8, ptr {name}.object, i64 {_DATA_POINTER}",
        f"{name} = load ptr, ptr {name}.field",
    ]


def pointer_lines(name: str, position: int) -> list[str]:
    """Lines that name the address of the region that two of the words describe."""
    return [
        *word_lines(f"{name}.array", position),
        *word_lines(f"{name}.offset", position + 1),
        *data_lines(f"{name}.data", f"{name}.array"),
        f"{name} = getelementptr i8, ptr {name}.data, i64 {name}.offset",
    ]


def routine_text(*lines: str) -> str:
    return "\n".join([f"define i32 {NAME}(ptr %arrays, ptr %words) nounwind {{", *lines, "}"])


# Its words are the distance to jump, in words, and the region of the bool that forbids it.
JUMP_UNLESS = routine_text(
    *pointer_lines("%flag", 1),
    "%byte = load i8, ptr %flag",
    "%holds = icmp ne i8 %byte, 0",
    f"%status = select i1 %holds, i32 {SUCCESS}, i32 {JUMP}",
    "ret i32 %status",
)
LEAVE_FOR_KERNEL = routine_text(f"ret i32 {RUN_KERNEL}")


class _Memory:
    """Stands for an engine's executable memory, which the next compilation after its end frees."""


class Code:
    """A compiled routine, which keeps its memory alive."""

    def __init__(self, address: int, memory: _Memory) -> None:
        self.address, self._memory = address, memory


_compiled: weakref.WeakValueDictionary[str, Code] = weakref.WeakValueDictionary()
_engines: dict[weakref.ref[_Memory], tuple[Any, Any]] = {}  # each with its context
_lock = threading.RLock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@atexit.register
def _finish_compiling() -> None:
    """An interrupted compilation runs on, and would crash if LLVM were unloaded under it."""
    with _lock:
        pass


def _beyond_signals(work: Callable[[], Any]) -> Any:
    """Do some work where no signal can cut it short. Only the wait for it can be interrupted."""
    if threading.get_ident() != threading.main_thread().ident:
        return work()
    outcomes: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def report() -> None:
        try:
            outcomes.put(work())
        except BaseException as error:
            outcomes.put(error)

    _thread.start_new_thread(report, ())  # `Thread.start` is itself unsafe to interrupt
    if isinstance(outcome := outcomes.get(), BaseException):
        raise outcome
    return outcome


def _free_unused() -> None:
    for memory in [memory for memory in _engines if memory() is None]:
        engine, context = _engines.pop(memory)
        engine.close()  # first, because it needs its context
        context.close()


@functools.cache
def _host() -> tuple[Any, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _declarations(text: str) -> Iterable[str]:
    for result, name, count in {(r, n, a.count(",") + 1) for r, n, a in _CALLS.findall(text)}:
        parameters = ", ".join([result] * count)
        yield f"declare {result} {name}({parameters}) nounwind willreturn memory(none)"


def _compile(texts: list[str], optimise: bool) -> list[Code]:
    target, cpu, features = _host()
    machine = target.create_target_machine(cpu, features, opt=3 if optimise else 1, jit=True)
    source = "\n".join(text.replace(NAME, f"@routine{n}") for n, text in enumerate(texts))
    context = llvm.create_context()
    module = llvm.parse_assembly("\n".join([*_declarations("\n".join(texts)), source]), context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    if optimise:
        builder = llvm.create_pass_builder(
            machine, llvm.create_pipeline_tuning_options(speed_level=3)
        )
        builder.getModulePassManager().run(module, builder)
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    memory = _Memory()
    _engines[weakref.ref(memory)] = engine, context
    return [Code(engine.get_function_address(f"routine{n}"), memory) for n in range(len(texts))]


def machine_code(texts: Iterable[str], optimise: bool) -> dict[str, Code]:
    """Compile routines, each distinct one once. Only loops repay LLVM's optimiser."""
    known = {text: _compiled.get(text) for text in texts}
    missing = [text for text, code in known.items() if code is None]

    def compile_missing() -> dict[str, Code]:
        with _lock:
            _free_unused()
            made = dict(zip(missing, _compile(missing, optimise), strict=True))
            _compiled.update(made)
            return made

    made = _beyond_signals(compile_missing) if missing else {}
    return {text: code or made[text] for text, code in known.items()}


@functools.cache
def driver() -> Any:
    """The function that runs the routines of a table, from one address to another."""
    code = machine_code([_DRIVER], optimise=False)[_DRIVER]
    signature = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.py_object)
    function = signature(code.address)
    function.code = code  # type: ignore[attr-defined]
    return function
