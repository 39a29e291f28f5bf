"""Compares every way of differentiating a function with finite differences.

Inputs and outputs are laid out as real vectors, a complex number taking two places. Under our
convention a pullback is then simply the transpose of the Jacobian.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from functrans._core import pytree
from functrans._core.errors import ArgumentError, GradcheckError, OutputError
from functrans._core.spec import NDArray
from functrans._transforms.devices import on_host
from functrans._transforms.forward import jvp
from functrans._transforms.functionalize import functionalize
from functrans._transforms.leaves import is_array, is_numeric
from functrans._transforms.reverse import vjp
from functrans._transforms.vmap import vmap

_LOCATE_UP_TO = 1_000_000  # the largest Jacobian in which a fast check looks for the bad entry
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


def _change(before: NDArray, after: NDArray) -> NDArray:
    """An output that stays at one infinity, as a masked logit does, has not changed."""
    change: NDArray = np.subtract(after, before, out=np.zeros_like(after), where=after != before)
    return change


def _differences(
    evaluate: Callable[[NDArray], NDArray], point: NDArray, steps: NDArray, step: float
) -> NDArray:
    """The Jacobian times each direction, as columns, by central differences of fourth order."""
    columns = []
    for shift in step * steps:
        far_back, back, ahead, far_ahead = (evaluate(point + k * shift) for k in (-2, -1, 1, 2))
        near, far = _change(back, ahead), _change(far_back, far_ahead)
        columns.append((8 * near - far) / (12 * step))
    return np.stack(columns, axis=-1)


def _directions(size: int, fast: bool) -> NDArray:
    """As rows: every unit vector, or two random vectors in which no coordinate is small."""
    if not fast:
        return np.eye(size)
    generator = np.random.default_rng(size)
    return np.copysign(generator.uniform(0.5, 1.0, (2, size)), generator.normal(size=(2, size)))


def _prepare(f: Callable[..., Any], inputs: Any) -> tuple[Any, _Coordinates, _Coordinates]:
    """The function as a pure map between lists of floating-point arrays, and both coordinates."""
    if type(inputs) is not tuple:
        raise ArgumentError(
            f"the inputs of a gradient check are a {type(inputs).__name__}, not a tuple.",
            "Give one item per argument, as in (x,).",
        )
    xs = _Coordinates(on_host(inputs), "inputs")
    if not xs.vector.size:
        raise ArgumentError(
            "a gradient check has no floating-point input, so it could not fail.",
            "Pass at least one non-empty float or complex array.",
        )

    def call(values: Sequence[Any]) -> Any:
        return on_host(functionalize(f, write_back=False)(*xs.fill(values)))

    ys = _Coordinates(call(xs.unpack(xs.vector)), "output")
    if not ys.vector.size:
        raise OutputError(
            "a gradient check has no floating-point output, so it could not fail.",
            "Return at least one non-empty float or complex array.",
        )
    return lambda values: ys.select(call(values)), xs, ys


def _projections(
    function: Any, xs: _Coordinates, ys: _Coordinates, into: NDArray, out_of: NDArray, modes: Any
) -> Iterator[tuple[str, NDArray]]:
    """Each mode's name, and its value for ``out_of @ jacobian @ into.T``."""
    point = xs.unpack(xs.vector)

    def push(tangents: Any) -> Any:
        return jvp(function, (point,), (tangents,))[1]

    def pull_each() -> NDArray:
        return np.stack([xs.pack(pullback(ys.unpack(row))[0]) for row in out_of])

    if {"reverse", "repeat"} & {*modes}:
        pullback = vjp(function, point)[1]
        yield "reverse mode", _along(first := pull_each(), into)
        if "batched" in modes:
            found = vmap(pullback)(ys.unpack(out_of))[0]
            yield "batched reverse mode", _along(xs.pack(found, out_of.shape[:1]), into)
        if "repeat" in modes and not np.array_equal(pull_each(), first):
            raise GradcheckError(
                "the pullback gave different answers when it was called again.",
                "Look for a derivative rule that changes what it has saved.",
            )
    if "forward" in modes:
        found = np.stack([ys.pack(push(xs.unpack(row))) for row in into])
        yield "forward mode", _along(found, out_of).T
        if "batched" in modes:
            found = ys.pack(vmap(push)(xs.unpack(into)), into.shape[:1])
            yield "batched forward mode", _along(found, out_of).T


