"""What a ``for`` loop goes over, as a count and a function from a position to an item."""

import functools
import gc
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from functrans._array.array import Array
from functrans._array.boxes import (
    Integer,
    as_integer,
    as_value,
    at_least,
    at_most,
    limits,
    plus,
    steps_between,
)
from functrans._array.foreign import Role, role_of
from functrans._array.kinds import WEAK
from functrans._array.windows import Window, integer_of
from functrans._core.dispatch import Tensor
from functrans._core.sizes import Size
from functrans._core.spec import NDArray, as_index
from functrans._ops.ufuncs import floor_divide, remainder
from functrans._routing.hooks import call, get_item, iterable
from functrans._staging.lists import Growing
from functrans._staging.tables import item_at

_DICTS = frozenset({dict, type({}.keys()), type({}.values()), type({}.items())})
_ENDLESS = 2**62 - 1
_MOST_SELECTIONS = 2**24  # each takes a row of a table


def as_number(x: Integer) -> Any:
    return x if isinstance(x, int) else Array(x, None, WEAK)


class Source:
    """``plain`` gives Python's own iterable. ``lists`` must not change while it is in use.

    ``arrays`` may, and its items then show that.
    """

    __slots__ = ("arrays", "count", "item", "lists", "plain")

    def __init__(
        self,
        count: Integer,
        item: Callable[[Integer], object],
        plain: Callable[[], Iterable[object]],
        lists: Sequence[object] = (),
        arrays: Sequence[NDArray | Array] = (),
    ) -> None:
        self.count, self.item, self.plain, self.lists = count, item, plain, lists
        self.arrays = arrays


def source_of(x: Any) -> Source | None:
    cls = type(x)
    if cls is Source:
        return x  # type: ignore[no-any-return]
    if cls is range:
        return _range(x.start, x.stop, x.step) if max(abs(x.start), abs(x.stop)) < 2**62 else None
    if cls in (np.ndarray, Array, Window) and x.ndim and x.dtype.kind in "biufc":
        count = integer_of(x.shape[0])
        return Source(count, lambda k: get_item(x, as_number(k)), lambda: iterable(x), (), [x])
    if cls is Growing and (rows := x.rows) is not None:
        return Source(rows.count, rows.item, lambda: x, [rows])
    if cls is list or cls is tuple:
        return Source(len(x), functools.partial(item_at, x), lambda: x, [x] * (cls is list))
    if role_of(cls) is Role.LABELLED and cls.__module__.startswith("pandas") and x.ndim == 1:
        return Source(len(x), lambda k: item_at(x.tolist(), k), lambda: x)
    if cls in _DICTS:
        owner = x if cls is dict else gc.get_referents(x)[0]
        return Source(len(x), lambda k: item_at(list(x), k), lambda: x, [owner])
    return None


def _range(*bounds: Any) -> Source:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    first, end, step = integer_of(start), integer_of(stop), operator.index(step)
    range(0, 0, step)  # which refuses a step of zero

    def item(k: Integer) -> object:
        index = plus(first, k, step)
        if isinstance(index, Tensor):  # its sum alone would not show that it stays in the range
            (low, _), (_, high) = map(limits, (first, end) if step > 0 else (end, first))
            index.assume_limits(low + (step < 0), high - (step > 0))
        return as_number(index)

    return Source(steps_between(first, end, step), item, lambda: range(*bounds))


def _enumerate(items: Source, start: Any = 0) -> Source:
    def plain() -> Iterator[object]:
        return enumerate(items.plain(), start)

    return Source(
        items.count,
        lambda k: (as_number(plus(integer_of(start), k)), items.item(k)),
        plain,
        items.lists,
        items.arrays,
    )


def _zip(*each: Source, strict: bool = False) -> Source | None:
    if not each or (strict and any(plus(x.count, each[0].count, -1) != 0 for x in each)):
        return None
    return Source(
        functools.reduce(at_most, (x.count for x in each)),
        lambda k: tuple(x.item(k) for x in each),
        lambda: zip(*(x.plain() for x in each), strict=strict),
        [items for x in each for items in x.lists],
        [array for x in each for array in x.arrays],
    )


def _reversed(items: Source) -> Source:
    def item(k: Integer) -> object:
        return items.item(plus(plus(items.count, -1), k, -1))

    def plain() -> Iterator[object]:
        return map(item, range(as_number(items.count)))

    return Source(items.count, item, plain, items.lists, items.arrays)


def _read_early(*each: Source) -> list[object]:
    """The ``lists`` of a source that, in Python, takes items before they are due."""
    vectors = [x for source in each for x in source.arrays if x.ndim == 1]
    return [*(items for x in each for items in x.lists), *vectors]


def _count(start: object = 0, step: object = 1) -> Source | None:
    if type(start) is not int or type(step) is not int or step != 1 or not 0 <= start < 2**32:
        return None
    return _range(start, _ENDLESS)


