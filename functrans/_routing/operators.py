"""Operators in routed code. Most operands need nothing, since an Array has operators of its own."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from functrans._array import registry
from functrans._array.array import Array
from functrans._array.foreign import Role, role_of
from functrans._array.operands import as_array, has_array
from functrans._array.overlays import OVERLAYS, overlaid, overlaid_within, with_items_overlaid
from functrans._core.sizes import Size
from functrans._routing import writes
from functrans._routing.following import python_method
from functrans._routing.rewrite import OPERATORS
from functrans._routing.router import call_now
from functrans._state.effects import as_text
from functrans._state.journal import current_journal
from functrans._state.places import ATOMS, CONTAINERS, class_attribute

# Arithmetic among these stays among these, and calls on no code that needs routing.
NUMBERS = frozenset(
    {
        Array,
        *(cls for cls in ATOMS if issubclass(cls, int | float | complex | np.number | np.bool_)),
    }
)

PLAIN_SCALARS = NUMBERS - {Array}
PLAIN_OPERANDS = PLAIN_SCALARS | {np.ndarray}

_REFLECTED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_IN_PLACE = {name: getattr(operator, f"__i{name}__") for name in OPERATORS.values()}
_BINARY = {name: getattr(operator, f"__{name}__") for name in OPERATORS.values()}
_METHODS = [f"__{side}{name}__" for name in OPERATORS.values() for side in ("", "r")]
_METHODS += [f"__{name}__" for name in (*_REFLECTED, "neg", "pos", "invert")]
_AS_THEY_ARE = NUMBERS | ATOMS | {dict, set, frozenset, type, Size}


class _MeetsArrays:
    """A list or tuple of traced values. Beside an ndarray, NumPy would try to convert it."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object) -> Any:
        return registry.call(ufunc, overlaid_within(list(map(_bare, args))), kwargs)


class _List(_MeetsArrays, list[object]):
    pass


class _Tuple(_MeetsArrays, tuple[object, ...]):
    pass


class _Operand:
    """An object with operators of its own. Python calls ours, which route them."""

    __slots__ = ("value",)
    __array_ufunc__ = None  # so that an array on the left leaves the operation to us
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, value: object) -> None:
        self.value = value


class _Right(_Operand):
    """The right side of a comparison. Nothing else tells that ``a < b`` is now ``b > a``."""

    __slots__ = ()


def _bare(x: Any) -> Any:
    cls = _Operand if type(x) is _Right else type(x)
    return (
        x.value
        if cls is _Operand
        else list(x)
        if cls is _List
        else tuple(x)
        if cls is _Tuple
        else x
    )


def _forward(name: str) -> Callable[..., object]:
    return lambda self, other: binary(name, self.value, _bare(other))


def _reflected(name: str) -> Callable[..., object]:
    return lambda self, other: binary(name, _bare(other), self.value)


def _unary(name: str) -> Callable[..., object]:
    def apply(self: _Operand) -> object:
        method = python_method(type(self.value), name)
        return call_now(method or getattr(operator, name), self.value)

    return apply


for _name in OPERATORS.values():
    setattr(_Operand, f"__{_name}__", _forward(_name))
    setattr(_Operand, f"__r{_name}__", _reflected(_name))
for _name in _REFLECTED:
    setattr(_Operand, f"__{_name}__", _forward(_name))
    setattr(_Right, f"__{_name}__", _reflected(_REFLECTED[_name]))
for _name in ("__neg__", "__pos__", "__invert__"):
    setattr(_Operand, _name, _unary(_name))


@functools.lru_cache(maxsize=4096)
def _has_operators(cls: type) -> bool:
    """Its own, or NumPy's by way of ``__array__``."""
    names = (*_METHODS, "__array__")
    return any(class_attribute(cls, name) is not class_attribute(object, name) for name in names)


def operand(x: Any) -> Any:
    """What to apply an operator to in place of ``x``."""
    cls: type = type(x)
    if cls in _AS_THEY_ARE:
        return x
    if cls is np.ndarray:
        return overlaid(with_items_overlaid(x)) if OVERLAYS else x
    if cls is list or cls is tuple:
        return (_List if cls is list else _Tuple)(x) if _holds_arrays(x) else x
    return _Operand(x) if _has_operators(cls) else x


def operation(name: str, a: Any, b: Any) -> Callable[[], Any]:
    """A binary operator, ready for the user's own frame to apply."""
    a = a if type(a) in NUMBERS else operand(a)
    return functools.partial(_BINARY[name], a, b if type(b) in NUMBERS else operand(b))


def right_operand(x: Any) -> Any:
    return _Right(x) if type(found := operand(x)) is _Operand else found


def _holds_arrays(items: Any) -> bool:
    if ATOMS.issuperset(map(type, items)):
        return False
    return has_array(overlaid_within(items))


def _special(receiver: object, name: str, *args: object) -> Any:
    if (method := python_method(type(receiver), name)) is not None:
        return call_now(method, receiver, *args)
    found = class_attribute(type(receiver), name)
    if found is None:
        return NotImplemented
    return (found.__get__(receiver, type(receiver)) if hasattr(found, "__get__") else found)(*args)


