"""NumPy's functions on a ``Window``. Each runs on the padded arrays, and masks what it makes.

Masking after every step tells the compiler, and the derivative too, where it can stop.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from functrans._array.array import Array, is_traced
from functrans._array.boxes import Span, as_value, limits, plus, steps_between
from functrans._array.constants import IN_PLACE, map_nested
from functrans._array.foreign import Role
from functrans._array.kinds import WEAK
from functrans._array.operands import as_array, has_array, promotion_type, require, value_of
from functrans._array.registry import IMPLEMENTATIONS, call, find, implements
from functrans._array.windows import (
    OPERATORS,
    Spread,
    Window,
    integer_of,
    narrowed,
    speculate,
    true_places,
    varies,
)
from functrans._core.errors import not_staged
from functrans._core.spec import Value
from functrans._ops.pointwise import equal
from functrans._ops.shapes import broadcast
from functrans._ops.windows import add_window
from functrans._staging.lists import Growing

Function = Callable[..., Any]
_RULES: dict[object, Function] = {}


def _axes(x: Any) -> list[Span]:
    return x.axes if type(x) is Window else list(map(Span.whole, np.shape(x)))


def _common(spans: Sequence[Span]) -> Span:
    """One span for axes that must be equally long."""
    first = min(spans, key=lambda span: not isinstance(span.count, int))
    size = min(span.size for span in spans)
    if isinstance(first.count, int) and size != first.count:
        raise not_staged("the shapes of two arrays can never fit")
    for span in spans:
        if plus(span.count, first.count, -1) != 0:
            speculate(equal(as_value(span.count), as_value(first.count)))
    return first._replace(
        size=size, is_likely_full=any(x.is_likely_full and x.size == size for x in spans)
    )


def _broadcast_axes(operands: Sequence[object]) -> list[Span]:
    each = list(map(_axes, operands))
    found = []
    for axis in range(-max(map(len, each)), 0):
        spans = [axes[axis] for axes in each if len(axes) >= -axis]
        found.append(_common([span for span in spans if span.count != 1] or spans))
    return found


def _padded(x: Any, axes: Sequence[Span], beside: Sequence[object] = ()) -> Any:
    """An operand, as an array of the sizes of the axes that it is broadcast to."""
    sizes = tuple(span.size for span in axes)
    if type(x) is Window:
        pairs = zip(x.axes, axes[len(axes) - x.ndim :], strict=True)
        x = x.with_axes([own if own.count == 1 else span for own, span in pairs]).padded()
        if x.shape == sizes:
            return x
    if type(x) is not Array or x.dtype.kind not in "fc" or not is_traced(x):
        return x  # no derivative will have to be summed over the axes
    value = value_of(x, np.result_type(*map(_type_of, (x, *beside))) if x._kind is WEAK else None)
    spread = Window.of(Array(broadcast(value, sizes)), axes)
    return spread.padded() if isinstance(spread, Window) else spread


def _type_of(x: object) -> Any:
    return x.dtype if type(x) is Window else promotion_type(x)


def _pointwise(function: Function, *operands: object) -> Any:
    axes = _broadcast_axes(operands)
    out = function(*(_padded(x, axes, operands) for x in operands))
    if type(out) is tuple:
        return tuple(Window.of(x, axes) for x in out)
    found = Window.of(out, axes)
    if type(found) is Window and (mask := _common_mask(operands)) is not None:
        spread = (x.spread.array if type(x) is Window and x.spread else x for x in operands)
        found.spread = Spread.of(mask, function(*spread))
    return found


def _common_mask(operands: Sequence[object]) -> Value | None:
    """That which selected all those that are not numbers, from arrays of one shape."""
    each = [x.spread if type(x) is Window else None for x in operands if np.ndim(x)]  # type: ignore[arg-type]
    if (first := each[0]) is None:
        return None
    agree = all(x and x.mask is first.mask and x.array.shape == first.array.shape for x in each)
    return first.mask if agree else None


def _assign(target: Window, new: object) -> None:
    if np.ndim(new) > target.ndim:  # type: ignore[arg-type]
        raise not_staged("it assigns more axes than a slice has")
    spans = zip(
        target.axes[::-1], [*_axes(new)[::-1], *[Span.whole(1)] * target.ndim], strict=False
    )
    axes = [own if given.count == 1 else _common([own, given]) for own, given in spans][::-1]
    target.with_axes(axes).store(value_of(_padded(new, axes), target.dtype))


def _along_first_axis(x: Any, key: object) -> tuple[Any, Window, int] | None:
    """For a key with one vector of integers among slices: a view that has its axis first."""
    items = key if type(key) is tuple else (key,)
    if (axis := next((n for n, item in enumerate(items) if type(item) is not slice), None)) is None:
        return None
    index, others = items[axis], (*items[:axis], slice(None), *items[axis + 1 :])
    if type(index) is not Window or type(x) is Window or index.dtype.kind not in "iu":
        return None
    if not all(type(item) is slice and not has_array(item) for item in others):
        return None
    view = np.moveaxis(as_array(x)[others], axis, 0)
    return (view, index, axis) if len(view) and (index.ndim == 1 or not axis) else None


def _scatter(target: Array, index: Window, new: object) -> None:
    """Its padding writes the last element again, or if there is none, writes what is there."""
    [span], rest = index.axes, target.shape[1:]
    rows = Array(np.zeros((span.size, *rest), target.dtype))
    _assign(Window(rows, [span._replace(start=0, step=1), *map(Span.whole, rest)]), new)
    last = np.minimum(np.arange(span.size), np.maximum(index.size - 1, 0))
    target[index.padded()[last]] = np.where(index.size > 0, rows[last], target[:1])


def _setitem(target: Any, key: object, new: object) -> Any:
    if (found := _along_first_axis(target, key)) and found[1].ndim == 1 and not found[2]:
        return _scatter(*found[:2], new)
    spans = target.spans if type(target) is Window else _axes(target)
    part = narrowed(getattr(target, "array", target), spans, key, as_target=True)
    if type(part) is not Window:
        return NotImplemented
    return None if type(new) is Window and new.key is key else _assign(part, new)


def _update(function: Function, target: Any, other: object) -> Any:
    if type(target) is not Window or function is operator.matmul:
        return NotImplemented
    dtype = np.result_type(target.dtype, _type_of(other))
    is_sum = (
        function in (operator.add, operator.sub) and dtype == target.dtype and dtype.kind == "f"
    )
    if is_sum and not target.spread:
        axes = _broadcast_axes([target, other])
        if len(axes) == target.ndim and all(
            a.count != 1 or b.count == 1 for a, b in zip(target.axes, axes, strict=True)
        ):
            change = value_of(_padded(other, axes, [target]), dtype)
            target.with_axes(axes).store(
                change if function is operator.add else -change, add_window
            )
            return target
    outcome = function(target, other)
    if not np.can_cast(outcome.dtype, target.dtype, "same_kind"):
        return NotImplemented
    _assign(target, outcome)
    if type(outcome) is Window and outcome.spread and outcome.dtype == target.dtype:
        target.spread = outcome.spread
    return target


def _gather(x: Any, key: object) -> Any:
    if (found := _along_first_axis(x, key)) is None:
        return NotImplemented
    view, index, axis = found
    others = _axes(view)[1:]
    picked = np.moveaxis(view[index.padded()], 0, axis)
    return Window.of(picked, [*others[:axis], *index.axes, *others[axis:]])


def _reduce(function: Function, x: Window, axis: Any = None, *, keepdims: bool = False) -> Any:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if function in (np.argmax, np.argmin) and len(axes) > 1:
        return NotImplemented
    fill = float(function in (np.prod, np.all))
    if function in (np.max, np.argmax, np.min, np.argmin):
        for count in (x.shape[axis] for axis in axes):
            require(
                np.greater(count, 0),
                ValueError,
                f"attempt to get {function.__name__} of an empty sequence",
            )
        low, high = (0, 1) if x.dtype.kind == "b" else (-np.inf, np.inf)
        if x.dtype.kind in "iu":
            low, high = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
        fill = low if function in (np.max, np.argmax) else high
    if function is np.sum and x.spread and 0 in axes and not keepdims:
        extra = x.spread.mask.ndim - 1
        return np.sum(x.spread.array, (*range(extra), *(axis + extra for axis in axes)))
    out = function(x.padded(fill), axes if len(axes) > 1 else axes[0], keepdims=keepdims)
    kept = [
        Span.whole(1) if a in axes else span
        for a, span in enumerate(x.axes)
        if keepdims or a not in axes
    ]
    return Window.of(out, kept)


def _mean(x: Window, axis: Any = None, *, keepdims: bool = False) -> Any:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    total = np.sum(x if x.dtype.kind in "fc" else x.astype(float), axis, keepdims=keepdims)
    return total / functools.reduce(operator.mul, (x.shape[a] for a in axes))


def _variance(x: Window, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.mean(abs(x - np.mean(x, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)


def _norm(x: Window, *, axis: int | None = None) -> object:
    if axis is None:
        return np.linalg.norm(x.padded())
    kept = [span for n, span in enumerate(x.axes) if n != range(x.ndim)[axis]]
    fill = isinstance(x.axes[axis].count, int)  # a norm of zeros would pass for a special point
    return Window.of(np.linalg.norm(x.padded(fill), axis=axis), kept)


def _trapezoid(y: Window, x: Window | None = None, dx: float = 1.0) -> object:
    widths: Any = dx if x is None else np.diff(x)
    return np.sum(widths * (y[..., 1:] + y[..., :-1]) / 2.0, axis=-1)


def _matmul(a: object, b: object) -> Any:
    left, right = _axes(a), _axes(b)
    if not (0 < len(left) <= 2 and 0 < len(right) <= 2):
        return NotImplemented
    inner = _common([left[-1], right[0]])
    a, b = (
        x.with_axes(axes).padded() if type(x) is Window else x
        for x, axes in ((a, [*left[:-1], inner]), (b, [inner, *right[1:]]))
    )
    return Window.of(np.matmul(a, b), [*left[:-1], *right[1:]])  # type: ignore[call-overload]


def _outer(a: Any, b: Any) -> Any:
    return a[:, None] * b[None, :] if np.ndim(a) == np.ndim(b) == 1 else NotImplemented


def _alike(function: Function, x: Window, *args: object, **kwargs: object) -> Any:
    if not {"shape", "out"}.isdisjoint(kwargs) or any(map(np.ndim, args)):  # type: ignore[arg-type]
        return NotImplemented
    return Window.of(as_array(function(x.padded(), *args, **kwargs)), x.axes)


_function: Function
for _function in (np.sum, np.prod, np.max, np.min, np.any, np.all, np.argmax, np.argmin):
    _RULES[_function] = functools.partial(_reduce, _function)
for _function in (np.zeros_like, np.ones_like, np.full_like, np.empty_like, np.copy, np.astype):
    _RULES[_function] = functools.partial(_alike, _function)
for _function in (*OPERATORS, np.where, np.clip):
    _RULES[_function] = functools.partial(_pointwise, _function)
_RULES |= {augmented: functools.partial(_update, plain) for augmented, plain in IN_PLACE.items()}
_RULES |= dict.fromkeys((operator.matmul, np.matmul, np.dot), _matmul)
_RULES |= {
    operator.getitem: _gather,
    operator.setitem: _setitem,
    np.amax: _RULES[np.max],
    np.amin: _RULES[np.min],
    np.array: _RULES[np.copy],
    np.asarray: lambda x: x,
    np.cumsum: lambda x: _alike(np.cumsum, x) if x.ndim == 1 else NotImplemented,
    np.diff: lambda x: x[..., 1:] - x[..., :-1] if x.dtype.kind != "b" else NotImplemented,
    np.flip: lambda x: x[(slice(None, None, -1),) * x.ndim],
    np.linalg.norm: _norm,
    np.trapezoid: _trapezoid,
    np.mean: _mean,
    np.ndim: lambda x: x.ndim,
    np.outer: _outer,
    np.shape: lambda x: x.shape,
    np.size: lambda x: x.size,
    np.std: lambda *args, **kwargs: np.sqrt(_variance(*args, **kwargs)),
    np.transpose: lambda x: x.T,
    np.var: _variance,
    np.ndarray.fill: _assign,
}
for _name in ("sum", "prod", "max", "min", "any", "all", "argmax", "argmin", "mean", "var", "std"):
    _RULES[getattr(np.ndarray, _name)] = _RULES[getattr(np, _name)]
for _name in ("copy", "astype", "dot", "cumsum", "clip"):
    _RULES[getattr(np.ndarray, _name)] = _RULES[getattr(np, _name)]


def _rule_for(
    function: Function, args: Sequence[object], kwargs: Mapping[str, object]
) -> Function | None:
    if isinstance(function, np.ufunc) and not function.signature:
        is_plain = len(args) == function.nin and not kwargs
        return functools.partial(_pointwise, function) if is_plain else None
    rule = _RULES.get(function)
    is_keyed = function in (operator.getitem, operator.setitem) and type(args[1]) is tuple
    given = (*args, *cast(tuple[object], args[1])) if is_keyed else args
    if rule is None or Window not in map(type, given) or (function is np.where and len(args) == 1):
        return None
    try:
        inspect.signature(rule).bind(*args, **kwargs)
    except TypeError:
        return None
    return rule


def _without_lists(x: object) -> object:
    if type(x) is not Growing:
        return x
    return list(x) if (stacked := x.stacked()) is None else stacked


# What these make of a list, given what `np.array` does. None, if they need its items.
_OF_SEQUENCES: dict[object, Function] = {
    np.stack: lambda x: x,
    np.vstack: lambda x: x if x.ndim == 2 else None,
    np.hstack: lambda x: x if x.ndim == 1 else None,
    np.column_stack: lambda x: x.T if x.ndim == 2 else None,
    np.concatenate: lambda x: x.reshape(-1, *x.shape[2:]) if x.ndim > 1 else None,
    np.dstack: lambda x: None,
    np.block: lambda x: None,
}


@implements(Role.WINDOW)
def _call(function: Function, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    if args and type(args[0]) is Growing and function in _OF_SEQUENCES:
        stacked = args[0].stacked() if len(args) == 1 and not kwargs else None
        found = None if stacked is None else _OF_SEQUENCES[function](stacked)
        return call(function, (list(args[0]), *args[1:]), kwargs) if found is None else found
    args, kwargs = map_nested(_without_lists, (args, kwargs))
    rule = _rule_for(function, args, kwargs)
    if rule is not None and (found := rule(*args, **kwargs)) is not NotImplemented:
        return found
    given = map_nested(lambda x: x._as_operand() if type(x) is Window else x, (args, kwargs))
    out = call(function, *given)
    return args[0] if function in IN_PLACE and out is given[0][0] else out


def _span_of(count: Any) -> Span:
    length = integer_of(count)
    if not varies(count):
        return Span.whole(operator.index(count))
    if (size := limits(length)[1]) > _LARGEST:
        raise not_staged("it makes an array whose size has no bound")
    require(count >= 0, ValueError, "negative dimensions are not allowed")
    return Span(0, length, 1, max(size, 1), is_likely_full=False)


def _made_with_any_shape(make: Function) -> Function:
    def maker(shape: Any, *args: object, **kwargs: object) -> Any:
        lengths = shape if isinstance(shape, tuple | list) else [shape]
        if not any(map(varies, lengths)):
            return make(shape, *args, **kwargs)
        axes = list(map(_span_of, lengths))
        return Window(as_array(make([span.size for span in axes], *args, **kwargs)), axes)

    return maker


def _with_any_length(arange: Function) -> Function:
    def maker(*args: Any, **kwargs: object) -> Any:
        if not any(map(varies, args)) or kwargs or any(np.result_type(x).kind != "i" for x in args):
            return arange(*args, **kwargs)
        start, stop, step = (0, *args, 1) if len(args) == 1 else (*args, 1)[:3]
        count = steps_between(integer_of(start), integer_of(stop), step := operator.index(step))
        span = _span_of(count if isinstance(count, int) else Array(count, None, WEAK))
        return Window.of(as_array(start + step * np.arange(span.size)), [span])

    return maker


_LARGEST = 2**27  # elements along one axis
for _function in (np.zeros, np.ones, np.empty, np.full, np.arange):
    _plain = find(_function)
    assert _plain is not None
    _widen = _with_any_length if _function is np.arange else _made_with_any_shape
    IMPLEMENTATIONS[_function] = functools.update_wrapper(_widen(_plain), _plain)


def _with_any_count(function: Function) -> Function:
    """``flatnonzero``, or else ``nonzero`` or ``where`` of a vector."""
    plain = find(function)
    assert plain is not None

    @functools.wraps(plain)
    def places(x: Any, *args: object, **kwargs: object) -> Any:
        if args or kwargs or not (varies(x) and x.size and x.ndim == 1):
            return plain(x, *args, **kwargs)
        found = true_places(x != 0)
        return found if function is np.flatnonzero else (found,)

    return places


IMPLEMENTATIONS.update({x: _with_any_count(x) for x in (np.flatnonzero, np.nonzero, np.where)})
