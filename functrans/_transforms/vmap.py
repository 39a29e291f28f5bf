"""``vmap``: a loop over examples and a stack of their results, run as one call."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from functrans._array.layout import dense
from functrans._array.operands import value_of
from functrans._core import pytree
from functrans._core.dispatch import ensure_alive
from functrans._core.errors import ArgumentError, OutputError
from functrans._core.spec import Value
from functrans._ops.shapes import move_axis
from functrans._transforms.batching import BatchedTensor, BatchLevel, chunks, join, rows
from functrans._transforms.boundary import Boundary
from functrans._transforms.exit import Exit
from functrans._transforms.leaves import entry_layout, is_array, is_numeric, kind_of, operand_value
from functrans._transforms.randomness import no_plain_draws
from functrans._transforms.transformed import Transformed

_UNMAPPED = "which vmap does not map, so that every example would write to the same array"


class _Chunk(NamedTuple):
    leaves: list[Any]
    structure: pytree.TreeDef
    dims: list[int | None]
    values: list[Value]
    writes: dict[int, Value]


def _axis(dim: Any, ndim: int, option: str, owner: Callable[[], str]) -> int:
    if isinstance(dim, bool) or not hasattr(dim, "__index__") or not -ndim <= dim < ndim:
        raise ArgumentError(
            f"{option} names axis {dim!r} of {owner()}, which has {ndim} axes.",
            "Give an integer within range, or None for what is the same in every example.",
        )
    return operator.index(dim) % ndim


def _mapped_axes(boundary: Boundary, in_dims: Any) -> dict[int, int]:
    in_dims = tuple(in_dims) if type(in_dims) is list else in_dims
    axes = {}
    for position, dim in enumerate(pytree.spread(in_dims, boundary.structure.child(0), "in_dims")):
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
    if len(sizes) > 1:
        found = ", ".join(f"{size} for {boundary.leaf_name(p)}" for size, p in [*sizes.items()][:4])
        raise ArgumentError(
            f"the batch sizes of vmap's arguments differ: {found}.",
            "Check in_dims, and use None for an argument that all examples share.",
        )
    return int(next(iter(sizes)))


def _run_chunk(
    function: Callable[..., Any],
    boundary: Boundary,
    axes: dict[int, int],
    batches: dict[int, Value],
    chunk: range,
    out_dims: Any,
    level: BatchLevel,
) -> _Chunk:
    with level:
        for position, axis in axes.items():
            tensor = BatchedTensor(level, rows(batches[position], chunk))
            if tensor.shape:
                layout = entry_layout(boundary.leaves[position])
                example = layout.select([a for a in range(len(layout.shape)) if a != axis])
                if not layout.size:  # NumPy gives an empty array strides of zero
                    example = dense(example.shape)
                writeable = layout.addressable().writeable
                boundary.admit(position, tensor, example._replace(writeable=writeable))
            else:
                boundary.admit_scalar(position, tensor)
        boundary.admit_rest(_UNMAPPED)
        leaves, structure = pytree.flatten(boundary.call(function, level))
        dims = pytree.spread(out_dims, structure, "out_dims")
        values = [_output(level, leaf, dim) for leaf, dim in zip(leaves, dims, strict=True)]
        writes = {position: level.batch_of(value) for position, value in boundary.writes().items()}
    return _Chunk(leaves, structure, dims, values, writes)


def _output(level: BatchLevel, leaf: Any, dim: int | None) -> Value | None:
    if not is_numeric(leaf):
        if dim is None:
            return None
        raise OutputError(
            f"vmap cannot stack an output that is a {type(leaf).__name__}.",
            "Return arrays and numbers, or give it None in out_dims.",
        )
    value = ensure_alive(value_of(leaf))
    if dim is None and level.owns(value):
        raise OutputError(
            "out_dims is None for an output that differs between the examples.",
            "Give the axis along which to stack it.",
        )
    return value if dim is None else level.batch_of(value)


def _stacked(leave: Exit, leaf: Any, dim: int | None, parts: Sequence[Value]) -> Any:
    if dim is None:
        return leaf if parts[0] is None else leave(parts[0], kind_of(leaf))
    batch = join(parts)
    return leave(
        move_axis(batch, 0, _axis(dim, batch.ndim, "out_dims", lambda: "a stacked output"))
    )


def _with_progress(pieces: list[range]) -> Iterable[range]:
    from tqdm.auto import tqdm

    with tqdm(total=pieces[-1].stop, desc="vmap") as bar:
        for piece in pieces:
            yield piece
            bar.update(len(piece))


def _run_vmap(
    function: Callable[..., Any],
    args: Any,
    kwargs: Any,
    in_dims: Any,
    out_dims: Any,
    randomness: str,
    chunk_size: int | None,
    progress: bool,
) -> Any:
    boundary = Boundary("vmap", args, kwargs)
    axes = _mapped_axes(boundary, in_dims)
    pieces = chunks(_batch_size(boundary, axes), chunk_size)
    batches = {p: move_axis(operand_value(boundary.leaves[p]), axis, 0) for p, axis in axes.items()}
    watch: Any = contextlib.nullcontext()
    if randomness != "same":
        watch = no_plain_draws(
            boundary.captures(function), "vmap would give every example the same draw"
        )
    elif len(pieces) > 1:
        watch = no_plain_draws(boundary.captures(function), "each chunk would get its own draw")
    done: list[_Chunk] = []
    draws: list[Value] = []
    with watch:
        for piece in _with_progress(pieces) if progress else pieces:
            entry = Boundary("vmap", args, kwargs) if done else boundary
            level = BatchLevel("vmap", len(piece), randomness=randomness, draws=draws)
            done.append(_run_chunk(function, entry, axes, batches, piece, out_dims, level))
    first, leave = done[0], Exit(boundary.leaves)
    columns = zip(*(chunk.values for chunk in done), strict=True)
    out = [_stacked(leave, *item) for item in zip(first.leaves, first.dims, columns, strict=True)]
    writes = {
        p: move_axis(join([chunk.writes[p] for chunk in done]), 0, axes[p]) for p in first.writes
    }
    leave.write_back(boundary.leaves, writes)
    return first.structure.unflatten(out)


def vmap(
    f: Callable[..., Any],
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
    progress: bool = False,
) -> Callable[..., Any]:
    """A function equal to calling ``f`` on each example of a batch and stacking the results.

    ``in_dims`` and ``out_dims`` give the batch axis of the positional arguments and the results:
    an integer, None for no axis, or a pytree of those. Keyword arguments are not mapped.
    ``chunk_size`` bounds memory by running that many examples at a time, and ``progress`` shows a
    bar over the chunks. ``randomness`` says what a draw from ``functrans.numpy.random`` does:
    ``"error"``, or give each example the ``"same"`` numbers or ``"different"`` ones.
    """
    if randomness not in ("error", "same", "different"):
        raise ArgumentError(f"randomness is {randomness!r}.", 'Use "error", "same" or "different".')
    options = {"in_dims": in_dims, "out_dims": out_dims, "randomness": randomness}
    return Transformed(_run_vmap, f, options | {"chunk_size": chunk_size, "progress": progress})
