"""Straight-line scalar code, cut into short functions so that LLVM's time stays linear."""

from collections.abc import Sequence

from functrans._compile.native.expressions import (
    CONSTANT,
    COPY,
    LOAD,
    Expr,
    literal,
    reachable,
    read_lines,
    write_lines,
)
from functrans._compile.native.machine import data_lines, routine_text
from functrans._compile.native.memory import Buffer, Region, allocate
from functrans._compile.native.steps import Require, Step, Store

BLOCK_LENGTH = 250


class Block:
    """Scalar instructions, stores and requirements that become one function."""

    def __init__(self, spills: dict[Expr, Region]) -> None:
        self.items: list[Expr | Store | Require] = []
        self.buffers: list[Buffer] = []
        self._spills = spills  # where each value that a later block needs is kept

    def text(self) -> str:
        """The function's IR. The arena must have been planned, because offsets are built in."""
        lines: list[str] = []
        names: dict[Expr, str] = {}
        arrays: set[int] = set()

        def address(region: Region) -> str:
            arrays.add(region.buffer.array)
            name = f"%p{len(lines)}"
            base = f"%array{region.buffer.array}"
            lines.append(f"{name} = getelementptr i8, ptr {base}, i64 {region.byte_offset}")
            return name

        def fetch(x: Expr, region: Region) -> str:
            name = names[x] = f"%v{len(lines)}"
            lines.extend(read_lines(name, x.dtype, address(region)))
            return name

        def operand(x: Expr) -> str:
            return names.get(x) or (literal(x) if x.text is CONSTANT else fetch(x, self._spills[x]))

        for item in self.items:
            if isinstance(item, Expr):
                if item.text is LOAD:
                    fetch(item, item.payload)
                elif item.text is COPY:
                    names[item] = operand(item.operands[0])
                else:
                    instruction = item.text.format(*map(operand, item.operands))
                    names[item] = f"%v{len(lines)}"
                    lines.append(f"{names[item]} = {instruction}")
                if item in self._spills:
                    lines += write_lines(names[item], item.dtype, address(self._spills[item]))
            elif isinstance(item, Store):
                lines += write_lines(operand(item.value), item.value.dtype, address(item.target))
            else:
                holds, label = operand(item.value), len(lines)
                lines.append(f"br i1 {holds}, label %holds{label}, label %fails{label}")
                lines += [f"fails{label}:", f"ret i32 {item.status}", f"holds{label}:"]
        bases = [line for array in sorted(arrays) for line in data_lines(f"%array{array}", array)]
        return routine_text(*bases, *lines, "ret i32 0")


def schedule(steps: Sequence[Step]) -> list[Step | Block]:
    """The steps in order, with the scalar work that they need gathered into blocks between them."""
    needed = reachable(step.value for step in steps if isinstance(step, Store | Require))
    items: list[Expr | Step] = [*(x for x in needed if x.text is not CONSTANT), *steps]
    scheduled: list[Step | Block] = []
    spills: dict[Expr, Region] = {}
    homes: dict[Expr, Block] = {}
    block = None
    for item in sorted(items, key=lambda item: item.serial):
        if not isinstance(item, Expr | Store | Require):
            scheduled.append(item)
            block = None
            continue
        if block is None or len(block.items) >= BLOCK_LENGTH:
            scheduled.append(block := Block(spills))
        block.items.append(item)
        if isinstance(item, Expr):
            homes[item] = block
            if item.text is LOAD:
                block.buffers.append(item.payload.buffer)
        elif isinstance(item, Store):
            block.buffers.append(item.target.buffer)
        for x in item.operands if isinstance(item, Expr) else (item.value,):
            if homes.get(x, block) is not block:
                if x not in spills:
                    spills[x] = allocate((), x.dtype)
                    homes[x].buffers.append(spills[x].buffer)
                block.buffers.append(spills[x].buffer)
    return scheduled
