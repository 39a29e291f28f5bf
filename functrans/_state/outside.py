"""Notices contact with the world outside the program: files, clocks, devices and compiled state.

No guard can tell whether a file or the time has changed, so a function that asks for them must run
on every call. All such contact ends in a few of Python's built-in functions. The router sees those
that routed code calls, and a profile function sees those that a library calls on its behalf.
"""

import functools
import io
import os
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from functrans._core.source import is_known_library, module_of, package_of
from functrans._state.journal import Journal
from functrans._state.places import class_attribute

_CACHED = type(functools.cache(abs))
_SYSTEM = frozenset(
    {
        *("posix", "nt", "time", "io", "_io", "_socket", "select", "mmap", "sqlite3", "_sqlite3"),
        *("_ssl", "_posixsubprocess", "_queue", "resource", "fcntl", "_uuid", "_hashlib"),
    }
)
_HARMLESS = frozenset({"fspath", "_path_normpath", "cpu_count", "sched_getaffinity", "strerror"})
_INPUTS = frozenset({"input", "now", "utcnow", "today", "fromfile", "urandom"})
_OUTPUTS = frozenset(
    {
        *("print", "write", "writelines", "truncate", "tofile", "send", "sendall", "sendto"),
        *("execute", "executemany", "put", "put_nowait", "system", "fork_exec", "mkdir", "rename"),
        *("replace", "remove", "unlink", "putenv", "urandom", "input", "warn", "warn_explicit"),
    }
)
# What these do on the way, such as reading source or timing a wait, is no part of a result.
_MACHINERY = frozenset(
    {"functrans", "importlib", "linecache", "threading", "queue", "concurrent", "_frozen_importlib"}
)


class Contact(NamedTuple):
    what: str
    is_output: bool  # whether it matters how often it happens


def is_compiled(function: object) -> bool:
    """Whether a call of it goes straight into machine code."""
    function = (
        getattr(function, "__func__", function) if type(function) is types.MethodType else function
    )
    if isinstance(function, type):
        steps = [class_attribute(function, name) for name in ("__new__", "__init__")]
        return not any(type(step) in (types.FunctionType, staticmethod) for step in steps)
    is_wrapper = type(function) in (types.FunctionType, functools.partial, _CACHED)
    return (
        not is_wrapper
        and type(class_attribute(type(function), "__call__")) is not types.FunctionType
    )


def contact_of(function: Callable[..., object]) -> Contact | None:
    """What a compiled function does that cannot be guarded, if anything."""
    name = getattr(function, "__name__", type(function).__name__)
    owner = getattr(function, "__self__", None)
    if isinstance(function, type):  # a subclass in Python inherits its steps from some class in C
        makers = (
            cls for cls in function.__mro__ if not {"__new__", "__init__"}.isdisjoint(vars(cls))
        )
        module = module_of(next(makers))
    elif type(function) is types.MethodWrapperType:  # as `super().__init__` of `object` is
        module = module_of(function.__objclass__)
    elif owner is None or isinstance(owner, types.ModuleType):
        module = getattr(function, "__module__", None) or module_of(type(function))
    else:
        classes = (owner if isinstance(owner, type) else type(owner)).__mro__
        module = module_of(next((cls for cls in classes if name in vars(cls)), classes[0]))
    if (
        isinstance(owner, io.StringIO | io.BytesIO)
        or function in (io.StringIO, io.BytesIO)
        or module == "_hashlib"
    ):
        return None  # like any other object, it is guarded if it is old
    if module in ("ctypes", "_ctypes") or not is_known_library(str(module)):
        return Contact(f"calls {name}, which is compiled and may have a state of its own", False)
    is_builtin = name in ("print", "tofile", "warn", "warn_explicit", *_INPUTS)
    if (module in _SYSTEM and name not in _HARMLESS) or is_builtin:
        return Contact(f"calls {name}", name in _OUTPUTS)
    return None


def opens_for_writing(args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
    mode = args[1] if len(args) > 1 else kwargs.get("mode", "r")
    return not isinstance(mode, str) or not set(mode).isdisjoint("wax+")


def call_watched(
    journal: Journal,
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
) -> object:
    """Call code that is not routed, and tell the journal what that runs and whom it contacts."""
    top, heard = sys._getframe(), set[int]()

    def is_the_callers(frame: types.FrameType | None) -> bool:
        while frame is not None and frame is not top:
            if package_of(frame) in _MACHINERY:
                return False
            frame = frame.f_back
        return True

    def watch(frame: types.FrameType, event: str, callee: Callable[..., object]) -> None:
        if event == "call" and id(frame.f_code) not in heard:
            heard.add(id(frame.f_code))
            is_known = is_known_library(str(frame.f_globals.get("__name__")))
            if (not is_known or frame.f_globals is vars(os)) and is_the_callers(frame):
                journal.hear_code(frame.f_code, frame.f_globals, routed=False)
        elif event == "c_call" and (contact := contact_of(callee)) and is_the_callers(frame):
            journal.hear_contact(*contact)

    previous = sys.getprofile()
    sys.setprofile(watch)
    try:
        return function(*args, **kwargs)
    finally:
        top = None  # type: ignore[assignment]  # or this frame would refer to itself
        if previous is None or callable(previous):
            sys.setprofile(previous)
        else:  # before Python 3.12, cProfile is installed from C
            previous.enable()
