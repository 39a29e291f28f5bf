"""The one mutable layer: NumPy's views and writes, turned into pure ops.

Importing it registers what ``Array``'s operators, subscripts and view methods mean.
"""

from functrans._array import constants, indexing, operators, ufunc_methods, ufuncs, views
from functrans._core.lazy_imports import finish_imports

finish_imports(globals())

__all__ = ["constants", "indexing", "operators", "ufunc_methods", "ufuncs", "views"]
