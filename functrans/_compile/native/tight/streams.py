"""NumPy's two usual streams of random bits, as LLVM functions.

Each function takes a pointer to the words of a state, as ``_ops.draws`` lays them out, and advances
it in place.
"""

from collections.abc import Callable

from functrans._compile.native.ir import NAME, Function

KINDS = {"bits64": "i64", "bits32": "i32", "uniform": "double"}  # in the order of NumPy's bitgen_t

_PCG_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_PCG_INCREMENT, _PCG_HAS_SPARE, _PCG_SPARE = 2, 4, 6  # words of the state
_MT_WORDS, _MT_SHIFT, _MT_TWIST = 624, 397, 0x9908B0DF


def name_in(stream: str, function: str) -> str:
    return f"{NAME}.{stream}.{function}"


class _Part(Function):
    def __init__(self, stream: str, function: str, kind: str) -> None:
        super().__init__(f"internal {kind} {name_in(stream, function)}(ptr %state)")
        self._stream = stream

    def next(self, function: str) -> str:
        return self(f"call {KINDS[function]} {name_in(self._stream, function)}(ptr %state)")

    def read(self, word: int | str, kind: str = "i64") -> str:
        return self(f"load {kind}, ptr {self.moved('%state', word, 8)}, align 8")

    def write(self, word: int | str, value: int | str, kind: str = "i64") -> None:
        self.do(f"store {kind} {value}, ptr {self.moved('%state', word, 8)}, align 8")

    def as_fraction(self, bits: str) -> str:
        """Of 53 bits."""
        return self(f"fmul double {self(f'sitofp i64 {bits} to double')}, 0x3CA0000000000000")


def _pcg_bits64(f: _Part) -> str:
    product = f(f"mul i128 {f.read(0, 'i128')}, {_PCG_MULTIPLIER}")
    f.write(0, state := f(f"add i128 {product}, {f.read(_PCG_INCREMENT, 'i128')}"), "i128")
    high, low = (f(f"trunc i128 {x} to i64") for x in (f(f"lshr i128 {state}, 64"), state))
    mixed, turn = f(f"xor i64 {high}, {low}"), f(f"lshr i64 {high}, 58")
    return f(f"call i64 @llvm.fshr.i64(i64 {mixed}, i64 {mixed}, i64 {turn})")


def _pcg_bits32(f: _Part) -> str:
    """The high half of a word is kept for the next call."""
    has_spare = f.read(_PCG_HAS_SPARE)
    f.write(_PCG_HAS_SPARE, f(f"xor i64 {has_spare}, 1"))
    f.leave_unless(f.compare("eq", has_spare, 0), f"i32 {f.read(_PCG_SPARE, 'i32')}")
    f.write(_PCG_SPARE, f(f"lshr i64 {(word := f.next('bits64'))}, 32"))
    return f(f"trunc i64 {word} to i32")


def _pcg_uniform(f: _Part) -> str:
    return f.as_fraction(f(f"lshr i64 {f.next('bits64')}, 11"))


def _twist(f: _Part) -> None:
    """In three runs, within each of which the words that are read lie at fixed distances."""
    edge = _MT_WORDS - _MT_SHIFT
    runs = (0, edge, 1, _MT_SHIFT), (edge, _MT_WORDS - 1, 1, -edge)
    for start, stop, beside, across in (*runs, (_MT_WORDS - 1, _MT_WORDS, 1 - _MT_WORDS, -edge)):
        with f.count(stop, 1, start) as i:
            upper = f(f"and i64 {f.read(i)}, {2**31}")
            y = f(f"or i64 {upper}, {f(f'and i64 {f.read(f.add(i, beside))}, {2**31 - 1}')}")
            twist = f.multiply(f(f"and i64 {y}, 1"), _MT_TWIST)
            shifted = f(f"xor i64 {f(f'lshr i64 {y}, 1')}, {twist}")
            f.write(i, f(f"xor i64 {f.read(f.add(i, across))}, {shifted}"))


def _mt_bits32(f: _Part) -> str:
    with f.when(f.compare("uge", f.read(_MT_WORDS), _MT_WORDS), is_rare=True):
        _twist(f)
        f.write(_MT_WORDS, 0)
    y = f.read(position := f.read(_MT_WORDS), "i32")
    f.write(_MT_WORDS, f.add(position, 1))
    tempering = ("lshr", 11, -1), ("shl", 7, 0x9D2C5680), ("shl", 15, 0xEFC60000), ("lshr", 18, -1)
    for shift, distance, mask in tempering:
        masked = f(f"and i32 {f(f'{shift} i32 {y}, {distance}')}, {mask}")
        y = f(f"xor i32 {y}, {masked}")
    return y


def _two_halves(f: _Part, high_bits: int, low_bits: int) -> str:
    high, low = (
        f(f"lshr i64 {f(f'zext i32 {bits} to i64')}, {32 - kept}")
        for bits, kept in ((f.next("bits32"), high_bits), (f.next("bits32"), low_bits))
    )
    return f(f"or i64 {f(f'shl i64 {high}, {low_bits}')}, {low}")


_BODIES: dict[str, tuple[Callable[[_Part], str], ...]] = {
    "PCG64": (_pcg_bits64, _pcg_bits32, _pcg_uniform),
    "MT19937": (
        lambda f: _two_halves(f, 32, 32),
        _mt_bits32,
        lambda f: f.as_fraction(_two_halves(f, 27, 26)),
    ),
}
STREAMS = frozenset(_BODIES)


def _polar_normal(f: _Part, words: int) -> str:
    """``RandomState``'s, which makes two at a time. The last words of the state hold the spare."""
    has_spare, spare = words - 3, words - 1
    had, kept = f.read(has_spare), f.read(spare, "double")
    f.write(has_spare, f(f"xor i64 {had}, 1"))
    f.write(spare, 0)
    f.leave_unless(f.compare("eq", had, 0), f"double {kept}")
    with f.repeat() as again:
        x, y = (
            f(f"fsub double {f(f'fmul double {u}, 2.0')}, 1.0")
            for u in (f.next("uniform"), f.next("uniform"))
        )
        r2 = f(f"fadd double {f(f'fmul double {x}, {x}')}, {f(f'fmul double {y}, {y}')}")
        outside, at_centre = f(f"fcmp oge double {r2}, 1.0"), f(f"fcmp oeq double {r2}, 0.0")
        f.set(again, f(f"or i1 {outside}, {at_centre}"))
    scaled = f(f"fmul double {f(f'call double @log(double {r2})')}, -2.0")
    factor = f(f"call double @llvm.sqrt.f64(double {f(f'fdiv double {scaled}, {r2}')})")
    f.write(spare, f(f"fmul double {factor}, {x}"), "double")
    return f(f"fmul double {factor}, {y}")


def definitions(stream: str, words: int) -> dict[str, str]:
    """The text of each function of a stream whose state has so many words, by its name."""
    found = {}
    for (function, kind), body in zip(KINDS.items(), _BODIES[stream], strict=True):
        f = _Part(stream, function, kind)
        found[name_in(stream, function)] = f.text(f"ret {kind} {body(f)}")
    f = _Part(stream, normal := f"normal{words}", "double")
    return found | {name_in(stream, normal): f.text(f"ret double {_polar_normal(f, words)}")}
