"""Workers that share the pieces of a large step. They are machine code, and never take the GIL.

How a step is cut never depends on who is free, so its bits do not either. The caller works too,
and takes whatever nobody else has, so a step finishes even if no worker ever turns up.
"""

import ctypes
import functools
import os

from functrans._compile.native.ir import NAME, Function
from functrans._compile.native.machine import Code, machine_code
from functrans._core import host

MAX_PIECES = 64
_PATIENCE = 2000  # how often an idle worker yields the processor before it sleeps

# The shared state, as cache lines. A job's fields lie beside the number that announces it.
_LINE = 128
_BUSY, _WORKING, _JOB, _CLAIMS = range(4)
_BEDS = _CLAIMS + MAX_PIECES  # for each worker, whether it sleeps and the lock that it sleeps on
_OPEN_JOB, _ROUTINE, _ARRAYS, _WORDS, _PIECES = range(5)
_FIELDS = ("i64", "ptr", "ptr", "ptr", "i64")


@functools.cache
def thread_count() -> int:
    """One for each processor that we may use, unless ``OMP_NUM_THREADS`` asks for fewer."""
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    asked = int(limit) if limit.isdecimal() else 0
    return min(host.processor_count(), asked or MAX_PIECES, MAX_PIECES)


def _python_api(name: str, *arguments: type) -> ctypes._CFuncPtr:  # type: ignore[name-defined]
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, *arguments)((name, ctypes.pythonapi))


def _pointer(address: int | None) -> str:
    return f"inttoptr (i64 {address} to ptr)"


def _python_function(name: str) -> str:
    return _pointer(host.python_function(name))


class _Writer(Function):
    def __init__(self, state: int, *signature: str) -> None:
        super().__init__(*signature)
        self._state = state

    def at(self, line: int | str, field: int = 0) -> str:
        return self.moved(_pointer(self._state + 8 * field), line, _LINE)

    def read(self, place: str) -> str:
        return self(f"load atomic i64, ptr {place} seq_cst, align 8")

    def update(self, operation: str, place: str, value: int | str) -> str:
        return self(f"atomicrmw {operation} ptr {place}, i64 {value} seq_cst")

    def give_way(self) -> None:
        if address := host.yield_function():  # without one, waiting is only less polite
            self(f"call i32 {_pointer(address)}()")

    def run_piece(self, job: list[str], piece: str, thread: int | str) -> None:
        arguments = f"ptr {job[_ARRAYS]}, ptr {job[_WORDS]}, i64 {piece}, i64 {thread}"
        self(f"call i32 {job[_ROUTINE]}({arguments})")

    def take_pieces(self, job: list[str], thread: int | str) -> None:
        """Each thread starts at its own share, whose memory it touched in the previous step."""
        first, _ = self.divide(self.multiply(thread, job[_PIECES]), thread_count())
        with self.count(job[_PIECES]) as turn:
            _, piece = self.divide(self.add(first, turn), job[_PIECES])
            claim = self.at(self.add(_CLAIMS, piece))
            with self.when(self.compare("ne", self.update("xchg", claim, job[0]), job[0])):
                self.run_piece(job, piece, thread)


