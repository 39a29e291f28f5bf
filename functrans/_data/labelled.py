"""A Series and a data frame whose values are traced: their labels, indexing and assignment."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from functrans._array.array import Array, read
from functrans._array.constants import map_nested
from functrans._array.foreign import Role
from functrans._array.operands import as_array, is_constant, value_of
from functrans._core import pytree
from functrans._core.dispatch import current_level, decide
from functrans._core.spec import DType
from functrans._data.container import Container, Numbers
from functrans._data.labels import Labels, Pandas, gather, is_real, numbers_in

_READ_ONLY = frozenset({"index", "columns", "axes", "empty"})


class Labelled(Container):
    """As under pandas' copy-on-write, none shares its values with another."""

    _role = Role.LABELLED
    _way_out = "Take the numbers with .to_numpy(), and go on with NumPy's functions."
    _labels: Labels

    def __init__(self, values: Array, labels: Labels) -> None:
        vars(self).update(base=values, _labels=labels, _level=current_level.get())

    def _as_operand(self) -> Array:
        return self.base

    def to_numpy(self, dtype: Any = None, copy: bool = False) -> Numbers:
        values = self.base.astype(self.base.dtype if dtype is None else dtype)
        values.setflags(write=copy or values.dtype != self.base.dtype)
        return values

    values = property(to_numpy)
    T = property(lambda self: self.transpose())
    loc, iloc = property(lambda x: _Indexer(x, "loc")), property(lambda x: _Indexer(x, "iloc"))
    at, iat = property(lambda x: _Indexer(x, "at")), property(lambda x: _Indexer(x, "iat"))

    def __getitem__(self, key: object) -> Any:
        return _Indexer(self, None)[key]

    def __setitem__(self, key: object, value: object) -> None:
        _Indexer(self, None)[key] = value

    def keys(self) -> pd.Index:
        return self._labels.axes[-1]

    def __contains__(self, key: Hashable) -> bool:
        return key in self._labels.axes[-1]

    def __bool__(self) -> bool:
        return bool(self._labels.positions())  # raises pandas' own error

    def __repr__(self) -> str:
        return f"{self._imitated.__name__}({self.base}, {', '.join(map(str, self._labels.axes))})"

    def __copy__(self, memo: object = None) -> Any:
        return labelled(self.base, self._labels)

    __deepcopy__ = __copy__

    def __getattr__(self, name: str) -> Any:
        if name in _READ_ONLY:
            return getattr(self._labels.positions(), name)
        if not name.startswith("_") and not hasattr(self._imitated, name) and name in self:
            return self[name]
        return super().__getattr__(name)

    def __setattr__(self, name: str, value: object) -> None:
        if name not in ("name", "index", "columns") or not hasattr(self._imitated, name):
            self._refuse(f"assigning to `.{name}`")
        positions = self._labels.positions()
        setattr(positions, name, value)
        self._become(self.base, Labels.of(positions))

    def _become(self, values: Numbers, labels: Labels, *, new_memory: bool = False) -> None:
        """Change in place. A nested transform can follow a write to the Array, and nothing else."""
        is_own = self._level is current_level.get()
        fits = labels == self._labels and values.dtype == self.base.dtype
        if fits and not (new_memory and is_own):
            self.base[...] = values
        elif is_own:
            vars(self).update(base=Array(value_of(values)), _labels=labels)
        else:
            self._refuse("changing the labels or the dtype from within a nested transform")


class Series(Labelled):
    """A traced ``pandas.Series``."""

    _imitated = pd.Series

    @property
    def name(self) -> Hashable:
        return self._labels.name

    @property
    def dtype(self) -> DType:
        return self.base.dtype

    def __iter__(self) -> Iterator[Numbers]:
        return iter(self.tolist())

    def tolist(self) -> list[Numbers]:
        return list(self.base.tolist())

    to_list = tolist

    def item(self) -> Numbers:
        return self.base.item()

    def items(self) -> Iterator[tuple[Hashable, Numbers]]:
        return zip(self.index, self, strict=True)

    def to_dict(self) -> dict[Hashable, Numbers]:
        return dict(self.items())


