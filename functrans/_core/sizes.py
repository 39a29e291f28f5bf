"""Symbolic sizes: integers that stand for a length which varies from call to call.

A ``Size`` goes wherever a length does, in shapes, strides and slices, so the rest of the library
is written for plain integers. It is a polynomial, and also has a *present* value. Arithmetic gives
another polynomial. A comparison is answered from the present values, and leaves a *guard*, which
every later set of sizes must pass. Whatever demands a real ``int`` *pins* the size: that is a guard
which only the present value passes. So code that knows nothing of sizes is never wrong about them.

    x[:5]         # leaves the guard `batch >= 5`
    x[1:]         # has the length `batch - 1`
    range(batch)  # pins it

A guard that protects only a short cut would refuse sizes for nothing. See ``for_any_size``.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
import os
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias, TypeVar, cast, final

import numpy as np

from functrans._core import polynomials
from functrans._core.errors import EscapedValueError, UnsupportedError
from functrans._core.polynomials import Polynomial
from functrans._core.source import SourceLine, is_ours, user_line

if TYPE_CHECKING:
    from functrans._core.spec import Value

Function = TypeVar("Function", bound=Callable[..., object])
Values: TypeAlias = Mapping[str, int]  # of each symbol, and of what is derived from those

OPEN: list[Sizes] = []  # in any thread. While it is empty, no code need look for a Size.
RELATIONS = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge}
_serials = itertools.count()
_FOR_ANY_SIZE: set[types.CodeType] = set()
# These rooms act for the user, whose text and keys must be those of the real number.
_ACT_FOR_USERS = tuple(
    os.sep + room + os.sep for room in ("_routing", "_staging", "_state", "_data")
)


def for_any_size(function: Function) -> Function:
    """Declare that what a function does for long and unrelated axes is right for all others.

    Its comparisons then leave no guards. To it a size is further from zero than any plain number,
    and equals only the same polynomial.
    """
    pending = [function.__code__]
    while pending:
        _FOR_ANY_SIZE.add(code := pending.pop())
        pending += [x for x in code.co_consts if isinstance(x, types.CodeType)]
    return function


class Guard(NamedTuple):
    """That a polynomial stands in a relation to zero."""

    terms: Polynomial
    relation: str

    def holds(self, values: Values) -> bool:
        return bool(RELATIONS[self.relation](polynomials.value_at(self.terms, values), 0))

    def text(self, name_of: Callable[[str], str] = str) -> str:
        left = tuple(term for term in self.terms if term[1] > 0)
        sides = left, polynomials.plus(left, self.terms, -1)
        if polynomials.as_number(left) is None:
            return f" {self.relation} ".join(polynomials.text(x, name_of) for x in sides)
        mirrored = self.relation.replace(">", "<")
        return f" {mirrored} ".join(polynomials.text(x, name_of) for x in reversed(sides))


class Derived(NamedTuple):
    """A factor that is a function of other sizes, such as a quotient."""

    function: Callable[..., int]
    arguments: tuple[Polynomial, ...]


class Sizes:
    """The symbols of one trace, each at least 1, and all that the trace has assumed of them."""

    # A capture sets these: how to add an op to it, and how to make a traced Python number.
    record: Callable[[str, Sequence[Value], dict[str, object]], Value] | None = None
    number: Callable[[Size], object] = operator.index

    def __init__(self, present: Values, writes_code: bool = False) -> None:
        self.symbols, self.present = tuple(present), dict(present)
        self.serial = next(_serials)
        self.writes_code = writes_code  # in which case even our own text of a size pins it
        self.derived: dict[str, Derived] = {}
        self.guards: dict[Guard, SourceLine | None] = {}
        self.pinned: tuple[str, SourceLine | None] | None = None  # the first, and where
        self.last_unequal: tuple[str, str] | None = None  # two symbols that were found to differ
        self.doubts: dict[Polynomial, None] = {}  # see `doubt`
        self._lows = dict.fromkeys(present, 1)
        self._is_open = self._is_peeking = False
        self._successor: Sizes | None = None
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        OPEN.append(self)
        self._is_open = True
        return self

    def __exit__(self, *exception: object) -> None:
        OPEN.remove(self)
        self._is_open, self.record, self.number = False, None, operator.index

    @contextlib.contextmanager
    def reopened(self) -> Iterator[Sizes]:
        """A copy to which our sizes belong for a while, so that more can be assumed of them."""
        with self._lock, Sizes({name: self.present[name] for name in self.symbols}) as other:
            other.derived, other.guards = self.derived.copy(), self.guards.copy()
            other.present, other._lows = self.present.copy(), self._lows.copy()
            before, self._successor = self._successor, other
            try:
                yield other
            finally:
                self._successor = before

    def size(self, terms: Polynomial) -> int:
        number = polynomials.as_number(terms)
        return cast(int, Size(self, terms)) if number is None else number

    def symbol(self, name: str) -> int:
        return self.size(polynomials.variable(name))

    def derive(self, name: str, derived: Derived, low: int | None) -> int:
        if name not in self.derived:
            self.derived[name] = derived
            self.present[name] = _applied(derived, self.present)
            self._lows |= {} if low is None else {name: low}
        return self.symbol(name)

    def quotient(self, a: Polynomial, b: Polynomial) -> int:
        """``a // b``."""
        self.decide(b, "!=")
        whole, rest = polynomials.divided(a, b)
        if not rest or (polynomials.as_number(rest) and polynomials.as_number(b)):
            left = polynomials.value_at(rest, {}) // polynomials.value_at(b, self.present)
            return self.size(whole) + left
        rest, b = polynomials.cancelled(rest, b)  # so that `3 * n // 6` is `n // 2`
        a_low, b_low = (polynomials.least(x, self._lows) for x in (rest, b))
        low = None if a_low is None or a_low < 0 or b_low is None or b_low < 1 else 0
        if low is not None and a_low and (divisor := polynomials.as_number(b)):
            low = a_low // divisor
        name = f"({' // '.join(_bracketed(x) for x in (rest, b))})"
        return self.size(whole) + self.derive(name, Derived(operator.floordiv, (rest, b)), low)

    def completed(self, symbols: Values) -> Values:
        """The values of the symbols, and of all that is derived from them."""
        values = dict(symbols)
        for name, derived in self.derived.items():
            values[name] = _applied(derived, values)
        return values

    def assumptions(self) -> list[str]:
        """The guards that a reader needs: those that some small sizes would break, and no other."""
        alike = [dict.fromkeys(self.symbols, n) for n in (*range(1, 65), 10**6, 10**6 + 1)]
        usual = {name: self.present[name] for name in self.symbols}
        apart = [usual | {name: x[name]} for x in alike for name in self.symbols]
        trials, shown = list(map(self.completed, alike + apart)), []
        for guard in sorted(self.guards, key=lambda x: sum(map(x.holds, trials))):
            if len(passed := list(filter(guard.holds, trials))) < len(trials):
                trials = passed
                shown.append(guard.text())
        return shown

    def broken_guard(self, values: Values) -> Guard | None:
        return next((guard for guard in self.guards if not guard.holds(values)), None)

    def decide(self, terms: Polynomial, relation: str, from_two: bool = False) -> bool:
        """Whether a polynomial stands in a relation to zero. What is not proved is guarded."""
        lows = self._lows | {x: max(self._lows[x], 2) for x in self.symbols if from_two}
        if (proved := _proved(terms, relation, lows)) is not None:
            return proved
        if not self._is_open and relation != ">=":
            return relation == "!="  # as a reader compares two shapes
        guard = Guard(terms, relation)
        if not (holds := guard.holds(self.present)):
            opposite = polynomials.plus(polynomials.constant(-1), terms, -1)
            other = {"==": "!=", "!=": "=="}.get(relation)
            guard = Guard(terms, other) if other else Guard(opposite, ">=")
        self.assume(guard)
        return holds

    def assume(self, guard: Guard, line: SourceLine | None = None) -> None:
        if not self._is_open:
            raise EscapedValueError(
                "a symbolic size was needed as a number, after the trace that it belongs to.",
                "Have custom rules take sizes from their arguments, or trace with fixed sizes.",
            )
        if self._is_peeking or guard in self.guards:
            return
        self.guards[guard] = line = line or user_line()
        moving = [term for term in guard.terms if term[0]]
        names = [x for factors, _ in moving for x in factors]
        if guard.relation == "==" and set(names) <= set(self.symbols):
            self.pinned = self.pinned or (names[0], line)
        elif guard.relation == "!=" and len({*names} & {*self.symbols}) == len(guard.terms) == 2:
            self.last_unequal = names[0], names[1]
        elif guard.relation == ">=" and len(names) == 1 and moving[0][1] > 0:
            rest = polynomials.value_at(guard.terms, {names[0]: 0})
            low = -(rest // moving[0][1])
            self._lows[names[0]] = max(low, self._lows.get(names[0], low))

    def require(self, n: int) -> None:
        """Leave a guard that a number is not negative, or else that it is, as it is at present."""
        size: object = n
        if type(size) is Size:
            self.decide(size.terms, ">=")

    def settle_doubts(self) -> None:
        for terms in self.doubts:
            if not self.decide(terms, "!="):  # so a choice was wrong for these very sizes
                self.pin(terms)

    def pin(self, terms: Polynomial) -> int:
        value = polynomials.value_at(terms, self.present)
        self.assume(Guard(polynomials.plus(terms, polynomials.constant(value), -1), "=="))
        if not self._is_peeking:
            self.pinned = self.pinned or (polynomials.text(terms), user_line())
        return value


def _applied(derived: Derived, values: Values) -> int:
    arguments = [polynomials.value_at(x, values) for x in derived.arguments]
    try:
        return derived.function(*arguments)
    except ArithmeticError:  # as for a divisor of zero, which a guard is about to refuse
        return 0


def _bracketed(terms: Polynomial) -> str:
    text = polynomials.text(terms)
    return text if " " not in text else f"({text})"


def _proved(terms: Polynomial, relation: str, lows: Values) -> bool | None:
    if (number := polynomials.as_number(terms)) is not None:
        return bool(RELATIONS[relation](number, 0))
    low = polynomials.least(terms, lows)
    if low is not None and low >= (relation != ">="):
        return relation != "=="
    opposite = polynomials.least(polynomials.plus((), terms, -1), lows)
    return relation == "!=" if opposite is not None and opposite > 0 else None


@contextlib.contextmanager
def peeking() -> Iterator[None]:
    """For checks, whose findings go into no trace: sizes act as their present values."""
    before = [(sizes, sizes._is_peeking) for sizes in OPEN]
    for sizes, _ in before:
        sizes._is_peeking = True
    try:
        yield
    finally:
        for sizes, was_peeking in before:
            sizes._is_peeking = was_peeking


def _is_for_the_user(frame: types.FrameType) -> bool:
    filename = frame.f_code.co_filename
    return not is_ours(filename) or any(room in filename for room in _ACT_FOR_USERS)


def _arithmetic(
    name: str, rule: Callable[[Sizes, Polynomial, Polynomial], int] | None = None
) -> tuple[Callable[[Size, object], object], ...]:
    """An operator and its reflection. What is no size is worked out by the program."""
    function = getattr(operator, f"__{name}__")

    def apply(size: Size, a: object, b: object) -> object:
        if rule is not None and _are_integers(a, b):
            return rule(size.sizes, size.terms_of(a), size.terms_of(b))
        is_number = all(isinstance(x, int | float | complex) or hasattr(x, "dtype") for x in (a, b))
        return function(*map(as_number if is_number else _pinned, (a, b)))

    return (lambda self, x: apply(self, self, x)), (lambda self, x: apply(self, x, self))


def _comparison(name: str, relation: str, sign: int, slack: int) -> Callable[[Size, object], Any]:
    """One that holds if ``sign * (self - other) - slack`` stands in the relation to zero."""
    function = getattr(operator, name)

    def compare(self: Size, other: object) -> object:
        if not _are_integers(other):
            is_number = isinstance(other, float | complex) or hasattr(other, "dtype")
            if type(other) is str and not self.sizes._is_open and relation != ">=":
                return function(str(self), other)
            return function(as_number(self), other) if is_number else NotImplemented
        if (
            type(other) is Size
            and not (self.sizes._is_open or other.sizes._is_open)
            and relation != ">="
        ):
            return function(self.terms, other.terms)  # as a reader compares two graphs
        difference = polynomials.plus(self.terms, self.terms_of(other), -1)
        is_free = sys._getframe(1).f_code in _FOR_ANY_SIZE and not self.sizes._is_peeking
        if is_free and relation != ">=":
            return function(difference, ())
        if is_free and type(other) is not Size:
            return function(1 if self.value >= 0 else -1, 0)
        terms = polynomials.plus(polynomials.constant(-slack), difference, sign)
        return self.sizes.decide(terms, relation, from_two=is_free)

    return compare


def _are_integers(*numbers: object) -> bool:
    return {int, bool, Size}.issuperset(map(type, numbers))


def _pinned(x: object) -> object:
    return operator.index(x) if type(x) is Size else x


def _remainder(sizes: Sizes, a: Polynomial, b: Polynomial) -> int:
    return sizes.size(a) - sizes.size(b) * sizes.quotient(a, b)


@final
class Size:
    """A length that is known only when the program runs. It passes for an ``int``."""

    __slots__ = ("_sizes", "terms", "value")

    def __init__(self, sizes: Sizes, terms: Polynomial) -> None:
        self._sizes, self.terms = sizes, terms
        self.value = polynomials.value_at(terms, sizes.present)

    @property
    def sizes(self) -> Sizes:
        return self._sizes._successor or self._sizes

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def terms_of(self, x: object) -> Polynomial:
        if type(x) is not Size:
            return polynomials.constant(int(cast(int, x)))
        if x.sizes is not self.sizes:
            raise UnsupportedError(
                f"the symbolic sizes {self!r} and {x!r} belong to different traces.",
                "Pass every array that has a symbolic size as an argument.",
            )
        return x.terms

    def __index__(self) -> int:
        return self.sizes.pin(self.terms)

    __int__ = __index__

    def __float__(self) -> float:
        return float(self.__index__())

    def __array__(self, dtype: np.dtype[np.generic] | None = None, copy: object = None) -> Value:
        return np.array(self.__index__(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object) -> Any:
        return getattr(ufunc, method)(*map(as_number, args), **kwargs)

    def __getattr__(self, name: str) -> object:
        if name.startswith("_") or not hasattr(int, name):
            raise AttributeError(f"'int' object has no attribute '{name}'")
        return getattr(self.__index__(), name)

    def __bool__(self) -> bool:
        is_free = sys._getframe(1).f_code in _FOR_ANY_SIZE
        return is_free or self.sizes.decide(self.terms, "!=")

    def __hash__(self) -> int:
        sizes = self.sizes
        is_key = sizes._is_open and not sizes.writes_code and _is_for_the_user(sys._getframe(1))
        return hash(self.__index__()) if is_key else hash((sizes.serial, self.terms))

    def _text(self, caller: types.FrameType, specification: str = "") -> str:
        if self.sizes._is_open and (self.sizes.writes_code or _is_for_the_user(caller)):
            return format(self.__index__(), specification)
        return polynomials.text(self.terms)

    def __repr__(self) -> str:
        return self._text(sys._getframe(1))

    def __format__(self, specification: str) -> str:
        return self._text(sys._getframe(1), specification)

    def __reduce_ex__(self, protocol: object) -> tuple[type, tuple[int]]:
        return int, (self.__index__(),)

    def _itself(self, *ignored: object) -> Self:
        return self

    __pos__ = __floor__ = __ceil__ = __trunc__ = __copy__ = __deepcopy__ = _itself

    def __round__(self, ndigits: int | None = None) -> object:
        return self if (ndigits or 0) >= 0 else round(self.__index__(), ndigits)

    def __neg__(self) -> int:
        return self.sizes.size(polynomials.plus((), self.terms, -1))

    def __invert__(self) -> int:
        return -self - 1

    def __abs__(self) -> object:
        return self if self.sizes.decide(self.terms, ">=") else -self

    def __pow__(self, exponent: int) -> object:
        if type(exponent) is not int or not 0 <= exponent <= 8:
            return operator.pow(as_number(self), as_number(exponent))
        return cast(int, self) * cast(int, self) ** (exponent - 1) if exponent else 1

    def __divmod__(self, other: int) -> tuple[object, object]:
        return cast(int, self) // other, cast(int, self) % other

    def __rdivmod__(self, other: int) -> tuple[object, object]:
        return other // cast(int, self), other % cast(int, self)

    __add__, __radd__ = _arithmetic("add", lambda s, a, b: s.size(polynomials.plus(a, b)))
    __sub__, __rsub__ = _arithmetic("sub", lambda s, a, b: s.size(polynomials.plus(a, b, -1)))
    __mul__, __rmul__ = _arithmetic("mul", lambda s, a, b: s.size(polynomials.product(a, b)))
    __floordiv__, __rfloordiv__ = _arithmetic("floordiv", Sizes.quotient)
    __mod__, __rmod__ = _arithmetic("mod", _remainder)
    __truediv__, __rtruediv__ = _arithmetic("truediv")
    __and__, __rand__ = _arithmetic("and")
    __or__, __ror__ = _arithmetic("or")
    __xor__, __rxor__ = _arithmetic("xor")
    __lshift__, __rlshift__ = _arithmetic("lshift")
    __rshift__, __rrshift__ = _arithmetic("rshift")
    _, __rpow__ = _arithmetic("pow")
    __eq__, __ne__ = _comparison("eq", "==", 1, 0), _comparison("ne", "!=", 1, 0)
    __ge__, __gt__ = _comparison("ge", ">=", 1, 0), _comparison("gt", ">=", 1, 1)
    __le__, __lt__ = _comparison("le", ">=", -1, 0), _comparison("lt", ">=", -1, 1)


def is_symbolic(n: object) -> bool:
    return type(n) is Size


@for_any_size
def is_one(n: int) -> bool:
    """Whether a length is 1 in every call."""
    return n == 1


def are_equal(a: object, b: object) -> bool:
    """A comparison that is guarded, even for a caller that is ``for_any_size``."""
    return a == b


@for_any_size
def is_stretched(n: int, target: int) -> bool:
    """Whether broadcasting repeats an axis. Two polynomials that differ may be equal by a guard."""
    return n != target and (n == 1 or not are_equal(n, target))


def doubt(differences: Iterable[object]) -> None:
    """Note that a choice took these not to be zero. They get guards if it proves to matter."""
    for x in differences:
        if type(x) is Size:
            x.sizes.doubts[x.terms] = None


def sizes_of(numbers: Iterable[object]) -> Sizes | None:
    """What the symbolic ones among some numbers belong to, if there are any."""
    return next((x.sizes for x in numbers if type(x) is Size), None)


def as_number(x: object) -> Any:
    """A size as the traced Python number that the program works out. Anything else as it is."""
    return x.sizes.number(x) if type(x) is Size else x


def typical(n: int) -> int:
    """The present value, with no guard. It is for choices of which every outcome is right."""
    size: object = n
    return size.value if type(size) is Size else n


def at_least(n: int) -> int:
    """The least that a length, which is not 0, can be under the guards so far."""
    size: object = n
    return max(polynomials.least(size.terms, size.sizes._lows) or 1, 1) if type(size) is Size else n


def whole(n: Any) -> int:
    """``operator.index``, which leaves a size as it is."""
    return cast(int, n) if type(n) is Size else operator.index(n)


def computed(function: Callable[..., int], *arguments: int) -> int:
    """A function of sizes, whose result is at least 1. It is called again for each new set."""
    if (sizes := sizes_of(arguments)) is None:
        return function(*arguments)
    size = next(x for x in cast(tuple[object, ...], arguments) if type(x) is Size)
    derived = Derived(function, tuple(map(size.terms_of, arguments)))
    known = (name for name, other in sizes.derived.items() if other == derived)
    return sizes.derive(next(known, f"({len(sizes.derived)})"), derived, 1)


@for_any_size
def common_factor(a: int, b: int) -> int:
    """``math.gcd``. Of polynomials, one is taken if it divides the other."""
    if sizes_of((a, b)) is None:
        return math.gcd(a, b)
    return a if not b else b if not a % b else a if not b % a else 1


def split_address(address: Any, stride: int) -> tuple[Any, Any]:
    """``divmod`` of places, whose quotient is a plain index or a polynomial."""
    size: object = stride
    if type(size) is not Size or not _are_integers(address):
        return address // stride, address % stride
    steps, rest = map(size.sizes.size, polynomials.divided(size.terms_of(address), size.terms))
    more = typical(rest) // size.value
    rest -= more * stride
    for bound in rest, stride - 1 - rest:
        size.sizes.decide(size.terms_of(bound), ">=")
    return steps + more, rest


def picked(item: slice, length: int) -> tuple[int, int, int]:
    """The start, the count and the step of a slice."""
    if OPEN and sizes_of((length, item.start, item.stop)):
        return _picked(item, length)
    chosen = range(length)[item]
    return chosen.start, len(chosen), chosen.step


def _picked(item: slice, length: int) -> tuple[int, int, int]:
    step = range(1)[:: item.step].step
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def placed(end: int | None, default: int) -> int:
        if end is None:
            return default
        if (end := whole(end)) < 0:
            return end + length if end + length >= low else low
        return end if end <= high else high

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = placed(item.start, first), placed(item.stop, last)
    distance = stop - start if step > 0 else start - stop
    return start, (distance + abs(step) - 1) // abs(step) if distance >= 0 else 0, step
