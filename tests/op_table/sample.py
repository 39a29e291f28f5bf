"""A sample: code that runs once with real NumPy and once with ``functrans.numpy``."""

import ast
import bisect
import functools
import linecache
import math
import zlib

import numpy as onp
import scipy

import functrans as ft
import functrans.numpy as np
import functrans.scipy as ft_scipy

# What `np` and the other names in a sample's code mean on each side. `onp` is always real.
OURS = {"np": np, "onp": onp, "ft": ft, "scipy": ft_scipy, "oscipy": scipy}
NUMPYS = {"np": onp, "onp": onp, "scipy": scipy, "oscipy": scipy}

_LARGE = 400  # elements: well past where the native backend stops using scalars


def leaves(tree):
    if isinstance(tree, list | tuple):
        return [leaf for item in tree for leaf in leaves(item)]
    return [] if tree is None else [tree]


def _compile(code, arity, names, with_source=False):
    """A function that runs the statements, and returns the last if it is an expression."""
    *statements, last = ast.parse(code).body
    module = ast.parse(f"def sample({', '.join('xyzw'[:arity])}): pass")
    last = ast.Return(last.value) if isinstance(last, ast.Expr) else last
    module.body[0].body = [*statements, last]
    namespace = {"__name__": "sample", **names}
    module, filename = ast.fix_missing_locations(module), f"<{code}>"
    if with_source:  # as a notebook keeps a cell's
        module, filename = ast.unparse(module) + "\n", f"<routed {arity} {code}>"
        linecache.cache[filename] = len(module), None, module.splitlines(True), filename
    exec(compile(module, filename, "exec"), namespace)
    return namespace["sample"]


class Sample:
    """Code and its inputs. Writes to the inputs are checked along with the result.

    - ``raises``: the type of error that NumPy raises for it.
    - ``reference``: the same in plain NumPy, for code that uses ``ft``.
    - ``smooth=False``: differences say nothing about its derivative, as at a tie.
    - ``grows=False``: it does not work on larger inputs, or would add nothing there.
    - ``decides=True``: a shape or a branch depends on values, so ``vmap`` may refuse it and a
      graph holds only for like values.
    - ``brief=True``: it varies only the dtypes or spelling of code that other samples cover, so it
      is spared the slow checks: second derivatives and native code.
    """

    def __init__(
        self,
        code,
        *inputs,
        raises=None,
        reference=None,
        smooth=True,
        grows=True,
        decides=False,
        brief=False,
    ):
        self.code, self.inputs, self.raises, self.reference = code, inputs, raises, reference
        self.decides, self.brief = decides, brief
        self.smooth = smooth and any(x.is_inexact for x in inputs)
        self.grows = grows and any(x.stretched(2) != x and 0 not in x.shape for x in inputs)

    def __str__(self):
        return f"{self.code} | {' '.join(map(str, self.inputs))}"

    @functools.cached_property
    def ours(self):
        return _compile(self.code, len(self.inputs), OURS)

    @functools.cached_property
    def routed(self):
        """The code with real NumPy and SciPy, and with source for the router to rewrite."""
        return _compile(self.code, len(self.inputs), NUMPYS | {"ft": ft}, with_source=True)

    @functools.cached_property
    def numpys(self):
        return _compile(self.reference or self.code, len(self.inputs), NUMPYS)

    def generator(self, seed):
        # Seeding by the code keeps a sample's values the same when others are added.
        return onp.random.default_rng([zlib.crc32(self.code.encode()), seed])

    def arguments(self, seed=0, *, large=False):
        """``large`` is True, or the least size of the largest input."""
        generator = self.generator(seed)
        factor = self._factor(_LARGE if large is True else large) if large else 1
        return [x.stretched(factor).make(generator) for x in self.inputs]

    def _factor(self, least):
        def size(factor):
            return max(math.prod(x.stretched(factor).shape) for x in self.inputs)

        # Odd, so that vectorised loops have a remainder.
        return 1 + 2 * bisect.bisect_left(range(1, 2 * least, 2), least, key=size)

    @functools.cached_property
    def written(self):
        """The positions of the inputs that it writes to."""
        arrays = [position for position, x in enumerate(self.inputs) if x.kind == "array"]
        return [i for i in arrays if self._needs_writeable(i) or self._changes(i)]

    def _needs_writeable(self, position):
        arguments = self.arguments()
        arguments[position].flags.writeable = False
        try:
            self.numpys(*arguments)
        except ValueError:
            return True
        return False

    def _changes(self, position):
        """``ufunc.at`` ignores the read-only flag, and on some values it changes nothing."""
        for seed in range(16 if ".at(" in self.code else 0):
            arguments = self.arguments(seed)
            before = arguments[position].tobytes()
            self.numpys(*arguments)
            if arguments[position].tobytes() != before:
                return True
        return False
