"""``custom_jvp`` and ``custom_vjp``."""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

from functrans._array.array import Array, cell_of, is_traced
from functrans._array.cell import Copies
from functrans._core import pytree
from functrans._core.dispatch import inside_transform
from functrans._core.errors import ArgumentError, OutputError
from functrans._custom.closure import Closure, Sealed
from functrans._custom.names import named_call, registered
from functrans._custom.user_rule import objects_in, rules_being_transposed, with_rule
from functrans._transforms.boundary import Boundary
from functrans._transforms.derivatives import stop_gradient
from functrans._transforms.leaves import is_array, overlapping_any
from functrans._transforms.settling import routed
from functrans._transforms.transformed import Transformed

_READ_ONLY = "but a function with a custom derivative must leave its arguments as they are"


def has_traced(tree: object) -> bool:
    return any(type(leaf) is Array and is_traced(leaf) for leaf in pytree.leaves(tree))


def name_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def _by_position(function: Any, args: Any, kwargs: Any) -> tuple[Any, ...]:
    if inspect.isfunction(inspect.unwrap(function)):
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        args, kwargs = bound.args, {name: kwargs[name] for name in bound.kwargs if name in kwargs}
    if kwargs:
        raise ArgumentError(
            f"{name_of(function)} has a custom derivative, so {next(iter(kwargs))!r} "
            "cannot be a keyword-only argument.",
            "Make it a positional parameter, and list it in nondiff_argnums if need be.",
        )
    return tuple(args)


def _pair(found: object, rule: object, parts: str) -> Sequence[Any]:
    if not isinstance(found, tuple | list) or len(found) != 2:
        raise OutputError(f"the rule {name_of(rule)} did not return a pair.", f"Return {parts}.")
    return found


def _keep_views(
    given: object, boundary: Boundary, out: object, results: object, closure: Closure
) -> None:
    """Tie each result to what it would view, had the function run on the caller's own arrays."""
    arguments = pytree.leaves(given)
    viewed = {admitted.cell: arguments[place] for place, admitted in boundary.admitted.items()}
    for made, result in zip(pytree.leaves(out), pytree.leaves(results), strict=True):
        if not is_array(made):
            continue
        source = viewed.get(cell_of(made).root, made) if type(made) is Array else made
        if type(source) is Array and type(result) is Array:
            cell = cell_of(source).root
            copies = cell.copies or Copies(boundary.name)
            copies.add(cell)
            copies.add(cell_of(result))
        elif source is not made or overlapping_any([made], closure.arrays()):
            result.setflags(write=False)  # no write could be made to reach a plain array


def _run_custom(
    function: Any,
    args: Any,
    kwargs: Any,
    nondiff_argnums: Any,
    rules: list[Any],
    saved_as: str | None,
) -> Any:
    if not has_traced((args, kwargs)):
        return (routed(function) if inside_transform() else function)(*args, **kwargs)
    name, args = name_of(function), _by_position(function, args, kwargs)
    if not rules:
        raise ArgumentError(
            f"{name} has been given no derivative rule.",
            "Call defjvp on the result of custom_jvp, or defvjp on that of custom_vjp.",
        )
    if len(rules) == 1 and rules_being_transposed(args):
        # A rule uses it as a linear map, so it is the function itself that must be transposed.
        return routed(function)(*args)
    if not all(-len(args) <= n < len(args) for n in nondiff_argnums):
        raise ArgumentError(
            f"nondiff_argnums is {nondiff_argnums}, but {name} got {len(args)} arguments.",
            "Give the indices of positional arguments.",
        )
    places = sorted({n % len(args) for n in nondiff_argnums})
    fixed = tuple(args[n] for n in places)
    primals = tuple(x for n, x in enumerate(args) if n not in places)
    closure = Closure(name, [*rules, function], objects_in(args))
    with Sealed(name) as level:
        boundary = Boundary(name, stop_gradient(args), {})
        boundary.admit_rest(_READ_ONLY)
        out = boundary.call(function, level)
    closure.claim_changes()
    first, last = routed(rules[0]), routed(rules[-1])

    def jvp(out: object, fixed: Any, primals: Any, tangents: Any) -> Any:
        return _pair(first(*fixed, primals, tangents), first, "(output, its tangent)")[1]

    def forward(out: Any, fixed: Any, primals: Any) -> Any:
        merged = list(primals)
        for place, value in zip(places, fixed, strict=True):
            merged.insert(place, value)
        return _pair(first(*merged), first, "(output, residuals)")[1]

    def backward(fixed: Any, residuals: Any, cotangent: Any) -> Any:
        return last(*fixed, residuals, cotangent)

    one_way, both_ways = (jvp, None) if len(rules) == 1 else (None, (forward, backward))
    call = named_call(saved_as, args, {})
    results = with_rule(name, out, fixed, primals, closure, one_way, both_ways, call)
    _keep_views(args, boundary, out, results, closure)
    return results


