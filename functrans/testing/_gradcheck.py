"""Compares every way of differentiating a function with finite differences.

Inputs and outputs are laid out as real vectors, a complex number taking two places. Under our
convention a pullback is then simply the transpose of the Jacobian.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from functrans._core import pytree
from functrans._core.errors import ArgumentError, GradcheckError, OutputError
from functrans._core.spec import NDArray
from functrans._transforms.boundary import is_array, is_numeric
from functrans._transforms.forward import jvp
from functrans._transforms.functionalize import functionalize
from functrans._transforms.reverse import vjp
from functrans._transforms.vmap import vmap

MODES = ("reverse", "forward", "batched", "repeat")


class _Coordinates:
    """The floating-point leaves of a pytree, as one real vector."""

    def __init__(self, tree: Any, root: str) -> None:
        self._leaves, self._structure = pytree.flatten(tree)
        self._positions = [
            position
            for position, leaf in enumerate(self._leaves)
            if is_numeric(leaf) and np.result_type(leaf).kind in "fc"
        ]
        self._root = root
        self.values = self.select(tree)
        self.vector = self.pack(self.values)
        self.precision = max((np.finfo(np.result_type(x)).eps for x in self.values), default=0.0)

    def select(self, tree: Any) -> list[Any]:
        leaves = pytree.leaves(tree)
        return [leaves[position] for position in self._positions]

    def fill(self, values: Sequence[Any]) -> Any:
        leaves = list(self._leaves)
        for position, value in zip(self._positions, values, strict=True):
            leaves[position] = value
        return self._structure.unflatten(leaves)

    @staticmethod
    def pack(values: Sequence[Any], lead: tuple[int, ...] = ()) -> NDArray:
        wide = [np.array(x, complex if np.iscomplexobj(x) else float, order="C") for x in values]
        rows = [x.reshape(*lead, int(np.prod(x.shape[len(lead) :]))).view(float) for x in wide]
        return np.concatenate([np.empty((*lead, 0)), *rows], axis=-1)

    def unpack(self, vector: NDArray) -> list[Any]:
        values, start, lead = [], 0, vector.shape[:-1]
        for like in self.values:
            wide = complex if np.iscomplexobj(like) else float
            stop = start + np.size(like) * (2 if wide is complex else 1)
            value = vector[..., start:stop].copy().view(wide).reshape(lead + np.shape(like))
            start = stop
            if lead or not is_array(like):
                values.append(value.astype(np.result_type(like)) if lead else type(like)(value[()]))
            else:
                values.append(np.empty_like(like))  # the layout decides what is a view
                values[-1][...] = value
        return values

    def name(self, place: int) -> str:
        names = pytree.leaf_names(self._structure, self._root)
        return [
            f"{names[position]}{list(index) if index else ''}{part}"
            for position, like in zip(self._positions, self.values, strict=True)
            for index in np.ndindex(np.shape(like))
            for part in ((".real", ".imag") if np.iscomplexobj(like) else ("",))
        ][place]


def _differences(evaluate: Callable[[NDArray], NDArray], point: NDArray, step: float) -> NDArray:
    """The Jacobian, by central differences of fourth order."""
    columns = []
    for shift in step * np.eye(len(point)):
        far_back, back, ahead, far_ahead = (evaluate(point + k * shift) for k in (-2, -1, 1, 2))
        columns.append((8 * (ahead - back) - (far_ahead - far_back)) / (12 * step))
    return np.stack(columns, axis=-1)


def _prepare(f: Callable[..., Any], inputs: Any) -> tuple[Any, _Coordinates, _Coordinates]:
    """The function as a pure map between lists of floating-point arrays, and both coordinates."""
    if type(inputs) is not tuple:
        raise ArgumentError(
            f"the inputs of a gradient check are a {type(inputs).__name__}, not a tuple.",
            "Give one item per argument, as in (x,).",
        )
    xs = _Coordinates(inputs, "inputs")
    if not xs.vector.size:
        raise ArgumentError(
            "a gradient check has no floating-point input, so it could not fail.",
            "Pass at least one non-empty float or complex array.",
        )

    def call(values: Sequence[Any]) -> Any:
        return functionalize(f, write_back=False)(*xs.fill(values))

    ys = _Coordinates(call(xs.unpack(xs.vector)), "output")
    if not ys.vector.size:
        raise OutputError(
            "a gradient check has no floating-point output, so it could not fail.",
            "Return at least one non-empty float or complex array.",
        )
    return lambda values: ys.select(call(values)), xs, ys


def _jacobians(function: Any, xs: _Coordinates, ys: _Coordinates, modes: Sequence[str]) -> Any:
    """Each mode's name and its Jacobian."""
    point = xs.unpack(xs.vector)
    units_in, units_out = np.eye(xs.vector.size), np.eye(ys.vector.size)

    def push(tangents: Any) -> Any:
        return jvp(function, (point,), (tangents,))[1]

    if {"reverse", "repeat"} & {*modes}:
        pullback = vjp(function, point)[1]
        first = np.stack([xs.pack(pullback(ys.unpack(unit))[0]) for unit in units_out])
        yield "reverse mode", first
        if "batched" in modes:
            found = vmap(pullback)(ys.unpack(units_out))[0]
            yield "batched reverse mode", xs.pack(found, units_out.shape[:1])
        if "repeat" in modes:
            again = np.stack([xs.pack(pullback(ys.unpack(unit))[0]) for unit in units_out])
            if not np.array_equal(again, first):
                raise GradcheckError(
                    "the pullback gave different answers when it was called again.",
                    "Look for a derivative rule that changes what it has saved.",
                )
    if "forward" in modes:
        yield "forward mode", np.stack([ys.pack(push(xs.unpack(unit))) for unit in units_in], -1)
        if "batched" in modes:
            yield (
                "batched forward mode",
                ys.pack(vmap(push)(xs.unpack(units_in)), units_in.shape[:1]).T,
            )


