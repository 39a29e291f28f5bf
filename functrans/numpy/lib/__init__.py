"""``numpy.lib``, whose ``stride_tricks`` take traced arrays."""

import functools

import numpy as _numpy

from functrans._core.lazy_imports import finish_imports as _finish_imports
from functrans.numpy.lib import stride_tricks

_finish_imports(globals())

__all__ = ["stride_tricks"]
__getattr__ = functools.partial(getattr, _numpy.lib)
