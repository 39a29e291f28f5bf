"""Makes one op of a branch or a loop, by tracing its body once for all values.

    for day in range(100_000):
        if level > 0:
            level -= rate

The loop yields one traced ``day``. Both arms of the branch run, and each is undone, which shows
that ``level`` is all that they change: it becomes the result of a ``cond``. The loop's body is
undone too, and traced again with ``level`` as an input, which makes that the carry of a ``loop``.

``bodies`` traces a body and takes back what it did. ``carries`` and ``merges`` make the op's
operands of what it changed. ``rewrite`` puts Python's own statements on these, by way of ``loops``
and ``branches``. ``lists``, ``tables`` and ``labels`` let a body use more than numbers and arrays.
"""

from functrans._core.lazy_imports import finish_imports
from functrans._staging import hooks, window_functions  # noqa: F401  # each registers itself

finish_imports(globals())
