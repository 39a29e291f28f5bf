"""``scipy.stats``'s names. Those outside ``__all__`` work on constants only."""

from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

import scipy.stats as _stats

from functrans._array.registry import IMPLEMENTATIONS as _IMPLEMENTATIONS
from functrans._core.lazy_imports import finish_imports as _finish_imports
from functrans.numpy._namespace import counterpart as _counterpart
from functrans.scipy import _families, _multivariate, _univariate, special  # noqa: F401

_finish_imports(globals())

_FAMILIES = _stats.rv_continuous, _stats.rv_discrete, _stats._multivariate.multi_rv_generic


def __getattr__(name: str) -> _Any:
    if name.startswith("_") or not hasattr(_stats, name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    original = getattr(_stats, name)
    is_family = isinstance(original, _FAMILIES)
    ours = _families.Family(name, original) if is_family else _counterpart(original, __name__)
    return globals().setdefault(name, ours)


if _TYPE_CHECKING:
    from scipy.stats import *  # noqa: F403
else:
    __all__ = sorted(
        name
        for name in list(vars(_stats))
        if isinstance(x := getattr(_stats, name), _FAMILIES) and x in _IMPLEMENTATIONS
    )
    globals().update({name: __getattr__(name) for name in __all__})
