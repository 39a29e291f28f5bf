"""``scipy.interpolate``. The data may be traced, or the queries, or both."""

from functrans._core.lazy_imports import finish_imports
from functrans._toolboxes.interpolate import cubics, grids, lines, splines  # noqa: F401

finish_imports(globals())
