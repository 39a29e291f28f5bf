"""Lets one trace serve many shapes, once a compiled function has been called with a few.

Calls that differ only in the lengths of their arrays share an *outline*. The third set of lengths
is traced with a symbol for each axis that has varied. That variant then gives a *member* for each
set that passes its guards, at the cost of some arithmetic. Where a size is pinned, as by a loop
over it, each shape has a trace of its own as before: there a fixed size is much the faster.
"""

import copy
import dataclasses
import functools
from collections.abc import Hashable, Sequence

import numpy as np

from functrans._array.kinds import WEAK
from functrans._compile.executable import Backend, Executable, with_entry
from functrans._compile.variant import Call, Variant
from functrans._core.collector import RareCollections
from functrans._core.formulas import formula
from functrans._core.host import NoMachineCode
from functrans._core.sizes import Values
from functrans._core.spec import Shape
from functrans._ir.passes import needed_for
from functrans._ir.program import Program, Var
from functrans._ir.resizing import Resizing
from functrans._transforms.capture import Captured
from functrans._transforms.outcome import Constant, Fresh, Outcome
from functrans._transforms.sized import Symbols, resized

_FIXED_TRACES = 2  # of an outline, before one with symbols
_MOST_TRACES = 6  # with symbols, each for other guards. Calls that these serve earn more.
_CALLS_FOR_A_TRACE = 50
_MOST_FAILURES = 2  # since the first may be due to a length that equals another by chance
_MOST_PLANS = 16
_MOST_OUTLINES, _MOST_MEMBERS = 128, 4096
_SETTLED_AFTER = 1000  # calls in a row with one shape, which then gets code of its own

Key = tuple[Hashable, ...]


def _split(key: Key) -> tuple[Key, dict[int, Shape]]:
    """A call's outline, and the shapes of its arrays by their positions."""
    outline, shapes = [Symbols, *key[:2]], {}
    for position, leaf in enumerate(key[2:]):
        if type(leaf) is tuple and leaf[0] is np.ndarray:
            shapes[position] = leaf[1]
            leaf = (leaf[0], len(leaf[1]), *leaf[2:])
        outline.append(leaf)
    return tuple(outline), shapes


class _Resized(Executable):
    """A program at some sizes. Unless an error or a check asks for it, it is never written out."""

    def __init__(self, general: "General", symbols: Values, native: Backend | None) -> None:
        vars(self).update(vars(general.variant.executable), _derived={})
        del self.program
        self._general, self._symbols = general, symbols
        self._prepared = {"native": native} if native else {}

    @functools.cached_property
    def program(self) -> Program:  # type: ignore[override]
        values = self._general.sizes.completed(self._symbols)
        return Resizing(values)(self._general.variant.captured.program)


class _Numbers:
    """The Python numbers in a result that follow from sizes alone, such as ``len(x) / 2``.

    A trace with fixed sizes returns them as they are, so they must not become NumPy's scalars.
    """

    def __init__(self, captured: Captured) -> None:
        program, parts = captured.program, enumerate(captured.outcome.leaves)
        weak = {
            n: program.outputs[x.index] for n, x in parts if type(x) is Fresh and x.kind is WEAK
        }
        sources = {n: needed_for(program.nodes, [x]) for n, x in weak.items() if type(x) is Var}
        self.places = [n for n, found in sources.items() if found.isdisjoint(program.inputs)]
        needed = {x for n in self.places for x in sources[n]}
        nodes = [node for node in program.nodes if not needed.isdisjoint(node.results)]
        self._program = Program([], nodes, [weak[n] for n in self.places])

    def settled(self, outcome: Outcome, values: Values) -> Outcome:
        leaves = list(outcome.leaves)
        for place, number in zip(self.places, Resizing(values)(self._program).run(), strict=True):
            leaves[place] = Constant(np.asarray(number).item())
        return Outcome.of(outcome.structure, leaves, outcome.writes)


class Pinned(Exception):
    """A trace, or its machine code, holds for one size alone."""


