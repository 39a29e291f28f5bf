"""What ``functrans.scipy.stats`` offers in place of one of SciPy's distribution objects."""

import functools
from typing import Any

from functrans._array.constants import adopt
from functrans._array.operands import has_array, is_constant
from functrans._array.registry import IMPLEMENTATIONS, call
from functrans._core.errors import UnsupportedError
from functrans.scipy._frozen import accepting_arrays, untraced


class Family:
    """Passes everything on to SciPy's object, unless an argument holds an Array."""

    def __init__(self, name: str, original: Any) -> None:
        self._name, self.__wrapped__, self.__doc__ = name, original, original.__doc__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if has_array((args, kwargs)):
            if self.__wrapped__ in IMPLEMENTATIONS:
                return call(self.__wrapped__, args, kwargs)
            self._refuse_traced(self._name, args, kwargs)
            args, kwargs = untraced((args, kwargs))
        return accepting_arrays(self.__wrapped__(*args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(f"scipy.stats.{self._name} has no attribute {name!r}")
        attribute = getattr(self.__wrapped__, name)
        if not callable(attribute):
            return attribute

        @functools.wraps(attribute, updated=())
        def method(*args: Any, **kwargs: Any) -> Any:
            if not has_array((args, kwargs)):
                return adopt(attribute(*args, **kwargs), (args, kwargs))
            if attribute not in IMPLEMENTATIONS:
                self._refuse_traced(f"{self._name}.{name}", args, kwargs)
            return call(attribute, args, kwargs)

        return vars(self).setdefault(name, method)

    def __reduce__(self) -> tuple[Any, ...]:
        return Family, (self._name, self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    @staticmethod
    def _refuse_traced(name: str, args: Any, kwargs: Any) -> None:
        """SciPy's families share their methods, so the registry could not say which was meant."""
        if not is_constant((args, kwargs)):
            raise UnsupportedError(
                f"scipy.stats.{name} is not supported on traced arrays.",
                "Write its formula with NumPy and scipy.special, or call it outside the transform.",
            )
