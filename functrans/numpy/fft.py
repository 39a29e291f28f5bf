"""``numpy.fft``'s names."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

import numpy as _numpy

from functrans._core.lazy_imports import finish_imports as _finish_imports
from functrans.numpy import _fft  # noqa: F401
from functrans.numpy._namespace import mirror as _mirror

_finish_imports(globals())

if _TYPE_CHECKING:
    from numpy.fft import *  # noqa: F403
else:
    __all__, __getattr__ = _mirror(_numpy.fft, globals())
