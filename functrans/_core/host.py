"""All that depends on the operating system: forks, the budgets of a process, and C's functions.

Each answer comes from asking what exists, so a platform that lacks a feature gets a safe default.
"""

import ctypes
import functools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

_ROOT = Path("/")  # under which /proc and the control groups are found
_WINDOWS_LIBRARIES = ("ucrtbase", "kernel32")  # C's functions, and the system's


class NoMachineCode(Exception):
    """This process cannot run some machine code. The message is the reason, as a clause."""


def at_fork(**hooks: Callable[[], object]) -> None:
    """``os.register_at_fork``, which has nothing to do where processes cannot fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def process_lock() -> "threading.RLock":
    """A lock that is free in a forked child, where the thread that held it does not exist."""
    lock = threading.RLock()
    # Locks have this method only where there are forks, so it is looked up in the child.
    at_fork(after_in_child=lambda: lock._at_fork_reinit())  # type: ignore[attr-defined]
    return lock


@functools.cache
def processor_count() -> int:
    """How many threads can be kept busy: the processors that we may use, or a container's quota."""
    if hasattr(os, "process_cpu_count"):  # since Python 3.13
        count: int = os.process_cpu_count() or 1
    elif hasattr(os, "sched_getaffinity"):
        count = len(os.sched_getaffinity(0))
    else:
        count = os.cpu_count() or 1
    for group in _control_groups("cpu"):
        # Microseconds of processor time in each period, as versions 2 and 1 spell them.
        match _numbers(group, "cpu.max") or _numbers(
            group, "cpu.cfs_quota_us", "cpu.cfs_period_us"
        ):
            case [quota, period]:
                count = min(count, -(-quota // period))
    return count


@functools.cache
def memory_limit() -> int:
    """The bytes of physical memory, or a container's lower limit."""
    limits = [_physical_memory()]
    for group in _control_groups("memory"):
        limits += _numbers(group, "memory.max") + _numbers(group, "memory.limit_in_bytes")
    return min(limits)


class _MemoryStatus(ctypes.Structure):
    """Windows's ``MEMORYSTATUSEX``."""

    _fields_ = (
        ("size", ctypes.c_uint32),
        ("load", ctypes.c_uint32),
        ("physical", ctypes.c_uint64),
        ("others", ctypes.c_uint64 * 6),
    )


def _physical_memory() -> int:
    """Its size. If the system will not say, nothing is refused for being too large."""
    try:
        size = max(os.sysconf("SC_PHYS_PAGES"), 0) * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):
        status = _MemoryStatus(size=ctypes.sizeof(_MemoryStatus))
        if address := c_function("GlobalMemoryStatusEx"):
            ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(address)(ctypes.byref(status))
        size = status.physical
    return size if size > 0 else sys.maxsize


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _numbers(group: Path, *files: str) -> list[int]:
    """The positive numbers in a group's files. They write "max" or -1 where there is no limit."""
    words = [word for file in files for word in _text(group / file).split()]
    return [int(word) for word in words if word.isdecimal() and int(word)]


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's Linux control group and of those above it, which all bind it.

    Version 1 mounts a tree for each controller. Version 2 has one tree, whose controller is "".
    """
    memberships = re.findall(r"^\d+:([^:\n]*):(.+)$", _text(_ROOT / "proc/self/cgroup"), re.M)
    paths = {name: path for names, path in memberships for name in names.split(",")}
    mounts = re.findall(
        r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S* (\S+)$",
        _text(_ROOT / "proc/self/mountinfo"),
        re.M,
    )
    for top, mount_point, kind, options in mounts:
        name = "" if kind == "cgroup2" else controller
        if name not in paths or (name and name not in options.split(",")):
            continue
        # A container often mounts only its own part of the tree, which begins at `top`.
        path, top = PurePosixPath(paths[name]), _unescaped(top)
        below = path.relative_to(top) if path.is_relative_to(top) else PurePosixPath()
        folder = _ROOT / _unescaped(mount_point).lstrip("/")
        yield from (folder / part for part in (below, *below.parents))


def _unescaped(field: str) -> str:
    """The table of mounts writes a space as a backslash and three octal digits."""
    return re.sub(r"\\([0-7]{3})", lambda digits: chr(int(digits[1], 8)), field)


def _c_libraries() -> Iterator[ctypes.CDLL]:
    try:
        yield ctypes.CDLL(None)  # all that the process has loaded
    except (OSError, TypeError):  # Windows opens a library only by name
        for name in _WINDOWS_LIBRARIES:
            try:
                yield ctypes.CDLL(name)
            except OSError:
                continue


def _address(library: ctypes.CDLL, name: str) -> int | None:
    try:
        return ctypes.cast(library[name], ctypes.c_void_p).value
    except AttributeError:
        return None


def c_function(name: str) -> int | None:
    """The address of a function of C or the system. Windows has ``_hypotf`` for ``hypotf``."""
    found = (_address(x, spelling) for x in _c_libraries() for spelling in (name, f"_{name}"))
    return next(filter(None, found), None)


def library_function(path: str, name: str) -> int | None:
    """The address of a function that a shared library exports."""
    return _address(ctypes.CDLL(path), name)


def python_function(name: str) -> int:
    """The address of a function of Python's C API."""
    if (address := _address(ctypes.pythonapi, name)) is None:
        raise NoMachineCode(f"this Python does not export {name}")
    return address


def yield_function() -> int | None:
    """The address of an ``int f(void)`` that offers the processor to another thread."""
    return c_function("sched_yield") or c_function("SwitchToThread")


def is_private(facts: os.stat_result) -> bool:
    """Whether a folder is this user's alone. On Windows, one in the profile inherits that."""
    return not hasattr(os, "getuid") or (facts.st_uid == os.getuid() and not facts.st_mode & 0o077)
