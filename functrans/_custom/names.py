"""Custom ops and rules that have a name, by which a saved graph can find them again."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from functrans._array.array import Array
from functrans._array.kinds import ARRAY, Kind
from functrans._core import pytree
from functrans._core.errors import ArgumentError
from functrans._core.spec import Shape, Spec, spec_of
from functrans._transforms.leaves import entry_layout, is_array, kind_of

Function = TypeVar("Function", bound=Callable[..., object])

NAMED: dict[str, Callable[..., object]] = {}


def registered(name: str | None, function: Function) -> Function:
    """A later function takes over a name, as when a notebook's cell is run again."""
    if name is not None:
        if not (type(name) is str and name):
            raise ArgumentError(f"name is {name!r}.", 'Give a string, such as "mylab.solve".')
        NAMED[name] = function
    return function


class Operand(NamedTuple):
    """An argument without its values."""

    spec: Spec
    kind: Kind
    order: Shape


class NamedCall(NamedTuple):
    """All that is needed to make the op or the rule of a call again."""

    name: str
    structure: pytree.TreeDef  # of `(args, kwargs)`
    leaves: Sequence[object]  # each an `Operand`, or else static


def named_call(
    name: str | None, args: Sequence[object], kwargs: Mapping[str, object]
) -> NamedCall | None:
    if name is None:
        return None

    def emptied(x: object) -> object:
        if type(x) is not Array and not is_array(x):
            return x
        assert isinstance(x, Array | np.ndarray)
        return Operand(spec_of(x), kind_of(x), entry_layout(x).order if kind_of(x) is ARRAY else ())

    leaves, structure = pytree.flatten((tuple(args), dict(kwargs)))
    return NamedCall(name, structure, list(map(emptied, leaves)))
