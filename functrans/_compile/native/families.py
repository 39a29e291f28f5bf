"""Machine code that serves a whole range of sizes.

The compiler is simply run on symbolic sizes. Lengths and addresses reach the code as words, so for
other sizes only the table that the driver walks is filled in again. What the compiler assumed on
the way, as that an axis is long enough for a vector, is among the guards of its run.
"""

import functools

from functrans._compile.native.compiled import NativeProgram
from functrans._compile.native.loops import GROWTH
from functrans._core import polynomials
from functrans._core.formulas import formula
from functrans._core.sizes import Size, Sizes, Values
from functrans._ir.program import Program
from functrans._ir.resizing import Resizing

_LONG = 16  # elements, which fill the widest vectors of doubles


def _unified(values: Values, traced: Sizes, sizes: Sizes) -> Values:
    """The values, such that lengths which the trace needs to be equal are the same polynomial.

    Those of ``x[::2]`` and ``x[1::2]`` are not, and the compiler would take them to differ.
    """
    for guard in traced.guards:
        zero: object = guard.relation == "==" and polynomials.value_at(guard.terms, values)
        if type(zero) is not Size:
            continue
        if found := polynomials.solved(zero.terms):
            factors = {name: sizes.symbol(name) for name in sizes.present}
            values = Resizing(factors | {found[0]: sizes.size(found[1])})(values)
        else:
            sizes.pin(zero.terms)
    return values


class Family:
    def __init__(self, program: Program, traced: Sizes, symbols: Values) -> None:
        with Sizes(symbols, writes_code=True) as sizes:
            values = traced.completed({name: sizes.symbol(name) for name in symbols})
            for name, n in symbols.items():
                sizes.require(values[name] - _LONG)  # short axes have code of their own
                sizes.require(GROWTH * n - values[name])
            program = Resizing(_unified(values, traced, sizes))(program)
            for n in {n for node in program.nodes for x in node.results for n in x.shape}:
                sizes.require(n - 1)
            self._code = NativeProgram(program)
            self._numbers = formula(sizes, self._code.numbers)
        self._sizes, self.is_pinned = sizes, sizes.pinned is not None

    def member(self, symbols: Values) -> NativeProgram | None:
        if (numbers := self._numbers(*symbols.values())) is None:
            return None
        return self._code.at(numbers, functools.partial(self._resizing, symbols))

    def _resizing(self, symbols: Values) -> Resizing:
        return Resizing(self._sizes.completed(symbols))
