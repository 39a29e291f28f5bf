"""Compare the first and second derivatives of a pointwise function with mpmath's.

A table lists a ``Case`` for each function, and a test passes it to ``check``:

    Case("log", np.log, mp.log, [positive(1.0)], ulps=(1, 2), limits={(inf,): (0, 0)})

The reference is a central difference, taken with as many bits as it needs. So a case supplies no
formula for a derivative, and cannot share a mistake with the rule that it checks.

The points are seeded. With ``FUNCTRANS_SWEEP_LONG=1`` there are many more of them.
"""

import functools
import itertools
import math
import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import mpmath as mp
import numpy as np

import functrans as ft

IS_LONG = os.environ.get("FUNCTRANS_SWEEP_LONG") == "1"

Sampler = Callable[[np.random.Generator, np.finfo], complex]
Point = tuple[complex, ...]
Path = tuple[tuple[str, int], ...]  # (mode, argument) of each derivative, the innermost first

_SEED = 0.75 + 0.5j  # a complex tangent or cotangent, along neither axis
_STEP_BITS = 128  # far below the distance from any float to a singularity
_SCALAR_WIDTH, _VECTOR_WIDTH = 1, 67  # native code has loops above 32 elements


@dataclass(frozen=True)
class Domain:
    """Where an argument lies: ``samplers`` take turns, and each of ``points`` is always tried."""

    samplers: tuple[Sampler, ...] = ()
    points: tuple[complex, ...] = ()
    is_complex: bool = False

    def __or__(self, other: "Domain") -> "Domain":
        return Domain(
            self.samplers + other.samplers,
            self.points + other.points,
            self.is_complex or other.is_complex,
        )

    def __neg__(self) -> "Domain":
        return self.mapped(lambda x: -x)

    def mapped(self, change: Callable[[complex], complex]) -> "Domain":
        samplers = [lambda *state, draw=draw: change(draw(*state)) for draw in self.samplers]
        return Domain(tuple(samplers), tuple(map(change, self.points)), self.is_complex)

    def draw(self, rng: np.random.Generator, facts: np.finfo) -> complex:
        if self.samplers:
            return self.samplers[rng.integers(len(self.samplers))](rng, facts)
        return self.points[rng.integers(len(self.points))]


def at(*points: complex) -> Domain:
    return Domain((), points, any(isinstance(x, complex) for x in points))


def uniform(low: float, high: float) -> Domain:
    return Domain((lambda rng, facts: rng.uniform(low, high),))


def magnitudes(low: float = 0, high: float = math.inf, share: float = 1) -> Domain:
    """Uniform in the exponent, among the normal numbers, or that ``share`` of their exponents."""

    def draw(rng: np.random.Generator, facts: np.finfo) -> float:
        ends = max(low, float(facts.tiny) ** share), min(high, float(facts.max) ** share)
        return math.exp(rng.uniform(*map(math.log, ends)))

    return Domain((draw,))


def beside(centre: float, side: int) -> Domain:
    """Above (1) or below (-1) a nonzero number, at any distance from one ulp to a half of it."""

    def draw(rng: np.random.Generator, facts: np.finfo) -> float:
        return centre + side * abs(centre) * 2.0 ** -rng.uniform(1, facts.nmant)

    return Domain((draw,))


def either_sign(domain: Domain) -> Domain:
    return domain | -domain


def positive(*points: float) -> Domain:
    return magnitudes() | magnitudes(1e-3, 1e3) | at(*points)


def plane(real: Domain, imaginary: Domain) -> Domain:
    """Complex numbers. A part that is zero keeps its sign, and so picks a side of a branch cut."""
    points = itertools.starmap(complex, itertools.product(real.points, imaginary.points))
    return Domain((lambda *s: complex(real.draw(*s), imaginary.draw(*s)),), tuple(points), True)


