"""What every transform returns: a function that still looks, binds and pickles like the user's."""

import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

from functrans._core import pytree
from functrans._core.errors import ArgumentError


class Transformed:
    """Calls ``run(function, args, kwargs, **options)``."""

    __wrapped__: Callable[..., Any]

    def __init__(self, run: Callable[..., Any], function: Any, options: dict[str, Any]) -> None:
        if not callable(function):
            raise ArgumentError(
                f"a transform needs a function, but was given a {type(function).__name__}.",
                "Pass the function itself, as in grad(f)(x), not the result of calling it.",
            )
        functools.update_wrapper(self, function, updated=())
        self._run, self._options = run, options

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._run(self.__wrapped__, args, kwargs, **self._options)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        # `self` counts as argument 0, unless that is the default and `self` holds no leaves.
        takes_first = 0 in (self._options.get("argnums"), self._options.get("in_dims"))
        if takes_first and pytree.flatten(instance)[1].is_leaf():
            return Transformed(self._run, self.__wrapped__.__get__(instance, owner), self._options)
        return types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        try:  # as a decorator, we have taken the name by which the function would be pickled
            if operator.attrgetter(self.__qualname__)(sys.modules[self.__module__]) is self:  # type: ignore[attr-defined]
                return self.__qualname__
        except (AttributeError, KeyError):
            pass
        return type(self), (self._run, self.__wrapped__, self._options)

    def __repr__(self) -> str:
        return f"{self._run.__name__.removeprefix('_run_')}({self.__wrapped__!r})"
