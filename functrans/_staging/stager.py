"""What one trace knows of its branches and loops, and what it passes on to the next.

Staging is tried first, and may fail at any time: in a body, later in the trace, or when the program
runs. The failure names a *site* in the source. The trace then begins again with a ``Memo`` of that,
and leaves the site to Python, which unrolls a loop and has a guard follow a branch.
"""

import contextlib
import dataclasses
import inspect
import os
import types
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from functrans._core.callables import Result
from functrans._core.dispatch import Level, active_levels, open_body
from functrans._core.errors import FuncTransError, NotStaged, not_staged
from functrans._core.source import SourceLine, is_ours, user_line
from functrans._core.spec import Value
from functrans._ops.draws import Generator, set_words
from functrans._routing.recompiled import Dialect, routed_code
from functrans._staging import tables
from functrans._staging.effects import Log, append_to
from functrans._staging.levels import BodyLevel, open_bodies
from functrans._staging.lists import Growing, Replanned
from functrans._staging.rows import (
    Fresh,
    Outgrown,
    Plan,
    Rows,
    pattern_of,
    room_for,
)
from functrans._staging.sites import Site
from functrans._staging.slots import is_simple
from functrans._staging.streams import CarriedStream
from functrans._state.effects import Effect, effect_of
from functrans._state.journal import current_journal
from functrans._state.places import GLOBAL_GENERATOR, Contents, Stored, Tail
from functrans._state.reachable import Reachable
from functrans._transforms.proxy import CaptureLevel
from functrans._transforms.repeating import RepeatingJournal

REFUSED = 3  # failures, each but the last of which has one more step of a loop run in Python
_MOST_RESTARTS = 24
_GROWTH = 16
EXPLAINING: list[None] = []  # while there is any, plain branches are heard of too


class Failures(NamedTuple):
    count: int = 0  # type: ignore[assignment]  # which hides a method that nothing calls
    reason: str = ""


class CallSite(NamedTuple):
    """A call of a transform."""

    kind: str
    call: SourceLine | None
    function: tuple[str, int] | None
    depth: int


def _is_of_vmap(site: Hashable) -> bool:
    return type(site) is CallSite and site.kind == "vmap"


def reason_of(error: Exception) -> str:
    if not isinstance(error, FuncTransError):
        return f"its body raised {error!r} when it was traced"
    problem, _, line = error.args
    return f"{problem.rstrip('.')} (line {line.line})" if line else str(problem.rstrip("."))


def _lock_of(generator: object) -> object:
    """It stands for a generator, which a reference of ours would make seem to outlive the call."""
    return getattr(getattr(generator, "_bit_generator", generator), "lock", None)


@dataclasses.dataclass
class Memo:
    failures: dict[Hashable, Failures] = dataclasses.field(default_factory=dict)
    plans: dict[Hashable, Plan] = dataclasses.field(default_factory=dict)  # of lists and logs
    restarts: int = 0
    veto: str = ""  # why nothing at all is to be staged

    def note_failure(self, site: Hashable, error: Exception) -> None:
        self.failures[site] = Failures(
            self.failures.get(site, Failures()).count + 1, reason_of(error)
        )

    def learn(self, error: Exception) -> None:
        """Hear of an error that staging may have caused."""
        self.restarts += 1
        site = getattr(error, "site", None)
        if self.restarts > _MOST_RESTARTS or (site is None and type(error) is not Replanned):
            self.veto = reason_of(error)
        elif type(error) is Outgrown:
            self.plans[site] = self.plans[site]._replace(room=self.plans[site].room * _GROWTH)
        elif site in self.plans:
            self.plans[site] = Plan(None, 0)  # it must be a real list
        elif site is not None:
            if _is_of_vmap(site) and site not in self.failures:  # these may be the batch's fault
                self.failures = {x: n for x, n in self.failures.items() if type(x) is CallSite}
            self.note_failure(site, error)


