"""A compiled program as an op, so that a transform of a compiled function stays compiled.

Each rule captures the transformed program once, compiles that, and calls it.
"""

import contextlib
import functools
import gc
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from functrans._core import hooks
from functrans._core.dispatch import Op
from functrans._core.spec import Spec, Value, is_inexact, spec_of
from functrans._graph.passes import optimise, without_dead_code
from functrans._graph.program import Program
from functrans._graph.proxy import capture
from functrans._transforms.batching import BatchedTensor, BatchLevel
from functrans._transforms.boundary import Exit
from functrans._transforms.forward import DualLevel
from functrans._transforms.tape import GradLevel, GradTensor


class Backend(Protocol):
    def run(self, arguments: Sequence[Value]) -> Sequence[Value] | None:
        """The outputs, or None to have NumPy run the program and raise or give its own result."""

    def explain(self) -> list[str]: ...


class Executable:
    def __init__(self, program: Program, backend: str) -> None:
        # Optimising reuses memory that a tape would need, so rules start from the original.
        self.program = without_dead_code(program)
        self._backend_name = backend
        self._derived: dict[Hashable, Executable] = {}

    @functools.cached_property
    def _optimised(self) -> Program:
        return optimise(self.program)

    @functools.cached_property
    def _backend(self) -> Backend | None:
        if self._backend_name == "numpy":
            return None
        from functrans._compile.native.compiled import NativeProgram  # loads LLVM

        with _collector_paused():
            return NativeProgram(self._optimised)

    def run(self, *arguments: Value) -> tuple[Value, ...]:
        """The outputs, each a new array in C order."""
        outputs = None
        if self._backend is not None and _ERROR_STATES.issuperset(np.geterr().values()):
            outputs = self._backend.run(arguments)
        if outputs is None:
            outputs = self._run_on_numpy(*arguments)
        if hooks.watchers and (checker := hooks.checker.get()):
            checker.compare(self.program, arguments, outputs)
        return tuple(outputs)

    def _run_on_numpy(self, *arguments: Value) -> list[Value]:
        quiet: Any = {kind: "ignore" for kind, action in np.geterr().items() if action == "warn"}
        with np.errstate(**quiet):  # as silent as machine code is
            outputs = self._optimised.run(*arguments)
        leave = Exit(arguments)
        return [leave.own(x) for x in outputs]

    def explain(self) -> list[str]:
        traced, kept = len(self.program.nodes), len(self._optimised.nodes)
        head = f"{self._backend_name} backend: {traced} ops traced, {kept} after optimisation"
        return [
            head,
            *(self._backend.explain() if self._backend else ["every op runs its NumPy kernel"]),
        ]

    def derive(
        self, key: Hashable, function: Callable[..., list[Value]], *operands: Value
    ) -> Value:
        """Call the compiled form of a function, which ``key`` identifies, of this program."""
        if key not in self._derived:
            self._derived[key] = Executable(capture(function, *operands), self._backend_name)
        return call(*operands, executable=self._derived[key])


# Machine code cannot report floating-point errors, so any other setting makes NumPy run.
_ERROR_STATES = frozenset({"ignore", "warn"})


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Compiling makes many objects and no cycles, so collecting would only slow it by a third."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _present(values: Sequence[Value | None]) -> tuple[tuple[bool, ...], list[Value]]:
    return tuple(x is not None for x in values), [x for x in values if x is not None]


def _spread(flags: Sequence[bool], values: Sequence[Value]) -> list[Value | None]:
    items = iter(values)
    return [next(items) if flag else None for flag in flags]


def _batch(size: int, batched: Sequence[bool], *operands: Value, executable: Executable) -> Any:
    def mapped(*values: Value) -> list[Value]:
        with BatchLevel("vmap", size) as level:
            inputs = [
                BatchedTensor(level, x) if b else x for x, b in zip(values, batched, strict=True)
            ]
            return [level.batch_of(x) for x in executable.program.run(*inputs)]

    return executable.derive(("batch", size, *batched), mapped, *operands)


def _jvp(tangents: Sequence[Value], out: Any, *operands: Value, executable: Executable) -> Any:
    flags, given = _present(tangents)
    inexact = [is_inexact(x) for x in out]

    def pushed(*values: Value) -> list[Value]:
        with DualLevel("jvp") as level:
            inputs = map(level.wrap, values, _spread(flags, values[len(flags) :]))
            return [level.tangent_of(x) for x in executable.program.run(*inputs) if is_inexact(x)]

    return _spread(inexact, executable.derive(("jvp", flags), pushed, *operands, *given))


def _vjp(
    cotangents: Sequence[Value],
    wanted: Sequence[bool],
    out: Any,
    *operands: Value,
    executable: Executable,
) -> Any:
    flags, given = _present(cotangents)

    def pulled(*values: Value) -> list[Value]:
        with GradLevel("vjp") as level:
            inputs = [
                GradTensor(level, x) if w else x for x, w in zip(values, wanted, strict=False)
            ]
            outputs = executable.program.run(*inputs)
        seeds = zip(outputs, _spread(flags, values[len(wanted) :]), strict=True)
        return level.backward(seeds, [x for x in inputs if level.owns(x)], last=True)

    return _spread(wanted, executable.derive(("vjp", flags, wanted), pulled, *operands, *given))


def _infer(*operands: Value, executable: Executable) -> tuple[Spec, ...]:
    return tuple(map(spec_of, executable.program.outputs))


call: Op = Op(
    "call",
    lambda *operands, executable: executable.run(*operands),
    _infer,
    batch=_batch,
    jvp=_jvp,
    vjp=_vjp,
    saves=lambda wanted: range(len(wanted)),
    multiple=True,
    raises=lambda *operands, executable: True,
)
