"""Python's built-in functions in routed code. A traced value answers as the plain one would."""

import copy
import dataclasses
import functools
import itertools
import math
import operator
import pickle
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from functrans._array.array import Array, length_of
from functrans._array.kinds import SCALAR, WEAK
from functrans._array.operands import ArrayLike
from functrans._array.overlays import OVERLAYS, overlaid
from functrans._core.sizes import Size
from functrans._routing import attributes, items, statements
from functrans._routing.following import has_python_methods, python_method
from functrans._routing.library import call_of_opaque
from functrans._routing.numbers import NUMBER_FUNCTIONS
from functrans._routing.operators import binary, operand
from functrans._routing.rewrite import OPERATORS
from functrans._routing.rounding import python_sum
from functrans._routing.router import DIRECT, call_now, call_of_library
from functrans._routing.statements import iterable
from functrans._routing.table import REPLACEMENTS, Callee
from functrans._state.journal import current_journal
from functrans._state.objects import Privacy, may_hold_traced, with_overlays_applied
from functrans._state.places import MISSING

_REAL = frozenset({int, float, bool, np.float64})
_KEEP_OBJECTS = frozenset(
    vars(math).get(name) for name in ("floor", "ceil", "trunc", "fsum", "prod", "sumprod", "dist")
)


def _isinstance(x: object, classes: Any, /) -> bool:
    if type(x) is not Array:
        return isinstance(x, classes) or (
            isinstance(x, ArrayLike) and issubclass(_type(x), classes)
        )
    named = classes if type(classes) is tuple else getattr(classes, "__args__", (classes,))
    return Array in named or isinstance(_like(x), classes)


def _like(x: Array) -> object:
    """A plain object of the class that an Array stands for."""
    return x.__class__(0) if x._kind in (SCALAR, WEAK) else np.empty(0, x.dtype)


def _tell_of(name: str) -> None:
    if (journal := current_journal.get()) is not None and journal.is_watched and type(name) is str:
        journal.hear_attribute(name)


def _vars(*args: Any) -> Any:
    if not args:
        return sys._getframe(1).f_locals
    if (journal := current_journal.get()) is not None and journal.is_watched:
        journal.hear_opaque_call(None, None, args)
    return vars(*args)


def _getattr(target: Any, name: str, default: object = MISSING, /) -> Any:
    _tell_of(name)
    if default is MISSING:
        return getattr(attributes.owner(target, name), name)
    if type(target) is Array and not hasattr(_like(target), name):
        return default
    return getattr(attributes.owner(target, name), name, default)


def _hasattr(target: Any, name: str, /) -> bool:
    _tell_of(name)
    return hasattr(_like(target) if type(target) is Array else attributes.owner(target, name), name)


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) != 1:
        return type(*args, **kwargs)
    cls = type(args[0])
    if cls is Array or cls is Size:
        return args[0].__class__
    return getattr(cls, "_imitated", cls)


def _delegating(function: Callee) -> Callee:
    """A function that calls the special method of its own name."""
    name, ours = f"__{function.__name__}__", NUMBER_FUNCTIONS.get(function, function)

    def delegate(*args: Any, **kwargs: Any) -> Any:
        if function is next and args and (journal := current_journal.get()) is not None:
            journal.hear_iteration(args[0])
        if args and not kwargs and (method := python_method(type(args[0]), name)):
            if function is next and len(args) == 2:
                return next(map(functools.partial(call_now, method), args[:1]), args[1])
            if function not in (float, int, complex):  # these convert the result too
                return call_now(method, *args)
            args = (call_now(method, args[0]), *args[1:])
        return ours(*args, **kwargs)

    return delegate


def _iterating(function: Callee, count: int | None = 1) -> Callee:
    def iterate(*args: Any, **kwargs: Any) -> Any:
        rest = args[count:] if count else ()
        return function(*map(iterable, args[:count]), *rest, **kwargs)

    return iterate


def _from_iterable(iterables: Any, /) -> Any:
    return itertools.chain.from_iterable(map(iterable, iterable(iterables)))


def _starmap(function: Callee, rows: Iterable[object], /) -> Iterator[object]:
    return itertools.starmap(function, map(iterable, iterable(rows)))


def _accumulate(
    iterable: Iterable[object], func: Callee | None = None, *, initial: object = None
) -> Iterator[object]:
    add = func or functools.partial(binary, "add")
    return itertools.accumulate(statements.iterable(iterable), add, initial=initial)


def _sum(terms: Any, /, start: object = 0) -> Any:
    rest = iter(
        iterable(terms)
    )  # each is added before the next is made, which may reuse its memory
    first = list(itertools.islice(rest, 1))
    terms = map(overlaid, itertools.chain(first, rest))
    if any(map(has_python_methods, map(type, (start, *first)))):
        return functools.reduce(functools.partial(binary, "add"), terms, start)
    return python_sum(terms, start)


