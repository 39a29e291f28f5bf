"""What routed code calls in place of a function of NumPy, SciPy or the standard library."""

import contextlib
import functools
import itertools
import operator
import sys
import types
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from functrans._array import registry
from functrans._array.array import Array, is_traced
from functrans._array.foreign import Role, role_of
from functrans._array.operands import arrays_in, as_array, has_array, is_constant
from functrans._array.overlays import (
    OVERLAYS,
    hidden_overlay,
    overlaid,
    overlaid_within,
    with_items_overlaid,
)
from functrans._array.sparse import is_sparse
from functrans._core import support
from functrans._core.dispatch import inside_transform
from functrans._core.errors import UntracedWriteError
from functrans._core.source import is_known_library, module_of
from functrans._routing import output, toolboxes, writes
from functrans._routing.recompiled import unrouted
from functrans._routing.table import CALLBACKS, METHODS, REPLACEMENTS, Callee
from functrans._state.effects import users_frame
from functrans._state.journal import Journal, current_journal, overlay_for
from functrans._state.objects import Privacy, may_hold_traced
from functrans._state.outside import call_watched, contact_of, is_compiled, opens_for_writing
from functrans._state.places import GENERATORS, namespace_of

Prepared = Callable[[], Any]
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

_REPEATED = {"scipy.fft": (np.fft, np.fft.__all__), "scipy.integrate": (np, ["trapezoid"])}
# A traced size or axis must not turn the view that these give of a plain array into a copy.
_VIEWING = frozenset(
    {
        *("reshape", "ravel", "transpose", "swapaxes", "moveaxis", "rollaxis", "squeeze", "flip"),
        *("expand_dims", "diagonal", "rot90", "split", "array_split", "hsplit", "vsplit", "dsplit"),
        *("broadcast_to", "broadcast_arrays", "atleast_1d", "atleast_2d", "atleast_3d"),
        *("sliding_window_view", "as_strided"),
    }
)
# These touch nothing outside the program, and some look at their caller's frame.
_UNWATCHED = frozenset(
    {
        *("functrans", "inspect", "traceback", "pdb", "functools", "typing", "dataclasses", "enum"),
        *("copy", "contextlib", "abc", "re", "threading", "concurrent", "warnings", "importlib"),
        *("statistics", "fractions", "textwrap", "string", "logging", "optree"),
    }
)
_ONLY_READ = frozenset({"math", "cmath", "statistics"})
_COMPUTING_METHODS = frozenset({"sum", "prod", "mean", "std", "var", "dot", "cumsum", "cumprod"})
_PURE_MODULES = ("numpy", "numpy.linalg", "numpy.fft")
_NUMPY_FILES = ("load", "genfromtxt", "memmap", "fromregex", "open_memmap")
_PLAIN_OPERANDS = frozenset({np.ndarray, float, int, bool, complex, np.float64, type(None), str})


def _ndarray(shape: Any, dtype: Any = float, buffer: Any = None, *args: Any, **kwargs: Any) -> Any:
    made = np.ndarray(shape, dtype, buffer, *args, **kwargs)
    return made if buffer is not None else _cleared(made)


def _cleared(made: Any) -> Any:
    if type(made) is np.ndarray and made.dtype.kind in "biufc" and inside_transform():
        made.fill(0)  # so that a graph never keeps a constant of leftover memory
    return made


def _uninitialised(make: Callee, /, *args: Any, **kwargs: Any) -> Any:
    return _cleared(_scientific(make, args, kwargs)())


def _fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(itertools.islice(iter, count if count >= 0 else None))
    if has_array(items) and count in (-1, len(items)):
        return registry.call(np.array, (items, dtype), {})
    return np.fromiter(items, dtype, count)


def _ndenumerate(arr: object) -> Any:
    if type(arr) is np.ndarray:  # the loop's body may give it an overlay
        return ((i, overlaid(arr)[i] if OVERLAYS else x) for i, x in np.ndenumerate(arr))
    if not has_array(arr):
        return np.ndenumerate(arr)
    array = as_array(arr)
    return ((index, array[index]) for index in np.ndindex(array.shape))


REPLACEMENTS |= {
    np.ndarray: _ndarray,
    np.empty: partial(_uninitialised, np.empty),
    np.empty_like: partial(_uninitialised, np.empty_like),
    np.fromiter: _fromiter,
    np.ndenumerate: _ndenumerate,
}
CALLBACKS |= {map: (0,), filter: (0,), functools.reduce: (0,), itertools.starmap: (0,)}
CALLBACKS |= {sorted: ("key",), max: ("key",), min: ("key",), itertools.accumulate: (1, "func")}


