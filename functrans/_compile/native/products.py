"""Products of stacks of matrices with any strides, on our own threads.

A tile of the result stays in registers, a panel of the right matrix in the first cache, and a block
of the left in the second. Each element's terms are added in one order, however the work is cut.
"""

import functools
from typing import NamedTuple

from functrans._compile.native.expressions import register_type
from functrans._compile.native.ir import Function, Operand, lane_numbers
from functrans._compile.native.machine import vector_bytes, vector_registers
from functrans._compile.native.memory import Region, allocate
from functrans._compile.native.steps import Routine, addresses
from functrans._compile.native.threads import MAX_PIECES, thread_count
from functrans._compile.native.vectors import Lanes
from functrans._core.spec import DType

_PANEL_BYTES = 16 * 1024
_BLOCK_ROWS = 144
_PIECE_WORK = 100_000  # multiplications


class _Tile(NamedTuple):
    rows: int
    columns: int  # two registers' worth
    depth: int  # of a panel


def _tile(dtype: DType) -> _Tile:
    width = 2 * vector_bytes()
    return _Tile(vector_registers() * 3 // 8, width // dtype.itemsize, _PANEL_BYTES // width)


class _Sizes(NamedTuple):
    """The words after the addresses. A task is one block of one matrix of the result."""

    left_stack: Operand
    left_row: Operand
    left_step: Operand
    right_stack: Operand
    right_step: Operand
    right_column: Operand
    target_stack: Operand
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
    def __init__(self, dtype: DType, packs_left: bool, is_right_dense: bool) -> None:
        self._f = f = Function()
        self._dtype, self._packs_left, self._is_right_dense = dtype, packs_left, is_right_dense
        self._tile = _tile(dtype)
        self._lanes = Lanes(f, self._tile.columns)
        self._item, self._vector = register_type(dtype), self._lanes.kind(dtype)
        self._left, self._right, self._target, room = (f.pointer(2 * n) for n in range(4))
        self._n = _Sizes(*(f.word(8 + n) for n in range(len(_Sizes._fields))))
        self._block = self._at(room, ("%thread", self._n.room_per_thread))
        self._panel = f.variable(f"[{self._tile.depth} x {self._vector}]")

    def _at(self, pointer: str, *moves: tuple[Operand, Operand]) -> str:
        for index, stride in moves:
            pointer = self._f.moved(pointer, self._f.multiply(index, stride), self._dtype.itemsize)
        return pointer

    def _clamped(self, first: str, count: int, stop: str) -> list[str]:
        """Consecutive indices. At an edge they repeat the last, which does that work twice."""
        f = self._f
        return [f.least(f.add(first, n), f.subtract(stop, 1)) for n in range(count)]

    def text(self) -> str:
        f, n = self._f, self._n
        first = f.multiply("%piece", n.tasks_per_piece)
        with f.count(f.least(f.add(first, n.tasks_per_piece), n.tasks), start=first) as task:
            rest, column_block = f.divide(task, n.column_blocks)
            matrix, row_block = f.divide(rest, n.row_blocks)
            row = f.multiply(row_block, n.block_rows)
            column = f.multiply(column_block, n.block_columns)
            self._task(
                self._at(self._left, (matrix, n.left_stack), (row, n.left_row)),
                self._at(self._right, (matrix, n.right_stack), (column, n.right_column)),
                self._at(self._target, (matrix, n.target_stack), (row, n.columns), (column, 1)),
                f.least(n.block_rows, f.subtract(n.rows, row)),
                f.least(n.block_columns, f.subtract(n.columns, column)),
            )
        return f.text()

    def _task(self, left: str, right: str, target: str, rows: str, columns: str) -> None:
        f, n, tile = self._f, self._n, self._tile
        with f.count(n.depth, tile.depth) as start:
            depth = f.least(tile.depth, f.subtract(n.depth, start))
            block = self._at(left, (start, n.left_step))
            if self._packs_left:
                self._pack_block(block, rows, depth)
            with f.count(columns, tile.columns) as column:
                width = f.least(tile.columns, f.subtract(columns, column))
                panel = self._at(right, (start, n.right_step), (column, n.right_column))
                self._pack_panel(panel, width, depth)
                with f.count(rows, tile.rows) as row:
                    each = self._clamped(row, tile.rows, rows)
                    if self._packs_left:
                        lines = [
                            self._at(self._block, (row, depth), (i, 1)) for i in range(len(each))
                        ]
                    else:
                        lines = [self._at(block, (i, n.left_row)) for i in each]
                    places = [self._at(target, (i, n.columns), (column, 1)) for i in each]
                    for place in places:
                        f.do(f"call void @llvm.prefetch.p0(ptr {place}, i32 1, i32 3, i32 1)")
                    self._deliver(self._multiply(lines, depth), places, width, start)

    def _pack_block(self, block: str, rows: str, depth: str) -> None:
        f, n, height = self._f, self._n, self._tile.rows
        with f.count(depth) as step, f.count(rows, height) as row:
            for lane, index in enumerate(self._clamped(row, height, rows)):
                source = self._at(block, (index, n.left_row), (step, n.left_step))
                place = self._at(self._block, (row, depth), (step, height), (lane, 1))
                value = f(f"load {self._item}, ptr {source}, align 1")
                f.do(f"store {self._item} {value}, ptr {place}")

    def _pack_panel(self, panel: str, width: str, depth: str) -> None:
        f, n, lanes = self._f, self._n, self._lanes
        is_whole = f.compare("eq", width, lanes.count) if self._is_right_dense else "false"
        with f.when(is_whole), f.count(depth) as step:
            line = lanes.load(self._at(panel, (step, n.right_step)), self._dtype)
            lanes.store(line, self._at(self._panel, (step, lanes.count)), self._dtype)
        with f.when(f(f"xor i1 {is_whole}, 1")):
            starts = [
                self._at(panel, (i, n.right_column)) for i in self._clamped("0", lanes.count, width)
            ]
            with f.count(depth) as step:
                for lane, start in enumerate(starts):
                    value = f(
                        f"load {self._item}, ptr {self._at(start, (step, n.right_step))}, align 1"
                    )
                    place = self._at(self._panel, (step, lanes.count), (lane, 1))
                    f.do(f"store {self._item} {value}, ptr {place}")

    def _multiply(self, lines: list[str], depth: str) -> list[str]:
        f, vector, lanes = self._f, self._vector, self._lanes
        sums = [f.variable(vector, "zeroinitializer") for _ in lines]
        fused = f"@llvm.fmuladd.v{lanes.count}f{8 * self._dtype.itemsize}"
        with f.count(depth) as step:
            across = lanes.load(self._at(self._panel, (step, lanes.count)), self._dtype)
            for line, total in zip(lines, sums, strict=True):
                place = self._at(line, (step, len(lines) if self._packs_left else 1))
                factor = f.splat(
                    f(f"load {self._item}, ptr {place}, align 1"), self._item, lanes.count
                )
                terms = ", ".join(f"{vector} {x}" for x in (factor, across, f.get(total)))
                f.set(total, f(f"call {vector} {fused}({terms})"))
        return sums

    def _deliver(self, sums: list[str], places: list[str], width: str, start: str) -> None:
        f, vector, lanes = self._f, self._vector, self._lanes
        limit = f.splat(width, "i64", lanes.count)
        inside = f(f"icmp slt <{lanes.count} x i64> {lane_numbers(lanes.count)}, {limit}")
        mask = f"i32 1, <{lanes.count} x i1> {inside}"
        suffix = f"v{lanes.count}f{8 * self._dtype.itemsize}.p0"
        with f.when(f.compare("ne", start, 0)):
            for place, total in zip(places, sums, strict=True):
                arguments = f"ptr {place}, {mask}, {vector} zeroinitializer"
                earlier = f(f"call {vector} @llvm.masked.load.{suffix}({arguments})")
                f.set(total, f(f"fadd {vector} {earlier}, {f.get(total)}"))
        with f.when(is_whole := f.compare("eq", width, lanes.count)):
            for place, total in zip(places, sums, strict=True):
                lanes.store(f.get(total), place, self._dtype)
        with f.when(f(f"xor i1 {is_whole}, 1"), is_rare=True):
            for place, total in zip(places, sums, strict=True):
                value = f"{vector} {f.get(total)}"
                f.do(f"call void @llvm.masked.store.{suffix}({value}, ptr {place}, {mask})")


@functools.cache
def _text(dtype: DType, packs_left: bool, is_right_dense: bool) -> str:
    return _Writer(dtype, packs_left, is_right_dense).text()


def _blocks(length: int, count: int, unit: int) -> tuple[int, int]:
    """The size of about ``count`` blocks of whole tiles, and how many there then are."""
    size = -(-length // (count * unit)) * unit
    return size, -(-length // size)


def product_routine(left: Region, right: Region, target: Region) -> Routine:
    """Each region has three axes, and each matrix of the target is dense."""
    (count, rows, depth), columns, tile = left.shape, right.shape[2], _tile(target.dtype)
    pieces = min(count * rows * depth * columns // _PIECE_WORK or 1, MAX_PIECES)
    sharers = -(-min(pieces, thread_count()) // count)  # of one matrix
    row_blocks = -(-rows // _BLOCK_ROWS)
    if rows >= columns or row_blocks > 1:
        row_blocks += -row_blocks % min(sharers, -(-rows // (_BLOCK_ROWS // 4)))
    block_rows, row_blocks = _blocks(rows, row_blocks, tile.rows)
    block_columns, column_blocks = _blocks(columns, -(-sharers // row_blocks), tile.columns)
    tasks = count * row_blocks * column_blocks
    tasks_per_piece, pieces = _blocks(tasks, pieces, 1)
    packs_left = left.layout.strides[2] != 1
    room = packs_left * block_rows * min(depth, tile.depth)
    scratch = allocate((thread_count() if pieces > 1 else 1, room), target.dtype)
    sizes = (
        *(*left.layout.strides, *right.layout.strides, target.layout.strides[0]),
        *(rows, depth, columns, block_rows, block_columns, row_blocks, column_blocks),
        *(tasks, tasks_per_piece, room),
    )
    text = _text(target.dtype, packs_left, right.layout.strides[2] == 1)
    words = [*addresses(left, right, target, scratch), *sizes]
    return Routine("matrix products", text, words, [target.buffer], pieces)
