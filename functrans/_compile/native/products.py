"""Products of stacks of matrices, on our own threads.

A tile of the result stays in registers, a strip of the left matrix in the first cache, and a packed
block of the right in the second. Each element's terms are added in one order, however the work is
cut.
"""

import functools
from typing import NamedTuple

from functrans._compile.native.expressions import register_type
from functrans._compile.native.ir import Function, Operand
from functrans._compile.native.machine import vector_bytes, vector_registers
from functrans._compile.native.memory import Region, allocate
from functrans._compile.native.steps import Routine, addresses
from functrans._compile.native.threads import MAX_PIECES, thread_count
from functrans._compile.native.vectors import Lanes
from functrans._core.sizes import computed, for_any_size
from functrans._core.spec import DType

_BLOCK_DEPTH = 256
_BLOCK_BYTES = 256 * 1024
_PIECE_WORK = 200_000  # multiplications
_PIECES_PER_THREAD = 4  # so that one who starts late does not keep the rest waiting


def _tile(dtype: DType) -> tuple[int, int]:
    """Rows and columns, which fill three quarters of the registers."""
    return vector_registers() * 3 // 8, 2 * vector_bytes() // dtype.itemsize


class _Sizes(NamedTuple):
    """The words after the addresses. A task is one block of one matrix of the result."""

    left_stack: Operand
    left_row: Operand
    left_step: Operand
    right_stack: Operand
    right_step: Operand
    right_column: Operand
    rows: Operand
    depth: Operand
    columns: Operand
    block_rows: Operand
    block_columns: Operand
    row_blocks: Operand
    column_blocks: Operand
    tasks: Operand
    tasks_per_piece: Operand
    room_per_thread: Operand


class _Writer:
    def __init__(
        self, dtype: DType, is_left_transposed: bool, is_right_transposed: bool, fuses: bool
    ) -> None:
        self._fuses = fuses
        self._f = f = Function()
        self._dtype, self._item = dtype, register_type(dtype)
        self._packs_left, self._gathers_right = is_left_transposed, is_right_transposed
        self._height, self._width = _tile(dtype)
        self._across, self._down = Lanes(f, self._width), Lanes(f, 1 << self._height.bit_length())
        self._left, self._right, self._target, room = (f.pointer(2 * n) for n in range(4))
        self._n = _Sizes(*(f.word(8 + n) for n in range(len(_Sizes._fields))))
        self._block = self._at(room, ("%thread", self._n.room_per_thread))
        self._strip = f.variable(f"[{_BLOCK_DEPTH} x {self._down.kind(dtype)}]")

    def _at(self, pointer: str, *moves: tuple[Operand, Operand]) -> str:
        for index, stride in moves:
            pointer = self._f.moved(pointer, self._f.multiply(index, stride), self._dtype.itemsize)
        return pointer

    def _clamped(self, count: int, available: str) -> list[str]:
        """The first few indices. At an edge they repeat the last, which does that work twice."""
        return [self._f.least(n, self._f.subtract(available, 1)) for n in range(count)]

    def text(self) -> str:
        f, n = self._f, self._n
        first = f.multiply("%piece", n.tasks_per_piece)
        with f.count(f.least(f.add(first, n.tasks_per_piece), n.tasks), start=first) as task:
            rest, column_block = f.divide(task, n.column_blocks)
            matrix, row_block = f.divide(rest, n.row_blocks)
            row = f.multiply(row_block, n.block_rows)
            column = f.multiply(column_block, n.block_columns)
            line = f.add(f.multiply(matrix, n.rows), row)
            self._task(
                self._at(self._left, (matrix, n.left_stack), (row, n.left_row)),
                self._at(self._right, (matrix, n.right_stack), (column, n.right_column)),
                self._at(self._target, (line, n.columns), (column, 1)),
                f.least(n.block_rows, f.subtract(n.rows, row)),
                f.least(n.block_columns, f.subtract(n.columns, column)),
            )
        return f.text()

    def _task(self, left: str, right: str, target: str, rows: str, columns: str) -> None:
        f, n = self._f, self._n
        with f.count(n.depth, _BLOCK_DEPTH) as start:
            depth = f.least(_BLOCK_DEPTH, f.subtract(n.depth, start))
            self._pack_block(self._at(right, (start, n.right_step)), depth, columns)
            with f.count(rows, self._height) as row:
                available = f.subtract(rows, row)
                each = self._clamped(self._height, available)
                strip = self._at(left, (row, n.left_row), (start, n.left_step))
                if self._packs_left:
                    self._pack_strip(strip, depth, available)
                    lines = [self._at(self._strip, (i, 1)) for i in range(self._height)]
                else:
                    lines = [self._at(strip, (i, n.left_row)) for i in each]
                starts = [self._at(target, (f.add(row, i), n.columns)) for i in each]
                with f.count(columns, self._width) as column:
                    places = [self._at(x, (column, 1)) for x in starts]
                    for place in places:
                        f.prefetch(place)
                    sums = self._multiply(lines, self._at(self._block, (column, depth)), depth)
                    self._deliver(sums[::-1], places[::-1], f.subtract(columns, column), start)

    def _pack_block(self, right: str, depth: str, columns: str) -> None:
        """As panels, each one tile wide."""
        f, n, lanes = self._f, self._n, self._across
        if not self._gathers_right:
            with f.count(depth) as step, f.count(columns, self._width) as column:
                source = self._at(right, (step, n.right_step), (column, 1))
                line = lanes.load_first(f.subtract(columns, column), source, self._dtype)
                place = self._at(self._block, (column, depth), (step, self._width))
                lanes.store(line, place, self._dtype)
            return
        with f.count(columns, self._width) as column:
            each = self._clamped(self._width, f.subtract(columns, column))
            sources = [self._at(right, (f.add(column, i), n.right_column)) for i in each]
            with f.count(depth) as step:
                for lane, source in enumerate(sources):
                    value = self._element(self._at(source, (step, n.right_step)))
                    place = self._at(self._block, (column, depth), (step, self._width), (lane, 1))
                    f.do(f"store {self._item} {value}, ptr {place}")

    def _pack_strip(self, strip: str, depth: str, available: str) -> None:
        f, lanes = self._f, self._down
        with f.count(depth) as step:
            source = self._at(strip, (step, self._n.left_step))
            f.prefetch(self._at(source, (2, lanes.count)), cache=2)
            line = lanes.load_first(available, source, self._dtype)
            lanes.store(line, self._at(self._strip, (step, lanes.count)), self._dtype)

    def _element(self, place: str) -> str:
        return self._f(f"load {self._item}, ptr {place}, align 1")

    def _multiply(self, lines: list[str], panel: str, depth: str) -> list[str]:
        f, vector = self._f, self._across.kind(self._dtype)
        sums = [f.variable(vector, "zeroinitializer") for _ in lines]
        fused = f"@llvm.fmuladd.v{self._width}f{8 * self._dtype.itemsize}"
        with f.count(depth) as step:
            across = self._across.load(self._at(panel, (step, self._width)), self._dtype)
            for line, total in zip(lines, sums, strict=True):
                place = self._at(line, (step, self._down.count if self._packs_left else 1))
                factor = f.splat(self._element(place), self._item, self._width)
                if self._fuses:
                    terms = ", ".join(f"{vector} {x}" for x in (factor, across, f.get(total)))
                    f.set(total, f(f"call {vector} {fused}({terms})"))
                else:
                    term = f(f"fmul {vector} {factor}, {across}")
                    f.set(total, f(f"fadd {vector} {f.get(total)}, {term}"))
        return sums

    def _deliver(self, sums: list[str], places: list[str], available: str, start: str) -> None:
        """Where rows share a place at an edge, the one that is stored last is the true one."""
        f, lanes, dtype = self._f, self._across, self._dtype
        with f.when(f.compare("ne", start, 0)):
            for place, total in zip(places, sums, strict=True):
                earlier = lanes.load_first(available, place, dtype)
                f.set(total, lanes.combine("sum", dtype, earlier, f.get(total)))
        with f.when(f.compare("sge", available, self._width)):
            for place, total in zip(places, sums, strict=True):
                lanes.store(f.get(total), place, dtype)
        with f.when(f.compare("slt", available, self._width), is_rare=True):
            for place, total in zip(places, sums, strict=True):
                lanes.store_first(available, f.get(total), place, dtype)


