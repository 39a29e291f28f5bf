"""Type variables with which a transform's result keeps the signature of the user's function."""

from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
