"""Calls that are made for what they do, such as ``print``. They get real values, now or later."""

import functools
import pickle
import re
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from functrans._array.array import Array, note_text, shown, wants_plain_text
from functrans._array.operands import ArrayLike
from functrans._array.overlays import OVERLAYS, overlaid
from functrans._core import polynomials, pytree
from functrans._core.sizes import Size
from functrans._core.source import SourceLine, is_plumbing
from functrans._state.journal import current_journal
from functrans._state.objects import is_plain_instance, with_overlays_applied
from functrans._state.places import ATOMS, Stored, class_attribute

_NUMBER_FORMAT = re.compile(r"(%%)|%(\(\w+\))?[-+ #0]*\d*(?:\.\d+)?[dieEfFgG]")
_TEXT_METHODS = ("__repr__", "__str__", "__format__")
_RELAY = (lambda function, args, kwargs: function(*args, **kwargs)).__code__


class Text(NamedTuple):
    """The string ``make(*args, **kwargs)``, for which a trace need not know the values yet."""

    make: Callable[..., str]
    args: tuple[Stored, ...]
    kwargs: dict[str, Stored]


class StandardStream(NamedTuple):
    """``sys.stdout`` or ``sys.stderr``, whatever those are by the time of a later call."""

    name: str


class _Unknown(str):
    """The ``repr`` of an array that stands for no one value. It suits any format."""

    def __format__(self, specification: str) -> str:
        return str(self)

    __repr__ = str.__str__


def real(x: Stored, met: list[Array], show: Callable[[Array], Stored] = shown) -> Stored:
    """``x`` as it would be in a plain call, in nested lists, tuples and dicts too."""
    x = overlaid(x)
    cls = type(x)
    if cls is Array:
        met.append(x)
        return _Unknown(repr(x)) if (value := show(x)) is None else value
    if cls is Size and show is not shown:  # what a graph prints as it is traced
        return _Unknown(polynomials.text(x.terms))
    if cls is Text:
        args, kwargs = real((x.args, x.kwargs), met, show)
        if any(type(item) is _Unknown for item in pytree.leaves(args)) and x.make is str.__mod__:
            args = _NUMBER_FORMAT.sub(lambda m: m[1] or f"%{m[2] or ''}s", args[0]), args[1]
        return x.make(*args, **kwargs)
    if cls is StandardStream:
        return getattr(sys, x.name)
    if cls in (list, tuple, dict) or issubclass(cls, ArrayLike):
        items = list(x.values() if cls is dict else x) if cls in (list, tuple, dict) else None
        if items is None:
            leaves, structure = pytree.flatten(x)
            return x if structure.is_leaf() else structure.unflatten(real(leaves, met, show))
        found = [real(item, met, show) for item in items]
        if any(a is not b for a, b in zip(found, items, strict=True)):
            return cls(zip(x, found, strict=True) if cls is dict else found)
        return x
    return x if cls in ATOMS or cls is np.ndarray else _describable(x)


def _describable(x: object) -> object:
    """An object that is about to be made into text or saved, by code that is not routed."""
    if hasattr(type(x), "write"):  # it is the file, for which no copy would do
        return x
    journal = current_journal.get()
    if journal is not None and journal.is_watched and is_plain_instance(x):
        journal.hear_opaque_call(None, None, [x])
        for name in _TEXT_METHODS:
            if type(method := class_attribute(type(x), name)) is types.FunctionType:
                journal.hear_code(method.__code__, method.__globals__, routed=True)
    return with_overlays_applied(x) if OVERLAYS else x


def as_text(make: Callable[..., Stored], /, *args: Stored, **kwargs: Stored) -> Stored:
    """Call a function that makes text, with the values that a plain call would give it."""
    met: list[Array] = []
    token = wants_plain_text.set(True)  # for the arrays in objects, which are left as they are
    try:
        text = real(Text(make, args, kwargs), met)
    finally:
        wants_plain_text.reset(token)
    for array in met if type(text) is str else ():
        note_text(array, text)
    return text


class Effect(NamedTuple):
    """A call, and the line from which to make it, since warnings and logs name their caller."""

    function: Callable[..., object]
    args: Sequence[Stored]
    kwargs: Mapping[str, Stored]
    line: SourceLine
    namespace: dict[str, Stored]
    can_wait: bool  # whether it means the same once the function has returned

    def perform(self, show: Callable[[Array], Stored] = shown) -> None:
        token = wants_plain_text.set(show is shown)
        try:
            args, kwargs = real((self.args, self.kwargs), [], show)
            if self.function is pickle.dump:  # it looks inside objects, and takes no Array
                saved = with_overlays_applied(args[:1], lambda x: real(x, [], show))
                args = (*cast(Sequence[object], saved), *args[1:])
            types.FunctionType(_relay(self.line), self.namespace)(self.function, args, kwargs)
        finally:
            wants_plain_text.reset(token)

    def happen(self) -> None:
        """Perform it, or have the enclosing transforms see to that."""
        if (journal := current_journal.get()) is None:
            self.perform()
        else:
            journal.hear_effect(self)


@functools.lru_cache(maxsize=1024)
def _relay(line: SourceLine) -> types.CodeType:
    return _RELAY.replace(
        co_filename=line.filename, co_firstlineno=line.line, co_name=line.function
    )


def users_frame(stacklevel: int = 1) -> types.FrameType:
    frame = sys._getframe(1)
    while frame.f_back is not None and (stacklevel > 1 or is_plumbing(frame)):
        stacklevel -= not is_plumbing(frame)
        frame = frame.f_back
    return frame


def effect_of(
    function: Callable[..., object],
    args: Sequence[Stored],
    kwargs: Mapping[str, Stored],
    can_wait: bool,
    stacklevel: int = 1,
) -> Effect:
    """The effect of a call on the user's present line, or so many of the user's frames out."""
    frame = users_frame(stacklevel)
    line = SourceLine(frame.f_code.co_filename, frame.f_lineno or 1, frame.f_code.co_name)
    return Effect(function, args, kwargs, line, frame.f_globals, can_wait)
