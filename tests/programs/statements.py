"""Writes a NumPy program line by line, running each line so that the next one is valid.

It avoids what the contract refuses: writes to read-only or unmapped arrays, traced values in plain
ndarrays, counting a batched mask, and the overlapping copies that NumPy leaves to loop order.
"""

import numpy as onp
from programs import expressions
from programs.arguments import NAMES
from programs.expressions import advanced_key, basic_key, constant, cut_to, rearrangement, storage
from programs.loops import IN_PYTHON, Nest

LARGEST_VALUE = 30  # beyond it, differences would lose the digits that the comparison needs
LARGEST_SIZE = 2500


class Writer:
    def __init__(self, choose, args, may_count_masks, deepest):
        """``deepest`` is how many bodies may lie within a loop's. With None it writes no loops."""
        self.has_loops, self.deepest = deepest is not None, deepest
        self.choose, self.may_count_masks = choose, may_count_masks
        self.values = dict(zip(NAMES, args, strict=True))
        self.names = ["x", "y"]
        self.lines = []
        self.largest_size = max(LARGEST_SIZE, 3 * args[0].size)

    def program(self):
        makers = [self.view] * 5 + [self.compute] * 3 + [self.buffer, self.gather, self.join]
        makers += [
            self.reduce,
            self.multiply,
            self.correlate,
            self.normalise,
            self.look_up,
            self.use_then_change_constant,
        ]
        writers = [self.assign] * 3 + [self.augment] * 2 + [self.scatter] * 2
        writers += [self.write_out, self.add_at, self.write_under_mask, self.update_scalar]
        for turn in range(self.choose.between(2, 4 if self.has_loops else 10)):
            lines, names = len(self.lines), len(self.names)
            if self.has_loops and turn == 1:
                self.nest()
            else:
                self.choose.one_of(writers if self.choose.one_in(2) else makers)()
            if not all(self._is_tame(self.values[name]) for name in self.names):
                del self.lines[lines:], self.names[names:]
                break
        returned = [name for name in self.names[:1:-1] if not self.choose.one_in(4)] or ["x"]
        body = [*self.lines, f"return {', '.join(returned)},"]
        return "\n    ".join([f"def f({', '.join(NAMES)}):", *body])

    def _is_tame(self, value):
        return (
            value.size <= self.largest_size
            and value.ndim < 6
            and (abs(value) < LARGEST_VALUE).all()
        )

    def evaluate(self, source):
        return eval(source, {"np": onp, "numpy": onp}, self.values)

    def emit(self, line):
        exec(line, {"np": onp, "numpy": onp}, self.values)
        self.lines.append(line)

    def define(self, source):
        name = f"v{len(self.names) - 2}"
        self.emit(f"{name} = {source}")
        self.names.append(name)

    def array(self, suits=lambda array: True):
        """The name of an array, the newest being likeliest. None if there is no such array."""
        found = [n for n in self.names[::-1] if isinstance(self.values[n], onp.ndarray)]
        found = [name for name in found if suits(self.values[name])]
        return self.choose.one_of(found[:1] + found) if found else None

    def solid_array(self):
        return self.array(lambda array: array.ndim and array.size)

    def target(self, solid=False):
        """Source for an array that may be written to."""
        name = self.array(lambda a: a.flags.writeable and (not solid or (a.ndim and a.size)))
        if name is None:
            self.define("x.copy()")
            return self.names[-1]
        if self.choose.one_in(4):
            source = rearrangement(self.choose, name, self.values[name])
            view = self.evaluate(source)
            if isinstance(view, onp.ndarray) and view.flags.writeable and view.ndim and view.size:
                return source
        return name

    def scalar(self):
        scalars = [name for name in self.names if not self.values[name].ndim]
        if scalars and self.choose.one_in(2):
            return self.choose.one_of(scalars)
        name = self.solid_array()
        element = ", ".join(str(self.choose.between(-n, n - 1)) for n in self.values[name].shape)
        return self.choose.one_of([f"{name}[{element}]", f"{name}.mean()", "0.5"])

    def operand(self, shape, exact=False):
        """Source for a value that has this shape, or else broadcasts to it."""
        choose = self.choose
        if not exact and choose.one_in(4):
            shape = tuple(1 if choose.one_in(3) else n for n in shape[choose.between(0, 2) :])
        if not shape:
            return self.scalar()
        name = self.solid_array()
        source = None if choose.one_in(8) else cut_to(choose, name, self.values[name], shape)
        if source is None:
            return choose.one_of(
                [f"({constant(choose, shape)} * {self.scalar()})"] * 2 + [constant(choose, shape)]
            )
        return choose.one_of([source, source, f"np.sin({source})", f"({source} * {self.scalar()})"])

    def nest(self):
        if not (target := self.array(lambda a: a.flags.writeable and a.ndim and a.size)):
            self.define("x.copy()")
            target = self.names[-1]
        source = self.solid_array()
        nest = Nest(
            self.choose,
            target,
            source,
            [len(self.values[x]) for x in (target, source)],
            self.deepest,
        )
        *definitions, call = nest.control([])
        name = f"v{len(self.names) - 2}"
        lines = [*definitions, f"c = np.sin({source}.mean())", f"{name} = {call}"]
        exec("\n".join(lines), scope := {"np": onp, "numpy": onp, "ft": IN_PYTHON, **self.values})
        self.values[name] = scope[name]
        self.lines += lines
        self.names.append(name)

    def view(self):
        name = self.array()
        self.define(rearrangement(self.choose, name, self.values[name]))

    def gather(self):
        name = self.solid_array()
        self.define(f"{name}[{advanced_key(self.choose, self.values[name].shape)}]")

    def compute(self):
        a = self.array()
        b = self.operand(self.values[a].shape)
        forms = ["{a} * {b}", "{a} + {b}", "{b} - {a}", "np.sin({a})", "np.tanh({a}) * {b}"]
        forms += ["{a} ** 2", "{b} / (2 + {a} * {a})", "np.where({a} > 0.137, {a}, {b})", "+{a}"]
        forms += ["np.exp(-{a} * {a}) + np.cos({b})", "np.log(1.5 + np.tanh({a})) * {b}"]
        forms += ["np.log1p({a} * {a}) - np.expm1(np.sin({b}))", "(1 + {a} * {a}) ** -1.5"]
        self.define(self.choose.one_of(forms).format(a=a, b=b))

    def buffer(self):
        choose, name = self.choose, self.array()
        shape = choose.one_of([self.values[name].shape, choose.shape(choose.between(0, 3), 4)])
        forms = [f"np.zeros({shape}, x.dtype, order={order!r})" for order in "CF"]
        forms += [f"np.zeros_like({name})", f"np.array({self.scalar()}, x.dtype)"]
        self.define(choose.one_of([*forms, f"np.full({shape}, {self.scalar()}, x.dtype)"]))

    def join(self):
        name = self.solid_array()
        shape, how = self.values[name].shape, self.choose.one_of(["concatenate", "stack"])
        axis = self.choose.between(-1, len(shape) - 1)
        self.define(f"np.{how}([{name}, {self.operand(shape, exact=True)}], {axis})")

    def reduce(self):
        choose, name = self.choose, self.solid_array()
        array = self.values[name]
        axis = choose.one_of([*range(array.ndim), None])
        how = choose.one_of(["sum", "mean", "max", "cumsum", "prod"][: 4 + (array.size < 13)])
        keep = ", keepdims=True" if how != "cumsum" and choose.one_in(3) else ""
        self.define(f"{name}.{how}(axis={axis}{keep})")

    def multiply(self):
        name = self.solid_array()
        inner = self.values[name].shape[-1]
        shape = self.choose.one_of([(inner,), (inner, 2), (inner, min(inner, 16))])
        self.define(f"{name} @ {self.operand(shape, exact=True)} / {inner}")

    def correlate(self):
        if name := self.array(lambda a: a.ndim > 1 and a.size and a.shape[-1] < 400):
            self.define(f"np.swapaxes({name}, -1, -2) @ np.sin({name}) / {name}.shape[-2]")

    def normalise(self):
        """A value with several uses, on both sides of a reduction."""
        name = self.solid_array()
        axis = self.choose.between(0, self.values[name].ndim - 1)
        self.define(f"np.exp(np.sin({name}))")
        name = self.names[-1]
        self.define(f"{name} / {name}.mean({axis}, keepdims=True) - {name}.mean(-1, keepdims=True)")

    def look_up(self):
        name = self.solid_array()
        ranks = self.choose.one_of(
            [
                f"np.searchsorted(numpy.linspace(-1.03, 0.97, 9), {name})",
                f"np.argmax({name} > 0.137, {self.choose.between(-1, 0)}) % 9",
            ]
        )
        self.define(f"np.take(np.cos(numpy.arange(10.0)) * {self.scalar()}, {ranks})")

    def use_then_change_constant(self):
        name = self.solid_array()
        self.emit(f"plain = {expressions.constant(self.choose, self.values[name].shape)}")
        self.define(f"{name} * plain")
        self.emit("plain[...] = 7")

    def _place(self, make_key):
        target = self.target(solid=make_key is advanced_key)
        return target, make_key(self.choose, self.evaluate(target).shape)

    def assign(self):
        target, key = self._place(basic_key)
        into = self.evaluate(f"{target}[{key}]")
        source = self.operand(into.shape)
        value = self.evaluate(source)
        if into.ndim == 1 and onp.ndim(value) == 1 and storage(into) is storage(value):
            steps = into.strides[0], value.strides[0]
            source += ".copy()" if steps[0] != steps[1] and steps[0] * steps[1] >= 0 else ""
        self.emit(f"{target}[{key}] = {source}")

    def _operator(self):
        return self.choose.one_of(["+=", "*=", "-="])

    def augment(self):
        place = "{}[{}]".format(*self._place(basic_key))
        if self.choose.one_in(3):
            place = self.array(lambda array: array.flags.writeable) or place
        self.emit(f"{place} {self._operator()} {self.operand(self.evaluate(place).shape)}")

    def scatter(self):
        target, key = self._place(advanced_key)
        source = self.operand(self.evaluate(f"{target}[{key}]").shape)
        value, is_mask = self.evaluate(source), key.endswith("!= 1")
        if is_mask and onp.ndim(value) == 1 and storage(value) is storage(self.evaluate(target)):
            source += ".copy()"
        if "k" in key:  # NumPy writes repeats backwards if indices and values both run backwards
            source = f"+{source}"
        self.emit(f"{target}[{key}] {self.choose.one_of(['=', '=', '+=', '*='])} {source}")

    def add_at(self):
        target, key = self._place(advanced_key)
        source = self.operand(self.evaluate(f"{target}[{key}]").shape)
        ufunc = self.choose.one_of(["add", "add", "subtract"])
        self.emit(f"np.{ufunc}.at({target}, numpy.s_[{key}], {source})")

    def write_out(self):
        target = self.target(solid=True)
        shape = self.evaluate(target).shape
        a, b = self.operand(shape, exact=True), self.operand(shape)
        forms = [f"np.multiply({a}, {b}", f"np.add({a}, {b}", f"np.sin({a}", f"np.cumsum({a}, 0"]
        forms.append(f"np.subtract({a}, {b}, where={self.operand(shape, exact=True)} > 0.137")
        self.emit(f"{self.choose.one_of(forms)}, out={target})")

    def write_under_mask(self):
        target = self.target(solid=True)
        shape = self.evaluate(target).shape
        covered = self.choose.between(1, len(shape))
        place = f"{target}[{self.operand(shape[:covered], exact=True)} > 0.137]"
        if self.may_count_masks and self.choose.one_in(2):
            if self.choose.one_in(2):
                self.define(f"np.sin({place}).sum(axis=0)")
            else:
                self.emit(f"{place} {self._operator()} {self.scalar()}")
        else:
            self.emit(f"{place} = 1 * {self.operand(shape[covered:])}")

    def update_scalar(self):
        """``+=`` rebinds a scalar, but writes through a 0-d array."""
        name = self.target(solid=True)
        element = ", ".join(str(self.choose.between(0, n - 1)) for n in self.evaluate(name).shape)
        self.define(f"{name}[{element}{self.choose.one_of(['', ', ...'])}]")
        self.emit(f"{self.names[-1]} {self._operator()} {self.scalar()}")
