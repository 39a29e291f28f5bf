"""``jit``: finds a compiled variant whose assumptions hold for a call, or makes one."""

import contextlib
import contextvars
import functools
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Generic, cast, overload

import numpy as np

from functrans._array.array import Array
from functrans._array.overlays import OVERLAYS, overlaid
from functrans._compile.executable import BACKENDS, Executable, with_entry
from functrans._compile.explanation import Explanation
from functrans._compile.ragged import Pinned, Ragged
from functrans._compile.retracing import Retracing, Setbacks
from functrans._compile.signature import (
    DEVICE_KEY,
    Instances,
    StaticArguments,
    leaf_key,
    unpacked_in,
)
from functrans._compile.trace_level import CannotCompile, Reason
from functrans._compile.tracing import Trace, TraceJournal, hidden_arguments
from functrans._compile.variant import SCALARS, Call, Variant
from functrans._core import hooks, pytree, support
from functrans._core.callables import Parameters, Result
from functrans._core.dispatch import active_levels, current_level
from functrans._core.errors import (
    ArgumentError,
    AskPython,
    Foreseen,
    FuncTransError,
    LimitError,
    UnsupportedError,
    UntracedWriteError,
    as_refusal,
)
from functrans._core.source import SourceLine, tracking_lines, user_line
from functrans._core.spec import (
    Spec,
)
from functrans._regions import adjoints
from functrans._staging.stager import Memo, explaining, is_claimed, until_settled
from functrans._transforms.capture import MAX_NODES, node_limit
from functrans._transforms.devices import call_with_devices, entry_point, keep_variables, needs_xla
from functrans._transforms.exit import Exit
from functrans._transforms.functionalize import functionalize
from functrans._transforms.proxy import CaptureLevel, GuardFailure
from functrans._transforms.sized import Symbols
from functrans._transforms.transformed import Transformed

MAX_SIGNATURES = 128  # per function; the least recently traced is dropped
MAX_PATHS = 16  # per signature; beyond it, calls that no variant fits run eagerly

_TOO_MANY_PATHS = (
    f"has taken more than {MAX_PATHS} different paths through branches and sizes that depend on "
    "values, so it now runs new ones eagerly. Use np.where in place of the branches to keep it "
    "compiled."
)
_MENDED_BY_PLAIN_VALUES = (UnsupportedError, UntracedWriteError)
_NO_SETBACKS = Setbacks()
_new_call = tuple.__new__  # a third of the cost of calling the class
_LEAF_TYPES = frozenset({np.ndarray, Array, Spec, *SCALARS})


def _run_jit(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    **options: object,
) -> Any:
    return functionalize(function)(*args, **kwargs)


