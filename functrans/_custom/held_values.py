"""The values that a user's interpreter holds, and the ops that it applies to them.

Inside another transform, what an interpreter unwraps is a tensor of that transform, which NumPy
does not know. So the user gets it as an ``Array``, as any other code in that transform would. The
levels below must never meet an ``Array``, so every value is converted where it changes hands:
``for_user`` on the way out, and ``from_user`` on the way back. Plain values pass as they are.
"""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import cast

from functrans._array.array import Array, cell_of, layout_of, read, result
from functrans._array.cell import Cell, Ownership
from functrans._array.kinds import ARRAY
from functrans._array.layout import dense
from functrans._array.operands import value_of
from functrans._core.dispatch import OPS, Aliasing, Level, Op, Params, Tensor
from functrans._core.spec import Results, Value, Values
from functrans._ops.memory import take
from functrans._ops.shapes import copy


class _Envelope(Tensor):
    """What the dispatcher carries in place of a user's tensor that holds Arrays."""

    __slots__ = ("_parts", "tensor")

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(tensor.level, _peek(tensor.value))
        self.tensor, self.shape, self.dtype = tensor, tensor.shape, tensor.dtype
        self._parts = tuple(map(_peek, tensor.parts()))

    def parts(self) -> tuple[Value, ...]:
        return self._parts

    def __repr__(self) -> str:
        return repr(self.tensor)


def _is_array(x: object) -> bool:
    return type(x) is Array


def _unshared_cell(x: object) -> Cell | None:
    """The cell of a whole Array, if nothing has read its value that might have kept it."""
    if type(x) is not Array or x._kind is not ARRAY or type(cell := x._cell) is not Cell:
        return None
    return cell if cell.ownership is Ownership.OWNED and cell.layout == layout_of(x) else None


def _peek(x: Value | Array) -> Value:
    """The value, for a use that does not keep it."""
    if type(x) is not Array:
        return x
    return cell.value if (cell := _unshared_cell(x)) else read(x)


def for_user(value: Value, levels: Sequence[Level], is_buffer: bool = False) -> Value:
    """A tensor of these interpreters as the user made it, and any other as an Array.

    A buffer is what a later op may overwrite. Its cell notes whether the user's arithmetic has
    read it, after which a tape may hold it, so that it is copied then and only then.
    """
    if not isinstance(value, Tensor):
        return value
    if value.level in levels:
        return value.tensor if type(value) is _Envelope else value
    if not is_buffer:
        return cast(Value, result(value))
    array = Array(value, dense(value.shape))
    cell_of(array).ownership, array._version = Ownership.OWNED, -1
    return cast(Value, array)


def from_user(x: Value | Array) -> Value:
    if not isinstance(x, Tensor):
        return _peek(x)
    holds_arrays = any(map(_is_array, (x.value, *x.parts())))
    return _Envelope(x) if holds_arrays else x


def result_from_user(op: Op, x: Value | Array) -> Value:
    return _to_overwrite(x) if _gives_buffer(op) else from_user(x)


def _gives_buffer(op: Op) -> bool:
    return op is copy or op.aliasing is Aliasing.CONSUME


def _to_overwrite(x: Value | Array) -> Value:
    return copy(read(x)) if type(x) is Array and not _unshared_cell(x) else from_user(x)


def _operand(op: Op, position: int, x: Value | Array) -> Value:
    if isinstance(x, Tensor):
        return from_user(x)
    if position == 0 and op.aliasing is Aliasing.CONSUME:
        return _to_overwrite(x)
    return _peek(x) if position == 0 and op in (take, copy) else value_of(x)


class _UsersOp(Op):
    """An op that also takes Arrays, and gives them for results that are traced."""

    __slots__ = ("original",)
    original: Op

    def __post_init__(self) -> None:
        """It stands for an op that has been declared already."""

    def apply(self, operands: Sequence[Value], params: Params) -> Value:
        op = self.original
        if not any(_is_array(x) or isinstance(x, Tensor) for x in operands):
            return op.apply(operands, params)
        out: Results = op.apply([_operand(op, n, x) for n, x in enumerate(operands)], params)
        levels = [x.level for x in operands if isinstance(x, Tensor)]
        if op.multiple:
            return cast(Value, tuple(for_user(x, levels) for x in cast(Values, out)))
        return for_user(cast(Value, out), levels, _gives_buffer(op))


@functools.cache
def users_op(op: Op) -> Op:
    twin = _UsersOp(*(getattr(op, field.name) for field in dataclasses.fields(op)))
    twin.original = op
    return twin


class UsersOps(Mapping[str, Op]):
    """Every op, by name."""

    def __getitem__(self, name: str) -> Op:
        return users_op(OPS[name])

    def __iter__(self) -> Iterator[str]:
        return iter(OPS)

    def __len__(self) -> int:
        return len(OPS)
