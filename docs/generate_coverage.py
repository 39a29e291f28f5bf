"""Writes coverage.md from the registry of implementations. Run it with ``make coverage``."""

import importlib
import textwrap
from pathlib import Path

import numpy as np

import functrans as ft
import functrans.scipy
from functrans._array.registry import IMPLEMENTATIONS
from functrans._core.support import TOOLBOXES
from functrans._routing.table import COVERED
from functrans.numpy import _draws

PAGE = Path(__file__).with_name("coverage.md")
VERSION = "NumPy " + ".".join(np.__version__.split(".")[:2])

# Implemented, but what they can be given in traced form is an integer, not an array.
SIZES_ONLY = {
    *("zeros", "ones", "empty", "eye", "identity", "tri", "indices", "broadcast_shapes"),
    *("diag_indices", "tril_indices", "triu_indices", "mask_indices", "base_repr", "binary_repr"),
    *("bartlett", "blackman", "hamming", "hanning"),
}
MISSING = {
    *("asmatrix", "bmat", "from_dlpack", "frombuffer", "frompyfunc", "nested_iters"),
    *("save", "savetxt", "savez", "savez_compressed"),
}
TAKE_NO_NUMBERS = {
    *("busday_count", "busday_offset", "datetime_as_string", "datetime_data", "is_busday", "isnat"),
    *("fromfile", "fromregex", "fromstring", "genfromtxt", "load", "loadtxt"),
    *("get_include", "get_printoptions", "getbufsize", "geterr", "geterrcall", "info", "test"),
    *("printoptions", "set_printoptions", "setbufsize", "seterr", "seterrcall"),
    *("show_config", "show_runtime", "isdtype", "issubdtype", "promote_types", "typename"),
}
NO_MEMORY = {"base", "ctypes", "data", "resize", "setfield"}  # registered, to be refused
TOOLBOX_MODULES = """integrate optimize optimize.elementwise interpolate sparse sparse.linalg signal
ndimage spatial spatial.distance spatial.transform"""

END = "<!-- Everything above this line is generated. -->\n"


def functions(module):
    members = {name: getattr(module, name) for name in module.__all__}
    return {name: x for name, x in members.items() if callable(x) and not isinstance(x, type)}


def implemented(module):
    return {name for name, x in functions(module).items() if x in IMPLEMENTATIONS}


def ndarray_members():
    """The names of those that work on a traced array, and of the rest."""
    names = {name for name in dir(np.ndarray) if not name.startswith("_")}
    members = {name: getattr(np.ndarray, name) for name in names}
    works = {
        name
        for name, x in members.items()
        if name in vars(ft.Array) or (x if callable(x) else x.__get__) in IMPLEMENTATIONS
    }
    return works - NO_MEMORY, names - works | NO_MEMORY


def section(title, names, note=""):
    listed = textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)), 100)
    return "\n\n".join(filter(None, [f"### {title} ({len(names)})", note, listed]))


def toolboxes():
    for load in TOOLBOXES.values():
        load()
    for name in TOOLBOX_MODULES.split():
        module = importlib.import_module(f"scipy.{name}")
        members = ((member, getattr(module, member)) for member in module.__all__)
        yield section(
            module.__name__, [name for name, x in members if callable(x) and x in COVERED]
        )


def page():
    ours, (members, lacking) = implemented(np), ndarray_members()
    scipy = functrans.scipy
    counts = ", ".join(
        f"{len(implemented(m))} of {len(functions(m))} in `{m.__name__}`"
        for m in (np, np.linalg, np.fft)
    )
    parts = [
        "# Coverage",
        textwrap.fill(
            f"Of the functions of {VERSION}, these take traced input: {counts}. "
            "Each has samples in the op table. "
            "`make coverage` generates these lists from the code.",
            100,
        ),
        "## What is missing",
        section(
            "numpy", MISSING, "These work on constants only. To save a value, return it first."
        ),
        section("ndarray", lacking, "These need an array's own memory."),
        section("No numbers to trace", TAKE_NO_NUMBERS, "These are NumPy's own."),
        "## What works",
        section("numpy, on traced arrays", ours - SIZES_ONLY),
        section("numpy, on traced integers", SIZES_ONLY),
        "So do `r_`, `c_`, `mgrid`, `ogrid`, `vectorize`, `emath`, `lib.stride_tricks` and the\n"
        "ufunc methods.",
        section("ndarray", members),
        *(section(m.__name__, implemented(m)) for m in (np.linalg, np.fft)),
        section("numpy.random", _draws.FUNCTIONS),
        section("scipy.special", scipy.special.__all__),
        section("scipy.linalg", scipy.linalg.__all__),
        section(
            "scipy.stats", scipy.stats.__all__, "Densities or masses, and distribution functions."
        ),
        *toolboxes(),
    ]
    return "\n\n".join([*parts, END]) + PAGE.read_text(encoding="utf-8").partition(END)[2]


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
