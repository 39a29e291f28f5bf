"""A generator from which a body draws. From then until the call ends, its state is an array."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from functrans._array.array import Array, cell_of, read, write
from functrans._array.operands import value_of
from functrans._core.dispatch import Draw, Level, in_body
from functrans._core.errors import not_staged
from functrans._core.spec import NDArray, Shape, Spec, Value, spec_of
from functrans._ops.draws import Engine, Generator, Sampler, draw, words_of
from functrans._staging.levels import apply_op
from functrans._state.places import GLOBAL_GENERATOR, Stream
from functrans._transforms import randomness
from functrans._transforms.proxy import CaptureLevel


def _first_state(generator: Generator, lead: Shape) -> NDArray:
    if lead:
        raise not_staged("it draws random numbers for each example of a vmap")
    return words_of(generator)


class CarriedStream:
    def __init__(
        self, generator: Generator, level: CaptureLevel, home: Level | None, site: Hashable
    ) -> None:
        """``home`` is the body that made the generator, each run of which begins it afresh."""
        self.home = home
        self.generator, self.site, self._engine = generator, site, Engine(generator)
        self._before = Stream(generator).get()
        is_old = generator is GLOBAL_GENERATOR or level.takes_draws_of(generator)
        with in_body(None):
            levels = (x for x in randomness.levels_for(generator) if x.number <= level.number)
            first = (
                randomness.draw(Draw(generator, _first_state), levels)
                if is_old
                else words_of(generator)
            )
        self.state = Array(first)
        cell_of(self.state).birth = (home or level).number

    @property
    def is_used(self) -> bool:
        return bool(cell_of(self.state).writes)

    def was_bypassed(self) -> bool:
        return not Stream(self.generator).holds(self._before)

    def draw(self, name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> Value:
        """An argument that is an Array becomes an operand."""
        parameters = [value_of(x) for x in (*args, *kwargs.values()) if type(x) is Array]
        holes = [... if type(x) is Array else x for x in args]
        named = {key: ... if type(x) is Array else x for key, x in kwargs.items()}
        sampler = Sampler(self._engine, name, holes, named)
        params = {"sampler": sampler, "result": _spec_of_draw(sampler, parameters)}
        after, drawn = apply_op(draw, [read(self.state), *parameters], params)
        write(self.state, after)
        return drawn


def _spec_of_draw(sampler: Sampler, parameters: Sequence[Value]) -> Spec:
    """From a draw with parameters that suit any distribution: ones, and a high upper bound."""
    args, kwargs = sampler.filled([np.ones(x.shape, x.dtype) for x in parameters])
    if sampler.name in ("integers", "randint") and parameters:
        low, high = [*args, kwargs.pop("high", None)][:2]
        args[:2] = [np.zeros_like(low), np.ones_like(low if high is None else high)]
    with sampler.engine.lock:
        drawn = np.asarray(getattr(sampler.engine.generator, sampler.name)(*args, **kwargs))
    if drawn.dtype.kind not in "biufc":
        raise not_staged("it draws something other than numbers")
    return spec_of(drawn)
