"""``scipy.signal``."""

from functrans._core.lazy_imports import finish_imports
from functrans._toolboxes.signal import convolutions, recursive, systems  # noqa: F401

finish_imports(globals())
