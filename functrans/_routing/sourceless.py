"""Routes what it can of a function that has no source, as from ``exec`` or the REPL.

Its code stays as it is, and runs over globals in which modules and called functions are routed.
Its writes pass through no hook. So the journal records beforehand all that it could write to, and
where it may write traced values, the arrays that it meets are Arrays from the start.
"""

import builtins
import dis
import functools
import itertools
import types
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans._array.constants import adopt
from functrans._array.overlays import OVERLAYS, overlaid
from functrans._core.dispatch import open_body
from functrans._core.errors import UntracedWriteError
from functrans._routing import writes
from functrans._routing.provenance import nested_code
from functrans._routing.recompiled import twin
from functrans._routing.table import SUBSCRIPTED, Callee
from functrans._state.journal import current_journal, overlay_for
from functrans._state.objects import may_hold_traced
from functrans._state.places import ATOMS, namespace_of
from functrans._state.reachable import Reachable

_STORES = (
    "STORE_ATTR",
    "STORE_SUBSCR",
    "STORE_SLICE",
    "STORE_DEREF",
    "DELETE_ATTR",
    "DELETE_SUBSCR",
)


class _Habits(NamedTuple):
    called: frozenset[str]  # the globals that it only ever calls, so that a stand-in will do
    writes: bool
    assigns_globals: bool


@functools.lru_cache(maxsize=1024)
def _habits_of(code: types.CodeType) -> _Habits:
    called, loaded, has_writes, assigns = set[str](), set[str](), False, False
    for part in nested_code(code):
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for step, following in itertools.pairwise(steps):
            if step.opname == "LOAD_GLOBAL":
                is_call = (step.arg or 0) & 1 and following.opname not in (
                    "LOAD_ATTR",
                    "LOAD_METHOD",
                )
                (called if is_call else loaded).add(step.argval)
            is_augmented = step.opname == "BINARY_OP" and step.argrepr.endswith("=")
            has_writes |= is_augmented or step.opname in _STORES
            assigns |= step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL")
        has_writes |= (
            not writes.WRITING_NAMES.isdisjoint(part.co_names) or ("out",) in part.co_consts
        )
    return _Habits(frozenset(called - loaded), has_writes or assigns, assigns)


class _StandIn:
    """A module, or one of its functions, whose calls are routed."""

    _target: Any
    _scope: "_Globals"

    def __init__(self, target: Any, scope: "_Globals") -> None:
        self.__dict__.update(_target=target, _scope=scope)

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        made = self._scope.call(self._target, *args, **kwargs)
        is_numpys = str(getattr(self._target, "__module__", "")).startswith("numpy")
        return adopt(made, (args, kwargs)) if self._scope.adopts and is_numpys else made

    def __getattr__(self, name: str) -> object:
        found = getattr(self._target, name)
        if type(found) in SUBSCRIPTED:
            return SUBSCRIPTED[type(found)]
        is_function = callable(found) and not isinstance(found, type)
        is_routed = is_function or isinstance(found, types.ModuleType)
        return _StandIn(found, self._scope) if is_routed else self._scope.shared(found)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._target, name, value)


class _Globals(dict[str, Any]):
    """Python asks a subclass of dict for each global, so this need hold no copy of them."""

    def __init__(self, function: types.FunctionType, call: Callee, adopts: bool) -> None:
        self.stands_for, self._builtins = function.__globals__, vars(builtins)
        self._called = _habits_of(function.__code__).called
        self.call, self.adopts = call, adopts
        super().__init__({key: x for key, x in self.stands_for.items() if key.startswith("__")})

    def shared(self, x: object) -> object:
        if (
            self.adopts
            and type(x) is np.ndarray
            and x.flags.writeable
            and (overlay := overlay_for(x))
        ):
            return overlay.view(x)
        return overlaid(x)

    def __missing__(self, name: str) -> object:
        found = self.stands_for[name] if name in self.stands_for else self._builtins[name]
        is_called = name in self._called and found not in (super, locals, vars, eval, exec)
        if isinstance(found, types.ModuleType) or is_called:
            return _StandIn(found, self)
        return self.shared(found)


def _refuse_hidden_overlays(function: types.FunctionType, given: Iterable[object]) -> None:
    """An array with an overlay would read as NaN, if the function took it out of an object."""
    names = {name for part in nested_code(function.__code__) for name in part.co_names}
    named = (function.__globals__.get(name) for name in names)
    pending, seen = [x for x in (*given, *named) if type(x) is not np.ndarray], set[int]()
    while pending:
        if type(x := pending.pop()) in ATOMS or id(x) in seen or isinstance(x, types.ModuleType):
            continue
        seen.add(id(x))
        if overlaid(x) is not x:
            raise UntracedWriteError(
                f"{function.__name__} has no source, and reaches a plain array that holds traced "
                "values by way of an object.",
                "Define it in a file, or pass it the array itself.",
            )
        pending += [item for name, item in (namespace_of(x) or {}).items() if name in names]
        if isinstance(x, list | tuple | dict):
            pending += x.values() if isinstance(x, dict) else x


def _show_to_body(function: types.FunctionType, given: Sequence[object]) -> None:
    """A body is traced once, so it must hear of all that a method could change or advance."""
    if open_body.get() is not None and (journal := current_journal.get()) is not None:
        seen = twin(
            function,
            function.__code__,
            getattr(function.__globals__, "stands_for", function.__globals__),
        )
        writes.note_all_reachable(seen, given)
        found = Reachable(seen, given)
        if found.iterators:
            journal.hear_contact(
                f"calls code without source that can advance {found.iterators[0]}", False
            )
        journal.hear_opaque_call(None, None, [generator for _, generator in found.generators])


def _run_inner(function: types.FunctionType, /, *args: object, **kwargs: object) -> object:
    _show_to_body(function, (*args, *kwargs.values()))
    return function(*args, **kwargs)


def _run(function: types.FunctionType, call: Callee, /, *args: object, **kwargs: object) -> object:
    habits = _habits_of(function.__code__)
    given = (*args, *kwargs.values())
    if OVERLAYS:
        _refuse_hidden_overlays(function, given)
    _show_to_body(function, given)
    if habits.writes:
        writes.note_all_reachable(function, given)
    if habits.assigns_globals or "globals" in function.__code__.co_names:
        return function(*map(overlaid, args), **kwargs)  # it must have its real globals
    cells = function.__closure__ or ()
    scope = _Globals(function, call, habits.writes and may_hold_traced((*given, *cells)))
    args, kwargs = tuple(map(scope.shared, args)), {k: scope.shared(x) for k, x in kwargs.items()}
    return twin(function, function.__code__, scope)(*args, **kwargs)


def routed(function: types.FunctionType, call: Callee) -> Callee:
    return functools.partial(_run, function, call)


def inner(function: types.FunctionType) -> Callee:
    """For a function that ``is_routed`` already, having been defined by such a one."""
    return function if open_body.get() is None else functools.partial(_run_inner, function)


def is_routed(function: types.FunctionType) -> bool:
    return type(function.__globals__) is _Globals
