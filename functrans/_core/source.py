"""Tells the user's code from library code, and finds the line that the user is on."""

import functools
import linecache
import os
import site
import sys
import sysconfig
from types import FrameType
from typing import NamedTuple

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


def user_line() -> SourceLine | None:
    """The innermost line on the stack that is not ours or NumPy's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if not code.co_filename.startswith(_PACKAGE) and package_of(frame) not in _PLUMBING:
            return SourceLine(code.co_filename, frame.f_lineno, code.co_name)
        frame = frame.f_back
    return None
