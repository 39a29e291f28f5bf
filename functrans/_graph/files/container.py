"""The bytes of a file: a header, a JSON description, and raw data."""

import hashlib
import os
import stat
import struct

from functrans._core.errors import GraphFileError
from functrans._graph.files.storing import store

VERSION = 2
MAGIC = b"\x89FTGRAPH\r\n\x1a\n"  # as in PNG, a transfer in text mode changes it
ALIGNMENT = 16  # of the data, and of each constant in it

_FIELDS = struct.Struct("<12sIQQ")  # the magic, the version, and the lengths of the two parts
_HEADER_SIZE = _FIELDS.size + hashlib.sha256().digest_size

COPY_AGAIN = "Copy the file again, or save the graph again."


def _checksum(*parts: bytes) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.digest()


def write(path: str, description: bytes, data: bytes) -> None:
    description += b" " * (-len(description) % ALIGNMENT)
    fields = _FIELDS.pack(MAGIC, VERSION, len(description), len(data))
    store(path, (fields, _checksum(fields, description, data), description, data))


def refuse_if_newer(name: str, version: int) -> None:
    if version > VERSION:
        raise GraphFileError(
            f"{name} has format version {version}, and this release reads up to {VERSION}.",
            "Upgrade functrans.",
        )


def read(path: str, max_bytes: int) -> tuple[int, bytes, bytes]:
    """The version, the description and the data. Nothing is read past a header that fails."""
    foreign = GraphFileError(f"{path} is not a saved graph.", "Give a file that Graph.save wrote.")
    if not stat.S_ISREG(os.stat(path).st_mode):  # opening a pipe would wait for ever
        raise foreign
    with open(path, "rb") as file:
        size, header = os.fstat(file.fileno()).st_size, file.read(_HEADER_SIZE)
        if not header or not MAGIC.startswith(header[: len(MAGIC)]):
            raise foreign
        if len(header) < _HEADER_SIZE:
            raise GraphFileError(f"{path} is truncated within its header.", COPY_AGAIN)
        fields, checksum = header[: _FIELDS.size], header[_FIELDS.size :]
        _, version, *lengths = _FIELDS.unpack(fields)
        refuse_if_newer(path, version)
        if size != (stated := _HEADER_SIZE + sum(lengths)):
            state = "truncated" if size < stated else "corrupt"
            raise GraphFileError(
                f"{path} is {state}: it has {size:,} bytes, and should have {stated:,}.", COPY_AGAIN
            )
        if size > max_bytes:
            raise GraphFileError(
                f"{path} has {size:,} bytes, which is over the limit of max_bytes={max_bytes:,}.",
                "Pass a larger max_bytes if you expect a file of this size.",
            )
        description, data = map(file.read, lengths)
    if not version or checksum != _checksum(fields, description, data):
        raise GraphFileError(f"{path} is corrupt: its checksum does not match.", COPY_AGAIN)
    return version, description, data
