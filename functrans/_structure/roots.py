"""``custom_root``: the derivative of a solver's answer, by the implicit function theorem."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from functrans._array.array import Array, is_traced
from functrans._core import pytree
from functrans._core.captures import Captures
from functrans._core.dispatch import inside_transform
from functrans._core.errors import OutputError, UnsupportedError
from functrans._custom.custom_op import custom_op
from functrans._custom.derivatives import custom_jvp, name_of
from functrans._custom.user_rule import objects_in
from functrans._structure.ravel import ravel
from functrans._transforms.forward import jvp
from functrans._transforms.jacobians import jacfwd
from functrans._transforms.leaves import is_array, is_numeric
from functrans._transforms.transformed import Transformed, require_function

_constants = custom_jvp(lambda arrays: arrays)


@_constants.defjvp
def _refuse_closure(primals: Any, tangents: Any) -> NoReturn:
    raise UnsupportedError(
        "the residual of custom_root closes over a value that is being differentiated, "
        "so the root depends on it unseen.",
        "Make that value a parameter of both the residual and the solver.",
    )


def _varies(leaf: Any) -> bool:
    return is_numeric(leaf) and np.result_type(leaf).kind in "fc"


def _equations(residual: Any, vector: Any, like: Any, params: Any) -> Any:
    args, kwargs = params
    found = ravel(residual(ravel(like)[1](vector), *args, **kwargs))[0]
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

    def at_the_root(*varied: Any) -> Any:
        changed = dict(zip(places, varied, strict=True))
        moved = structure.unflatten([changed.get(n, leaf) for n, leaf in enumerate(leaves)])
        return equations(vector, root, moved)

    seeds = pytree.leaves(tangents[0])
    drift = jvp(at_the_root, [leaves[n] for n in places], [seeds[n] for n in places])[1]
    return unravel(solve(jacobian(vector, root, primals[0]), -drift))


def _as_part_of_root(leaf: Any) -> Any:
    if not is_numeric(leaf) or np.iscomplexobj(leaf):
        raise OutputError(
            f"the solver of custom_root returned a {type(leaf).__name__} that is not real numbers.",
            "Return the root alone, such as result.x, and a complex one as two real parts.",
        )
    # In new memory, as a solver may return its argument, and never as integers.
    return np.array(1.0 * leaf) if is_array(leaf) else 1.0 * leaf


def _solve(solve: Any, params: Any, captured: Any) -> Any:
    return pytree.map_leaves(_as_part_of_root, solve(*params[0], **params[1]))


def _as_op(residual: Any, solve: Any, sparse: bool) -> Callable[..., Any]:
    equations, kernel = functools.partial(_equations, residual), functools.partial(_solve, solve)
    kernel.__name__ = name_of(solve)  # type: ignore[attr-defined]
    if sparse:  # SciPy is slow to import
        from functrans._structure.sparse import sparse_jacobian
        from functrans._structure.sparse_solve import solve_sparse

        system: Any = sparse_jacobian(equations), solve_sparse
    else:
        system = jacfwd(equations), np.linalg.solve
    return custom_op(kernel, jvp=functools.partial(_root_tangent, equations, *system))


def _run_custom_root(residual: Any, args: Any, kwargs: Any, solve: Any, op: Any, **_: Any) -> Any:
    if not inside_transform() and Array not in map(type, pytree.leaves((args, kwargs))):
        return solve(*args, **kwargs)
    reached = Captures(residual, objects_in((args, kwargs))).traced
    # They become operands, so that a graph that is differentiated later still refuses.
    return op((args, kwargs), _constants([x for x in reached if is_traced(x)]))


class _Root(Transformed):
    """It wraps the residual, which is the part that ``plain_numpy`` has to reach."""

    def __init__(self, run: Callable[..., Any], residual: Any, options: dict[str, Any]) -> None:
        op = _as_op(residual, options["solve"], options["sparse"])
        super().__init__(run, residual, options | {"op": op})


def custom_root(
    residual: Callable[..., Any], solve: Callable[..., Any], *, sparse: bool = False
) -> Callable[..., Any]:
    """``solve``, differentiable in both modes without going through it.

    ``solve(*params)`` is any code, such as SciPy's, that gives an ``x`` at which
    ``residual(x, *params)`` is zero. It always gets plain arrays. The derivative solves one linear
    system in the residual's Jacobian, which is dense unless ``sparse`` is set.
    """
    require_function(residual)
    require_function(solve)
    return _Root(_run_custom_root, residual, {"solve": solve, "sparse": sparse})