def _along(rows: NDArray, directions: NDArray) -> NDArray:
    """``rows @ directions.T``, except that unit vectors spread no NaN to other entries."""
    return rows if np.count_nonzero(directions) == directions.trace() else rows @ directions.T


def _compare(
    function: Any, xs: _Coordinates, ys: _Coordinates, fast: bool, modes: Any, *limits: Any
) -> None:
    precision = float(max(xs.precision, ys.precision))
    # A step that is a power of two is added to a large input without rounding.
    defaults = 2.0 ** round(np.log2(precision**0.3)), precision**0.38, precision**0.38
    step, atol, rtol = (x if x is not None else y for x, y in zip(limits, defaults, strict=True))
    into, out_of = _directions(xs.vector.size, fast), _directions(ys.vector.size, fast)
    slopes = _differences(lambda x: ys.pack(function(xs.unpack(x))), xs.vector, into, step)
    # Rounding a large output limits what differences of it can resolve.
    size = np.nan_to_num(abs(ys.vector), posinf=0)[:, None]
    errors = atol + rtol * abs(slopes) + 4 * precision / step * size
    expected, allowed = _along(slopes.T, out_of).T, np.sqrt(_along(errors.T**2, out_of**2).T)
    for mode, found in _projections(function, xs, ys, into, out_of, modes):
        for row, column in np.argwhere(~(abs(found - expected) <= allowed))[:1]:
            if fast and xs.vector.size * ys.vector.size <= _LOCATE_UP_TO:
                _compare(function, xs, ys, False, modes, *limits)  # which names the entry
                return  # or finds every entry right, and the projection's step too long
            what = (
                "a random projection of the Jacobian"
                if fast
                else f"the derivative of {ys.name(row)} by {xs.name(column)}"
            )
            raise GradcheckError(
                f"in {mode}, {what} is {found[row, column]:.9g}, "
                f"but finite differences give {expected[row, column]:.9g}.",
                "Look for a wrong rule, stop_gradient or a kink here, or try another `eps`.",
            )


def gradcheck(
    f: Callable[..., Any],
    inputs: tuple[Any, ...],
    *,
    raise_exception: bool = True,
    fast: bool = False,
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

    ``modes`` names the checks to make, out of ``"reverse"``, ``"forward"``, ``"batched"`` and
    ``"repeat"``. With ``fast`` it compares only random projections of the Jacobian, at a fixed
    number of calls.
    """
    if not {*modes} <= {*MODES} or not {*modes} - {"batched"}:
        raise ArgumentError(
            f"modes is {modes!r}.", f"Give a tuple of names from {MODES}, and not only 'batched'."
        )
    try:
        _compare(*_prepare(f, inputs), fast, modes, eps, atol, rtol)
    except GradcheckError:
        if raise_exception:
            raise
        return False
    return True


def gradgradcheck(
    f: Callable[..., Any], inputs: tuple[Any, ...], *, raise_exception: bool = True, **options: Any
) -> bool:
    """Check second derivatives: ``gradcheck`` of the pullback, by inputs and cotangents alike.

    It returns and raises as ``gradcheck`` does, and passes ``options`` on to it.
    """
    function, xs, ys = _prepare(f, inputs)
    cotangents = ys.unpack(np.random.default_rng(0).uniform(0.5, 1.5, ys.vector.size))

    def pulled_back(*arguments: Any) -> Any:
        return vjp(function, xs.select(arguments[:-1]))[1](arguments[-1])[0]

    return gradcheck(pulled_back, (*inputs, cotangents), raise_exception=raise_exception, **options)
