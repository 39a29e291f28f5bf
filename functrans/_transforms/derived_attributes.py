"""Carries derivatives from a dataclass's fields to the attributes that it has derived from them.

An instance arrives with such attributes as mere numbers, so the code that made them is run again,
on a draft whose fields are traced. Where that gives the number that the instance holds, it lends
the number its derivative. What is drawn at random, or has been changed since, stays a variable of
its own. Where the code cannot be followed, a derivative through the attribute is refused.
"""

import dataclasses
import dis
import functools
import inspect
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from functrans._array.array import Array, detached, result
from functrans._array.kinds import ARRAY, WEAK
from functrans._array.operands import value_of
from functrans._core import pytree
from functrans._core.dispatch import Tensor, example
from functrans._core.spec import NDArray, Value, filled
from functrans._ops.pointwise import convert, where
from functrans._ops.shapes import broadcast
from functrans._ops.unknown import Refusal
from functrans._transforms.dependence import unaffected
from functrans._transforms.leaves import entry_value, is_numeric, kind_of
from functrans._transforms.rehearsal import rehearse
from functrans._transforms.settling import routed

ByPosition: TypeAlias = Mapping[int, Value]


@functools.lru_cache(maxsize=256)
def _names_used(code: types.CodeType) -> tuple[set[str], set[str]]:
    """The attributes that some code may read, and those that it may set."""
    texts = {x for x in code.co_consts if type(x) is str}  # as for object.__setattr__
    stored = {step.argval for step in dis.get_instructions(code) if step.opname == "STORE_ATTR"}
    inner = [_names_used(x)[0] for x in code.co_consts if isinstance(x, types.CodeType)]
    return texts.union(code.co_names, *inner), texts | stored


def _names_set(cls: type, method: str) -> set[str]:
    """The attributes that a method may set, itself or through the others that it names."""
    read, stored, pending = {method}, set[str](), [method]
    for name in pending:  # it grows as we go
        for member in (vars(base).get(name) for base in cls.__mro__):
            function = getattr(member, "fget", None) or getattr(member, "func", member)
            if inspect.isfunction(function):
                reads, stores = _names_used(inspect.unwrap(function).__code__)
                pending += reads - read
                read, stored = read | reads, stored | stores
    return stored


def _agreeing(found: Value, held: Value) -> Value:
    """Where two values are the same, but for the rounding that compiled code may change."""
    a, b = detached(Array(found)), detached(Array(held))
    scale = np.max(np.where(np.isfinite(b), abs(b), 0), initial=0)
    return value_of(abs(a - b) <= np.finfo(held.dtype).eps ** 0.75 * (abs(b) + scale / 16))


def _same(a: Value | None, b: Value | None) -> bool:
    if not isinstance(a, np.ndarray | np.generic) or not isinstance(b, np.ndarray | np.generic):
        return False
    return bool(np.allclose(a, b, np.finfo(b.dtype).eps ** 0.75, 0, equal_nan=True))


def _sample(value: Value) -> NDArray:
    """A plain value to try the code on. It need not be the real one, which may not be known yet."""
    known = example(value)
    return filled(value.shape, value.dtype, 1) if known is None else known


def _nudged(x: NDArray) -> NDArray:
    """Unevenly, so that a normalised array changes too, and keeping signs and bounds of 1."""
    steps = np.linspace(0.01, 0.02, x.size).reshape(x.shape)
    return np.where(x == 0, steps, x * (1 - steps)).astype(x.dtype)