@dataclass(frozen=True)
class Case:
    """A function, its counterpart in mpmath, and how far their derivatives may differ.

    A derivative ``d`` may be off by ``ulps * eps * abs(d)``, where ``ulps`` has an entry for each
    order and ``eps`` is that of the dtype. Any error below the least normal number is forgiven.
    For complex numbers, ``abs(d)`` is the largest derivative along the real and imaginary axes.
    """

    name: str
    function: Callable[..., np.ndarray]
    reference: Callable[..., mp.mpf | mp.mpc]
    domains: Sequence[Domain]
    ulps: Sequence[float]  # with one entry, second derivatives are not checked
    # Also allow for what moving each argument by so many ulps does to the derivative. This is
    # for ill-conditioned places, such as the zeros of a derivative.
    argument_ulps: float = 0
    absolute: float = 0  # also allow an error of so many eps, whatever the derivative's size
    differentiated: Sequence[int] | None = None  # by default, all arguments
    where: Callable[..., bool] | None = None  # which combinations of arguments to keep
    # Poles and infinities, where no difference can be taken: point -> (gradient, Hessian), over
    # the differentiated arguments. Either may be one number, and None stands for "no limit".
    limits: Mapping[Point, tuple[object, object]] = field(default_factory=dict)
    dtypes: Sequence[type] = (np.float64, np.float32)  # or their complex counterparts
    counts: tuple[int, int] = (24, 400)  # of random points, in the quick and the long sweep

    def __str__(self) -> str:
        return self.name

    @property
    def positions(self) -> Sequence[int]:
        return self.differentiated or range(len(self.domains))


def _points(case: Case, dtype: type) -> list[Point]:
    """Listed and random points, rounded to the dtype so that both sides get the same numbers."""
    rng, facts = np.random.default_rng(zlib.crc32(case.name.encode())), np.finfo(dtype)

    def random_point() -> list[complex]:
        return [domain.draw(rng, facts) for domain in case.domains]

    points = [random_point() for _ in range(case.counts[IS_LONG])]
    for position, domain in enumerate(case.domains):
        for listed in domain.points:
            points.append(random_point())
            points[-1][position] = listed
    if len(case.domains) > 1:
        points += itertools.product(*(domain.points for domain in case.domains))
    rounded = zip(*(column.tolist() for column in _columns(case, points, dtype)), strict=True)
    return [
        point
        for point, drawn in zip(rounded, points, strict=True)
        # A listed number may be out of this dtype's range.
        if all(np.isfinite(x) and (x == 0) == (y == 0) for x, y in zip(point, drawn, strict=True))
        and (case.where is None or case.where(*point))
    ]


def _columns(case: Case, points: Sequence[Point], dtype: type) -> list[np.ndarray]:
    return [
        np.array(column, np.result_type(dtype, np.complex64) if domain.is_complex else dtype)
        for domain, column in zip(case.domains, zip(*points, strict=True), strict=True)
    ]


def _off_zero(x: complex, point: Point) -> mp.mpf | mp.mpc:
    """mpmath has no signed zero, so a zero moves a little to the side that its sign gives.

    So does a tiny part of a complex number, or else a step could cross a branch cut.
    """
    if x:
        nudge = mp.ldexp(min(abs(mp.mpc(x)), 1), 8 - _STEP_BITS)
    else:  # so little that it underflows even when divided by the cube of another argument
        nudge = mp.ldexp(1, -1200 + 3 * min([0, *(mp.mag(other) for other in point if other)]))
    real, imaginary = (math.copysign(1, a) * max(abs(a), nudge) for a in (x.real, x.imag))
    return mp.mpc(real, imaginary) if isinstance(x, complex) else mp.mpf(real)


