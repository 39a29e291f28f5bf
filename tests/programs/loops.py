"""Source for nested loops and branches, whose bodies write through moving slices."""

import types


def _fori_loop(lower, upper, body, carry):
    for index in range(lower, upper):
        carry = body(index, carry)
    return carry


def _while_loop(test, body, carry):
    while test(carry):
        carry = body(carry)
    return carry


def _scan(body, carry, items):
    for item in items:
        carry, _ = body(carry, item)
    return carry, None


# What the control-flow functions mean, for the oracle.
IN_PYTHON = types.SimpleNamespace(
    fori_loop=_fori_loop,
    while_loop=_while_loop,
    scan=_scan,
    cond=lambda holds, if_true, if_false, carry: (if_true if holds else if_false)(carry),
)


class Nest:
    """Every body takes and gives a float ``c``. It reads ``source``, and writes to ``target``."""

    def __init__(self, choose, target, source, lengths, deepest):
        self.deepest = deepest
        self.choose, self.target, self.source = choose, target, source
        self.length, self.count = min(*lengths, 4), 0

    def index(self, indices):
        j = self.choose.one_of(indices[::-1])
        return self.choose.one_of([j, j, f"{self.length - 1} - {j}", f"({j} + i) % {self.length}"])

    def window(self, indices):
        j, n = self.index(indices), self.length
        forms = [f":{j}", f"{j}:{n}", f"{j}:{j} + 2", f"{j}::-1", f"{j}:{indices[0]}", f"1:{j}:2"]
        return self.choose.one_of(forms)

    def statement(self, indices, depth):
        choose, a, b = self.choose, self.target, self.source
        if depth < self.deepest and choose.one_in(2):
            *lines, call = self.control(indices, depth + 1)
            return [*lines, f"c = {call}"]
        j, window = self.index(indices), self.window(indices)
        return [
            choose.one_of(
                [
                    f"c = np.sin(c + {a}[{j}].mean())",
                    f"{a}[{j}] = np.sin({a}[{self.index(indices)}] * c)",
                    f"{a}[{j}] += 0.3 * c * {b}[{self.index(indices)}].mean()",
                    f"c = np.cos(c + np.sum({a}[{window}] ** 2) / {a}.size)",
                    f"{a}[{window}] *= np.cos(c)",
                    f"{a}[{window}] = np.sin({a}[{window}] + c)",
                    f"{a}[{window}] -= 0.2 * np.sum({b}[{self.window(indices)}]) / {b}.size",
                ]
            )
        ]

    def function(self, parameters, indices, depth, first=(), result="c"):
        self.count += 1
        name, count = f"body{self.count}", self.choose.between(1, 2)
        body = [line for _ in range(count) for line in self.statement(indices, depth)]
        lines = [f"    {line}" for line in (*first, *body, f"return {result}")]
        return name, [f"def {name}({parameters}):", *lines]

    def control(self, indices, depth=0):
        """Some definitions, and then a call that starts from ``c``."""
        choose, n, j = self.choose, self.length, f"j{depth}"
        kind = choose.one_of(
            ["fori_loop", "fori_loop", "while_loop", "scan", *["cond"] * 2 * depth]
        )
        if kind == "cond":
            (yes, one), (no, other) = (self.function("c", indices, depth) for _ in range(2))
            holds = choose.one_of(
                ["c > 0.137", f"{self.target}[{self.index(indices)}].sum() > 0.137"]
            )
            return [*one, *other, f"ft.cond({holds}, {yes}, {no}, c)"]
        if kind == "while_loop":
            name, lines = self.function("s", [*indices, j], depth, [f"{j}, c = s"], f"{j} + 1, c")
            test = f"lambda s: (s[0] < {n}) & (s[1] > -0.613)"
            return [*lines, f"ft.while_loop({test}, {name}, (0, c))[1]"]
        if kind == "scan":
            name, lines = self.function(f"c, {j}", [*indices, j], depth, result="c, None")
            return [*lines, f"ft.scan({name}, c, numpy.arange({n}))[0]"]
        name, lines = self.function(f"{j}, c", [*indices, j], depth)
        outer = [f"{start}, {end}" for x in indices for start, end in ((0, x), (x, n))]
        return [
            *lines,
            f"ft.fori_loop({choose.one_of([f'0, {n}', f'i % {n}, {n}', *outer])}, {name}, c)",
        ]
