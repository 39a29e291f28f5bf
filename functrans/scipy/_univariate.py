"""The methods of the univariate distributions, from their formulas in standard form.

A formula never sees a point outside its support, so the branch that is discarded cannot warn or
poison a derivative. Invalid parameters are multiplied by NaN, so their derivatives are NaN too.
"""

import functools
import inspect
import math
import operator
from typing import Any

import numpy as np
from scipy import stats
from scipy.stats._distn_infrastructure import rv_continuous_frozen, rv_discrete_frozen

from functrans._array.array import detached, result
from functrans._array.operands import is_constant, value_of
from functrans._array.registry import IMPLEMENTATIONS, call
from functrans._core.errors import UnsupportedError
from functrans.numpy._namespace import traceable
from functrans.scipy import _variates
from functrans.scipy._distributions import FORMULAS, StandardForm
from functrans.scipy._frozen import Frozen, accepting_arrays, in_double, untraced

_CUMULATIVE = ("cdf", "logcdf", "sf", "logsf")
_METHODS = {
    rv_continuous_frozen: ("pdf", "logpdf", *_CUMULATIVE, "ppf"),
    rv_discrete_frozen: ("pmf", "logpmf", *_CUMULATIVE),
}


def _log_of(probability: Any, complement: Any) -> Any:
    """A probability near 1 has lost the digits that its logarithm needs."""
    is_large = probability > 0.5
    return np.where(
        is_large,
        np.log1p(-np.where(is_large, complement, 0)),
        np.log(np.where(is_large, 1, probability)),
    )


class Member:
    """One distribution of a family, with its parameters bound. Its methods are SciPy's."""

    def __init__(self, family: Any, shapes: list[Any], loc: Any, scale: Any = 1.0) -> None:
        self._formulas = formulas = FORMULAS[family]
        self._is_discrete = isinstance(family, stats.rv_discrete)
        conditions = [formulas.is_valid(*shapes)] if formulas.is_valid else [x > 0 for x in shapes]
        poison = np.where(functools.reduce(operator.and_, conditions, scale > 0), 1, math.nan)
        self._shapes, self._loc, self._scale = [x * poison for x in shapes], loc, scale * poison
        self._lower = formulas.lower(*self._shapes) if formulas.lower else family.a
        self._upper = formulas.upper(*self._shapes) if formulas.upper else family.b
        self._is_unbounded = family.a == -math.inf and family.b == math.inf and not formulas.lower
        self._interior = family.a if self._is_discrete else max(family.a + 0.5, 0)
        if formulas.lower:
            reach = np.minimum(detached(self._upper - self._lower) / 2, 0.5)
            self._interior = np.clip(
                0, detached(self._lower) + reach, detached(self._upper) - reach
            )

    def _density(self, x: Any, formula: StandardForm, outside: float) -> Any:
        z = (x - self._loc) / self._scale
        if self._is_unbounded:
            return formula(z, *self._shapes)
        if self._formulas.is_open:
            is_outside = (z <= self._lower) | (z >= self._upper)
        else:
            is_outside = (z < self._lower) | (z > self._upper)
        if self._is_discrete:
            is_outside, z = is_outside | (np.floor(z) < z), np.floor(z)
        inside = formula(np.where(is_outside, self._interior, z), *self._shapes)
        return np.where(is_outside, outside, inside)

    def _cumulative(self, x: Any, formula: StandardForm, below: float, above: float) -> Any:
        z = (x - self._loc) / self._scale
        z = np.floor(z) if self._is_discrete else z
        is_below = z < self._lower if self._is_discrete else z <= self._lower
        is_above = z >= self._upper
        inside = formula(np.where(is_below | is_above, self._interior, z), *self._shapes)
        return np.where(is_below, below, np.where(is_above, above, inside))

    def logpdf(self, x: Any) -> Any:
        return self._density(x, self._formulas.log_density, -math.inf) - np.log(self._scale)

    def pdf(self, x: Any) -> Any:
        if self._formulas.density:
            return self._density(x, self._formulas.density, 0) / self._scale
        return np.exp(self.logpdf(x))

    pmf, logpmf = pdf, logpdf

    def cdf(self, x: Any) -> Any:
        return self._cumulative(x, self._formulas.cdf, 0, 1)

    def sf(self, x: Any) -> Any:
        return self._cumulative(x, self._formulas.sf, 1, 0)

    def logcdf(self, x: Any) -> Any:
        known = self._formulas
        formula = known.logcdf or (lambda *at: _log_of(known.cdf(*at), known.sf(*at)))
        return self._cumulative(x, formula, -math.inf, 0)

    def logsf(self, x: Any) -> Any:
        known = self._formulas
        formula = known.logsf or (lambda *at: _log_of(known.sf(*at), known.cdf(*at)))
        return self._cumulative(x, formula, 0, -math.inf)

    def ppf(self, q: Any) -> Any:
        assert self._formulas.ppf
        q = q * np.where((q >= 0) & (q <= 1), 1, math.nan)
        z = self._formulas.ppf(q, *self._shapes)
        # The formula gives the slope at the ends, if there is one, but rounding may miss them.
        for end, bound in (0, self._lower), (1, self._upper):
            z = np.where((q == end) & (z != bound), bound, z)
        return z * self._scale + self._loc


