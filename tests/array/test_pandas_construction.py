"""A Series or a data frame that a transformed function makes of traced values."""

from collections import OrderedDict, namedtuple

import numpy as np
import pandas as pd
import pytest

import functrans as ft

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # so that nothing falls back

POINTS = np.array([[0.5, -1.2, 2.0], [1.5, 0.3, -0.7]])
KNOWN = pd.Series([4.0, 5.0, 6.0], ["c", "a", "d"], name="known")
Row = namedtuple("Row", "left right")


def filled(x):
    out = np.zeros(3)
    out[1:] = x[:2]
    return out


def written_afterwards(x):
    values = x * 2
    made = pd.Series(values, copy=True)
    values[0] = 0.0
    return made


MAKERS = {
    "array": lambda x: pd.Series(data=x**2, index=list("abc"), name="power"),
    "scalar": lambda x: pd.Series(x[0], range(2)),
    "list": lambda x: pd.Series([x[0], 2, None, x[2]]),
    "dict of scalars": lambda x: pd.Series({"a": x[1], "b": 3.0}, ["b", "z", "a"]),
    "reindexed": lambda x: pd.Series(KNOWN * x, ["a", "b"]),
    "complex": lambda x: pd.Series(x, None, complex).abs(),
    "matrix": lambda x: pd.DataFrame(np.outer(x, x[:2]), columns=["p", "q"]),
    "aligned": lambda x: pd.DataFrame({"p": pd.Series(x, list("abc")), "q": KNOWN, "r": x[0]}),
    "ordered dict": lambda x: pd.DataFrame(OrderedDict(p=x, q=[1.0, 2.0, 3.0])),
    "records": lambda x: pd.DataFrame([{"p": x[0], "q": 1.0}, {"q": x[1]}]),
    "named tuples": lambda x: pd.DataFrame([Row(x[0], 1.0), Row(x[1], x[2])]),
    "filled array": lambda x: pd.DataFrame({"p": filled(x)}),
    "written afterwards": written_afterwards,
    "concat": lambda x: pd.concat([KNOWN * x, KNOWN]),
    "concat of columns": lambda x: pd.concat({"p": pd.Series(x, list("abc")), "q": KNOWN}, axis=1),
}
every_maker = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


@every_maker
def test_labels_and_values_are_those_of_pandas(make):
    compiled = ft.jit(make)
    for x in POINTS:
        actual, expected = compiled(x), make(x)
        assert type(actual) is type(expected)
        pd.testing.assert_frame_equal(pd.DataFrame(actual), pd.DataFrame(expected))


@every_maker
def test_batched_gradients_match_differences(make):
    def total(x):
        values = make(x).fillna(0.0).to_numpy().ravel()
        return np.sin(values) @ np.arange(1.0, values.size + 1)

    expected = [[(total(x + h) - total(x - h)) / 2e-6 for h in 1e-6 * np.eye(3)] for x in POINTS]
    np.testing.assert_allclose(ft.vmap(ft.grad(total))(POINTS), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda x: pd.Series([1.0, 2.0, 3.0], index=x), "as labels"),
        (lambda x: pd.Series(x, copy=False), "copy=False"),
        (lambda x: pd.Series(x, dtype=int), "converting to int"),
        (lambda x: pd.DataFrame({"p": x, "q": [1, 2, 3]}), "different dtypes"),
        (lambda x: pd.DataFrame({"p": x, "q": list("abc")}), "cannot be traced"),
        (lambda x: pd.DataFrame({"p": x, "q": np.ma.masked_less([1.0, 2, 3], 2)}), "masked"),
    ],
)
def test_what_a_traced_object_cannot_imitate_is_refused(make, reason):
    with pytest.raises(ft.UnsupportedError, match=reason):
        ft.grad(lambda x: make(x).to_numpy().sum())(POINTS[0])
