"""What every transform returns: a function that still looks, binds and pickles like the user's."""

import contextvars
import functools
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

from functrans._core import pytree
from functrans._core.errors import ArgumentError
from functrans._transforms.devices import call_with_devices, involves_devices, keep_variables


def require_function(function: object) -> None:
    if not callable(function):
        raise ArgumentError(
            f"a transform needs a function, but was given a {type(function).__name__}.",
            "Pass the function itself, as in grad(f)(x), not the result of calling it.",
        )


class Transformed:
    """Calls ``run(function, args, kwargs, **options)``."""

    __wrapped__: Callable[..., Any]
    _owner: type | None = None  # the class of which this is a method

    def __init__(self, run: Callable[..., Any], function: Any, options: dict[str, Any]) -> None:
        require_function(function)
        functools.update_wrapper(self, function, updated=())
        self._run, self._options = run, options

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function = self.__wrapped__
        if self._owner is not None and args and self._skips(args[0], self._owner):
            function, args = types.MethodType(function, args[0]), args[1:]
        # As `entry_point` does, but with fewer frames, since transforms may nest deeply.
        context, options = contextvars.copy_context(), self._options
        if involves_devices(args, kwargs):

            def run(*args: object, **kwargs: object) -> Any:
                return self._run(function, args, kwargs, **options)

            out = context.run(call_with_devices, run, args, kwargs)
        else:
            out = context.run(self._run, function, args, kwargs, **options)
        keep_variables(context)
        return out

    def _skips(self, first: object, owner: type) -> bool:
        """A method's ``self`` is argument 0, unless that is the default and it is no pytree."""
        takes_first = 0 in (self._options.get("argnums"), self._options.get("in_dims"))
        return takes_first and isinstance(first, owner) and pytree.flatten(first)[1].is_leaf()

    def __set_name__(self, owner: type, name: str) -> None:
        layer: Any = self
        while layer is not None:  # Python tells only the outermost decorator
            if isinstance(layer, Transformed):
                layer._owner = owner
            layer = getattr(layer, "__wrapped__", None)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        try:  # as a decorator, we have taken the name by which the function would be pickled
            if operator.attrgetter(self.__qualname__)(sys.modules[self.__module__]) is self:  # type: ignore[attr-defined]
                return self.__qualname__
        except (AttributeError, KeyError):
            pass
        return type(self), (self._run, self.__wrapped__, self._options)

    def __repr__(self) -> str:
        return f"{self._run.__name__.removeprefix('_run_')}({self.__wrapped__!r})"
