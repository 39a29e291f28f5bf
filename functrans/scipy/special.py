"""``scipy.special``'s names. Those outside ``__all__`` work on constants only."""

from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

import scipy.special as _special

from functrans._array.registry import IMPLEMENTATIONS as _IMPLEMENTATIONS
from functrans._core.lazy_imports import finish_imports as _finish_imports
from functrans.numpy._namespace import counterpart as _counterpart
from functrans.scipy import (  # noqa: F401
    _special_bessel,
    _special_families,
    _special_functions,
    _special_integrals,
    _special_ops,
)

_finish_imports(globals())


def __getattr__(name: str) -> _Any:
    if name.startswith("_") or not hasattr(_special, name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return globals().setdefault(name, _counterpart(getattr(_special, name), __name__))


if _TYPE_CHECKING:
    from scipy.special import *  # noqa: F403
else:
    __all__ = sorted(
        {name for name in _special.__all__ if getattr(_special, name) in _IMPLEMENTATIONS}
    )
    globals().update({name: __getattr__(name) for name in __all__})
