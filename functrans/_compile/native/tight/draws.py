"""Draws inside a nest, with NumPy's own numbers. A bad parameter is left for NumPy to name."""

import inspect
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from functrans._compile.native import pointwise
from functrans._compile.native.expressions import (
    INDEX,
    Expr,
    call,
    compare,
    number,
)
from functrans._compile.native.tight import shuffles, streams
from functrans._compile.native.tight.code import Place
from functrans._compile.native.tight.elements import Arrays, Elements
from functrans._compile.native.tight.sources import Source, numpy_function
from functrans._core.spec import DType
from functrans._ir.program import Node
from functrans._ops.draws import Sampler

_DOUBLE, _SINGLE = np.dtype(np.float64), np.dtype(np.float32)
_TWO = number(2, _DOUBLE)


class _Distribution(NamedTuple):
    sample: Callable[..., Expr]  # of a source and the parameters
    parameters: str = ""  # their names, of which those in capitals are integers
    is_legacy_too: bool = True  # whether `RandomState` draws it in the same way


def _by_numpy(name: str, parameters: str = "", is_legacy_too: bool = False) -> _Distribution:
    return _Distribution(lambda s, *given: s.numpy(name, *given), parameters, is_legacy_too)


def _chisquare(source: Source, df: Expr) -> Expr:
    return _TWO * source.gamma(df / _TWO)


def _student(source: Source, df: Expr) -> Expr:
    above, below = source.normal(), source.gamma(df / _TWO)
    return pointwise.intrinsic("sqrt", df / _TWO) * above / pointwise.intrinsic("sqrt", below)


def _fisher(source: Source, above: Expr, below: Expr) -> Expr:
    return _chisquare(source, above) * below / (_chisquare(source, below) * above)


def _negative_binomial(source: Source, n: Expr, p: Expr) -> Expr:
    """NumPy refuses those whose rate could be too large for a Poisson draw."""
    odds = (number(1, _DOUBLE) - p) / p
    is_moderate = compare("lt", odds * (n + number(99, _DOUBLE)), 1e17)
    source.code.require(compare("gt", n, 0) & compare("ge", odds, 0) & is_moderate, None)
    return source.poisson(source.code.evaluate(odds * source.gamma(n)))


_DISTRIBUTIONS = {
    **dict.fromkeys(("random", "random_sample", "rand"), _Distribution(Source.uniform)),
    **dict.fromkeys(("standard_normal", "randn"), _Distribution(Source.normal)),
    **dict.fromkeys(("integers", "randint"), _Distribution(Source.integer, "LOW HIGH")),
    "choice": _Distribution(lambda s, count: s.integer(number(0, INDEX), count), "A"),
    "standard_exponential": _Distribution(Source.exponential),
    "uniform": _Distribution(lambda s, low, high: low + (high - low) * s.uniform(), "low high"),
    "normal": _Distribution(lambda s, loc, scale: loc + scale * s.normal(), "loc scale"),
    "lognormal": _Distribution(
        lambda s, m, sigma: call("exp", m + sigma * s.normal()), "mean sigma"
    ),
    "exponential": _Distribution(lambda s, scale: scale * s.exponential(), "scale"),
    "poisson": _Distribution(Source.poisson, "lam"),
    "geometric": _Distribution(Source.geometric, "p", is_legacy_too=False),
    "binomial": _Distribution(Source.binomial, "N p", is_legacy_too=False),
    **{name: _by_numpy(name, "loc scale", True) for name in ("laplace", "gumbel", "logistic")},
    "triangular": _by_numpy("triangular", "left mode right", True),
    **{name: _by_numpy(name, "a") for name in ("pareto", "weibull", "power")},
    "chisquare": _Distribution(_chisquare, "df"),
    "standard_t": _Distribution(_student, "df"),
    "f": _Distribution(_fisher, "dfnum dfden"),
    "standard_cauchy": _Distribution(lambda s: s.normal() / s.normal()),
    "standard_gamma": _Distribution(Source.gamma, "shape"),
    "gamma": _Distribution(lambda s, shape, scale: scale * s.gamma(shape), "shape scale"),
    "beta": _Distribution(Source.beta, "a b"),
    "negative_binomial": _Distribution(_negative_binomial, "n p"),
    "rayleigh": _by_numpy("rayleigh", "scale"),
    "vonmises": _by_numpy("vonmises", "mu kappa"),
    "wald": _by_numpy("wald", "mean scale"),
}
_IN_SINGLE_PRECISION = {
    "random": "standard_uniform_f",
    "standard_normal": "standard_normal_f",
    "standard_exponential": "standard_exponential_f",
}


