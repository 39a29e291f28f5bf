"""Propagate physical units, and catch mistakes in them, with a wrapper made of public names."""

import numpy as np

import functrans as ft
from functrans import extend


class Unit:
    """A product of powers of base units, as in ``Unit(m=1, s=-2)``."""

    def __init__(self, **powers):
        self.powers = {base: power for base, power in sorted(powers.items()) if power}

    def __mul__(self, other):
        bases = self.powers | other.powers
        return Unit(**{b: self.powers.get(b, 0) + other.powers.get(b, 0) for b in bases})

    def __pow__(self, exponent):
        return Unit(**{base: power * exponent for base, power in self.powers.items()})

    def __eq__(self, other):
        return isinstance(other, Unit) and self.powers == other.powers

    def __repr__(self):
        return " ".join(f"{base}^{power:g}" for base, power in self.powers.items()) or "1"


class UnitError(Exception):
    pass


class Quantity(extend.Tensor):
    def __init__(self, level, value, unit):
        super().__init__(level, value)
        self.unit = unit


PRODUCTS = {"multiply", "matmul", "scale", "scale_either"}  # the last two occur in derivatives
POWERS = {"square": 2, "sqrt": 0.5, "reciprocal": -1, "cbrt": 1 / 3}
UNIT_PRESERVING = {
    *("add", "subtract", "negative", "absolute", "maximum", "minimum", "where", "hypot", "astype"),
    *(
        "sum",
        "max",
        "min",
        "cumsum",
        "concatenate",
        "stack",
        "copy",
        "take",
        "apex",
        "euclidean_norm",
    ),
}
# These take any one unit, and give a pure number.
UNITLESS = ("less", "greater", "equal", "not_equal", "sign", "is", "arg")


class Units(extend.Interpreter):
    def wrap(self, value, unit):
        return Quantity(self, value, unit)

    def lower(self, value):
        return self.unwrap(value), self.unit_of(value)

    def unit_of(self, value):
        return value.unit if self.owns(value) else Unit()

    def apply(self, op, operands, params):
        values = [self.unwrap(x) for x in operands]
        if op.name == "custom_derivative":  # the identity on its first operands
            pairs = zip(op(*values, **params), operands, strict=False)
            return tuple(Quantity(self, x, self.unit_of(source)) for x, source in pairs)
        unit = self.unit_of_result(op, operands)
        out = op(*values, **params)
        return out if op.multiple or out.dtype == bool else Quantity(self, out, unit)

    def unit_of_result(self, op, operands):
        first, last = self.unit_of(operands[0]), self.unit_of(operands[-1])
        if op.name in PRODUCTS:
            return first * last
        if op.name == "divide":
            return first * last**-1
        if op.name in POWERS:
            return first ** POWERS[op.name]
        if op.name == "power" and isinstance(operands[1], np.generic):
            return first ** operands[1].item()
        kinds = "fc" if any(x.dtype.kind in "fc" for x in operands) else "iu"  # not the indices
        units = [self.unit_of(x) for x in operands if x.dtype.kind in kinds and not is_zero(x)]
        units = units or [Unit()]
        if any(unit != units[0] for unit in units):
            raise UnitError(f"{op.name} mixes {' and '.join(map(repr, units))}")
        # Views, and the writes that consume their target, only move numbers about.
        if op.name in UNIT_PRESERVING or op.aliasing is not extend.Aliasing.FRESH:
            return units[0]
        if units[0] != Unit() and not op.name.startswith(UNITLESS):
            raise UnitError(f"{op.name} needs a pure number, not {units[0]}")
        return Unit()


def is_zero(x):
    """Zero has every unit, so that ``np.zeros`` can be filled with any."""
    return isinstance(x, np.ndarray | np.generic) and not x.any()


def with_units(f, *units):
    """A function that gives ``(value, unit)`` for each output, given its arguments' units."""
    return lambda *args: Units().run(f, args, units)


def fall(gravity, dt, steps=10):
    height, speed = np.zeros(steps + 1), 0.0
    later = height[1:]
    for n in range(steps):
        speed = speed + gravity * dt
        later[n] = height[n] - speed * dt
    return height[-1]


if __name__ == "__main__":
    units = Unit(m=1, s=-2), Unit(s=1)
    print("height:           ", with_units(fall, *units)(9.81, 0.1))
    print("its slope by time:", with_units(ft.grad(fall, 1), *units)(9.81, 0.1))