def is_hashable(function: object) -> bool:
    return type(function).__hash__ is not None


def is_pure(function: Any) -> bool:
    """Whether it is one of NumPy's, and given up to two arguments only computes."""
    name = function.__name__
    is_numpys = type(function) is np.ufunc or getattr(function, "__module__", "") in _PURE_MODULES
    is_method = not isinstance(getattr(function, "__self__", None), types.ModuleType | None)
    if (
        not is_numpys
        or is_method
        or name in _VIEWING
        or name.startswith((*_NUMPY_FILES, "from", "set"))
    ):
        return False
    tables = REPLACEMENTS, CALLBACKS, writes.WRITERS, output.SINKS, output.FORMATTERS
    return not any(function in table for table in tables)


def call_of_pure(function: Any, args: Arguments, kwargs: Keywords) -> Prepared | None:
    """The quick way, for operands that need nothing done to them."""
    if len(args) > getattr(function, "nin", 2) or "out" in kwargs:
        return None
    for x in (*args, *kwargs.values()) if kwargs else args:
        if type(x) is Array:
            is_ours = type(function) is not types.FunctionType or registry.is_implemented(function)
            return partial(registry.call, function, args, kwargs) if is_ours else None
        if type(x) not in _PLAIN_OPERANDS and has_array(x):
            return None
    return partial(function, *args, **kwargs)


def quick_mirror(function: Any) -> Callee | None:
    """What to call for a function of ``functrans.numpy`` that mirrors a pure one of NumPy's."""
    original = getattr(function, "__wrapped__", None)
    is_mirror = str(getattr(function, "__module__", "")).startswith("functrans.numpy")
    if not (is_mirror and original and hasattr(original, "__name__") and is_pure(original)):
        return None
    most = getattr(original, "nin", 2)
    is_pointwise = isinstance(original, np.ufunc) and not original.signature
    call = registry.call_directly if is_pointwise else registry.call

    def quick(*args: Any, **kwargs: Any) -> Any:
        if OVERLAYS or len(args) > most or "out" in kwargs:
            return call_of(function, args, kwargs)()
        if args and type(args[0]) is Array:
            return call(original, args, kwargs)
        return function(*args, **kwargs)

    return quick


def call_method_of_array(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    if OVERLAYS or "out" in kwargs or (len(args) > 1 and np.ndarray in map(type, args)):
        return call_of(method, args, kwargs)()
    return method(*args, **kwargs)


def _module_of(function: object) -> str:
    if module_of(type(function)).startswith("functrans._"):  # it has taken its function's name
        return "functrans"
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc) or isinstance(function, np.ufunc):
        return "numpy"
    if type(owner).__name__ == "SuperLU":  # which claims to be a builtin
        return "scipy.sparse.linalg"
    module = getattr(function, "__module__", None)
    return (
        module if isinstance(module, str) else module_of(type(function if owner is None else owner))
    )


def _numpys_equal(function: object) -> Any:
    """NumPy's function, if this is one that SciPy repeats under the same name."""
    name = getattr(function, "__name__", "")
    for module, (numpys, names) in _REPEATED.items():
        if name in names and function is getattr(sys.modules.get(module), name, None):
            return getattr(numpys, name)
    return None


def _viewable(x: object) -> object:
    overlay = overlay_for(x) if type(x) is np.ndarray and x.flags.writeable else None
    return x if overlay is None else overlay.view(x)  # type: ignore[arg-type]


def _scientific(function: Any, args: Arguments, kwargs: Keywords) -> Prepared:
    """A call of a function or a method of NumPy or SciPy."""
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if not has_array((args, kwargs)):
        return call_of_opaque(function, args, kwargs)
    if type(owner) is np.ndarray:
        if name in ("resize", *writes.WRITING_NAMES):  # which has been given only constants
            return partial(function, *args, **kwargs)
        receiver = as_array(_viewable(owner) if name in _VIEWING else owner)
        return partial(getattr(receiver, name), *args, **kwargs)
    if name in _VIEWING:
        args = tuple(map(_viewable, args))
    if (numpys := _numpys_equal(function)) and not is_constant((args, kwargs)):
        hints = ("workers", "overwrite_x")  # which change no result
        return partial(
            registry.call, numpys, args, {k: x for k, x in kwargs.items() if k not in hints}
        )
    if not is_hashable(function) or not registry.is_implemented(function):
        is_method = type(function) is types.MethodType and not isinstance(owner, type)
        if is_method and registry.is_implemented(function.__func__):
            # The methods of a frozen distribution are registered once, not for each instance.
            return partial(registry.call, function.__func__, (owner, *args), kwargs)
        if not name or (
            type(function) in (types.FunctionType, types.MethodType)
            and not is_constant((args, kwargs))
        ):
            return partial(_through_protocols, function, args, kwargs)
    return partial(registry.call, function, args, kwargs)