class General:
    """A variant with symbolic sizes."""

    def __init__(self, variant: Variant, symbols: Symbols, shapes: dict[int, Shape]) -> None:
        assert variant.captured.sizes is not None
        self.variant, self.sizes = variant, variant.captured.sizes
        if self.sizes.pinned is not None:
            raise Pinned
        self._shapes = {**shapes, **symbols.shapes}
        self._passes, self._families = formula(self.sizes, []), []  # type: ignore[var-annotated]
        captured, same = variant.captured, resized(variant.captured, self.sizes.present, False)
        parts = "arrangement", "draws", "outcome"
        self._has_sizes = any(getattr(same, x) is not getattr(captured, x) for x in parts)
        self._numbers = _Numbers(captured)

    def _symbols(self, shapes: dict[int, Shape]) -> Values | None:
        found: dict[str, int] = {}
        for position, traced in self._shapes.items():
            for size, n in zip(traced, shapes[position], strict=True):
                if n != (found.setdefault(size, n) if isinstance(size, str) else size):
                    return None
        symbols = {name: found[name] for name in self.sizes.symbols}
        is_served = min(found.values()) > 0 and self._passes(*symbols.values()) is not None
        return symbols if is_served else None

    def _native(self, symbols: Values) -> Backend | None:
        if not self.variant.executable.is_native:
            return None
        if found := next(filter(None, (x.member(symbols) for x in self._families)), None):
            return found  # type: ignore[no-any-return]
        try:
            from functrans._compile.native.families import Family

            with RareCollections():
                family = Family(self.variant.captured.program, self.sizes, symbols)
        except (NoMachineCode, ImportError, OSError):  # a member says so, once it is run
            return None
        if family.is_pinned or len(self._families) >= _MOST_PLANS:
            raise Pinned
        self._families = [family, *self._families]
        return family.member(symbols)

    def member(self, shapes: dict[int, Shape]) -> Variant | None:
        if (symbols := self._symbols(shapes)) is None:
            return None
        member = copy.copy(self.variant)
        member.executable = _Resized(self, symbols, self._native(symbols))
        if self._has_sizes or self._numbers.places:
            values = self.sizes.completed(symbols)
            captured = resized(member.captured, values, False)
            if self._numbers.places:
                outcome = self._numbers.settled(captured.outcome, values)
                captured, member.is_direct = dataclasses.replace(captured, outcome=outcome), False
            member.captured = captured
        return member


class _History:
    """What has become of the calls that have one outline."""

    def __init__(self) -> None:
        self.shapes: list[dict[int, Shape]] = []  # of those that were traced
        self.generals: Sequence[General] = ()
        self.failures = self.traces = 0


class Ragged:
    def __init__(self) -> None:
        self._histories: dict[Hashable, _History] = {}
        self._members: dict[Hashable, tuple[Variant, ...]] = {}
        self._last: tuple[Variant, ...] = ()
        self._streak = self._calls = 0

    def members(self, key: Key) -> tuple[Variant, ...]:
        """The variants that may serve a call, of those that have symbolic sizes."""
        if (members := self._members.get(key)) is None:
            if not (members := self._make_members(key)):
                return ()
            if len(self._members) >= _MOST_MEMBERS:
                self._members = {}
            self._members[key] = members
        self._calls += 1
        self._last, self._streak = members, self._streak + 1 if members is self._last else 0
        return members if self._streak < _SETTLED_AFTER else ()

    def _make_members(self, key: Key) -> tuple[Variant, ...]:
        outline, shapes = _split(key)
        if (history := self._histories.get(outline)) is None:
            return ()
        try:
            return tuple(filter(None, (x.member(shapes) for x in history.generals)))
        except Exception:  # a trace with fixed sizes follows, and raises whatever is to be raised
            history.failures = _MOST_FAILURES
            self.forget(outline)
            return ()

    def symbols_for(self, given: Call) -> tuple[Key, Symbols] | None:
        """Hear of a call that must be traced. If that is to be with symbols, these are they."""
        outline, shapes = _split(given.key)
        if (history := self._histories.get(outline)) is None:
            self._histories = with_entry(
                self._histories, outline, history := _History(), _MOST_OUTLINES
            )
        if history.failures >= _MOST_FAILURES or self._streak >= _SETTLED_AFTER:
            self._streak = 0
            return None
        if shapes not in history.shapes:
            history.shapes = [*history.shapes[-_MOST_TRACES:], shapes]
        allowance = _MOST_TRACES + self._calls // _CALLS_FOR_A_TRACE
        is_due = len(history.shapes) > _FIXED_TRACES and history.traces < allowance
        symbols = _symbols_of(history.shapes, shapes) if is_due else None
        return None if symbols is None else (outline, symbols)

    def keep(self, given: Call, variant: Variant, symbols: Symbols) -> None:
        """It raises ``Pinned`` unless the variant serves this call, and others too."""
        outline, shapes = _split(given.key)
        member = (general := General(variant, symbols, shapes)).member(shapes)
        if member is None or not member.guards.hold() or member.completed(given) is None:
            raise Pinned
        history = self._histories.get(outline) or _History()
        valid = [x for x in history.generals if x.variant.guards.hold()]
        history.generals, self._members = [general, *valid[:_MOST_TRACES]], {}
        history.traces += 1

    def note_failure(self, outline: Key) -> None:
        if history := self._histories.get(outline):
            history.failures += 1

    def forget(self, outline: Hashable) -> None:
        if history := self._histories.get(outline):
            history.generals, self._members = (), {}


def _symbols_of(history: Sequence[dict[int, Shape]], now: dict[int, Shape]) -> Symbols | None:
    """A symbol for each way in which the length of an axis has varied."""
    names: dict[Shape, str] = {}
    present, shapes = {}, {}
    for position, shape in now.items():
        lengths: list[int | str] = list(shape)
        for axis, course in enumerate(zip(*(x[position] for x in history), strict=True)):
            if len(set(course)) > 1:
                lengths[axis] = name = names.setdefault(course, f"n{len(names)}")
                present[name] = shape[axis]
                shapes[position] = tuple(lengths)
    # A length of 1 broadcasts, so what holds for it need not hold for any other.
    return Symbols(shapes, present) if min(present.values(), default=0) > 1 else None
