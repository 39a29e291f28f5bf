"""Writes a kernel as nested loops, of which the innermost works on vectors.

Each value is computed in the outermost loop that it varies in. If the vectors do not divide the
innermost axis, the last one overlaps its neighbour, and has no effect in the lanes that it repeats.
"""

import functools
from typing import NamedTuple

from functrans._compile.native.expressions import (
    CONSTANT,
    INDEX,
    LOAD,
    constant,
    literal,
    register_type,
)
from functrans._compile.native.ir import Function, Operand
from functrans._compile.native.kernels import Effect, Instruction
from functrans._compile.native.pointwise import identity
from functrans._compile.native.vectors import Lanes
from functrans._core.spec import DType


class Pieces(NamedTuple):
    """How the outermost axis is shared among threads."""

    last: Operand
    length: Operand
    last_length: Operand
    jumps: tuple[Operand, ...]  # for each region, from one piece to the next


class Nest(NamedTuple):
    """Its words are the regions' addresses, the values of ``%size0`` and so on, and a status."""

    code: tuple[Instruction, ...]
    effects: tuple[Effect, ...]
    extents: tuple[Operand, ...]
    strides: tuple[tuple[Operand, ...], ...]
    dtypes: tuple[DType, ...]
    lanes: int
    is_ragged: bool
    is_in_place: bool  # whether it overwrites anything that it reads
    pieces: Pieces | None
    sizes: int


def _depth(strides: tuple[Operand, ...]) -> int:
    """How many loops must have been entered before an address is known."""
    return max((axis + 1 for axis, stride in enumerate(strides) if stride), default=0)