class Compiled(Transformed, Generic[Parameters, Result]):
    """A compiled function."""

    def __init__(
        self, run: Callable[..., object], function: Callable[..., object], options: dict[str, Any]
    ) -> None:
        super().__init__(run, function, options)
        self._static = StaticArguments(
            function, options["static_argnums"], options["static_argnames"]
        )
        self._variants: dict[Hashable, tuple[Variant, ...]] = {}
        self._retracing, self._instances, self._ragged = Retracing(), Instances(), Ragged()
        self._setbacks: dict[Hashable, Setbacks] = {}
        self._memos: dict[Hashable, Memo] = {}
        self._warned = self._may_set_variables = False
        self.trace_count = 0

    def __call__(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        context = contextvars.copy_context()  # as in `entry_point`
        out: Result = context.run(self._call, args, kwargs)
        if self._may_set_variables:
            keep_variables(context)
        return out

    def _call(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        given = self._identify(args, kwargs)
        variants = self._variants.get(given.key, ())
        if not variants and DEVICE_KEY in given.key:
            return call_with_devices(self, args, kwargs)
        is_nested = current_level.get() is not None
        if is_nested and any(isinstance(x, CaptureLevel) for x in active_levels()):
            return self._run_eagerly(args, kwargs)  # it becomes part of the outer graph
        paths = []
        for variant in variants or (() if is_nested else self._ragged.members(given.key)):
            if variant.guards.hold() and (
                not (is_nested or hooks.watchers) or variant.suits_the_setting()
            ):
                paths.append(variant)
                if (whole := variant.completed(given)) is not None:
                    try:
                        out = variant.run(whole)
                    except GuardFailure:
                        continue
                    except Exception as error:
                        if variant.blames_staging(error):
                            return self._call_otherwise(
                                args, kwargs, variant.outline or given.key, error
                            )
                        if not self._is_left_to_python(variant, error):
                            raise
                        break
                    variant.is_new = False
                    return out if variant.aftermath is None else _finish(variant, out, whole)
        else:
            if len(paths) >= MAX_PATHS:
                self._warn(_TOO_MANY_PATHS)
            elif not self._setbacks.get(given.key, _NO_SETBACKS).skips_a_call():
                with self._within_budget():
                    if not is_nested and self._generalise(args, kwargs, given):
                        return self._call(args, kwargs)
                    return self._call_by_tracing(args, kwargs, paths)
        return self._run_eagerly(args, kwargs)

    def _within_budget(self) -> contextlib.AbstractContextManager[None]:
        return adjoints.within_budget(
            self._options["memory_budget"] or adjoints.memory_budget.get()
        )

    def _memo(self, key: Hashable) -> Memo:
        if key not in self._memos:
            self._memos = with_entry(self._memos, key, Memo(), MAX_SIGNATURES)
        return self._memos.get(key) or Memo()

    def _call_otherwise(
        self, args: Sequence[object], kwargs: Mapping[str, object], key: Hashable, error: Exception
    ) -> Any:
        """After an error that staging may have caused. If Python raises one too, it did not."""
        is_sure = isinstance(error, Foreseen)
        out = None if is_sure else self._run_eagerly(args, kwargs)
        self._memo(key).learn(error)
        self._variants = with_entry(self._variants, key, (), MAX_SIGNATURES)
        self._ragged.forget(key)
        return self._call(args, kwargs) if is_sure else out

    def _is_left_to_python(self, variant: Variant, error: Exception) -> bool:
        is_left = variant.may_differ_in_python(error)
        if is_left and isinstance(error, FuncTransError) and type(error) is not AskPython:
            self._warn(f"runs without being compiled, because {error.args[0]}")
        return is_left

    def _run_eagerly(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
        self._may_set_variables = True
        function, args, kwargs, _ = self._static.bind(self.__wrapped__, args, kwargs)
        return self._run(function, args, kwargs)

    def _generalise(
        self, args: Sequence[object], kwargs: Mapping[str, object], given: Call
    ) -> bool:
        """Trace with symbolic sizes, if it is time to. Says whether that gave a variant."""
        if self._options["backend"] == "xla" or Array in map(type, given.leaves):
            return False
        if (found := self._ragged.symbols_for(given)) is None:
            return False
        outline, symbols = found
        try:
            _, trace = self._trace(args, kwargs, may_run=False, general=found)
            if not isinstance(trace, Trace) or trace.has_outer_values:
                raise Pinned
            (variant := Variant(trace, self._options["backend"])).outline = outline
            self._ragged.keep(given, variant, symbols)
        except Exception:  # a trace with fixed sizes follows, and raises whatever is to be raised
            self._ragged.note_failure(outline)
            return False
        self.trace_count += 1
        self._may_set_variables |= bool(trace.journal.changes)
        self._variants = with_entry(self._variants, given.key, (), MAX_SIGNATURES)
        if trace.stager.warning:
            self._warn(trace.stager.warning)
        return True

    def _call_by_tracing(
        self, args: Sequence[object], kwargs: Mapping[str, object], paths: list[Variant]
    ) -> Any:
        self.trace_count += 1
        self._instances.meet(args)
        given, trace = self._trace(args, kwargs, may_run=True)
        if isinstance(trace, Exception):
            return self._call_otherwise(args, kwargs, given.key, trace)
        if trace is None:
            return self._run_eagerly(args, kwargs)
        if trace.stager.warning:
            self._warn(trace.stager.warning)
        whole = given._replace(
            kwargs={**given.kwargs, **hidden_arguments(trace.lifted)}, leaves=trace.boundary.leaves
        )
        self._may_set_variables |= trace.level.reason is not None or bool(trace.journal.changes)
        if trace.level.reason is not None:
            self._note_setback(given.key, str(trace.level.reason))
            out = trace.captured.outcome.finish(
                whole.leaves, trace.level.results, Exit(whole.leaves)
            )
            return out if trace.journal.aftermath is None else _finish(trace.journal, out, whole)
        variant = Variant(trace, self._options["backend"])
        if not trace.has_outer_values:
            self._keep(variant, given.key, paths, bool(trace.journal.changes))
        try:
            try:
                out = variant.run(whole, replay=trace.has_outer_values)
            except GuardFailure:  # a branch so close that the order of a sum decides it
                out = variant.run(whole, replay=True)
        except Exception as error:
            if variant.blames_staging(error):
                return self._call_otherwise(args, kwargs, given.key, error)
            if not self._is_left_to_python(variant, error):
                raise
        else:
            return out if variant.aftermath is None else _finish(variant, out, whole)
        return self._run_eagerly(args, kwargs)

    def _trace(
        self,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        may_run: bool,
        is_frugal: bool = True,
        general: tuple[Hashable, Symbols] | None = None,
    ) -> tuple[Call, Trace | Exception | None]:
        """The most general trace that works. There is none if the call must run eagerly.

        An error is returned if only running it eagerly can show whether staging caused that.
        """
        given = self._identify(args, kwargs)
        begin = functools.partial(
            Trace,
            *given[:3],
            max_nodes=self._options["max_nodes"],
            is_frugal=is_frugal,
            memo=(memo := self._memo(general[0] if general else given.key)),
            symbols=general and general[1],
        )
        again = functools.partial(self._trace, args, kwargs, may_run, general=general)
        trace, unpacked = begin(lifted=[], may_run=may_run), unpacked_in(given.args)
        try:
            if (trace.reachable.asks_identity and unpacked) or any(
                map(trace.reachable.is_old, unpacked)
            ):
                raise CannotCompile("an argument's identity may matter")
            trace.run()
        except Exception as error:
            if general and trace.level.sizes and trace.level.sizes.pinned:
                raise Pinned from None
            may_repeat = not trace.level.has_acted and not memo.veto
            if may_repeat and is_claimed(error):
                memo.learn(error)
                return again(is_frugal)
            if may_run and type(error) is AskPython and not trace.level.has_acted:
                return given, None
            if trace.data:
                return again(is_frugal=False)
            is_refusal = isinstance(error, FuncTransError)
            if trace.level.reason is None and is_refusal and unpacked and not general:
                self._instances.give_up(unpacked)
                return again()
            refusal = error if trace.stager.has_staged else as_refusal(error)
            if may_run and isinstance(refusal, _MENDED_BY_PLAIN_VALUES):
                reason = Reason(refusal.args[0], refusal.args[2])
                self._note_setback(given.key, str(reason), 0 if trace.level.has_acted else 1)
                if not trace.level.has_acted:
                    return given, None
            is_misplaced = error is trace.level.caught_error or (
                not is_refusal and trace.error_may_matter
            )
            if trace.level.reason is None and may_run and is_misplaced:
                return given, None
            if (
                may_repeat
                and trace.stager.has_staged
                and not isinstance(error, CannotCompile | LimitError)
            ):
                if may_run and not is_refusal:
                    return given, error
                memo.learn(error)
                return again(is_frugal)
            raise
        if trace.level.reason is None and (places := trace.places_to_lift()):
            with contextlib.suppress(Exception):  # the state must then be taken for constant
                return given, until_settled(memo, lambda: begin(lifted=places, may_run=False).run())
        return given, trace

    def _keep(
        self, variant: Variant, key: Hashable, paths: list[Variant], has_changes: bool
    ) -> None:
        earlier = self._variants.get(key, ())
        self._variants = with_entry(
            self._variants, key, (variant, *(x for x in paths if not x.outline)), MAX_SIGNATURES
        )
        if paths:  # a new branch has a limit and a warning of its own
            return
        changed = [x.name for x in earlier[0].guards.broken()] if earlier else []
        if has_changes and changed and earlier[0].is_new and earlier[0].aftermath is not None:
            self._note_setback(key, f"every call changes {changed[0]}, and reads it", patience=3)
            return
        self._setbacks.pop(key, None)
        if reason := self._retracing.note((variant.captured.structure, *key[1:]), changed):  # type: ignore[index]
            self._warn(reason, once=False)

    def _note_setback(self, key: Hashable, reason: str, patience: int = 1) -> None:
        setbacks = self._setbacks.get(key) or Setbacks()
        self._setbacks = with_entry(self._setbacks, key, setbacks, MAX_SIGNATURES)
        if setbacks.note(patience):
            self._warn(f"runs without being compiled, because {reason}")

    def _warn(self, message: str, once: bool = True) -> None:
        if not (self._options.get("is_silent") or (once and self._warned)):
            self._warned |= once
            filename, line, _ = user_line() or SourceLine(__file__, 0, "")
            warnings.warn_explicit(f"{self!r} {message}", RuntimeWarning, filename, line or 0)

    @entry_point
    def explain(self, /, *args: object, **kwargs: object) -> Explanation:
        """How a call with these arguments runs, and which ops are left to NumPy's kernels.

        It traces and compiles, but runs nothing. A ``Spec`` may stand in for any array. The result
        is a string, whose ``profile()`` runs the array work and gives time and memory by line.
        """
        try:
            with explaining(), tracking_lines(), self._within_budget():
                given, trace = self._trace(args, kwargs, may_run=False)
        except CannotCompile as error:
            return Explanation(f"it runs without being compiled, because {error.args[0]}")
        assert isinstance(trace, Trace)
        executable = Executable(trace.captured.program, self._options["backend"])
        lines = *executable.explain(needs_xla(given.leaves)), *trace.stager.report()
        explanation = Explanation("\n".join(lines))
        explanation.subject = trace.captured, self._options["backend"], trace.boundary.leaves
        return explanation

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def _identify(self, args: Any, kwargs: Any) -> Call:
        function, fixed = self.__wrapped__, None
        if self._static.are_any:
            function, args, kwargs, fixed = self._static.bind(function, args, kwargs)
        if not kwargs and _LEAF_TYPES.issuperset(map(type, args)):
            leaves = list(map(overlaid, args) if OVERLAYS else args)
            key = (len(args), fixed, *map(leaf_key, leaves))  # their count says it all
            return _new_call(Call, (function, args, kwargs, leaves, key))
        if self._instances.classes:
            args = self._instances.unpacked(args)
        leaves, structure = pytree.flatten((args, kwargs))
        leaves = list(map(overlaid, leaves)) if OVERLAYS else leaves
        return Call(function, args, kwargs, leaves, (structure, fixed, *map(leaf_key, leaves)))


def _finish(source: Variant | TraceJournal, out: object, given: Call) -> Any:
    assert source.aftermath is not None
    return source.aftermath.finish(out, [*given.args, *given.kwargs.values()])


class _Method(functools.partial[Any]):
    """A compiled function, bound to an instance."""

    func: "Compiled[..., Any]"

    def explain(self, /, *args: object, **kwargs: object) -> Explanation:
        return cast(Explanation, self.func.explain(*self.args, *args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.func, name)


@overload
def jit(
    f: Callable[Parameters, Result],
    *,
    static_argnums: int | Iterable[int] = ...,
    static_argnames: str | Iterable[str] = ...,
    backend: str = ...,
    max_nodes: int = ...,
    memory_budget: int | None = ...,
) -> Compiled[Parameters, Result]: ...


@overload
def jit(
    *,
    static_argnums: int | Iterable[int] = ...,
    static_argnames: str | Iterable[str] = ...,
    backend: str = ...,
    max_nodes: int = ...,
    memory_budget: int | None = ...,
) -> Callable[[Callable[Parameters, Result]], Compiled[Parameters, Result]]: ...


def jit(
    f: Callable[..., object] | None = None,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    backend: str = "auto",
    max_nodes: int = MAX_NODES,
    memory_budget: int | None = None,
) -> Callable[..., object]:
    """Compile ``f`` at its first call, and again whenever what it assumed no longer holds.

    Arrays and numbers are traced. Static arguments, and every other leaf, are part of the program.
    ``backend`` is ``"native"``, ``"xla"`` or ``"numpy"``. ``"auto"`` chooses XLA for a
    ``jax.Array`` that is sharded or on an accelerator, and otherwise native code.
    Tracing raises ``LimitError`` rather than record more than ``max_nodes`` ops.
    A loop's gradient keeps about ``memory_budget`` bytes at most, by default 256 MiB, and
    recomputes the rest. Without ``f``, it gives a decorator. The result's ``trace_count`` is the
    number of calls so far that had to be traced.
    """
    if backend == "xla":
        support.FOR_ARRAYS["jax"]()  # which refuses if JAX is absent
    if backend not in (names := ("auto", *BACKENDS)):
        raise ArgumentError(f"backend is {backend!r}.", f"Use one of {names}.")
    if memory_budget is not None and not (type(memory_budget) is int and memory_budget > 0):
        raise ArgumentError(
            f"memory_budget is {memory_budget!r}.", "Give a positive int, in bytes."
        )
    options = {
        "static_argnums": static_argnums
        if isinstance(static_argnums, int)
        else tuple(static_argnums),
        "static_argnames": static_argnames
        if isinstance(static_argnames, str)
        else tuple(static_argnames),
        "backend": backend,
        "max_nodes": node_limit(max_nodes),
        "memory_budget": memory_budget,
    }
    if f is None:
        return lambda function: Compiled(_run_jit, function, options)
    return Compiled(_run_jit, f, options)
