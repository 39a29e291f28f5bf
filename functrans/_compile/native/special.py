"""Special functions as calls of SciPy's own compiled code, which then fuse and run on threads.

Those that have vector code are in ``pointwise`` and ``elementary``.
"""

import functools
import math
import sys

import numpy as np

from functrans._compile.native.elementary import normal_cdf
from functrans._compile.native.expressions import (
    INDEX,
    Expr,
    compare,
    is_native,
    number,
    register_type,
    select,
)
from functrans._compile.native.pointwise import ElementRule, convert, sin
from functrans._compile.native.symbols import cython_functions, named_function
from functrans._core.spec import DType
from functrans._ir.program import Node

_DOUBLE = np.dtype(np.float64)
_COST = 150  # of a call, in additions
# Given an order that is a float, these take the GIL to warn of its truncation.
_WHOLE_ORDERS = ("yn", "kn")


@functools.cache
def _scipy_function(name: str, dtypes: tuple[DType, ...]) -> ElementRule | None:
    """Cython adds a last parameter, which these functions ignore."""
    kinds, result = list(map(register_type, dtypes)), dtypes[-1]
    signature = f"{kinds[-1]} ({', '.join(kinds)}, int __pyx_skip_dispatch)"
    addresses = [
        found.address
        for found in cython_functions("special.cython_special", name)
        if found.signature.replace("Py_ssize_t", "i64") == signature
    ]
    if not addresses or (name in _WHOLE_ORDERS and dtypes[0] != INDEX):
        return None
    symbol = ".".join(["special", name, *kinds])
    function = named_function(symbol, addresses[0], kinds[-1], [*kinds, "i32"], is_pure=True)
    arguments = ", ".join(f"{kind} {{{position}}}" for position, kind in enumerate(kinds))
    text = f"call {kinds[-1]} {function}({arguments}, i32 0)"
    return lambda *operands: Expr(text, result, tuple(map(convert, operands, dtypes)), cost=_COST)


def _log_ndtr_slope() -> ElementRule | None:
    if (erfcx := _scipy_function("erfcx", (_DOUBLE,))) is None:
        return None

    def slope(x: Expr) -> Expr:
        x = convert(x, _DOUBLE)
        ratio = number(math.sqrt(2 / math.pi), _DOUBLE) / erfcx(x / number(-math.sqrt(2), _DOUBLE))
        return select(compare("lt", x, -1e8), -x, ratio)

    return slope


def _sinc(x: Expr) -> Expr:
    angle = x * number(math.pi, x.dtype)
    return select(compare("eq", x, 0), number(1, x.dtype), sin(angle) / angle)


def _by_scipy(node: Node) -> ElementRule | None:
    ufunc = node.op.kernel
    name = ufunc.__name__ if isinstance(ufunc, np.ufunc) else ""
    if getattr(sys.modules.get("scipy.special"), name, None) is not ufunc:
        return None
    widened = tuple(_DOUBLE if x.dtype.kind == "f" else INDEX for x in node.operands)
    exact = _scipy_function(name, tuple(x.dtype for x in node.operands))
    return exact or _scipy_function(name, widened)


def rule_for(node: Node) -> ElementRule | None:
    dtype = node.results[0].dtype
    if dtype.kind != "f" or not all(is_native(x.dtype) for x in (*node.operands, *node.results)):
        return None
    name_and_order = node.op.name, node.params.get("order")
    if vector_rule := {("ndtr", None): normal_cdf, ("sinc", 0): _sinc}.get(name_and_order):
        return vector_rule
    rule = _log_ndtr_slope() if name_and_order == ("log_ndtr_derivative", 1) else _by_scipy(node)
    return (lambda *operands: convert(rule(*operands), dtype)) if rule else None
