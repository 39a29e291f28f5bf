"""Routing where no transform does it, and the way to do without."""

import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import cast

from functrans._core.callables import Parameters, Result
from functrans._core.errors import ArgumentError
from functrans._routing.router import AsIs
from functrans._transforms.settling import routed
from functrans._transforms.transformed import Transformed, require_function


def _run_plain_numpy(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    packages: frozenset[str],
) -> object:
    return routed(function, packages)(*args, **kwargs)


def plain_numpy(
    f: Callable[Parameters, Result], *, packages: Iterable[str | types.ModuleType] = ()
) -> Callable[Parameters, Result]:
    """``f``, routed whoever calls it, as a transform routes the function that it is given.

    It is for a callback that SciPy or compiled code calls. ``packages``, by name or as modules, are
    followed too, though they are otherwise called as they are, as the standard library's are.
    """
    given = [packages] if isinstance(packages, str | types.ModuleType) else list(packages)
    if not all(isinstance(package, str | types.ModuleType) for package in given):
        raise ArgumentError(f"packages is {given!r}.", "Give modules, or their names.")
    names = {package if isinstance(package, str) else package.__name__ for package in given}
    return Transformed(_run_plain_numpy, f, {"packages": frozenset(names)})


def as_is(f: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """``f``, which transforms call as it was written, without routing it or what it calls.

    Traced values still pass through it, by NumPy's own protocols.
    """
    require_function(f)
    return cast(Callable[Parameters, Result], AsIs(f))
