"""Decides what each call in routed code really runs.

``call`` is the whole of the decision. It returns the call ready to be made, so that the user's own
frame makes it. ``callee`` gives the same result, faster, where the arguments do not matter.
"""

import contextlib
import functools
import inspect
import types
from functools import partial
from typing import Any

import numpy as np

from functrans._array.array import Array
from functrans._array.operands import has_array
from functrans._array.overlays import OVERLAYS, overlaid, overlaid_within
from functrans._array.registry import ROUTED, implements
from functrans._core.errors import UntracedWriteError
from functrans._core.source import as_written, is_library_file, module_of
from functrans._routing import closed, construction, following, library, sourceless, writes
from functrans._routing.library import Arguments, Keywords, Prepared
from functrans._routing.recompiled import routed_code, twin, unrouted
from functrans._routing.table import CALLBACKS, CALLED, REPLACEMENTS, Callee
from functrans._state.journal import current_journal
from functrans._state.objects import may_hold_traced
from functrans._state.outside import is_compiled
from functrans._state.places import SET_ASIDE, class_attribute
from functrans._state.reachable import Reachable

_FUNCTION, _METHOD, _BUILTIN = types.FunctionType, types.MethodType, types.BuiltinFunctionType
_CACHED = type(functools.cache(abs))
_FUNCTIONS = frozenset({np.ufunc, type(np.sum), _BUILTIN, _FUNCTION})
_COMMON_RECEIVERS = frozenset({list, dict, np.ndarray})
# These call the functions that they are given, and in this process.
_CALL_BACK = (
    *("scipy", "pandas", "heapq", "_bisect", "itertools", "threading"),
    *("concurrent.futures._base", "concurrent.futures.thread"),
)
# By the function: what to call instead, whatever the arguments.
DIRECT: dict[object, Callee] = {
    function: function
    for function in (
        *(range, slice, super, id, callable, issubclass, locals, globals, dir, chr),
        *(ord, object, property, staticmethod, classmethod, breakpoint),
    )
}
# NumPy's functions that write to no argument unless given `out`, and that call nothing back.
_pure: set[object] = set()


class AsIs:
    """A function that routed code calls as it was written."""

    def __init__(self, function: Callee) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__: Any = unrouted(function)

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Callee:
        return self if instance is None else _METHOD(self, instance)


def callee(function: Any) -> Callee:
    """What to call in place of a function."""
    cls = type(function)
    if cls is _FUNCTION:
        journal = current_journal.get()
        found = (
            (journal and journal.callees.get(function))
            or DIRECT.get(function)
            or _followed(function)
        )
        if found is not None:
            return found
    elif cls is _METHOD:
        if type(function.__self__) is Array:
            return partial(library.call_method_of_array, function)
        if type(inner := function.__func__) is _FUNCTION:
            journal = current_journal.get()
            found = (journal and journal.callees.get(inner)) or _followed(inner)
            if found is not None:
                return _METHOD(found, function.__self__)
    elif cls is _BUILTIN and type(receiver := function.__self__) in _COMMON_RECEIVERS:
        if (found := writes.quick_method(function, receiver)) is not None:
            return found
    elif (cls is _BUILTIN or cls is type) and (found := DIRECT.get(function)) is not None:
        return found
    return partial(call_now, function)


