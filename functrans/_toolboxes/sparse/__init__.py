"""``scipy.sparse`` and its ``linalg``."""

from functrans._core.lazy_imports import finish_imports
from functrans._toolboxes.sparse import building, solving  # noqa: F401

finish_imports(globals())
