"""Permutations and choices without replacement, by the steps that NumPy takes."""

import functools
import math
from collections.abc import Callable, Mapping

import numpy as np

from functrans._array.layout import dense
from functrans._compile.native.expressions import BOOL, INDEX, Expr, compare, number, select
from functrans._compile.native.tight.code import Place, as_expression, as_operand
from functrans._compile.native.tight.methods import span
from functrans._compile.native.tight.sources import Source
from functrans._core.spec import DType, Shape
from functrans._ops.draws import Sampler

Shuffle = Callable[[Source, Place], None]

# `Generator.choice` has another method for a large share of a large population.
_LARGE_POPULATION, _LARGE_SHARE = 10_000, 50
_MOST_CHOSEN = 1024  # each is compared with all that came before it
_DRAW = 10  # what one costs, in additions


def _flat(place: Place) -> Place:
    return place._replace(layout=dense((place.layout.size,)))


def _by_mask(source: Source, last: Expr) -> Expr:
    return source.numpy("interval", last, dtype=INDEX)


def _by_product(source: Source, last: Expr) -> Expr:
    return source.integer(number(0, INDEX), last + number(1, INDEX))


def _mix(source: Source, items: Place, up_to: Callable[[Source, Expr], Expr]) -> None:
    """Fisher and Yates's shuffle, from the end."""
    code, count = source.code, items.layout.size
    with span(code, 1, count) as step:
        i = code.subtract(count, step)
        j = as_operand(up_to(source, as_expression(i)))
        own, other = code.load(items, (i,)), code.load(items, (j,))
        code.store(own, items, (j,))
        code.store(other, items, (i,))
    code.spend(_DRAW * count)


def _start_of_permutation(population: int, source: Source, drawn: Place) -> None:
    code, drawn = source.code, _flat(drawn)
    whole = drawn if drawn.layout.size == population else code.room((population,), INDEX)
    with code.count(population) as i:
        code.store(as_expression(i), whole, (i,))
    _mix(source, whole, _by_mask)
    if whole is not drawn:
        with code.count(drawn.layout.size) as i:
            code.store(code.load(whole, (i,)), drawn, (i,))


def _floyds_choice(population: int, source: Source, drawn: Place) -> None:
    """Each step draws from one more item than the last. After a repeat, it takes that new item."""
    code, drawn = source.code, _flat(drawn)
    count, is_repeat = drawn.layout.size, code.room((), BOOL)
    with code.count(count) as i:
        newest = as_expression(code.add(i, population - count))
        item = _by_product(source, newest)
        code.store(number(False, BOOL), is_repeat)
        with span(code, 0, i) as j:
            code.store(
                code.load(is_repeat) | compare("eq", code.load(drawn, (j,)), item), is_repeat
            )
        code.store(select(code.load(is_repeat), newest, item), drawn, (i,))
    _mix(source, drawn, _by_product)


def shuffle_for(
    sampler: Sampler, given: Mapping[str, object], shape: Shape, dtype: DType
) -> Shuffle | None:
    """For ``permutation(n)``, or ``choice(n, replace=False)`` with equal chances."""
    population, count = given.get("x", given.get("a")), math.prod(shape)
    if not isinstance(population, int | np.integer) or dtype != INDEX or not count:
        return None
    if sampler.name == "choice" and (given["replace"] or given["p"] is not None):
        return None
    if sampler.name == "permutation" or sampler.engine.is_legacy:
        return functools.partial(_start_of_permutation, int(population))
    is_large_share = population > _LARGE_POPULATION and count > population // _LARGE_SHARE
    if is_large_share or count > _MOST_CHOSEN or not given["shuffle"]:
        return None
    return functools.partial(_floyds_choice, int(population))
