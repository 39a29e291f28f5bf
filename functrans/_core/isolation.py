"""What keeps one call's state from another's, whatever an interrupt or a fork cuts short."""

import contextvars
import functools
import os
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def isolated(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Run each call in a copy of the context, so that no level or ``errstate`` can outlive it.

    A ``with`` block cannot promise that: a signal may land just as its ``__exit__`` begins.
    """

    @functools.wraps(function)
    def run(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return contextvars.copy_context().run(function, *args, **kwargs)

    return run


def process_lock() -> "threading.RLock":
    """A lock that is free in a forked child, where the thread that held it does not exist."""
    lock = threading.RLock()
    os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock
