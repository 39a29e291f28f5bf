"""Python objects: static values, and the structures of pytrees.

A class is stored by name, and looked up only among the modules that are imported already.
"""

import collections
import enum
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import optree

from functrans._core import pytree
from functrans._core.errors import GraphFileError
from functrans._core.sizes import Size
from functrans._core.spec import SUPPORTED_DTYPES
from functrans._graph.files.fields import (
    Json,
    Malformed,
    exactly,
    expect,
    integer,
    name_in,
    named,
    read_dtype,
    record,
    tagged,
    unsavable,
    write_integer,
)

_SEQUENCES: dict[str, type] = {"tuple": tuple, "list": list}
_MAPPINGS: dict[str, type] = {"dict": dict, "ordered_dict": collections.OrderedDict}
_NUMBER_TYPES: dict[str, type] = {
    **{f"builtins.{cls.__name__}": cls for cls in (bool, int, float, complex)},
    **{f"numpy.{dtype.name}": np.dtype(dtype.name).type for dtype in SUPPORTED_DTYPES},
}


def _look_up(name: str) -> Any:
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):  # not by getattr, which a module may answer by importing
        found = getattr(found, "__dict__", {}).get(part)
    return found


def _write_class(cls: type) -> str:
    if _look_up(name := f"{cls.__module__}:{cls.__qualname__}") is not cls:
        raise unsavable(
            f"the class {cls.__qualname__} cannot be found again by its name",
            "Define it at the top level of a module, or use a tuple or a dict.",
        )
    return name


def _read_class(found: Json, fits: Callable[[Any], object], wanted: str) -> Any:
    cls = _look_up(exactly(str, found))
    if not (isinstance(cls, type) and fits(cls)):
        raise GraphFileError(
            f"the saved graph needs {found!r} to be {wanted}, and no imported module has that.",
            "Import or define the class, as it was when the graph was saved, before load_graph.",
        )
    return cls


def write_static(value: Any) -> Json:
    cls = type(value)
    if value is None or type(value) is bool or type(value) is str:
        return value
    if cls is int:
        return {"int": hex(value)}
    if cls is Size:
        return write_integer(value)
    if cls is float:
        return {"float": value.hex()}
    if cls is complex:
        return {"complex": [value.real.hex(), value.imag.hex()]}
    if cls is bytes:
        return {"bytes": value.hex()}
    if value is ...:
        return {"ellipsis": None}
    if cls in (tuple, list):
        return {name_in(_SEQUENCES, cls): list(map(write_static, value))}
    if cls in (slice, range):
        return {cls.__name__: list(map(write_static, (value.start, value.stop, value.step)))}
    if cls in _NUMBER_TYPES.values():
        return {"scalar": [value.dtype.name, write_static(value.item())]}
    if isinstance(value, np.dtype) and value in SUPPORTED_DTYPES:
        return {"dtype": value.name}
    if cls is type and value in _NUMBER_TYPES.values():
        return {"type": name_in(_NUMBER_TYPES, value)}
    if isinstance(value, enum.Enum) and value.name in cls.__members__:
        return {"enum": [_write_class(cls), value.name]}
    raise unsavable(
        f"its arguments or results include a {cls.__qualname__}, which is not plain data",
        "Bind that object with a closure or functools.partial, so that the graph does not hold it.",
    )


def read_static(found: Json) -> Any:
    if found is None or type(found) in (bool, str):
        return found
    match tagged(found):
        case "int", str(digits):
            return int(digits, 16)
        case "size", _:
            return integer(found)
        case "float", str(digits):
            return float.fromhex(digits)
        case "complex", [str(real), str(imag)]:
            return complex(float.fromhex(real), float.fromhex(imag))
        case "bytes", str(digits):
            return bytes.fromhex(digits)
        case "ellipsis", None:
            return ...
        case "tuple" | "list" as tag, list(items):
            return _SEQUENCES[tag](map(read_static, items))
        case "slice" | "range" as tag, [_, _, _] as bounds:
            return (slice if tag == "slice" else range)(*map(read_static, bounds))
        case "scalar", [dtype, number]:
            return read_dtype(dtype).type(read_static(number))
        case "dtype", name:
            return read_dtype(name)
        case "type", name:
            return named(_NUMBER_TYPES, name)
        case "enum", [name, str(member)]:
            return _read_class(
                name,
                lambda cls: issubclass(cls, enum.Enum) and member in cls.__members__,
                f"an enum with the member {member!r}",
            )[member]
    raise Malformed("a static value is of no known kind")


def write_structure(structure: pytree.TreeDef) -> Json:
    def container(cls: Any, static: Any, parts: Sequence[Json]) -> Json:
        children = list(parts)
        if cls is type(None):
            return None
        if cls in (tuple, list):
            return {name_in(_SEQUENCES, cls): children}
        if cls in _MAPPINGS.values():
            keys = list(map(write_static, static))
            return {name_in(_MAPPINGS, cls): {"keys": keys, "children": children}}
        if pytree.unflattener(cls) is not None:
            static = tuple(static) if type(static) is pytree.Attributes else static
            body = {"class": _write_class(cls), "static": write_static(static)}
            return {"object": body | {"children": children}}
        if optree.is_namedtuple_class(cls):
            body = {"class": _write_class(cls), "fields": list(cls._fields)}
            return {"namedtuple": body | {"children": children}}
        raise unsavable(f"its arguments or results include a {cls.__name__}", "Use a list or dict.")

    return structure.walk(["leaf"] * structure.num_leaves, container)


def read_structure(found: Json, leaves: Sequence[object]) -> pytree.TreeDef:
    """The leaves are stand-ins, for the sake of classes that look at what they are built from."""
    structure = pytree.flatten(_build(found, iter(leaves)))[1]
    same = structure.num_leaves == len(leaves) and write_structure(structure) == found
    expect(same, "a pytree does not have the structure that is described")
    return structure


def _build(found: Json, leaves: Iterator[Any]) -> Any:
    def built(children: Json) -> list[Any]:
        return [_build(child, leaves) for child in exactly(list, children)]

    if found is None:
        return None
    if found == "leaf":
        return next(leaves, 0)  # too few are noticed by the count
    match tagged(found):
        case "tuple" | "list" as tag, children:
            return _SEQUENCES[tag](built(children))
        case "dict" | "ordered_dict" as tag, body:
            keys, children = record(body, "keys", "children")
            return _MAPPINGS[tag](zip(map(read_static, keys), built(children), strict=True))
        case "namedtuple", body:
            name, fields, children = record(body, "class", "fields", "children")
            cls = _read_class(
                name,
                lambda cls: optree.is_namedtuple_class(cls) and list(cls._fields) == fields,
                f"a namedtuple with the fields {fields}",
            )
            return tuple.__new__(cls, built(children))
        case "object", body:
            name, static, children = record(body, "class", "static", "children")
            cls = _read_class(name, pytree.unflattener, "a dataclass or a registered container")
            return pytree.unflattener(cls)(read_static(static), built(children))
    raise Malformed("a container is of no known kind")