@functools.cache
def _text(dtype: DType, *choices: bool) -> str:
    return _Writer(dtype, *choices).text()


def _blocks(length: int, count: int, unit: int) -> tuple[int, int]:
    """The size of about ``count`` blocks of whole tiles, and how many there then are."""
    size = -(-length // (count * unit)) * unit
    return size, -(-length // size)


class _Cut(NamedTuple):
    """How a product is shared out. All but the last are among its words."""

    block_rows: int
    block_columns: int
    row_blocks: int
    column_blocks: int
    tasks: int
    tasks_per_piece: int
    room_per_thread: int
    pieces: int


@functools.lru_cache(maxsize=1024)
def _cut(dtype: DType, count: int, rows: int, depth: int, columns: int) -> _Cut:
    (height, width), block_depth = _tile(dtype), min(depth, _BLOCK_DEPTH)
    most = min(_PIECES_PER_THREAD * thread_count(), MAX_PIECES) if thread_count() > 1 else 1
    pieces = min(count * rows * depth * columns // _PIECE_WORK or 1, most)
    column_blocks = -(-columns * block_depth * dtype.itemsize // _BLOCK_BYTES)
    sharers = -(-min(pieces, thread_count()) // count)  # of one matrix
    if columns >= rows or column_blocks > 1:
        column_blocks += -column_blocks % min(sharers, -(-columns // (4 * width)))
    block_columns, column_blocks = _blocks(columns, column_blocks, width)
    # Each block of rows packs the right matrix again, so a short one must be needed by a thread.
    row_blocks = max(-(-sharers // column_blocks), min(pieces // count, rows // (32 * height)))
    block_rows, row_blocks = _blocks(rows, row_blocks, height)
    tasks = count * row_blocks * column_blocks
    tasks_per_piece, pieces = _blocks(tasks, pieces, 1)
    blocks = block_rows, block_columns, row_blocks, column_blocks
    return _Cut(*blocks, tasks, tasks_per_piece, block_columns * block_depth, pieces)


def _part_of_cut(dtype: DType, field: int, *lengths: int) -> int:
    return _cut(dtype, *lengths)[field]


@for_any_size
def product_routine(left: Region, right: Region, target: Region, fuses: bool) -> Routine:
    """Each region has three axes. The target is dense, and the left has a unit stride.

    If it ``fuses``, a multiplication and its addition round once, as in BLAS.
    """
    lengths, dtype = (*left.shape, right.shape[2]), target.dtype
    parts = (functools.partial(_part_of_cut, dtype, n) for n in range(len(_Cut._fields)))
    cut = _Cut(*(computed(part, *lengths) for part in parts))
    scratch = allocate((thread_count() if cut.pieces > 1 else 1, cut.room_per_thread), dtype)
    sizes = (*left.layout.strides, *right.layout.strides, *lengths[1:], *cut[:-1])
    text = _text(dtype, left.layout.strides[2] != 1, right.layout.strides[2] != 1, fuses)
    words = [*addresses(left, right, target, scratch), *sizes]
    return Routine("matrix products", text, words, [target.buffer], cut.pieces)
