"""The generic tests of an op, for a user's own: every transform against the plain call."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from functrans._compile.jit import jit
from functrans._core import pytree
from functrans._core.errors import ArgumentError, GradcheckError, InvariantError
from functrans._custom.custom_op import CustomOp
from functrans._debug.mode import debug_mode
from functrans._graph.graph import make_fx
from functrans._transforms.devices import on_host
from functrans._transforms.functionalize import functionalize
from functrans._transforms.leaves import is_array, is_numeric
from functrans._transforms.vmap import vmap
from functrans.testing._gradcheck import gradcheck, gradgradcheck


def _copied(tree: Any, factor: float = 1) -> Any:
    """A copy in the same axis order, with floating-point arrays scaled."""

    def copy(x: Any) -> Any:
        if not is_array(x):
            return x
        return np.multiply(x, factor if x.dtype.kind in "fc" else True, out=np.empty_like(x))

    return pytree.map_leaves(copy, tree)


def _effects(f: Callable[..., Any], args: tuple[Any, ...]) -> list[Any]:
    """All that a call leaves behind: its results, and its arguments afterwards."""
    return [x for x in pytree.leaves((f(*args), args)) if is_numeric(x)]


def _sharing(effects: Sequence[Any]) -> list[bool]:
    return [np.shares_memory(a, b) for n, a in enumerate(effects) for b in effects[:n]]


def _agree(check: str, got: Sequence[Any], want: Sequence[Any]) -> None:
    if len(got) != len(want):
        raise InvariantError(
            f"opcheck failed under {check}: its results and arguments came to {len(got)} arrays "
            f"and numbers, not {len(want)}"
        )
    for x, y in zip(map(np.asarray, got), map(np.asarray, want), strict=True):
        tolerance = np.finfo(y.dtype).eps ** 0.5 if y.dtype.kind in "fc" else 0
        alike = (x.shape, x.dtype) == (y.shape, y.dtype)
        scale = np.max(np.abs(y[np.isfinite(y)]), initial=0) if tolerance else 0
        if not alike or not np.allclose(x, y, tolerance, tolerance * scale, equal_nan=True):
            raise InvariantError(f"opcheck failed under {check}: it gave {x!r}, not {y!r}")


def _staged(op: Callable[..., Any], args: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    yield "functionalize", functionalize(op)
    yield "make_fx", make_fx(op)(*_copied(args))
    yield "jit", jit(op)


def _check_batches(op: Callable[..., Any], args: tuple[Any, ...]) -> None:
    examples = [_copied(args, factor) for factor in (1, 1.01, 0.98)]

    # An extra axis keeps a 0-d example an array, which can be viewed and written.
    def stacked(*leaves: Any) -> Any:
        return np.stack(leaves)[:, None] if is_array(leaves[0]) else leaves[0]

    def of_example(*padded: Any) -> Any:
        return op(*pytree.map_leaves(lambda x: x[0, ...] if is_array(x) else x, padded))

    in_dims = pytree.map_leaves(lambda x: 0 if is_array(x) else None, args)
    got = _effects(vmap(of_example, in_dims), pytree.map_leaves(stacked, *examples))
    looped = [pytree.leaves(op(*example)) for example in examples]
    want = [
        *map(np.stack, zip(*looped, strict=True)),
        *pytree.leaves(pytree.map_leaves(stacked, *examples)),
    ]
    _agree("vmap", got, [x for x in want if is_numeric(x)])


def _can_vary(leaf: Any) -> bool:
    return is_numeric(leaf) and np.result_type(leaf).kind in "fc" and np.size(leaf) > 0


def opcheck(
    op: Callable[..., Any],
    args: tuple[Any, ...],
    *,
    order: int | None = None,
    raise_exception: bool = True,
) -> bool:
    """Check ``op(*args)`` under the transforms, in debug mode, and return True.

    Values, dtypes, writes and aliasing must match the plain call under ``functionalize``,
    ``make_fx`` and ``jit``, and ``vmap`` must match a loop. Derivatives up to ``order`` must match
    finite differences: by default the second, or none if there is no rule or no float input.
    A failure raises ``InvariantError`` or ``GradcheckError``, unless ``raise_exception`` is unset.
    """
    if type(args) is not tuple or order not in (None, 0, 1, 2):
        raise ArgumentError(
            f"opcheck was given its arguments as a {type(args).__name__}, and order={order!r}.",
            "Give a tuple, as in opcheck(op, (x,)), and an order of 0, 1, 2 or None.",
        )
    args = on_host(args)
    if order is None:
        has_rules = not isinstance(op, CustomOp) or op._is_differentiable
        order = 2 if has_rules and any(map(_can_vary, pytree.leaves(args))) else 0

    @functools.wraps(op, updated=())
    def with_writes(*args: Any) -> Any:
        return op(*args), args

    try:
        with debug_mode():
            for name, staged in _staged(op, args):
                for factor in (1, 1.01):
                    got, want = (_effects(f, _copied(args, factor)) for f in (staged, op))
                    _agree(name, got, want)
                    if _sharing(got) != _sharing(want):
                        raise InvariantError(f"opcheck failed under {name}: the aliasing differs")
            if any(map(is_array, pytree.leaves(args))):
                _check_batches(op, args)
            for check in (gradcheck, gradgradcheck)[:order]:
                check(with_writes, args)
    except (InvariantError, GradcheckError):
        if raise_exception:
            raise
        return False
    return True
