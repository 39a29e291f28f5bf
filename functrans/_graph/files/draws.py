"""Random draws in a file: calls of ``numpy.random``'s functions, which each run makes afresh."""

import functools
from collections.abc import Sequence

import numpy as np

from functrans._core.dispatch import Draw
from functrans._core.spec import NDArray
from functrans._graph.files import fields
from functrans._graph.files.constants import ConstantWriter
from functrans._graph.files.fields import Json, exactly, item_of, record, tagged, unsavable
from functrans._graph.files.trees import read_static, write_static
from functrans._state.places import GLOBAL_GENERATOR
from functrans.numpy._draws import SAMPLERS, sample


def write(draw: Draw, constants: ConstantWriter) -> Json:
    call = draw.sample
    is_plain = type(call) is functools.partial and call.func is sample
    if not (is_plain and draw.generator is GLOBAL_GENERATOR):
        raise unsavable(
            "it draws random numbers in a compiled loop, or through SciPy",
            "Draw with numpy.random outside the loop, or pass the numbers in as an argument.",
        )

    def argument(x: object) -> Json:
        return (
            {"constant": constants.add(x)} if type(x) is np.ndarray else {"static": write_static(x)}
        )

    name, args, kwargs = call.args  # type: ignore[attr-defined]
    return {
        "function": name,
        "args": list(map(argument, args)),
        "kwargs": {keyword: argument(x) for keyword, x in kwargs.items()},
        "batches": fields.write_integers(draw.lead),
        "shape": None if draw.shape is None else fields.write_integers(draw.shape),
    }


def read(found: Json, constants: Sequence[NDArray]) -> Draw:
    def argument(found: Json) -> object:
        tag, body = tagged(found)
        is_array = fields.named({"constant": True, "static": False}, tag)
        return item_of(constants, body) if is_array else read_static(body)

    name, args, kwargs, lead, shape = record(
        found, "function", "args", "kwargs", "batches", "shape"
    )
    fields.expect(exactly(str, name) in SAMPLERS, "a draw is of no known distribution")
    args = tuple(map(argument, exactly(list, args)))
    kwargs = {keyword: argument(x) for keyword, x in exactly(dict, kwargs).items()}
    call, shape = (
        functools.partial(sample, name, args, kwargs),
        None if shape is None else fields.read_shape(shape),
    )
    return Draw(GLOBAL_GENERATOR, call, fields.read_shape(lead), shape)
