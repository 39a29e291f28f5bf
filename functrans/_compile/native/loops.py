"""Loop nests. Addresses and long extents arrive as words, so like loops share one function."""

from typing import NamedTuple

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
from functrans._compile.native.machine import NAME, pointer_lines, word_lines
from functrans._compile.native.memory import Region
from functrans._compile.native.steps import Loop, Routine

_BUILT_IN = 8  # extents and strides up to this are constants, which LLVM unrolls and interleaves


class _Axis(NamedTuple):
    extent: int
    strides: tuple[int, ...]  # one for each region


def _axes(loop: Loop, regions: list[Region]) -> list[_Axis]:
    """The loops from outermost to innermost, with neighbours merged where memory allows."""
    axes = [
        _Axis(extent, tuple([region.layout.strides[axis] for region in regions]))
        for axis, extent in enumerate(loop.shape)
        if extent > 1
    ]
    if not loop.in_order:
        # Step least through memory innermost. A large region counts for more than a small one.
        weights = [len(region.layout.span) for region in regions]
        axes.sort(
            key=lambda axis: -sum(w * abs(s) for w, s in zip(weights, axis.strides, strict=True))
        )
    merged: list[_Axis] = []
    for extent, strides in axes:
        joins = merged and merged[-1].strides == tuple([extent * stride for stride in strides])
        merged.append(_Axis(extent * (merged.pop().extent if joins else 1), strides))
    return merged


class _Writer:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        roots = [loop.value, *(loop.target.operands if loop.target else ())]
        self._nodes = reachable(roots)
        loads = [x for x in self._nodes if x.text is LOAD] + ([loop.target] if loop.target else [])
        self._regions = list(dict.fromkeys(x.payload for x in loads))
        self._words: list[int | Region] = []
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._names: dict[Expr, str] = {}
        self._parameters: list[str] = []

    def _size(self, number: int) -> str:
        return str(number) if abs(number) <= _BUILT_IN else self._word(number)

    def _word(self, number: int) -> str:
        name = f"%word{len(self._parameters)}"
        self._prologue += word_lines(name, self._position())
        self._words.append(number)
        self._parameters.append(f"i64 {name}")
        return name

    def _position(self) -> int:
        return sum(2 if isinstance(word, Region) else 1 for word in self._words)

    def _advance(self, pointer: str, region: Region, elements: str) -> str:
        name = f"%p{len(self._lines)}"
        element = f"[{region.dtype.itemsize} x i8]"
        self._lines.append(
            f"{name} = getelementptr inbounds {element}, ptr {pointer}, i64 {elements}"
        )
        return name

    def _address(self, load: Expr, pointers: dict[Region, str]) -> str:
        offset = self._names[load.operands[0]] if load.operands else "0"
        return self._advance(pointers[load.payload], load.payload, offset)

    def _body(self, pointers: dict[Region, str]) -> None:
        for number, x in enumerate(self._nodes):
            name = f"%v{number}"
            if x.text is LOAD:
                self._lines += read_lines(name, x.dtype, self._address(x, pointers))
            elif x.text is CONSTANT or x.text is COPY:
                name = literal(x) if x.text is CONSTANT else self._names[x.operands[0]]
            else:
                self._lines.append(f"{name} = " + x.text.format(*map(self._names.get, x.operands)))
            self._names[x] = name
        value, target = self._names[self._loop.value], self._loop.target
        if target is not None:
            self._lines += write_lines(value, target.dtype, self._address(target, pointers))
        else:
            self._lines += ["%so.far = load i1, ptr %holds", f"%still = and i1 %so.far, {value}"]
            self._lines.append("store i1 %still, ptr %holds")

    def _nest(self, axes: list[_Axis], pointers: dict[Region, str]) -> None:
        if not axes:
            self._body(pointers)
            return
        i = f"i{len(axes)}"
        self._lines += [f"br label %{i}.start", f"{i}.start:", f"br label %{i}.loop", f"{i}.loop:"]
        self._lines.append(f"%{i} = phi i64 [0, %{i}.start], [%{i}.next, %{i}.latch]")
        moved, steps = dict(pointers), dict[int, str]()
        for region, stride in zip(self._regions, axes[0].strides, strict=True):
            if stride and stride not in steps:
                steps[stride] = f"%{i}.by{len(steps)}"
                self._lines.append(f"{steps[stride]} = mul nsw i64 %{i}, {self._size(stride)}")
            if stride:
                moved[region] = self._advance(pointers[region], region, steps[stride])
        self._nest(axes[1:], moved)
        self._lines += [
            f"br label %{i}.latch",
            f"{i}.latch:",
            f"%{i}.next = add nuw nsw i64 %{i}, 1",
            f"%{i}.more = icmp ult i64 %{i}.next, {self._size(axes[0].extent)}",
            f"br i1 %{i}.more, label %{i}.loop, label %{i}.end",
            f"{i}.end:",
        ]

    def routine(self) -> Routine:
        pointers = {region: f"%region{n}" for n, region in enumerate(self._regions)}
        for region, name in pointers.items():
            self._prologue += pointer_lines(name, self._position())
            self._words.append(region)
            # The lowering sees to it that a region being written overlaps no other.
            self._parameters.append(f"ptr noalias {name}")
        status = self._word(self._loop.status)
        self._nest(_axes(self._loop, self._regions), pointers)
        parameters = ", ".join(self._parameters)
        lines = [
            f"define internal i32 {NAME}.loops({parameters}) nounwind {{",
            "%holds = alloca i1",
            "store i1 1, ptr %holds",
            *self._lines,
            "%held = load i1, ptr %holds",
            f"%failure = trunc i64 {status} to i32",
            "%status = select i1 %held, i32 0, i32 %failure",
            "ret i32 %status",
            "}",
            f"define i32 {NAME}(ptr %arrays, ptr %words) nounwind {{",
            *self._prologue,
            f"%status = call i32 {NAME}.loops({parameters.replace(' noalias', '')})",
            "ret i32 %status",
            "}",
        ]
        return Routine("\n".join(lines), self._words)


def loop_routine(loop: Loop) -> Routine:
    return _Writer(loop).routine()
