"""Decides how a kernel runs: its vector width, its pieces for threads, and its accumulators.

Addresses and long extents become words, so that like kernels share one function.
"""

import math
from collections.abc import Iterator

from functrans._array.layout import Layout, dense
from functrans._compile.native.expressions import LOAD, constant, load
from functrans._compile.native.ir import Operand
from functrans._compile.native.kernels import Kernel, kernel_of, needed_for
from functrans._compile.native.machine import vector_bytes
from functrans._compile.native.memory import Region, allocate
from functrans._compile.native.nests import Nest, Pieces, nest_text
from functrans._compile.native.pointwise import identity
from functrans._compile.native.steps import Loop, Routine, addresses
from functrans._compile.native.threads import MAX_PIECES
from functrans._core.sizes import at_least, computed, for_any_size, is_symbolic, typical

_BUILT_IN = 8  # extents and strides up to this are constants in the code
GROWTH = 32  # how many times its present value a symbolic size may be, under one plan
# Work is counted in additions.
_STREAM_COST = 3  # of moving one element
_SHARED_FROM = (
    600_000  # below this, moving the data to another core's cache costs more than it saves
)
_PIECE_WORK = 250_000
_TERMS_PER_PIECE = 16  # at least, in each partial result of a reduction


def _lanes(kernel: Kernel) -> int:
    """Two registers' worth, so that a chain of instructions does not leave the processor idle."""
    if kernel.scatters:
        for x in map(kernel.code.__getitem__, needed_for(kernel, kernel.effects[0].offsets)):
            if x.text is LOAD and kernel.regions[x.payload].layout.strides[-1]:
                return 1  # two lanes could then address one element
        if not kernel.regions[kernel.effects[0].place or 0].layout.strides[-1]:
            return 1
    widest = max(4, *(x.dtype.itemsize for x in kernel.code))
    return min(2 * vector_bytes() // widest, 1 << at_least(kernel.shape[-1]).bit_length() - 1)


def _cut(kernel: Kernel, lanes: int) -> tuple[int, int]:
    """How many pieces the outermost axis has, and the length of each but the last."""
    extent = kernel.shape[0]
    if kernel.scatters or kernel.status:
        return 1, extent
    streams = sum(bool(region.layout.strides[-1]) for region in kernel.regions)
    arithmetic = sum(x.cost for x in kernel.code if x.operands)
    work = math.prod(kernel.shape) * (arithmetic + _STREAM_COST * streams)
    if typical(work) * (GROWTH if is_symbolic(work) else 1) < _SHARED_FROM:
        return 1, extent
    terms = []
    for effect in kernel.effects:
        strides = kernel.regions[effect.place or 0].layout.strides
        if not strides[0]:
            terms.append(math.prod(n for n, s in zip(kernel.shape, strides, strict=True) if not s))
    unit = lanes if len(kernel.shape) == 1 else 1
    length = computed(_piece_length, extent, unit, work, *terms)
    return computed(_piece_count, extent, unit, length), length


def _piece_length(extent: int, unit: int, work: int, *terms: int) -> int:
    pieces = min(work // _PIECE_WORK, MAX_PIECES) if work >= _SHARED_FROM else 1
    pieces = min(pieces, extent // unit, *(n // _TERMS_PER_PIECE for n in terms))
    pieces = 1 << max(pieces, 1).bit_length() - 1  # to divide evenly
    return -(-extent // (pieces * unit)) * unit


def _piece_count(extent: int, unit: int, length: int) -> int:
    return -(-(extent - unit + 1) // length)


def _distinct(region: Region) -> Region:
    """A reduction's target, without the axes that it is repeated along."""
    return region.at(region.layout.select([a for a, s in enumerate(region.layout.strides) if s]))


@for_any_size
def routines(kernel: Kernel) -> Iterator[Routine]:
    if not kernel.shape:
        kernel = kernel.over((1,), [(1,)] * len(kernel.regions))
    lanes = _lanes(kernel)
    pieces, length = _cut(kernel, lanes)
    regions = list(kernel.regions)
    jumps = [length * region.layout.strides[0] for region in regions]  # from a piece to the next
    afterwards = []
    for _, place, _, reduction in kernel.effects:
        if place is None or not reduction:
            continue
        strides, target = regions[place].layout.strides, _distinct(regions[place])
        if pieces > 1 and not strides[0]:  # each piece gets a result of its own
            partial = allocate((pieces, *target.shape), target.dtype)
            spread = target.at(target.layout.broadcast(partial.shape))
            afterwards.append(Loop(partial.shape, load(partial), load(spread), reduction))
            steps = iter(dense(target.shape).strides)
            layout = Layout(0, kernel.shape, tuple(s and next(steps) for s in strides))
            regions[place], jumps[place], target = partial.at(layout), target.layout.size, partial
        if any(strides[strides.index(0) :]):  # it cannot stay in a register until it is complete
            start = constant(identity(reduction, target.dtype))
            yield from routines(kernel_of(Loop(target.shape, start, load(target))))
    kernel = kernel._replace(regions=regions)
    yield _routine(kernel, lanes, pieces, length, jumps)
    for loop in afterwards:
        yield from routines(kernel_of(loop))


@for_any_size
def _routine(kernel: Kernel, lanes: int, pieces: int, length: int, jumps: list[int]) -> Routine:
    numbers: dict[int, str] = {}

    def word(number: int) -> str:
        return numbers.setdefault(number, f"%size{len(numbers)}")

    def size(number: int) -> Operand:
        return number if not is_symbolic(number) and abs(number) <= _BUILT_IN else word(number)

    cut = None
    if pieces > 1:
        last = kernel.shape[0] - (pieces - 1) * length
        cut = Pieces(word(pieces - 1), word(length), word(last), tuple(map(size, jumps)))
    read = {kernel.regions[x.payload].buffer for x in kernel.code if x.text is LOAD}
    targets = [kernel.regions[x.place] for x in kernel.effects if x.place is not None]
    nest = Nest(
        kernel.code,
        kernel.effects,
        tuple(map(size, kernel.shape)),
        tuple([tuple(map(size, region.layout.strides)) for region in kernel.regions]),
        tuple([region.dtype for region in kernel.regions]),
        lanes,
        bool(kernel.shape[-1] % lanes),
        any(x.buffer.takes_over in read or x.buffer in read for x in targets),
        cut,
        len(numbers),
    )
    words = [*addresses(*kernel.regions), *numbers, kernel.status]
    return Routine("fused loops", nest_text(nest), words, kernel.written, pieces)
