"""One call of opaque code, as a pure op.

The code only ever gets copies, laid out as the caller's arrays are. What it does to them is
compared with its declaration on every run, so a false declaration cannot give a wrong answer.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from functrans._array.aliases import locate
from functrans._array.array import Array
from functrans._array.kinds import ARRAY, SCALAR, WEAK, Kind
from functrans._array.layout import Layout, dense, layout_of_ndarray
from functrans._array.operands import plain
from functrans._core import hooks, pytree
from functrans._core.dispatch import Op, active_levels, current_level, example
from functrans._core.errors import (
    FuncTransError,
    InvariantError,
    UnsupportedError,
    ValueDependenceError,
)
from functrans._core.snapshot import same_bits
from functrans._core.spec import (
    Flags,
    NDArray,
    Spec,
    Value,
    is_inexact,
    spec_of,
)
from functrans._custom.closure import Closure
from functrans._custom.names import NamedCall
from functrans._ops.shapes import with_batch
from functrans._state.reachable import Reachable
from functrans._transforms.leaves import entry_layout, is_array, is_numeric, kind_of, overlapping
from functrans._transforms.proxy import CaptureLevel, ProxyTensor
from functrans._transforms.randomness import DrawWatch, refusal


class DeclarationError(FuncTransError, InvariantError):
    """A custom op did something other than what it declared."""


class Returned(NamedTuple):
    """All that must be the same whenever the code runs, for one example."""

    structure: pytree.TreeDef
    specs: list[Spec]
    view: Layout | None  # the region of the aliased argument that it returned


class Invocation:
    """Its results are the numbers that the code returns, then the arrays that it writes."""

    named_call: NamedCall | None = None

    def __init__(
        self,
        name: str,
        kernel: Callable[..., object],
        batch: Callable[..., Any] | None,
        call: object,
        aliased: int | None,
        written: Sequence[int],
    ) -> None:
        """``call`` is ``(args, kwargs)``, and ``aliased`` and ``written`` number its leaves."""
        self.name, self._kernel, self._batch = name, kernel, batch
        leaves, self._structure = pytree.flatten(call)
        self.positions = [p for p, x in enumerate(leaves) if type(x) is Array or is_array(x)]
        self._others = [None if p in self.positions else x for p, x in enumerate(leaves)]
        self._kinds = {p: kind_of(leaves[p]) for p in self.positions}
        self._layouts = {
            p: entry_layout(leaves[p])
            if p == aliased or p in written  # strides decide whether ravel() copies, say
            else dense(leaves[p].shape, entry_layout(leaves[p]).order)
            for p in self.positions
            if self._kinds[p] is ARRAY
        }
        self._aliased, self._written = aliased, written
        self._written_specs = [spec_of(leaves[p]) for p in written]
        self.returned: Returned | None = None
        self.forms: list[tuple[Kind, Any]] = []  # each returned leaf's kind and axis order
        self.is_declared = False
        self._captures = [level for level in active_levels() if isinstance(level, CaptureLevel)]
        self._closure = Closure(name, [kernel, batch], self._others) if self._captures else None

    def __repr__(self) -> str:
        return self.name

    def reachable(self) -> Reachable:
        return Reachable(self._kernel, [self._batch, *self._others])

    @property
    def maps_itself(self) -> bool:
        return self._batch is not None and self._aliased is None

    def specs(self, samples: Callable[[], tuple[list[NDArray], bool]]) -> list[Spec]:
        """The results' types. Unless they are known, the code runs on samples to show them."""
        if self.returned is None:
            values, are_real = samples()
            try:
                with np.errstate(all="ignore"):
                    self.run(values)
            except Exception as error:
                if are_real or isinstance(error, FuncTransError):
                    raise
                raise ValueDependenceError(
                    f"{self.name} has no data to run on, and failed on made-up values: {error!r}.",
                    "Give custom_op a `shape` rule, or trace with real arrays.",
                ) from error
        assert self.returned is not None
        return [*self.returned.specs, *self._written_specs]

    def run(self, values: Sequence[NDArray], batched: Flags | None = None) -> list[NDArray]:
        flags = dict(zip(self.positions, batched or [False] * len(values), strict=True))
        leaves: list[Any] = list(self._others)
        for position, value in zip(self.positions, values, strict=True):
            leaves[position] = np.array(value) if flags[position] else self._copy(position, value)
        args, kwargs = pytree.unflatten(self._structure, leaves)
        kernel = self._kernel
        if batched and self._batch:
            dims = [0 if flags.get(position) else None for position in range(len(leaves))]
            kernel = functools.partial(self._batch, pytree.unflatten(self._structure, dims)[0])
        outside = contextvars.copy_context()
        outside.run(current_level.set, None)
        with self._as_at_the_call(kernel):
            out = outside.run(kernel, *args, **kwargs)
        for position, value in zip(self.positions, values, strict=True):
            is_spared = position in self._layouts and position not in self._written
            if is_spared and not same_bits(leaves[position], np.asarray(value)):
                raise self._false("wrote to an argument that `mutates` does not list")
        results = self._results(out, leaves, bool(batched))
        return [*results, *(np.array(leaves[position]) for position in self._written)]

    @contextlib.contextmanager
    def _as_at_the_call(self, kernel: Callable[..., object]) -> Iterator[None]:
        """A graph runs the code after the traced function has gone on to change things."""
        if (closure := self._closure) is None:
            yield
            return
        closure.refuse_later_writes()
        with closure.watching(kernel):
            yield
        if not any(level.alive for level in self._captures):
            self._closure, self._captures = None, []  # that function can change nothing more

    def run_batch(self, values: Sequence[NDArray], batched: Flags, size: int) -> list[NDArray]:
        # Each example writes to an array of its own.
        flags = [
            flag or p in self._written for p, flag in zip(self.positions, batched, strict=True)
        ]
        triples = zip(values, batched, flags, strict=True)
        results = self.run(
            [np.asarray(with_batch(x, had or not has, size)) for x, had, has in triples], flags
        )
        if any(x.shape[:1] != (size,) for x in results):
            raise self._false(
                "has a `batch` rule whose results do not lead with the batch", "types"
            )
        return results

    def _copy(self, position: int, value: NDArray) -> Any:
        if self._kinds[position] is not ARRAY:
            return value.item() if self._kinds[position] is WEAK else value[()]
        layout, size = self._layouts[position], value.dtype.itemsize
        memory = np.empty(len(layout.span) + 1, value.dtype)
        start = layout.offset - layout.span.start
        copy = np.ndarray(
            layout.shape, value.dtype, memory, start * size, [s * size for s in layout.strides]
        )
        copy[...] = value
        return copy

    def _results(self, out: Any, leaves: list[Any], is_batch: bool) -> list[NDArray]:
        view = None
        if self._aliased is not None:
            view, out = self._view(out, leaves[self._aliased]), None
        found, structure = pytree.flatten(out)
        if self.returned is not None and structure != self.returned.structure:
            found, structure = pytree.flatten(pytree.reordered(out, self.returned.structure))
        if not all(map(is_numeric, found)):
            raise self._false("returned something other than arrays and numbers")
        copies = [leaves[position] for position in self._layouts]
        if any(is_array(x) and np.may_share_memory(x, copy) for x in found for copy in copies):
            raise self._false("returned a view of an argument that `aliases` does not name")
        if any(is_array(x) and overlapping(found, n) for n, x in enumerate(found[1:], 1)):
            raise self._false("returned arrays that share memory")
        values = [np.array(plain(np.asanyarray(x))) for x in found]  # the code may reuse its buffer
        specs = [Spec(x.shape[is_batch:], x.dtype) for x in values]
        self._agree(Returned(structure, specs, view))
        if not self.forms:
            self.forms = [
                (ARRAY, None if is_batch else entry_layout(x).order)
                if is_array(x) and (spec.shape or not is_batch)
                else (WEAK if kind_of(x) is WEAK else SCALAR, None)
                for x, spec in zip(found, specs, strict=True)
            ]
        return values

    def _view(self, out: object, copy: NDArray) -> Layout:
        if (
            type(out) is not np.ndarray
            or out.dtype != copy.dtype
            or locate(out)[0] != locate(copy)[0]
        ):
            raise self._false("did not return a view of the argument that `aliases` names")
        assert self._aliased is not None
        base = self._layouts[self._aliased]
        distance = (locate(out)[1] - locate(copy)[1]) // copy.itemsize
        view = layout_of_ndarray(out, base.offset + distance)
        if view.size and not np.isin(view.addresses(), base.addresses()).all():
            raise self._false("returned a view that reaches outside its argument")
        return view._replace(writeable=view.writeable and base.writeable)

    def _agree(self, returned: Returned) -> None:
        if self.returned is not None and self.returned != returned:
            found, expected = (
                x.view or x.structure.unflatten(x.specs) for x in (returned, self.returned)
            )
            if self.is_declared:
                raise self._false(
                    f"returned {found}, but its `shape` rule gave {expected}", "types"
                )
            raise ValueDependenceError(
                f"{self.name} returned {found}, but for other values it returned {expected}.",
                "Under vmap, make_fx and jit, pad its results to one shape.",
            )
        self.returned = returned

    def _false(self, deed: str, invariant: str = "aliasing") -> DeclarationError:
        return DeclarationError(
            f"the {invariant} check failed: the custom op {self.name} {deed}.",
            "Correct its declaration in custom_op, or its code.",
        )


