"""The labels of a Series or a data frame, and the way to have pandas move traced values by them.

pandas is given an object with the same labels whose values are positions. Wherever it puts a
position, we put the value that was there. So it does all the indexing and alignment itself.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from functrans._core.errors import UnsupportedError
from functrans._core.spec import NDArray, Shape
from functrans._data.container import Numbers

Pandas: TypeAlias = Any  # a real Series or DataFrame


@dataclass(frozen=True, eq=False)
class Labels:
    axes: tuple[pd.Index, ...]
    name: Hashable = None

    @staticmethod
    def of(real: Pandas) -> "Labels":
        return Labels(tuple(real.axes), real.name if real.ndim == 1 else None)

    @property
    def shape(self) -> Shape:
        return tuple(map(len, self.axes))

    def on(self, values: NDArray) -> Pandas:
        if len(self.axes) == 1:
            return pd.Series(values, self.axes[0], name=self.name)
        return pd.DataFrame(values, *self.axes)

    def positions(self, start: int = 0) -> Pandas:
        """They are floats, so that pandas can mark a missing one with NaN."""
        count = math.prod(self.shape)
        return self.on(np.arange(start, start + count, dtype=float).reshape(self.shape))

    def lines_up_with(self, other: "Labels") -> bool:
        return self.shape == other.shape and all(
            ours.equals(theirs) for ours, theirs in zip(self.axes, other.axes, strict=True)
        )

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Labels)
            and (self.name, self.shape) == (other.name, other.shape)
            and all(a.identical(b) for a, b in zip(self.axes, other.axes, strict=True))
        )

    def __hash__(self) -> int:
        return hash(self.shape)


def is_real(x: object) -> bool:
    return type(x) in (pd.Series, pd.DataFrame)


def numbers_in(real: Pandas) -> NDArray:
    """The values of a pandas object whose arithmetic is NumPy's."""
    dtypes = [real.dtype] if real.ndim == 1 else real.dtypes
    values: NDArray = real.to_numpy()
    if values.dtype.kind not in "biufc" or not all(isinstance(x, np.dtype) for x in dtypes):
        names = ", ".join(sorted(set(map(str, dtypes))))
        raise UnsupportedError(
            f"a {type(real).__name__} of {names} cannot be traced.",
            "Select the columns that are numbers, and convert them with .astype(float).",
        )
    return values


def gather(values: Numbers, positions: Pandas | float, fill: Numbers = np.nan) -> Numbers:
    """The values at these flat positions, and ``fill`` where there is none."""
    at = np.asarray(positions, float)
    missing = np.isnan(at)
    if not missing.any():
        return np.ravel(values)[at.astype(np.intp)[()]]
    if values.dtype.kind == "b" and fill is np.nan:
        raise UnsupportedError(
            "traced booleans cannot have missing values.", "Convert them with .astype(float)."
        )
    if not values.size:
        return np.full(at.shape, np.nan)
    return np.where(missing, fill, np.ravel(values)[np.where(missing, 0, at).astype(np.intp)])
