"""Composable vmap, grad, jacrev, make_fx and jit for NumPy code, views and writes included."""

from functrans import extend, numpy, testing, tree  # noqa: F401
from functrans._array.aliases import alias_info
from functrans._array.array import Array
from functrans._compile.jit import jit
from functrans._control.flow import checkpoint, cond, fori_loop, scan, while_loop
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
from functrans._core.spec import Spec
from functrans._custom.custom_op import custom_op
from functrans._custom.derivatives import custom_jvp, custom_vjp
from functrans._debug.mode import debug_mode
from functrans._graph.files.graphs import load_graph
from functrans._graph.graph import Graph, make_fx
from functrans._routing.plain_numpy import plain_numpy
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
    "custom_vjp",
    "debug_mode",
    "fori_loop",
    "functionalize",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "hessian",
    "jacfwd",
    "jacrev",
    "jit",
    "jvp",
    "load_graph",
    "make_fx",
    "plain_numpy",
    "scan",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]
