"""Sizes and their guards as Python source, which is much quicker to run than to interpret."""

import operator
from collections.abc import Callable, Sequence
from typing import cast

from functrans._core import polynomials
from functrans._core.sizes import Size, Sizes


def formula(sizes: Sizes, numbers: Sequence[object]) -> Callable[..., Sequence[int] | None]:
    """From the symbols' values, in order, to those of some numbers, or to None if a guard fails."""
    names = {name: f"n{number}" for number, name in enumerate(sizes.present)}
    functions: dict[str, object] = {}

    def text(terms: polynomials.Polynomial) -> str:
        return polynomials.text(terms, names.__getitem__)

    lines = []
    for name, (function, arguments) in sizes.derived.items():
        functions[f"f{names[name]}"] = function
        given = [f"({text(x)})" for x in arguments]
        value = (
            " // ".join(given)
            if function is operator.floordiv
            else f"f{names[name]}({', '.join(given)})"
        )
        lines.append(f"{names[name]} = {value}")
    tests = " and ".join(guard.text(names.__getitem__) for guard in sizes.guards) or "True"
    results = "".join(f"{text(x.terms) if type(x) is Size else x}, " for x in numbers)
    source = _SOURCE.format(
        parameters=", ".join(map(names.__getitem__, sizes.symbols)),
        body="\n        ".join([*lines, f"return ({results}) if {tests} else None"]),
    )
    exec(compile(source, "<sizes>", "exec"), functions)
    return cast(Callable[..., Sequence[int] | None], functions["numbers"])


_SOURCE = """
def numbers({parameters}):
    try:
        {body}
    except ArithmeticError:  # as for a divisor of zero, which some guard rules out
        return None
"""
