"""Symbolic sizes in a file.

The rest of the description is read with them open. So each check that reading makes of a size
becomes a guard, and holds at every size that a call gets past.
"""

import contextlib
import operator
from collections.abc import Callable, Iterator

from functrans._core.sizes import RELATIONS, Guard, Size, Sizes, typical
from functrans._core.source import SourceLine
from functrans._graph.files import fields
from functrans._graph.files.fields import Json, exactly, expect, record, write_terms

_MAX_FACTORS = 256


def write_sizes(sizes: Sizes | None, write_line: Callable[[SourceLine | None], Json]) -> Json:
    if sizes is None:
        return None
    assert all(x.function is operator.floordiv for x in sizes.derived.values())
    return {
        "symbols": [[name, sizes.present[name]] for name in sizes.symbols],
        "quotients": [
            [write_terms(terms, sizes) for terms in x.arguments] for x in sizes.derived.values()
        ],
        "guards": [
            [write_terms(guard.terms, sizes), guard.relation, write_line(line)]
            for guard, line in sizes.guards.items()
        ],
    }


@contextlib.contextmanager
def reading_sizes(
    found: Json, read_line: Callable[[Json], SourceLine | None]
) -> Iterator[Sizes | None]:
    if found is None:
        yield None
        return
    symbols, quotients, guards = (
        exactly(list, x) for x in record(found, "symbols", "quotients", "guards")
    )
    present = {exactly(str, name): exactly(int, n) for name, n in symbols}
    expect(len(symbols) == len(present) <= _MAX_FACTORS - len(quotients), "the sizes are too many")
    expect(
        all(x.isidentifier() and 1 < n < 2**31 for x, n in present.items()), "a symbol is not valid"
    )
    with Sizes(present) as sizes:
        token = fields.FACTORS.set(factors := list(map(sizes.symbol, present)))
        try:
            for above, below in quotients:
                factors.append(fields.read_size(above) // fields.read_size(below))
                expect(abs(typical(factors[-1])) < 2**63, "a size is too large")
            for terms, relation, line in guards:
                _assume(sizes, fields.read_size(terms), exactly(str, relation), read_line(line))
            yield sizes
        finally:
            fields.FACTORS.reset(token)
    expect(sizes.pinned is None, "it holds for one size alone")


def _assume(sizes: Sizes, size: object, relation: str, line: SourceLine | None) -> None:
    expect(type(size) is Size and relation in RELATIONS, "a guard is not valid")
    assert type(size) is Size
    guard = Guard(size.terms, relation)
    expect(guard.holds(sizes.present), "a guard fails for the sizes that were traced")
    sizes.assume(guard, line)