def _through_protocols(function: Any, args: Arguments, kwargs: Keywords) -> Any:
    """A function that we have no version of may be plain Python over some that we have."""
    refusal = toolboxes.refusal(toolboxes.public_name(function, _module_of(function)))
    try:
        out = call_of_opaque(function, args, kwargs)()
    except UntracedWriteError:
        raise refusal from None
    except (TypeError, ValueError) as error:
        if isinstance(error.__cause__, UntracedWriteError):
            raise refusal from None
        raise
    is_inexact = any(is_traced(x) and x.dtype.kind in "fc" for x in arrays_in((args, kwargs)))
    is_real = isinstance(out, float | dict) or (type(out) is np.ndarray and out.dtype.kind in "fc")
    if is_inexact and is_real and not may_hold_traced([out]):
        raise refusal  # it has reached its answer by comparisons alone, as a bisection does
    return out


def _given_traced(prepared: Prepared, function: Any) -> Any:
    """Cython and C ask for an array's memory or its exact type, and an Array never hears of it."""
    try:
        return prepared()
    except TypeError as error:
        if not any(name in str(error) for name in ("'Array'", "got Array", "functrans.Array")):
            raise
    raise UntracedWriteError(
        f"a traced value was given to {getattr(function, '__qualname__', function)}, "
        "which is compiled.",
        "Wrap it in functrans.custom_op. If no derivative is wanted, pass it "
        "functrans.stop_gradient(x).",
    )


def _hear_of_text_that_runs(journal: Journal, function: Callee, args: Arguments) -> None:
    """``eval`` and ``exec`` use their caller's frame, so they cannot be watched from ours."""
    code, namespace = (*args, None)[:2]
    if isinstance(code, str | bytes):
        with contextlib.suppress(SyntaxError, ValueError):  # the call itself will say so
            code = compile(code.strip(), "<string>", function.__name__)
    if type(code) is types.CodeType:
        if not isinstance(namespace, dict):
            namespace = users_frame().f_globals
        elif namespace is not namespace_of(sys.modules.get(namespace.get("__name__", ""))):
            namespace = {}  # it is new, or else is guarded like any other dict
        journal.hear_code(code, namespace, routed=False)


def call_of_opaque(function: Any, args: Arguments, kwargs: Keywords) -> Prepared:
    """A call of code that runs as it is. A call that stands for many must hear what that does."""
    journal = current_journal.get()
    if journal is None or not journal.is_watched:
        return partial(function, *args, **kwargs)
    module, name = _module_of(function), getattr(function, "__name__", "")
    package, receiver = module.partition(".")[0], getattr(function, "__self__", None)
    is_python = not is_compiled(function)
    if (function is eval or function is exec) and args:
        _hear_of_text_that_runs(journal, function, args)
    if function is open or (package == "numpy" and name.startswith(_NUMPY_FILES)):
        journal.hear_contact("opens a file", function is open and opens_for_writing(args, kwargs))
    elif name == "cache_clear":
        journal.hear_contact("clears a cache", False)
    elif not is_python and (contact := contact_of(function)):
        journal.hear_contact(*contact)
    if package not in ("numpy", "functrans", "math") and not isinstance(receiver, GENERATORS):
        is_object = not isinstance(function, types.FunctionType | types.BuiltinFunctionType | type)
        subject = function if is_object and receiver is None else receiver
        journal.hear_opaque_call(
            function if not is_known_library(module) else None, subject, (*args, *kwargs.values())
        )
    if package in ("threading", "_thread", "concurrent", "multiprocessing", "asyncio"):
        journal.hear_of_unrouted_code()
    if not is_python or package in _UNWATCHED or package == "numpy" or name in ("query", "eval"):
        return partial(function, *args, **kwargs)
    return partial(call_watched, journal, function, args, kwargs)


