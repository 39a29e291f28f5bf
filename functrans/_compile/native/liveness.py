"""When each buffer is needed, and which results can therefore overwrite an operand."""

import collections
from collections.abc import Sequence

from functrans._compile.native.fusion import Fusible, is_free
from functrans._compile.native.kernels import Kernel
from functrans._compile.native.memory import ARENA, Buffer, Region
from functrans._compile.native.steps import Jump, Label


def buffer_uses(steps: Sequence[Fusible]) -> list[list[Buffer]]:
    """What each step needs. A jump back needs all that its loop reads from before the loop."""
    uses: list[list[Buffer]] = []
    labels, first_use = dict[object, int](), dict[Buffer, int]()
    for time, step in enumerate(steps):
        if isinstance(step, Label):
            labels[step.name], buffers = time, list(step.carried)
        elif isinstance(step, Jump):
            top = labels.get(step.label, time)
            buffers = [
                step.unless.buffer,
                *{b for used in uses[top:] for b in used if first_use[b] <= top},
            ]
        else:
            buffers = step.buffers
        for buffer in buffers:
            first_use.setdefault(buffer, time)
        uses.append(buffers)
    return uses


def _footprint(region: Region) -> tuple[object, ...]:
    return region.layout, region.dtype.itemsize, region.buffer.nbytes


def _hand_over(kernel: Kernel, born: set[Buffer], dying: set[Buffer]) -> None:
    uses = collections.Counter(kernel.buffers)
    sole = [x for x in kernel.regions if uses[x.buffer] == 1 and x.buffer.array == ARENA]
    spare = dying - born - kernel.gathered - set(kernel.written)
    donors = {_footprint(x): x.buffer for x in sole if x.buffer in spare}
    for effect in kernel.effects:
        target = kernel.regions[effect.place or 0]
        if target in sole and target.buffer in born and not effect.reduction:
            target.buffer.takes_over = donors.pop(_footprint(target), None)


def overwrite_dying_operands(steps: Sequence[Fusible]) -> None:
    """Have results take the place of operands that are read in step with them, and never again."""
    uses, seen = buffer_uses(steps), set[Buffer]()
    last_use = {buffer: time for time, buffers in enumerate(uses) for buffer in buffers}
    for time, (step, buffers) in enumerate(zip(steps, uses, strict=True)):
        if is_free(step):
            _hand_over(step, set(buffers) - seen, {x for x in buffers if last_use[x] == time})
        seen.update(buffers)
