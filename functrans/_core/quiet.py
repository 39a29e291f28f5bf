"""Running NumPy for our own information, without its warnings reaching the user."""

import contextlib
import threading
import warnings
from collections.abc import Iterator

import numpy as np

# `catch_warnings` swaps global state, which two threads could put back in the wrong order.
_lock = threading.RLock()


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    with _lock, np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield
