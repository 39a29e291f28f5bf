"""Objects of known libraries whose state lies in no attribute that a walk could follow."""

import collections.abc
import io
import os
import sys

from functrans._core.source import is_known_library, is_library_module, module_of
from functrans._state.places import CONTAINERS, Contents, Place, Reading, Stored, Table


def _level_of(logger: Stored) -> object:
    return logger.getEffectiveLevel(), logger.disabled, logger.manager.disable


def _bytes_of(buffer: Stored) -> bytes:
    return bytes(memoryview(buffer))


def _has_buffer(found: Stored) -> bool:
    try:
        memoryview(found).release()
    except (TypeError, ValueError):
        return False
    return True


def hidden_state_of(found: Stored) -> Place[Stored] | None:
    """The place by which a change to such an object shows. None for any other object."""
    cls, logging = type(found), sys.modules.get("logging")
    if found is os.environ:
        return Contents(vars(found)["_data"])
    if logging and issubclass(cls, logging.Logger):
        return Reading(found, _level_of)
    if module_of(cls).startswith("pandas") and hasattr(cls, "equals"):
        return (
            Reading(found, type) if "Index" in cls.__name__ else Table(found)
        )  # an index is fixed
    if is_known_library(module_of(cls)) and cls not in CONTAINERS and _has_buffer(found):
        return Reading(found, _bytes_of)
    return None


def is_iterator(found: Stored) -> bool:
    """Whether reading it changes it, in a way that can be neither guarded nor taken back."""
    cls = type(found)
    if not issubclass(cls, io.IOBase):
        return issubclass(cls, collections.abc.Iterator) and is_library_module(module_of(cls))
    is_readable = issubclass(cls, io.StringIO | io.BytesIO) or (
        not found.closed and found.readable()
    )
    return is_readable and found not in (sys.stdout, sys.stderr)