class _Derivation:
    """One method that fills in attributes of one instance: ``__post_init__``, or a cache's."""

    def __init__(
        self, record: pytree.Record, name: str, leaves: Sequence[object], held: ByPosition
    ) -> None:
        self._record, self._name, self._leaves, self._held = record, name, leaves, held
        member = inspect.getattr_static(record.cls, name)
        self._is_cache = isinstance(member, functools.cached_property)
        self.method: Callable[..., object] = member.func if self._is_cache else member
        given, caches = record.given_names(), _filled_caches(record)
        self._made = {name} if self._is_cache else record.spans.keys() - given - {*caches}
        self._dropped = self._made if self._is_cache else record.spans.keys() - given
        self._reassigned = set() if self._is_cache else given & _names_set(record.cls, name)
        self._defaults = [] if self._is_cache else _init_variables(record.cls)
        self._blanked: set[str] = set()
        self._samples = {p: _sample(held[p]) for p in self._positions(record.spans)}

    def _positions(self, names: Collection[str]) -> list[int]:
        spans = self._record.spans
        return [p for name in spans if name in names for p in spans[name] if p in self._held]

    @property
    def _sources(self) -> list[int]:
        return self._positions(self._record.spans.keys() - self._dropped - self._made)

    def has_work(self) -> bool:
        return bool(self._sources and self._positions(self._made | self._reassigned))

    def _argument(self, position: int, values: ByPosition) -> object:
        """A leaf for the draft, which the method may write to."""
        leaf = self._leaves[position]
        if position not in values and not is_numeric(leaf):
            return leaf
        value, kind = values[position] if position in values else entry_value(leaf), kind_of(leaf)
        if isinstance(value, Tensor):
            return Array(value, None, kind)
        if kind is ARRAY:
            return Array(np.array(value))
        return value.item() if kind is WEAK else value[()]

    def _draft(self, values: ByPosition) -> object:
        record = self._record
        draft = record.structure.unflatten(self._argument(p, values) for p in record.span)
        for name in self._dropped:
            object.__delattr__(draft, name)
        for field in dataclasses.fields(record.cls):
            if field.name not in self._dropped | self._blanked:
                continue
            if field.default_factory is not dataclasses.MISSING:
                object.__setattr__(draft, field.name, routed(field.default_factory)())
            elif field.default is not dataclasses.MISSING:
                object.__setattr__(draft, field.name, field.default)
        return draft

    def _run(self, values: ByPosition) -> dict[int, Value]:
        """The values that the method leaves in a draft. There are none if it fails."""
        if any(default is dataclasses.MISSING for default in self._defaults):
            return {}
        try:
            draft = self._draft(values)
            out = routed(self.method)(draft, *self._defaults)
        except Exception:  # whatever the reason, the attribute cannot be followed
            return {}
        if self._is_cache:
            return dict(self._values_in(self._name, out))
        names = self._record.given_names() | self._made
        return dict(x for name in names for x in self._values_in(name, getattr(draft, name, None)))

    def _values_in(self, name: str, attribute: object) -> Iterator[tuple[int, Value]]:
        """The leaves of a draft's attribute that correspond to variables of the instance."""
        span, leaves = self._record.spans[name], pytree.leaves(attribute)
        for position, leaf in zip(span, leaves, strict=True) if len(span) == len(leaves) else ():
            like = self._held.get(position)
            if like is not None and is_numeric(leaf) and (x := value_of(leaf)).shape == like.shape:
                yield position, convert(x, like.dtype)

    def _run_nudged(self, positions: Collection[int]) -> tuple[ByPosition, ByPosition]:
        given = self._samples | {p: _nudged(self._samples[p]) for p in positions}
        return given, self._run(given)

    def _find_computed_fields(self) -> None:
        """Count as made the fields that the method overwrites, or fills in when they are None."""
        for field in dataclasses.fields(self._record.cls):
            if field.name not in self._reassigned or not (own := self._positions([field.name])):
                continue
            if field.default is None:
                self._blanked.add(field.name)
                found: ByPosition = self._run(self._samples)
                known = [p for p in own if example(self._held[p]) is not None]
                expected: ByPosition = {p: self._samples[p] for p in known}
            else:
                found, usual = self._run_nudged(own)[1], self._run(self._samples)
                expected = {p: usual.get(p, self._samples[p]) for p in own}
            if found and all(_same(found.get(p), x) for p, x in expected.items()):
                self._made = self._made | {field.name}
            else:
                self._blanked.discard(field.name)

    def follow(self, traced: ByPosition) -> tuple[dict[int, Value], list[Refusal]]:
        """The derived attributes with their derivatives, and the refusals that those may raise."""
        self._find_computed_fields()
        sources, targets = self._sources, self._positions(self._made)
        if not (sources and targets):
            return {}, []
        usual, again = self._run(self._samples), self._run(self._samples)
        if not (targets := [p for p in targets if p not in usual or _same(usual[p], again.get(p))]):
            return {}, []
        given, moved = self._run_nudged(sources)
        # The fields are then no longer what the method was given, so it cannot be repeated.
        rescales = any(p in moved and not _same(moved[p], given[p]) for p in sources)
        rescales |= any(p in usual and not _same(usual[p], self._samples[p]) for p in sources)
        derived = {} if rescales else self._run(traced)
        fixed = self._run(self._held) if derived else {}
        if usual:
            dependent = {p for p in usual if not _same(usual[p], moved.get(p))}
        else:
            dependent = set(targets) - self._unaffected()
        followed, refusals = {}, []
        for p in targets:
            if usual and p not in usual:  # it was set by something else
                continue
            value, is_followed = traced[p], p in derived and p in fixed
            if p in dependent and (self._defaults or not is_followed):
                refusals.append(self._refusal(p, rescales))
                value = _refusing(value, [traced[source] for source in sources], refusals[-1])
            if is_followed:
                # Outer transforms have seen to the held value, so only this level's part is added.
                moving = self._held[p] + (derived[p] - fixed[p])
                value = where(_agreeing(fixed[p], self._held[p]), moving, value)
            followed[p] = value
        return followed, refusals

    def _unaffected(self) -> set[int]:
        spans, sources = self._record.spans, set(self._sources)
        names = [name for name, span in spans.items() if not sources.isdisjoint(span)]
        return set(self._positions(unaffected(self.method, spans, names)))

    def _refusal(self, position: int, rescales: bool) -> Refusal:
        name = next(name for name, span in self._record.spans.items() if position in span)
        reason = "cannot be run again on traced fields"
        if rescales or self._defaults:
            reason = "also changes those fields" if rescales else "needs the InitVars that it had"
        owner = self._record.cls.__name__
        return Refusal(
            f"the derivative of {owner}.{name} by the fields that it comes from cannot be had, "
            f"because {owner}.{self._name} {reason}.",
            "Build the instance inside the function, make the attribute a property, or pass it "
            "through functrans.stop_gradient. If it is a parameter of its own, make it a field.",
        )


