"""Writes scalar instructions, loads and stores so that they work on several lanes at once."""

import functools
import re
from collections.abc import Sequence

from functrans._compile.native.elementary import APPROXIMATIONS
from functrans._compile.native.expressions import (
    CONSTANT,
    Expr,
    literal,
    reachable,
    register_type,
    unknown,
)
from functrans._compile.native.ir import Function, Operand, lane_numbers, vector_type
from functrans._compile.native.pointwise import combiner
from functrans._core.spec import DType

_TYPE = re.compile(r"\b(double|float|i\d+)\b")
_LIBRARY_CALL = re.compile(r"call \w+ @(?!llvm)([\w.]+)\(")
_ARGUMENT_TYPE = re.compile(r"(\w+) \{\d+\}")


@functools.cache
def _widened(text: str, lanes: int) -> str:
    return re.sub(r"\.f(32|64)\(", rf".v{lanes}f\1(", _TYPE.sub(rf"<{lanes} x \1>", text))


class Lanes:
    """Adds code to a function. With one lane, that is scalar code."""

    def __init__(self, function: Function, count: int) -> None:
        self._f, self.count = function, count
        # A library is not asked about the lanes before this one. They hold leftovers, and some
        # functions would take for ever over a huge degree.
        self.first_wanted: Operand = 0

    def kind(self, dtype: DType) -> str:
        return vector_type(register_type(dtype), self.count)

    def literal(self, text: str, dtype: DType) -> str:
        return text if self.count == 1 else f"splat ({register_type(dtype)} {text})"

    def select(self, mask: str, dtype: DType, x: str, y: str) -> str:
        kind = self.kind(dtype)
        return self._f(f"select {vector_type('i1', self.count)} {mask}, {kind} {x}, {kind} {y}")

    def apply(self, text: str, dtype: DType, operands: Sequence[str]) -> str:
        """An instruction, which is given as its text for scalars."""
        if self.count == 1:
            return self._f(text.format(*operands))
        if not (call := _LIBRARY_CALL.match(text)):
            return self._f(_widened(text, self.count).format(*operands))
        name = call[1].removesuffix("f") if dtype.itemsize == 4 else call[1]
        if name not in APPROXIMATIONS:
            return self._lane_by_lane(text, dtype, operands)
        names = {(x := unknown(dtype)): operands[0]}
        value, is_unusual = APPROXIMATIONS[name](x)
        if is_unusual is None:
            return self._evaluate(value, names)
        f, result = self._f, self._f.variable(self.kind(dtype), self._evaluate(value, names))
        mask = self._evaluate(is_unusual, names)
        any_lane = f(f"call i1 @llvm.vector.reduce.or.v{self.count}i1(<{self.count} x i1> {mask})")
        with f.when(any_lane, is_rare=True):  # a lane's result must not depend on its neighbours
            exact = self._lane_by_lane(text, dtype, operands)
            f.set(result, self.select(mask, dtype, exact, names[value]))
        return f.get(result)

    def _evaluate(self, root: Expr, names: dict[Expr, str]) -> str:
        for x in reachable([root]):
            if x.text is CONSTANT:
                names[x] = self.literal(literal(x), x.dtype)
            elif x not in names:
                names[x] = self.apply(x.text, x.dtype, [names[y] for y in x.operands])
        return names[root]

    def _lane_by_lane(self, text: str, dtype: DType, operands: Sequence[str]) -> str:
        """The operands may differ from the result in type, but not in size."""
        f, kinds = self._f, _ARGUMENT_TYPE.findall(text)
        result = f.variable(self.kind(dtype), "zeroinitializer")
        rooms = [
            f.variable(vector_type(kind, self.count), x)
            for kind, x in zip(kinds, operands, strict=True)
        ]
        with f.count(self.count, start=self.first_wanted) as lane:
            *places, target = (f.moved(room, lane, dtype.itemsize) for room in (*rooms, result))
            given = (f(f"load {kind}, ptr {x}") for kind, x in zip(kinds, places, strict=True))
            f.do(f"store {register_type(dtype)} {f(text.format(*given))}, ptr {target}")
        return f.get(result)

    def combine(self, reduction: str, dtype: DType, so_far: str, term: str) -> str:
        names = {unknown(dtype): so_far, unknown(dtype): term}
        return self._evaluate(combiner(reduction, dtype)(*names), names)

    def total(self, reduction: str, dtype: DType, vector: str) -> str:
        """The lanes, combined into one scalar."""
        if self.count == 1:
            return vector
        half, kind = Lanes(self._f, self.count // 2), self.kind(dtype)
        halves = (
            f"shufflevector {kind} {vector}, {kind} poison, "
            f"<{half.count} x i32> {lane_numbers(half.count, start, 'i32')}"
            if half.count > 1
            else f"extractelement {kind} {vector}, i64 {start}"
            for start in (0, half.count)
        )
        return half.total(reduction, dtype, half.combine(reduction, dtype, *map(self._f, halves)))

    def _places(self, pointer: str, dtype: DType, stride: Operand, offsets: str) -> list[str]:
        """Each lane's address, unless they are adjacent, when the first stands for all."""
        f = self._f
        if self.count == 1 or (stride == 1 and not offsets):
            return [pointer]
        steps = [f.multiply(lane, stride) for lane in range(self.count)]
        if offsets:
            each = (f"extractelement <{self.count} x i64> {offsets}, i64 {{}}").format
            steps = [f.add(step, f(each(lane))) for lane, step in enumerate(steps)]
        return [f.moved(pointer, step, dtype.itemsize) for step in steps]

    def load(self, pointer: str, dtype: DType, stride: Operand = 1, offsets: str = "") -> str:
        f, places = self._f, self._places(pointer, dtype, stride, offsets)
        item = "i8" if dtype.kind == "b" else register_type(dtype)
        whole = vector_type(item, self.count)
        if len(places) == 1:
            value = f(f"load {whole}, ptr {pointer}, align 1")
        else:
            value = "poison"
            for lane, place in enumerate(places):
                element = f(f"load {item}, ptr {place}, align 1")
                value = f(f"insertelement {whole} {value}, {item} {element}, i64 {lane}")
        return f(f"icmp ne {whole} {value}, zeroinitializer") if dtype.kind == "b" else value

    def compare_lanes(self, relation: str, limit: str) -> str:
        """A mask of how each lane's number compares with a limit."""
        limits = self._f.splat(limit, "i64", self.count)
        return self._f(f"icmp {relation} <{self.count} x i64> {lane_numbers(self.count)}, {limits}")

    def _masked(self, action: str, count: str, pointer: str, dtype: DType) -> tuple[str, str]:
        mask = f"<{self.count} x i1> {self.compare_lanes('slt', count)}"
        name = f"@llvm.masked.{action}.v{self.count}f{8 * dtype.itemsize}.p0"
        return name, f"ptr {pointer}, i32 1, {mask}"

    def load_first(self, count: str, pointer: str, dtype: DType) -> str:
        """Up to ``count`` floating-point lanes. The rest are zero, and touch no memory."""
        (name, place), kind = self._masked("load", count, pointer, dtype), self.kind(dtype)
        return self._f(f"call {kind} {name}({place}, {kind} zeroinitializer)")

    def store_first(self, count: str, value: str, pointer: str, dtype: DType) -> None:
        name, place = self._masked("store", count, pointer, dtype)
        self._f.do(f"call void {name}({self.kind(dtype)} {value}, {place})")

    def store(self, value: str, pointer: str, dtype: DType, stride: Operand = 1) -> None:
        f, places = self._f, self._places(pointer, dtype, stride, "")
        item = "i8" if dtype.kind == "b" else register_type(dtype)
        whole = vector_type(item, self.count)
        if dtype.kind == "b":
            value = f(f"zext {self.kind(dtype)} {value} to {whole}")
        if len(places) == 1:
            f.do(f"store {whole} {value}, ptr {pointer}, align 1")
            return
        for lane, place in enumerate(places):
            element = f(f"extractelement {whole} {value}, i64 {lane}")
            f.do(f"store {item} {element}, ptr {place}, align 1")
