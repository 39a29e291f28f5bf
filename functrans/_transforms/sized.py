"""Captures with symbolic sizes: how a trace gets them, and how a call gives them values."""

import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from functrans._array.array import Array
from functrans._array.kinds import WEAK
from functrans._core import polynomials
from functrans._core.dispatch import OPS
from functrans._core.errors import ArgumentError, GraphMismatchError, UnsupportedError
from functrans._core.sizes import Guard, Size, Sizes, Values
from functrans._core.spec import Shape, Shaped, Spec, Value, describe
from functrans._ir.resizing import Change, Resizing, rebuilt
from functrans._ops.sizes import size_value
from functrans._transforms.outcome import Outcome
from functrans._transforms.proxy import CaptureLevel

if TYPE_CHECKING:
    from functrans._transforms.capture import Captured


@dataclasses.dataclass(frozen=True)
class Symbols:
    """Which axes of a call's leaves are symbolic, and the lengths at which to trace them."""

    shapes: Mapping[int, tuple[int | str, ...]]  # by position
    present: Values

    @classmethod
    def of_specs(cls, leaves: Sequence[object]) -> "Symbols | None":
        shapes: dict[int, tuple[int | str, ...]] = {
            position: leaf.shape
            for position, leaf in enumerate(leaves)
            if type(leaf) is Spec and str in map(type, leaf.shape)
        }
        names = dict.fromkeys(n for shape in shapes.values() for n in shape if isinstance(n, str))
        if bad := [name for name in names if not name.isidentifier()]:
            raise ArgumentError(f"a Spec has the size {bad[0]!r}.", 'Give a name, such as "batch".')
        # Lengths that most small numbers divide, and that are unlikely to equal any other.
        given = (shape for leaf in leaves if type(shape := getattr(leaf, "shape", ())) is tuple)
        taken = {n for shape in given for n in shape if type(n) is int}
        lengths = (n for n in itertools.count(840, 240) if n not in taken)
        return cls(shapes, dict(zip(names, lengths, strict=False))) if names else None

    def with_equal(self, kept: str, dropped: str) -> "Symbols":
        shapes = {p: tuple(kept if n == dropped else n for n in x) for p, x in self.shapes.items()}
        return Symbols(shapes, {name: n for name, n in self.present.items() if name != dropped})

    def shape(self, position: int, sizes: Sizes) -> Shape:
        return tuple(sizes.symbol(n) if isinstance(n, str) else n for n in self.shapes[position])


@contextlib.contextmanager
def recording_sizes(sizes: Sizes | None, level: CaptureLevel) -> Iterator[None]:
    """Have whatever follows from sizes alone go to this level."""
    if sizes is None:
        yield
        return
    before, level.sizes = (sizes.record, sizes.number), sizes
    sizes.record = lambda name, operands, params: cast(
        Value, level.process(OPS[name], operands, params)
    )
    sizes.number = lambda size: Array(size_value(cast(int, size)), None, WEAK)
    try:
        yield
    finally:
        sizes.record, sizes.number = before


def refuse_if_pinned(sizes: Sizes) -> None:
    if sizes.pinned is not None:
        name, line = sizes.pinned
        raise UnsupportedError(
            f"the symbolic size {name} is needed as a fixed number.",
            "Give the Spec a number there, or use array operations that docs/coverage.md "
            "does not list as needing one.",
            line,
        ) from None


class Source(NamedTuple):
    """An axis of an input whose length is ``offset + multiple * symbol``."""

    input: int
    axis: int
    offset: int
    multiple: int


def sources_of(inputs: Sequence[Shaped]) -> dict[str, Source]:
    """Where a call can read each symbol."""
    found: dict[str, Source] = {}
    for number, x in enumerate(inputs):
        for axis, size in enumerate(cast(Sequence[object], x.shape)):
            if type(size) is Size:
                (factors, multiple), *others = reversed(size.terms)
                offset = polynomials.as_number(tuple(reversed(others)))
                if len(factors) == 1 and factors[0] in size.sizes.symbols and offset is not None:
                    found.setdefault(factors[0], Source(number, axis, offset, multiple))
    return found


def symbols_in(inputs: Sequence[Shaped], shapes: Sequence[Shape]) -> dict[str, int]:
    values = {}
    for name, (number, axis, offset, multiple) in sources_of(inputs).items():
        if len(shape := shapes[number]) != len(inputs[number].shape):
            raise mismatch(f"an argument was {describe(inputs[number])}, not of shape {shape}")
        values[name] = (shape[axis] - offset) // multiple
    return values


def checked(sizes: Sizes, symbols: Values) -> Values:
    """The values of all sizes, once the symbols have passed the guards."""
    values = sizes.completed(symbols)
    empty = (name for name, n in symbols.items() if n < 1)
    if name := next(empty, None):
        raise mismatch(f"{name} is {symbols[name]}, and a symbolic size is at least 1")
    if guard := sizes.broken_guard(values):
        now = ", ".join(f"{name} is {n}" for name, n in symbols.items())
        raise mismatch(f"it assumes that {guard.text()}, but {now}", guard, sizes)
    return values


def mismatch(
    difference: str, guard: Guard | None = None, sizes: Sizes | None = None
) -> GraphMismatchError:
    return GraphMismatchError(
        f"this graph was traced for other input: {difference}.",
        "Trace again with these arguments, or use jit, which does that for you.",
        sizes.guards[guard] if sizes and guard else None,
    )


@rebuilt.register
def _outcome(x: Outcome, change: Change) -> Outcome:
    if (leaves := change(x.leaves)) is not x.leaves:
        (x := copy.copy(x)).leaves = leaves
    return x


def resized(captured: "Captured", values: Values, with_program: bool = True) -> "Captured":
    change = Resizing(values)
    return dataclasses.replace(
        captured,
        program=change(captured.program) if with_program else captured.program,
        arrangement=change(captured.arrangement),
        draws=change(captured.draws),
        outcome=change(captured.outcome),
        sizes=None,
    )


def _moved_to(sizes: Sizes, captured: "Captured") -> "Captured":
    own = {name: sizes.symbol(name) for name in sizes.present}
    return dataclasses.replace(resized(captured, own), sizes=sizes)


def edited(
    captured: "Captured", edit: Callable[["Captured"], list["Captured"]]
) -> list["Captured"]:
    """The records that an edit makes of one. It may assume more of any symbolic sizes."""
    if captured.sizes is None:
        return edit(captured)
    with captured.sizes.reopened() as sizes:
        made = [_moved_to(sizes, x) for x in edit(dataclasses.replace(captured, sizes=sizes))]
    refuse_if_pinned(sizes)
    for record in made:
        if (
            lost := set(sizes.symbols)
            - sources_of(record.program.inputs[: len(record.positions)]).keys()
        ):
            raise ArgumentError(
                f"no input of the new graph would tell it the size {lost.pop()}.",
                "Give it one more input, which has an axis of that length.",
            )
    return made


def with_plain_names(captured: "Captured") -> "Captured":
    """The record, with symbols that are not the user's words, and so can become code."""
    if (old := captured.sizes) is None:
        return captured
    names = {name: f"n{number}" for number, name in enumerate(old.symbols)}
    with Sizes({new: old.present[name] for name, new in names.items()}) as sizes:
        values = old.completed({name: sizes.symbol(new) for name, new in names.items()})
        old.broken_guard(values)  # which leaves each guard again, in the new names
        return dataclasses.replace(resized(captured, values), sizes=sizes)
