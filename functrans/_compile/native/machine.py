"""From LLVM IR to machine code, which lives for as long as some compiled program uses it.

An interrupt inside llvmlite could leave its lock held or an object half freed. So LLVM is never
called from the main thread, where signals land, nor from a finaliser.
"""

import _thread
import atexit
import functools
import queue
import re
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from functrans._compile.native import disk, symbols
from functrans._compile.native.ir import NAME, OPTIMISED
from functrans._core import host

_WAY_OF_COMPILING = 1  # raise it with any change to how a given text becomes code
_ADDRESS = "inttoptr (i64 "
_LIBRARY_CALLS = re.compile(r"call (\w+) (@(?!llvm)\w+)\((.*)\)")
# LLVM itself calls C for these, on a processor that has no instruction for them.
_IMPLIED_CALLS = re.compile(r"@llvm\.(floor|ceil|trunc|rint|fma)\.\w*f(32|64)")


class _Memory:
    """Stands for an engine's executable memory, which the next compilation after its end frees."""


class Code:
    """A compiled routine, which keeps its memory alive."""

    def __init__(self, address: int, memory: _Memory) -> None:
        self.address, self._memory = address, memory


_compiled: weakref.WeakValueDictionary[str, Code] = weakref.WeakValueDictionary()
_engines: dict[weakref.ref[_Memory], tuple[Any, Any]] = {}  # each with its context
_lock = threading.RLock()
host.at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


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
    features = llvm.get_host_cpu_features().flatten()
    # LLVM overrates x86's gathers and scatters: one element at a time is up to ten times as fast.
    features += ",+prefer-no-gather,+prefer-no-scatter" * ("+sse2" in features)
    return target, llvm.get_host_cpu_name(), features


@functools.cache
def _features() -> list[str]:
    return _beyond_signals(_host)[2].split(",")  # type: ignore[no-any-return]


def vector_bytes() -> int:
    return 64 if "+avx512f" in _features() else 32 if "+avx" in _features() else 16


def vector_registers() -> int:
    return 16 if "+sse2" in _features() and "+avx512f" not in _features() else 32


def _declarations(text: str) -> dict[str, str]:
    """One for each C function that some code calls, by its name."""
    calls = {(r, n, a.count(",") + 1) for r, n, a in _LIBRARY_CALLS.findall(text)}
    traits = "nounwind willreturn memory(none) nobuiltin"
    return {
        name[1:]: f"declare {result} {name}({', '.join([result] * count)}) {traits}"
        for result, name, count in calls
    } | symbols.declarations(text)


def _implied_calls(text: str) -> set[str]:
    """The C functions that LLVM may call although the code does not name them."""
    names = {name + "f" * (bits == "32") for name, bits in _IMPLIED_CALLS.findall(text)}
    names |= {"memcpy", "memmove", "memset"} if OPTIMISED in text else set()
    return names | {"fmod", "fmodf"} if " frem " in text else names


_linked: set[str] = set()


def _link(names: set[str]) -> None:
    """Tell LLVM where C's functions are. It would compile a missing one as a call of address 0."""
    for name in sorted(names - _linked):
        address = symbols.address_of(name) or llvm.address_of_symbol(name) or host.c_function(name)
        if not address:
            raise host.NoMachineCode(f"the C library has no function {name}")
        llvm.add_symbol(name, address)
        _linked.add(name)


def _require_executable_memory() -> None:
    """LLVM does not notice when the system denies it, and the first call would crash."""
    try:
        llvm.check_jit_execution()
    except OSError as error:
        raise host.NoMachineCode("the system does not let memory be made executable") from error


def _optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine, fully: bool) -> None:
    """Most code is vectorised already, so LLVM need only tidy it."""
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization, options.slp_vectorization = True, False
    builder = llvm.create_pass_builder(machine, options)
    passes = builder.getModulePassManager() if fully else llvm.create_new_module_pass_manager()
    if not fully:
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
    passes.run(module, builder)


def _target_machine() -> llvm.TargetMachine:
    target, cpu, features = _host()
    return target.create_target_machine(cpu, features, opt=2, jit=True)


def _object_code(source: str, fully: bool) -> bytes:
    context, machine = llvm.create_context(), _target_machine()
    with context, machine, llvm.parse_assembly(source, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        module.verify()
        _optimise(module, machine, fully)
        return bytes(machine.emit_object(module))


def _kept_object_code(source: str, fully: bool) -> bytes:
    if _ADDRESS in source:  # which means nothing to another process
        return _object_code(source, fully)
    versions = f"{_WAY_OF_COMPILING} {llvmlite.__version__} {llvm.llvm_version_info}"
    key = disk.key_of(versions, llvm.get_process_triple(), *_host()[1:], source)
    if (code := disk.load(key)) is None:
        disk.store(key, code := _object_code(source, fully))
    return code


def _compile(texts: list[str]) -> list[Code]:
    _require_executable_memory()
    source = "\n".join(text.replace(NAME, f"@routine{n}") for n, text in enumerate(texts))
    declarations = _declarations(source)
    source = "\n".join([*sorted(declarations.values()), source])
    code = _kept_object_code(source, fully=texts[0].startswith(OPTIMISED))
    context, memory = llvm.create_context(), _Memory()
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("", context), _target_machine())
    _engines[weakref.ref(memory)] = engine, context
    _link({*declarations, *_implied_calls(source)})  # only with an engine does LLVM search for them
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return [Code(engine.get_function_address(f"routine{n}"), memory) for n in range(len(texts))]


def machine_code(texts: Iterable[str]) -> dict[str, Code]:
    """Compile functions, each distinct one once."""
    known = {text: _compiled.get(text) for text in set(texts)}
    missing = sorted(text for text, code in known.items() if code is None)

    def compile_missing() -> dict[str, Code]:
        with _lock:
            _free_unused()
            made: dict[str, Code] = {}
            for fully in {text.startswith(OPTIMISED) for text in missing}:
                alike = [text for text in missing if text.startswith(OPTIMISED) == fully]
                made.update(zip(alike, _compile(alike), strict=True))
            _compiled.update(made)
            return made

    made = _beyond_signals(compile_missing) if missing else {}
    return {text: code or made[text] for text, code in known.items()}
