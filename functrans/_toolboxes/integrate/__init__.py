"""``scipy.integrate``."""

from functrans._core.lazy_imports import finish_imports
from functrans._toolboxes.integrate import functions, odes, samples  # noqa: F401

finish_imports(globals())
