"""What routed code gets in place of a library's objects. The rooms above fill these in."""

from collections.abc import Callable
from typing import Any, TypeAlias

Callee: TypeAlias = Callable[..., Any]
Route: TypeAlias = Callable[[Callee], Callee]  # from a function to the one that is routed

REPLACEMENTS: dict[Callee, Callee] = {}
# For a function that calls others, their positions and keywords. Any other callable is data.
CALLBACKS: dict[Callee, tuple[int | str, ...]] = {}
# By the class of an object: what to subscript instead, how to call it, how to call its methods.
SUBSCRIPTED: dict[type, Any] = {}
CALLED: dict[type, Callable[..., Callee]] = {}  # each is given the object and a `Route`
METHODS: dict[type, Route] = {}
# What stands in for a function or a class of SciPy's, once a traced value is involved.
COVERED: dict[object, Callee] = {}
# By the class of one of SciPy's objects: what makes one of ours from it, to take a method's call.
ADOPTED: dict[type, Callable[[Any, str], object]] = {}
