"""Seeded programs that are written for any sizes, and the courses of sizes to call them with."""

import random
import re

import numpy as np

# `A` and `B` are earlier arrays, `S` is a slice, `X` an axis, and `N` a size.
EXPRESSIONS = """
A[S] ; A[S] ; A[..., S] ; A[S, S] ; A.T ; A.T ; A[I] ; A[..., I] ; A[:, None] ; A[None] ; A.copy()
A.ravel() ; A.reshape(-1) ; A.reshape(-1, K) ; A.reshape(K, -1) ; A.reshape(A.shape[::-1])
A.ravel("K") ; A.ravel("F") ; A.flatten() ; A.reshape(len(A), -1) ; np.squeeze(A) ; np.flip(A)
np.ascontiguousarray(A) ; np.asfortranarray(A) ; np.diagonal(A) ; np.diag(A) ; np.trace(A)
A + B ; A * B ; A - B[S] ; A[S] * A[S] ; np.tanh(A) ; np.maximum(A, B) ; np.where(A > 0, A, B)
A.sum(X) ; A.mean(X) ; A.max(X) ; A.min(X, keepdims=True) ; A.var(X) ; A.sum() ; np.tanh(A).prod(X)
A - A.mean(X, keepdims=True) ; A.cumsum(X) ; np.sort(A, X) ; np.diff(A, axis=X) ; np.median(A, X)
A @ B ; A.T @ B ; A @ B.T ; np.outer(A[S], B[I]) ; np.dot(A, B) ; np.einsum("i...,i...->...", A, B)
np.einsum("ij,kj->ik", A, B) ; np.einsum("ij,ij->i", A, B) ; np.linalg.norm(A, axis=X)
np.concatenate([A, B], X) ; np.concatenate([A[S], A[S]]) ; np.stack([A, B], X) ; np.append(A, B)
np.roll(A, I, X) ; np.tile(A, 2) ; np.repeat(A, 2, X) ; np.pad(A, 1) ; np.pad(A, 2, "edge")
np.tril(A) ; np.triu(A, 1) ; np.array_split(A, 2, X)[1] ; np.broadcast_to(A, (N, *A.shape))
A[[0, -1, 0]] ; A[np.arange(len(A)) // 2] ; A[np.argsort(A.reshape(len(A), -1)[:, 0], stable=True)]
A[np.arange(len(A)), A.argmax(1)] ; A.ravel()[A.argmin()] ; A[A > 0].sum() ; A[np.arange(N) % 2]
A * (N) ; A / (N + 1) ; A + np.arange(A.shape[-1]) ; np.zeros((N, 2)) + A.sum() ; np.ones_like(A)
A * np.linspace(0, 1, A.shape[-1]) ; A * np.sqrt(A.size) ; A if N > 3 else A * 2 ; A * (N % 3 == 1)
A if A.max() > 1 else -A ; (A * (1 + 2j)).imag ; np.lib.stride_tricks.sliding_window_view(A, 2, X)
""".replace("\n", ";").strip(";").split(";")  # fmt: skip
WRITES = """
A[S] = B[S] ; A[S] += A[S] ; A[S] *= 0.5 ; A[..., S] = 0.25 ; A[I] = B[I] ; A[...] = B ; A += B
A[1:] = A[:-1] ; A[:-1] -= A[1:] ; A[::-1] += A ; A[..., 1:] += A[..., :-1] ; A[A > 0.5] = 0.125
A[[0, -1, 0]] = B[[-1, 0, 0]] ; np.add.at(A, np.arange(len(A)) // 2, A * 0.5) ; A.T[S] += 1
A.ravel()[S] += 1 ; A.reshape(-1)[I] = 2 ; A[S, S] -= 1 ; np.fill_diagonal(A, 0.75) ; A.flat[S] = 3
np.multiply(A, B, out=A) ; A[np.arange(len(A)) // 2] = A * 2 ; A.reshape(-1, K)[S, I] *= 2
""".replace("\n", ";").strip(";").split(";")  # fmt: skip
SLICES = (
    ":",
    "1:",
    ":-1",
    "::2",
    "1::2",
    "::-1",
    "::-2",
    ":2",
    "-2:",
    "1:-1",
    ":1",
    "2::3",
    "-2::-1",
)
SLICES += "16:", ":17", ":N // 2", "N // 2:", ":N", "3:", "-N:", ":5", "N::-1"
SIZES = "n", "m", "len(A)", "A.shape[-1]", "n - 1", "min(n, 4)", "max(n, m)"
SHAPES = (
    ("n",),
    ("n", 3),
    (3, "n"),
    ("n", "m"),
    ("m", "n"),
    ("n", "n"),
    ("m",),
    (2, "n", 3),
    ("n", 1),
)
COURSES = (
    (2, 3, 4, 5, 3, 1, 2, 6, 0, 7, 40),
    (20, 24, 18, 19, 17, 33, 4, 3, 2, 1, 0, 21),
    (7, 5, 3, 4, 2, 1, 6, 9, 90),
    (30, 26, 22, 24, 18, 17, 16, 23, 64),
    (16, 18, 17, 19, 20, 33, 16, 48),
    (9, 8, 6, 2, 1, 3, 4, 5, 7, 12),
)