class Mapped:
    """An invocation for each example of a batch: by its batch rule, or else in a loop."""

    def __init__(self, inner: "Invocation | Mapped", size: int, batched: Flags) -> None:
        self.name: str = inner.name
        self.inner, self.size, self.flags = inner, size, batched
        self._must_not_draw = any(level.shares_draws for level in active_levels())

    def __repr__(self) -> str:
        return f"vmap({self.inner!r})"

    def reachable(self) -> Reachable:
        return self.inner.reachable()

    def _example(self, values: Sequence[NDArray], index: int) -> list[NDArray]:
        return [x[index] if flag else x for x, flag in zip(values, self.flags, strict=True)]

    def specs(self, samples: Callable[[], tuple[list[NDArray], bool]]) -> list[Spec]:
        def of_one_example() -> tuple[list[NDArray], bool]:
            values, are_real = samples()
            if self.size:
                return self._example(values, 0), are_real
            pairs = zip(values, self.flags, strict=True)
            return [made_up(Spec(x.shape[flag:], x.dtype)) for x, flag in pairs], False

        return [Spec((self.size, *x.shape), x.dtype) for x in self.inner.specs(of_one_example)]

    def run(self, values: Sequence[NDArray]) -> list[NDArray]:
        if not self.size:
            return [np.empty(x.shape, x.dtype) for x in self.specs(lambda: (list(values), True))]
        if not self._must_not_draw:
            return self._run(values)
        watch = DrawWatch(
            self.reachable(),
            refusal(
                f"the custom op {self.name} would give each example its own, "
                'against randomness="same"',
                "Draw outside the op, and pass the numbers to it as an argument.",
            ),
        )
        results = self._run(values)
        watch.check()
        return results

    def _run(self, values: Sequence[NDArray]) -> list[NDArray]:
        inner = self.inner
        if not (isinstance(inner, Invocation) and inner.maps_itself):
            return self._loop(values)
        results = inner.run_batch(values, self.flags, self.size)
        if hooks.watchers and (checker := hooks.checker.get()):
            checker.compare_batch(self.name, results, functools.partial(self._loop, values))
        return results

    def _loop(self, values: Sequence[NDArray]) -> list[NDArray]:
        rows = [self.inner.run(self._example(values, index)) for index in range(self.size)]
        return [np.stack(column) for column in zip(*rows, strict=True)]


