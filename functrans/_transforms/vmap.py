"""``vmap``: a loop over examples and a stack of their results, run as one call."""

import contextlib
import functools
import operator
import types
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from functrans._array.layout import dense
from functrans._array.operands import value_of
from functrans._core import hooks, pytree
from functrans._core.dispatch import decide, ensure_alive
from functrans._core.errors import (
    ArgumentError,
    FuncTransError,
    OutputError,
    UnsupportedError,
    UntracedWriteError,
    ValueDependenceError,
    as_refusal,
    not_staged,
)
from functrans._core.sizes import whole
from functrans._core.spec import Value, Values
from functrans._ops.memory import take
from functrans._ops.pointwise import convert, equal
from functrans._ops.reductions import all_true
from functrans._ops.shapes import move_axis, stack
from functrans._state.effects import Effect
from functrans._state.journal import current_journal
from functrans._transforms.batching import (
    BatchedTensor,
    BatchLevel,
    Chunk,
    Divergence,
    chunks,
    join,
    rows,
)
from functrans._transforms.boundary import Boundary
from functrans._transforms.exit import Exit
from functrans._transforms.instances import stackable
from functrans._transforms.leaves import entry_layout, is_array, is_numeric, kind_of, operand_value
from functrans._transforms.looping import BatchJournal, LoopLevel, Once, each_result, warn_of_loop
from functrans._transforms.randomness import DrawWatch, refusal
from functrans._transforms.settling import CallJournal
from functrans._transforms.transformed import Transformed

# A loop has plain values, which suit any branch, function and compiled code.
_MENDED_BY_A_LOOP = (ValueDependenceError, UnsupportedError, UntracedWriteError)
# Functions whose examples have diverged. They might agree for a long time first, so are not asked
# again.
_diverging = weakref.WeakValueDictionary[int, object]()
_UNMAPPED = "which vmap does not map, so that every example would write to the same array"


class _Done(NamedTuple):
    leaves: list[Any]
    structure: pytree.TreeDef
    dims: list[int | None]
    values: list[Any]  # None for a leaf that is not a number
    writes: dict[int, Value]
    effect: Effect | None

    def present(self) -> list[Value]:
        return [*(x for x in self.values if x is not None), *self.writes.values()]


def _axis(dim: Any, ndim: int, option: str, owner: Callable[[], str]) -> int:
    if isinstance(dim, bool) or not hasattr(dim, "__index__") or not -ndim <= dim < ndim:
        raise ArgumentError(
            f"{option} names axis {dim!r} of {owner()}, which has {ndim} axes.",
            "Give an integer within range, or None for what is the same in every example.",
        )
    return operator.index(dim) % ndim


def _mapped_axes(boundary: Boundary, in_dims: object) -> dict[int, int]:
    in_dims = tuple(in_dims) if type(in_dims) is list else in_dims
    axes = {}
    for position, dim in enumerate(
        pytree.per_leaf(in_dims, boundary.structure.child(0), "in_dims")
    ):
        if dim is not None:
            leaf, name = boundary.leaves[position], functools.partial(boundary.leaf_name, position)
            axes[position] = _axis(dim, leaf.ndim if is_array(leaf) else 0, "in_dims", name)
    return axes


def _batch_size(boundary: Boundary, axes: dict[int, int]) -> int:
    sizes = {boundary.leaves[position].shape[axis]: position for position, axis in axes.items()}
    if not sizes:
        raise ArgumentError(
            "vmap has no array to map over.",
            "Pass at least one by position, with an entry of in_dims that is not None.",
        )
    if any(size != next(iter(sizes)) for size in sizes):
        found = ", ".join(f"{size} for {boundary.leaf_name(p)}" for size, p in [*sizes.items()][:4])
        raise ArgumentError(
            f"the batch sizes of vmap's arguments differ: {found}.",
            "Check in_dims, and use None for an argument that all examples share.",
        )
    return whole(next(iter(sizes)))


