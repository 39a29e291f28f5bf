"""Text, and the calls that put it out: ``print``, logs, warnings and files."""

import ast
import decimal
import fractions
import io
import json
import logging
import operator
import pickle
import pprint
import sys
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, cast

import numpy as np

from functrans._array.array import DIGITS, Array
from functrans._array.overlays import overlaid_within
from functrans._core import pytree
from functrans._core.dispatch import active_levels
from functrans._core.errors import UntracedWriteError
from functrans._core.sizes import Size
from functrans._state.effects import StandardStream, Text, as_text, effect_of
from functrans._state.journal import current_journal
from functrans._state.places import ATOMS, Stored

_CONVERSIONS: dict[int, Callable[[object], str]] = {ord("s"): str, ord("r"): repr, ord("a"): ascii}
FORMATTERS = frozenset({str, repr, ascii, format, json.dumps, pprint.pformat})
_PARSERS = frozenset(
    {float, complex, eval, json.loads, ast.literal_eval, decimal.Decimal, fractions.Fraction}
    | {np.float64, np.float32, np.fromstring}
)
_LEVELS = ("debug", "info", "warning", "error", "critical", "log")
_LOGS = frozenset(
    getattr(owner, name)
    for owner in (logging, logging.Logger, logging.LoggerAdapter)
    for name in (*_LEVELS, "exception")
)
# These write to a file at once.
SINKS = frozenset(
    {np.save, np.savez, np.savez_compressed, np.savetxt, json.dump, pickle.dump, pprint.pprint}
)


def _formatted(value: object, conversion: int, specification: str) -> str:
    return format(value if conversion < 0 else _CONVERSIONS[conversion](value), specification)


def field(value: object, conversion: int, specification: str) -> str:
    """One field of an f-string."""
    if type(value) in ATOMS:
        return _formatted(value, conversion, specification)
    text: str = as_text(_formatted, value, conversion, specification)
    return text


def _is_data(leaves: Iterable[object]) -> bool:
    """Whether these can be put out later as they are now. Another object may have changed."""
    return all(
        type(x) in ATOMS
        or type(x) in (Array, Size, np.ndarray)
        or isinstance(x, type)
        or any(x is make for make in _MAKERS)
        for x in leaves
    )


def _later(make: Callable[..., str], /, *args: Stored, **kwargs: Stored) -> Text | str:
    text = Text(make, *overlaid_within((args, kwargs)))
    leaves, structure = pytree.flatten(text)
    leaves = overlaid_within(leaves)
    if {Array, Size}.isdisjoint(map(type, leaves)) or not _is_data(leaves):
        return as_text(make, *args, **kwargs)  # type: ignore[no-any-return]
    copies = (x.copy() if isinstance(x, np.ndarray) else x for x in leaves)  # which may be written
    return cast(Text, structure.unflatten(copies))


def _joined(*pieces: str) -> str:
    return "".join(pieces)


def joined_later(*pieces: Text | str) -> Text | str:
    return Text(_joined, pieces, {}) if Text in map(type, pieces) else _joined(*pieces)  # type: ignore[arg-type]


def field_later(value: object, conversion: int, specification: str) -> Text | str:
    if type(value) in ATOMS:
        return _formatted(value, conversion, specification)
    return _later(_formatted, value, conversion, specification)


def _is_inspected(x: object) -> bool:
    """``repr`` of an array is for people, and shows its wrappers. A number's may be data."""
    return type(x) is Array and bool(x.shape)


def call_later(call: Callable[..., Any], function: Any, value: object) -> Any:
    """``str(value)`` or ``repr(value)``, unless the name means something else."""
    if function is str or (function is repr and not _is_inspected(value)):
        return field_later(value, ord("s" if function is str else "r"), "")
    return call(function, value)()


def added_later(add: Callable[[object, object], object], a: Any, b: Any) -> Any:
    if type(a) in (str, Text) and type(b) in (str, Text):
        return joined_later(a, b)
    return add(finished(a), finished(b))


def finished(x: Any) -> Any:
    return as_text(x.make, *x.args, **x.kwargs) if type(x) is Text else x