def _overrides(subclass: type, base: type, name: str) -> bool:
    differs = class_attribute(subclass, name) is not class_attribute(base, name)
    return differs and base in subclass.__mro__


def _meets_array(a: object, b: object) -> bool:
    """Whether an ndarray is about to convert an object that holds traced values."""
    other = b if type(a) is np.ndarray else a if type(b) is np.ndarray else None
    is_outranked = getattr(other, "__array_priority__", 0) <= 0
    return role_of(type(other)) is Role.CONVERTIBLE and is_outranked and has_array(other)


def _by_numpy(name: str, a: object, b: object) -> Any:
    return getattr(operator, f"__{name}__")(*map(as_array, (a, b)))


def binary(name: str, a: Any, b: Any) -> Any:
    """A binary operator or a comparison, by Python's own rules."""
    forward, backward = f"__{name}__", f"__{_REFLECTED.get(name, f'r{name}')}__"
    if python_method(type(a), forward) is None and python_method(type(b), backward) is None:
        a, b = overlaid(a), overlaid(b)
        if name == "matmul" and role_of(type(a)) is Role.LABELLED and has_array(b):
            return registry.call(operator.matmul, (a, b), {})  # pandas would convert it
        return _by_numpy(name, a, b) if _meets_array(a, b) else getattr(operator, forward)(a, b)
    attempts = [(a, forward, b), (b, backward, a)]
    if name in _REFLECTED:
        if type(a) in type(b).__mro__[1:]:
            attempts.reverse()
    elif type(a) is type(b):
        attempts.pop()
    elif type(a) in (list, tuple, str) or _overrides(type(b), type(a), backward):
        attempts.reverse()
    for receiver, method, other in attempts:
        if type(receiver) is np.ndarray and _meets_array(a, b):
            return _by_numpy(name, a, b)
        if (out := _special(overlaid(receiver), method, overlaid(other))) is not NotImplemented:
            return out
    if name in ("eq", "ne"):
        return (a is b) == (name == "eq")
    return getattr(operator, forward)(a, b)  # raises Python's own error


def modulo(a: Any, b: Any) -> Any:
    if type(a) in NUMBERS and type(b) in NUMBERS:
        return a % b
    if isinstance(a, str):
        return as_text(str.__mod__, a, b) if type(a) is str else a % b
    return operand(a) % operand(b)


def augmented(name: str, a: Any, b: Any) -> Any:
    """The value of ``a`` after an augmented assignment."""
    cls = type(a)
    if cls in NUMBERS and type(b) in NUMBERS:
        return _IN_PLACE[name](a, b)
    special = f"__i{name}__"
    if python_method(cls, special) is not None:
        if (out := _special(a, special, b)) is not NotImplemented:
            return out
    elif issubclass(cls, np.ndarray):
        b = overlaid_within(b)
        out = _IN_PLACE[name](target := writes.target(a, b), b)
        return a if out is target else out
    elif hasattr(cls, special) and (cls is not Array or isinstance(a, np.ndarray)):
        if issubclass(cls, CONTAINERS):
            return _update_container(name, a, overlaid(b))
        return _IN_PLACE[name](a, overlaid_within(b))
    if name == "mod":
        return modulo(a, b)
    return getattr(operator, f"__{name}__")(operand(a), operand(b))


def _update_container(name: str, container: Any, other: object) -> Any:
    if (journal := current_journal.get()) is not None:
        if isinstance(container, list) and name == "add":
            journal.note_append(container)
        else:
            journal.note_contents(container)
    return _IN_PLACE[name](container, other)


def tested(x: Any) -> Any:
    """An operand of ``and`` or ``or``, which may be the result too, or the left of ``in``."""
    return overlaid(x) if OVERLAYS else x


def truth(x: Any) -> Any:
    """What to ask for its truth. Only routed code sees overlays, so ``__bool__`` may need it."""
    if not OVERLAYS:
        return x
    method = python_method(type(x), "__bool__")
    return overlaid(x) if method is None else call_now(method, x)


class _Searched:
    def __init__(self, contains: Callable[[object], object]) -> None:
        self._contains = contains

    def __contains__(self, item: object) -> bool:
        return bool(overlaid(self._contains(item)))


def searched(x: Any) -> Any:
    """The right of ``in``."""
    if not OVERLAYS:
        return x
    method = python_method(type(x), "__contains__")
    return overlaid(x) if method is None else _Searched(functools.partial(call_now, method, x))


def identical(a: Any, b: Any, negated: bool) -> Any:
    """``a is b``. Equal bools are one object, and so is an array that is passed twice."""
    if a is b or (type(a) is not Array and type(b) is not Array):
        return (a is b) != negated
    if a.__class__ is b.__class__ is bool:
        return a != b if negated else a == b
    journal = current_journal.get()
    if journal is None or not a.__class__ is b.__class__ is np.ndarray:
        return negated
    return (overlaid(a) is overlaid(b) or journal.are_identical(a, b)) != negated
