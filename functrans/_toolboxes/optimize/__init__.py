"""``scipy.optimize``."""

from functrans._core.lazy_imports import finish_imports
from functrans._toolboxes.optimize import fits, minima, scalar_roots, systems  # noqa: F401

finish_imports(globals())
