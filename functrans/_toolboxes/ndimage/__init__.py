"""``scipy.ndimage``."""

from functrans._core.lazy_imports import finish_imports
from functrans._toolboxes.ndimage import filters, resampling  # noqa: F401

finish_imports(globals())