def _share_text(state: int) -> str:
    """Its words are a routine's address, the number of pieces, and that routine's words."""
    f = _Writer(state)
    job = ["", f("load ptr, ptr %words"), "%arrays", f.moved("%words", 2, 8), f.word(1)]
    is_ours = f.compare("eq", f.update("xchg", f.at(_BUSY), 1), 0)
    with f.when(f(f"xor i1 {is_ours}, 1")), f.count(job[_PIECES]) as piece:
        f.run_piece(job, piece, 0)
    f.leave_unless(is_ours, "i32 0")
    job[_OPEN_JOB] = f.add(f.update("add", f.at(_BUSY, 1), 1), 1)
    for field in range(_ROUTINE, len(job)):
        f.do(f"store {_FIELDS[field]} {job[field]}, ptr {f.at(_JOB, field)}")
    f.update("xchg", f.at(_JOB), job[_OPEN_JOB])
    with f.count(f.least(job[_PIECES], thread_count())) as worker:
        bed = f.add(_BEDS, worker)
        with f.when(f.compare("ne", f.update("xchg", f.at(bed), 0), 0)):
            lock = f(f"load ptr, ptr {f.at(bed, 1)}")
            f.do(f"call void {_python_function('PyThread_release_lock')}(ptr {lock})")
    f.take_pieces(job, 0)
    f.update("xchg", f.at(_JOB), 0)
    with f.repeat() as again:  # every piece is claimed, so it is done once its worker has left
        f.set(again, unfinished := f.compare("ne", f.read(f.at(_WORKING)), 0))
        with f.when(unfinished):
            f.give_way()
    f.update("xchg", f.at(_BUSY), 0)
    return f.text()


def _worker_text(state: int) -> str:
    f = _Writer(state, f"void {NAME}(i64 %thread)")
    bed, last, idle = f.add(_BEDS, "%thread"), f.variable("i64", 0), f.variable("i64", 0)
    with f.repeat():
        number = f.read(f.at(_JOB))
        with f.when(f.compare("sgt", number, f.get(last))):
            f.update("add", f.at(_WORKING), 1)
            with f.when(f.compare("eq", f.read(f.at(_JOB)), number)):  # or its caller has left
                fields = [f(f"load {x}, ptr {f.at(_JOB, n)}") for n, x in enumerate(_FIELDS) if n]
                f.take_pieces([number, *fields], "%thread")
            f.update("sub", f.at(_WORKING), 1)
            f.set(last, number)
            f.set(idle, 0)
        f.give_way()
        f.set(idle, f.add(f.get(idle), 1))
        with f.when(f.compare("sgt", f.get(idle), _PATIENCE)):
            # A job that opens just before this is missed, and its caller does it alone.
            f.update("xchg", f.at(bed), 1)
            lock = f(f"load ptr, ptr {f.at(bed, 1)}")
            f(f"call i32 {_python_function('PyThread_acquire_lock')}(ptr {lock}, i32 1)")
            f.set(idle, 0)
    return f.text("ret void")


class Pool:
    """There is one to a process. Its memory is never freed, as workers outlast the interpreter."""

    def __init__(self) -> None:
        self._size = _LINE * (_BEDS + thread_count())
        memory = _python_api("PyMem_RawCalloc", ctypes.c_size_t, ctypes.c_size_t)
        start = memory(self._size + _LINE, 1)
        self._state = start + -start % _LINE
        texts = _share_text(self._state), _worker_text(self._state)
        code = machine_code(texts)
        self.share: Code = code[texts[0]]
        self._worker = code[texts[1]]
        self._unstarted = list(range(1, thread_count()))
        host.at_fork(after_in_child=self._forget_workers)

    def _forget_workers(self) -> None:
        ctypes.memset(self._state, 0, self._size)
        self._unstarted = list(range(1, thread_count()))

    def start(self) -> None:
        """Start any worker that is not running. If the system refuses one, the rest go on."""
        while self._unstarted:
            try:
                thread = self._unstarted.pop()
            except IndexError:  # another caller took the last
                return
            lock = _python_api("PyThread_allocate_lock")()
            _python_api("PyThread_acquire_lock", ctypes.c_void_p, ctypes.c_int)(lock, 0)
            ctypes.c_void_p.from_address(self._state + _LINE * (_BEDS + thread) + 8).value = lock
            launch = _python_api("PyThread_start_new_thread", ctypes.c_void_p, ctypes.c_int64)
            launch(self._worker.address, thread)


_pools: dict[None, Pool] = {}


def pool() -> Pool:
    # Of two that threads make at once, one is dropped before it has any workers.
    return _pools.get(None) or _pools.setdefault(None, Pool())
