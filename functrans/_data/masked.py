"""A masked array whose data is traced. Its mask may be too, since ``log`` and ``/`` extend it.

What lies under the mask is not kept as ``np.ma`` keeps it, so whatever would show it is refused.
"""

import functools
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import numpy as np
import numpy.ma

from functrans._array.array import Array
from functrans._array.constants import IN_PLACE, map_nested, name_of
from functrans._array.foreign import Role, is_container, role_of
from functrans._array.kinds import SCALAR
from functrans._array.operands import as_array, is_constant, require
from functrans._array.registry import call, implements
from functrans._core import pytree
from functrans._core.errors import UnsupportedError
from functrans._core.spec import DType
from functrans._data.container import (
    DELEGATING,
    Arguments,
    Container,
    Function,
    Keywords,
    Numbers,
    delegate,
    is_pointwise,
)

Axis = int | tuple[int, ...] | None

_DOMAINS: dict[Function, Function | None] = vars(np.ma.core)["ufunc_domain"]
_DIVISIONS = frozenset(
    {
        *(np.divide, np.floor_divide, np.remainder, np.fmod),
        *(operator.truediv, operator.floordiv, operator.mod),
    }
)
# These operators also mask results that are not finite, which their ufuncs do not.
_MASK_INVALID = {
    operator.truediv: np.divide,
    operator.floordiv: np.floor_divide,
    operator.pow: np.power,
}
_DELEGATING = DELEGATING | {np.reshape}


def _moved(name: str) -> Function:
    """A method that moves the data and the mask alike."""

    def method(self: "Masked", *args: object, **kwargs: object) -> Any:
        data, mask = (getattr(x, name)(*args, **kwargs) for x in (self.base, self._hidden))
        return _result(data, mask)

    return method


class Masked(Container):
    """A traced ``np.ma.MaskedArray``."""

    _role = Role.MASKED
    _imitated = np.ma.MaskedArray
    _way_out = "Take x.filled(value) and np.ma.getmaskarray(x), and go on with those arrays."

    def __init__(self, data: Numbers, mask: Numbers) -> None:
        self.base, self._hidden = as_array(data), as_array(mask)

    def _as_operand(self) -> NoReturn:
        self._refuse("dropping the mask")

    @property
    def dtype(self) -> DType:
        return self.base.dtype

    @property
    def mask(self) -> Numbers:
        mask: Numbers = np.array(self._hidden) if is_constant(self._hidden) else self._hidden.copy()
        mask.setflags(write=False)
        return mask

    _mask = mask  # which np.ma.getmask reads

    def __repr__(self) -> str:
        return f"masked_array(data={self.base}, mask={self._hidden})"

    def __bool__(self) -> bool:
        return bool(self.filled(0))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __setitem__(self, key: object, value: object) -> NoReturn:
        self._refuse("assignment")

    __getitem__, reshape, transpose = _moved("__getitem__"), _moved("reshape"), _moved("transpose")
    squeeze, swapaxes, copy = _moved("squeeze"), _moved("swapaxes"), _moved("copy")
    T = property(transpose)

    def ravel(self) -> Any:
        return self.reshape(-1)

    flatten = ravel

    def filled(self, fill_value: Numbers = None) -> Numbers:
        if fill_value is None:
            self._refuse("`filled` without a value")
        return np.where(self._hidden, as_array(fill_value).astype(self.dtype), self.base)

    def compressed(self) -> Numbers:
        return self.base[~self._hidden]

    def count(self, axis: Axis = None, keepdims: bool = False) -> Numbers:
        return np.sum(~self._hidden, axis, keepdims=keepdims)

    def _reduce(
        self, name: str, neutral: float, axis: Axis, keepdims: bool, options: Keywords
    ) -> Any:
        self._refuse_options(name, options)
        data = getattr(self.filled(neutral), name)(axis, keepdims=keepdims)
        return _result(data, self._hidden.all(axis, keepdims=keepdims))

    def sum(self, axis: Axis = None, *, keepdims: bool = False, **options: object) -> Any:
        return self._reduce("sum", 0, axis, keepdims, options)

    def prod(self, axis: Axis = None, *, keepdims: bool = False, **options: object) -> Any:
        return self._reduce("prod", 1, axis, keepdims, options)

    def any(self, axis: Axis = None, *, keepdims: bool = False, **options: object) -> Any:
        return self._reduce("any", False, axis, keepdims, options)

    def all(self, axis: Axis = None, *, keepdims: bool = False, **options: object) -> Any:
        return self._reduce("all", True, axis, keepdims, options)

    def min(self, axis: Axis = None, *, keepdims: bool = False, **options: object) -> Any:
        largest = math.inf if self.dtype.kind == "f" else _fill("minimum", self.dtype)
        return self._reduce("min", largest, axis, keepdims, options)

    def max(self, axis: Axis = None, *, keepdims: bool = False, **options: object) -> Any:
        least = -math.inf if self.dtype.kind == "f" else _fill("maximum", self.dtype)
        return self._reduce("max", least, axis, keepdims, options)

    def mean(self, axis: Axis = None, *, keepdims: bool = False, **options: object) -> Any:
        self._refuse_options("mean", options)
        total = self.sum(axis, keepdims=keepdims)
        return total if total is np.ma.masked else total / self.count(axis, keepdims)

    def var(
        self, axis: Axis = None, *, ddof: int = 0, keepdims: bool = False, **options: object
    ) -> Any:
        self._refuse_options("var", options)
        squares = abs(self - self.mean(axis, keepdims=True))
        total = (squares * squares).filled(0).sum(axis, keepdims=keepdims)
        count = self.count(axis, keepdims) - ddof
        return _result(total / np.where(count > 0, count, 1), count <= 0)

    def std(self, axis: Axis = None, **options: Any) -> Any:
        return np.sqrt(self.var(axis, **options))

    def cumsum(self, axis: int | None = None, **options: object) -> Any:
        self._refuse_options("cumsum", options)
        data = self.filled(0).cumsum(axis)
        return _result(data, self._hidden.reshape(data.shape))


