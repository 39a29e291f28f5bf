"""Frozen distributions: SciPy's own for constant parameters, and a stand-in for traced ones."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from functrans._array.array import Array
from functrans._array.constants import adopt, map_nested
from functrans._array.operands import has_array, value_of
from functrans._array.registry import call
from functrans._core.errors import UnsupportedError
from functrans._core.spec import DType

_DOUBLE: DType = np.dtype(float)
_OF_A_POINT = ("pdf", "logpdf", "pmf", "logpmf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf")


def in_double(x: Any) -> Any:
    """An argument as SciPy's distributions compute with it. A plain one stays plain."""
    if np.iscomplexobj(value_of(x) if has_array(x) else x):
        raise TypeError("a distribution takes real arguments, not complex ones")
    return Array(value_of(x, _DOUBLE)) if has_array(x) else np.asarray(x, _DOUBLE)


def _call_method(frozen: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    method = getattr(type(frozen), name)
    if has_array((args, kwargs)):
        return call(method, (frozen, *args), kwargs)
    return adopt(method(frozen, *args, **kwargs), (args, kwargs))


def untraced(parameters: Any) -> Any:
    """Constant parameters with a plain copy in place of each Array, for SciPy's constructors."""
    return map_nested(lambda x: np.array(x) if type(x) is Array else x, parameters)


def accepting_arrays(frozen: Any) -> Any:
    """One of SciPy's frozen distributions, changed so that its methods take traced points."""
    for name in _OF_A_POINT:
        if hasattr(frozen, name):
            setattr(frozen, name, functools.partial(_call_method, frozen, name))
    return frozen


class Frozen:
    """A distribution with fixed parameters. It has these attributes, and refuses SciPy's others."""

    def __init__(self, name: str, stands_for: type, attributes: Mapping[str, Any]) -> None:
        vars(self).update(attributes)
        self._name, self._stands_for = name, stands_for

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._stands_for  # so that isinstance takes the branch that it takes untraced

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or not hasattr(self._stands_for, name):
            raise AttributeError(f"a frozen scipy.stats.{self._name} has no attribute {name!r}")
        raise UnsupportedError(
            f"scipy.stats.{self._name}(...).{name} is not supported with traced parameters.",
            "Write its formula with NumPy, or freeze the distribution outside the transform.",
        )
