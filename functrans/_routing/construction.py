"""Makes an instance of a class as ``type.__call__`` would, with each step routed."""

import dataclasses
import functools
import inspect
import types
from typing import Any

from functrans._routing import implicit
from functrans._routing.following import may_be_followed, module_name, python_method
from functrans._routing.table import Callee, Route
from functrans._state.journal import current_journal


def has_steps(cls: type) -> bool:
    """Whether making an instance runs Python code that could be followed."""
    steps = [python_method(cls, "__init__"), cls.__new__]
    return any(
        type(step) is types.FunctionType
        and (may_be_followed(module_name(step)) or module_name(step) == "collections")
        for step in steps
    )


def construct(call: Callee, cls: Any, /, *args: object, **kwargs: object) -> object:
    implicit.meet(cls)
    if cls.__new__ is not object.__new__:
        instance = call(cls.__new__, cls, *args, **kwargs)
    else:
        instance = object.__new__(cls)
        if (journal := current_journal.get()) is not None:
            journal.note_new(instance)
    if cls in type(instance).__mro__ and type(instance).__init__ is not object.__init__:
        call(type(instance).__init__, instance, *args, **kwargs)
    return instance


def is_dataclass_initialiser(function: types.FunctionType) -> bool:
    return function.__code__.co_qualname == "__create_fn__.<locals>.__init__"


_signature = functools.lru_cache(maxsize=256)(inspect.signature)


def initialise_dataclass(
    route: Route, function: Callee, instance: Any, /, *args: object, **kwargs: object
) -> None:
    """What a generated ``__init__`` does, which has no source for us to route."""
    cls: Any = next(c for c in type(instance).__mro__ if vars(c).get("__init__") is function)
    fields = {field.name: field for field in dataclasses.fields(cls)}
    has_factories = any(x.default_factory is not dataclasses.MISSING for x in fields.values())
    is_frozen = cls.__dataclass_params__.frozen
    has_hook = not is_frozen and python_method(type(instance), "__setattr__") is not None
    if not (has_factories or has_hook or hasattr(cls, "__post_init__")):
        function(instance, *args, **kwargs)
        return
    signature = _signature(function)
    given = signature.bind(instance, *args, **kwargs).arguments
    store = object.__setattr__ if is_frozen else route(setattr)
    for name, field in fields.items():
        if name in given:
            store(instance, name, given[name])
        elif field.default_factory is not dataclasses.MISSING:
            store(instance, name, route(field.default_factory)())
        elif field.default is not dataclasses.MISSING:
            store(instance, name, field.default)
    if hasattr(cls, "__post_init__"):
        extra = [p for p in [*signature.parameters.values()][1:] if p.name not in fields]
        route(instance.__post_init__)(*(given.get(p.name, p.default) for p in extra))
