"""Splits a program's reverse mode into a forward half that logs, and a backward half.

    for i in range(1, n):
        u[i] = np.sin(u[i - 1]) * w[i]

The backward step needs ``u[i - 1]`` and ``w[i]``. Keeping the whole of ``u`` for each step would be
quadratic. Instead each value that a rule reads is had in the cheapest of these ways:

1. ``i`` and ``w`` are *stable*: the caller still has them.
2. ``u`` is *restored*. The forward half logs each element that it overwrites, and the backward half
   starts from the final array and puts them back, so that it is always as it was at that point.
3. ``u[i - 1]``, ``w[i]`` and the sine are worked out again from those.
4. Anything else is *logged*: a scalar of the carry, the result of an inner loop or a long sum, or
   what was read from an array that has been written to since.

An array that no rule reads, as in a linear update, is not restored, and nothing is logged for it.
Both halves are ordinary ops, so they can be batched, compiled and differentiated again.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol, cast

from functrans._core.dispatch import RESULT, Aliasing
from functrans._core.spec import Seeds, Shaped, Spec, Value, Values, spec_of
from functrans._ir.program import Atom, Node, Program, Var
from functrans._ops.control import opaque
from functrans._ops.draws import draw
from functrans._ops.memory import put, take
from functrans._ops.pointwise import POINTWISE
from functrans._ops.reductions import cumsum
from functrans._ops.shapes import copy, reshape
from functrans._ops.windows import PADDED, add_window, put_window, read_window
from functrans._regions.branches import checkpoint
from functrans._regions.flow_of_data import Positions, chain_to, reached, updates_of, varied
from functrans._transforms.tape import Cotangents

SMALL = 32  # elements, up to which logging a value beats any other way

_PASSES = (*PADDED, put, copy, cumsum, opaque)

ByInput = dict[int, Value]


class Backward(NamedTuple):
    """What a backward half is given. Inputs, or an op's operands, go by their positions."""

    stable: ByInput
    finals: ByInput  # the last value of each array that is restored
    logs: Values
    seeds: Seeds  # one for each output
    totals: ByInput  # cotangents so far, to be added to in place


class Halves(Protocol):
    """The reversal of a program, or of an op that holds some."""

    reads: set[int]  # the stable inputs that the backward half needs
    restored: dict[int, int]  # for each input that it restores, the output that it starts from
    pulled: Positions  # the inputs that get a cotangent
    summed: Positions  # those of them to whose total so far it can add in place

    @property
    def logs(self) -> list[Spec]: ...

    def forward(self, inputs: Values) -> tuple[Values, Values]:
        """The outputs and the logs."""

    def backward(self, given: Backward) -> tuple[ByInput, ByInput]:
        """The cotangents, and the restored inputs."""


# Given a node, its varying operands, its seeded results and the operands that it must restore.
Reverser = Callable[[Node, Positions, Positions, Positions], Halves | None]


def bytes_of(values: list[Spec] | Values) -> int:
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in values)


def _size(x: Shaped) -> int:
    return math.prod(x.shape)


def _overwritten(node: Node, operands: Values) -> Value:
    if node.op is draw:
        return copy(operands[0])
    is_window = node.op in (put_window, add_window)
    return (read_window if is_window else take)(operands[0], *operands[2:], **node.params)


def _spec_overwritten(node: Node) -> Spec:
    if node.op is draw:
        return spec_of(node.operands[0])
    reader = read_window if node.op in (put_window, add_window) else take
    return spec_of(reader.infer(node.operands[0], *node.operands[2:], **node.params))


def _is_worth_redoing(node: Node) -> bool:
    """A large result is, unless it takes more than a pass over memory, as a sort or a
    product does.
    """
    if node.programs or node.op is draw or node.op.has_effects or node.op.bends:
        return False
    if node.is_view or node.op in (take, read_window) or max(map(_size, node.operands)) <= SMALL:
        return True
    is_one_pass = (
        node.op in POINTWISE or node.op.moves_elements or node.op.combines or node.op in _PASSES
    )
    is_growing = max(map(_size, node.results)) > max(map(_size, node.operands))
    return max(map(_size, node.results)) > SMALL and bool(is_one_pass or is_growing)


def as_one_op(program: Program) -> Program:
    """For a program with rules that need to see more of a tape than their own entry."""
    results = tuple(Var(x.shape, x.dtype) for x in program.outputs)
    node = Node(checkpoint, tuple(program.inputs), {"body": program}, results, None)
    return Program(program.inputs, [node], list(results))


