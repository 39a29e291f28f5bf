"""Functions that make arrays. Those that take no array, such as ``zeros``, are NumPy's own."""

import functools
import operator
from typing import Any

import numpy as np

from functrans._array import views
from functrans._array.array import Array, new_array
from functrans._array.constants import map_nested
from functrans._array.operands import as_array, fit, require, supported, value_of
from functrans._array.registry import IMPLEMENTATIONS, implements, refuse_keywords
from functrans._core.sizes import sizes_of
from functrans._core.spec import as_shape
from functrans._ops.shapes import broadcast
from functrans._ops.sizes import counting
from functrans.numpy._decisions import decided


def check_device(device: Any) -> None:
    if device not in (None, "cpu"):
        raise ValueError(f'Device not understood. Only "cpu" is allowed, but received: {device}')


def _copy_mode(copy: object) -> bool | None:
    """The array API's adapters pass members of NumPy's enum, one of which has no truth."""
    if isinstance(copy, str):
        raise ValueError("strings are not allowed for 'copy' keyword. Use True/False/None instead.")
    return None if copy is np._CopyMode.IF_NEEDED else bool(copy)


@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    ndmax: int = 0,
    like: Any = None,
) -> Any:
    target = None if dtype is None else supported(dtype)
    if copy is not None and type(copy) is not bool:
        copy = _copy_mode(copy)
    if type(object) is Array and not views.is_scalar(object):
        target = object.dtype if target is None else target
        if order in ("A", "a") and not copy and target == object.dtype:
            order = "K"  # unlike for astype, any layout will do
        made = views.astype(object, target, order or "K", copy=bool(copy))
    else:
        made = Array(value_of(object, target))
        made = made.copy("F") if order in ("F", "f") else made
    if 0 < ndmax < made.ndim:
        raise ValueError(f"the array would have {made.ndim} dimensions, but ndmax={ndmax}")
    if copy is False and made is not object:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    return made[(None,) * (ndmin - made.ndim)] if ndmin > made.ndim else made


@implements(np.asarray, np.asanyarray)
def asarray(
    a: Any,
    dtype: Any = None,
    order: Any = None,
    *,
    device: Any = None,
    copy: Any = None,
    like: Any = None,
) -> Any:
    check_device(device)
    return array(a, dtype, copy=copy, order=order)


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    made = asarray(a, dtype, order)
    require(np.isfinite(made), ValueError, "array must not contain infs or NaNs")
    return made


@implements(np.require)
def with_requirements(
    a: Any, dtype: Any = None, requirements: Any = None, *, like: Any = None
) -> Any:
    np.require(0, None, requirements)  # rejects unknown and contradictory ones
    letters = {name[0].upper() for name in requirements or ()}
    order = "F" if "F" in letters else "C" if "C" in letters else "A"
    made = asarray(a, dtype, order)
    if "W" in letters and not made.flags.writeable:
        return made.copy(order)
    # Whether NumPy would copy depends on which array owns the memory, and that is not tracked.
    refuse_keywords("require", requirements="O" in letters and made is a)
    return made


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.copy)
def copy(a: Any, order: str = "K", subok: bool = False) -> Any:
    return array(a, order=order)


@implements(np.astype)
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    check_device(device)
    return views.astype(x, dtype, copy=copy)


@implements(np.full)
def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> Array:
    check_device(device)
    shape = as_shape(shape)
    value = value_of(fill_value, None if dtype is None else supported(dtype))
    axes = tuple(reversed(range(len(shape)))) if order in ("F", "f") else None
    return new_array(broadcast(fit(value, shape), shape), axes)


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    check_device(device)
    model = as_array(a)
    shape = model.shape if shape is None else as_shape(shape)
    dtype = model.dtype if dtype is None else dtype
    if len(shape) != model.ndim:
        is_fortran = order == "F" or (order == "A" and views.order_for(model, order))
        return full(shape, fill_value, dtype, "F" if is_fortran else "C")
    return new_array(value_of(full(shape, fill_value, dtype)), views.order_for(model, order))


def _filled_like(number: int) -> Any:
    def create(
        a: Any,
        dtype: Any = None,
        order: str = "K",
        subok: bool = True,
        shape: Any = None,
        *,
        device: Any = None,
    ) -> Array:
        return full_like(a, number, dtype, order, subok, shape, device=device)

    return create


implements(np.zeros_like)(_filled_like(0))
implements(np.ones_like)(_filled_like(1))


@implements(np.empty_like)
def empty_like(
    prototype: Any,
    /,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Array:
    """It holds zeros, so that a graph never keeps a constant of leftover memory."""
    return full_like(prototype, 0, dtype, order, subok, shape, device=device)


def _from_sizes(function: Any) -> Any:
    """A constructor whose arguments are sizes: reached with ``like=``, or with a traced size."""

    @functools.wraps(function)
    def create(*args: Any, like: Any = None, **kwargs: Any) -> Any:
        args, kwargs = decided((args, kwargs), "the size of a new array")
        made = function(*args, **kwargs)
        # `diag_indices` gives one array several times over.
        arrays = {id(x): as_array(x) for x in (made if type(made) is tuple else [made])}
        return map_nested(lambda x: arrays[id(x)], made)

    return create


for _function in (
    *(np.tri, np.indices),
    *(np.diag_indices, np.tril_indices, np.triu_indices),
    *(np.bartlett, np.blackman, np.hamming, np.hanning),
):
    IMPLEMENTATIONS[_function] = _from_sizes(_function)


@implements(np.mask_indices)
def mask_indices(n: Any, mask_func: Any, k: Any = 0) -> Any:
    return np.nonzero(as_array(mask_func(np.ones((operator.index(n),) * 2, int), k)))


def _filled(number: int) -> Any:
    def create(
        shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None, like: Any = None
    ) -> Array:
        size = decided(shape, "the size of a new array")
        return full(size, number, dtype or float, order, device=device, like=like)

    return create


implements(np.zeros)(_filled(0))
implements(np.ones)(_filled(1))


@implements(np.eye)
def eye(
    N: Any,
    M: Any = None,
    k: Any = 0,
    dtype: Any = float,
    order: str = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> Any:
    rows, columns = as_shape(decided((N, N if M is None else M), "the size of a new array"))
    if sizes_of((rows, columns)) is None:
        return _from_sizes(np.eye)(N, M, k, dtype, order, device=device, like=like)
    return (Array(counting(columns)) - Array(counting(rows))[:, None] == k).astype(
        dtype or float, order
    )


@implements(np.identity)
def identity(n: Any, dtype: Any = None, *, like: Any = None) -> Any:
    return eye(n, dtype=dtype or float)


IMPLEMENTATIONS[np.empty] = IMPLEMENTATIONS[np.zeros]