class _Writer:
    def __init__(self, nest: Nest) -> None:
        self._nest, self._f, self._extents = nest, Function(), list(nest.extents)
        self._scalar, self._vector = Lanes(self._f, 1), Lanes(self._f, nest.lanes)
        self._innermost = len(nest.extents)
        written = {effect.place for effect in nest.effects}
        self._is_new = ""  # in the last vector, the mask of the lanes that it does not repeat
        self._depths: list[int] = []
        for x in nest.code:
            depths = [self._depths[y] for y in x.operands]
            if x.text is LOAD:
                changes = x.payload in written
                depths.append(self._innermost if changes else _depth(nest.strides[x.payload]))
            self._depths.append(max(depths, default=0))
        self._scalars: dict[int, str] = {}
        self._vectors: dict[int, str] = {}
        self._accumulators: dict[Effect, str] = {}

    def text(self) -> str:
        nest, f = self._nest, self._f
        pointers = [f.pointer(2 * n) for n in range(len(nest.dtypes))]
        for n in range(nest.sizes):
            f.do(f"%size{n} = freeze i64 {f.word(2 * len(pointers) + n)}")
        if cut := nest.pieces:
            pointers = self._advanced(pointers, "%piece", cut.jumps)
            is_last = f.compare("eq", "%piece", cut.last)
            self._extents[0] = f(f"select i1 {is_last}, i64 {cut.last_length}, i64 {cut.length}")
        self._level(0, pointers)
        return f.text()

    def _advanced(self, pointers: list[str], index: str, strides: tuple[Operand, ...]) -> list[str]:
        steps = {stride: self._f.multiply(index, stride) for stride in dict.fromkeys(strides)}
        return [
            self._f.moved(pointer, steps[stride], dtype.itemsize) if stride else pointer
            for pointer, stride, dtype in zip(pointers, strides, self._nest.dtypes, strict=True)
        ]

    def _along(self, axis: int) -> tuple[Operand, ...]:
        return tuple(strides[axis] for strides in self._nest.strides)

    def _settles_at(self, effect: Effect) -> int:
        """The depth at which an effect reaches memory."""
        if effect.place is None:
            return 0
        return _depth(self._nest.strides[effect.place]) if effect.reduction else self._innermost

    def _level(self, depth: int, pointers: list[str]) -> None:
        nest, f = self._nest, self._f
        self._compute(depth, pointers, self._scalar, self._scalars)
        settling = [effect for effect in nest.effects if self._settles_at(effect) == depth]
        for effect in settling:
            dtype = nest.code[effect.value].dtype
            self._accumulators[effect] = f.variable(self._vector.kind(dtype), self._neutral(effect))
        if depth == self._innermost - 1:
            self._vector_loop(pointers)
        else:
            with f.count(self._extents[depth]) as index:
                self._level(depth + 1, self._advanced(pointers, index, self._along(depth)))
        for effect in settling:
            dtype, lanes = nest.code[effect.value].dtype, f.get(self._accumulators[effect])
            total = self._vector.total(effect.reduction, dtype, lanes)
            if effect.place is None:
                status = f(f"trunc i64 {f.word(2 * len(pointers) + nest.sizes)} to i32")
                f.leave_unless(total, f"i32 {status}")
                continue
            if 0 in nest.strides[effect.place][:depth]:
                so_far = self._scalar.load(pointers[effect.place], dtype)
                total = self._scalar.combine(effect.reduction, dtype, so_far, total)
            self._scalar.store(total, pointers[effect.place], dtype)

    def _neutral(self, effect: Effect) -> str:
        dtype = self._nest.code[effect.value].dtype
        return self._vector.literal(literal(constant(identity(effect.reduction, dtype))), dtype)

    def _compute(
        self, depth: int, pointers: list[str], lanes: Lanes, names: dict[int, str]
    ) -> None:
        for number, x in enumerate(self._nest.code):
            if self._depths[number] != depth:
                continue
            if x.text is CONSTANT:
                names[number] = x.payload
            elif x.text is LOAD:
                pointer, offsets = self._address(pointers, x.payload, x.operands, lanes, names)
                stride = self._nest.strides[x.payload][-1]
                names[number] = lanes.load(pointer, x.dtype, stride, offsets)
            else:
                names[number] = lanes.apply(x.text, x.dtype, [names[y] for y in x.operands])

    def _address(
        self,
        pointers: list[str],
        place: int,
        offsets: tuple[int, ...],
        lanes: Lanes,
        names: dict[int, str],
    ) -> tuple[str, str]:
        """The address of the first lane, and each lane's own offset if they differ."""
        if not offsets:
            return pointers[place], ""
        if lanes.count > 1 and offsets[0] not in self._scalars:
            each = names[offsets[0]]
            if self._is_new and self._nest.is_in_place:  # an overwritten index may point anywhere
                each = lanes.select(self._is_new, INDEX, each, "zeroinitializer")
            return pointers[place], each
        offset = self._scalars.get(offsets[0]) or names[offsets[0]]
        return self._f.moved(pointers[place], offset, self._nest.dtypes[place].itemsize), ""

    def _vector_loop(self, pointers: list[str]) -> None:
        nest, f, extent = self._nest, self._f, self._extents[-1]
        for number, name in self._scalars.items():
            self._vectors[number] = f.splat(
                name, register_type(nest.code[number].dtype), nest.lanes
            )
        last = f.subtract(extent, nest.lanes)
        with f.count(f.add(last, 1), nest.lanes) as index:
            self._body(self._advanced(pointers, index, self._along(-1)))
        if nest.is_ragged:
            repeated = f(f"and i64 {f.subtract(0, extent)}, {nest.lanes - 1}")
            with f.when(f.compare("ne", repeated, 0)):
                self._is_new = self._vector.compare_lanes("sge", repeated)
                self._vector.first_wanted = repeated if nest.is_in_place else 0
                self._body(self._advanced(pointers, last, self._along(-1)))

    def _body(self, pointers: list[str]) -> None:
        is_new = self._is_new
        nest, f, lanes, names = self._nest, self._f, self._vector, self._vectors
        self._compute(self._innermost, pointers, lanes, names)
        for effect in nest.effects:
            value, dtype = names[effect.value], nest.code[effect.value].dtype
            if effect.place is None or effect in self._accumulators:
                if is_new:
                    value = lanes.select(is_new, dtype, value, self._neutral(effect))
                total = self._accumulators[effect]
                f.set(total, lanes.combine(effect.reduction, dtype, f.get(total), value))
                continue
            pointer, _ = self._address(pointers, effect.place, effect.offsets, lanes, names)
            stride = nest.strides[effect.place][-1]
            if effect.reduction or (is_new and nest.is_in_place):
                old = lanes.load(pointer, dtype, stride)
                if effect.reduction:
                    value = lanes.combine(effect.reduction, dtype, old, value)
                if is_new:
                    value = lanes.select(is_new, dtype, value, old)
            lanes.store(value, pointer, dtype, stride)


@functools.lru_cache(maxsize=1024)
def nest_text(nest: Nest) -> str:
    return _Writer(nest).text()