def _fill(extreme: str, dtype: DType) -> float:
    return getattr(np.ma, f"{extreme}_fill_value")(dtype)  # type: ignore[no-any-return]


def _result(data: Numbers, mask: Numbers) -> Any:
    """As in ``np.ma``, a result without axes is a plain number or the constant ``masked``."""
    if data.shape:
        return Masked(data, np.broadcast_to(mask, data.shape))
    if is_constant(mask):
        return np.ma.masked if mask else data
    _require(~mask, "a traced number turned out to be masked")
    return data


def _require(condition: Numbers, problem: str) -> None:
    require(condition, UnsupportedError, f"{problem}. {Masked._way_out}")


def _parts(x: Any) -> tuple[Numbers, Numbers]:
    if type(x) is Masked:
        return x.base, x._hidden
    if role_of(type(x)) is Role.LABELLED:
        Masked._refuse("arithmetic with a pandas object")
    if role_of(type(x)) is Role.MASKED:
        return np.ma.getdata(x, subok=False), np.ma.getmaskarray(x)
    return x, np.False_


def _pointwise(function: Function, operands: Arguments) -> Any:
    data, masks = zip(*map(_parts, operands), strict=True)
    mask = functools.reduce(operator.or_, masks)
    left = operands[0]
    with np.errstate(divide="ignore", invalid="ignore"):
        out = function(*data)
        if function in _DIVISIONS:
            mask = mask | (np.abs(data[0]) * np.finfo(float).tiny >= np.abs(data[1]))
        elif domain := _DOMAINS.get(function):
            mask = mask | domain(*data)
    # A NumPy scalar's operator calls the ufunc, where an array's leaves it to the masked array.
    is_scalar = left._kind is SCALAR if type(left) is Array else isinstance(left, np.generic)
    if function in _MASK_INVALID and not is_scalar:
        mask = mask | ~np.isfinite(out)
    elif function in _MASK_INVALID.values() and type(left) is np.ndarray:
        # This is how `ndarray / x` arrives too, and there is no telling which was written.
        _require(mask | np.isfinite(out), "it is unclear whether to mask an infinity or a NaN")
    return map_nested(lambda x: _result(x, mask), out)


@implements(Role.MASKED)
def _call(function: Function, args: Arguments, kwargs: Keywords) -> Any:
    if is_pointwise(function) and not kwargs and len(args) == getattr(function, "nin", len(args)):
        return _pointwise(function, args)
    if function in _DELEGATING and args and type(args[0]) is Masked:
        return delegate(function, args, kwargs)
    if function is np.ravel and len(args) == 1 and not kwargs:
        return args[0].ravel()
    if function in IN_PLACE:
        raise UnsupportedError(
            "an update in place cannot involve both a mask and a traced value.",
            "Write `a = a + b` in place of `a += b`.",
        )
    given: list[Any] = []
    map_nested(given.append, (args, kwargs))
    masks = [x._hidden if type(x) is Masked else np.ma.getmask(x) for x in given if is_container(x)]
    is_read = function is not operator.setitem and kwargs.get("out") is None
    if is_read and not any(np.any(mask) for mask in masks):  # or NumPy would show what one hides
        return call(function, *map_nested(_bare, (args, kwargs)))
    Masked._refuse(name_of(function))


def _bare(x: object) -> object:
    return x.base if type(x) is Masked else x.data if isinstance(x, np.ma.MaskedArray) else x


def _unflatten(static: None, children: Iterable[Any]) -> Any:
    data, mask = children
    if type(data) is np.ndarray and type(mask) is np.ndarray:
        return np.ma.MaskedArray(data, mask)
    return Masked(data, mask)


pytree.register(Masked, lambda x: ((x.base, x._hidden), None), _unflatten)
