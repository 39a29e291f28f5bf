"""Count floating-point operations with an interpreter made of public names only."""

import collections
import math

import numpy as np

import functrans as ft
from functrans import extend


class FlopCounter(extend.Interpreter):
    """Its tensors carry nothing extra: they only mark what depends on the arguments."""

    def __init__(self):
        super().__init__()
        self.counts = collections.Counter()

    def apply(self, op, operands, params):
        out = super().apply(op, operands, params)
        if op.name == "matmul":
            self.counts[op.name] += 2 * math.prod(out.shape) * operands[0].shape[-1]
        elif op.name in ("sum", "prod", "max", "min", "cumsum", "cumprod"):
            self.counts[op.name] += math.prod(operands[0].shape)
        elif op.name == "add_at":  # `+=` into a slice, or np.add.at
            self.counts["add"] += math.prod(operands[1].shape)
        elif extend.is_pointwise(op) and out.dtype.kind in "fc":
            self.counts[op.name] += math.prod(out.shape)
        return out


def count_flops(f, *args):
    """``f(*args)``, and the operations that it took, by name."""
    counter = FlopCounter()
    return counter.run(f, args), counter.counts


def smoothed_energy(weights, x):
    hidden = np.zeros(len(weights) + 2)
    inner = hidden[1:-1]
    inner += weights @ x
    inner *= hidden[2:] + hidden[:-2]
    return np.sum(hidden)


if __name__ == "__main__":
    weights, xs = np.ones((30, 20)), np.ones((8, 20))
    per_example = ft.vmap(ft.grad(smoothed_energy), (None, 0))
    print("one loss:       ", dict(count_flops(smoothed_energy, weights, xs[0])[1]))
    print("eight gradients:", dict(count_flops(per_example, weights, xs)[1]))
