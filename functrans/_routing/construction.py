"""Makes an instance of a user's class as ``type.__call__`` would, with each step routed."""

import dataclasses
import inspect
from typing import Any

from functrans._routing.fresh import fresh
from functrans._routing.proxies import Route


def construct(route: Route, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    instance = route(cls.__new__)(cls, *args, **kwargs)
    if cls in type(instance).__mro__:
        route(type(instance).__init__.__get__(instance))(*args, **kwargs)
    return instance


def is_dataclass_initialiser(method: Any) -> bool:
    code = getattr(method.__func__, "__code__", None)
    return code is not None and code.co_qualname == "__create_fn__.<locals>.__init__"


def initialise_dataclass(route: Route, method: Any, /, *args: Any, **kwargs: Any) -> None:
    """What a generated ``__init__`` does, which has no source for us to route."""
    instance, signature = method.__self__, inspect.signature(method)
    cls: Any = next(c for c in type(instance).__mro__ if vars(c).get("__init__") is method.__func__)
    given = signature.bind(*args, **kwargs).arguments
    fields = {field.name: field for field in dataclasses.fields(cls)}
    store = object.__setattr__ if cls.__dataclass_params__.frozen else setattr
    for name, field in fields.items():
        if name in given:
            store(instance, name, given[name])
        elif field.default_factory is not dataclasses.MISSING:
            store(instance, name, fresh(route(field.default_factory)(), []))
        elif field.default is not dataclasses.MISSING:
            store(instance, name, field.default)
    if hasattr(cls, "__post_init__"):
        extra = [p for p in signature.parameters.values() if p.name not in fields]
        route(instance.__post_init__)(*(given.get(p.name, p.default) for p in extra))
