"""Writes Python functions full of loops, jumps, aliases, objects, lists and errors.

Each is ``f(x, n, box)``: of six floats, a small integer, and an object that outlives the call.
Values stay bounded, and branches are on quantities that rounding is unlikely to tip.
"""

import random

PRELUDE = """
import itertools, math
import numpy as np

class Box:
    def __init__(self):
        self.level, self.count, self.table = 0.25, 0, {"gain": 0.5}
        self.store, self.history = np.linspace(0.1, 0.9, 6), []

    def step(self, push):
        self.count += 1
        if push > 0.31:
            self.level = 0.5 * self.level + math.sin(push)
            return self.level
        return -push

def clipped(v, most):
    if v > most:
        return most
    while v < -most:
        v += most
    return v

WAVE = np.sin(0.37 * np.arange(97))
LISTED = WAVE.tolist()
"""
FLOATS, ARRAYS, INTEGERS = ("s", "t", "u"), ("a", "b"), ("p", "q")
FIELDS = ("box.level", 'box.table["gain"]', "own.level")


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines, self.depth = [], 1
        self.indices = []  # the integer variables of the loops that are open
        self.steps = 1  # the most that the present line can run
        self.names = 0

    def pick(self, *options):
        return self.random.choice(options)

    def one_in(self, odds):
        return self.random.randrange(odds) == 0

    def new_name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def emit(self, *lines):
        self.lines += ["    " * self.depth + line for line in lines]

    def threshold(self):
        return f"{self.random.uniform(-0.6, 0.9):.5f}"

    # Expressions

    def integer(self):
        i = self.pick(*self.indices, *self.indices, *INTEGERS, "n")
        j = self.pick(*self.indices, *INTEGERS, "n", "2")
        return self.pick(i, i, f"({i} + {j})", f"({i} * 3 + 1)", f"({i} // 2)", f"abs({i} - {j})")

    def index(self):
        if self.one_in(60):
            return self.integer()  # which may be out of bounds
        by_value = f"int(abs({self.pick(*FLOATS)}) * 3.7 + 0.123) % 6"
        usual = f"{self.integer()} % 6"
        return self.pick(usual, usual, f"-({usual}) - 1", str(self.random.randrange(6)), by_value)

    def window(self):
        i = f"{self.integer()} % 7"
        return self.pick(f":{i}", f"{i}:", f"{i}:{i} + 2", f"{i}::-1", f"1:{i}:2")

    def atom(self):
        array = self.pick(*ARRAYS, "x", "box.store")
        return self.pick(
            *FLOATS,
            self.pick(*FIELDS),
            f"{array}[{self.index()}]",
            f"{array}[{self.index()}]",
            f"grid[{self.index()}, {self.index()}]",
            f"{self.pick('WAVE', 'LISTED')}[{self.integer()} % 97]",
            f"0.01 * {self.integer()}",
            self.threshold(),
        )

    def number(self, depth=2):
        if not depth or self.one_in(4):
            return self.atom()
        a, b, window = self.number(depth - 1), self.number(depth - 1), self.window()
        k, array = self.new_name("k"), self.pick(*ARRAYS, "x")
        forms = [
            f"({a} + {b})",
            f"({a} * {b})",
            f"(0.5 * {a} - {b})",
            f"np.cos({a})",
            f"{a} / (1.5 + math.sin({b}))",
            f"np.sum({array}[{window}] * x[{window}])",
            f"np.dot(grid[{self.index()}, {window}], {array}[{window}])",
        ]
        rarer = [
            f"({a} if {self.test(0)} else {b})",
            f"max({a}, {self.threshold()})",
            f"clipped({a}, 0.77313)",
            f"sum({array}[{k} % 6] * 0.1 for {k} in range({self.integer()} % 12))",
            f"max(x[{k}] * {k} for {k} in range(1, 2 + {self.integer()} % 5))",
            f"{array}.mean()",
        ]
        return self.pick(*(rarer if self.one_in(3) else forms))

    def bounded(self):
        return f"{self.pick('np.sin', 'math.sin', 'np.tanh')}({self.number()})"

    def test(self, depth=1):
        if depth and self.one_in(3):
            a, b = self.test(0), self.test(0)
            return self.pick(f"({a} and {b})", f"({a} or {b})", f"(not {a})")
        k = self.new_name("k")
        rare = f"{self.pick('any', 'all')}(a[{k}] > {self.threshold()} for {k} in range(6))"
        return self.pick(
            f"{self.atom()} > {self.threshold()}",
            f"{self.atom()} > {self.threshold()}",
            f"{self.integer()} % 3 == 1",
            f"-0.31 < {self.atom()} < {self.threshold()}",
            rare if self.one_in(3) else f"{self.integer()} > 4",
        )

    # Statements

    def assignment(self):
        scalar, array = self.pick(*FLOATS), self.pick(*ARRAYS, "box.store")
        window, p = self.window(), self.pick(*INTEGERS)
        usual = [
            f"{scalar} = {self.bounded()}",
            f"{scalar} += 0.1 * {self.bounded()}",
            f"total += 0.1 * {self.bounded()}",
            f"{array}[{self.index()}] = {self.bounded()}",
            f"{array}[{self.index()}] += 0.1 * {self.bounded()}",
            f"grid[{self.index()}, {self.index()}] = {self.bounded()}",
            f"{array}[{window}] = np.sin({self.pick(*ARRAYS)}[{window}] + {self.atom()})",
            f"{array}[{window}] *= 0.9 * {self.bounded()}",
            f"grid[{self.index()}, {window}] -= 0.1 * np.cos(x[{window}])",
            f"{self.pick(*FIELDS)} = {self.bounded()}",
            f"{p} = ({p} + {self.integer()}) % 11",
        ]
        rarer = [
            "a, b = b, a",
            "s, t = t, s",
            f"a = np.cos(b * {self.atom()})",
            "b = a.copy()",
            self.pick("b = a", "b = a[::-1]", f"a = grid[{self.index()}]"),
            f"total += {self.pick('box', 'own')}.step({self.bounded()})",
            f"found.append({self.bounded()})",
            "total += 0.1 * found[-1] if found else 0.0",
            f"box.history.append({self.bounded()})",
            f"best = {self.bounded()}",
            f"total += 0.0 if best is None else best * {self.atom()}",
            f"late = {self.bounded()}",
            f"{scalar} = {self.pick('0', '1', '0.5')}",
            f"total += 0.1 * rng.{self.pick('normal()', 'random()', 'integers(5)')} * {scalar}",
            f"a = np.array([math.sin(v + {scalar}) for v in b])",
        ]
        self.emit(self.pick(*(rarer if self.one_in(3) else usual)))

    def block(self, head, first=(), last=None):
        self.emit(head)
        self.depth += 1
        self.emit(*first)
        for _ in range(self.pick(1, 2, 2, 3) if self.depth < 3 else self.pick(1, 1, 2)):
            self.statement()
        if last:
            self.emit(last)
        self.depth -= 1

    def branch(self):
        self.block(f"if {self.test()}:")
        if self.one_in(4):
            self.block(f"elif {self.test()}:")
        if self.one_in(2):
            self.block("else:")

    def jump(self):
        ways = ["break", "continue"] * 4 * bool(self.indices) + ["return total + s * t"]
        if self.one_in(8):
            rare = f"{self.atom()} > 0.93 and {self.integer()} % 5 == 4"
            self.emit(self.pick(f"assert not ({rare})", f"if {rare}: raise KeyError('rare')"))
        elif self.indices or self.one_in(3):
            self.emit(f"if {self.test()}:", f"    {self.pick(*ways)}")
        else:
            self.assignment()

    def loop(self):
        i, v, count = self.new_name("i"), self.new_name("v"), self.pick(0, 2, 10, 12, 64, 65)
        count = count if self.steps * count < 300 else 2
        use = [f"total += 0.01 * {v}"]
        head, first, most = self.pick(
            (f"for {i} in range({count}):", (), count),
            (f"for {i} in range({count}):", (), count),
            (f"for {i} in range(n):", (), 12),
            (f"for {i} in range({self.integer()} % 5, {self.integer()} % 12):", (), 12),
            (f"for {i} in range({count}, 0, -2):", (), count),
            (f"for {i} in reversed(range({self.integer()} % 9)):", (), 9),
            (f"for {i}, {v} in enumerate({self.pick('WAVE', 'LISTED')}[:{count}]):", use, count),
            (f"for {i}, {v} in zip(range(n), {self.pick('x', 'a')}):", use, 6),
            (f"for {i}, {v} in itertools.product(range(4), range({count // 4})):", use, count),
            (f"for {i}, {v} in np.ndindex(3, {count // 3}):", use, count),
            (f"while {i} < {count} and {self.test(0)}:", [f"{i} += 1"], count),
            ("while True:", [f"{i} += 1", f"if {i} > {self.pick(count, 'n')}: break"], count + 12),
        )
        if head.startswith("while"):
            self.emit(f"{i} = 0")
        outer, self.steps = self.steps, self.steps * max(most, 1)
        self.indices.append(i)
        self.block(head, first)
        self.indices.pop()
        self.steps = outer
        if self.one_in(6):
            self.block("else:")

    def guarded(self):
        self.block("try:", last=f"total += {self.pick('x', 'a')}[{self.integer()}]")
        self.block("except (IndexError, KeyError):")

    def statement(self):
        kinds = [self.assignment] * 9
        if self.depth < 4:
            kinds += [self.branch] * 3 + [self.jump] * 2 + [self.loop] * 2 * (self.steps < 30)
            kinds += [self.guarded] * self.one_in(8)
        self.pick(*kinds)()

    def function(self):
        self.emit(
            "a, b, grid = np.sin(x), 0.5 * x, np.outer(x, x)",
            f"s, t, u = x[0], {self.pick('0', '0.5', 'x[1]')}, x[2] * x[3]",
            f"total = {self.pick('0', '0.0')}",
            "p, q, best, found, own, rng = 0, n, None, [], Box(), np.random.default_rng(1)",
        )
        for write in self.pick(*[[self.loop]] * 2, [self.loop] * 2, [self.statement, self.loop]):
            write()
        ends = ["total + s + t * u + a @ x + b[1] + np.sum(grid * grid) + own.level + 0.1 * p"]
        ends += [self.pick("np.sum(np.array(found))", "sum(found)", "0.01 * len(found)")]
        ends += ["(0.0 if best is None else best)"] + ["late"] * self.one_in(12)
        self.emit(f"return {' + '.join(ends)}")
        return "\n".join(["def f(x, n, box):", *self.lines, ""])