class _Exact:
    """The derivatives of a case's reference at one point."""

    def __init__(self, case: Case, point: Point, facts: np.finfo, moved: int | None = None) -> None:
        self.case, self.point, self.facts = case, point, facts
        self.centre = [_off_zero(x, point) for x in point]
        if moved is not None:
            self.centre[moved] = mp.fmul(self.centre[moved], 1 - float(facts.eps), exact=True)
        self.steps = [mp.ldexp(1, min(mp.mag(x), 0) - _STEP_BITS) for x in self.centre]
        self.bits = 2 * _STEP_BITS + 96 + max(0, *map(mp.mag, self.centre))
        self.value = functools.cache(self._value)
        self.partial = functools.cache(self._partial)
        self.size = functools.cache(self._size)

    def _value(self, bits: int, offsets: tuple[complex, ...]) -> mp.mpf | mp.mpc:
        moves = zip(self.centre, self.steps, offsets, strict=True)
        return self.case.reference(*(x + step * n if n else x for x, step, n in moves))

    def _partial(self, *axes: tuple[int, complex]) -> mp.mpf | mp.mpc:
        """The derivative along each (argument, 1 or 1j) in turn."""
        while True:
            with mp.workprec(self.bits):
                terms = []
                for signs in itertools.product((1, -1), repeat=len(axes)):
                    offsets = [0] * len(self.point)
                    for sign, (position, unit) in zip(signs, axes, strict=True):
                        offsets[position] += sign * unit
                    terms.append(math.prod(signs) * self.value(self.bits, tuple(offsets)))
                width = mp.fprod(2 * self.steps[position] for position, _ in axes)
                slope = mp.fsum(terms) / width
                noise = mp.ldexp(max(map(abs, terms)) / width, -self.bits)
            if not mp.isfinite(slope):
                raise ValueError(f"the reference of {self.case} is not finite near {self.point}")
            if noise <= mp.ldexp(max(abs(slope), float(self.facts.tiny)), -64):
                return slope
            self.bits *= 2  # the difference cancelled, as it does where a function levels off

    def _units(self, position: int) -> tuple[complex, ...]:
        return (1, 1j) if self.case.domains[position].is_complex else (1,)

    def _size(self, *positions: int) -> mp.mpf:
        axes = ([(position, unit) for unit in self._units(position)] for position in positions)
        return max(abs(self.partial(*sorted(along, key=str))) for along in itertools.product(*axes))

    def along(self, path: Path, is_complex: Mapping[Path, bool], *axes: tuple) -> mp.mpf | mp.mpc:
        """What ``_derivative`` should give for this path, differentiated again along ``axes``."""
        if not path:
            return self.partial(*sorted(axes, key=str))
        inner, (mode, position) = path[:-1], path[-1]
        units = self._units(position)
        parts = [self.along(inner, is_complex, (position, unit), *axes) for unit in units]
        if mode == "forward":
            return parts[0] * _SEED.real + parts[1] * _SEED.imag if len(units) > 1 else parts[0]
        cotangent = _SEED.conjugate() if is_complex[inner] else 1
        return sum(unit * mp.re(cotangent * part) for unit, part in zip(units, parts, strict=True))


def _seed(like: np.ndarray) -> np.ndarray:
    return np.full(like.shape, _SEED if like.dtype.kind == "c" else 1, like.dtype)


def _derivative(function: Callable[..., np.ndarray], path: Path, *arguments: np.ndarray):
    if not path:
        return function(*arguments)
    mode, position = path[-1]

    @ft.along_path  # the rules themselves are on trial, not what neighbours say
    def of_one(x):
        others = (*arguments[:position], x, *arguments[position + 1 :])
        return _derivative(function, path[:-1], *others)

    x = arguments[position]
    if mode == "forward":
        return ft.jvp(of_one, (x,), (_seed(x),))[1]
    out, pull = ft.vjp(of_one, x)
    return pull(_seed(out))[0]


def _runs(case: Case, paths: list[Path], columns: list[np.ndarray]) -> Iterator[tuple]:
    """Each way of running, with the derivatives that it gives: an array for each path."""

    def derivatives(*arguments):
        return [_derivative(case.function, path, *arguments) for path in paths]

    yield "eager", derivatives(*columns)
    compiled, count = ft.jit(derivatives), len(columns[0])
    widths = {"vector code": _VECTOR_WIDTH}
    # Compiling takes most of the quick sweep's time, so it tries scalar code in one dtype only.
    if IS_LONG or all(column.dtype == np.float64 for column in columns):
        widths["scalar code"] = _SCALAR_WIDTH
    for name, width in widths.items():
        blocks = np.resize(np.arange(count), (math.ceil(count / width), width))
        results = [compiled(*(column[block] for column in columns)) for block in blocks]
        yield name, [np.concatenate(parts)[:count] for parts in zip(*results, strict=True)]


