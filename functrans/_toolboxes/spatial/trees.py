"""Nearest neighbours.

SciPy's tree finds which they are, and the distances are worked out afresh.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np
from scipy import spatial

from functrans._array.array import detached
from functrans._core.errors import UnsupportedError
from functrans._core.spec import NDArray, Spec
from functrans._routing.table import ADOPTED
from functrans._routing.toolboxes import StandIn
from functrans._toolboxes.covering import array, covers
from functrans._toolboxes.driving import by_scipy, is_captured
from functrans._toolboxes.spatial.distances import minkowski


class Tree(StandIn):
    """``built`` is SciPy's own tree, if the points are constants that already have one."""

    def __init__(
        self,
        cls: type,
        data: NDArray,
        boxsize: NDArray | None,
        built: spatial.cKDTree | None = None,
    ) -> None:
        self._stands_for, self.data, self.boxsize, self._built = (
            cls,
            array(data, float),
            boxsize,
            built,
        )
        if self.data.ndim != 2:
            raise ValueError(
                "data must be of shape (n, m), where there are n points of dimension m"
            )
        self.n, self.m = self.data.shape

    def _ask(self, method: str, fields: dict[str, Spec], **given: object) -> object:
        cls, built = self._stands_for, self._built

        def ask(data: NDArray, boxsize: NDArray | None, **given: object) -> dict[str, object]:
            found = getattr(built or cls(data, boxsize=boxsize), method)(**given)
            return {"x": found[1] if method == "query" else found}

        return by_scipy(
            f"KDTree.{method}", ask, fields, data=self.data, boxsize=self.boxsize, **given
        ).x

    def query(
        self,
        x: NDArray,
        k: int | Sequence[int] = 1,
        eps: float = 0,
        p: float = 2,
        distance_upper_bound: float = math.inf,
        workers: int = 1,
    ) -> tuple[NDArray, NDArray]:
        x, ranks = array(x, float), list(k) if np.ndim(k) else list(range(1, int(k) + 1))
        fields = {"x": Spec((*x.shape[:-1], len(ranks)), np.intp)}
        found = array(
            self._ask(
                "query",
                fields,
                x=x,
                k=ranks,
                eps=eps,
                p=p,
                distance_upper_bound=distance_upper_bound,
                workers=workers,
            )
        )
        offsets = self.data[np.minimum(found, self.n - 1)] - x[..., None, :]
        if self.boxsize is not None:
            offsets = offsets - self.boxsize * np.rint(detached(offsets / self.boxsize))
        distances = np.where(found < self.n, minkowski(offsets, np.zeros(()), p), np.inf)
        return (
            (distances, found)
            if np.ndim(k) or k != 1
            else (distances[..., 0][()], found[..., 0][()])
        )

    def _any_number(self, method: str, **given: object) -> object:
        if is_captured():
            raise UnsupportedError(
                f"how many neighbours KDTree.{method} finds depends on values.",
                "Find them outside, or use `query` with `k` and `distance_upper_bound`.",
            )
        return self._ask(method, {}, **given)

    def query_ball_point(
        self, x: NDArray, r: float, p: float = 2.0, eps: float = 0, **options: object
    ) -> object:
        return self._any_number("query_ball_point", x=array(x), r=r, p=p, eps=eps, **options)

    def query_pairs(
        self, r: float, p: float = 2.0, eps: float = 0, output_type: str = "set"
    ) -> object:
        return self._any_number("query_pairs", r=r, p=p, eps=eps, output_type=output_type)


def _tree(
    cls: type,
    data: NDArray,
    leafsize: int = 10,
    compact_nodes: bool = True,
    copy_data: bool = False,
    balanced_tree: bool = True,
    boxsize: NDArray | None = None,
) -> Tree:
    return Tree(cls, data, None if boxsize is None else array(boxsize, float))


for _class in (spatial.KDTree, spatial.cKDTree):
    covers(_class)(functools.partial(_tree, _class))
ADOPTED[spatial.cKDTree] = lambda tree, _: Tree(type(tree), tree.data, tree.boxsize, tree)