def _admit(boundary: Boundary, axes: dict[int, int], examples: Values) -> None:
    boundary.mapped.update(axes)
    for (position, axis), value in zip(axes.items(), examples, strict=True):
        if value.shape:
            layout = entry_layout(boundary.leaves[position])
            example = layout.select([a for a in range(len(layout.shape)) if a != axis])
            if not layout.size:  # NumPy gives an empty array strides of zero
                example = dense(example.shape)
            writeable = layout.addressable().writeable
            boundary.admit(position, value, example._replace(writeable=writeable))
        else:
            boundary.admit_scalar(position, value)
    boundary.admit_rest(_UNMAPPED)


def _run_chunk(
    function: Callable[..., object],
    boundary: Boundary,
    axes: dict[int, int],
    batches: dict[int, Value],
    chunk: Chunk,
    out_dims: object,
    level: BatchLevel,
    journal: BatchJournal,
) -> _Done:
    with level:
        _admit(boundary, axes, [BatchedTensor(level, rows(batches[p], chunk)) for p in axes])
        leaves, structure = pytree.flatten(boundary.call(function, level, journal))
        dims = pytree.per_leaf(out_dims, structure, "out_dims")
        values = [_output(level, leaf, dim) for leaf, dim in zip(leaves, dims, strict=True)]
        writes = {position: level.batch_of(value) for position, value in boundary.writes().items()}
        effect = journal.effect_of_all_examples() if journal.effects else None
    return _Done(leaves, structure, dims, values, writes, effect)


def _refuse_output(leaf: object) -> NoReturn:
    raise OutputError(
        f"vmap cannot stack an output that is a {type(leaf).__name__}.",
        "Return arrays and numbers, or give it None in out_dims.",
    )


def _refuse_difference() -> NoReturn:
    raise OutputError(
        "out_dims is None for an output that differs between the examples.",
        "Give the axis along which to stack it.",
    )


def _output(level: BatchLevel, leaf: object, dim: int | None) -> Value | None:
    if not is_numeric(leaf):
        return None if dim is None else _refuse_output(leaf)
    value = ensure_alive(value_of(leaf))
    if dim is None and level.owns(value):
        _refuse_difference()
    return value if dim is None else level.batch_of(value)


def _stacked(leave: Exit, leaf: object, dim: int | None, parts: Sequence[Value]) -> Any:
    if dim is None:
        return leaf if parts[0] is None else leave(parts[0], kind_of(leaf))
    batch = join(parts)
    return leave(
        move_axis(batch, 0, _axis(dim, batch.ndim, "out_dims", lambda: "a stacked output"))
    )


def _with_progress(pieces: list[Chunk]) -> Iterable[Chunk]:
    from tqdm.auto import tqdm

    with tqdm(total=pieces[-1].stop, desc="vmap") as bar:
        for piece in pieces:
            yield piece
            bar.update(piece.size)


