"""All that knows about Python state: what a function reads, writes and does.

``places`` names the things that can be written. The ``journal`` hears of each write from routed
code, so that a call can be undone or repeated. ``reachable`` finds what a function can read, and
``guards`` tells whether that has changed. ``effects`` and ``outside`` cover the rest.
"""
