"""``jit``: its cache and guards, and the backends that run what it captured."""