def _refusing(value: Value, sources: Sequence[Value], refusal: Refusal) -> Value:
    unknown = functools.partial(refusal.zeros, lazy=True)
    # On both sides of the sum, since tangents could cancel in it, and so could cotangents.
    zero = value_of(sum(np.sum(result(unknown(x))) for x in sources))
    return value + unknown(broadcast(convert(zero, value.dtype), value.shape))


def _filled_caches(record: pytree.Record) -> list[str]:
    """In the order in which they were filled, so that each comes after those that it reads."""
    members = {name: inspect.getattr_static(record.cls, name, None) for name in record.spans}
    return [name for name, x in members.items() if isinstance(x, functools.cached_property)]


def _init_variables(cls: Any) -> list[object]:
    """The default of each ``InitVar``. The values that they had are lost."""
    init_variable = dataclasses._FIELD_INITVAR  # type: ignore[attr-defined]
    return [x.default for x in cls.__dataclass_fields__.values() if x._field_type is init_variable]


def _methods(record: pytree.Record) -> Iterator[str]:
    if hasattr(record.cls, "__post_init__"):
        yield "__post_init__"
    yield from _filled_caches(record)


def follow_derived_attributes(
    records: Sequence[pytree.Record],
    leaves: Sequence[object],
    held: ByPosition,
    traced: dict[int, Value],
) -> list[Refusal]:
    """Update ``traced``, which has the variables ``held`` as one level wraps them.

    It gives the refusals that are now in wait. In forward mode, those show as tangents of NaN.
    """
    refusals: list[Refusal] = []
    for record in records:
        for name in _methods(record):
            if (derivation := _Derivation(record, name, leaves, held)).has_work():
                others = [leaves[p] for p in record.span if not is_numeric(leaves[p])]
                follow = functools.partial(derivation.follow, traced)
                followed, waiting = rehearse(follow, derivation.method, record.cls, others)
                traced.update(followed)
                refusals += waiting
    return refusals
