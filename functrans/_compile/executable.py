"""A compiled program as an op, so that a transform of a compiled function stays compiled.

Each rule captures the transformed program once, compiles that, and calls it.
"""

import contextvars
import functools
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

import numpy as np

from functrans._compile.fallback import NumpyInstead, native_or_numpy
from functrans._core import hooks
from functrans._core.collector import RareCollections
from functrans._core.dispatch import Op
from functrans._core.spec import (
    Flags,
    NDArray,
    Spec,
    Value,
    Values,
    spec_of,
)
from functrans._ir.passes import optimise
from functrans._ir.program import Program
from functrans._regions.adjoints import memory_budget, within_budget
from functrans._regions.branches import program_of
from functrans._regions.derived import rules_of_call
from functrans._regions.divergence import diverges
from functrans._regions.loops import for_each_example
from functrans._transforms.exit import Exit

if TYPE_CHECKING:
    from functrans._compile.xla.compiled import XlaProgram

MAX_DERIVED = 32  # transformed forms of one program, such as one for each batch size

Item = TypeVar("Item")


def with_entry(cache: dict[Any, Item], key: Hashable, item: Item, limit: int) -> dict[Any, Item]:
    """A copy of a cache, less its oldest entry if full. Replacing it whole needs no lock."""
    cache = cache.copy()
    cache.pop(key, None)
    cache[key] = item
    if len(cache) > limit:
        del cache[next(iter(cache))]
    return cache


class Backend(Protocol):
    def run(self, arguments: Sequence[NDArray]) -> Sequence[NDArray] | None:
        """The outputs, or None to have NumPy run the program and raise or give its own result."""

    def explain(self) -> list[str]: ...


def _xla(program: Program) -> "XlaProgram":
    from functrans._compile.xla.compiled import XlaProgram  # JAX is optional

    return XlaProgram(optimise(program))


BACKENDS: dict[str, Callable[[Program], Backend]] = {
    "native": native_or_numpy,
    "xla": _xla,
    "numpy": lambda program: NumpyInstead(),
}


class Executable:
    def __init__(self, program: Program, backend: str) -> None:
        # Optimising reuses memory that a tape would need, so rules start from the original.
        self.program = program
        self._backend_name, self._budget = backend, memory_budget.get()
        self._host_backend = self._chosen(prefers_xla=False)
        self._is_special = "scipy.special" in sys.modules and _has_special_functions(program)
        self._derived: dict[Hashable, Executable] = {}
        self._prepared: dict[str, Backend] = {}

    @property
    def is_native(self) -> bool:
        return self._host_backend == "native"

    def _chosen(self, prefers_xla: bool) -> str:
        automatic = "xla" if prefers_xla else "native"
        return automatic if self._backend_name == "auto" else self._backend_name

    @functools.cached_property
    def _for_numpy(self) -> Program:
        with RareCollections():
            return optimise(self.program)

    def _prepare(self, name: str) -> Backend:
        if name not in self._prepared:
            with RareCollections():
                self._prepared[name] = BACKENDS[name](self.program)
        return self._prepared[name]

    def run(self, *arguments: NDArray) -> tuple[NDArray, ...]:
        """The outputs, each a new array in C order."""
        name = self._host_backend
        backend = self._prepared.get(name) or self._prepare(name)
        is_quiet = _is_quiet(_ERROR_STATE.get()) and not (self._is_special and _scipy_reports())
        outputs = backend.run(arguments) if is_quiet else None
        if outputs is None:
            outputs = _run_on_numpy(self._for_numpy, arguments)
        if hooks.watchers and (checker := hooks.checker.get()):
            checker.compare(self.program, arguments, outputs, name)
        return tuple(outputs)

    def run_on_device(
        self,
        arguments: Sequence[object],
        to_host: Callable[[Any], NDArray],
        prefers_xla: bool = True,
    ) -> Any:
        """The outputs for arguments that include a ``jax.Array``. Each may lie on either side."""
        if self._chosen(prefers_xla) != "xla":
            return self.run(*map(to_host, arguments))
        backend = cast("XlaProgram", self._prepare("xla"))
        is_quiet = _is_quiet(_ERROR_STATE.get())
        if (outputs := backend.run_on_device(arguments) if is_quiet else None) is None:
            return _run_on_numpy(self._for_numpy, list(map(to_host, arguments)))
        if hooks.watchers and (checker := hooks.checker.get()):
            given, got = (list(map(to_host, x)) for x in (arguments, outputs))
            checker.compare(self.program, given, got, "xla")
        return outputs

    def explain(self, prefers_xla: bool = False) -> list[str]:
        backend = self._prepare(name := self._chosen(prefers_xla))
        traced, kept = len(self.program.nodes), len(self._for_numpy.nodes)
        name = "numpy" if isinstance(backend, NumpyInstead) else name
        head = f"{name} backend: {traced} ops traced, {kept} after optimisation"
        return [head, *backend.explain()]

    def derive(
        self, key: Hashable, function: Callable[..., list[Value]], *operands: Value
    ) -> Values:
        """Call the compiled form of a function, which ``key`` identifies, of this program."""
        if (derived := self._derived.get(key)) is None:
            with within_budget(self._budget):
                derived = Executable(program_of(function, *operands), self._backend_name)
            self._derived = with_entry(self._derived, key, derived, MAX_DERIVED)
        return call.each(*operands, executable=derived)


