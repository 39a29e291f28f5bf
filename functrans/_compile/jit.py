"""``jit``: finds a compiled variant whose assumptions hold for a call, or makes one."""

import contextvars
import functools
import importlib
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic

import numpy as np

from functrans._array.array import Array, read
from functrans._compile.executable import Executable, call, with_entry
from functrans._compile.retracing import Retracing
from functrans._compile.signature import DEVICE_KEY, StaticArguments, leaf_key
from functrans._core import hooks, pytree
from functrans._core.callables import Parameters, Result
from functrans._core.dispatch import active_levels, current_level
from functrans._core.errors import ArgumentError
from functrans._core.spec import SUPPORTED_DTYPES, Spec, Value
from functrans._graph.graph import MAX_NODES, Trace, node_limit
from functrans._graph.proxy import CaptureLevel, GuardFailure
from functrans._transforms.devices import DeviceTensor, call_with_devices, entry_point
from functrans._transforms.exit import Exit
from functrans._transforms.functionalize import functionalize
from functrans._transforms.leaves import operand_value
from functrans._transforms.randomness import bookmark, draw
from functrans._transforms.transformed import Transformed

MAX_SIGNATURES = 128  # per function; the least recently traced is dropped
MAX_PATHS = 16  # per signature; beyond it, calls that no variant fits run eagerly

_SCALARS = {float: np.float64, int: np.int64} | {x.type: x.type for x in SUPPORTED_DTYPES}
_LEAF_TYPES = frozenset({np.ndarray, Array, Spec, *_SCALARS})


def _is_debugging() -> bool:
    return bool(hooks.watchers and hooks.checker.get())


