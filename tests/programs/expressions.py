"""Source for subscripts, views and operands, chosen to suit the arrays that exist so far."""

import math

import numpy as onp


def key_source(items):
    return ", ".join(items) or "..."


def slice_of_length(choose, count, length):
    """A slice, with a step of either sign, that takes ``count`` of ``length`` elements."""
    steps = [s for s in (1, -1, 2, -2, 3) if (count - 1) * abs(s) < length]
    step = choose.one_of(steps)
    reach = max(count - 1, 0) * abs(step)
    start = choose.between(0, length - 1 - reach) + (reach if step < 0 else 0)
    stop = start + count * step
    ends = f"{start or '' if step > 0 else start}:{stop if 0 <= stop < length else ''}"
    return ends if step == 1 else f"{ends}:{step}"


def _basic_item(choose, length):
    kind = choose.one_of(["all", "slice", "slice", "slice", "integer", "traced", "reversed"])
    if kind == "all" or not length:
        return ":"
    if kind == "reversed":
        return "::-1"
    if kind == "slice":
        count = 0 if choose.one_in(25) else length - choose.between(0, length - 1)
        return slice_of_length(choose, count, length)
    if kind == "traced" and length > 1:
        return choose.one_of(["i", "i", "k[1]"])
    return str(choose.between(-length, length - 1))


def _decorated(choose, items):
    """A key with some items left to an ellipsis, and perhaps a new axis."""
    if choose.one_in(3):
        start = choose.between(0, len(items))
        stop = start
        while stop < len(items) and items[stop] == ":":
            stop += 1
        items[start:stop] = ["..."]
    elif items and choose.one_in(3):
        items.pop()
    if len(items) < 4 and choose.one_in(6):
        items.insert(choose.between(0, len(items)), "None")
    return key_source(items)


def basic_key(choose, shape):
    return _decorated(choose, [_basic_item(choose, n) for n in shape])


def _integers(choose, length):
    """Indices of a shape that broadcasts against any other that this gives."""
    if length > 1 and choose.one_in(2):
        return choose.one_of(["k", "k[::-1]", "k[:2, None]", "k[0, ...]"])
    if length > 40:
        return f"(numpy.arange(150).reshape(50, 1, 3) * {choose.between(1, 9)} % {length} - 3)"
    picks = [choose.between(-length, length - 1) for _ in range(3)]
    return choose.one_of([f"{picks}", f"numpy.array({picks})", f"[[{picks[0]}], [{picks[1]}]]"])


def advanced_key(choose, shape):
    """A key with integer arrays or a constant mask, for an array with elements and axes."""
    items = [_basic_item(choose, n) for n in shape]
    axis = choose.between(0, len(shape) - 1)
    if choose.one_in(4):
        covered = shape[axis : axis + choose.between(1, 2)]
        mask = f"numpy.arange({math.prod(covered)}).reshape({covered}) % 3 != 1"
        items[axis : axis + len(covered)] = [mask]
        return key_source(items)
    for other in {axis, choose.between(0, len(shape) - 1)}:
        items[other] = _integers(choose, shape[other])
    return _decorated(choose, items)


def _factors(choose, size):
    shape = []
    for _ in range(choose.between(0, 2)):
        shape.append(choose.one_of([n for n in range(size, 0, -1) if size % n == 0] or [1]))
        size //= shape[-1]
    return (*shape, size)


def rearrangement(choose, name, array):
    """A view of an array, or what is a view or a copy according to its layout."""
    axis = choose.between(0, max(array.ndim - 1, 0))
    options = {
        "slice": lambda: f"{name}[{basic_key(choose, array.shape)}]",
        "T": lambda: f"{name}.T",
        "transpose": lambda: f"{name}.transpose({choose.permutation(array.ndim)})",
        "reshape": lambda: (
            f"{name}.reshape({_factors(choose, array.size)}, order={choose.one_of('CCF')!r})"
        ),
        "flat": lambda: choose.one_of(
            [f"{name}.ravel()", f"{name}.reshape(-1)", f"{name}.ravel('F')", f"{name}.flatten()"]
        ),
        "copy": lambda: choose.one_of(
            [f"{name}.copy({order!r})" for order in "CFKA"]
            + [f"np.{how}({name})" for how in ("ascontiguousarray", "asfortranarray", "asarray")]
        ),
        "squeeze": lambda: f"np.squeeze({name})",
    }
    if 0 < array.ndim < 3 and array.size < 600:
        options["broadcast"] = lambda: f"np.broadcast_to({name}, {(2, *array.shape)})"
    if array.ndim:
        options["flip"] = lambda: f"np.flip({name}, {choose.one_of([axis, None])})"
        options["split"] = lambda: f"np.array_split({name}, 2, {axis})[{choose.between(0, 1)}]"
    if array.ndim > 1:
        options["diagonal"] = lambda: f"{name}.diagonal({choose.one_of([0, 1, -1])}, -1, 0)"
        options["moveaxis"] = lambda: f"np.moveaxis({name}, {axis}, -1)"
    return options[choose.one_of(["slice"] * 4 + ["reshape", "flat", *options])]()


def constant(choose, shape):
    source = f"numpy.linspace(-1, 0.9, {math.prod(shape)})"
    if len(shape) > 1 and choose.one_in(2):
        return f"{source}.reshape({shape[::-1]}).T"
    return f"{source}.reshape({shape})"


def cut_to(choose, name, array, shape):
    """Part of an array, with exactly this shape, or None if it is too small."""
    if not array.size:
        return None
    if array.ndim >= len(shape):
        for source, lengths in ((name, array.shape), (f"{name}.T", array.shape[::-1])):
            extra = array.ndim - len(shape)
            pairs = list(zip(shape, lengths[extra:], strict=True))
            if all(count <= length for count, length in pairs):
                items = [choose.one_of(["0", "i"]) if n > 1 else "0" for n in lengths[:extra]]
                items += [slice_of_length(choose, count, length) for count, length in pairs]
                return f"{source}[{key_source(items)}]"
    if array.size >= (size := math.prod(shape)):
        return f"{name}.ravel()[{slice_of_length(choose, size, array.size)}].reshape({shape})"
    return None


def storage(array):
    while isinstance(array.base, onp.ndarray):
        array = array.base
    return array
