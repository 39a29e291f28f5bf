"""Tells the user's code from library code, and finds the line that the user is on."""

import functools
import linecache
import os
import site
import sys
import sysconfig
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PLUMBING = ("numpy", "scipy", "optree", "contextlib", "functools", "copy")


class SourceLine(NamedTuple):
    filename: str
    line: int
    function: str

    def __str__(self) -> str:
        text = linecache.getline(self.filename, self.line).strip()
        place = f"{os.path.basename(self.filename)}:{self.line} in {self.function}"
        return f"{place}:  {text}" if text else place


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


def own_package(function: Any) -> str | None:
    """The package of the function being transformed, which is user code wherever it lies."""
    while isinstance(function, functools.partial) or hasattr(function, "__wrapped__"):
        function = getattr(function, "__wrapped__", None) or function.func
    package = str(getattr(function, "__module__", "")).partition(".")[0]
    is_library = package in ("functrans", "numpy", "scipy") or package in sys.stdlib_module_names
    return None if is_library else package


def is_plumbing(frame: FrameType) -> bool:
    """Whether a frame is ours, or one of those that lie between the user's line and ours."""
    return frame.f_code.co_filename.startswith(_PACKAGE) or package_of(frame) in _PLUMBING


class attributed_to:
    """Have a line that ran earlier, as in a forward pass, count as the one that the user is on."""

    def __init__(self, line: SourceLine | None) -> None:
        self._line = line

    def __enter__(self) -> None:
        self._token = _attribution.set(self._line)

    def __exit__(self, *exception: object) -> None:
        _attribution.reset(self._token)


def user_line() -> SourceLine | None:
    """The innermost line on the stack that is not ours or NumPy's."""
    if line := _attribution.get():
        return line
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if (skips := _skipped.get(code.co_filename)) is None:
            skips = is_plumbing(frame)
            if not code.co_filename.startswith("<"):  # generated code of any package has such names
                _skipped[code.co_filename] = skips
        if not skips:
            return _source_line(code.co_filename, frame.f_lineno, code.co_name)
        frame = frame.f_back
    return None


# Every traced op asks for its line.
_skipped: dict[str, bool] = {}
_source_line = functools.lru_cache(maxsize=4096)(SourceLine)
