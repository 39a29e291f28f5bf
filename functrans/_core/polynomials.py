"""Polynomials with whole coefficients, in a form in which equal ones are equal tuples.

``3 * n * m - 1`` is ``(((), -1), (("m", "n"), 3))``: each term is its factors, and their multiple.
"""

import collections
import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

Term: TypeAlias = tuple[tuple[str, ...], int]
Polynomial: TypeAlias = tuple[Term, ...]


def collected(terms: Iterable[Term]) -> Polynomial:
    totals: dict[tuple[str, ...], int] = collections.defaultdict(int)
    for factors, multiple in terms:
        totals[tuple(sorted(factors))] += multiple
    return tuple(sorted(term for term in totals.items() if term[1]))


def constant(number: int) -> Polynomial:
    return (((), number),) if number else ()


def variable(name: str) -> Polynomial:
    return (((name,), 1),)


def plus(a: Polynomial, b: Polynomial, times: int = 1) -> Polynomial:
    return collected([*a, *((factors, times * multiple) for factors, multiple in b)])


def product(a: Polynomial, b: Polynomial) -> Polynomial:
    return collected((f + g, m * n) for (f, m), (g, n) in itertools.product(a, b))


def as_number(a: Polynomial) -> int | None:
    return None if a and a[-1][0] else sum(multiple for _, multiple in a)


def divided(a: Polynomial, b: Polynomial) -> tuple[Polynomial, Polynomial]:
    """A quotient and a rest. The rest has the terms that the highest of ``b`` does not divide."""
    lead, unit = max(b, key=_degree)
    quotient: Polynomial = ()
    rest: Polynomial = ()
    while a:
        factors, multiple = term = max(a, key=_degree)
        others = collections.Counter(factors)
        others.subtract(lead)
        if multiple % unit or min(others.values(), default=0) < 0:
            a, rest = plus(a, (term,), -1), plus(rest, (term,))
        else:
            part = ((tuple(others.elements()), multiple // unit),)
            a, quotient = plus(a, product(part, b), -1), plus(quotient, part)
    return quotient, rest


def _degree(term: Term) -> tuple[int, tuple[str, ...]]:
    return len(term[0]), term[0]


def value_at(a: Polynomial, values: Mapping[str, int]) -> int:
    return sum(multiple * math.prod([values[x] for x in factors]) for factors, multiple in a)


def cancelled(*some: Polynomial) -> list[Polynomial]:
    """Each divided by the greatest number that divides them all."""
    common = math.gcd(*(multiple for a in some for _, multiple in a))
    return [tuple((factors, multiple // common) for factors, multiple in a) for a in some]


def solved(a: Polynomial) -> tuple[str, Polynomial] | None:
    """A factor, and what it must be for the polynomial to be zero, if that needs no division."""
    [a] = cancelled(a)
    counts = collections.Counter(x for factors, _ in a for x in factors)
    for factors, multiple in a:
        if len(factors) == abs(multiple) == counts[factors[0] if factors else ""] == 1:
            return factors[0], plus(variable(factors[0]), a, -multiple)
    return None


def least(a: Polynomial, lows: Mapping[str, int]) -> int | None:
    """Its value at the lows, if it plainly cannot fall as any factor rises from there."""
    terms: list[Term] = []
    for factors, multiple in a:
        if not all(x in lows for x in factors):
            return None
        moved = constant(multiple)
        for x in factors:
            moved = product(moved, plus(variable(x), constant(lows[x])))
        terms += moved
    if any(factors and multiple < 0 for factors, multiple in collected(terms)):
        return None
    return value_at(a, lows)


def text(a: Polynomial, name_of: Callable[[str], str] = str) -> str:
    """As Python would read it, given that each name is one word or in brackets."""
    words = []
    for factors, multiple in sorted(a, key=lambda term: (term[1] < 0, -len(term[0]))):
        shown = [str(abs(multiple))] * (abs(multiple) != 1 or not factors)
        words += ["-" if multiple < 0 else "+", " * ".join([*shown, *map(name_of, factors)])]
    return " ".join(words).removeprefix("+ ") or "0"