def _error_state() -> contextvars.ContextVar[Any]:
    """Where NumPy keeps ``errstate``. Reading this costs a thirtieth of ``np.geterr``."""
    (context := contextvars.Context()).run(np.seterr, all="ignore")
    (variable,) = context
    return variable


_ERROR_STATE = _error_state()


@functools.lru_cache(maxsize=16)
def _is_quiet(present_state: object) -> bool:
    """Machine code cannot report floating-point errors, so any other setting makes NumPy run."""
    return {"ignore", "warn"}.issuperset(np.geterr().values())


def _has_special_functions(program: Program) -> bool:
    special = sys.modules["scipy.special"]
    ufuncs = {x for node in program.nodes if type(x := node.op.kernel) is np.ufunc}
    held = (x for node in program.nodes if node.op.inline for x in node.programs.values())
    return any(getattr(special, x.__name__, None) is x for x in ufuncs) or any(
        map(_has_special_functions, held)
    )


def _scipy_reports() -> bool:
    """Its special functions have settings of their own. By default, only lack of memory is told."""
    settings = sys.modules["scipy.special"].geterr()
    return any(action != "ignore" for kind, action in settings.items() if kind != "memory")


def _run_on_numpy(program: Program, arguments: Sequence[NDArray]) -> list[NDArray]:
    quiet: Any = {kind: "ignore" for kind, action in np.geterr().items() if action == "warn"}
    with np.errstate(**quiet):  # as silent as machine code is
        outputs = program.run(*arguments)
    leave = Exit(arguments)
    return [leave.own(x) for x in outputs]


def _call_again(
    key: Hashable, function: Any, operands: Sequence[Value], executable: Executable
) -> Any:
    return executable.derive(key, functools.partial(function, executable.program), *operands)


_RULES = rules_of_call(_call_again)


def _batch(size: int, batched: Flags, *operands: Value, executable: Executable) -> Values:
    if not (size and diverges(program := executable.program, batched)):
        return cast(Values, _RULES["batch"](size, batched, *operands, executable=executable))
    return executable.derive(
        ("batch", size, *batched),
        lambda *values: list(for_each_example(program.run, size, batched, values)),
        *operands,
    )


def _infer(*operands: Value, executable: Executable) -> tuple[Spec, ...]:
    return tuple(map(spec_of, executable.program.outputs))


call: Op = Op(
    "call",
    lambda *operands, executable: executable.run(*operands),
    _infer,
    raises=lambda *operands, executable: True,
    inline=lambda *operands, executable: executable.program.run(*operands),
    bends=lambda executable: executable.program.bends,
    batch=_batch,
    **{name: rule for name, rule in _RULES.items() if name != "batch"},
)
