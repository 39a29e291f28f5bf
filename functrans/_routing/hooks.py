"""Every name that rewritten code asks for. This module is the constant that it holds."""

import functools
from builtins import id, type

from functrans._array.overlays import OVERLAYS
from functrans._core.lazy_imports import finish_imports
from functrans._routing import averages as averages
from functrans._routing import output
from functrans._routing import python_builtins as python_builtins  # which fills the router's tables
from functrans._routing.attributes import (
    HOLDERS,
    PLAIN_OWNERS,
    assigned,
    owner,
    read_attribute,
    update_attribute,
)
from functrans._routing.formulas import PURE
from functrans._routing.items import (
    SEQUENCES,
    Items,
    get_item,
    read_item,
    set_item,
    stored,
    update_item,
)
from functrans._routing.operators import (
    NUMBERS,
    PLAIN_OPERANDS,
    PLAIN_SCALARS,
    augmented,
    identical,
    modulo,
    operand,
    operation,
    right_operand,
    searched,
    tested,
    truth,
)
from functrans._routing.output import (
    field,
    field_later,
    finished,
    format_later,
    joined_later,
    modulo_later,
)
from functrans._routing.router import call, callee
from functrans._routing.statements import (
    catching,
    each_unpacked,
    iterable,
    manager,
    rebinding,
    repeated,
    subject,
    unpacked,
)
from functrans._state.journal import HEEDED
from functrans._state.places import ATOMS

call_with_text = functools.partial(output.call_with_text, call)
call_later = functools.partial(output.call_later, call)
added_later = functools.partial(output.added_later, lambda a, b: operand(a) + operand(b))

__all__ = [
    "ATOMS",
    "HEEDED",
    "HOLDERS",
    "NUMBERS",
    "OVERLAYS",
    "PLAIN_OPERANDS",
    "PLAIN_OWNERS",
    "PLAIN_SCALARS",
    "PURE",
    "SEQUENCES",
    "Items",
    "added_later",
    "assigned",
    "augmented",
    "call",
    "call_later",
    "call_with_text",
    "callee",
    "catching",
    "each_unpacked",
    "field",
    "field_later",
    "finished",
    "format_later",
    "get_item",
    "id",
    "identical",
    "iterable",
    "joined_later",
    "manager",
    "modulo",
    "modulo_later",
    "operand",
    "operation",
    "owner",
    "read_attribute",
    "read_item",
    "rebinding",
    "repeated",
    "right_operand",
    "searched",
    "set_item",
    "stored",
    "subject",
    "tested",
    "truth",
    "type",
    "unpacked",
    "update_attribute",
    "update_item",
]

finish_imports(globals())