class Variant:
    """One trace of a function, compiled."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Any,
        kwargs: Any,
        backend: str,
        max_nodes: int = MAX_NODES,
    ) -> None:
        self.trace = Trace("jit", function, args, kwargs, max_nodes=max_nodes)
        self.executable = Executable(self.trace.program, backend)
        self._was_checked = _is_debugging()
        takes_all = len(self.trace.positions) == self.trace.structure.num_leaves
        self._is_direct = takes_all and self.trace.outcome.is_plain and not self.trace.draws
        del self.trace.program

    def lacks_checks(self) -> bool:
        return not self._was_checked and _is_debugging()

    def run(self, leaves: Sequence[Any], replay: bool = False) -> Any:
        """Call it. With ``replay``, its ops are dispatched one by one instead."""
        trace = self.trace
        if self._is_direct and not (replay or current_level.get() or hooks.watchers):
            # No transform or check has to hear of the call, so it need not be dispatched.
            values = _plain_values(leaves)
            if values is not None:
                return trace.outcome.adopt(self.executable.run(*values))
        if not trace.draws:
            return self._run(leaves, replay)
        take_back_draws = bookmark()
        try:
            return self._run(leaves, replay)
        except GuardFailure:
            take_back_draws()  # or each retry would favour the numbers that suit its own path
            raise

    def _run(self, leaves: Sequence[Any], replay: bool) -> Any:
        trace, executable = self.trace, self.executable
        values = [operand_value(leaves[position]) for position in trace.positions]
        if trace.draws:
            values += map(draw, trace.draws)
        if replay:
            return trace.outcome.finish(leaves, executable.program.run(*values), Exit(leaves))
        results = call(*values, executable=executable)
        if (
            trace.outcome.is_plain
            and current_level.get() is None
            and Array not in map(type, leaves)
        ):
            return trace.outcome.adopt(results)
        return trace.outcome.finish(leaves, results, Exit(()))


def _plain_values(leaves: Sequence[Any]) -> list[Value] | None:
    """The leaves as a kernel takes them, unless any needs more than a trivial conversion."""
    values: list[Value] = []
    for leaf in leaves:
        if type(leaf) is np.ndarray and leaf.dtype.isnative:
            values.append(leaf)
        elif type(leaf) in _SCALARS:
            values.append(_SCALARS[type(leaf)](leaf))
        else:
            return None
    return values


def _run_jit(function: Any, args: Any, kwargs: Any, **options: Any) -> Any:
    return functionalize(function)(*args, **kwargs)


class Compiled(Transformed, Generic[Parameters, Result]):
    """A compiled function."""

    def __init__(self, run: Callable[..., Any], function: Any, options: dict[str, Any]) -> None:
        super().__init__(run, function, options)
        self._static = StaticArguments(
            function, options["static_argnums"], options["static_argnames"]
        )
        self._variants: dict[Hashable, tuple[Variant, ...]] = {}
        self._retracing = Retracing()
        self._warned = False

    def __call__(self, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        context = contextvars.copy_context()  # as in `entry_point`
        return context.run(self._call, args, kwargs)  # type: ignore[no-any-return]

    def _call(self, args: Any, kwargs: Any) -> Any:
        given = args, kwargs
        function, args, kwargs, leaves, key = self._identify(args, kwargs)
        variants = self._variants.get(key, ())
        if not variants and DEVICE_KEY in key:
            return call_with_devices(self, *given)
        if current_level.get() is not None and any(
            isinstance(x, CaptureLevel) for x in active_levels()
        ):
            return self._run(function, args, kwargs)  # it becomes part of the outer graph
        paths = []
        for variant in variants:
            trace = variant.trace
            if trace.state.holds() and not (hooks.watchers and variant.lacks_checks()):
                paths.append(variant)
                if trace.fits(leaves):
                    try:
                        return variant.run(leaves)
                    except GuardFailure:
                        continue
        if len(paths) >= MAX_PATHS:
            self._warn_of_paths()
            return self._run(function, args, kwargs)
        variant = self._compile(function, args, kwargs, key, paths)
        if not variant.trace.is_reusable:  # it closes over values of an outer transform
            return variant.run(leaves, replay=True)
        try:
            return variant.run(leaves)
        except GuardFailure:  # a branch so close that the order of a sum decides it
            return variant.run(leaves, replay=True)

    @entry_point
    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """How a call with these arguments runs, and which ops are left to NumPy's kernels.

        It traces and compiles, but runs nothing. A ``Spec`` may stand in for any array.
        """
        function, args, kwargs, leaves, _ = self._identify(args, kwargs)
        on_device = any(type(x) is Array and type(read(x)) is DeviceTensor for x in leaves)
        return "\n".join(self._trace(function, args, kwargs).executable.explain(on_device))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        method = functools.update_wrapper(functools.partial(self, instance), self, updated=())
        method.explain = functools.partial(self.explain, instance)  # type: ignore[attr-defined]
        return method

    def _identify(self, args: Any, kwargs: Any) -> tuple[Any, Any, Any, list[Any], Any]:
        function, fixed = self.__wrapped__, None
        if self._static.are_any:
            function, args, kwargs, fixed = self._static.bind(function, args, kwargs)
        if not kwargs and _LEAF_TYPES.issuperset(map(type, args)):  # their count says it all
            return function, args, kwargs, list(args), (len(args), fixed, *map(leaf_key, args))
        leaves, structure = pytree.flatten((args, kwargs))
        return function, args, kwargs, leaves, (structure, fixed, *map(leaf_key, leaves))

    def _trace(self, function: Any, args: Any, kwargs: Any) -> Variant:
        return Variant(function, args, kwargs, self._options["backend"], self._options["max_nodes"])

    def _compile(
        self, function: Any, args: Any, kwargs: Any, key: Any, paths: list[Variant]
    ) -> Variant:
        variant = self._trace(function, args, kwargs)
        if variant.trace.is_reusable:
            earlier = self._variants.get(key)
            self._variants = with_entry(self._variants, key, (variant, *paths), MAX_SIGNATURES)
            if not paths:  # a new branch has a limit and a warning of its own
                changed = earlier[0].trace.state.changed() if earlier else []
                if reason := self._retracing.note((variant.trace.structure, *key[1:]), changed):
                    warnings.warn(f"{self!r} {reason}", RuntimeWarning, stacklevel=4)
        return variant

    def _warn_of_paths(self) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"{self!r} has taken more than {MAX_PATHS} different paths through branches and "
                "sizes that depend on values, so it now runs new ones eagerly. "
                "Use np.where in place of the branches to keep it compiled.",
                RuntimeWarning,
                stacklevel=4,
            )


def jit(
    f: Callable[Parameters, Result],
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    backend: str = "auto",
    max_nodes: int = MAX_NODES,
) -> Compiled[Parameters, Result]:
    """Compile ``f`` at its first call, and again whenever what it assumed no longer holds.

    Arrays and numbers are traced. Static arguments, and every other leaf, are part of the program.
    ``backend`` is ``"native"``, ``"xla"`` or ``"numpy"``. ``"auto"`` chooses XLA for ``jax.Array``
    arguments, and otherwise native code.
    Tracing raises ``LimitError`` rather than record more than ``max_nodes`` ops.
    """
    if backend == "xla":
        importlib.import_module("functrans._compile.xla")  # which refuses if JAX is absent
    if backend not in ("auto", "native", "xla", "numpy"):
        raise ArgumentError(f"backend is {backend!r}.", 'Use "auto", "native", "xla" or "numpy".')
    options = {
        "static_argnums": static_argnums
        if isinstance(static_argnums, int)
        else tuple(static_argnums),
        "static_argnames": static_argnames
        if isinstance(static_argnames, str)
        else tuple(static_argnames),
        "backend": backend,
        "max_nodes": node_limit(max_nodes),
    }
    return Compiled(_run_jit, f, options)
