"""Shares the steps of a loop among threads, each with scratch memory of its own.

The steps are the examples of a batch, or have been shown to be independent. A thread takes a turn
of a few steps at a time from one counter, so uneven work evens out, and no step's bits depend on
who runs it. A failure stops only the turns after its own, so the error is that of the first step
to fail, as in Python.
"""

import contextlib
from collections.abc import Iterator, Sequence

from functrans._compile.native.expressions import INDEX
from functrans._compile.native.interrupts import is_interrupted
from functrans._compile.native.ir import Function, Operand
from functrans._compile.native.memory import ARENA, CACHE_LINE, Buffer, allocate
from functrans._compile.native.steps import ASK_NUMPY, Routine, addresses
from functrans._compile.native.symbols import named_function
from functrans._compile.native.threads import MAX_PIECES, thread_count
from functrans._compile.native.tight.code import Code
from functrans._core import host

# The words that the threads share, a line of the cache apart.
_NEXT, _FAILURE, _WORKING = (n * CACHE_LINE // 8 for n in range(3))
_TURNS, _MOST_IN_A_TURN = 32, 256  # for each thread
_WAITING = 2**14  # the fuel that one wait for the others burns

# A failure is one word: from the top, how early its turn is, its piece and its status. So the
# greatest is the first. Ctrl-C, and anything else that is left to NumPy, comes before every turn.
_PIECE = 2**20
_TURN = _PIECE * MAX_PIECES
_FIRST_TURN = 2**62
_ALL_STOP = _FIRST_TURN + _TURN + ASK_NUMPY


def _word(f: Function, board: str, word: int) -> str:
    return f.moved(board, word, 8)


def _read(f: Function, board: str, word: int) -> str:
    return f(f"load atomic i64, ptr {_word(f, board, word)} seq_cst, align 8")


def _update(f: Function, operation: str, board: str, word: int, value: Operand) -> str:
    return f(f"atomicrmw {operation} ptr {_word(f, board, word)}, i64 {value} seq_cst")


class SharedCode(Code):
    """A nest whose outermost loop is shared. ``%rank`` says how early the current turn is."""

    extra_parameters = ("ptr %board", "ptr %rank", "i64 %thread")

    def __init__(self, small: int, kind: str) -> None:
        super().__init__(small)
        self.board = allocate((_WORKING + 1,), INDEX)  # which must begin as zeros
        self._kind = kind
        self._shared: set[Buffer] = set()

    def _is_wanted(self) -> str:
        """Whether no earlier turn has failed."""
        return self.compare("slt", _read(self, "%board", _FAILURE), self("load i64, ptr %rank"))

    @contextlib.contextmanager
    def turns(self, count: Operand, bound: int, cost: int) -> Iterator[str]:
        """The loop itself. Memory that is first named inside it is each thread's own."""
        self._shared = set(self.bases)
        size = min(max(bound // (_TURNS * thread_count()), 1), _MOST_IN_A_TURN)
        with self.repeat() as again:
            turn = _update(self, "add", "%board", _NEXT, 1)
            self.do(
                f"store i64 {self.subtract(_FIRST_TURN, self.multiply(turn, _TURN))}, ptr %rank"
            )
            start = self.multiply(turn, size)
            has_work = self(f"and i1 {self.compare('slt', start, count)}, {self._is_wanted()}")
            self.set(again, has_work)
            with (
                self.when(has_work),
                self.count(self.least(self.add(start, size), count), 1, start) as index,
            ):
                yield index
                self.spend(cost)

    @contextlib.contextmanager
    def refuelling(self) -> Iterator[None]:
        """Only the caller's thread can hear of Ctrl-C, and it then tells the others to stop."""
        self.leave_unless(self._is_wanted(), "i32 0")
        with self.when(self.compare("eq", "%thread", 0)):
            yield

    def routines(self, first_status: int, written: Sequence[Buffer]) -> list[Routine]:
        strides = {
            x: 0
            if x in self._shared or x.array != ARENA
            else -(-x.nbytes // CACHE_LINE) * CACHE_LINE
            for x in self.bases
        }
        for buffer, stride in strides.items():
            buffer.nbytes = max(buffer.nbytes, stride * thread_count())
        f, words = Function(), self.words(first_status)
        board, rank = f.pointer(len(words)), f.variable("i64", 0)
        _update(f, "add", board, _WORKING, 1)
        bases = [
            f.moved(f.pointer(2 * n), "%piece", stride) for n, stride in enumerate(strides.values())
        ]
        status = self.call_from(f, bases, f"ptr {board}", f"ptr {rank}", "i64 %thread")
        with f.when(f(f"icmp ne i32 {status}, 0")):
            place = f.add(f.get(rank), f.multiply("%piece", _PIECE))
            failure = f.add(place, f(f"zext i32 {status} to i64"))
            is_for_numpy = f(f"icmp eq i32 {status}, {ASK_NUMPY}")
            failure = f(f"select i1 {is_for_numpy}, i64 {_ALL_STOP}, i64 {failure}")
            _update(f, "max", board, _FAILURE, failure)
        _update(f, "sub", board, _WORKING, 1)
        with f.when(f.compare("eq", "%thread", 0)):
            _wait_for_others(f, board)
        notes = list(dict.fromkeys(x for y in self.failures for x in (y.note, *y.examples) if x))
        return [
            Routine(
                self._kind,
                self.text_with(f, "0"),
                [*words, *addresses(self.board)],
                [*written, self.board.buffer],
                thread_count(),
            ),
            Routine(
                "reports of errors",
                _report_text([strides[x.buffer] for x in notes]),
                addresses(self.board, *notes),
                [x.buffer for x in notes],
            ),
        ]


def _report_text(strides: Sequence[int]) -> str:
    """Gives the status of the first failure, and puts its piece's notes where they are read."""
    f = Function()
    failure = _read(f, f.pointer(0), _FAILURE)
    f.leave_unless(f.compare("ne", failure, 0), "i32 0")
    piece, status = f.divide(f.divide(failure, _TURN)[1], _PIECE)
    for n, stride in enumerate(strides, 1):
        note = f.pointer(2 * n)
        f.do(f"store i64 {f(f'load i64, ptr {f.moved(note, piece, stride)}')}, ptr {note}")
    return f.text(f"ret i32 {f(f'trunc i64 {status} to i32')}")


def _wait_for_others(f: Function, board: str) -> None:
    """The caller's thread must go on hearing of Ctrl-C for as long as any step runs."""
    fuel = f.variable("i64", _WAITING)
    with f.repeat() as again:
        is_busy = f.compare("ne", _read(f, board, _WORKING), 0)
        goes_on = f.compare("ne", _read(f, board, _FAILURE), _ALL_STOP)
        f.set(again, waits := f(f"and i1 {is_busy}, {goes_on}"))
        with f.when(waits):
            if address := host.yield_function():
                f(f"call i32 {named_function('yield', address, 'i32', [])}()")
            f.set(fuel, f.subtract(f.get(fuel), 1))
            with f.when(f.compare("slt", f.get(fuel), 0), is_rare=True):
                f.set(fuel, _WAITING)
                with f.when(is_interrupted(f)):
                    _update(f, "max", board, _FAILURE, _ALL_STOP)
