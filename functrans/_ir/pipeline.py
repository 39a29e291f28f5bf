"""Runs a list of passes, each on what the last one gave. A pass is known by its function's name.

``FUNCTRANS_PRINT_AFTER=lower,fuse_loops`` prints the program to standard error after those passes,
and ``FUNCTRANS_PRINT_AFTER=all`` after every one.
"""

import os
import sys
from collections.abc import Callable, Iterable

from functrans._ir.printing import text_of
from functrans._ir.program import Program


def run_passes(passes: Iterable[Callable[..., object]], program: object) -> object:
    wanted = os.environ.get("FUNCTRANS_PRINT_AFTER", "").split(",")
    for run in passes:
        program = run(program)
        if run.__name__ in wanted or wanted == ["all"]:
            text = text_of(program) if isinstance(program, Program) else program
            print(f"# after {run.__name__}\n{text}\n", file=sys.stderr)
    return program
