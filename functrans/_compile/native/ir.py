"""Writes LLVM functions as text, with structured control flow.

A routine is a function ``i32 (ptr arrays, ptr words, i64 piece, i64 thread)``. ``arrays`` points at
the items of a Python tuple of ndarrays, so a call converts no pointers in Python and can release
the GIL. ``words`` holds all that differs between uses of one routine, such as offsets and sizes.
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import TypeVar

NAME = "@ROUTINE"  # what a function's text calls itself
_ROUTINE = f"i32 {NAME}(ptr %arrays, ptr %words, i64 %piece, i64 %thread)"
_DATA_POINTER = object.__basicsize__  # an ndarray's first field after the object header

OPTIMISED = "; optimise"  # the first line of a routine that is not yet vectorised

Operand = str | int
Item = TypeVar("Item")


def vector_type(kind: str, lanes: int) -> str:
    return kind if lanes == 1 else f"<{lanes} x {kind}>"


def lane_numbers(lanes: int, start: int = 0, kind: str = "i64") -> str:
    return f"<{', '.join(f'{kind} {start + lane}' for lane in range(lanes))}>"


class Function:
    """Calling it with an instruction adds that, and gives the name of its result."""

    def __init__(self, signature: str = _ROUTINE) -> None:
        self.signature = signature
        self._variables: dict[str, str] = {}
        self._lines: list[str] = []
        self._number = itertools.count().__next__

    def __call__(self, instruction: str) -> str:
        name = f"%v{self._number()}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def do(self, *instructions: str) -> None:
        self._lines += instructions

    @contextlib.contextmanager
    def at_start(self) -> Iterator[None]:
        """Write instructions that run before all others."""
        later, self._lines = self._lines, []
        yield
        later[:0], self._lines = self._lines, later

    def text(self, last: str = "ret i32 0") -> str:
        room = (f"{name} = alloca {kind}" for name, kind in self._variables.items())
        return "\n".join([f"define {self.signature} nounwind {{", *room, *self._lines, last, "}"])

    def add(self, x: Operand, y: Operand) -> str:
        return self(f"add nsw i64 {x}, {y}")

    def subtract(self, x: Operand, y: Operand) -> str:
        return self(f"sub nsw i64 {x}, {y}")

    def multiply(self, x: Operand, y: Operand) -> str:
        return self(f"mul nsw i64 {x}, {y}")

    def divide(self, x: Operand, y: Operand) -> tuple[str, str]:
        return self(f"udiv i64 {x}, {y}"), self(f"urem i64 {x}, {y}")

    def least(self, x: Operand, y: Operand) -> str:
        return self(f"call i64 @llvm.smin.i64(i64 {x}, i64 {y})")

    def compare(self, relation: str, x: Operand, y: Operand) -> str:
        return self(f"icmp {relation} i64 {x}, {y}")

    def moved(self, pointer: str, steps: Operand, itemsize: int = 1) -> str:
        return self(f"getelementptr [{itemsize} x i8], ptr {pointer}, i64 {steps}")

    def splat(self, value: str, kind: str, lanes: int) -> str:
        if lanes == 1:
            return value
        whole = vector_type(kind, lanes)
        first = self(f"insertelement {whole} poison, {kind} {value}, i64 0")
        return self(f"shufflevector {whole} {first}, {whole} poison, <{lanes} x i32> splat (i32 0)")

    def prefetch(self, pointer: str, cache: int = 1) -> None:
        self.do(f"call void @llvm.prefetch.p0(ptr {pointer}, i32 0, i32 {4 - cache}, i32 1)")

    def word(self, position: int) -> str:
        return self(f"load i64, ptr {self.moved('%words', position, 8)}")

    def data(self, array: Operand) -> str:
        """The start of the data of one of the call's arrays."""
        item = self(f"load ptr, ptr {self.moved('%arrays', array, 8)}")
        return self(f"load ptr, ptr {self.moved(item, _DATA_POINTER)}")

    def pointer(self, position: int) -> str:
        """The address that two words describe, as an array and an offset."""
        return self.moved(self.data(self.word(position)), self.word(position + 1))

    def variable(self, kind: str, value: Operand | None = None) -> str:
        """Room on the stack, which LLVM turns into a register if it can."""
        name = f"%v{self._number()}"
        self._variables[name] = kind
        if value is not None:
            self.set(name, value)
        return name

    def get(self, variable: str) -> str:
        return self(f"load {self._variables[variable]}, ptr {variable}")

    def set(self, variable: str, value: Operand) -> None:
        self.do(f"store {self._variables[variable]} {value}, ptr {variable}")

    def _labels(self, count: int) -> list[str]:
        return [f"at{self._number()}" for _ in range(count)]

    @contextlib.contextmanager
    def when(self, condition: str, is_rare: bool = False) -> Iterator[None]:
        then, end = self._labels(2)
        odds = ', !prof !{!"branch_weights", i32 1, i32 999}' if is_rare else ""
        self.do(f"br i1 {condition}, label %{then}, label %{end}{odds}", f"{then}:")
        yield
        self.do(f"br label %{end}", f"{end}:")

    def either(self, condition: str, if_true: Item, if_false: Item) -> Iterator[Item]:
        """It gives each of the two, while the code for that case is written."""
        *cases, end = self._labels(3)
        self.do(f"br i1 {condition}, label %{cases[0]}, label %{cases[1]}")
        for label, item in zip(cases, (if_true, if_false), strict=True):
            self.do(f"{label}:")
            yield item
            self.do(f"br label %{end}")
        self.do(f"{end}:")

    def leave_unless(self, condition: str, result: str) -> None:
        stay, leave = self._labels(2)
        self.do(f"br i1 {condition}, label %{stay}, label %{leave}", f"{leave}:")
        self.do(f"ret {result}", f"{stay}:")

    @contextlib.contextmanager
    def repeat(self) -> Iterator[str]:
        """A loop that runs until the variable that this gives is left false."""
        (top, end), again = self._labels(2), self.variable("i1", 1)
        self.do(f"br label %{top}", f"{top}:")
        yield again
        self.do(f"br i1 {self.get(again)}, label %{top}, label %{end}", f"{end}:")

    @contextlib.contextmanager
    def count(self, stop: Operand, step: Operand = 1, start: Operand = 0) -> Iterator[str]:
        """A loop over a range, which must not be empty."""
        counter = self.variable("i64", start)
        with self.repeat() as again:
            yield (index := self.get(counter))
            self.set(counter, following := self.add(index, step))
            self.set(again, self.compare("slt", following, stop))