class DataFrame(Labelled):
    """A traced ``pandas.DataFrame``. All of its columns have one dtype."""

    _imitated = pd.DataFrame

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._labels.axes[1])  # type: ignore[no-any-return]

    def items(self) -> Iterator[tuple[Hashable, Series]]:
        return ((label, self.iloc[:, n]) for n, label in enumerate(self.columns))

    def iterrows(self) -> Iterator[tuple[Hashable, Series]]:
        return ((label, self.iloc[n]) for n, label in enumerate(self.index))

    def __delitem__(self, key: object) -> NoReturn:
        self._refuse("`del`")


class _Indexer:
    """``loc`` and its kin, or with no name the object's own brackets."""

    def __init__(self, owner: Labelled, name: str | None) -> None:
        self._owner, self._name = owner, name

    def _on(self, positions: Pandas) -> Any:
        return getattr(positions, self._name) if self._name else positions

    def _plain(self, key: Any) -> Any:
        if type(key) is tuple:
            return tuple(map(self._plain, key))
        return decided(key(self._owner) if callable(key) else key)

    def __getitem__(self, key: object) -> Any:
        return moved(self._owner, self._on(self._owner._labels.positions())[self._plain(key)])

    def __setitem__(self, key: object, value: object) -> None:
        owner = self._owner
        new, labels = parts(value)
        new = as_array(new)
        dtype = owner.base.dtype
        if new.dtype != dtype and not (dtype == np.float64 and new.dtype.kind in "iuf"):
            owner._refuse(f"assigning {new.dtype} beside {dtype}")
        positions = owner._labels.positions()
        self._on(positions)[self._plain(key)] = (
            labels.positions(owner.size)
            if labels
            else np.arange(new.size, dtype=float).reshape(new.shape) + owner.size
        )
        pool = np.concatenate([owner.base.ravel(), new.astype(dtype).ravel()])
        owner._become(gather(pool, positions), Labels.of(positions))


def has_labels(x: object) -> bool:
    return is_real(x) or isinstance(x, Labelled)


def parts(x: Any) -> tuple[Numbers, Labels | None]:
    """An operand's values, and its labels if it has any."""
    if isinstance(x, Labelled):
        return x.base, x._labels
    return (numbers_in(x), Labels.of(x)) if is_real(x) else (x, None)


def labelled(values: Numbers, labels: Labels) -> Any:
    """Values that are not traced make a real object, on which all of pandas works."""
    if is_constant(values):
        return labels.on(np.array(values))
    return labelled_view(Array(read(values)), labels)


def labelled_view(values: Array, labels: Labels) -> Labelled:
    return _CLASSES[values.ndim](values, labels)


def labelled_like(model: Pandas | float, values: Numbers) -> Any:
    return labelled(values, Labels.of(model)) if is_real(model) else values


def moved(source: Labelled, positions: Pandas | float) -> Any:
    """What pandas would have made of the source, given what it made of its positions."""
    return labelled_like(positions, gather(source.base, positions))


def decided(tree: Any) -> Any:
    """Plain values for what selects rows. A capture guards on them, and vmap refuses."""

    def plain(x: Any) -> Any:
        if isinstance(x, Labelled):
            return x._labels.on(plain(x.base))
        if type(x) is slice:
            return slice(*map(plain, operator.attrgetter("start", "stop", "step")(x)))
        return decide(read(x), "a selection of labels") if type(x) is Array else x

    return map_nested(plain, tree)


def _unflatten(labels: Labels, children: Iterable[Any]) -> Any:
    """The labels do not fit what vmap or a Jacobian has given more axes, so that stays bare."""
    (values,) = children
    if not isinstance(values, np.ndarray) or values.shape != labels.shape:
        return values
    leaf: object = values
    return labelled_view(leaf, labels) if type(leaf) is Array else labels.on(values)


_CLASSES: dict[int, type[Labelled]] = {1: Series, 2: DataFrame}
for _class in _CLASSES.values():
    pytree.register(_class, lambda x: ((x.base,), x._labels), _unflatten)
