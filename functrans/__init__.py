"""Composable vmap, grad, jacrev, make_fx and jit for NumPy code, views and writes included."""

import os as _os
import typing as _typing

from functrans import _parts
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
    SpecialPointError,
    UnsupportedError,
    UntracedWriteError,
    ValueDependenceError,
)
from functrans._core.lazy_imports import finish_imports as _finish_imports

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
    from functrans._graph import Graph, load_graph, make_fx
    from functrans._special.watch import along_path
    from functrans._structure.laplacian import laplacian
    from functrans._structure.products import hvp, linearize, value_and_jacobian
    from functrans._structure.roots import custom_root
    from functrans._structure.sparse import sparse_hessian, sparse_jacobian
    from functrans._structure.transposition import linear_transpose
    from functrans._transforms.derivatives import stop_gradient
    from functrans._transforms.forward import jvp
    from functrans._transforms.functionalize import functionalize
    from functrans._transforms.jacobians import hessian, jacfwd, jacrev
    from functrans._transforms.plain_numpy import as_is, plain_numpy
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
    "SpecialPointError",
    "UnsupportedError",
    "UntracedWriteError",
    "ValueDependenceError",
    "alias_info",
    "along_path",
    "as_is",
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
    "linear_transpose",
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

if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        return globals().setdefault(name, _parts.attribute(name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_parts.SUBMODULES})


_finish_imports(globals())
if _os.environ.get("FUNCTRANS_DEBUG"):
    _parts.load("_debug.mode")
