"""Random draws under transforms. Routed ones go through the levels, and any others are noticed."""

import contextlib
import functools
import random
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import NoReturn

from functrans._core.callables import Result
from functrans._core.dispatch import Draw, Level, active_levels
from functrans._core.errors import RandomnessError
from functrans._core.spec import Value
from functrans._state.places import GLOBAL_GENERATOR, Stream
from functrans._state.reachable import Reachable

_PYTHONS = random.random.__self__  # type: ignore[attr-defined]
_USE_OURS = "Draw with numpy.random or a Generator of NumPy's, or pass the numbers in."

_watches: ContextVar[tuple["DrawWatch", ...]] = ContextVar("functrans draws", default=())


def refusal(consequence: str, fix: str = _USE_OURS) -> Callable[[str], NoReturn]:
    def refuse(name: str) -> NoReturn:
        raise RandomnessError(f"the function drew from {name}, and {consequence}.", fix)

    return refuse


class DrawWatch:
    """Notices a draw that passed no level, from a global generator or one that code can reach."""

    def __init__(self, reachable: Reachable, on_draw: Callable[[str], object]) -> None:
        self._on_draw = on_draw
        self._streams: dict[int, tuple[str, Stream]] = {}
        self._states: dict[int, object] = {}
        self._first_states: dict[int, object] = {}
        self.watch([("numpy.random", GLOBAL_GENERATOR), ("the random module", _PYTHONS)])
        self.watch(reachable.generators)

    def watch(self, generators: Iterable[tuple[str, object]]) -> None:
        for name, generator in generators:
            if (key := id(generator)) not in self._streams:
                self._streams[key] = name, (stream := Stream(generator))
                self._states[key] = self._first_states[key] = stream.get()

    def check(self, generator: object = None) -> None:
        """Check one generator, or all."""
        for key, (name, stream) in self._streams.items():
            if generator in (None, stream.owner) and not stream.holds(self._states[key]):
                self._on_draw(name)

    def accept(self, generator: object) -> None:
        if id(generator) in self._streams:
            self._states[id(generator)] = Stream(generator).get()

    def rewind(self) -> None:
        """Take back every draw since it began to watch."""
        for key, (_, stream) in self._streams.items():
            stream.set(self._first_states[key])
        self._states = self._first_states.copy()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        token = _watches.set((*_watches.get(), self))
        try:
            yield
        finally:
            _watches.reset(token)


@contextlib.contextmanager
def no_plain_draws(reachable: Reachable, consequence: str) -> Iterator[None]:
    """Refuse if the block draws from a global generator or a captured one, except by ``draw``."""
    watch = DrawWatch(reachable, refusal(consequence))
    with watch.watching():
        yield
    watch.check()


def _openly(generator: object, change: Callable[[], Result]) -> Result:
    """Change a generator's state without the watches taking it for a plain draw."""
    for watch in _watches.get():
        watch.check(generator)
    outcome = change()
    for watch in _watches.get():
        watch.accept(generator)
    return outcome


def levels_for(generator: object) -> list[Level]:
    """The levels that a draw must pass. One inside which the generator was made has no say."""
    levels = list(active_levels())
    while generator is not GLOBAL_GENERATOR and levels and not levels[-1].takes_draws_of(generator):
        levels.pop()
    return levels


def draw(wanted: Draw, levels: Iterator[Level] | None = None) -> Value:
    """Make a draw, as the enclosing transforms require."""
    if levels is None:
        for each in active_levels():
            each.hear_draw(wanted.generator)
        levels = iter(levels_for(wanted.generator))
    level = next(levels, None)
    if level is None:
        return _openly(wanted.generator, lambda: wanted.sample(wanted.generator, wanted.lead))
    return level.draw(wanted, lambda widened: draw(widened, levels))


def bookmark(generators: Iterable[object]) -> Callable[..., None]:
    """A function that takes back every draw made from these from now on."""
    states = [(x, Stream(x).get()) for x in {id(x): x for x in generators}.values()]

    def take_back(may_be_undone: bool = False) -> None:
        for generator, state in states:
            for watch in _watches.get() if may_be_undone else ():  # by a journal, after an error
                watch.accept(generator)
            _openly(generator, functools.partial(Stream(generator).set, state))

    return take_back


def refuse_where_repeated(what: str) -> None:
    """Tell of something random that would happen once for a whole batch, or for every call."""
    for level in active_levels():
        if level.repeats_draws:
            level.cannot_repeat_draw(what)
