"""Machine code on disk, so that another process need not compile it again.

An entry is one file, named by a hash of all that its code depends on, and led by a hash of its
content. It appears by a rename, so a reader sees all of it or none, and any that is damaged is
passed over. Whatever goes wrong, the code is simply compiled.

What is loaded gets run, so a folder that anyone else could write to is never used.
"""

import contextlib
import hashlib
import os
import stat
import tempfile
from pathlib import Path

import platformdirs

from functrans._core import host

MAX_BYTES = 2**28
_SUFFIX = ".code"
_CHECK = hashlib.sha256().digest_size
_TRIMMED_EVERY = 32  # writes, on average, since a look at every file takes a while


def _folder() -> Path | None:
    """``FUNCTRANS_CACHE`` names another, or is ``0`` for none."""
    if (setting := os.environ.get("FUNCTRANS_CACHE", "")) == "0":
        return None
    folder = Path(setting or platformdirs.user_cache_dir("functrans", appauthor=False)) / "code"
    folder.mkdir(mode=stat.S_IRWXU, parents=True, exist_ok=True)
    return folder if host.is_private(folder.stat()) else None


def key_of(*facts: str) -> str:
    return hashlib.sha256("\0".join(facts).encode()).hexdigest()


def _check(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def load(key: str) -> bytes | None:
    with contextlib.suppress(OSError):
        if folder := _folder():
            content = (path := folder / (key + _SUFFIX)).read_bytes()
            if content[:_CHECK] == _check(key, code := content[_CHECK:]):
                with contextlib.suppress(OSError):
                    path.touch()  # so that it counts as recently used
                return code
    return None


def store(key: str, code: bytes) -> None:
    with contextlib.suppress(OSError):
        if folder := _folder():
            descriptor, unfinished = tempfile.mkstemp(dir=folder)
            with open(descriptor, "wb") as file:
                file.write(_check(key, code) + code)
            os.replace(unfinished, folder / (key + _SUFFIX))
            if not int(key, 16) % _TRIMMED_EVERY or len(code) * _TRIMMED_EVERY**2 > MAX_BYTES:
                _trim(folder)


def _trim(folder: Path) -> None:
    """Keep the most recently used, with room to spare for the writes before the next look."""
    entries = [(entry.stat(), entry) for entry in folder.iterdir()]
    room = MAX_BYTES * 3 // 4
    for facts, entry in sorted(entries, key=lambda x: -x[0].st_mtime_ns):
        if (room := room - max(facts.st_size, 4096)) < 0:
            entry.unlink(missing_ok=True)
