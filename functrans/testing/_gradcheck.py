"""Compares every way of differentiating a function with finite differences.

Inputs and outputs are laid out as real vectors, a complex number taking two places. Under our
convention a pullback is then simply the transpose of the Jacobian.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans._core import pytree
from functrans._core.errors import ArgumentError, GradcheckError, OutputError
from functrans._core.quiet import quietly
from functrans._core.spec import NDArray
from functrans._transforms.devices import on_host
from functrans._transforms.forward import jvp
from functrans._transforms.functionalize import functionalize
from functrans._transforms.leaves import is_array, is_numeric
from functrans._transforms.reverse import vjp
from functrans._transforms.vmap import vmap
from functrans.testing._differences import Differences, power_of_two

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

    def leaf_sizes(self, vector: NDArray) -> NDArray:
        """For each coordinate, about the vector's largest finite magnitude in that leaf."""
        counts = [np.size(x) * (2 if np.iscomplexobj(x) else 1) for x in self.values]
        parts = np.split(np.nan_to_num(abs(vector), posinf=0), np.cumsum(counts)[:-1])
        return np.repeat([power_of_two(part.max(initial=0)) for part in parts], counts)

    def name(self, place: int) -> str:
        names = pytree.leaf_names(self._structure, self._root)
        return [
            f"{names[position]}{list(index) if index else ''}{part}"
            for position, like in zip(self._positions, self.values, strict=True)
            for index in np.ndindex(np.shape(like))
            for part in ((".real", ".imag") if np.iscomplexobj(like) else ("",))
        ][place]


def _directions(size: int, fast: bool) -> NDArray:
    """As rows: every unit vector, or two random vectors in which no coordinate is small."""
    if not fast:
        return np.eye(size)
    generator = np.random.default_rng(size)
    sixty_fourths = generator.integers(32, 65, (2, size))  # few bits, so that a step is exact
    return np.copysign(sixty_fourths / 64, generator.normal(size=(2, size)))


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
    return rows if _are_unit_vectors(directions) else rows @ directions.T


def _are_unit_vectors(directions: NDArray) -> bool:
    count, size = directions.shape
    return bool(count == size == np.count_nonzero(directions) == directions.trace())


class _Limits(NamedTuple):
    eps: float | None
    atol: float | None
    rtol: float | None


class _Expectation:
    """What differences give for ``out_of @ jacobian @ into.T``, and how far off they may be."""

    def __init__(
        self, differences: Differences, xs: _Coordinates, ys: _Coordinates, fast: bool, atol: float
    ) -> None:
        self._differences, self._atol = differences, atol
        # In a projection each leaf is weighed by its own size, so that none drowns another.
        self._size_of: Callable[[NDArray], NDArray] = ys.leaf_sizes if fast else np.abs
        self.into = _directions(xs.vector.size, fast) * (xs.leaf_sizes(xs.vector) if fast else 1)
        measured = np.stack([self._measure(direction) for direction in self.into], axis=1)
        self._slopes, self._allowed = measured
        sizes = ys.leaf_sizes((abs(self._slopes) + self._allowed).max(axis=0)) if fast else 1
        self.out_of = _directions(ys.vector.size, fast) / sizes
        self.value = _along(self._slopes, self.out_of).T
        self._are_confirmed = np.zeros(len(self.into), bool)

    def _measure(self, direction: NDArray, stretch: float = 1.0) -> NDArray:
        with quietly():
            slopes = self._differences.along(direction, self._size_of, stretch)
            return np.stack([slopes.value, self._differences.allowance(slopes) + self._atol])

    def _are_off(self, found: NDArray) -> NDArray:
        allowed = self._allowed
        if not _are_unit_vectors(self.out_of):
            allowed = np.linalg.norm(allowed[:, None] * self.out_of, axis=-1)
        is_near: NDArray = abs(found - self.value) <= allowed.T
        return ~is_near

    def first_mismatch(self, found: NDArray) -> tuple[int, int] | None:
        while len(off := np.argwhere(self._are_off(found))):
            row, column = off[0]
            if self._are_confirmed[column]:
                return row, column
            # Noise can look smooth by chance, but hardly at three different steps.
            for stretch in (0.75, 1.375):
                slopes, allowed = self._measure(self.into[column], stretch)
                spread = 1.5 * abs(slopes - self._slopes[column])
                self._allowed[column] = np.fmax(self._allowed[column], np.fmax(allowed, spread))
            self._are_confirmed[column] = True
        return None


def _compare(
    function: Any, xs: _Coordinates, ys: _Coordinates, fast: bool, modes: Any, limits: _Limits
) -> None:
    precision = float(max(xs.precision, ys.precision))
    rtol = precision**0.38 if limits.rtol is None else limits.rtol
    differences = Differences(
        lambda x: ys.pack(function(xs.unpack(x))), xs.vector, ys.vector, precision, rtol, limits.eps
    )
    expected = _Expectation(differences, xs, ys, fast, limits.atol or 0.0)
    for mode, found in _projections(function, xs, ys, expected.into, expected.out_of, modes):
        if mismatch := expected.first_mismatch(found):
            row, column = mismatch
            if fast and xs.vector.size * ys.vector.size <= _LOCATE_UP_TO:
                _compare(function, xs, ys, False, modes, limits)  # which names the entry
                return  # or finds every entry right, and the projection's step too long
            what = (
                "a random projection of the Jacobian"
                if fast
                else f"the derivative of {ys.name(row)} by {xs.name(column)}"
            )
            raise GradcheckError(
                f"in {mode}, {what} is {found[row, column]:.9g}, "
                f"but finite differences give {expected.value[row, column]:.9g}.",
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
    reverse mode, forward mode, both under ``vmap``, and that a pullback repeats. Unless ``eps``
    fixes the step, it is found for each input, so the verdict does not depend on the units.
    ``rtol`` defaults to what suits the least precise dtype, and ``atol`` to the differences' own
    error. On a mismatch it raises ``GradcheckError``, or returns False if ``raise_exception`` is
    unset.

    ``modes`` names the checks to make, out of ``"reverse"``, ``"forward"``, ``"batched"`` and
    ``"repeat"``. With ``fast`` it compares only random projections of the Jacobian, at a fixed
    number of calls.
    """
    if not {*modes} <= {*MODES} or not {*modes} - {"batched"}:
        raise ArgumentError(
            f"modes is {modes!r}.", f"Give a tuple of names from {MODES}, and not only 'batched'."
        )
    try:
        _compare(*_prepare(f, inputs), fast, modes, _Limits(eps, atol, rtol))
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