modulo_later = partial(_later, str.__mod__)
format_later = partial(_later, str.format)
_MAKERS = (_formatted, _joined, str.__mod__, str.format)


def _standard(stream: object) -> StandardStream | None:
    name = "stdout" if stream is sys.stdout else "stderr" if stream is sys.stderr else ""
    return StandardStream(name) if name else None


def _write(stream: io.TextIOBase, text: str) -> None:
    stream.write(text)


def _is_silenced(logger: object, method: str) -> bool:
    """Libraries log much that nobody has asked to see."""
    logger = logging.getLogger() if logger is None else logger
    if not isinstance(logger, logging.Logger) or method not in ("debug", "info"):
        return False
    if (journal := current_journal.get()) is not None:
        journal.hear_read(f"the level of the logger {logger.name}", logger)
    return not logger.isEnabledFor(getattr(logging, method.upper()))


def _effect(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Callable[[], Any] | None:
    receiver = getattr(function, "__self__", None)
    stream = _standard(receiver) if receiver is not None else None
    level = 1
    data: object = args, kwargs
    if function is print:
        stream = _standard(kwargs.get("file") or sys.stdout)
        if stream is None and isinstance(kwargs["file"], io.StringIO):
            return partial(as_text, print, *args, **kwargs)
        kwargs = kwargs | {"file": stream or kwargs["file"]}
        data = args, kwargs
    elif stream is not None and function.__name__ in ("write", "flush"):
        function, args = (_write if args else operator.methodcaller("flush")), (stream, *args)
    elif stream is not None and function.__name__ == "writelines" and len(args) == 1:
        function, args = _write, (stream, "".join(args[0]))
        data = args
    elif function is warnings.warn:
        level = args[2] if len(args) > 2 else kwargs.get("stacklevel", 1)
        args, kwargs = args[:2], {key: x for key, x in kwargs.items() if key != "stacklevel"}
    elif _is_among(getattr(function, "__func__", function), _LOGS):
        if _is_silenced(receiver, function.__name__):
            return lambda: None
        level, kwargs = kwargs.get("stacklevel", 1), kwargs | {"stacklevel": 1}
        data = (
            (args, kwargs)
            if function.__name__ != "exception" and not kwargs.get("exc_info")
            else (function,)
        )
    elif _is_among(function, SINKS) or (
        type(receiver) in (Array, np.ndarray) and function.__name__ == "tofile"
    ):
        data = (function,)
    else:
        return None
    return effect_of(function, args, kwargs, _is_data(pytree.leaves(data)), level).happen


def _is_among(function: object, functions: frozenset[Any]) -> bool:
    return type(function).__hash__ is not None and function in functions


def refuse_digits_of_derivatives(text: str) -> None:
    """Refuse to make a number of text that was made of a differentiated one."""
    for level in active_levels():
        if level.digits_shown and not level.digits_shown.isdisjoint(DIGITS.findall(text)):
            raise UntracedWriteError(
                f"a value traced by {level.name} was turned into the text {text[:40]!r}, and back "
                "into a number, which has lost its derivative.",
                "Use the value itself, or make the text of functrans.stop_gradient(x).",
            )


def call_of(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Callable[[], Any] | None:
    """The call to make if the function makes text or puts it out, and otherwise None."""
    if args and type(args[0]) is str and _is_among(function, _PARSERS):
        refuse_digits_of_derivatives(args[0])
    if function is repr and args and _is_inspected(args[0]):
        return partial(repr, *args)
    is_method = type(getattr(function, "__self__", None)) is str
    if _is_among(function, FORMATTERS) or (is_method and function.__name__.startswith("format")):
        return partial(as_text, function, *args, **kwargs)
    return _effect(function, args, kwargs)


def call_with_text(call: Callable[..., Any], function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call that is a whole statement, some of whose arguments may still be ``Text``."""
    if Text in map(type, args) and (effect := _effect(function, overlaid_within(args), kwargs)):
        return effect
    return call(function, *map(finished, args), **kwargs)