def gradcheck(
    f: Callable[..., Any],
    inputs: tuple[Any, ...],
    *,
    raise_exception: bool = True,
    eps: float | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    modes: Sequence[str] = MODES,
) -> bool:
    """Check the derivatives of ``f(*inputs)`` against finite differences, and return True.

    Each argument is a pytree, whose floating-point leaves are varied. By default it checks
    reverse mode, forward mode, both under ``vmap``, and that a pullback repeats. The step ``eps``
    and the tolerances default to what suits the least precise dtype. On a mismatch it raises
    ``GradcheckError``, or returns False if ``raise_exception`` is unset.
    """
    if not {*modes} <= {*MODES} or not {*modes} - {"batched"}:
        raise ArgumentError(f"modes is {modes!r}.", f"Choose from {MODES}, and not only 'batched'.")
    function, xs, ys = _prepare(f, inputs)
    precision = float(max(xs.precision, ys.precision))
    step = precision**0.3 if eps is None else eps
    atol, rtol = (precision**0.38 if given is None else given for given in (atol, rtol))
    expected = _differences(lambda x: ys.pack(function(xs.unpack(x))), xs.vector, step)
    # Rounding a large output limits what differences of it can resolve.
    allowed = atol + rtol * abs(expected) + 4 * precision / step * abs(ys.vector)[:, None]
    try:
        for mode, found in _jacobians(function, xs, ys, modes):
            for row, column in np.argwhere(~(abs(found - expected) <= allowed))[:1]:
                raise GradcheckError(
                    f"in {mode}, the derivative of {ys.name(row)} by {xs.name(column)} is "
                    f"{found[row, column]:.9g}, but finite differences give "
                    f"{expected[row, column]:.9g}.",
                    "Look for stop_gradient or a kink at this point, or try another `eps`.",
                )
    except GradcheckError:
        if raise_exception:
            raise
        return False
    return True


def gradgradcheck(
    f: Callable[..., Any], inputs: tuple[Any, ...], *, raise_exception: bool = True, **options: Any
) -> bool:
    """Check second derivatives: ``gradcheck`` of the pullback, by inputs and cotangents alike."""
    function, xs, ys = _prepare(f, inputs)
    cotangents = ys.unpack(np.random.default_rng(0).uniform(0.5, 1.5, ys.vector.size))

    def pulled_back(*arguments: Any) -> Any:
        return vjp(function, xs.select(arguments[:-1]))[1](arguments[-1])[0]

    return gradcheck(pulled_back, (*inputs, cotangents), raise_exception=raise_exception, **options)
