"""Routes the special methods that Python and NumPy call by themselves, while there are overlays.

    class Event:
        def __lt__(self, other):
            return self.times[0] < other.times[0]

    event.times[0] = x              # now the memory of `times` holds NaN
    heapq.heappush(queue, event)    # and C calls `__lt__`, past every hook

No hook lies between C and such a method, so the method itself must change. From a transform's first
overlay to its end, the special methods of each class that routed code has met run their routed
code. That means the same in a thread that is outside any transform.
"""

import types
import weakref

from functrans._core.host import process_lock
from functrans._core.source import as_written
from functrans._routing.following import has_python_methods, may_be_followed, module_name
from functrans._routing.recompiled import routed_code
from functrans._state.names import IMPLICIT_METHODS
from functrans._state.places import SET_ASIDE

_lock = process_lock()
_classes: weakref.WeakSet[type] = weakref.WeakSet()
_methods: weakref.WeakSet[types.FunctionType] = weakref.WeakSet()
_claims: weakref.WeakSet[object] = weakref.WeakSet()


def meet(cls: type) -> None:
    """Hear of a class whose instances may come to hold an array with an overlay."""
    if cls in _classes or not has_python_methods(cls):
        return
    members = (item for base in cls.__mro__ for item in vars(base).items())
    found = [
        method
        for name, method in members
        if name in IMPLICIT_METHODS
        and type(method) is types.FunctionType
        and may_be_followed(module_name(method))
    ]
    with _lock:
        _methods.update(found)
        if _claims:
            _swap(found)
        _classes.add(cls)


def _swap(methods: list[types.FunctionType]) -> None:
    for method in methods:
        if (code := routed_code(method)) is not None and code is not method.__code__:
            SET_ASIDE[method] = method.__code__
            method.__code__ = code


def claim(holder: object) -> None:
    """Have the methods run routed until ``release(holder)``."""
    with _lock:
        _claims.add(holder)
        _swap(list(_methods))


def release(holder: object) -> None:
    with _lock:
        _claims.discard(holder)
        for method, code in () if _claims else list(SET_ASIDE.items()):
            if as_written(method.__code__) is not method.__code__:  # or it was reloaded meanwhile
                method.__code__ = code
            del SET_ASIDE[method]
