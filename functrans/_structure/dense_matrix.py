"""What a traced sparse matrix of SciPy's older kind gives in place of an ``np.matrix``.

That class changes the meaning of ``*`` and of indexing, so this one can only be made into an array.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NoReturn

import numpy as np

from functrans._array.array import Array
from functrans._array.constants import map_nested
from functrans._array.foreign import Role
from functrans._array.operands import ArrayLike, as_array
from functrans._array.registry import call, implements
from functrans._core.errors import UnsupportedError
from functrans._core.spec import NDArray


def _refuse(*_: object, **__: object) -> NoReturn:
    raise UnsupportedError(
        "an np.matrix, which a scipy.sparse matrix gives, cannot hold traced values.",
        "Call np.asarray on it first, or use toarray() or a sparse array such as csr_array.",
    )


class DenseMatrix(ArrayLike):
    _role: ClassVar[Role] = Role.MATRIX
    __array_ufunc__ = __array_function__ = __array__ = __getitem__ = _as_operand = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = __pow__ = _refuse
    __truediv__ = __rtruediv__ = __matmul__ = __rmatmul__ = _refuse

    def __init__(self, values: NDArray) -> None:
        self.A, self.A1, self.shape, self.dtype = values, values.ravel(), values.shape, values.dtype

    @property
    def base(self) -> Array:  # type: ignore[override]
        return as_array(self.A)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(np.matrix, name):
            raise AttributeError(name)
        _refuse()


@implements(Role.MATRIX)
def _call(
    function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> object:
    if function not in (np.array, np.asarray, np.ravel):
        _refuse()
    return call(function, map_nested(lambda x: x.A if type(x) is DenseMatrix else x, args), kwargs)
