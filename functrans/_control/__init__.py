"""``cond``, ``while_loop``, ``fori_loop``, ``scan`` and ``checkpoint``."""
