"""Locks that survive a fork."""

import os
import threading


def process_lock() -> "threading.RLock":
    """A lock that is free in a forked child, where the thread that held it does not exist."""
    lock = threading.RLock()
    os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]
    return lock
