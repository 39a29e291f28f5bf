"""Where 64 bits cannot give Python's exact answer for traced Python numbers, it is refused."""

import operator

import pytest

import functrans as ft


@pytest.mark.parametrize(
    ("function", "fine", "beyond"),
    [
        (operator.add, (1, 2), (2**62, 2**62)),
        (operator.mul, (3, 2), (2**32, 2**32)),
        (operator.lshift, (1, 2), (1, 64)),
        (operator.floordiv, (7, -1), (-(2**63), -1)),
        (operator.neg, (7,), (-(2**63),)),
        (operator.abs, (-7,), (-(2**63),)),
        (operator.eq, (2, 2.0), (2**53 + 1, 2.0**53)),
        (operator.pow, (4.0, 0.5), (-4.0, 0.5)),
    ],
)
def test_an_answer_that_numpy_would_get_wrong_is_refused(function, fine, beyond):
    graph = ft.make_fx(lambda *numbers: function(*numbers))(*fine)
    assert graph(*fine) == function(*fine)
    with pytest.raises(ft.UnsupportedError):
        graph(*beyond)


def test_a_comparison_stays_traced_and_adds_as_python_bools_do():
    graph = ft.make_fx(lambda x, y: ((x > 0) + (y > 0), (x > 0) & (y > 0), -(x > 0)))(1.0, 2.0)
    for x, y in [(1.0, 2.0), (1.0, -2.0), (-1.0, -2.0)]:
        got = tuple(number.item() for number in graph(x, y))
        assert repr(got) == repr(((x > 0) + (y > 0), (x > 0) & (y > 0), -(x > 0)))
