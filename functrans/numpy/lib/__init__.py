"""``numpy.lib``, whose ``stride_tricks`` take traced arrays."""

import functools

import numpy as _numpy

from functrans.numpy.lib import stride_tricks

__all__ = ["stride_tricks"]
__getattr__ = functools.partial(getattr, _numpy.lib)
