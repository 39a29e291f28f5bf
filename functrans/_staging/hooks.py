"""Every name that staged code asks for. This module is the constant that it holds.

Staged code may run where nothing is staged, so each hook does what Python would with plain values.
"""

import sys
import types
import weakref
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from functrans._array.array import Array, is_traced, length_of
from functrans._array.kinds import WEAK
from functrans._array.windows import Window, speculate, varies
from functrans._core.dispatch import Tensor, decide, open_body
from functrans._core.spec import Value
from functrans._routing.hooks import call, searched, tested
from functrans._routing.recompiled import Dialect
from functrans._staging import branches, expressions, tables
from functrans._staging.branches import Branch, run_either, traced_truth
from functrans._staging.comprehensions import each as each
from functrans._staging.comprehensions import gathered as gathered
from functrans._staging.comprehensions import when as when
from functrans._staging.forms import Maybe, OneOf
from functrans._staging.labels import Cases
from functrans._staging.levels import BodyLevel
from functrans._staging.lists import Growing
from functrans._staging.loops import Loop
from functrans._staging.rewrite import StagingRewriter
from functrans._staging.sites import Frame, Site
from functrans._staging.sources import called as called
from functrans._staging.stager import EXPLAINING, Stager, any_stager, current_stager
from functrans._staging.tables import get as get
from functrans._state.places import MISSING, Stored

Facts = tuple[Any, ...]  # the fields of a `Site`
Closure = types.FunctionType

_PLAIN_TRUTHS = frozenset({bool, np.bool_})
# The code and the line of each assignment that can take a `Maybe` from the one function it calls.
_acceptors: weakref.WeakKeyDictionary[types.CodeType, set[int]] = weakref.WeakKeyDictionary()


def _as_bool(truth: Value) -> Array:
    return Array(truth, None, WEAK)


# Statements


def branch(frame: Closure, site: Facts, test: object) -> Branch | bool:
    if type(test) in _PLAIN_TRUTHS and not EXPLAINING:
        return bool(test)
    return branches.branch(Frame(frame), Site(*site), test)


def loop(frame: Closure, site: Facts, items: object = None) -> Loop:
    return Loop(Frame(frame), Site(*site), items)


def test_of(running: Loop, frame: Closure, site: Facts, test: object) -> Branch | bool:
    return (
        bool(test) if type(test) in _PLAIN_TRUTHS else running.test(Frame(frame), Site(*site), test)
    )


def cases(frame: Closure, site: Facts, *names: str) -> Cases | tuple[None]:
    found = Frame(frame)
    is_open = any(type(found.place_of(name).get()) is OneOf for name in names)
    return Cases(found, Site(*site), names) if is_open else (None,)


def caught(owner: Branch | Loop | Cases | bool | tuple[None]) -> bool:
    return not isinstance(owner, bool | tuple) and owner.caught()


def raising() -> None:
    if isinstance(body := open_body.get(), BodyLevel):
        body.is_raising = True


def list_made(items: Stored, site: Facts) -> Stored:
    stager = any_stager() if type(items) is list else None
    return stager.list_made(items, site) if stager else items


def listed(site: Facts, function: Callable[..., object], *args: object) -> Stored:
    """A call of what is named ``list`` or ``tolist``, and so may give a new list."""
    items = call(function, *args)()
    is_new = function is list or type(getattr(function, "__self__", None)) in (np.ndarray, Array)
    return list_made(items, site) if is_new else items


def fresh(row: object) -> object:
    if stager := any_stager():
        stager.fresh[id(row)] = row
    return row


# Expressions


def either(site: Facts, test: object, if_true: Closure, if_false: Closure) -> Stored:
    if type(test) in _PLAIN_TRUTHS and not EXPLAINING:
        return if_true() if test else if_false()
    frame = Frame(if_true, if_false)
    result = frame.add("its result", MISSING, is_read_unchanged=False)
    opened = branches.branch(frame, Site(*site), test)
    run_either(opened, lambda: result.set(if_true()), lambda: result.set(if_false()))
    return result.get()


def chained(site: Facts, is_test: bool, value: object, *others: Closure) -> Stored:
    """``and`` or ``or``. Of one that ``is_test``, only the truth matters."""
    stops_at = site[0] == "or"
    pending = list(others)
    while pending:
        if type(value) not in _PLAIN_TRUTHS and (truth := traced_truth(value)) is not None:
            break
        if bool(value) is stops_at:
            return stops_at if is_test else value
        value = pending.pop(0)()
    else:
        return value

    def rest() -> object:
        found = chained(site, is_test, pending[0](), *pending[1:])
        return measured(bool, found) if is_test else found

    arms: list[Any] = [rest, lambda: stops_at if is_test else value]
    return either(site, _as_bool(truth), *arms[:: -1 if stops_at else 1])


def negated(x: object) -> bool | Array:
    if type(x) in _PLAIN_TRUTHS or (truth := traced_truth(x)) is None or current_stager() is None:
        return not x
    return _as_bool(~truth)


def is_in(key: object, table: Stored, is_negated: bool) -> object:
    if (found := tables.contains(key, table)) is None:
        found = tested(key) in searched(table)
    return negated(found) if is_negated else found


def folded(site: Facts, function: Callable[[object], object], x: object) -> object:
    """A call of ``sum``, ``min`` or ``max``, which over a long traced sequence is a loop."""
    is_folding = function is sum or function is min or function is max
    is_sequence = type(x) in (Growing, Window) or (type(x) is Array and x.ndim and is_traced(x))
    if not (is_folding and is_sequence and current_stager()):
        return call(function, x)()
    return gathered(function, site, cast(Closure, lambda emit: each(emit, site, x, emit)))


def measured(function: Callable[[Any], object], x: Any) -> object:
    """A call of a built-in function such as ``len``, which would have to decide a traced value."""
    if (function is any or function is all) and varies(x) and x.ndim == 1:
        return (x.any() if function is any else x.all()).item()
    if function is len:
        return x.shape[0] if type(x) is Window else x.length if type(x) is Growing else length_of(x)
    if function is bool and current_stager() and (truth := traced_truth(x)) is not None:
        return _as_bool(truth)
    return call(function, x)()


# Variables that may be None, unbound or one of some labels


def definite(x: Stored, name: str) -> Stored:
    if type(x) is OneOf:
        return x.options[int(decide(x.position, f"which value {name} has"))]
    if type(x) is not Maybe:
        return x
    if isinstance(x.is_present, Tensor) and not x.is_present.can_be_decided() and open_body.get():
        speculate(x.is_present, f"{name} is used where it is None or unbound")
    elif not decide(x.is_present, f"whether {name} has a value"):
        if x.absent is MISSING:
            raise UnboundLocalError(
                f"cannot access local variable {name!r} where it is not associated with a value"
            )
        return None
    return x.item


def bound(x: Stored, name: str) -> Stored:
    return definite(x, name) if type(x) is Maybe and x.absent is MISSING else x


def is_none(x: Stored, name: str) -> bool | Array:
    x = bound(x, name)
    return negated(_as_bool(x.is_present)) if type(x) is Maybe else x is None


def accepting() -> None:
    """It is always None, and comes before the call."""
    frame = sys._getframe(1)
    _acceptors.setdefault(frame.f_code, set()).add(frame.f_lineno)


def returned(x: Stored) -> Stored:
    if type(x) not in (Maybe, OneOf):
        return x
    caller = sys._getframe(2)
    return x if caller.f_lineno in _acceptors.get(caller.f_code, ()) else definite(x, "its result")


Stager.dialect = Dialect(StagingRewriter, {expressions.HOOKS: sys.modules[__name__]})