def made_up(x: Any) -> NDArray:
    """Values that suit most code: valid indices, positive numbers, and regular matrices."""
    values = np.full(x.shape, is_inexact(x), x.dtype)
    return values + np.eye(*x.shape[-2:], dtype=x.dtype) if x.ndim > 1 and is_inexact(x) else values


def _infer(*operands: Value, code: Invocation | Mapped) -> tuple[Spec, ...]:
    def samples() -> tuple[list[NDArray], bool]:
        for x in operands:
            if isinstance(x, ProxyTensor):
                x.level.evaluate()
        known = [example(x) for x in operands]
        pairs = zip(known, operands, strict=True)
        are_real = all(value is not None for value in known)
        return [made_up(x) if value is None else value for value, x in pairs], are_real

    return tuple(code.specs(samples))


def _no_derivative(out: Any, code: Invocation | Mapped) -> list[None]:
    if any(map(is_inexact, out)):
        raise UnsupportedError(
            f"the custom op {code.name} has no derivative rule.",
            "Give custom_op a `jvp` or a `vjp` and pass the argument by position, "
            "or apply stop_gradient to it.",
        )
    return [None] * len(out)


opaque_call: Op = Op(
    "custom_op",
    lambda *operands, code: tuple(code.run(operands)),
    _infer,
    batch=lambda size, batched, *operands, code: opaque_call(
        *operands, code=Mapped(code, size, batched)
    ),
    jvp=lambda tangents, out, *operands, code: _no_derivative(out, code),
    vjp=lambda cotangents, wanted, out, *operands, code: _no_derivative(out, code),
    multiple=True,
    raises=lambda *operands, code: True,
    has_effects=True,
)
