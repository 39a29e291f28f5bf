"""NumPy's names. Outside a transform they are NumPy's functions, and return plain ndarrays.

Inside one, the arrays that they make can later receive traced values, which a plain ndarray cannot.
"""

from typing import TYPE_CHECKING

import numpy as _numpy

from functrans.numpy import (  # noqa: F401
    _creation,
    _einsum,
    _functional,
    _index_tricks,
    _mathematics,
    _methods,
    _polynomials,
    _products,
    _rearranging,
    _reductions,
    _selection,
    _shapes,
    _sorting,
    _statistics,
    fft,
    linalg,
)
from functrans.numpy._namespace import mirror as _mirror

if TYPE_CHECKING:
    from numpy import *  # type: ignore[no-redef]  # noqa: F403
else:
    __all__, __getattr__ = _mirror(_numpy, globals())
