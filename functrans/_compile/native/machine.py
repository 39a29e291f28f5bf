"""From LLVM IR to machine code, which lives for as long as some compiled program uses it.

An interrupt inside llvmlite could leave its lock held or an object half freed. So LLVM is never
called from the main thread, where signals land, nor from a finaliser.
"""

import _thread
import atexit
import functools
import os
import queue
import re
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import llvmlite.binding as llvm

from functrans._compile.native.ir import NAME

_LIBRARY_CALLS = re.compile(r"call (\w+) (@(?!llvm)\w+)\((.*)\)")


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


@functools.cache
def _features() -> list[str]:
    return _beyond_signals(_host)[2].split(",")  # type: ignore[no-any-return]


def vector_bytes() -> int:
    return 64 if "+avx512f" in _features() else 32 if "+avx" in _features() else 16


def vector_registers() -> int:
    return 16 if "+sse2" in _features() and "+avx512f" not in _features() else 32


def _declarations(text: str) -> Iterable[str]:
    calls = {(r, n, a.count(",") + 1) for r, n, a in _LIBRARY_CALLS.findall(text)}
    for result, name, count in calls:
        parameters = ", ".join([result] * count)
        yield f"declare {result} {name}({parameters}) nounwind willreturn memory(none)"


def _compile(texts: list[str]) -> list[Code]:
    """The code is vectorised already, so LLVM only tidies it and selects instructions."""
    target, cpu, features = _host()
    machine = target.create_target_machine(cpu, features, opt=2, jit=True)
    source = "\n".join(text.replace(NAME, f"@routine{n}") for n, text in enumerate(texts))
    context = llvm.create_context()
    module = llvm.parse_assembly("\n".join([*_declarations(source), source]), context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    memory = _Memory()
    _engines[weakref.ref(memory)] = engine, context
    return [Code(engine.get_function_address(f"routine{n}"), memory) for n in range(len(texts))]


def machine_code(texts: Iterable[str]) -> dict[str, Code]:
    """Compile functions, each distinct one once."""
    known = {text: _compiled.get(text) for text in set(texts)}
    missing = [text for text, code in known.items() if code is None]

    def compile_missing() -> dict[str, Code]:
        with _lock:
            _free_unused()
            made = dict(zip(missing, _compile(missing), strict=True))
            _compiled.update(made)
            return made

    made = _beyond_signals(compile_missing) if missing else {}
    return {text: code or made[text] for text, code in known.items()}
