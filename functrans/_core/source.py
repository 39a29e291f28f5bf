"""Tells the user's code from library code, and finds the line that the user is on."""

import contextlib
import copy
import functools
import linecache
import os
import site
import sys
import sysconfig
import traceback
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any, NamedTuple

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Those whose arrays we take, and those that we are built on.
_KNOWN = frozenset({"functrans", "numpy", "scipy", "pandas", "jax", "jaxlib", "optree", "builtins"})
_PLUMBING = ("numpy", "scipy", "optree", "contextlib", "functools", "copy")


class SourceLine(NamedTuple):
    filename: str
    line: int
    function: str

    def place(self) -> str:
        return f"{os.path.basename(self.filename)}:{self.line} in {self.function}"

    def text(self) -> str:
        return linecache.getline(self.filename, self.line).strip()

    def __str__(self) -> str:
        return f"{self.place()}:  {text}" if (text := self.text()) else self.place()


class Origin(SourceLine):
    """A line with what led to it. Only those who will show that ask for it: see below."""

    callers: tuple[SourceLine, ...] = ()  # from the outermost
    is_backward = False  # whether the work is that of the line's derivative

    def place(self) -> str:
        return super().place() + " (backward)" * self.is_backward


def backward_of(line: SourceLine | None) -> SourceLine | None:
    if line is None:
        return None
    origin = copy.copy(line) if isinstance(line, Origin) else Origin(*line)
    origin.is_backward = True
    return origin


def is_backward(line: SourceLine | None) -> bool:
    return isinstance(line, Origin) and line.is_backward


TRACKING: list[object] = []  # the quick test, with an item for each block in any thread
_outermost: ContextVar[FrameType | None] = ContextVar("functrans stack", default=None)


@contextlib.contextmanager
def tracking_lines() -> Iterator[None]:
    """Have each op keep its line through replays and derivatives, which costs time."""
    TRACKING.append(None)
    try:
        yield
    finally:
        TRACKING.remove(None)


@contextlib.contextmanager
def tracking_stacks(outermost: FrameType) -> Iterator[None]:
    """And its callers, as far as a frame."""
    token = _outermost.set(outermost)
    try:
        with tracking_lines():
            yield
    finally:
        _outermost.reset(token)


_attribution: ContextVar[SourceLine | None] = ContextVar("functrans line", default=None)


@functools.cache
def _library_folders() -> tuple[str, ...]:
    paths = sysconfig.get_paths()
    folders = [paths[name] for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages()]
    return (_PACKAGE, "<frozen ", *(folder + os.sep for folder in folders))


def is_library_file(filename: str) -> bool:
    """Whether a file belongs to functrans, the standard library or an installed package."""
    return filename.startswith(_library_folders())


def is_ours(filename: str) -> bool:
    return filename.startswith(_PACKAGE)


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def module_of(cls: type) -> str:
    """The name of a class's module. Some of Cython's types have a descriptor in its place."""
    name: object = cls.__module__
    return name if isinstance(name, str) else "builtins"


def is_library_module(name: str) -> bool:
    module = sys.modules.get(name)
    if module is None or name == "__main__":
        return False
    places = [getattr(module, "__file__", None), *getattr(module, "__path__", ())]
    return all(is_library_file(place) for place in places if place)


def is_known_library(module: str) -> bool:
    """Whether we know what a module's functions do, so that they need not be followed."""
    package = module.partition(".")[0]
    return package in _KNOWN or (package in sys.stdlib_module_names and is_library_module(module))


def own_package(function: Any) -> str | None:
    """The package of the function being transformed, which is user code wherever it lies."""
    while isinstance(function, functools.partial) or hasattr(function, "__wrapped__"):
        function = getattr(function, "__wrapped__", None) or function.func
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    return None if package in _KNOWN or package in sys.stdlib_module_names else package


# The original of each piece of routed code. By identity, since equal code can lie in two files.
_originals: dict[int, tuple[weakref.ref[CodeType], CodeType]] = {}


def note_rewritten(routed: CodeType, original: CodeType) -> None:
    forget = functools.partial(_originals.pop, id(routed))
    _originals[id(routed)] = weakref.ref(routed, forget), original


def as_written(code: CodeType) -> CodeType:
    """The code of which this is the routed form, or else itself."""
    return entry[1] if (entry := _originals.get(id(code))) else code


def is_plumbing(frame: FrameType) -> bool:
    """Whether a frame is ours, or one of those that lie between the user's line and ours."""
    return is_ours(frame.f_code.co_filename) or package_of(frame) in _PLUMBING


class attributed_to:
    """Have a line that ran earlier, as in a forward pass, count as the one that the user is on."""

    def __init__(self, line: SourceLine | None) -> None:
        self._line = line

    def __enter__(self) -> None:
        self._token = _attribution.set(self._line)

    def __exit__(self, *exception: object) -> None:
        _attribution.reset(self._token)


attribute_to = _attribution.set  # until the end of an enclosing `attribution_restored`


def attribution_restored() -> attributed_to:
    return attributed_to(_attribution.get())


def user_line() -> SourceLine | None:
    """The innermost line on the stack that is not ours or NumPy's."""
    if line := _attribution.get():
        return line
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if (skips := _skipped.get(code.co_filename)) is None:
            skips = _is_skipped(frame)
        if not skips:
            line = _source_line(code.co_filename, frame.f_lineno, code.co_name)
            return _with_callers(line, frame) if TRACKING and _outermost.get() else line
        frame = frame.f_back
    return None


def line_of(error: BaseException) -> SourceLine | None:
    """The user's line on which an error was raised."""
    for frame, number in reversed(list(traceback.walk_tb(error.__traceback__))):
        if not is_plumbing(frame):
            return SourceLine(frame.f_code.co_filename, number, frame.f_code.co_name)
    return None


def _is_skipped(frame: FrameType) -> bool:
    if (skips := _skipped.get(filename := frame.f_code.co_filename)) is None:
        skips = is_plumbing(frame)
        if not filename.startswith("<"):  # generated code of any package has such names
            _skipped[filename] = skips
    return skips


def _with_callers(line: SourceLine, innermost: FrameType) -> SourceLine:
    callers, frame, end = [], innermost.f_back, _outermost.get()
    while frame is not None and frame is not end:
        if not _is_skipped(frame):
            callers.append(
                _source_line(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
            )
        frame = frame.f_back
    return line if frame is None else _origin(line, tuple(reversed(callers)))


@functools.lru_cache(maxsize=4096)
def _origin(line: SourceLine, callers: tuple[SourceLine, ...]) -> Origin:
    origin = Origin(*line)
    origin.callers = callers
    return origin


# Every traced op asks for its line.
_skipped: dict[str, bool] = {}
_source_line = functools.lru_cache(maxsize=4096)(SourceLine)