class Stager:
    """``level`` is the capture whose own branches and loops are staged, if not only its bodies'.

    Effects and draws can be staged only if something will see to them, which ``reachable`` says.
    """

    dialect: Dialect

    def __init__(
        self, memo: Memo, level: CaptureLevel | None = None, reachable: Reachable | None = None
    ) -> None:
        self.memo, self.level, self._reachable = memo, level, reachable
        self.fates: dict[Hashable, str] = {}  # for `explain`
        self._watched: dict[Hashable, str] = {}
        self.warning = ""
        self.has_staged = False  # or has tried to
        self.extra_ops = 0  # what staged sites count for, beyond the one op that each is
        self.origins: dict[int, Hashable] = {}  # of each list that was made, by its id
        self.fresh: Fresh = {}
        self._streams: dict[int, CarriedStream] = {}
        self._births: dict[
            object, tuple[Level | None, int]
        ] = {}  # of generators: the body and the time
        self._log: Log | None = None
        self.has_batches = False
        self._appended: list[tuple[list[Stored], Rows, Hashable]] = []

    def code_for(self, function: types.FunctionType) -> types.CodeType | None:
        return routed_code(function, self.dialect) or routed_code(function)

    def capturing_level(self) -> CaptureLevel | None:
        """The level that would take a branch or a loop now, unless that is another's."""
        levels = (x for x in active_levels() if isinstance(x, CaptureLevel))
        innermost = next(levels, None)
        level = innermost
        while isinstance(level, BodyLevel) and level.is_certain:
            level = next(levels, None)
        is_ours = isinstance(level, BodyLevel) or (level is not None and level is self.level)
        return innermost if is_ours else None

    def failures_at(self, site: Hashable) -> Failures:
        return (
            Failures(REFUSED, self.memo.veto)
            if self.memo.veto
            else self.memo.failures.get(site, Failures())
        )

    def note_staged(self, site: Hashable, ops: int) -> None:
        self.fates[site], self.has_staged = "staged", True
        self.extra_ops += ops

    def report(self) -> list[str]:
        sites = sorted(
            (
                x
                for x in self.fates
                if isinstance(x, Site) and x.kind != "jump" and not is_ours(x.filename)
            ),
            key=lambda x: x[1:4],
        )
        sections = {
            "branches and loops:": [f"  {site}: {self.fates[site]}" for site in sites],
            "special points:": list(self._watched.values()),
        }
        return [line for title, lines in sections.items() if lines for line in (title, *lines)]

    def _has_the_last_word(self, since: int = 0) -> bool:
        """Whether the open bodies run once for each call, with nothing that repeats them."""
        levels = (level for level in active_levels() if level.number > since)
        repeaters = (x for x in levels if x.repeats_draws or x.shares_draws)
        are_bodies = all(x is self.level or isinstance(x, BodyLevel) for x in repeaters)
        return self._reachable is not None and self.level is not None and are_bodies

    def site_of(self, kind: str, function: object, line: SourceLine | None = None) -> CallSite:
        code = getattr(inspect.unwrap(function), "__code__", None)  # type: ignore[arg-type]
        depth = sum(x.differentiates if line is None else x.name == kind for x in active_levels())
        return CallSite(kind, line, code and (code.co_filename, code.co_firstlineno), depth)

    def note_watched(self, site: Hashable, lines: Sequence[SourceLine], fate: str) -> None:
        places = ", ".join(f"{os.path.basename(x.filename)}:{x.line}" for x in lines)
        self._watched[site] = f"  {places or 'an overflow or a flat path'}: {fate}"

    def site_of_vmap(self, function: object) -> tuple[Hashable, int]:
        if self.level is None or self.capturing_level() is None:
            return None, 0
        self.has_batches, site = True, self.site_of("vmap", function, user_line())
        return site, self.failures_at(site).count

    # Lists

    def list_made(self, items: list[Stored], origin: Hashable) -> list[Stored] | Growing:
        origin = origin, user_line()  # which tells apart the calls of a solver of ours
        if origin in self.memo.plans and self.memo.plans[origin].room and not self.memo.veto:
            self.has_staged = True
            return Growing(items, self.memo.plans, origin, self.fresh)
        self.origins[id(items)] = origin
        return items

    def item_at(self, items: object, index: object) -> object:
        return tables.item_of(items, index)

    def hear_store(self, target: list[Stored], item: object) -> None:
        self._replan([(target, [item])], "writes at an index that varies to", grows=False)

    def hear_appends(self, appends: Sequence[tuple[list[Stored], Sequence[object]]]) -> None:
        """A body has appended these items to these lists, which were there before it."""
        self._replan(appends, "appends to", grows=True)

    def _replan(
        self, changes: Sequence[tuple[list[Stored], Sequence[object]]], deed: str, grows: bool
    ) -> None:
        plans = {}
        for target, items in changes:
            origin = self.origins.get(id(target))
            is_in_loop = any(body.most_runs != 1 and body.is_loop for body in open_bodies())
            if origin is None or origin in self.memo.plans or not is_in_loop:
                raise not_staged(f"it {deed} a list that cannot be kept as an array")
            if (pattern := pattern_of([*target, *items], self.fresh)) is None:
                raise not_staged(f"it {deed} a list whose items are of different types")
            plans[origin] = Plan(pattern, len(target) + grows * room_for(pattern, len(items)))
        self.memo.plans |= plans
        raise Replanned("")

    # Effects

    def log_effect(self, effect: Effect, is_copy: bool = True) -> Rows | None:
        bodies = open_bodies()
        is_in_loop = bool(bodies) and bodies[-1].is_loop and not any(x.is_certain for x in bodies)
        journal = current_journal.get()
        while journal is not None and not isinstance(journal, RepeatingJournal):
            journal = journal.parent
        if not (is_in_loop and self._has_the_last_word() and journal and journal.can_wait(effect)):
            return None
        return self._open_log().add(effect, bodies[-1].site, is_copy)

    def _open_log(self) -> Log:
        self._log = self._log or Log(self.memo.plans, open_bodies()[-1].number - 1)
        return self._log

    def may_log_to(self, target: list[Stored]) -> bool:
        return self._reachable is not None and self._reachable.is_old(target)

    def log_appends(self, target: list[Stored], items: Sequence[object]) -> None:
        lists = self._open_log().targets.lists
        lists += [target] * all(x is not target for x in lists)
        position = next(n for n, x in enumerate(lists) if x is target)
        for item in items:
            effect = effect_of(append_to, (position, [item]), {}, True, 1)
            if not is_simple(item) or (rows := self.log_effect(effect, is_copy=False)) is None:
                raise not_staged("it appends to a list that outlives the call")
            self._appended.append((target, rows, open_bodies()[-1].site))

    def flush(self) -> None:
        """A loop has been staged or given up. If it lay in no other, hand on its effects."""
        if open_body.get() is not None or self._log is None:
            return
        log, self._log, journal = self._log, None, current_journal.get()
        if journal is None or (effect := log.as_effect()) is None:
            return
        for position, target in enumerate(log.targets.lists):  # what it has got so far comes first
            while journal.parent is not None and journal.parent.stager is self:
                journal = journal.parent
            tail = Tail(target, len(journal.earlier(Contents(target))))
            effect._replace(
                function=append_to, args=(log.targets, position, list(tail.get()))
            ).happen()
            tail.set(())
        effect.happen()

    # Draws

    def note_made(self, generator: object) -> None:
        bodies = (body for body in open_bodies() if not body.is_certain)
        if (lock := _lock_of(generator)) is not None:
            self._births[lock] = next(bodies, None), Level.newest

    def carries(self, generator: object) -> bool:
        return id(generator) in self._streams

    def draw(
        self, generator: Generator, name: str, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Value | None:
        """None, if it is to be drawn in the ordinary way."""
        bodies = [body for body in open_bodies() if not body.is_certain]
        stream = self._streams.get(id(generator))
        if not bodies and (stream is None or not stream.is_used):
            self._streams.pop(id(generator), None)
            return None
        home, birth = self._births.get(lock := _lock_of(generator), (None, 0))
        if self.level is None or not self._has_the_last_word(birth):
            site = None if bodies or not stream else stream.site
            raise not_staged("it draws random numbers", site)
        if stream is None:
            is_old = generator is GLOBAL_GENERATOR or self.level.takes_draws_of(generator)
            if not is_old and lock not in self._births:
                raise not_staged("it draws from a generator that it may have made itself")
            stream = CarriedStream(generator, self.level, home, bodies[-1].site)
            self._streams[id(generator)] = stream
        return stream.draw(name, args, kwargs)

    def finish(self) -> None:
        """The function has returned, or is about to run on real values."""
        appended, self._appended = self._appended, []
        for target, rows, site in appended:
            rows.witness.prepare_for_use()
            if self._reachable is not None and self._reachable.guards(Contents(target)):
                raise not_staged("it appends to a list that outlives the call, and is read", site)
        streams, self._streams = self._streams, {}
        for stream in [x for x in streams.values() if x.home is None]:
            if stream.is_used and stream.was_bypassed():
                raise not_staged(
                    "it draws from a generator that unrouted code uses too", stream.site
                )
            if stream.is_used:
                effect_of(set_words, (stream.generator, stream.state), {}, True, 1).happen()


def any_stager() -> Stager | None:
    stager = journal.stager if (journal := current_journal.get()) else None
    return stager if isinstance(stager, Stager) else None


def current_stager() -> Stager | None:
    """The one that would stage a branch or a loop now."""
    return stager if (stager := any_stager()) and stager.capturing_level() else None


def is_claimed(error: BaseException | None) -> bool:
    """Whether it is on its way to whoever will begin the trace again."""
    return isinstance(error, Replanned) or getattr(error, "site", None) is not None


def until_settled(memo: Memo, trace: Callable[[], Result]) -> Result:
    while True:
        try:
            return trace()
        except NotStaged as error:
            if memo.veto or not is_claimed(error):
                raise
            memo.learn(error)


@contextlib.contextmanager
def explaining() -> Iterator[None]:
    EXPLAINING.append(None)
    try:
        yield
    finally:
        EXPLAINING.pop()
