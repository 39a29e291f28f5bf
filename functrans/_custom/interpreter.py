"""What a user subclasses to define a wrapper tensor and its interpreter."""

import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from functrans._array.kinds import ARRAY, SCALAR
from functrans._array.operands import value_of
from functrans._compile.executable import call
from functrans._core import dispatch, pytree
from functrans._core.dispatch import OPS, Level, Op
from functrans._core.errors import ArgumentError, SharedWriteError
from functrans._core.spec import Value
from functrans._ops.pointwise import POINTWISE
from functrans._transforms.boundary import Boundary
from functrans._transforms.exit import Exit
from functrans._transforms.leaves import is_numeric, kind_of

ops: Mapping[str, Op] = types.MappingProxyType(OPS)


def is_pointwise(op: Op) -> bool:
    """Whether each element of the op's result depends on only that element of its operands."""
    return op in POINTWISE


class Tensor(dispatch.Tensor):
    """An immutable wrapper of ``value``, which is an ndarray, a NumPy scalar or another wrapper.

    A subclass that holds further arrays lists them all in ``parts``, for the debug checks.
    """

    def __init__(self, level: "Interpreter", value: Value) -> None:
        self.level, self.value = level, value
        self.shape, self.dtype = value.shape, value.dtype

    def __repr__(self) -> str:
        extras = "".join(f", {name}={x!r}" for name, x in vars(self).items())
        return f"{type(self).__name__}(level={self.level.number}, {self.value!r}{extras})"


class Interpreter(Level):
    """One call of a function, during which every op on its own tensors comes to ``apply``.

    It sees ops on values, never a view or a write through one. Only a ``CONSUME`` op overwrites
    anything, and only what a ``copy`` made for it, so a ``copy`` must always make new memory.
    Subclass it, override any of ``wrap``, ``apply`` and ``lower``, and call ``run`` on a new
    instance each time.
    """

    def __init__(self) -> None:
        super().__init__(type(self).__name__)
        self._has_run = False

    def wrap(self, value: Value, *companions: Any) -> Value:
        """The tensor for an argument's value, given that leaf of each companion of ``run``."""
        return Tensor(self, value)

    def apply(self, op: Op, operands: Sequence[Value], params: dict[str, Any]) -> Value:
        """The op's result, or tuple of results. This runs it on the unwrapped operands."""
        out = op(*map(self.unwrap, operands), **params)
        return tuple(Tensor(self, x) for x in out) if op.multiple else Tensor(self, out)

    def lower(self, value: Value) -> Any:
        """What ``run`` returns for an output: any pytree, whose values become arrays."""
        return self.unwrap(value)

    def run(self, f: Callable[..., Any], args: Sequence[Any], *companions: Sequence[Any]) -> Any:
        """Call ``f(*args)`` with its numbers wrapped. Each companion is shaped like ``args``."""
        if self._has_run:
            raise ArgumentError(
                f"this {self.name} has run already.", "Make a new one for each call."
            )
        self._has_run = True
        Level.__init__(self, self.name)  # it must be newer than every level that it runs inside
        boundary = Boundary(self.name, args, {})
        extras = [
            pytree.leaves_like(boundary.structure.child(0), tuple(x), "a companion")
            for x in companions
        ]
        with self:
            for position, (leaf, *others) in enumerate(zip(boundary.leaves, *extras, strict=True)):
                if is_numeric(leaf) and type(leaf) is not bool:
                    boundary.admit(position, self.wrap(value_of(leaf), *others))
            leaves, structure = pytree.flatten(boundary.call(f, self))
            lowered = [self.lower(value_of(x)) if is_numeric(x) else x for x in leaves]
            writes = {position: self.unwrap(x) for position, x in boundary.writes().items()}
        leave = Exit(boundary.leaves)

        def export(leaf: Any, tree: Any) -> Any:
            def each(x: Any) -> Any:
                if not isinstance(x, dispatch.Tensor | np.ndarray | np.generic):
                    return x
                return leave(x, ARRAY if x.shape or kind_of(leaf) is ARRAY else SCALAR)

            return pytree.map_leaves(each, tree) if is_numeric(leaf) else tree

        out = structure.unflatten(map(export, leaves, lowered))
        leave.write_back(boundary.leaves, writes)
        return out

    def process(self, op: Op, operands: Sequence[Value], params: dict[str, Any]) -> Value:
        if op is call:  # a compiled function, whose ops the interpreter should see
            return tuple(params["executable"].program.run(*operands))
        return self.apply(op, operands, params)

    def captured_write(self, cell: Any) -> NoReturn:
        raise SharedWriteError(
            f"a function under {self.name} wrote to an array that was made outside it.",
            "Pass the array as an argument, or return the new value.",
        )
