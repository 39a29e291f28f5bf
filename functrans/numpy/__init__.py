"""NumPy's names. Outside a transform they are NumPy's functions, and return plain ndarrays.

Inside one, the arrays that they make can later receive traced values, which a plain ndarray cannot.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

import numpy as _numpy

from functrans.numpy import (  # noqa: F401
    _creation,
    _einsum,
    _emath,
    _flat,
    _functional,
    _index_tricks,
    _mathematics,
    _metadata,
    _methods,
    _padding,
    _polynomials,
    _products,
    _ranges,
    _rearranging,
    _reductions,
    _selection,
    _shapes,
    _sorting,
    _statistics,
    _stride_tricks,
    fft,
    lib,
    linalg,
    random,
)
from functrans.numpy._functional import vectorize  # noqa: F401
from functrans.numpy._index_tricks import c_, mgrid, ogrid, r_  # noqa: F401
from functrans.numpy._namespace import mirror as _mirror

if _TYPE_CHECKING:
    from numpy import *  # type: ignore[no-redef, assignment]  # noqa: F403
else:
    __all__, __getattr__ = _mirror(_numpy, globals())