def _hides_overlay(table: object) -> bool:
    return any(overlaid(x) is not x for x in Privacy([table], lambda _: False).found.values())


def _with_objects_overlaid(function: Callee, args: Arguments) -> tuple[Callee, Arguments]:
    """A ragged array holds other arrays, which NumPy takes out by itself to compute with."""
    name, receiver = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if type(receiver) is np.ndarray and name in _COMPUTING_METHODS:
        function = getattr(with_items_overlaid(receiver), name)
    elif not (name and is_hashable(function) and is_pure(function)):
        return function, args
    inputs = getattr(function, "nin", 2)
    seen = (with_items_overlaid(x) if type(x) is np.ndarray else x for x in args[:inputs])
    return function, (*seen, *args[inputs:])


def call_of(function: Any, args: Arguments, kwargs: Keywords) -> Prepared:
    """A call of anything that is not followed."""
    receiver = getattr(function, "__self__", None)
    if (
        type(receiver) in (np.ndarray, Array)
        and not (OVERLAYS or args or kwargs)
        and function.__name__ != "sort"
    ):
        return function  # type: ignore[no-any-return]
    module = _module_of(function)
    package = module.partition(".")[0]
    if type(receiver) is Array:
        function, args = writes.prepared(function, overlaid_within(args), kwargs)
        return partial(function, *args, **overlaid_within(kwargs))
    is_scientific = package in ("numpy", "scipy") or module.startswith(
        ("functrans.numpy", "functrans.scipy")
    )
    if OVERLAYS:
        # Other functions may change a list that they are given, and so must not get a copy.
        seen = overlaid_within if is_scientific or package in _ONLY_READ else overlaid
        if is_scientific:
            function, args = _with_objects_overlaid(function, args)
        elif role_of(type(receiver)) is Role.LABELLED and _hides_overlay(receiver):
            raise hidden_overlay("pandas")  # which would skip the poison, as a missing value
        args, kwargs = tuple(map(seen, args)), {name: seen(x) for name, x in kwargs.items()}
    if (prepared := output.call_of(function, args, kwargs)) is not None:
        return prepared
    function, args = writes.prepared(function, args, kwargs)
    if package == "functrans" or type(getattr(function, "__self__", None)) is Array:
        return partial(function, *args, **kwargs)
    if package == "scipy" and toolboxes.is_toolbox(module) and not _numpys_equal(function):
        if (prepared := toolboxes.call_of(function, module, args, kwargs)) is not None:
            call_of_opaque(function, args, kwargs)  # so that all it is given is guarded
            return prepared
    elif package == "scipy":
        support.load_for_imported_modules()  # which fill in the tables
    if package == "pandas" and receiver is None and may_hold_traced((*args, *kwargs.values())):
        support.FOR_ARRAYS[package]()
        if is_hashable(function) and function in registry.IMPLEMENTATIONS:
            call_of_opaque(function, args, kwargs)  # so that all it is given is guarded
            return partial(registry.IMPLEMENTATIONS[function], *args, **kwargs)
    if is_hashable(function) and function in REPLACEMENTS:
        return partial(REPLACEMENTS[function], *args, **kwargs)
    for cls, replace in METHODS.items():
        if issubclass(type(receiver), cls):
            return partial(replace(function), *args, **kwargs)
    if role_of(type(receiver)) is Role.LABELLED and function.__name__ == "dot" and has_array(args):
        return partial(registry.call, operator.matmul, (receiver, *args), kwargs)
    is_subclass = issubclass(type(receiver), np.ndarray) and type(receiver) is not np.ndarray
    if package == "scipy" and isinstance(function, type) and not is_constant((args, kwargs)):
        is_harmless = function.__name__ in toolboxes.HARMLESS
        return (
            partial(function, *args, **kwargs)
            if is_harmless
            else partial(_through_protocols, function, args, kwargs)
        )
    if is_scientific and not (isinstance(function, type) or is_sparse(receiver) or is_subclass):
        return _scientific(function, args, kwargs)
    if package == "numba":  # it reads the bytecode of the functions that it is given
        args = tuple(map(unrouted, args))
    if not is_known_library(module) and is_compiled(function) and has_array((args, kwargs)):
        return partial(_given_traced, call_of_opaque(function, args, kwargs), function)
    return call_of_opaque(function, args, kwargs)
