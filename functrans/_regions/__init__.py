"""The ops that hold programs (branches, loops and calls), with their rules."""

from functrans._core.lazy_imports import finish_imports
from functrans._regions import adjoints, in_place  # noqa: F401  # the loops' vjp and kernels

finish_imports(globals())
