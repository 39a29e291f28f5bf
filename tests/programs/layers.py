"""Each transform as a layer that can go around any other, with its meaning in real NumPy.

A layer maps one function of ``(x, y, i, k)`` that returns a tuple of arrays to another.
``ours`` does so with functrans. ``numpys`` uses loops, and central differences in extended
precision. Derivatives are contracted with dense weights, so that every entry counts and yet
the oracle needs only one direction per order.
"""

import math
from dataclasses import dataclass

import numpy as onp
from programs.arguments import moved

import functrans as ft
import functrans.numpy as np

MAX_ORDER = 4
MAX_ELEMENTS = 200_000  # in one value, once every batch is counted


def weights(shape, salt):
    return onp.cos(1.7 * onp.arange(math.prod(shape)) + salt).reshape(shape)


def directions(args, argnums, salt):
    return [weights(onp.shape(args[n]), salt + n) for n in argnums]


def observed(f):
    """``f``, giving the final values of its arguments too, so that writes are differentiated."""
    return lambda *args: (*f(*args), args[0] * 1, args[1] * 1)


def of_floats(f, i, k):
    return lambda x, y: observed(f)(x, y, i, k)


def summaries(outputs):
    return [(out * weights(out.shape, n)).sum() for n, out in enumerate(outputs)]


def loss(f):
    return lambda *args: sum(summaries(observed(f)(*args)))


def few_outputs(f):
    def brief(*args):
        outputs = observed(f)(*args)
        total = sum(summaries(outputs))
        return (total, outputs[0]) if outputs[0].size <= 8 else (total,)

    return brief


def contract(blocks, vectors):
    """The sum of each block's product with its vector, over the block's last axes."""
    pairs = zip(blocks, vectors, strict=True)
    return sum(np.sum(block * v, axis=tuple(range(-v.ndim, 0))) for block, v in pairs)


def slope(f, argnums, salt, step):
    """The derivative along a fixed direction. It leaves the arguments as they are."""

    def at(args, distance):
        changes = dict(zip(argnums, directions(args, argnums, salt), strict=True))
        return f(*(moved(args[n], distance * changes.get(n, 0)) for n in (0, 1)), *args[2:])

    def derivative(*args):
        pairs = zip(at(args, step), at(args, -step), strict=True)
        return tuple((ahead - behind) / (2 * step) for ahead, behind in pairs)

    return derivative


def curvature(f, argnums, step):
    """The sum of the second differences along each element of some arguments."""

    def at(args, n, change):
        return f(*(moved(args[m], change if m == n else 0) for m in (0, 1)), *args[2:])

    def laplacian(*args):
        centre = at(args, 0, 0)
        rises = [
            [
                a - b
                for a, b in zip(
                    at(args, n, 2 * h * unit.reshape(onp.shape(args[n]))), centre, strict=True
                )
            ]
            for n in argnums
            for unit in onp.eye(onp.size(args[n]))
            for h in (step, -step)
        ]
        return tuple(sum(each) / (2 * step) ** 2 for each in zip(*rises, strict=True))

    return laplacian


def times(blocks, vectors):
    return sum(block @ v.ravel() for block, v in zip(blocks, vectors, strict=True))


@dataclass
class Staged:
    name: str
    order = 0

    def ours(self, f):
        if self.name != "make_fx":
            return getattr(ft, self.name)(f)
        return lambda *args: ft.make_fx(f)(*args)(*args)

    def numpys(self, f, step):
        return f


@dataclass
class Vmap:
    size: int
    in_dims: tuple
    out_dims: int
    chunk_size: int | None
    name = "vmap"
    order = 0

    def ours(self, f):
        return ft.vmap(f, self.in_dims, self.out_dims, chunk_size=self.chunk_size)

    def example(self, args, n):
        pairs = zip(args, self.in_dims, strict=True)
        return [a if dim is None else a[(slice(None),) * dim + (n,)] for a, dim in pairs]

    def numpys(self, f, step):
        def looped(*args):
            rows = [f(*self.example(args, n)) for n in range(self.size)]
            return tuple(onp.stack(column, self.out_dims) for column in zip(*rows, strict=True))

        return looped


