"""``vmap`` of a function whose examples take different paths.

The function is traced for one example, with its branches and loops staged, and becomes the body of
a ``scan`` over the batch. If that carries nothing, the compiler shares its steps among threads.
Outside ``jit``, the call is compiled for the purpose.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from functrans._compile.jit import Compiled, jit
from functrans._control.bodies import Bodies, as_scan, trace_step
from functrans._core.dispatch import active_levels
from functrans._core.errors import FuncTransError, not_staged
from functrans._core.spec import Spec, Value, Values
from functrans._staging.stager import is_claimed
from functrans._transforms.proxy import CaptureLevel
from functrans._transforms.transformed import Transformed
from functrans._transforms.vmap import Call

_MOST_FUNCTIONS = 16  # whose compiled forms are kept, for callers who apply vmap afresh each time


class _NeedsPython(Exception):
    """It passes through ``jit``, which has nothing to add. Its argument is the reason, if known."""


def staged(call: Call) -> Any:
    """Inside ``jit``. If it raises ``NotStaged``, the trace must begin again."""
    bodies, found = Bodies("vmap", call.function, call.arguments), []
    bodies.site = call.site
    steps, items = bodies.steps(call.size), [Spec(x.shape[1:], x.dtype) for x in call.batches]

    def example(_: Value, *inputs: Value) -> Values:
        found.append(result := call.example(inputs))
        return result.present()

    try:
        with call.loop_level() if call.randomness != "different" else contextlib.nullcontext():
            program = trace_step(steps, example, items)
        _, stacks = as_scan(steps, program, [], call.batches, False)
    except Exception as error:
        if is_claimed(error):
            raise
        problem = error.args[0].rstrip(".") if isinstance(error, FuncTransError) else repr(error)
        raise not_staged(problem, call.site) from None
    finally:
        bodies.stager.flush()
    return call.assembled(found[-1], stacks)


def _run_vmap(
    function: Callable[..., object],
    args: Sequence[object],
    kwargs: Mapping[str, object],
    **options: Any,
) -> Any:
    call = Call(function, args, kwargs, **options)
    if call.site is None or call.failures:
        raise _NeedsPython
    return staged(call)


@functools.lru_cache(maxsize=_MOST_FUNCTIONS)
def _compiled(function: Callable[..., object], options: "_Options") -> Compiled[..., Any]:
    compiled = jit(Transformed(_run_vmap, function, options.values))
    compiled._options["is_silent"] = True  # the user has not asked for it
    return compiled


class _Options:
    """``in_dims`` and ``out_dims`` may hold lists and dicts, which cannot be keys."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values, self._key = values, repr(values)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Options) and self._key == other._key


def compiled(call: Call, reason: FuncTransError) -> Any:
    """Outside ``jit``. It raises the reason why the batch failed, if this fails too."""
    is_captured = any(isinstance(level, CaptureLevel) for level in active_levels())
    if not is_captured and isinstance(call.function, Hashable):
        with contextlib.suppress(_NeedsPython):
            args, kwargs = call.arguments
            return _compiled(call.function, _Options(call.options))(*args, **kwargs)
    raise reason
