"""A compiled program as an op, so that a transform of a compiled function stays compiled.

Each rule captures the transformed program once, compiles that, and calls it.
"""

import contextvars
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from functrans._core import hooks
from functrans._core.collector import RareCollections
from functrans._core.dispatch import Op
from functrans._core.spec import Spec, Value, spec_of
from functrans._graph.derived import rules_of_call
from functrans._graph.passes import optimise, without_dead_code
from functrans._graph.program import Program
from functrans._graph.proxy import capture
from functrans._transforms.exit import Exit

MAX_DERIVED = 32  # transformed forms of one program, such as one for each batch size

Item = TypeVar("Item")


def with_entry(cache: dict[Any, Item], key: Any, item: Item, limit: int) -> dict[Any, Item]:
    """A copy of a cache, less its oldest entry if full. Replacing it whole needs no lock."""
    cache = cache.copy()
    cache.pop(key, None)
    cache[key] = item
    if len(cache) > limit:
        del cache[next(iter(cache))]
    return cache


class Backend(Protocol):
    def run(self, arguments: Sequence[Value]) -> Sequence[Value] | None:
        """The outputs, or None to have NumPy run the program and raise or give its own result."""

    def explain(self) -> list[str]: ...


def _backend(name: str, program: Program) -> Backend | None:
    """Each is imported only when first used."""
    if name == "native":
        from functrans._compile.native.compiled import NativeProgram

        return NativeProgram(program)
    if name == "xla":
        from functrans._compile.xla.compiled import XlaProgram

        return XlaProgram(program)
    return None


class Executable:
    def __init__(self, program: Program, backend: str) -> None:
        # Optimising reuses memory that a tape would need, so rules start from the original.
        self.program = without_dead_code(program)
        self._backend_name = backend
        self._host_backend = self._chosen(on_device=False)
        self._derived: dict[Hashable, Executable] = {}
        self._prepared: dict[str, tuple[Program, Any]] = {}

    def _chosen(self, on_device: bool) -> str:
        automatic = "xla" if on_device else "native"
        return automatic if self._backend_name == "auto" else self._backend_name

    def _prepare(self, name: str) -> tuple[Program, Any]:
        """The optimised program, and a backend for it."""
        if name not in self._prepared:
            with RareCollections():
                optimised = optimise(self.program)
                self._prepared[name] = optimised, _backend(name, optimised)
        return self._prepared[name]

    def run(self, *arguments: Value) -> tuple[Value, ...]:
        """The outputs, each a new array in C order."""
        name = self._host_backend
        optimised, backend = self._prepared.get(name) or self._prepare(name)
        outputs = None
        if backend is not None and _is_quiet(_ERROR_STATE.get()):
            outputs = backend.run(arguments)
        if outputs is None:
            outputs = _run_on_numpy(optimised, arguments)
        if hooks.watchers and (checker := hooks.checker.get()):
            checker.compare(self.program, arguments, outputs, name)
        return tuple(outputs)

    def run_on_device(self, arguments: Sequence[Any], to_host: Callable[[Any], Value]) -> Any:
        """The outputs for arguments that include a ``jax.Array``. Each may lie on either side."""
        if self._chosen(on_device=True) != "xla":
            return self.run(*map(to_host, arguments))
        optimised, backend = self._prepare("xla")
        is_quiet = _is_quiet(_ERROR_STATE.get())
        if (outputs := backend.run_on_device(arguments) if is_quiet else None) is None:
            return _run_on_numpy(optimised, list(map(to_host, arguments)))
        if hooks.watchers and (checker := hooks.checker.get()):
            given, got = (list(map(to_host, x)) for x in (arguments, outputs))
            checker.compare(self.program, given, got, "xla")
        return outputs

    def explain(self, on_device: bool = False) -> list[str]:
        optimised, backend = self._prepare(name := self._chosen(on_device))
        traced, kept = len(self.program.nodes), len(optimised.nodes)
        head = f"{name} backend: {traced} ops traced, {kept} after optimisation"
        return [head, *(backend.explain() if backend else ["every op runs its NumPy kernel"])]

    def derive(
        self, key: Hashable, function: Callable[..., list[Value]], *operands: Value
    ) -> Value:
        """Call the compiled form of a function, which ``key`` identifies, of this program."""
        if (derived := self._derived.get(key)) is None:
            derived = Executable(capture(function, *operands), self._backend_name)
            self._derived = with_entry(self._derived, key, derived, MAX_DERIVED)
        return call(*operands, executable=derived)


def _error_state() -> contextvars.ContextVar[Any]:
    """Where NumPy keeps ``errstate``. Reading this costs a thirtieth of ``np.geterr``."""
    (context := contextvars.Context()).run(np.seterr, all="ignore")
    (variable,) = context
    return variable


_ERROR_STATE = _error_state()


@functools.lru_cache(maxsize=16)
def _is_quiet(present_state: Any) -> bool:
    """Machine code cannot report floating-point errors, so any other setting makes NumPy run."""
    return {"ignore", "warn"}.issuperset(np.geterr().values())


def _run_on_numpy(program: Program, arguments: Sequence[Value]) -> list[Value]:
    quiet: Any = {kind: "ignore" for kind, action in np.geterr().items() if action == "warn"}
    with np.errstate(**quiet):  # as silent as machine code is
        outputs = program.run(*arguments)
    leave = Exit(arguments)
    return [leave.own(x) for x in outputs]


def _call_again(
    key: Hashable, function: Any, operands: Sequence[Value], executable: Executable
) -> Any:
    return executable.derive(key, functools.partial(function, executable.program), *operands)


def _infer(*operands: Value, executable: Executable) -> tuple[Spec, ...]:
    return tuple(map(spec_of, executable.program.outputs))


call: Op = Op(
    "call",
    lambda *operands, executable: executable.run(*operands),
    _infer,
    raises=lambda *operands, executable: True,
    **rules_of_call(_call_again),
)
