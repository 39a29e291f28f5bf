"""The traces of one loop's body, and the op that the last of them makes."""

from collections.abc import Hashable, Sequence

from functrans._array.boxes import Integer, as_value, limits
from functrans._core.dispatch import active_levels
from functrans._core.sizes import is_symbolic
from functrans._core.spec import Shaped, Value, Values
from functrans._ir.program import Program
from functrans._regions.counted import INDEX, loop
from functrans._staging.bodies import Body
from functrans._staging.carries import Carry
from functrans._staging.levels import BodyLevel, Lifted, apply_op
from functrans._staging.slots import Variables
from functrans._staging.stager import Stager
from functrans._transforms.proxy import CaptureLevel

_NO_BOUND = 2**61


def bound_of(count: Integer | None) -> int | None:
    return (
        None
        if count is None or is_symbolic(count) or (most := limits(count)[1]) >= _NO_BOUND
        else max(most, 0)
    )


class Steps:
    """A body takes its index and what the caller ``admits``, and then what it is found to carry."""

    def __init__(
        self,
        name: str,
        site: Hashable,
        stager: Stager,
        roots: Sequence[object],
        variables: Variables,
        count: Integer | None,
    ) -> None:
        self._name, self._site, self._stager = name, site, stager
        self._roots, self._variables, self.count = roots, variables, count
        self.carry, self.lifted = Carry(site), Lifted()

    def open(
        self, likes: Sequence[Shaped] = (), is_again: bool = False
    ) -> tuple[Body, list[Value]]:
        """It gives the index and the caller's own inputs. ``is_again`` keeps what was lifted."""
        self.lifted = self.lifted if is_again else Lifted()
        captures = (x for x in active_levels() if isinstance(x, CaptureLevel))
        self._guard_counts = [(x, len(x.guards)) for x in captures]
        level = BodyLevel(self._name, self._site, self.lifted)
        level.is_loop, level.most_runs = True, bound_of(self.count)
        body = Body(level, self._stager, self._roots, self._variables)
        try:
            index, *inputs = map(level.input, (INDEX, *likes))
            index.assume_limits(0, (level.most_runs or _NO_BOUND) - 1)
            self.carry.enter(body)
        except BaseException:
            body.abandon()
            raise
        return body, [index, *inputs]

    def close(self, body: Body, results: Values = ()) -> Program | None:
        """The program, which gives these results and then the rest of the carry.

        None: trace again.
        """
        body.close()
        if not self.carry.leave(body):
            # It took for fixed what the next will find to vary, and may have decided on that.
            for level, count in self._guard_counts:
                level.withdraw_guards(count)
            return None
        with body.level:
            return body.level.finished([*results, *self.carry.outputs])

    def counted(self, program: Program, start: Values = ()) -> Values:
        """Run it ``count`` times. It gives the last of the caller's own carry."""
        assert self.count is not None
        constants, [body] = self.lifted.closing([program], leading=1)
        operands = [as_value(self.count), *constants, *start, *self.carry.start()]
        found = apply_op(loop, operands, {"body": body, "bound": bound_of(self.count)})
        self.carry.finish(found[len(start) :], self.count if isinstance(self.count, int) else None)
        return found[: len(start)]