@dataclass
class Derivative:
    name: str
    argnums: tuple
    chunk_size: int | None
    salt: int

    @property
    def order(self):
        return 2 if self.name in SECOND_ORDER else 1

    def ours(self, f):
        run = getattr(self, f"_{self.name}")
        return lambda *args: tuple(run(f, args, directions(args, self.argnums, self.salt)))

    def _grad(self, f, args, along):
        return [contract(ft.grad(loss(f), self.argnums)(*args), along)]

    def _value_and_grad(self, f, args, along):
        value, gradients = ft.value_and_grad(loss(f), self.argnums)(*args)
        return contract(gradients, along), value

    def _vjp(self, f, args, along):
        outputs, pullback = ft.vjp(of_floats(f, *args[2:]), *args[:2])
        cotangents = tuple(weights(out.shape, n) for n, out in enumerate(outputs))
        pullback(cotangents)  # which must leave the tape fit for another pass
        return contract(pullback(cotangents), along), *outputs

    def _jvp(self, f, args, along):
        outputs, tangents = ft.jvp(of_floats(f, *args[2:]), args[:2], along)
        return *tangents, *outputs

    def _jacrev(self, f, args, along):
        jacobian = ft.jacrev(few_outputs(f), self.argnums, chunk_size=self.chunk_size)(*args)
        return [contract(blocks, along) for blocks in jacobian]

    def _jacfwd(self, f, args, along):
        jacobian = ft.jacfwd(observed(f), self.argnums, chunk_size=self.chunk_size)(*args)
        return [contract(blocks, along) for blocks in jacobian]

    def _hessian(self, f, args, along):
        hessian = ft.hessian(loss(f), self.argnums, chunk_size=self.chunk_size)(*args)
        across = directions(args, self.argnums, self.salt + 5)
        return [contract([contract(blocks, across) for blocks in hessian], along)]

    def _value_and_jacobian(self, f, args, along):
        values, jacobian = ft.value_and_jacobian(few_outputs(f), self.argnums)(*args)
        return *(contract(blocks, along) for blocks in jacobian), *values

    def _linearize(self, f, args, along):
        outputs, linear = ft.linearize(of_floats(f, *args[2:]), *args[:2])
        linear(*along)  # which must leave it fit for another call
        return *linear(*along), *outputs

    def _sparse_jacobian(self, f, args, along):
        def flat(*args):
            return [out.reshape(-1) for out in observed(f)(*args)]

        return [times(blocks, along) for blocks in ft.sparse_jacobian(flat, self.argnums)(*args)]

    def _sparse_hessian(self, f, args, along):
        hessian = ft.sparse_hessian(loss(f), self.argnums)(*args)
        across = directions(args, self.argnums, self.salt + 5)
        return [contract([times(blocks, across) for blocks in hessian], [v.ravel() for v in along])]

    def _hvp(self, f, args, along):
        across = directions(args, self.argnums, self.salt + 5)
        i, k = args[2:]
        products = ft.hvp(lambda x, y: loss(f)(x, y, i, k), args[:2], across)
        return [contract(products, along)]

    def _laplacian(self, f, args, along):
        return [sum(each) for each in ft.laplacian(observed(f), self.argnums)(*args)]

    def numpys(self, f, step):
        def scalar(*args):
            return (loss(f)(*args),)

        shown = {"jvp": observed(f), "jacfwd": observed(f), "jacrev": few_outputs(f)}
        shown |= {"linearize": observed(f), "value_and_jacobian": few_outputs(f)}
        shown["sparse_jacobian"] = lambda *args: [out.reshape(-1) for out in observed(f)(*args)]
        derivative = slope(shown.get(self.name, scalar), self.argnums, self.salt, step)
        if self.name == "laplacian":
            derivative = curvature(observed(f), self.argnums, step)
        elif self.order == 2:
            derivative = slope(derivative, self.argnums, self.salt + 5, step)

        def differenced(*args):
            slopes = derivative(*args)
            outputs = observed(f)(*args)  # the one call whose writes reach the caller
            if self.name == "value_and_grad":
                return *slopes, sum(summaries(outputs))
            if self.name == "value_and_jacobian":
                return *slopes, *(sum(summaries(outputs)), outputs[0])[: len(slopes)]
            return (*slopes, *outputs) if self.name in ("vjp", "jvp", "linearize") else slopes

        return differenced


STAGED = ("functionalize", "make_fx", "jit")
DERIVATIVES = ("grad", "value_and_grad", "vjp", "jvp", "jacrev", "jacfwd", "hessian")
STRUCTURED = (
    "value_and_jacobian",
    "linearize",
    "sparse_jacobian",
    "sparse_hessian",
    "hvp",
    "laplacian",
)
SECOND_ORDER = ("hessian", "sparse_hessian", "hvp", "laplacian")


def draw_layers(choose, shapes):
    """One to three layers, innermost first, and the shapes that the outermost one takes."""
    layers, elements = [], max(map(math.prod, shapes))
    for salt in range(choose.one_of([1, 2, 2, 3, 3, 3])):
        order = sum(layer.order for layer in layers)
        derivatives = DERIVATIVES + STRUCTURED if order < MAX_ORDER else ()
        name = choose.one_of([*STAGED, "jit", "jit", *["vmap"] * 4, *derivatives])
        if name == "vmap":
            layer, shapes = _draw_vmap(choose, shapes)
            elements *= layer.size
        elif name in STAGED:
            layer = Staged(name)
        else:
            argnums = (
                (0, 1)
                if name in ("vjp", "jvp", "linearize", "hvp")
                else choose.one_of([(0,), (0, 1), (1,)])
            )
            columns = sum(math.prod(shapes[n]) for n in argnums)
            growth = {"jacrev": 9, "jacfwd": columns, "hessian": columns}.get(name, 1)
            growth = columns if name in STRUCTURED and name not in ("linearize", "hvp") else growth
            is_slow = name == "laplacian" and columns > 30  # for the differences
            if (
                is_slow
                or order + (name in SECOND_ORDER) == MAX_ORDER
                or elements * growth > MAX_ELEMENTS
            ):
                name, growth = "grad", 1
            chunk_size = growth // 2 + 1 if growth > 1 and choose.one_in(4) else None
            layer, elements = Derivative(name, argnums, chunk_size, salt), elements * growth
        layers.append(layer)
    return layers, shapes


def _draw_vmap(choose, shapes):
    size = choose.one_of([2, 3, 1, 2])
    dims = [None if choose.one_in(4) else choose.between(0, len(shape)) for shape in shapes]
    dims = tuple(dims) if any(dim is not None for dim in dims) else (0, None, None, None)
    layer = Vmap(size, dims, choose.one_of([0, 0, -1]), choose.one_of([None, None, None, 2]))
    pairs = zip(shapes, dims, strict=True)
    return layer, [s if dim is None else (*s[:dim], size, *s[dim:]) for s, dim in pairs]