class RaggedCase:
    def __init__(self, seed, statements=7):
        self._random, self.seed = random.Random(seed), seed
        pick = self._random.choice
        self._shapes, self._order = (pick(SHAPES), pick(SHAPES)), pick("CCCF")
        lengths = pick(COURSES)
        others = [max(n + pick((-1, 0, 1, 2)), 1) for n in lengths]
        self.course = list(zip(lengths, others, strict=True))
        self._names, self._lines = ["x", "y"], ["n, m = max(x.shape), len(y)"]
        if self._random.random() < 0.7:
            self._lines = [f"n, m = x.shape[{pick((0, -1))}], len(y)"]
        while len(self._lines) <= statements:
            self._try_a_statement()

    def arguments(self, n, m):
        rng, lengths = np.random.default_rng([n, m]), {"n": n, "m": m}
        shapes = [[lengths.get(x, x) for x in shape] for shape in self._shapes]
        return [np.array(rng.normal(size=shape), order=self._order) for shape in shapes]

    @property
    def source(self):
        lines = [*self._lines, f"return {', '.join(self._names[2:])},"]
        return "def f(x, y):\n" + "".join(f"    {line}\n" for line in lines)

    def function(self):
        exec(self.source, namespace := {"np": np})
        return namespace["f"]

    def _filled(self, template):
        pick = self._random.choice
        a, b = pick(self._names + self._names[-2:]), pick(self._names)
        choices = {"S": SLICES, "N": SIZES, "A": [a], "B": [b]}
        choices |= {"I": ("0", "-1", "1", "-2"), "X": ("0", "-1"), "K": ("1", "2", "3")}
        for _ in range(3):  # a slice may hold a size, and a size an array
            template = re.sub(r'(?<!")\b[ABIKNSX]\b', lambda x: self._part(x[0], choices), template)
        return template.strip()

    def _part(self, letter, choices):
        text = self._random.choice(choices[letter])
        return f"({text})" if letter == "N" else text

    def _try_a_statement(self):
        before = self._lines, self._names
        if len(self._names) > 2 and self._random.random() < 0.35:
            self._lines = [*self._lines, self._filled(self._random.choice(WRITES))]
        else:
            name, value = f"v{len(self._names)}", self._filled(self._random.choice(EXPRESSIONS))
            self._lines, self._names = [*self._lines, f"{name} = {value}"], [*self._names, name]
        if not all(map(self._is_valid_at, self.course[1:3])):
            self._lines, self._names = before

    def _is_valid_at(self, sizes):
        try:
            results = self.function()(*self.arguments(*sizes))
        except (ValueError, IndexError, TypeError, ArithmeticError, Warning):
            return False
        return all(0 < np.size(x) < 3000 and np.isfinite(x).all() for x in results)