@dataclass(frozen=True)
class Error:
    """One derivative at one point, and its error in the units of ``Case.ulps``."""

    ulps: float
    point: Point
    path: Path
    run: str
    found: complex
    expected: complex

    def __str__(self) -> str:
        how = " over ".join(f"{mode} {position}" for mode, position in reversed(self.path))
        return (
            f"at {self.point}, {how}, {self.run}: {self.found}, not {self.expected} "
            f"({self.ulps:.3g} ulps)"
        )


def _errors_at(case: Case, point: Point, facts: np.finfo, found: dict, is_complex: dict):
    """``found`` maps each path to the value from each run."""
    exact = _Exact(case, point, facts)
    moved = [_Exact(case, point, facts, n) for n in range(len(point)) if case.argument_ulps]
    eps, largest = float(facts.eps), float(facts.max)
    for path, values in found.items():
        expected = exact.along(path, is_complex)
        size = exact.size(*(position for _, position in path))
        if size > largest / 4 and (any(is_complex.values()) or size < largest * 4):
            continue  # on the brink either answer is fair, and complex overflow gives NaN
        rounded, unit = complex(expected), eps * float(size)
        for run, value in values.items():
            if size > largest:
                ulps = 0 if value == math.copysign(math.inf, rounded.real) else math.inf
            else:
                excess = abs(value - rounded) - float(facts.tiny) - case.absolute * eps
                if moved and excess > unit:  # this costs more differences, so only when it matters
                    shifts = (abs(other.along(path, is_complex) - expected) for other in moved)
                    excess -= case.argument_ulps * float(sum(shifts))
                ulps = 0 if excess <= 0 else excess / unit if unit and excess > 0 else math.inf
            yield Error(ulps, point, path, run, value, rounded if rounded.imag else rounded.real)


def _errors_in_limit(case: Case, point: Point, facts: np.finfo, found: dict):
    for path, values in found.items():
        shape = (len(case.positions),) * len(path)
        table = np.broadcast_to(np.array(case.limits[point][len(path) - 1], object), shape)
        expected = table[tuple(case.positions.index(position) for _, position in path)]
        for run, value in values.items():
            if expected is not None and value != expected:
                ulps = abs(value / expected - 1) / float(facts.eps) if expected else math.inf
                yield Error(ulps if ulps == ulps else math.inf, point, path, run, value, expected)


def errors(case: Case, dtype: type) -> Iterator[Error]:
    """The error of every derivative, in every mixture of modes, eagerly and compiled."""
    steps = list(itertools.product(("forward", "reverse"), case.positions))
    paths = [p for n in range(len(case.ulps)) for p in itertools.product(steps, repeat=n + 1)]
    with np.errstate(all="ignore"):
        ordinary = _points(case, dtype)
        points = ordinary + list(case.limits)
        columns = _columns(case, points, dtype)
        runs = dict(_runs(case, paths, columns))
        outputs = {(): case.function(*columns), **dict(zip(paths, runs["eager"], strict=True))}
    is_complex = {path: np.iscomplexobj(output) for path, output in outputs.items()}
    for row, point in enumerate(points):
        found = {
            path: {run: results[n][row].item() for run, results in runs.items()}
            for n, path in enumerate(paths)
        }
        if row < len(ordinary):
            yield from _errors_at(case, point, np.finfo(dtype), found, is_complex)
        else:
            yield from _errors_in_limit(case, point, np.finfo(dtype), found)


def check(case: Case) -> None:
    """Fail, naming the worst points, if any derivative exceeds the case's bound."""
    for dtype in case.dtypes:
        beyond = [e for e in errors(case, dtype) if e.ulps > case.ulps[len(e.path) - 1]]
        worst = {repr(e.point): e for e in sorted(beyond, key=lambda e: (-len(e.path), e.ulps))}
        listed = "\n".join(map(str, sorted(worst.values(), key=lambda e: -e.ulps)[:8]))
        assert not beyond, f"{case} in {dtype.__name__} fails at {len(worst)} points:\n{listed}"
