"""Checks on real memory, which only kernels touch: the aliasing check and the frozen check."""

import itertools
import weakref
import zlib
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from functrans._array.aliases import locate
from functrans._core.dispatch import Aliasing, Level, Op, Params, Tensor
from functrans._core.snapshot import without_repeats
from functrans._core.spec import (
    NDArray,
    Value,
    describe,
)
from functrans._debug.failure import broken


def _digest(array: NDArray) -> int:
    return zlib.crc32((without_repeats(array) if 0 in array.strides else array).tobytes("A"))


def _buffers(values: Sequence[Value]) -> Iterator[NDArray]:
    """The ndarrays at the bottom of some nests. The graph verifier covers those without any."""
    pending = list(values)
    while pending:
        value = pending.pop()
        if isinstance(value, Tensor):
            pending += value.parts()
        elif type(value) is np.ndarray:
            yield value


class KeptBuffers:
    """The arrays that rules have kept for later, none of which may change while it lives."""

    def __init__(self) -> None:
        self._kept: dict[int, dict[int, tuple[weakref.ref[NDArray], int]]] = {}

    def keep(self, values: Sequence[Value]) -> None:
        for array in _buffers(values):
            storage, key = locate(array)[0], id(array)

            def forget(_: object, storage: int = storage, key: int = key) -> None:
                views = self._kept.get(storage, {})
                views.pop(key, None)
                if not views:
                    self._kept.pop(storage, None)

            if key not in self._kept.get(storage, ()):
                entry = weakref.ref(array, forget), _digest(array)
                self._kept.setdefault(storage, {})[key] = entry

    def check_unchanged(self, op: Op, values: Sequence[Value]) -> None:
        for array in _buffers(values):
            entry = self._kept.get(locate(array)[0], {}).get(id(array))
            if entry is not None and entry[1] != _digest(array):
                raise broken("frozen", f"a {describe(array)} that {op} kept has been overwritten")

    def check_consumable(self, op: Op, operands: Sequence[Value]) -> None:
        if op.aliasing is not Aliasing.CONSUME:
            return
        array = cast(NDArray, operands[0])
        if locate(array)[0] in self._kept or not array.flags.writeable:
            raise broken("frozen", f"{op} would consume a {describe(array)} that must not change")


class WritableBuffers:
    """The arrays that each level has handed out to be overwritten. It may do so only once."""

    def __init__(self) -> None:
        self._given: weakref.WeakValueDictionary[tuple[int, int], NDArray]
        self._given = weakref.WeakValueDictionary()

    def check_new(self, op: Op, level: Level, operand: Value, out: Value) -> None:
        inherited = set(map(id, _buffers([operand])))
        for array in _buffers([out]):
            if (level.number, id(array)) in self._given and id(array) not in inherited:
                detail = f"{level.name} gave memory for {op} that it had given before, in {out!r}"
                raise broken("aliasing", detail)
            self._given[level.number, id(array)] = array


def check_parts_apart(op: Op, out: Value) -> None:
    """A wrapper that will be overwritten must not hold one memory as two of its arrays."""
    if any(itertools.starmap(np.shares_memory, itertools.combinations(_buffers([out]), 2))):
        raise broken("aliasing", f"two parts of the result of {op} share memory, in {out!r}")


def check_copied(operand: Value, out: Value) -> None:
    """A wrapper's copy is about to be overwritten, so it must leave the original's memory."""
    pairs = itertools.product(_buffers([operand]), _buffers([out]))
    if any(itertools.starmap(np.shares_memory, pairs)):
        raise broken("aliasing", f"the result of copy shares memory with its operand, in {out!r}")


def run_kernel(op: Op, operands: Sequence[Value], params: Params) -> Value:
    """Run a kernel, and hold it to its aliasing annotation."""
    if np.ndarray not in map(type, operands):  # scalars have no memory to share or to change
        return cast(Value, op.kernel(*operands, **params))
    first = operands[0]
    consumes = op.aliasing is Aliasing.CONSUME
    spared = [(x, _digest(x)) for x in operands[consumes:] if type(x) is np.ndarray]
    out = op.kernel(*operands, **params)
    if any(_digest(x) != digest for x, digest in spared):
        raise broken("aliasing", f"{op} changed an operand that it does not consume")
    for result in out if op.multiple else [out]:
        if type(result) is not np.ndarray or not result.size:
            continue
        for position, x in enumerate(operands):
            if type(x) is not np.ndarray or (position and x is first):
                continue
            declared = op.aliasing if position == 0 else Aliasing.FRESH
            shares = np.shares_memory(result, x)
            if declared is not Aliasing.VIEW_OR_COPY and shares == (declared is Aliasing.FRESH):
                actual = "shares memory" if shares else "shares no memory"
                detail = f"its result {actual} with operand {position}"
                raise broken("aliasing", f"{op} is declared {declared.value}, but {detail}")
    return cast(Value, out)
