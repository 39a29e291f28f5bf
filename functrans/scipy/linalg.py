"""``scipy.linalg``'s names. Those outside ``__all__`` work on constants and refuse traced input."""

from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

import scipy.linalg as _scipys

from functrans._array.registry import IMPLEMENTATIONS as _IMPLEMENTATIONS
from functrans._core.lazy_imports import finish_imports as _finish_imports
from functrans.numpy._namespace import counterpart as _counterpart
from functrans.scipy import _decompositions, _equations, _matrices, _solvers  # noqa: F401

_finish_imports(globals())


def __getattr__(name: str) -> _Any:
    if name not in _scipys.__all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, _counterpart(getattr(_scipys, name), __name__))


if _TYPE_CHECKING:
    from scipy.linalg import *  # noqa: F403
else:
    _finish_imports(vars(_scipys))
    __all__ = [name for name in _scipys.__all__ if vars(_scipys).get(name) in _IMPLEMENTATIONS]
    globals().update({name: __getattr__(name) for name in __all__})
