"""The native compiler: the passes that take a program to routines and a plan of memory."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import cast

from functrans._compile.native.complexes.rewrite import with_complex_as_real
from functrans._compile.native.fusion import fuse
from functrans._compile.native.kernels import Kernel, kernel_of
from functrans._compile.native.listing import text_of_steps
from functrans._compile.native.liveness import buffer_uses, overwrite_dying_operands
from functrans._compile.native.loops import routines
from functrans._compile.native.lowering import lowered
from functrans._compile.native.memory import ConstantPool, plan_arena
from functrans._compile.native.short_sorts import with_short_sorts_as_exchanges
from functrans._compile.native.steps import Failure, Fallback, Jump, Label, Loop, Routine, Step
from functrans._compile.native.straight import Schedule
from functrans._compile.native.zero_rule import with_fewer_nan_checks
from functrans._ir.passes import OPTIMISATIONS
from functrans._ir.pipeline import run_passes
from functrans._ir.program import Node, Program, Var
from functrans._ops.norms import norm
from functrans._ops.reductions import total
from functrans._ops.ufuncs import sqrt, square
from functrans._regions.accesses import without_dead_accesses, without_writes_back
from functrans._regions.columns import with_columns_outermost
from functrans._regions.counted import with_loops_for_scans
from functrans._regions.in_place import with_carries_in_place
from functrans._regions.pruning import without_dead_carries, without_repeated_loops
from functrans._regions.row_products import with_row_loops_as_products
from functrans._regions.swaps import with_swaps_unrolled

# Arrays become scalars up to the largest of these sizes that keeps within the budget. Beyond it,
# short loops win, because they share their code even where the program does not repeat itself.
_SMALL_SIZES = (32, 8, 1)
_SCALAR_BUDGET = 30_000  # distinct instructions; LLVM takes some tens of microseconds over each


@dataclasses.dataclass
class Plan:
    """A program once it has been lowered: what to do to memory, in order."""

    steps: Sequence[Step | Kernel]
    schedule: Schedule  # the same steps as they were at first, with their scalar work in blocks
    small_size: int
    constants: ConstantPool
    failures: list[Failure]  # by their status
    arena_size: int = 0

    @property
    def normalised(self) -> Sequence[Kernel | Routine | Fallback | Jump | Label]:
        """The steps, for the passes that come after ``normalise_loops``."""
        return cast(Sequence[Kernel | Routine | Fallback | Jump | Label], self.steps)

    def __str__(self) -> str:
        return text_of_steps(self.steps)


def with_norms_spelled_out(program: Program) -> Program:
    """A norm is an op of its own only for the sake of its derivatives."""
    nodes = []
    for node in program.nodes:
        node = node.with_programs(with_norms_spelled_out)
        if node.op is not norm or node.operands[0].dtype.kind != "f":
            nodes.append(node)
            continue
        squares, summed = (Var(x.shape, x.dtype) for x in (*node.operands, *node.results))
        nodes += [
            Node(square, node.operands, {}, (squares,), node.line),
            Node(total, (squares,), node.params, (summed,), node.line),
            Node(sqrt, (summed,), {}, node.results, node.line),
        ]
    return program.with_nodes(nodes)


def lower(program: Program) -> Plan:
    """Make each op an operation on scalars, part of a loop, a routine or a call of NumPy."""
    for size in _SMALL_SIZES:
        lowering = lowered(program, size)
        schedule = Schedule(steps := lowering.forms.steps)
        if schedule.instructions(distinct=True) <= _SCALAR_BUDGET:
            break
    return Plan(steps, schedule, size, lowering.forms.constants, lowering.failures)


def write_scalar_blocks(plan: Plan) -> Plan:
    """Write each run of scalar work as a routine. The repetitions of a loop share theirs."""
    return dataclasses.replace(plan, steps=plan.schedule.with_routines(plan.constants))


def normalise_loops(plan: Plan) -> Plan:
    """Order each loop's axes, and unroll the short ones."""
    steps = [kernel_of(step) if isinstance(step, Loop) else step for step in plan.steps]
    return dataclasses.replace(plan, steps=steps)


def fuse_loops(plan: Plan) -> Plan:
    """Join loops over the same elements, and drop the stores that nothing then reads."""
    return dataclasses.replace(plan, steps=fuse(plan.normalised))


def reuse_dying_operands(plan: Plan) -> Plan:
    overwrite_dying_operands(plan.normalised)
    return plan


def write_loops(plan: Plan) -> Plan:
    """Cut each loop into pieces for threads, by its size alone, and write it as vector code."""
    each = (routines(step) if isinstance(step, Kernel) else [step] for step in plan.steps)
    return dataclasses.replace(plan, steps=[step for steps in each for step in steps])


def plan_memory(plan: Plan) -> Plan:
    """Give each buffer its place in the arena."""
    return dataclasses.replace(plan, arena_size=plan_arena(buffer_uses(plan.normalised)))


# Those before `lower` take and give a Program, and those after it a Plan.
PASSES: tuple[Callable[..., Program | Plan], ...] = (
    without_repeated_loops,
    *OPTIMISATIONS,
    with_norms_spelled_out,
    with_short_sorts_as_exchanges,
    with_loops_for_scans,
    with_complex_as_real,
    without_dead_accesses,
    without_dead_carries,
    with_swaps_unrolled,
    with_carries_in_place,
    without_writes_back,
    with_row_loops_as_products,
    with_columns_outermost,
    with_fewer_nan_checks,
    lower,
    write_scalar_blocks,
    normalise_loops,
    fuse_loops,
    reuse_dying_operands,
    write_loops,
    plan_memory,
)


def plan_of(program: Program) -> Plan:
    return cast(Plan, run_passes(PASSES, program))
