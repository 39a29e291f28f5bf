"""Whether loaded code came from the source that is now on disk, which may have been edited since.

The source is compiled again, and the two are compared. Test runners and other import hooks rewrite
``assert`` statements as they load a module, so those are compared more loosely than the rest.
"""

import ast
import dis
import functools
from collections.abc import Hashable, Iterator
from types import CodeType

# These differ with how much of a file was compiled together, which is less in a notebook.
_INCIDENTAL = frozenset({"PUSH_NULL", "PRECALL", "EXTENDED_ARG", "NOP", "SWAP", "NOT_TAKEN"})


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def is_compiled_from(loaded: CodeType, recompiled: CodeType, source: str) -> bool:
    if _behaviour(loaded) == _behaviour(recompiled):
        return True
    asserts = _lines_of_asserts(source)
    (ours, our_asserts), (theirs, their_asserts) = (
        _marks(x, asserts) for x in (recompiled, loaded)
    )
    return bool(our_asserts) and ours == theirs and our_asserts <= their_asserts


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    return (step for step in dis.get_instructions(code) if step.opname not in _INCIDENTAL)


def _argument(step: dis.Instruction) -> Hashable:
    if step.opcode in dis.hasjrel:
        return None
    return step.argval if isinstance(step.argval, frozenset) else repr(step.argval)


def _action(step: dis.Instruction) -> Hashable:
    return step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), _argument(step)


def _behaviour(code: CodeType) -> list[object]:
    """What code does, apart from details that vary between compilations of one source."""
    return [code.co_varnames, code.co_freevars] + [
        _behaviour(step.argval) if isinstance(step.argval, CodeType) else _action(step)
        for step in _steps(code)
    ]


@functools.lru_cache(maxsize=16)
def _lines_of_asserts(source: str) -> frozenset[int]:
    asserts = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Assert))
    return frozenset(n for x in asserts for n in range(x.lineno, (x.end_lineno or x.lineno) + 1))


def _marks(code: CodeType, asserts: frozenset[int]) -> tuple[set[Hashable], set[Hashable]]:
    """What each piece of source outside those lines does, and the names that are used inside.

    They are sets, since longer asserts change where the compiler jumps and which exits it repeats.
    """
    outside, inside = set[Hashable](), set[Hashable]()
    last: tuple[int, object] = (0, None)
    for step in (step for part in nested_code(code) for step in _steps(part)):
        line = step.positions and step.positions.lineno
        is_variable = step.opcode in dis.haslocal or step.opcode in dis.hasfree
        names = step.argval if type(step.argval) is tuple else (step.argval,)  # some load two
        if line in asserts:
            inside.update(names if is_variable or step.opcode in dis.hasname else ())
        elif line and is_variable:
            for name in names:  # by the one before, since a pair of loads has just one position
                outside.add((last[1] if last[0] == line else None, last := (line, name)))
        elif line and step.opcode in dis.hasjrel:
            outside.add(step.positions)
        elif line and not isinstance(step.argval, CodeType):
            outside.add((step.positions, _action(step)))
    return outside, inside
