"""Which Python code is followed into, and which is called as it is.

The user's own code is always followed. NumPy, SciPy, pandas and the standard library are not, since
we know what they do. Any other package is followed once it is handed something traced, and from
then until the outermost transform returns. Till then it runs at its own speed.
"""

import contextlib
import functools
import types
from collections.abc import Callable, Iterable

from functrans._array.registry import IMPLEMENTATIONS, ROUTED
from functrans._core.source import is_known_library, is_library_file, module_of
from functrans._state.journal import current_journal
from functrans._state.objects import may_hold_traced
from functrans._state.places import class_attribute

CONTEXT_MANAGER = contextlib.contextmanager(lambda: iter(())).__code__
SINGLE_DISPATCH = functools.singledispatch(abs).__code__  # type: ignore[attr-defined]

# The parts of known libraries that are plain Python over what we route, and nothing else.
_PLAIN_PACKAGES = ("numpy.polynomial",)
_PLAIN_MODULES = frozenset({"collections"})
_PLAIN_FUNCTIONS = frozenset(
    {("dataclasses", "replace"), ("dataclasses", "_replace"), ("statistics", "fmean")}
)
_STAGED_SOLVERS = "functrans._toolboxes.staged."  # whose loops are staged, as a user's are
_FRUITLESS_SEARCHES = 200  # after which following a package is cheaper than searching again
_HEAP_TYPE = 1 << 9  # a class without this flag is written in C, whatever module it claims


def _is_within(module: str, packages: Iterable[str]) -> bool:
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def module_name(function: types.FunctionType) -> str:
    return str(function.__globals__.get("__name__"))


def is_always_followed(function: types.FunctionType) -> bool:
    module = module_name(function)
    if module.startswith(_STAGED_SOLVERS):
        return True
    if not is_library_file(function.__code__.co_filename):
        # Libraries generate code too, which has no file.
        return not is_known_library(module)
    if module in _PLAIN_MODULES or (module, function.__name__) in _PLAIN_FUNCTIONS:
        return True
    journal = current_journal.get()
    return journal is not None and bool(journal.packages) and _is_within(module, journal.packages)


def may_be_followed(module: str) -> bool:
    return not is_known_library(module) or _is_within(module, _PLAIN_PACKAGES)


def starts_to_be_followed(function: types.FunctionType, given: Iterable[object]) -> bool:
    """Whether to follow a function of another package, to which these objects are being given."""
    module = module_name(function)
    if not may_be_followed(module):
        return False
    package = module if is_known_library(module) else module.partition(".")[0]
    if (journal := current_journal.get()) is None:
        return may_hold_traced((function, *given), or_user_code=True)
    searches = journal.searches[package] = journal.searches.get(package, 0) + 1
    if searches > _FRUITLESS_SEARCHES or may_hold_traced((function, *given), or_user_code=True):
        journal.packages.add(package)
    return package in journal.packages


@functools.lru_cache(maxsize=4096)
def has_python_methods(cls: type) -> bool:
    """Whether any method of a class could come to be followed."""
    modules = [module_of(base) for base in cls.__mro__ if base.__flags__ & _HEAP_TYPE]
    return any(module.partition(".")[0] not in ("functrans", "pandas", "jax") for module in modules)


def python_method(cls: type, name: str) -> types.FunctionType | None:
    """A special method of a class, if it is written in Python and could come to be followed."""
    if not has_python_methods(cls):
        return None
    found = class_attribute(cls, name)
    if type(found) is property and found.fget is not None:
        found = _through(found.fget)
    elif type(found) in (functools.partialmethod, functools.singledispatchmethod):
        found = _through(functools.partial(found.__get__, cls=cls))
    return found if type(found) is types.FunctionType else None


def _through(bind: Callable[[object], object]) -> Callable[..., object]:
    """A method that a descriptor makes, as a function."""
    call = IMPLEMENTATIONS[ROUTED]
    return lambda instance, *args, **kwargs: call(call(bind, instance), *args, **kwargs)
