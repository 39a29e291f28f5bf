"""A graph as users have it: calling, reading, editing, drawing, standalone code and files.

Only ``graph`` and ``files.graphs`` know ``Graph``. The rest work on the record that it holds.
"""

from functrans._core.lazy_imports import finish_imports
from functrans._graph.files.graphs import load_graph  # which also makes a Graph picklable
from functrans._graph.graph import Graph, make_fx

finish_imports(globals())

__all__ = ["Graph", "load_graph", "make_fx"]
