"""Composable vmap, grad, jacrev, make_fx and jit for NumPy code, views and writes included."""

import importlib as _importlib
import os as _os
import typing as _typing

from functrans._core.errors import (
    ArgumentError,
    CapturedStateError,
    EscapedValueError,
    FuncTransError,
    GradcheckError,
    GraphFileError,
    GraphMismatchError,
    InvariantError,
    LimitError,
    OutputError,
    RandomnessError,
    SharedWriteError,
    UnsupportedError,
    UntracedWriteError,
    ValueDependenceError,
)

if _typing.TYPE_CHECKING:
    from functrans import extend, numpy, scipy, testing, tree  # noqa: F401
    from functrans._array.aliases import alias_info
    from functrans._array.array import Array
    from functrans._compile.jit import jit
    from functrans._control.flow import checkpoint, cond, fori_loop, scan, while_loop
    from functrans._core.spec import Spec
    from functrans._custom.custom_op import custom_op
    from functrans._custom.derivatives import custom_jvp, custom_vjp
    from functrans._debug.mode import debug_mode
    from functrans._graph.files.graphs import load_graph
    from functrans._graph.graph import Graph, make_fx
    from functrans._routing.plain_numpy import plain_numpy
    from functrans._structure.laplacian import laplacian
    from functrans._structure.products import hvp, linearize, value_and_jacobian
    from functrans._structure.roots import custom_root
    from functrans._structure.sparse import sparse_hessian, sparse_jacobian
    from functrans._transforms.derivatives import stop_gradient
    from functrans._transforms.forward import jvp
    from functrans._transforms.functionalize import functionalize
    from functrans._transforms.jacobians import hessian, jacfwd, jacrev
    from functrans._transforms.reverse import grad, value_and_grad, vjp
    from functrans._transforms.vmap import vmap
    from functrans.testing import gradcheck, gradgradcheck

__all__ = [
    "ArgumentError",
    "Array",
    "CapturedStateError",
    "EscapedValueError",
    "FuncTransError",
    "GradcheckError",
    "Graph",
    "GraphFileError",
    "GraphMismatchError",
    "InvariantError",
    "LimitError",
    "OutputError",
    "RandomnessError",
    "SharedWriteError",
    "Spec",
    "UnsupportedError",
    "UntracedWriteError",
    "ValueDependenceError",
    "alias_info",
    "checkpoint",
    "cond",
    "custom_jvp",
    "custom_op",
    "custom_root",
    "custom_vjp",
    "debug_mode",
    "fori_loop",
    "functionalize",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "hessian",
    "hvp",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "laplacian",
    "linearize",
    "load_graph",
    "make_fx",
    "plain_numpy",
    "scan",
    "sparse_hessian",
    "sparse_jacobian",
    "stop_gradient",
    "value_and_grad",
    "value_and_jacobian",
    "vjp",
    "vmap",
    "while_loop",
]

# Each part loads when it is first named, so a program pays only for what it uses.
_SUBMODULES = ("extend", "numpy", "scipy", "testing", "tree")
_CONTENTS = {
    "_array.aliases": "alias_info",
    "_array.array": "Array",
    "_compile.jit": "jit",
    "_control.flow": "checkpoint cond fori_loop scan while_loop",
    "_core.spec": "Spec",
    "_custom.custom_op": "custom_op",
    "_custom.derivatives": "custom_jvp custom_vjp",
    "_debug.mode": "debug_mode",
    "_graph.files.graphs": "load_graph",
    "_graph.graph": "Graph make_fx",
    "_routing.plain_numpy": "plain_numpy",
    "_structure.laplacian": "laplacian",
    "_structure.products": "hvp linearize value_and_jacobian",
    "_structure.roots": "custom_root",
    "_structure.sparse": "sparse_hessian sparse_jacobian",
    "_transforms.derivatives": "stop_gradient",
    "_transforms.forward": "jvp",
    "_transforms.functionalize": "functionalize",
    "_transforms.jacobians": "hessian jacfwd jacrev",
    "_transforms.reverse": "grad value_and_grad vjp",
    "_transforms.vmap": "vmap",
    "testing": "gradcheck gradgradcheck",
}
_HOMES = {name: module for module, names in _CONTENTS.items() for name in names.split()}

if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        if name in _SUBMODULES:
            return _importlib.import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        _importlib.import_module(f"{__name__}.numpy")  # now, rather than in the middle of a trace
        found = getattr(_importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
        return globals().setdefault(name, found)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_SUBMODULES})


if _os.environ.get("FUNCTRANS_DEBUG"):
    _importlib.import_module(f"{__name__}._debug.mode")
