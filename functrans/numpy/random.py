"""``numpy.random``'s names. They obey ``vmap``'s ``randomness``, and draw afresh in a graph."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

import numpy as _numpy

from functrans.numpy._draws import FUNCTIONS as _FUNCTIONS
from functrans.numpy._namespace import mirror as _mirror

if _TYPE_CHECKING:
    from numpy.random import *  # noqa: F403
else:
    globals().update(_FUNCTIONS)
    __all__, __getattr__ = _mirror(_numpy.random, globals())
