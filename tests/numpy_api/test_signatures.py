"""Each implementation takes the parameters of the function that it stands for."""

import inspect

import numpy as np
import pytest
import scipy.linalg

import functrans.scipy
from functrans._array.registry import IMPLEMENTATIONS

for _module in functrans.scipy.__all__:
    getattr(functrans.scipy, _module)

# Parameters that came, went or changed their defaults within the supported versions.
UNSETTLED = {
    "argsort": {"descending"},
    "sort": {"descending"},
    "as_strided": {"check_bounds"},
    "qr": {"lwork"},
    "sqrtm": {"disp", "blocksize"},
}


def parameters(function, ignored):
    """Names and how they are passed, with defaults that are plain values."""
    found = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name in ignored:
            continue
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        is_nameless = is_variadic or parameter.kind is parameter.POSITIONAL_ONLY
        default = parameter.default
        found.append((parameter.kind.name, None if is_nameless else parameter.name, repr(default)))
    return found


def has_signature(function):
    """Ufuncs share one set of keywords, and operators and methods one calling convention."""
    if isinstance(function, np.ufunc | str) or hasattr(function, "__self__"):
        return False
    if not hasattr(function, "__name__"):  # a distribution, which takes its parameters as *args
        return False
    if not getattr(function, "__module__", "").startswith(("numpy", "scipy")):
        return False
    try:
        inspect.signature(function)
    except (TypeError, ValueError):  # older NumPy has none for functions written in C
        return False
    return True


FUNCTIONS = {f"{f.__module__}.{f.__name__}": f for f in IMPLEMENTATIONS if has_signature(f)}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_signature_is_numpys(name):
    function = FUNCTIONS[name]
    if function is scipy.linalg.eigvals:
        pytest.skip("it binds its arguments by SciPy's own signature")
    ignored = UNSETTLED.get(function.__name__, ())
    ours, numpys = parameters(IMPLEMENTATIONS[function], ignored), parameters(function, ignored)
    if function is np.where:  # it reports defaults of None, yet treats None as a value to choose
        numpys[1:] = [(kind, name, repr(np._NoValue)) for kind, name, _ in numpys[1:]]
    assert ours == numpys
