"""A graph as a module that needs only NumPy and SciPy: its checks, its program and its recipe.

No text of the user's becomes a name. It appears only in literals and in escaped comments.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from functrans._array.kinds import ARRAY, IMAG, REAL, WEAK
from functrans._core.pytree import TreeDef
from functrans._core.sizes import Sizes
from functrans._graph import runtime
from functrans._graph.linking import Linker, cannot_render, tuple_of
from functrans._graph.statements import Writer
from functrans._ops.notation import subscript
from functrans._transforms.capture import Captured
from functrans._transforms.outcome import Constant, Fresh, Part, View
from functrans._transforms.sized import sources_of, with_plain_names

_HEAD = '"""A graph, written out by functrans. It needs only NumPy and SciPy."""'
_DOCSTRING = '''\
    """Takes and returns what the traced function did, and writes to its arguments as that did.

    A container other than a tuple, list or dict is passed and returned as a flat tuple of its
    leaves. Input that breaks what tracing assumed raises ValueError.
    """'''
_PARTS = {REAL: ".real", IMAG: ".imag"}


class _Forward:
    """``a0`` is the first leaf as the caller gave it, and ``x0`` the program's first input."""

    def __init__(self, captured: Captured) -> None:
        self._captured = captured
        self._linker = Linker()
        self._writer = Writer(self._linker)
        self._made: dict[int, str] = {}

    def module(self) -> str:
        captured, program, writer = self._captured, self._captured.program, self._writer
        positional, keywords = captured.structure.children()
        leaves = iter([f"a{position}" for position in range(captured.structure.num_leaves)])
        parameters = self._unpack_all(positional.children(), leaves, None)
        if keywords.num_children:
            parameters += ["/", "**keywords"] if parameters else ["**keywords"]
            self._unpack(keywords, leaves, "keywords")
        self._check_arguments()
        values = writer.program(program, [f"x{number}" for number in range(len(program.inputs))])
        results = [self._result(leaf, values) for leaf in captured.outcome.leaves]
        self._write_back({p: values[index] for p, index in captured.outcome.writes.items()})
        writer.line(f"return {self._pack(captured.outcome.structure, iter(results))}")
        forward = "\n".join([f"def forward({', '.join(parameters)}):", _DOCSTRING, *writer.lines])
        return _HEAD + "\n\n" + "\n\n\n".join([*self._linker.preamble(), forward]) + "\n"

    def _call(self, function: Callable[..., object], first: str, *data: object) -> str:
        return self._linker.call(function, first, *map(self._linker.literal, data))

    def _unpack_all(
        self, trees: Sequence[TreeDef], leaves: Iterator[str], source: str | None
    ) -> list[str]:
        """Name each tree, and then each of its leaves. ``source`` is what the trees come from."""
        names, starts = [], []
        for tree in trees:
            starts.append([next(leaves) for _ in range(tree.num_leaves)])
            names.append(starts[-1][0] if tree.is_leaf() else self._writer.names(1)[0])
        if source is not None:
            self._writer.line(f"[{', '.join(names)}] = {source}")
        for tree, own, name in zip(trees, starts, names, strict=True):
            if not tree.is_leaf():
                self._unpack(tree, iter(own), name)
        return names

    def _unpack(self, tree: TreeDef, leaves: Iterator[str], name: str) -> None:
        if tree.type is type(None):
            self._writer.line(self._call(runtime.static, name, None))
        elif tree.type is dict:
            entries = self._call(runtime.entries, name, tree.entries())
            self._unpack_all(tree.children(), leaves, entries)
        elif tree.type in (tuple, list):
            items = self._call(runtime.items, name, tree.num_children)
            self._unpack_all(tree.children(), leaves, items)
        else:
            items = self._call(runtime.items, name, tree.num_leaves)
            self._writer.line(f"[{', '.join(leaves)}] = {items}")

    def _pack(self, tree: TreeDef, leaves: Iterator[str]) -> str:
        if tree.is_leaf():
            return next(leaves)
        if tree.type is type(None):
            return "None"
        if tree.type not in (tuple, list, dict):
            return tuple_of([next(leaves) for _ in range(tree.num_leaves)])
        parts = [self._pack(child, leaves) for child in tree.children()]
        if tree.type is dict:
            pairs = zip(map(self._linker.literal, tree.entries()), parts, strict=True)
            return "{" + ", ".join(f"{key}: {part}" for key, part in pairs) + "}"
        return tuple_of(parts) if tree.type is tuple else f"[{', '.join(parts)}]"

    def _check_arguments(self) -> None:
        captured, line = self._captured, self._writer.line
        _, strides, watched, overlaps, _ = captured.arrangement
        for position, leaf in captured.static.items():
            line(self._call(runtime.static, f"a{position}", leaf))
        if captured.sizes is not None:
            self._find_sizes(captured.sizes)
        for number, position in enumerate(captured.positions):
            x, leaf = captured.program.inputs[number], f"a{position}"
            checked = self._linker.call(runtime.operand, leaf, str(x.shape), f"np.{x.dtype}")
            line(f"x{number} = {checked}")
            if captured.has_narrow_dtypes and not x.shape:
                line(self._call(runtime.promotes, leaf, captured.kinds[position] is WEAK))
            if position in captured.outcome.writes:
                line(self._call(runtime.writable, leaf))
            if strides is not None and strides[position]:
                line(self._call(runtime.strided, leaf, strides[position]))
        if watched and len(captured.positions) > 1:
            leaves = "{" + ", ".join(f"{p}: a{p}" for p in captured.positions) + "}"
            traced = sorted((p, other, *rest) for p, other, _, *rest in overlaps)
            line(self._call(runtime.overlapping, leaves, watched, traced))

    def _find_sizes(self, sizes: Sizes) -> None:
        captured, line = self._captured, self._writer.line
        for name, (number, axis, offset, multiple) in sources_of(captured.program.inputs).items():
            length = self._call(runtime.length, f"a{captured.positions[number]}", axis)
            line(
                f"{name} = {length}"
                if (offset, multiple) == (0, 1)
                else f"{name} = ({length} - {offset}) // {multiple}"
            )
        for text in (
            *(f"{name} >= 1" for name in sizes.symbols),
            *(x.text() for x in sizes.guards),
        ):
            line(self._call(runtime.expect, text, text))

    def _result(self, leaf: Part, values: Sequence[str]) -> str:
        if isinstance(leaf, Constant):
            return self._linker.literal(leaf.leaf)
        if isinstance(leaf, Fresh):
            return self._fresh(leaf, values)
        if isinstance(leaf, View):
            return self._view(leaf, values, "")
        moves = [
            f" + int({values[index]}) % ({n}) * ({stride})"
            for choices, at in leaf.picks
            for index, n, stride in zip(at, choices.shape, choices.strides, strict=True)
        ]
        # Named now, since an integer may be a view of an argument that is about to be written.
        return self._writer.define(self._view(leaf.view, values, "".join(moves)))[0]

    def _fresh(self, leaf: Fresh, values: Sequence[str]) -> str:
        if leaf.index not in self._made:
            value = values[leaf.index]
            if leaf.kind is not ARRAY:
                text = f"{value}[()]"
            elif leaf.order:
                text = self._call(runtime.laid_out, value, leaf.order)
            else:
                text = f"np.array({value}, order='C')"
            text = text if leaf.writeable else self._call(runtime.read_only, text)
            self._made[leaf.index] = self._writer.define(text)[0]
        return self._made[leaf.index]

    def _view(self, leaf: View, values: Sequence[str], moves: str) -> str:
        owner, base, region, kind, access = leaf
        text = self._fresh(owner, values) if isinstance(owner, Fresh) else f"a{owner}"
        if not base.shape:  # what was a 0-d array when traced may now be a number
            text = f"np.asarray({text})"
        if region != base or moves:
            if access is None:
                offset = f"{region.offset - base.offset}{moves}"
                layout = map(self._linker.literal, (region.shape, region.strides))
                text = self._linker.call(runtime.region, text, offset, *layout)
            else:
                text = subscript(text, [], (*access.key, ...) if not access.box else access.key)
                if access.axes != tuple(sorted(access.axes)):
                    text += f".transpose({access.axes})"
                if access.distinct != access.box:
                    text += f".reshape({access.distinct})"
                if access.shape != access.distinct:
                    text = f"np.broadcast_to({text}, {access.shape})"
            if base.writeable and not region.writeable:
                text = self._call(runtime.read_only, text)
        return text + _PARTS.get(kind, "")

    def _write_back(self, writes: Mapping[int, str]) -> None:
        # One argument's new value may be a view of another's old one, so copy them all first.
        values = [f"{x}.copy()" if len(writes) > 1 else x for x in writes.values()]
        self._writer.assign([f"a{position}[...]" for position in writes], values)


def module_source(captured: Captured) -> str:
    if captured.draws:
        raise cannot_render("a random draw", "Pass the random numbers in as an argument.")
    return _Forward(with_plain_names(captured)).module()