class Reversal:
    """``chains`` maps each input that can be restored to its output. Those ``demanded`` must be."""

    def __init__(
        self,
        program: Program,
        varying: Positions,
        seeded: Positions,
        stable: Positions,
        chains: Mapping[int, int],
        demanded: Positions,
        reverser: Reverser,
    ) -> None:
        self._program, self._reverser = program, reverser
        self._stable = {program.inputs[j]: j for j in stable}
        self._active, self._reached = varied(program, varying), reached(program, varying, seeded)
        self.pulled = frozenset(j for j, x in enumerate(program.inputs) if x in self._reached)
        self._chains = chains
        self._versions: dict[Var, tuple[int, int]] = {}  # its input, and how many writes it has had
        self._writes: dict[int, list[int]] = {j: [] for j in chains}  # the positions of the nodes
        for j, k in chains.items():
            self._versions[program.inputs[j]] = j, 0
            for position, result in chain_to(program, k) or ():
                node = program.nodes[position]
                self._writes[j] += [position] * bool(
                    node.programs or node.op is draw or node.op.aliasing is Aliasing.CONSUME
                )
                self._versions[node.results[result]] = j, len(self._writes[j])
        self.restored = {j: chains[j] for j in demanded}
        while (needed := self._plan()) - self.restored.keys():
            self.restored |= {j: chains[j] for j in needed}

    # The plan goes backwards through the nodes, as the backward half will.

    def _plan(self) -> set[int]:
        """Plan for the arrays that are restored so far. It gives all that turn out to be needed."""
        self.reads: set[int] = set()
        self._needed: set[int] = set()
        self._logged: list[Var] = []
        self._at_hand: set[Var] = set()
        self._redone: dict[int, list[Var]] = {}  # before each node's rule, in order
        self._inner: dict[int, Halves] = {}
        self._undone: dict[int, int] = {}  # for each write, the input whose array it changed
        self._replaced: dict[int, list[int]] = {}
        extra: list[Spec] = []
        for position, node in reversed(list(enumerate(self._program.nodes))):
            for x in self._wants(position, node):
                self._require(x, position)
            inner = self._inner.get(position)
            extra[:0] = (
                inner.logs
                if inner
                else [_spec_overwritten(node)]
                if position in self._undone
                else []
            )
        self.logs = [*extra, *map(spec_of, self._logged)]
        return self._needed

    def _flags(self, atoms: tuple[Atom, ...], among: set[Var]) -> tuple[bool, ...]:
        return tuple(type(x) is Var and x in among for x in atoms)

    def _wants(self, position: int, node: Node) -> list[Atom]:
        """What it takes to undo a node, and to apply its rule."""
        written = [j for j in self.restored if position in self._writes[j]]
        wanted, seeded = (
            self._flags(node.operands, self._active),
            self._flags(node.results, self._reached),
        )
        if not written and not any(seeded):
            return []
        if node.programs:
            demanded = frozenset(
                j for j in updates_of(node).values() if self._input_of(node.operands[j]) in written
            )
            varying, given = (
                frozenset(n for n, flag in enumerate(x) if flag) for x in (wanted, seeded)
            )
            if (inner := self._reverser(node, varying, given, demanded)) is not None:
                self._inner[position] = inner
                return [
                    *(node.operands[j] for j in inner.reads),
                    *(node.results[k] for k in inner.restored.values()),
                ]
            for j in demanded:  # it cannot be undone, so what it was given is logged whole
                self._replaced.setdefault(position, []).append(j)
            written = []
            kept = [node.operands[j] for j in demanded]
        else:
            kept = []
        wants = list(node.operands[2:]) if written and node.op is not draw else kept
        self._undone |= {position: written[0]} if written else {}
        for saved in node.op.saves(wanted) if any(seeded) else ():
            wants += node.results if saved == RESULT else [node.operands[saved]]
        return wants

    def _input_of(self, x: Atom) -> int | None:
        return self._versions[x][0] if type(x) is Var and x in self._versions else None

    def _is_outdated(self, x: Var, position: int) -> bool:
        """Whether it is an array that has been written to by the end of the node at a position."""
        if x not in self._versions:
            return False
        j, count = self._versions[x]
        return count != sum(write <= position for write in self._writes[j])

    def _require(self, wanted: Atom, position: int) -> None:
        redone = self._redone.setdefault(position, [])
        pending = [wanted] if type(wanted) is Var else []
        while pending:
            if (x := pending[-1]) in self._at_hand:
                pending.pop()
                continue
            node = (
                self._program.nodes[place[0]]
                if (place := self._program.definitions.get(x))
                else None
            )
            if x in self._versions and not self._is_outdated(x, position):
                self._needed.add(self._versions[x][0])
                redone.append(x)
            elif x in self._stable:
                self.reads.add(self._stable[x])
            elif (
                node is None
                or x in self._versions
                or not _is_worth_redoing(node)
                or any(self._is_outdated(y, position) for y in node.variables)
            ):
                self._logged.append(x)
            elif missing := [y for y in node.variables if y not in self._at_hand]:
                pending += missing
                continue
            else:
                redone.append(x)
            self._at_hand.add(x)

    # The halves.

    def forward(self, inputs: Values) -> tuple[Values, Values]:
        program, logs = self._program, list[Value]()
        values = dict(zip(program.inputs, inputs, strict=True))
        logged = set(self._logged)
        kept = {x: values[x] for x in program.inputs if x in logged}
        for position, node in enumerate(program.nodes):
            operands = _values_of(node.operands, values)
            if position in self._inner:
                results, more = self._inner[position].forward(operands)
                values.update(zip(node.results, results, strict=True))
                logs += more
            else:
                logs += [_overwritten(node, operands)] if position in self._undone else []
                node.run(values)
            kept |= {x: copy(values[x]) for x in node.results if x in logged}  # it may be consumed
        return _values_of(program.outputs, values), [*logs, *(kept[x] for x in self._logged)]

    def backward(self, given: Backward) -> tuple[ByInput, ByInput]:
        program, logs, arrays = self._program, list(given.logs), dict(given.finals)
        values = {program.inputs[j]: x for j, x in given.stable.items()}
        values |= {x: logs.pop() for x in reversed(self._logged)}
        cotangents = Cotangents(set())
        cotangents.values |= {program.inputs[j]: x for j, x in given.totals.items()}
        for x, seed in zip(program.outputs, given.seeds, strict=True):
            if seed is not None and type(x) is Var and x in self._reached:
                cotangents.add(x, seed)
        for position, node in reversed(list(enumerate(program.nodes))):
            for x in self._redone.get(position, ()):
                self._redo(x, values, arrays)
            if position in self._inner:
                self._go_back_through(position, values, arrays, logs, cotangents)
                continue
            if (j := self._undone.get(position)) is not None and node.op is draw:
                arrays[j] = logs.pop()
            elif j is not None:
                undo = put_window if node.op in (put_window, add_window) else put
                array = copy(reshape(arrays[j], node.results[0].shape))
                arrays[j] = undo(
                    array, logs.pop(), *_values_of(node.operands[2:], values), **node.params
                )
            for x in (node.operands[j] for j in self._replaced.get(position, ())):
                arrays[self._versions[cast(Var, x)][0]] = values[cast(Var, x)]
            if not self._reached.isdisjoint(node.results):
                cotangents.propagate([self._entry(node, values)], None)
        found = {
            j: cotangents.values[x] for j, x in enumerate(program.inputs) if x in cotangents.values
        }
        return found, {j: reshape(x, program.inputs[j].shape) for j, x in arrays.items()}

    def _redo(self, x: Var, values: dict[Var, Value], arrays: ByInput) -> None:
        if x in self._versions:
            values[x] = reshape(arrays[self._versions[x][0]], x.shape)
        elif (
            node := self._program.nodes[self._program.definitions[x][0]]
        ).op.aliasing is Aliasing.CONSUME:
            target, *rest = _values_of(node.operands, values)
            values[x] = node.op(copy(target), *rest, **node.params)
        else:
            node.run(values)

    def _entry(self, node: Node, values: dict[Var, Value]) -> tuple[object, ...]:
        """The node as a tape would have recorded it."""
        wanted = self._flags(node.operands, self._active)
        saved = node.op.saves(wanted)
        sources = [x if flag else None for x, flag in zip(node.operands, wanted, strict=True)]
        operands = [
            values[x] if type(x) is Var and n in saved else x for n, x in enumerate(node.operands)
        ]
        kept = tuple(values[x] if RESULT in saved else x for x in node.results)
        results = (node.results, kept) if node.op.multiple else (node.results[0], kept[0])
        return node.op, node.params, wanted, node.line, *results, *sources, *operands

    def _go_back_through(
        self,
        position: int,
        values: dict[Var, Value],
        arrays: ByInput,
        logs: list[Value],
        cotangents: Cotangents,
    ) -> None:
        node, inner = self._program.nodes[position], self._inner[position]
        pulled = {
            j: x for j in inner.pulled if type(x := node.operands[j]) is Var and x in self._active
        }
        seeds = [cotangents.values.pop(x, None) for x in node.results]
        totals = {
            j: cotangents.values.pop(x)
            for j, x in pulled.items()
            if x in cotangents.values and j in inner.summed
        }
        own_logs = [logs.pop() for _ in inner.logs][::-1]
        stable = {j: _values_of([node.operands[j]], values)[0] for j in inner.reads}
        finals = {j: values[node.results[k]] for j, k in inner.restored.items()}
        found, initial = inner.backward(Backward(stable, finals, own_logs, seeds, totals))
        for j in pulled.keys() & found.keys():
            cotangents.owned.discard(pulled[j])
            cotangents.add(pulled[j], found[j])
        for j, array in initial.items():
            if (
                ours := self._input_of(node.operands[j])
            ) in self.restored and position in self._writes[ours]:
                arrays[ours] = array


def _values_of(atoms: Sequence[Atom], values: dict[Var, Value]) -> list[Value]:
    return [values[x] if type(x) is Var else x for x in atoms]
