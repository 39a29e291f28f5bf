"""Makes a ``Graph`` of what a file or a pickle holds."""

import copyreg
import os
from collections.abc import Callable

from functrans._core.errors import ArgumentError
from functrans._graph.files import container, records
from functrans._graph.graph import Graph


def load_graph(path: str | os.PathLike[str], *, max_bytes: int = 2**32) -> Graph:
    """The graph that ``Graph.save`` wrote, in this release or any earlier one.

    The file holds no code, and all of it is checked. One that is truncated, corrupt, foreign,
    from a newer format or larger than ``max_bytes`` raises ``GraphFileError``.
    """
    if not (hasattr(max_bytes, "__index__") and max_bytes > 0):
        raise ArgumentError(f"max_bytes is {max_bytes!r}.", "Give a positive integer.")
    return Graph(records.load(path, max_bytes))


def unpickled(version: int, text: bytes, data: bytes) -> Graph:
    """Users' pickles name this function, so it can never move."""
    container.refuse_if_newer("this pickle", version)
    return Graph(records.decoded(version, text, data))


def _pickled(graph: Graph) -> tuple[Callable[..., Graph], tuple[int, bytes, bytes]]:
    return unpickled, (container.VERSION, *records.encoded(graph._captured, source=False))


copyreg.pickle(Graph, _pickled)