def _arguments(sampler: Sampler, operands: Sequence[object]) -> dict[str, object]:
    args, kwargs = sampler.filled(operands)
    bound = inspect.signature(getattr(sampler.engine.generator, sampler.name)).bind(*args, **kwargs)
    bound.apply_defaults()
    found = bound.arguments
    return found | {"low": 0, "high": found["low"]} if found.get("high", 0) is None else found


def _dtype_of(parameter: str) -> DType:
    return INDEX if parameter.isupper() else _DOUBLE


def _distribution(node: Node) -> _Distribution | None:
    name, dtype = node.params["sampler"].name, node.results[1].dtype
    if dtype == _SINGLE and name in _IN_SINGLE_PRECISION:
        return _Distribution(lambda s: s.numpy(_IN_SINGLE_PRECISION[name], dtype=_SINGLE))
    return _DISTRIBUTIONS.get(name) if dtype in (INDEX, _DOUBLE) else None


def _shuffle(node: Node) -> shuffles.Shuffle | None:
    sampler, result = node.params["sampler"], node.results[1]
    if sampler.name not in ("permutation", "choice") or len(node.operands) > 1:
        return None
    return shuffles.shuffle_for(sampler, _arguments(sampler, ()), result.shape, result.dtype)


def is_native(node: Node) -> bool:
    sampler, operands = node.params["sampler"], node.operands[1:]
    if sampler.engine.name not in streams.STREAMS or not numpy_function("normal"):
        return False
    if _shuffle(node):
        return True
    if (found := _distribution(node)) is None:
        return False
    given = _arguments(sampler, operands)

    def suits(name: str) -> bool:
        x = given[name.lower()]
        held = next((y for y in operands if y is x), np.asarray(x) if np.isscalar(x) else None)
        return held is not None and np.can_cast(held.dtype, _dtype_of(name))

    return (
        (found.is_legacy_too or not sampler.engine.is_legacy)
        and not given.get("endpoint")
        and (sampler.name != "choice" or (given["replace"] is True and given["p"] is None))
        and given.get("method", "zig") == "zig"
        and all(map(suits, found.parameters.split()))
    )


def _fill(arrays: Arrays, node: Node, source: Source, drawn: Place, *operands: Elements) -> None:
    code, distribution = arrays.code, _distribution(node)
    assert distribution is not None
    given, names = _arguments(node.params["sampler"], operands), distribution.parameters.split()
    parameters = [
        x
        if isinstance(x := given[name.lower()], Elements)
        else arrays.constant(np.asarray(x, _dtype_of(name)))
        for name in names
    ]
    for index in code.indices(drawn.layout.shape):
        values = [
            pointwise.convert(arrays.broadcast_at(x, index), _dtype_of(name))
            for x, name in zip(parameters, names, strict=True)
        ]
        code.store(distribution.sample(source, *values), drawn, index)


def draw(arrays: Arrays, node: Node, state: Elements, *operands: Elements) -> list[Elements]:
    code, result = arrays.code, node.results[1]
    place, drawn = arrays.own_place(state), code.room(result.shape, result.dtype)
    source = Source(code, node.params["sampler"], code.address(place, (0,)), state.shape[0])
    if shuffle := _shuffle(node):
        shuffle(source, drawn)
    else:
        _fill(arrays, node, source, drawn, *operands)
    return [arrays.lying_in(place), arrays.fetched(drawn)]
