"""``plain_numpy`` itself, and its account of whatever routing could not reach."""

import functools
import traceback
import types
from collections.abc import Callable, Iterable
from typing import Any

from functrans._core.callables import Parameters, Result
from functrans._core.errors import ArgumentError, FuncTransError, UntracedWriteError
from functrans._core.source import is_library_file, is_plumbing, own_package, package_of
from functrans._routing.router import Router
from functrans._transforms.transformed import Transformed

_router_for = functools.cache(Router)


def _why_unreached(router: Router, frame: types.FrameType) -> str:
    code = frame.f_code
    if router.code.lacks_source(code):
        return (
            f"plain_numpy ran {code.co_qualname} as it is, because its source is missing or has "
            "been edited since it was loaded. Define it in a file or a notebook cell, and reload."
        )
    if router.code.is_routed(code):
        return (
            "plain_numpy cannot reach compiled code, or an array that existed before the call. "
            "Make or copy the array inside the function, or pass it as an argument."
        )
    if is_library_file(code.co_filename):
        return (
            "plain_numpy leaves installed packages alone. "
            f"To route this one too, pass packages=[{package_of(frame)!r}]."
        )
    return (
        f"{code.co_qualname} was called by library code or by Python itself, which plain_numpy "
        "cannot see into. Wrap it in plain_numpy too."
    )


def _run_plain_numpy(function: Any, args: Any, kwargs: Any, packages: frozenset[str]) -> Any:
    router = _router_for(packages)
    try:
        return router.callee(function)(*args, **kwargs)
    except (FuncTransError, ValueError, TypeError) as error:
        refusal = error if isinstance(error, FuncTransError) else error.__cause__
        frames = [f for f, _ in traceback.walk_tb(error.__traceback__) if not is_plumbing(f)]
        if isinstance(refusal, UntracedWriteError) and frames:
            problem, _, line = refusal.args
            refusal.args = problem, _why_unreached(router, frames[-1]), line
        raise


class _Routed(Transformed):
    def _around(self, key: Any, wrap: Callable[[Any], Any]) -> Transformed:
        return self  # it routes itself


def plain_numpy(
    f: Callable[Parameters, Result], *, packages: Iterable[Any] = ()
) -> Callable[Parameters, Result]:
    """``f``, able to be transformed though it was written against plain NumPy, SciPy and ``math``.

    It follows calls into the user's own code: whatever lies outside the standard library and the
    installed packages, plus the package of ``f`` and any in ``packages``, by name or as modules.
    """
    given = [packages] if isinstance(packages, str | types.ModuleType) else list(packages)
    if not all(isinstance(package, str | types.ModuleType) for package in given):
        raise ArgumentError(f"packages is {given!r}.", "Give modules, or their names.")
    names = {package if isinstance(package, str) else package.__name__ for package in given}
    if own := own_package(f):
        names.add(own)
    return _Routed(_run_plain_numpy, f, {"packages": frozenset(names)})
