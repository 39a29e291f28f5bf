"""Gaussian elimination on matrices of expressions, with partial pivoting done by selects."""

import functools
import operator
from typing import NamedTuple

import numpy as np

from functrans._compile.native.expressions import BOOL, Expr, compare, number, select
from functrans._compile.native.pointwise import magnitude

Rows = list[list[Expr]]


class Elimination(NamedTuple):
    rows: Rows  # upper triangular, followed by the right-hand sides
    negated: Expr  # whether rows were swapped an odd number of times
    is_regular: Expr  # whether every pivot is far from what rounding could have made of zero

    def pivots(self) -> list[Expr]:
        return [row[i] for i, row in enumerate(self.rows)]

    def determinant(self) -> Expr:
        product = functools.reduce(operator.mul, self.pivots())
        return select(self.negated, -product, product)

    def solution(self) -> Rows:
        size = len(self.rows)
        solved: Rows = []
        for i in reversed(range(size)):
            row, sides = self.rows[i], self.rows[i][size:]
            for weight, known in zip(row[i + 1 : size], solved, strict=True):
                sides = [side - weight * x for side, x in zip(sides, known, strict=True)]
            solved.insert(0, [side / row[i] for side in sides])
        return solved


def eliminate(matrix: Rows, sides: Rows) -> Elimination:
    size, dtype = len(matrix), matrix[0][0].dtype
    rows = [[*left, *right] for left, right in zip(matrix, sides, strict=True)]
    negated, is_regular = number(False, BOOL), number(True, BOOL)
    tolerance = number(64 * size * np.finfo(dtype).eps, dtype)
    for k in range(size):
        for i in range(k + 1, size):
            swap = compare("gt", magnitude(rows[i][k]), magnitude(rows[k][k]))
            pairs = list(zip(rows[k][k:], rows[i][k:], strict=True))
            rows[k][k:] = [select(swap, lower, upper) for upper, lower in pairs]
            rows[i][k:] = [select(swap, upper, lower) for upper, lower in pairs]
            negated ^= swap
        # No multiplier exceeds one, so the entries above a pivot bound what was taken from it.
        column = functools.reduce(operator.add, (magnitude(row[k]) for row in rows[: k + 1]))
        is_regular &= compare("gt", magnitude(rows[k][k]), tolerance * column)
        for row in rows[k + 1 :]:
            factor = select(compare("eq", row[k], 0), row[k], row[k] / rows[k][k])
            row[k + 1 :] = [
                x - factor * y for x, y in zip(row[k + 1 :], rows[k][k + 1 :], strict=True)
            ]
    return Elimination(rows, negated, is_regular)