@functools.cache
def _signature(family: Any) -> inspect.Signature:
    """SciPy's methods take the shape parameters, then ``loc``, then ``scale`` if continuous."""
    defaults: dict[str, Any] = dict.fromkeys(
        (family.shapes or "").replace(",", " ").split(), inspect.Parameter.empty
    )
    defaults |= {"loc": 0} if isinstance(family, stats.rv_discrete) else {"loc": 0, "scale": 1}
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(n, kind, default=x) for n, x in defaults.items()])


def _evaluate(family: Any, method: str, /, *args: Any, **kwds: Any) -> Any:
    if not args:
        point = "q" if method == "ppf" else "k" if isinstance(family, stats.rv_discrete) else "x"
        if point not in kwds:
            raise TypeError(f"{method}() is missing the argument {point!r}")
        args = (kwds.pop(point),)
    bound = _signature(family).bind(*args[1:], **kwds)
    bound.apply_defaults()
    parameters = list(map(in_double, bound.args))
    member = Member(family, parameters[: family.numargs], *parameters[family.numargs :])
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return result(value_of(getattr(member, method)(in_double(args[0]))))


def _rvs(family: Any, /, *args: Any, random_state: _variates.Seed = None, **kwds: Any) -> object:
    count = len(_signature(family).parameters)
    size = args[count] if len(args) > count else kwds.pop("size", None)
    bound = _signature(family).bind(*args[:count], *args[count + 1 :], **kwds)
    bound.apply_defaults()
    generator = _variates.source(family.random_state, random_state)
    return _variates.univariate(family, bound.args, size, generator)


def _frozen_class(family: Any) -> Any:
    return rv_discrete_frozen if isinstance(family, stats.rv_discrete) else rv_continuous_frozen


def _point(frozen_method: StandardForm, args: Any, kwds: Any) -> Any:
    """The one argument of a frozen distribution's method, which may be given by name."""
    return inspect.signature(frozen_method).bind(None, *args, **kwds).args[1]


def _freezer(family: Any) -> StandardForm:
    def freeze(*args: Any, **kwds: Any) -> Any:
        _signature(family).bind(*args, **kwds)
        if is_constant((args, kwds)):
            args, kwds = untraced((args, kwds))
            return accepting_arrays(family(*args, **kwds))

        def fixed(name: str) -> StandardForm:
            method = traceable(getattr(family, name), __name__)
            original = getattr(_frozen_class(family), name)
            return lambda *given, **named: method(_point(original, given, named), *args, **kwds)

        def rvs(size: _variates.Size = None, random_state: _variates.Seed = None) -> object:
            return _rvs(family, *args, **kwds, size=size, random_state=random_state)

        attributes = {name: fixed(name) for name in _METHODS[_frozen_class(family)]} | {"rvs": rvs}
        given = {"dist": family, "args": args, "kwds": kwds}
        return Frozen(family.name, _frozen_class(family), attributes | given)

    return freeze


def _frozen_method(name: str, original: StandardForm) -> StandardForm:
    """A method of a real frozen distribution, which holds its own copy of the family."""

    @functools.wraps(original)
    def method(self: Any, /, *args: Any, **kwds: Any) -> Any:
        family = _FAMILIES.get((type(self.dist), self.dist.a, self.dist.b))
        if family is None or name not in _METHODS[_frozen_class(family)]:
            raise UnsupportedError(
                f"scipy.stats.{self.dist.name}.{name} is not supported on traced arrays.",
                "Write its formula with NumPy and scipy.special.",
            )
        return call(getattr(family, name), (_point(original, args, kwds), *self.args), self.kwds)

    return method


_FAMILIES = {(type(family), family.a, family.b): family for family in FORMULAS}

for _family in FORMULAS:
    IMPLEMENTATIONS[_family] = _freezer(_family)
    IMPLEMENTATIONS[_family.rvs] = functools.partial(_rvs, _family)
    for _name in _METHODS[_frozen_class(_family)]:
        IMPLEMENTATIONS[getattr(_family, _name)] = functools.partial(_evaluate, _family, _name)
for _class, _names in _METHODS.items():
    for _name in _names:
        IMPLEMENTATIONS[getattr(_class, _name)] = _frozen_method(_name, getattr(_class, _name))
