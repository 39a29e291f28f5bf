"""``custom_root``: the derivative of a solver's answer, by the implicit function theorem."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from functrans._array.array import Array, is_traced
from functrans._array.operands import value_of
from functrans._core import pytree
from functrans._core.dispatch import inside_transform
from functrans._core.errors import OutputError, UnsupportedError
from functrans._core.source import user_line
from functrans._core.spec import NDArray
from functrans._custom.custom_op import custom_op
from functrans._custom.derivatives import custom_jvp, name_of
from functrans._custom.user_rule import objects_in
from functrans._ops.control import check
from functrans._state.reachable import Reachable
from functrans._structure.ravel import ravel
from functrans._transforms.derivatives import stop_gradient
from functrans._transforms.forward import jvp
from functrans._transforms.jacobians import jacfwd
from functrans._transforms.leaves import is_array, is_numeric
from functrans._transforms.settling import routed
from functrans._transforms.transformed import Transformed, require_function

_TOLERANCE = 1e-3  # of a root's size. It admits the default settings of SciPy's solvers.
_VectorMap = Callable[[NDArray], NDArray]

_constants = custom_jvp(lambda arrays: arrays)


@_constants.defjvp
def _refuse_closure(primals: object, tangents: object) -> NoReturn:
    raise UnsupportedError(
        "the residual of custom_root closes over a value that is being differentiated, "
        "so the root depends on it unseen.",
        "Make that value a parameter of both the residual and the solver.",
    )


def _varies(leaf: Any) -> bool:
    return is_numeric(leaf) and np.result_type(leaf).kind in "fc"


def _equations(residual: Any, vector: Any, like: Any, params: Any) -> Any:
    args, kwargs = params
    found = ravel(routed(residual)(ravel(like)[1](vector), *args, **kwargs))[0]
    if found.shape != vector.shape:
        raise OutputError(
            f"the residual has {found.size} elements, but the root has {vector.size}.",
            "Give as many equations as unknowns. For a minimum, the residual is the gradient.",
        )
    return found


def _root_tangent(
    equations: Any, jacobian: Any, solve: Any, root: Any, primals: Any, tangents: Any
) -> Any:
    (leaves, structure), (vector, unravel) = pytree.flatten(primals[0]), ravel(root)
    places = [n for n, leaf in enumerate(leaves) if _varies(leaf)]

    def at_the_root(*varied: object) -> Any:
        changed = dict(zip(places, varied, strict=True))
        moved = structure.unflatten([changed.get(n, leaf) for n, leaf in enumerate(leaves)])
        return equations(vector, root, moved)

    seeds = pytree.leaves(tangents[0])
    drift = jvp(at_the_root, [leaves[n] for n in places], [seeds[n] for n in places])[1]
    inverse = functools.partial(solve, jacobian(vector, root, primals[0]))
    _require_convergence(lambda x: equations(x, root, primals[0]), inverse, root)
    return unravel(inverse(-drift))


def _require_convergence(equations: _VectorMap, inverse: _VectorMap, root: object) -> None:
    """The theorem holds only at a root. One step of Newton's method says how far off that is."""
    leaves = pytree.leaves(root := stop_gradient(root))
    x = ravel(root)[0]
    if not x.size:
        return
    residual = stop_gradient(equations(x))
    step = stop_gradient(inverse(-residual))
    precision = float(np.finfo(x.dtype).eps)
    # An entry near zero is judged by its neighbours, since solvers stop at an absolute tolerance.
    neighbours = [
        np.max(abs(np.ravel(leaf)), initial=0) + np.zeros(np.shape(leaf)) for leaf in leaves
    ]
    size = np.maximum(abs(x), np.minimum(ravel(neighbours)[0], 1))
    is_close = abs(step) <= _TOLERANCE * size + precision**0.625 * np.max(abs(x))
    # A root at zero has no size. Either the step leads to zero, or it is rounding error, which
    # shows in that the residual does not follow its own Jacobian over a small part of the step.
    is_zero = abs(x + step) <= _TOLERANCE * abs(step)
    part = precision ** (1 / 3)
    change = (stop_gradient(equations(x + part * step)) - residual) / part
    is_noise = np.max(abs(change + residual)) > 0.1 * np.max(abs(residual))
    is_tiny = abs(step) <= max(1e-6, 100 * precision)
    error = functools.partial(
        OutputError,
        "the solver of custom_root has not converged, so its answer has no derivative to give.",
        "Tighten its tolerance or let it run longer, and check that the equation has a root.",
        user_line(),
    )
    check(value_of(is_close | is_tiny & (is_zero | is_noise)), error=error)


def _as_part_of_root(leaf: Any) -> Any:
    if not is_numeric(leaf) or np.iscomplexobj(leaf):
        raise OutputError(
            f"the solver of custom_root returned a {type(leaf).__name__} that is not real numbers.",
            "Return the root alone, such as result.x, and a complex one as two real parts.",
        )
    # In new memory, as a solver may return its argument, and never as integers.
    return np.array(1.0 * leaf) if is_array(leaf) else 1.0 * leaf


def _solve(solve: Any, params: Any, captured: object) -> Any:
    return pytree.map_leaves(_as_part_of_root, solve(*params[0], **params[1]))


def _as_op(
    residual: Callable[..., object], solve: Callable[..., object], sparse: bool
) -> Callable[..., Any]:
    equations, kernel = functools.partial(_equations, residual), functools.partial(_solve, solve)
    kernel.__name__ = name_of(solve)  # type: ignore[attr-defined]
    if sparse:  # SciPy is slow to import
        from functrans._structure.sparse import sparse_jacobian
        from functrans._structure.sparse_solve import solve_sparse

        system: Any = sparse_jacobian(equations), solve_sparse
    else:
        system = jacfwd(equations), np.linalg.solve
    return custom_op(kernel, jvp=functools.partial(_root_tangent, equations, *system))


def _run_custom_root(
    residual: Callable[..., object], args: Any, kwargs: Any, solve: Any, op: Any, **_: object
) -> Any:
    if not inside_transform() and Array not in map(type, pytree.leaves((args, kwargs))):
        return solve(*args, **kwargs)
    reached = Reachable(residual, objects_in((args, kwargs))).traced
    # They become operands, so that a graph that is differentiated later still refuses.
    return op((args, kwargs), _constants([x for x in reached if is_traced(x)]))


class _Root(Transformed):
    """It wraps the residual, which is routed. The solver runs as it is."""

    def __init__(
        self, run: Callable[..., object], residual: Callable[..., object], options: dict[str, Any]
    ) -> None:
        op = _as_op(residual, options["solve"], options["sparse"])
        super().__init__(run, residual, options | {"op": op})


def custom_root(
    residual: Callable[..., object], solve: Callable[..., object], *, sparse: bool = False
) -> Callable[..., Any]:
    """``solve``, differentiable in both modes without going through it.

    ``solve(*params)`` is any code, such as SciPy's, that gives an ``x`` at which
    ``residual(x, *params)`` is zero. It always gets plain arrays. The derivative solves one linear
    system in the residual's Jacobian, which is dense unless ``sparse`` is set. It raises
    ``OutputError`` if ``x`` is not a root to about three digits.
    """
    require_function(residual)
    require_function(solve)
    return _Root(_run_custom_root, residual, {"solve": solve, "sparse": sparse})