@implements(ROUTED)
def call_now(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return call(function, *args, **kwargs)()


def call(function: Any, /, *args: Any, **kwargs: Any) -> Prepared:
    """The call to make in place of ``function(*args, **kwargs)``."""
    cls = type(function)
    if cls in _FUNCTIONS:
        if function in _pure:
            if not OVERLAYS and (prepared := library.call_of_pure(function, args, kwargs)):
                return prepared
        elif function in DIRECT:
            return partial(DIRECT[function], *args, **kwargs)
        elif cls is _FUNCTION and (found := _followed(function, args, kwargs)) is not None:
            return partial(found, *args, **kwargs)
        elif library.is_pure(function):
            _pure.add(function)
        elif (quick := library.quick_mirror(function)) is not None:
            DIRECT[function] = quick
    elif (prepared := _call_of_object(function, args, kwargs)) is not None:
        return prepared
    return call_of_library(function, args, kwargs)


def _followed(
    function: types.FunctionType, args: Arguments | None = None, kwargs: Keywords | None = None
) -> Callee | None:
    """The routed form of a Python function, if it is to be followed. That may hang on ``args``."""
    code, journal = function.__code__, current_journal.get()
    stager = journal and journal.stager
    if as_written(code) is not code and function not in SET_ASIDE:  # routed code defined it
        staged = (stager and stager.code_for(function)) or code
        return function if staged is code else twin(function, staged, function.__globals__)
    if sourceless.is_routed(function):
        return sourceless.inner(function)
    if journal is not None and function in journal.callees:
        return journal.callees[function]
    if code is following.CONTEXT_MANAGER:
        return contextlib.contextmanager(
            callee(inspect.unwrap(function, stop=lambda f: f is not function))
        )
    if code is following.SINGLE_DISPATCH:
        return partial(_dispatched, function)
    if construction.is_dataclass_initialiser(function):
        return partial(construction.initialise_dataclass, callee, function)
    if not following.is_always_followed(function) and (
        args is None
        or function in REPLACEMENTS
        or not following.starts_to_be_followed(function, (*args, *(kwargs or {}).values()))
    ):
        return None
    routed = stager.code_for(function) if stager else routed_code(function)
    if routed is None:
        found = sourceless.routed(function, call_now)
    else:
        found = twin(function, routed, function.__globals__)
    if not is_library_file(code.co_filename):  # or the static walk would not have read it
        found = closed.or_as_written(function, found)
    if journal is not None:
        journal.callees[function] = found
        if journal.is_watched:
            journal.hear_code(as_written(code), function.__globals__, routed is not None)
    return found


def _dispatched(function: Any, first: object, /, *args: object, **kwargs: object) -> Any:
    return call_now(function.dispatch(first.__class__), first, *args, **kwargs)


def _call_of_object(function: Any, args: Arguments, kwargs: Keywords) -> Prepared | None:
    """A call of something that passes it on to a Python function."""
    cls = type(function)
    if cls is _METHOD:
        inner, receiver = function.__func__, function.__self__
        if type(inner) is not _FUNCTION:
            return None if is_compiled(inner) else call(inner, receiver, *args, **kwargs)
        found = _followed(inner, (receiver, *args), kwargs)
        return None if found is None else partial(found, receiver, *args, **kwargs)
    if cls is partial:
        return call(function.func, *function.args, *args, **{**function.keywords, **kwargs})
    if cls is type and function in DIRECT:
        return partial(DIRECT[function], *args, **kwargs)
    if cls is AsIs:
        args, kwargs = tuple(map(overlaid, args)), {k: overlaid(x) for k, x in kwargs.items()}
        if OVERLAYS:
            _refuse_hidden_overlays(function.__wrapped__, (*args, *kwargs.values()))
        return library.call_of_opaque(function.__wrapped__, args, kwargs)
    if cls is _CACHED:
        return _call_of_cached(function, args, kwargs)
    if (setter := _call_of_setter(function, args)) is not None:
        return setter
    if cls is types.MethodWrapperType and function.__name__ == "__call__":
        function, cls = function.__self__, type  # as a metaclass calls on `type` to finish its work
    elif (method := following.python_method(cls, "__call__")) is not None:
        if (found := _followed(method, (function, *args), kwargs)) is not None:
            return partial(found, function, *args, **kwargs)
        return None
    if isinstance(function, type) and construction.has_steps(function):
        return partial(construction.construct, call_now, function, *args, **kwargs)
    return None


def _refuse_hidden_overlays(function: object, given: Arguments) -> None:
    """Code that runs as it is would read NaN from an array with an overlay, unless given it."""
    # A function among the arguments may be routed, and then reads the true values.
    found = Reachable(function, [x for x in given if type(x) is not _FUNCTION])
    for key, x in found.seen.items():
        if overlaid(x) is not x and key in found.labels:
            raise UntracedWriteError(
                f"code that runs as it is can reach {found.labels[key]}, a plain array that holds "
                "traced values.",
                "Pass it the array itself, or remove as_is.",
            )


def _call_of_cached(function: Any, args: Arguments, kwargs: Keywords) -> Prepared:
    inner = function.__wrapped__
    is_users = type(inner) is _FUNCTION and not is_library_file(inner.__code__.co_filename)
    # The cache would keep a traced value, and give one value's derivative for another's.
    if may_hold_traced((*args, *kwargs.values())) or (
        OVERLAYS and is_users and Reachable(inner).traced
    ):
        return call(inner, *args, **kwargs)
    prepared, journal = call_of_library(function, args, kwargs), current_journal.get()
    if journal is None or not (is_users and journal.is_watched):
        return prepared

    def heard() -> object:
        journal.hear_read(f"what {inner.__name__} has cached", kept := prepared())
        return kept

    return heard


def _call_of_setter(function: Any, args: Arguments) -> Prepared | None:
    """``object.__setattr__``, as an override calls it, where that goes on to a descriptor."""
    if type(function) is types.MethodWrapperType and function.__objclass__ is object:
        function, args = getattr(object, function.__name__), (function.__self__, *args)
    if function is not object.__setattr__ or len(args) != 3:
        return None
    instance, name, value = args
    member = class_attribute(type(instance), name)
    if type(member) is property and member.fset is not None:
        return call(member.fset, instance, value)
    setter = following.python_method(type(member), "__set__")
    return None if setter is None else call(setter, member, instance, value)


def call_of_library(function: Any, args: Arguments, kwargs: Keywords) -> Prepared:
    cls = type(function)
    for kind, replace in CALLED.items():
        if issubclass(cls, kind):
            return partial(
                replace(function, callee), *overlaid_within(args), **overlaid_within(kwargs)
            )
    if module_of(cls).startswith("numba") and hasattr(function, "py_func"):
        # Only its Python original can take our arrays. Routed code may have defined that.
        if has_array(overlaid_within((args, kwargs))):
            return call(function.py_func, *args, **kwargs)
        return library.call_of_opaque(function, args, kwargs)
    if places := _places_of_callbacks(function):
        args = tuple(_routed_callback(x) if n in places else x for n, x in enumerate(args))
        kwargs = {name: _routed_callback(x) if name in places else x for name, x in kwargs.items()}
        if OVERLAYS and places == ("key",) and kwargs.get("key") is None:
            kwargs |= _routed_order(function, args)
    elif OVERLAYS and str(getattr(function, "__module__", "")).startswith(_CALL_BACK):
        # Unrouted, a callback of the user's would read NaN from any array that has an overlay.
        args = tuple(map(_routed_if_users, args))
        kwargs = {name: _routed_if_users(x) for name, x in kwargs.items()}
    return library.call_of(function, args, kwargs)


def _routed_order(function: Any, args: Arguments) -> Keywords:
    """A key by which a sort, ``min`` or ``max`` calls the routed ``__lt__`` of its items."""
    items = args if len(args) > 1 else args[0] if args else function.__self__
    if type(items) not in (list, tuple) or not items:
        return {}
    if not all(following.python_method(cls, "__lt__") for cls in set(map(type, items))):
        return {}

    def compare(a: Any, b: Any) -> int:
        return -1 if call_now(a.__lt__, b) else int(bool(call_now(b.__lt__, a)))

    return {"key": functools.cmp_to_key(compare)}


def _routed_if_users(x: Any) -> Any:
    inner = x.__func__ if type(x) is _METHOD else x
    is_users = type(inner) is _FUNCTION and not is_library_file(inner.__code__.co_filename)
    return _with_attributes(callee(x), x) if is_users else x


def _with_attributes(routed: Callee, original: object) -> Callee:
    """A library may read a callback's attributes, as ``solve_ivp`` does an event's ``terminal``."""
    target, source = (x.__func__ if type(x) is _METHOD else x for x in (routed, original))
    if type(source) is _FUNCTION and target is not source:
        vars(target).update(vars(source))
    return routed


def _places_of_callbacks(function: Any) -> tuple[int | str, ...]:
    if type(function) is _BUILTIN and function.__qualname__ == "list.sort":
        function = sorted
    return CALLBACKS.get(function, ()) if library.is_hashable(function) else ()


def _routed_callback(x: Any) -> Any:
    if type(x) is list:
        return list(map(_routed_callback, x))
    return callee(x) if callable(x) and type(x) is not Array else x
