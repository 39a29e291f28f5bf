"""What traced Series, data frames and masked arrays share: Python's and NumPy's protocols."""

import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NoReturn

import numpy as np

from functrans._array.callers import pandas_priority, ufunc_protocol
from functrans._array.constants import IN_PLACE, run_on_foreign
from functrans._array.foreign import Role
from functrans._array.operands import ArrayLike
from functrans._core.errors import UnsupportedError, UntracedWriteError
from functrans._core.spec import NDArray, Shape

Function = Callable[..., Any]
Arguments = Sequence[Any]
Keywords = Mapping[str, Any]
Numbers = Any  # an Array or an ndarray: NumPy's stubs know nothing of the first

COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
_UNARY = (operator.neg, operator.pos, operator.abs, operator.invert)
OPERATORS = frozenset({*IN_PLACE.values(), *COMPARISONS, *_UNARY}) - {operator.matmul}

# Given anything but an ndarray, these call its method of the same name.
DELEGATING = frozenset(
    {
        *(np.sum, np.prod, np.mean, np.var, np.std, np.min, np.max, np.amin, np.amax, np.any),
        *(np.all, np.cumsum, np.cumprod, np.round, np.around, np.clip, np.transpose, np.squeeze),
        *(np.take, np.repeat, np.argmin, np.argmax, np.argsort, np.searchsorted),
        *(np.shape, np.ndim, np.size),
    }
)


def is_pointwise(function: Function) -> bool:
    return function in OPERATORS or (isinstance(function, np.ufunc) and not function.signature)


def delegate(function: Function, args: Arguments, kwargs: Keywords) -> Any:
    """Run NumPy's own code for a function in ``DELEGATING``, which knows what to pass on."""
    return function.__wrapped__(*args, **kwargs)  # type: ignore[attr-defined]


class Container(ArrayLike):
    """An Array, ``base``, and something beside it that changes what operations mean."""

    _role: ClassVar[Role]
    _imitated: ClassVar[type]
    _way_out: ClassVar[str]

    __array_priority__ = 2000.0
    __pandas_priority__ = pandas_priority(lambda self: True)
    __hash__ = None  # type: ignore[assignment]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # The user's isinstance must take the branch that it takes untraced. The library's own
        # must not, or it would reach for internals that are not here.
        asker = sys._getframe(1).f_globals.get("__name__", "")
        is_library = f"{asker}.".startswith((f"{self._role.value}.", "functrans."))
        return type(self) if is_library else self._imitated

    @property
    def shape(self) -> Shape:
        return self.base.shape

    @property
    def ndim(self) -> int:
        return self.base.ndim

    @property
    def size(self) -> int:
        return self.base.size

    def __len__(self) -> int:
        return len(self.base)

    def __array__(self, dtype: object = None, copy: bool | None = None) -> NDArray:
        raise UntracedWriteError(
            f"a traced {self._imitated.__name__} was put into a plain array, which cannot hold it.",
            self._way_out,
        )

    @ufunc_protocol
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return run_on_foreign(function, args, kwargs)

    def __array_function__(
        self, function: Function, types: object, args: Arguments, kwargs: Keywords
    ) -> Any:
        return run_on_foreign(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "_typ":  # by which pandas recognises its own
            self._refuse("this function of pandas")
        if name.startswith("_") or not hasattr(self._imitated, name):
            raise AttributeError(f"'{self._imitated.__name__}' object has no attribute '{name}'")
        self._refuse(f"`{name}`")

    @classmethod
    def _refuse(cls, what: str) -> NoReturn:
        raise UnsupportedError(
            f"{what} is not supported on a traced {cls._imitated.__name__}.", cls._way_out
        )

    @classmethod
    def _refuse_options(cls, method: str, options: Keywords) -> None:
        """NumPy passes ``out=None`` and the like to every method that it delegates to."""
        for name, value in options.items():
            if value is not None and value is not False:
                cls._refuse(f"`{method}` with `{name}`")


def _forward(function: Function) -> Function:
    return lambda *operands: run_on_foreign(function, operands, {})


def _reflected(function: Function) -> Function:
    return lambda self, other: run_on_foreign(function, (other, self), {})


for _function in (*IN_PLACE, *IN_PLACE.values(), *COMPARISONS, *_UNARY, divmod):
    setattr(Container, f"__{_function.__name__.strip('_')}__", _forward(_function))
for _function in (*IN_PLACE.values(), divmod):
    setattr(Container, f"__r{_function.__name__.strip('_')}__", _reflected(_function))