class CustomJvp(Transformed):
    """A function that has, or is about to be given, a forward-mode rule."""

    def defjvp(self, rule: Callable[..., object]) -> Callable[..., Any]:
        """Set the rule, and return it, so that this can be a decorator.

        ``rule(*nondiff_args, primals, tangents)`` gives ``(output, its tangent)``. ``primals`` and
        ``tangents`` are tuples, with one item for each other argument.
        """
        self._options["rules"] = [rule]
        return rule

    def defjvps(self, *terms: Callable[..., Any] | None) -> None:
        """Give one ``term(tangent, output, *primals)`` per argument. None means no dependence.

        The output's tangent is the sum of the terms. With ``nondiff_argnums``, use ``defjvp``.
        """

        def rule(*given: Any) -> Any:
            *fixed, primals, tangents = given
            if fixed:
                raise ArgumentError(
                    f"{name_of(self)} has nondiff_argnums, which defjvps does not take.",
                    "Use defjvp, or drop nondiff_argnums and give None as those arguments' terms.",
                )
            if len(terms) != len(primals):
                raise ArgumentError(
                    f"{name_of(self)} got {len(primals)} arguments, "
                    f"but the number of terms given to its defjvps is {len(terms)}.",
                    "Give one term for each argument, with None where it has no derivative.",
                )
            out = self(*primals)
            pairs = zip(terms, tangents, strict=True)
            parts = [routed(term)(tangent, out, *primals) for term, tangent in pairs if term]
            add = functools.partial(pytree.map_leaves, operator.add)
            return out, functools.reduce(add, parts) if parts else None

        self.defjvp(rule)


class CustomVjp(Transformed):
    """A function that has, or is about to be given, a reverse-mode rule."""

    def defvjp(self, fwd: Callable[..., object], bwd: Callable[..., object]) -> None:
        """Set the rules of the forward and the backward pass.

        ``fwd(*args)`` gives ``(output, residuals)``, where the residuals are any pytree.
        ``bwd(*nondiff_args, residuals, cotangent)`` gives a tuple of cotangents, one for each other
        argument, by the conjugate transpose. None means zero.
        """
        self._options["rules"] = [fwd, bwd]


def _options(argnums: int | Sequence[int], name: str | None) -> dict[str, Any]:
    numbers = (argnums,) if isinstance(argnums, int) else tuple(argnums)
    return {"nondiff_argnums": numbers, "rules": [], "saved_as": name}


def custom_jvp(
    f: Callable[..., object], nondiff_argnums: int | Sequence[int] = (), *, name: str | None = None
) -> CustomJvp:
    """``f``, differentiated in both modes by the rule given to its ``defjvp``.

    The arguments at ``nondiff_argnums`` have no derivative, and come first in a call of the rule.
    The rule must be linear in the tangents, since reverse mode transposes it. ``f`` may not write
    to its arguments. With a ``name``, graphs that hold it can be saved.
    """
    return registered(name, CustomJvp(_run_custom, f, _options(nondiff_argnums, name)))


def custom_vjp(
    f: Callable[..., object], nondiff_argnums: int | Sequence[int] = (), *, name: str | None = None
) -> CustomVjp:
    """``f``, differentiated in both modes by the rules given to its ``defvjp``.

    The arguments at ``nondiff_argnums`` have no derivative, and come first in a call of ``bwd``.
    Forward mode transposes ``bwd``, and so needs it to be linear in the cotangent. ``f`` may not
    write to its arguments. With a ``name``, graphs that hold it can be saved.
    """
    return registered(name, CustomVjp(_run_custom, f, _options(nondiff_argnums, name)))
