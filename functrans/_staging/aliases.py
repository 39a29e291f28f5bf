"""An op gives new arrays, where Python's variables might have named old ones.

    best = a if traced else b

makes ``best`` a copy. Nobody can tell until one of the three is written to. So it is made a
*double* of the other two, and a write to it outdates them. If an outdated array is then used, the
branch or loop that made the copy is left to Python after all.
"""

import functools
import weakref
from collections.abc import Hashable, Iterable

from functrans._array.cell import Cell
from functrans._core.errors import not_staged


def with_doubles(cell: Cell | None) -> set[Cell]:
    return set() if cell is None else {cell, *(cell.doubles or ())}


def may_be_one(a: Cell | None, b: Cell | None) -> bool:
    return a in with_doubles(b)


def make_doubles(cell: Cell, others: Iterable[Cell], site: Hashable) -> None:
    problem = "one of two names that may be for one array is written to, and the other is then used"
    error = functools.partial(not_staged, problem, site)
    for other in others:
        for one, two in (cell, other), (other, cell):
            one.doubles = one.doubles or weakref.WeakKeyDictionary()
            one.doubles[two] = error
