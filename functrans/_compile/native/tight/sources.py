"""Single random numbers that are NumPy's own: its C distributions, run on our ``streams``."""

import functools
import inspect
from contextlib import AbstractContextManager

import numpy as np

from functrans._compile.native.expressions import (
    INDEX,
    Expr,
    call,
    compare,
    number,
    register_type,
    select,
)
from functrans._compile.native.pointwise import intrinsic
from functrans._compile.native.symbols import named_function
from functrans._compile.native.tight import streams
from functrans._compile.native.tight.code import Code, name_of, named
from functrans._core import host
from functrans._core.spec import DType
from functrans._ops.draws import Sampler

_DOUBLE = np.dtype(np.float64)
_BINOMIAL_CACHE = "[32 x i64]"  # more than NumPy's `binomial_t`. All zeros means empty
_LARGEST_MEAN = 1e18  # of a Poisson draw, a little below NumPy's


@functools.cache
def numpy_function(name: str) -> int | None:
    return host.library_function(inspect.getfile(np.random._generator), f"random_{name}")


def _number(value: float) -> Expr:
    return number(value, _DOUBLE)


class Source:
    """The bits of one state."""

    def __init__(self, code: Code, sampler: Sampler, state: str, words: int) -> None:
        self.code, self._stream, self._state = code, sampler.engine.name, state
        self.is_legacy, self._words = sampler.engine.is_legacy, words
        code.helpers |= streams.definitions(self._stream, words)
        self._bitgen = code.variable("[5 x ptr]")
        fields = (state, *(streams.name_in(self._stream, x) for x in streams.KINDS))
        for position, field in enumerate(fields):
            code.do(f"store ptr {field}, ptr {code.moved(self._bitgen, position, 8)}")

    def _own(self, function: str) -> Expr:
        name = streams.name_in(self._stream, function)
        return named(self.code(f"call double {name}(ptr {self._state})"), _DOUBLE)

    def numpy(self, name: str, *arguments: Expr | str, dtype: DType = _DOUBLE) -> Expr:
        given = [
            x
            if isinstance(x, str)
            else f"{register_type(x.dtype)} {name_of(self.code.evaluate(x))}"
            for x in arguments
        ]
        given.insert(0, f"ptr {self._bitgen}")
        kind, kinds = register_type(dtype), [x.rpartition(" ")[0] for x in given]
        function = named_function(f"random.{name}", numpy_function(name) or 0, kind, kinds)
        return named(self.code(f"call {kind} {function}({', '.join(given)})"), dtype)

    def uniform(self) -> Expr:
        return self._own("uniform")

    def normal(self) -> Expr:
        return (
            self._own(f"normal{self._words}") if self.is_legacy else self.numpy("standard_normal")
        )

    def exponential(self) -> Expr:
        if self.is_legacy:
            return -call("log", number(1, _DOUBLE) - self.uniform())
        return self.numpy("standard_exponential")

    def integer(self, low: Expr, high: Expr) -> Expr:
        self.code.require(compare("lt", low, high), None)
        width, masks = high - low - number(1, INDEX), f"i8 zeroext {int(self.is_legacy)}"
        nonzero = name_of(self.code.evaluate(width | number(1, INDEX)))
        zeros = self.code(f"call i64 @llvm.ctlz.i64(i64 {nonzero}, i1 0)")
        mask = named(self.code(f"lshr i64 -1, {zeros}"), INDEX)
        return self.numpy("bounded_uint64", low, width, mask, masks, dtype=INDEX)

    def poisson(self, mean: Expr) -> Expr:
        self.code.require(compare("ge", mean, 0) & compare("lt", mean, _LARGEST_MEAN), None)
        return self.numpy("poisson", mean, dtype=INDEX)

    def geometric(self, p: Expr) -> Expr:
        self.code.require(compare("gt", p, 0) & compare("le", p, 1), None)
        return self.numpy("geometric", p, dtype=INDEX)

    def binomial(self, n: Expr, p: Expr) -> Expr:
        self.code.require(compare("ge", n, 0) & compare("ge", p, 0) & compare("le", p, 1), None)
        cache = self.code.variable(_BINOMIAL_CACHE, "zeroinitializer")
        return self.numpy("binomial", p, n, f"ptr {cache}", dtype=INDEX)

    def gamma(self, shape: Expr) -> Expr:
        if not self.is_legacy:
            return self.numpy("standard_gamma", shape)
        code, found = self.code, self.code.room((), _DOUBLE)
        code.store(_number(0), found)
        with self._when(compare("eq", shape, 1)):
            code.store(self.exponential(), found)
        with self._when(compare("gt", shape, 0) & compare("lt", shape, 1)):
            code.store(self._gamma_below_one(shape), found)
        with self._when(compare("gt", shape, 1)):
            code.store(self._gamma_above_one(shape), found)
        return code.load(found)

    def beta(self, a: Expr, b: Expr) -> Expr:
        if not self.is_legacy:
            return self.numpy("beta", a, b)
        code, found = self.code, self.code.room((), _DOUBLE)
        are_small = code.evaluate(compare("le", a, 1) & compare("le", b, 1))
        for is_by_powers in code.either(name_of(are_small), True, False):
            x, y = self._two_powers(a, b) if is_by_powers else (self.gamma(a), self.gamma(b))
            code.store(x / (x + y), found)
        return code.load(found)

    # ``RandomState``'s methods of rejection, which NumPy does not export and has promised to keep.

    def _when(self, condition: Expr) -> AbstractContextManager[None]:
        return self.code.when(name_of(self.code.evaluate(condition)))

    def _retry_if(self, again: str, condition: Expr) -> None:
        self.code.set(again, name_of(self.code.evaluate(condition)))

    def _gamma_below_one(self, shape: Expr) -> Expr:
        one = _number(1)
        with self.code.repeat() as again:
            u, v = self.uniform(), self.code.evaluate(self.exponential())
            is_in_tail, y = compare("gt", u, one - shape), -call("log", (one - u) / shape)
            x = call("pow", select(is_in_tail, one - shape + shape * y, u), one / shape)
            x, limit = self.code.evaluate_all([x, select(is_in_tail, v + y, v)])
            self._retry_if(again, compare("gt", x, limit))
        return x

    def _gamma_above_one(self, shape: Expr) -> Expr:
        """Marsaglia and Tsang's method."""
        code, one, middle = self.code, _number(1), shape - _number(1 / 3)
        spread = one / intrinsic("sqrt", _number(9) * middle)
        with code.repeat() as again:
            with code.repeat() as is_negative:
                root = code.evaluate(one + spread * (x := self.normal()))
                self._retry_if(is_negative, compare("le", root, 0))
            cube, u = code.evaluate(root * root * root), self.uniform()
            code.set(again, 0)
            with self._when(compare("ge", u, one - _number(0.0331) * (x * x) * (x * x))):
                bound = _number(0.5) * x * x + middle * (one - cube + call("log", cube))
                self._retry_if(again, compare("ge", call("log", u), bound))
        return middle * cube

    def _two_powers(self, a: Expr, b: Expr) -> tuple[Expr, Expr]:
        """Johnk's method. NumPy turns to logarithms if both underflow."""
        with self.code.repeat() as again:
            x, y = (self.code.evaluate(call("pow", self.uniform(), _number(1) / z)) for z in (a, b))
            self._retry_if(again, compare("gt", x + y, 1))
        self.code.require(compare("gt", x + y, 0), None)
        return x, y