class Call:
    """One call of a vmapped function."""

    def __init__(
        self,
        function: Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        in_dims: object,
        out_dims: object,
        randomness: str,
    ) -> None:
        self.function, self.arguments = function, (args, kwargs)
        self._out_dims, self.randomness = out_dims, randomness
        self.options = {"in_dims": in_dims, "out_dims": out_dims, "randomness": randomness}
        stager = journal.stager if (journal := current_journal.get()) else None
        # Under jit, a failure has the trace begin again: first to stage it, and then to do neither.
        self.site, self.failures = stager.site_of_vmap(function) if stager else (None, 0)
        self._boundary = boundary = Boundary("vmap", args, kwargs)
        self._axes = _mapped_axes(boundary, in_dims)
        self.size = _batch_size(boundary, self._axes)
        self._batches = {
            p: move_axis(operand_value(boundary.leaves[p]), a, 0) for p, a in self._axes.items()
        }
        self._reachable = boundary.reachable(function)
        self._draws: list[Value] = []  # those that the examples share

    def _refuse_draw(self, name: str) -> None:
        if self.randomness == "different":
            raise ValueDependenceError(f"the function draws from {name}, one example at a time.")
        refusal("vmap would give every example the same draw")(name)

    def batched(self, pieces: Iterable[Chunk], are_many: bool) -> Any:
        """If it raises one of the errors that a loop mends, it has done nothing."""
        if self._reachable.iterators:
            raise ValueDependenceError(f"the function can advance {self._reachable.iterators[0]}.")
        boundary, batches = self._boundary, self._batches
        on_draw: Callable[[str], object] = self._refuse_draw
        if self.randomness == "same":
            on_draw = refusal("each chunk would get its own draw") if are_many else lambda _: None
        watch, done = DrawWatch(self._reachable, on_draw), list[_Done]()
        try:
            with watch.watching():
                for piece in pieces:
                    entry = Boundary("vmap", *self.arguments) if done else boundary
                    done.append(self._chunk(entry, batches, piece))
            watch.check()
        except _MENDED_BY_A_LOOP:
            if self.randomness != "same":
                watch.rewind()
            raise
        return self._joined(done)

    def _joined(self, done: Sequence[_Done]) -> Any:
        boundary, axes = self._boundary, self._axes
        first, leave = done[0], Exit(boundary.leaves)
        columns = zip(*(chunk.values for chunk in done), strict=True)
        out = [
            _stacked(leave, *item) for item in zip(first.leaves, first.dims, columns, strict=True)
        ]
        writes = {
            p: move_axis(join([chunk.writes[p] for chunk in done]), 0, axes[p])
            for p in first.writes
        }
        for chunk in done:
            if chunk.effect is not None:
                chunk.effect.happen()
        leave.write_back(boundary.leaves, writes)
        return first.structure.unflatten(out)

    def _chunk(self, boundary: Boundary, batches: dict[int, Value], piece: Chunk) -> _Done:
        level = BatchLevel("vmap", piece.size, randomness=self.randomness, draws=self._draws)
        level.can_loop, level.is_old = True, self._reachable.is_old
        level.site = self.site if self.size and not self.failures else None
        journal = BatchJournal(self._reachable, level)
        try:
            return _run_chunk(
                self.function, boundary, self._axes, batches, piece, self._out_dims, level, journal
            )
        except Exception as error:
            if (
                journal.stopped is None
                and journal.effects
                and not isinstance(error, FuncTransError)
            ):
                raise ValueDependenceError("an example raises, after effects of others.") from error
            raise journal.stopped or (as_refusal(error) if self.size else error)  # noqa: B904  # or its cause

    @property
    def batches(self) -> list[Value]:
        return list(self._batches.values())

    def example(self, inputs: Values) -> _Done:
        """The call of one example, whose values are these."""
        boundary, is_old = Boundary("vmap", *self.arguments), self._reachable.is_old
        _admit(boundary, self._axes, inputs)
        out = pytree.map_leaves(
            lambda x: x if is_old(x) else stackable(x), boundary.call(self.function)
        )
        leaves, structure = pytree.flatten(out)
        dims = pytree.per_leaf(self._out_dims, structure, "out_dims")
        values = [value_of(x) if is_numeric(x) else None for x in leaves]
        return _Done(leaves, structure, dims, values, boundary.writes(), None)

    def assembled(self, example: _Done, stacks: Values) -> Any:
        """The result, given a stack for each value that is present in an example's."""
        supply = iter(stacks)
        batches = [None if x is None else next(supply) for x in example.values]
        values = list(map(_as_asked, example.leaves, example.dims, batches))
        return self._joined(
            [example._replace(values=values, writes=dict(zip(example.writes, supply, strict=True)))]
        )

    def loop_level(self) -> LoopLevel:
        return LoopLevel(self.randomness, self._draws, self._reachable.is_old)

    def looped(self, examples: Iterable[int]) -> Any:
        boundary = Boundary("vmap", *self.arguments)
        watch = DrawWatch(self._reachable, refusal("each example would get its own draw"))
        level = self.loop_level()
        is_free = self.randomness == "different"
        with (
            level,
            CallJournal() as journal,
            contextlib.nullcontext() if is_free else watch.watching(),
        ):
            try:
                leaves, structure, rows = each_result(
                    self.function, boundary, self._axes, examples, level, self._reachable.is_old
                )
                if not is_free:
                    watch.check()
                dims = pytree.per_leaf(self._out_dims, structure, "out_dims")
                batches = list(map(_batch, leaves, dims, zip(*rows, strict=True)))
                journal.close([None], boundary, level)
            except BaseException:
                journal.undo()
                raise
        leave = Exit(boundary.leaves)
        return structure.unflatten(
            map(functools.partial(_stacked, leave), leaves, dims, zip(batches))
        )


