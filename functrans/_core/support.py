"""Lets a low room ask for our support of another library, which lies above it and loads late.

SciPy and JAX are slow to import, so what knows them loads only once the user's code needs it. The
rooms that notice that need may not import upwards. So they ask here by the library's name, and
``functrans/_parts.py`` has said beforehand what to load. That code then registers itself.
"""

import sys
from collections.abc import Callable
from types import ModuleType

Loader = Callable[[], ModuleType]

FOR_FUNCTIONS: dict[str, Loader] = {}  # by the module whose functions it traces
FOR_ARRAYS: dict[str, Loader] = {}  # by the package whose arrays it takes
TOOLBOXES: dict[str, Loader] = {}  # by the module of SciPy's that it covers


def load_for_imported_modules() -> None:
    for module, load in FOR_FUNCTIONS.items():
        if module in sys.modules:
            load()
