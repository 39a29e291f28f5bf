"""What a user subclasses to define a wrapper tensor and its interpreter."""

import contextvars
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, cast

import numpy as np

from functrans._array.array import Array
from functrans._array.cell import Cell
from functrans._array.kinds import ARRAY, SCALAR
from functrans._array.operands import value_of
from functrans._core import pytree
from functrans._core.callables import Result
from functrans._core.dispatch import OPS, Level, Op, Params, Tensor, current_level, inside_transform
from functrans._core.errors import ArgumentError, SharedWriteError
from functrans._core.spec import Results, Value, Values
from functrans._custom.held_values import UsersOps, for_user, from_user, result_from_user, users_op
from functrans._ops.pointwise import POINTWISE
from functrans._state.journal import current_journal
from functrans._transforms.boundary import Boundary
from functrans._transforms.exit import Exit
from functrans._transforms.leaves import is_numeric, kind_of
from functrans._transforms.settling import routed

ops: Mapping[str, Op] = UsersOps()


def is_pointwise(op: Op) -> bool:
    """Whether each element of the op's result depends on only that element of its operands."""
    return OPS[op.name] in POINTWISE


class Interpreter(Level):
    """One call of a function, during which every op on its own tensors comes to ``apply``.

    It sees ops on values, never a view or a write through one. Of a compiled function, a branch
    or a loop, it sees the ops inside, each time that they run. Only a ``CONSUME`` op overwrites
    anything, and only what a ``copy`` made for it, so a ``copy`` must always make new memory.
    Subclass it, override any of ``wrap``, ``apply`` and ``lower``, and call ``run`` on a new
    instance each time. Those methods may do NumPy's arithmetic on the values that they unwrap,
    which an enclosing transform then follows.
    """

    def __init__(self) -> None:
        super().__init__(type(self).__name__)
        self._has_run = self._is_nested = False

    def wrap(self, value: Value, *companions: object) -> Value:
        """The tensor for an argument's value, given that leaf of each companion of ``run``."""
        return Tensor(self, value)

    def apply(self, op: Op, operands: Sequence[Value], params: Params) -> Results:
        """The op's result, or tuple of results. This runs it on the unwrapped operands."""
        values = map(self.unwrap, operands)
        if op.multiple:
            return tuple(Tensor(self, x) for x in op.each(*values, **params))
        return Tensor(self, op(*values, **params))

    def lower(self, value: Value) -> Any:
        """What ``run`` returns for an output: any pytree, whose values become arrays."""
        return self.unwrap(value)

    def run(
        self, f: Callable[..., object], args: Sequence[object], *companions: Sequence[object]
    ) -> Any:
        """Call ``f(*args)`` with its numbers wrapped. Each companion is shaped like ``args``."""
        if self._has_run:
            raise ArgumentError(
                f"this {self.name} has run already.", "Make a new one for each call."
            )
        self._has_run, self._is_nested = True, inside_transform()
        Level.__init__(self, self.name)  # it must be newer than every level that it runs inside
        boundary = Boundary(self.name, args, {})
        extras = [
            pytree.leaves_like(boundary.structure.child(0), tuple(x), "a companion")
            for x in companions
        ]
        with self:
            for position, (leaf, *others) in enumerate(zip(boundary.leaves, *extras, strict=True)):
                if is_numeric(leaf) and type(leaf) is not bool:
                    wrapped = self._call(self.wrap, for_user(value_of(leaf), ()), *others)
                    boundary.admit(position, from_user(wrapped))
            leaves, structure = pytree.flatten(boundary.call(f, self))
            lowered = [
                self._call(self.lower, for_user(value_of(x), [self])) if is_numeric(x) else x
                for x in leaves
            ]
            writes = {position: self.unwrap(x) for position, x in boundary.writes().items()}
        leave = Exit(boundary.leaves)

        def export(leaf: object, tree: object) -> Any:
            def each(x: object) -> Any:
                x = value_of(x) if type(x) is Array else x
                if not isinstance(x, Tensor | np.ndarray | np.generic):
                    return x
                return leave(cast(Value, x), ARRAY if x.shape or kind_of(leaf) is ARRAY else SCALAR)

            return pytree.map_leaves(each, tree) if is_numeric(leaf) else tree

        out = structure.unflatten(map(export, leaves, lowered))
        leave.write_back(boundary.leaves, writes)
        return out

    def process(self, op: Op, operands: Sequence[Value], params: Params) -> Results:
        if op.inline is not None:
            return tuple(op.inline(*operands, **params))
        out = self._call(self.apply, users_op(op), [for_user(x, [self]) for x in operands], params)
        if op.multiple:
            return tuple(map(from_user, cast(Values, out)))
        return result_from_user(op, cast(Value, out))

    def _call(self, method: Callable[..., Result], *args: object) -> Result:
        """Call one of the user's methods, as code of the transforms that enclose this one.

        The transforms inside it are set aside, and so is the journal: a count that ``apply``
        keeps is no write of the function that happens to be running.
        """
        if not self._is_nested:
            return method(*args)

        def outside() -> Result:
            current_level.set(self.parent)
            current_journal.set(None)
            return routed(method)(*args)

        return contextvars.copy_context().run(outside)

    def captured_write(self, cell: Cell) -> NoReturn:
        raise SharedWriteError(
            f"a function under {self.name} wrote to an array that was made outside it.",
            "Pass the array as an argument, or return the new value.",
        )
