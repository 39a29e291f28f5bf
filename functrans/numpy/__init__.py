"""NumPy's names. Outside a transform they are NumPy's functions, and return plain ndarrays.

Inside one, the arrays that they make can later receive traced values, which a plain ndarray cannot.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

import numpy as _numpy

from functrans._core.lazy_imports import finish_imports as _finish_imports

# Importing each of these registers its functions.
from functrans.numpy import (  # noqa: F401
    _creation,
    _einsum,
    _emath,
    _flat,
    _functional,
    _histograms,
    _index_tricks,
    _interpolation,
    _joining,
    _mathematics,
    _metadata,
    _methods,
    _nan_reductions,
    _padding,
    _polynomials,
    _products,
    _quantiles,
    _ranges,
    _rearranging,
    _reductions,
    _routes,
    _selection,
    _sets,
    _shapes,
    _signals,
    _sorting,
    _statistics,
    _stride_tricks,
    _taking,
    fft,
    lib,
    linalg,
    random,
)
from functrans.numpy._functional import vectorize  # noqa: F401
from functrans.numpy._namespace import mirror as _mirror
from functrans.numpy._subscripts import c_, mgrid, ogrid, r_  # noqa: F401

_finish_imports(globals())

if _TYPE_CHECKING:
    from numpy import *  # type: ignore[no-redef, assignment]  # noqa: F403
else:
    __all__, __getattr__ = _mirror(_numpy, globals())
