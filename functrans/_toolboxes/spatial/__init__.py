"""``scipy.spatial``, with its ``distance`` and ``transform``."""

from functrans._core.lazy_imports import finish_imports
from functrans._toolboxes.spatial import distances, rotations, trees  # noqa: F401

finish_imports(globals())
