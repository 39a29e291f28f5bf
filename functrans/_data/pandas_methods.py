"""The methods of a traced Series or data frame. One that is not here is refused."""

import operator
from typing import Any

import numpy as np
import pandas as pd

from functrans._array.operands import has_array
from functrans._data.alignment import conformed, model_of, pointwise, product
from functrans._data.container import Function, Keywords, Numbers
from functrans._data.labelled import Labelled, decided, has_labels, labelled, moved
from functrans._data.labels import Labels
from functrans._data.skipping import REDUCTIONS, SCANS

Axis = int | str | None

# These only move values about, whatever those are, unless given one of the options below.
_MOVING = (
    *("copy", "drop", "droplevel", "head", "reindex", "rename", "rename_axis", "set_axis"),
    *("shift", "sort_index", "squeeze", "swaplevel", "tail", "take", "to_frame", "transpose"),
    *("unstack", "xs"),
)
_NOT_MOVING = ("fill_value", "inplace")
_ARITHMETIC = {
    **{name: name for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")},
    **{"subtract": "sub", "multiply": "mul", "div": "truediv", "divide": "truediv"},
}


def _method(function: Function, name: str = "") -> Function:
    setattr(Labelled, name or function.__name__.removeprefix("_"), function)
    return function


def _number(axis: Axis) -> int:
    if (number := {0: 0, "index": 0, "rows": 0, 1: 1, "columns": 1}.get(axis or 0)) is None:
        raise ValueError(f"No axis named {axis}")
    return number


def _missing(x: Labelled, skipna: bool = True) -> Numbers:
    return np.isnan(x.base) if skipna and x.base.dtype.kind in "fc" else np.zeros(x.shape, bool)


def _mover(name: str) -> Function:
    def method(self: Labelled, *args: object, **kwargs: object) -> Any:
        if len(args) > 1 or any(option in kwargs for option in _NOT_MOVING):
            self._refuse(f"`{name}` with `fill_value`, `inplace` or options given by position")
        return moved(
            self, getattr(self._labels.positions(), name)(*decided(args), **decided(kwargs))
        )

    return method


def _reduction(name: str, reduce: Function, accepted: tuple[str, ...]) -> Function:
    def method(self: Labelled, axis: Axis = 0, *, skipna: bool = True, **options: object) -> Any:
        own = {option: options.pop(option) for option in accepted if option in options}
        options.pop("numeric_only", None)
        self._refuse_options(name, options)
        along = None if axis is None else _number(axis)
        if self.ndim == 2 and along is None and name in ("sum", "prod", "var", "std"):
            along = _WHOLE_FRAME
        out = reduce(self.base, _missing(self, skipna), along, **own)
        if self.ndim == 1 or along is None:
            return out
        return labelled(out, Labels((self._labels.axes[1 - along],)))

    return method


# Before version 3, these took `axis=None`, which NumPy passes, to mean the rows.
_WHOLE_FRAME = 0 if int(pd.__version__.partition(".")[0]) < 3 else None


def _scan(name: str, scan: Function) -> Function:
    def method(self: Labelled, axis: Axis = 0, skipna: bool = True, **options: object) -> Any:
        self._refuse_options(name, options)
        return labelled(scan(self.base, _missing(self, skipna), _number(axis)), self._labels)

    return method


def _arithmetic(name: str, function: Function, is_reflected: bool) -> Function:
    def method(self: Labelled, other: object, **options: Any) -> Any:
        model = model_of(lambda a, b, **given: getattr(a, name)(b, **given), self, other, **options)
        axis, fill_value = _number(options.pop("axis", 1)), options.pop("fill_value", None)
        self._refuse_options(name, options)
        if fill_value is not None and not has_labels(other):
            self._refuse(f"`{name}` with `fill_value` and an operand without labels")
        operands = (other, self) if is_reflected else (self, other)
        return pointwise(function, operands, model, axis, fill_value)

    return method


def _bare(x: Labelled, method: str, argument: Numbers, options: Keywords) -> Numbers:
    """An argument that must be a number, or an array of the object's own shape."""
    x._refuse_options(method, options)
    is_number = np.isscalar(argument) and not isinstance(argument, str)
    if not is_number and (has_labels(argument) or np.shape(argument) != x.shape):
        x._refuse(f"`{method}` with this {type(argument).__name__}")
    return argument


def _choose(x: Labelled, keep: bool, cond: Any, other: Any, options: Keywords) -> Any:
    cond, other = (given(x) if callable(given) else given for given in (cond, other))
    if has_labels(cond) and not all(map(pd.Index.equals, x._labels.axes, cond.axes)):
        x._refuse("a condition with other labels")
    cond, other = (_bare(x, "where", conformed(y, x._labels), options) for y in (cond, other))
    if np.result_type(cond).kind != "b":
        raise TypeError("Boolean array expected for the condition")
    if other is np.nan and x.base.dtype.kind == "b":
        x._refuse("marking booleans as missing")
    chosen = np.where(cond, x.base, other) if keep else np.where(cond, other, x.base)
    return labelled(chosen, x._labels)


@_method
def _where(self: Labelled, cond: object, other: object = np.nan, **options: object) -> Any:
    return _choose(self, True, cond, other, options)


@_method
def _mask(self: Labelled, cond: object, other: object = np.nan, **options: object) -> Any:
    return _choose(self, False, cond, other, options)


@_method
def _isna(self: Labelled) -> Any:
    return labelled(_missing(self), self._labels)


@_method
def _notna(self: Labelled) -> Any:
    return labelled(~_missing(self), self._labels)


@_method
def _fillna(self: Labelled, value: object, **options: object) -> Any:
    return _choose(self, False, _missing(self), value, options)


@_method
def _dropna(self: Labelled, **options: object) -> Any:
    self._refuse_options("dropna", {"inplace": options.get("inplace")})
    positions = self._labels.positions().mask(decided(_missing(self)))
    return moved(self, positions.dropna(**options))


@_method
def _clip(self: Labelled, lower: object = None, upper: object = None, **options: object) -> Any:
    """A bound that is NaN is no bound, and bounds in the wrong order are swapped."""
    self._refuse_options("clip", options)
    if np.ndim(lower) or np.ndim(upper):  # type: ignore[arg-type]
        self._refuse("`clip` with bounds that are not numbers")
    low: Numbers = lower
    high: Numbers = upper
    if low is not None and high is not None and (has_array([low, high]) or low > high):
        low, high = np.where(low > high, high, low), np.where(low > high, low, high)
    values: Numbers = self.base
    values = values if low is None else np.where(values < low, low, values)
    values = values if high is None else np.where(values > high, high, values)
    return labelled(values, self._labels)


@_method
def _round(self: Labelled, decimals: int = 0, **options: object) -> Any:
    self._refuse_options("round", options)
    return labelled(np.round(self.base, decimals), self._labels)


@_method
def _astype(self: Labelled, dtype: Any) -> Any:
    target = pd.api.types.pandas_dtype(dtype)
    kinds = "fc" if self.base.dtype.kind in "fc" else "biufc"  # pandas looks for NaN on the way
    if not isinstance(target, np.dtype) or target.kind not in kinds:
        self._refuse(f"converting to {dtype}")
    return labelled(self.base.astype(target), self._labels)


@_method
def _diff(self: Labelled, periods: int = 1, axis: Axis = 0) -> Any:
    return self - self.shift(periods, axis=axis)


@_method
def _reset_index(self: Labelled, *, drop: bool = False) -> Any:
    if not drop:
        self._refuse("`reset_index` without `drop=True`")
    return moved(self, self._labels.positions().reset_index(drop=True))


@_method
def _pipe(self: Labelled, function: Function, *args: object, **kwargs: object) -> Any:
    return function(self, *args, **kwargs)


_GENERATED: dict[str, Function] = {
    "abs": lambda self: abs(self),
    "dot": product,
    "isnull": _isna,
    "notnull": _notna,
    "__round__": _round,
    **{name: _mover(name) for name in _MOVING},
    **{name: _reduction(name, *entry) for name, entry in REDUCTIONS.items()},
    **{name: _scan(name, scan) for name, scan in SCANS.items()},
}
for _name, _function in _GENERATED.items():
    _method(_function, _name)
for _name, _operator in _ARITHMETIC.items():
    _method(_arithmetic(_name, getattr(operator, _operator), False), _name)
    if hasattr(pd.Series, f"r{_name}"):
        _method(_arithmetic(f"r{_name}", getattr(operator, _operator), True), f"r{_name}")
