"""SciPy's names. Outside a transform they are SciPy's functions. Each module loads on first use."""

from types import ModuleType
from typing import TYPE_CHECKING

from functrans._core import support

if TYPE_CHECKING:
    from functrans.scipy import linalg, special, stats

__all__ = ["linalg", "special", "stats"]


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return support.FOR_FUNCTIONS[f"scipy.{name}"]()