def _batch(leaf: object, dim: int | None, values: Sequence[Value | None]) -> Value | None:
    """What ``_output`` gives, from each example's value."""
    if not (present := [x for x in values if x is not None]):
        return _as_asked(leaf, dim, None)
    dtype = np.result_type(*{x.dtype for x in present})
    return _as_asked(leaf, dim, stack(*(convert(x, dtype) for x in present), axis=0))


def _as_asked(leaf: object, dim: int | None, batch: Value | None) -> Value | None:
    if batch is None or dim is not None:
        return _refuse_output(leaf) if batch is None and dim is not None else batch
    first = take(batch, key=(0,))
    if not decide(all_true(equal(batch, first), axes=tuple(range(batch.ndim))), "out_dims"):
        _refuse_difference()
    return first


def _run_vmap(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    in_dims: object,
    out_dims: object,
    randomness: str,
    chunk_size: int | None,
    progress: bool,
    warned: Once,
) -> Any:
    call = Call(function, args, kwargs, in_dims, out_dims, randomness)
    if call.failures == 1:
        return hooks.staged_vmap(call)
    if _diverging and id(function) in _diverging and call.size and not (call.site or progress):
        with contextlib.suppress(Divergence):
            return hooks.compiled_vmap(call, Divergence(""))
        _diverging.pop(id(function), None)
    pieces = chunks(call.size, chunk_size)
    try:
        return call.batched(_with_progress(pieces) if progress else pieces, len(pieces) > 1)
    except _MENDED_BY_A_LOOP as error:
        if not call.size or (call.site and getattr(error, "site", None)):
            raise
        reason = error.with_traceback(None)
    if call.site and not call.failures:
        raise not_staged(reason.args[0].rstrip("."), call.site)
    if isinstance(reason, Divergence) and not progress:
        with contextlib.suppress(Divergence):
            out = hooks.compiled_vmap(call, reason)
            if isinstance(function, types.FunctionType | Transformed):
                _diverging[id(function)] = function
            return out
    if (journal := current_journal.get()) is not None:
        journal.hear_loop(reason.args[0])
    pieces = chunks(call.size, 1)
    out = call.looped(x.start for x in (_with_progress(pieces) if progress else pieces))
    if warned.is_first():
        warn_of_loop(reason)
    return out


def vmap(
    f: Callable[..., object],
    in_dims: object = 0,
    out_dims: object = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
    progress: bool = False,
) -> Callable[..., Any]:
    """A function equal to calling ``f`` on each example of a batch and stacking the results.

    ``in_dims`` and ``out_dims`` give the batch axis of the positional arguments and the results:
    an integer, None for no axis, or a pytree of those. Keyword arguments are not mapped.
    ``chunk_size`` bounds memory by running that many examples at a time, and ``progress`` shows a
    bar over the chunks. ``randomness`` says what a random draw does:
    ``"error"``, or give each example the ``"same"`` numbers or ``"different"`` ones.
    """
    if randomness not in ("error", "same", "different"):
        raise ArgumentError(f"randomness is {randomness!r}.", 'Use "error", "same" or "different".')
    options = {"in_dims": in_dims, "out_dims": out_dims, "randomness": randomness}
    options |= {"chunk_size": chunk_size, "progress": progress, "warned": Once()}
    return Transformed(_run_vmap, f, options)