def _copy(x: Any) -> Any:
    method = python_method(type(x), "__copy__")
    return copy.copy(overlaid(x)) if method is None else call_now(method, x)


def _deepcopy(x: Any, memo: dict[int, object] | None = None) -> Any:
    if OVERLAYS:
        memo = {} if memo is None else memo
        for key, part in Privacy([x], lambda _: False).found.items():
            if key not in memo and (traced := overlaid(part)) is not part:
                memo[key] = copy.copy(traced)
    return copy.deepcopy(x, memo)


def _reading(function: Callee) -> Callee:
    """A function that reads all through its first argument, and changes nothing."""

    def read(*args: Any, **kwargs: Any) -> Any:
        if OVERLAYS and args:
            args = (with_overlays_applied(args[0]), *args[1:])
        return call_of_opaque(function, args, kwargs)()

    return read


def _sorted(items: Any, /, *, key: Callee | None = None, **options: Any) -> Any:
    def routed_key(x: object) -> Any:
        return operand(x if key is None else key(x))

    return sorted(iterable(items), key=routed_key if OVERLAYS else key, **options)


def _errstate(function: Callee, /, **settings: Any) -> Any:
    """Compiled code reports no floating-point error, so it will not do under these."""
    is_reported = not {"ignore", "warn", None}.issuperset(
        x for x in settings.values() if type(x) is str
    )
    if (journal := current_journal.get()) and is_reported:
        journal.hear_contact("asks NumPy to report floating-point errors", False)
    return function(**settings)


def _filter(function: Callee, /, *args: object, **kwargs: object) -> Any:
    """Nor will it do if the function looks at warnings, or makes errors of them."""
    is_heeded = kwargs.get("record") or "error" in (*args[:1], kwargs.get("action"))
    if (journal := current_journal.get()) and is_heeded:
        journal.hear_contact("heeds floating-point warnings", False)
    return function(*args, **kwargs)


def _as_float(x: object) -> object:
    method = python_method(type(x), "__float__")
    return x if method is None or not may_hold_traced([x]) else call_now(method, x)


def _quick(function: Callee) -> Callee:
    """The function itself for plain real numbers, which most calls in a loop are given."""
    takes_floats = function.__module__ == "math" and function not in _KEEP_OBJECTS

    def quick(*args: Any, **kwargs: Any) -> Any:
        for x in args:
            if type(x) not in _REAL:
                args = tuple(map(_as_float, args)) if takes_floats else args
                return call_of_library(function, args, kwargs)()
        return function(*args, **kwargs)

    return quick


REPLACEMENTS |= NUMBER_FUNCTIONS
REPLACEMENTS |= {
    function: _delegating(function) for function in (abs, float, int, complex, round, next)
}
REPLACEMENTS |= {
    function: _iterating(function) for function in (list, tuple, enumerate, iter, any, all)
}
REPLACEMENTS |= {zip: _iterating(zip, None), sum: _sum, copy.copy: _copy, copy.deepcopy: _deepcopy}
REPLACEMENTS |= {
    function: functools.partial(_errstate, function) for function in (np.errstate, np.seterr)
}
REPLACEMENTS |= {
    getattr(operator, f"__{name}__"): functools.partial(binary, name) for name in OPERATORS.values()
}
REPLACEMENTS |= {
    function: _iterating(function, None) for function in (itertools.chain, itertools.zip_longest)
}
REPLACEMENTS[itertools.chain.from_iterable] = _from_iterable
REPLACEMENTS |= {itertools.starmap: _starmap, itertools.accumulate: _accumulate}
REPLACEMENTS |= {
    function: _reading(function)
    for function in (dataclasses.asdict, dataclasses.astuple, pickle.dumps)
}
REPLACEMENTS |= {
    function: functools.partial(_filter, function)
    for function in (warnings.catch_warnings, warnings.simplefilter, warnings.filterwarnings)
}
REPLACEMENTS[sorted] = _sorted
REPLACEMENTS[operator.getitem] = items.get_item

DIRECT[len] = length_of
DIRECT |= {isinstance: _isinstance, getattr: _getattr, hasattr: _hasattr, type: _type, vars: _vars}
DIRECT |= {function: REPLACEMENTS[function] for function in (list, tuple, enumerate, zip, sum)}
DIRECT[setattr] = lambda target, name, value, /: setattr(
    attributes.assigned(target, name), name, value
)
DIRECT[delattr] = lambda target, name, /: delattr(attributes.assigned(target, name), name)
DIRECT |= {function: _quick(function) for function in (*NUMBER_FUNCTIONS, abs)}
