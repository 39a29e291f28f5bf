"""Each public callable of SciPy's modules takes a traced value, or refuses it by name."""

import importlib
import inspect

import numpy as np
import pytest

import functrans as ft
from functrans._array.registry import is_implemented
from functrans._core.support import TOOLBOXES
from functrans._routing.table import COVERED

MODULES = """integrate optimize optimize.elementwise interpolate sparse sparse.linalg signal ndimage
spatial spatial.distance spatial.transform linalg special stats"""
pytestmark = pytest.mark.filterwarnings("ignore")
for load in TOOLBOXES.values():
    load()


def uncovered(name):
    module = importlib.import_module(f"scipy.{name}")
    for public in getattr(module, "__all__", dir(module)):
        x = getattr(module, public)
        is_error = inspect.isclass(x) and issubclass(x, BaseException)
        is_scipys = str(getattr(x, "__module__", "scipy")).startswith("scipy")
        if (
            callable(x)
            and is_scipys
            and not is_error
            and public[0] != "_"
            and x not in COVERED
            and not is_implemented(x)
        ):
            yield public, x


def count_of_arguments(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return getattr(function, "nin", 1)
    positional = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
    needed = sum(x.kind in positional and x.default is x.empty for x in parameters)
    return needed or int(any(x.kind in (*positional, x.VAR_POSITIONAL) for x in parameters))


def fault_of(name, function):
    """One that is plain NumPy inside may work, and must then be right."""
    count, point = count_of_arguments(function), np.array([0.3, 0.5, 0.8])

    def call(x):
        return function(*[x] * count)

    if not count:
        return None
    try:
        _, slope = ft.jvp(lambda x: (np.sum(floats(call(x))),), (point,), (np.ones(3),))
    except ft.UnsupportedError as error:
        return None if name in str(error) or "scipy." in str(error) else f"not by name: {error}"
    except Exception as error:
        try:
            call(point)
        except type(error):  # they are no arguments for it, traced or not
            return None
        return repr(error)
    expected = (np.sum(floats(call(point + 1e-6))) - np.sum(floats(call(point - 1e-6)))) / 2e-6
    return (
        None
        if np.allclose(slope, expected, 1e-4, 1e-6, equal_nan=True)
        else f"{slope} for {expected}"
    )


def floats(tree):
    arrays = [
        x
        for x in ft.tree.leaves(tree)
        if isinstance(x, np.ndarray | float) and np.result_type(x).kind == "f"
    ]
    return np.concatenate([[0.0], *map(np.ravel, arrays)])


@pytest.mark.parametrize("module", MODULES.split())
def test_what_is_not_covered_is_refused_by_name(module):
    faults = {name: fault_of(name, function) for name, function in uncovered(module)}
    assert {name: fault for name, fault in faults.items() if fault} == {}


@pytest.mark.parametrize("name", ["fmin", "bracket", "differential_evolution", "approx_fprime"])
def test_a_callback_that_closes_over_a_traced_value_is_refused_too(name):
    function = getattr(importlib.import_module("scipy.optimize"), name)
    with pytest.raises(ft.UnsupportedError, match=f"scipy.optimize.{name}"):
        ft.grad(lambda a: function(lambda x: (x - a) ** 2, [(0, 1)]))(1.0)
