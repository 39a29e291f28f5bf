"""Writes a file as ``np.save`` would leave it, and where possible whole or not at all.

Renaming a new file over the old one is atomic, but asks nothing of the old one's permissions, and
drops its owner, group and other names. So the old one is opened for writing first, and is written
in place if a new one cannot be made its equal.
"""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Sequence

from functrans._core.errors import GraphFileError


def store(path: str, parts: Sequence[bytes]) -> None:
    try:
        if os.path.basename(path) in ("", os.curdir, os.pardir):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
        if not os.path.exists(path):
            _replace(path, parts, None)
        elif os.path.isfile(path):
            _supersede(path, parts)
        else:
            raise GraphFileError(f"{path} is not a regular file.", "Save to another path.")
    except OSError as error:  # which may name the temporary file
        raise OSError(error.errno, error.strerror or str(error), path) from None


def _supersede(path: str, parts: Sequence[bytes]) -> None:
    os.close(os.open(path, os.O_WRONLY))
    old = os.stat(path)
    if old.st_nlink == 1:
        with contextlib.suppress(PermissionError):  # the folder, or the group, is not ours
            return _replace(path, parts, old)
    content = memoryview(b"".join(parts))
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags & ~os.O_TRUNC)) as file:
        try:  # the new end goes first, so that a full disk spoils nothing
            file.seek(old.st_size)
            file.write(content[old.st_size :])
            file.flush()
        except OSError:
            os.truncate(path, old.st_size)
            raise
        file.seek(0)
        file.write(content[: old.st_size])
        file.truncate(len(content))
        os.fsync(file.fileno())


def _replace(path: str, parts: Sequence[bytes], old: os.stat_result | None) -> None:
    target = os.path.realpath(path)  # a link stays a link
    folder = os.path.dirname(target)
    temporary = os.path.join(folder, f".functrans-{secrets.token_hex(8)}.tmp")
    mode = 0o666 if old is None else 0o600  # private, until it has the old file's permissions
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old is not None:
                new = os.fstat(file.fileno())
                if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
                    os.chown(temporary, old.st_uid, old.st_gid)
                shutil.copystat(target, temporary)  # with any access control list
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
    with contextlib.suppress(OSError):  # not every system can sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