def _pairwise(items: Source) -> Source:
    return Source(
        at_least(plus(items.count, -1), 0),
        lambda k: (items.item(k), items.item(plus(k, 1))),
        lambda: itertools.pairwise(items.plain()),
        _read_early(items),
    )


def _selections(
    select: Callable[[Iterable[object], int], Iterator[tuple[object, ...]]],
    number: Callable[[int, int], int],
    items: Source,
    r: int | None = None,
) -> Source | None:
    """``combinations`` and its kin, by way of a table of the positions that they take."""
    if not isinstance(n := items.count, int) or type(r) is not int or not 0 < r <= n:
        return None

    @functools.cache
    def table() -> Array:
        positions = itertools.chain.from_iterable(select(range(n), r))
        return Array(np.fromiter(positions, np.intp).reshape(-1, r))

    def item(k: Integer) -> object:
        return tuple(items.item(integer_of(table()[as_number(k), column])) for column in range(r))

    source = Source(number(n, r), item, lambda: select(items.plain(), r), _read_early(items))
    return source if number(n, r) <= _MOST_SELECTIONS else None


def _product(*each: Source, repeat: int = 1) -> Source:
    factors = each * repeat
    counts = [operator.index(as_number(x.count)) for x in factors]

    def item(k: Integer) -> object:
        items = []
        for factor, count in zip(factors[::-1], counts[::-1], strict=True):
            divisor = as_index(count)
            k, rest = (as_integer(op(as_value(k), divisor)) for op in (floor_divide, remainder))
            items.append(factor.item(rest))
        return tuple(items[::-1])

    def plain() -> Iterator[object]:
        return itertools.product(*(x.plain() for x in each), repeat=repeat)

    return Source(math.prod(counts), item, plain, _read_early(*each))


def _ndindex(*shape: Any) -> Source | None:
    lengths = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    return _product(*map(_range, lengths)) if all(n >= 0 for n in lengths) else None


_TRACED = frozenset({Array, Size})
_OF_NUMBERS: dict[object, Callable[..., Source | None]] = {
    range: _range,
    np.ndindex: _ndindex,
    itertools.count: _count,
}
# With how many of their arguments are iterables.
_OF_SOURCES: dict[object, tuple[Callable[..., Source | None], int | None]] = {
    enumerate: (_enumerate, 1),
    zip: (_zip, None),
    reversed: (_reversed, 1),
    itertools.product: (_product, None),
    itertools.pairwise: (_pairwise, 1),
    **{
        select: (functools.partial(_selections, select, number), 1)
        for select, number in (
            (itertools.combinations, math.comb),
            (itertools.permutations, math.perm),
            (itertools.combinations_with_replacement, lambda n, r: math.comb(n + r - 1, r)),
        )
    },
}


def _plain(x: object) -> object:
    return x.plain() if type(x) is Source else x


def _with_progress_bar(
    function: Any, args: Sequence[object], kwargs: dict[str, object]
) -> Source | None:
    """A compiled loop has nothing to show until it has ended, so it goes without its bar."""
    if str(getattr(function, "__module__", "")).partition(".")[0] != "tqdm" or not args:
        return None
    items = _range(*args) if function.__name__ == "trange" else source_of(args[0])
    return items


def _rows_of_frame(method: Any, args: Sequence[object], kwargs: dict[str, object]) -> Source | None:
    frame: Any = getattr(method, "__self__", None)
    name = getattr(method, "__name__", "")
    if role_of(type(frame)) is not Role.LABELLED or name not in ("itertuples", "iterrows"):
        return None

    def item(k: Integer) -> object:
        if name == "itertuples":
            return item_at(list(method(*args, **kwargs)), k)
        return item_at(frame.index.tolist(), k), get_item(frame.iloc, as_number(k))

    return Source(len(frame), item, lambda: call(method, *args, **kwargs)())


def called(function: Any, /, *args: object, **kwargs: object) -> object:
    """A call in the head of a loop, which gives a ``Source`` if it can."""
    found, is_known = None, type(function).__hash__ is not None
    if (
        function is range
        and 0 < len(args) < 4
        and _TRACED.isdisjoint(map(type, args))
        and not kwargs
    ):
        return range(*args)  # type: ignore[call-overload]
    if (
        is_known
        and function in _OF_NUMBERS
        and not kwargs
        and (function is not itertools.count) <= len(args) <= 3 + (function is not range) * 64
    ):
        found = _OF_NUMBERS[function](*args)
    elif is_known and function in _OF_SOURCES:
        make, count = _OF_SOURCES[function]
        sources = list(map(source_of, args[:count]))
        found = (
            make(*sources, *args[len(sources) :], **kwargs) if sources and all(sources) else None
        )
    else:
        found = _with_progress_bar(function, args, kwargs) or _rows_of_frame(function, args, kwargs)
    return found or call(function, *map(_plain, args), **kwargs)()
