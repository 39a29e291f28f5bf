"""``einsum``: a view where NumPy's is one, and otherwise a series of contractions of pairs."""

import functools
import math
import operator
import string
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from functrans._array.array import Array, layout_of, new_array, read, result, view
from functrans._array.layout import Layout, layout_of_ndarray, order_of_result
from functrans._array.operands import as_array, cast, stand_in, supported
from functrans._array.registry import implements
from functrans._array.ufuncs import deliver
from functrans._core.sizes import for_any_size, is_one, typical
from functrans._core.spec import DType, NDArray, Shape, Value
from functrans._ops import shapes
from functrans._ops.linalg import matmul
from functrans._ops.reductions import total
from functrans.numpy._casting import require_castable

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # as the sublist form numbers them
_UNNAMED = "".join(map(chr, range(0x100, 0x140)))  # labels for the axes under an ellipsis


class _Term(NamedTuple):
    """A value with a distinct label for each axis."""

    value: Value
    labels: str

    def shape_of(self, labels: str) -> Shape:
        """The lengths that go with these labels, which are 1 for those that it lacks."""
        sizes = dict(zip(self.labels, self.value.shape, strict=True))
        return tuple(sizes.get(label, 1) for label in labels)

    def grouped(self, *groups: str) -> Value:
        """The value with one axis for each group of labels."""
        axes = [self.labels.index(label) for label in _among("".join(groups), self.labels)]
        shape = tuple(math.prod(self.shape_of(group)) for group in groups)
        return shapes.reshape(shapes.transpose(self.value, axes), shape)

    def summed_to(self, kept: Collection[str]) -> "_Term":
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in kept)
        return _Term(total(self.value, axes=axes), _among(self.labels, kept)) if axes else self


def _among(labels: str, others: Collection[str]) -> str:
    return "".join(label for label in labels if label in others)


def _without(labels: str, others: Collection[str]) -> str:
    return "".join(label for label in labels if label not in others)


def _letter(subscript: Any) -> str:
    if subscript is Ellipsis:
        return "..."
    if not 0 <= (number := operator.index(subscript)) < len(_LETTERS):
        raise ValueError(f"subscript is not within the valid range [0, {len(_LETTERS)})")
    return _LETTERS[number]


def _separate(arguments: Sequence[Any]) -> tuple[str, list[Array]]:
    """The subscripts and the operands, from either form of a call."""
    if len(arguments) < 2:
        raise ValueError("einsum needs subscripts and at least one operand")
    if isinstance(first := arguments[0], str | bytes):
        text = first if isinstance(first, str) else first.decode()
        return text, [as_array(x) for x in arguments[1:]]
    text = ",".join("".join(map(_letter, sublist)) for sublist in arguments[1::2])
    if len(arguments) % 2:
        text += "->" + "".join(map(_letter, arguments[-1]))
    return text, [as_array(x) for x in arguments[:-1:2]]


def _expanded(subscripts: str, unnamed: int) -> str:
    """The labels, with so many in place of the ellipsis. Those line up from the right."""
    if invalid := _without(subscripts.replace("...", "", 1), _LETTERS):
        raise ValueError(f"invalid subscript {invalid[0]!r} in einsum: subscripts must be letters")
    return subscripts.replace("...", _UNNAMED[: max(unnamed, 0)][::-1])


@functools.lru_cache(maxsize=1024)
def _parse(subscripts: str, ranks: Shape, sums_ellipsis: bool) -> tuple[tuple[str, ...], str]:
    """A label for each axis of each operand, and of the result."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    if len(terms := left.split(",")) != len(ranks):
        raise ValueError(f"einsum has subscripts for {len(terms)} operands, but got {len(ranks)}")
    inputs = tuple(
        _expanded(term, rank - len(term) + len("..."))
        for term, rank in zip(terms, ranks, strict=True)
    )
    if tuple(map(len, inputs)) != ranks:
        raise ValueError(f"einsum subscripts {left!r} do not fit operands with {ranks} dimensions")
    if not arrow:
        right = "..." + "".join(letter for letter in _LETTERS if left.count(letter) == 1)
    unnamed = _among(_UNNAMED, "".join(inputs))
    if unnamed and "..." not in right and not sums_ellipsis:
        raise ValueError("einsum's output needs a '...' for the dimensions that are broadcast")
    output = _expanded(right, len(unnamed))
    if len(set(output)) < len(output) or _without(output, "".join(inputs)):
        raise ValueError(
            f"each of the output subscripts {right!r} must occur once, and in an input"
        )
    return inputs, output


def _check_lengths(inputs: Sequence[str], operands: Sequence[Array]) -> None:
    sizes: dict[str, int] = {}
    for labels, x in zip(inputs, operands, strict=True):
        for label, n in zip(labels, x.shape, strict=True):
            if n != x.shape[labels.index(label)]:
                raise ValueError(f"einsum: the axes {label!r} of shape {x.shape} differ in length")
            if is_one(sizes.get(label, 1)):
                sizes[label] = n
            elif not is_one(n) and n != sizes[label]:
                raise ValueError(
                    "operands could not be broadcast together in einsum, "
                    f"with shapes {[x.shape for x in operands]}"
                )


def _relabelled(x: Array, labels: str, wanted: str) -> Array:
    """A view with the wanted axes. A label that was repeated runs along the diagonal."""
    layout = layout_of(x)
    pairs = list(zip(labels, layout.strides, strict=True))
    shape = tuple(layout.shape[labels.index(label)] for label in wanted)
    strides = tuple(sum(stride for own, stride in pairs if own == label) for label in wanted)
    return view(x, layout._replace(shape=shape, strides=strides))


@for_any_size
def _term(x: Array, labels: str, dtype: DType) -> _Term:
    """An operand without its axes of length 1, so that nothing is left to broadcast."""
    distinct = "".join(dict.fromkeys(labels))
    value = cast(read(x if distinct == labels else _relabelled(x, labels, distinct)), dtype)
    long = {label: n for label, n in zip(distinct, value.shape, strict=True) if n != 1}
    return _Term(shapes.reshape(value, tuple(long.values())), "".join(long))


def _contract_pair(a: _Term, b: _Term, kept: str) -> _Term:
    a, b = a.summed_to(kept + b.labels), b.summed_to(kept + a.labels)
    shared = _among(a.labels, b.labels)
    stack, summed = _among(shared, kept), _without(shared, kept)
    rows, columns = _without(a.labels, shared), _without(b.labels, shared)
    if not summed or (stack and not rows + columns):  # matmul is slow on stacks of single numbers
        labels = a.labels + columns
        return _Term(a.grouped(*labels) * b.grouped(*labels), labels).summed_to(kept)
    leading = (stack,) if stack else ()
    product = matmul(a.grouped(*leading, rows, summed), b.grouped(*leading, summed, columns))
    shape = a.shape_of(stack + rows) + b.shape_of(columns)
    return _Term(shapes.reshape(product, shape), stack + rows + columns)


@functools.lru_cache(maxsize=1024)
def _cheapest_path(equation: str, *operand_shapes: Shape) -> Sequence[Shape]:
    import opt_einsum

    return tuple(opt_einsum.contract_path(equation, *operand_shapes, shapes=True)[0])


def _path(terms: Sequence[_Term], output: str, optimize: Any) -> Sequence[Shape]:
    """The positions of the terms to contract at each step. Each step's result goes last."""
    if isinstance(optimize, list | tuple) and optimize and optimize[0] == "einsum_path":
        return optimize[1:]
    if len(terms) < 3 or not all(term.value.size for term in terms):
        return [tuple(range(len(terms)))]
    inputs = ",".join(term.labels for term in terms)
    lengths = (tuple(map(typical, term.value.shape)) for term in terms)
    return _cheapest_path(f"{inputs}->{_among(output, inputs)}", *lengths)


def _contract(terms: list[_Term], output: str, optimize: Any) -> Value:
    for step in _path(terms, output, optimize):
        product, *factors = (terms.pop(position) for position in sorted(step, reverse=True))
        while factors:
            factor = factors.pop(0)
            needed = output + "".join(term.labels for term in terms + factors)
            product = _contract_pair(factor, product, needed)
        terms.append(product)
    (last,) = terms
    return last.summed_to(output).grouped(*output)


def _common_dtype(operands: Sequence[Array], out: Any, dtype: Any, casting: Any) -> DType:
    dtypes = [x.dtype for x in (*operands, out) if x is not None]
    common = supported(np.result_type(*dtypes) if dtype is None else dtype)
    for source in dtypes:
        require_castable(source, common, casting)
    return common


def _unoptimized(*operands: NDArray, subscripts: str, order: Any) -> Any:
    return np.einsum(subscripts, *operands, order=order)


@functools.lru_cache(maxsize=1024)
def _optimized_order(subscripts: str, optimize: Any, order: Any, *layouts: Layout) -> Shape | None:
    """Here the order depends on the lengths, so NumPy is asked at full size. None is a scalar."""
    operands = []
    for layout in layouts:
        memory = np.zeros(len(layout.span) + 1, np.float32)
        strides = [abs(stride) * memory.itemsize for stride in layout.strides]
        operands.append(as_strided(memory, layout.shape, strides))
    made = np.einsum(subscripts, *operands, optimize=optimize, order=order)
    return layout_of_ndarray(made).order if isinstance(made, np.ndarray) else None


def _new(
    value: Value, subscripts: str, operands: Sequence[Array], optimize: Any, order: Any
) -> Any:
    """The result, laid out as NumPy's is."""
    layouts = [layout_of(x)._replace(offset=0).at_present() for x in operands]
    if value.ndim == 1 or (optimize is False and not value.ndim):
        return result(value)
    if optimize is False:
        axes = order_of_result(_unoptimized, *layouts, subscripts=subscripts, order=order)
        return result(value, axes)
    if isinstance(optimize, list | tuple):
        optimize = tuple(tuple(step) if isinstance(step, list) else step for step in optimize)
    found = _optimized_order(subscripts, optimize, order, *layouts)
    return result(value) if found is None else new_array(value, found)


@implements(np.einsum)
def einsum(*operands: Any, out: Any = None, optimize: Any = False, **kwargs: Any) -> Any:
    subscripts, arrays = _separate(operands)
    if unknown := kwargs.keys() - {"dtype", "order", "casting"}:
        raise TypeError(f"einsum got unexpected keyword arguments: {sorted(unknown)}")
    if out is not None and not isinstance(out, np.ndarray):
        raise TypeError("keyword parameter out must be an array for einsum")
    inputs, output = _parse(subscripts, tuple(x.ndim for x in arrays), optimize is not False)
    _check_lengths(inputs, arrays)
    if len(arrays) == 1 and out is None and set(output) == set(inputs[0]):
        # As in NumPy, `dtype` and `order` have no effect on a view.
        if output:
            return _relabelled(arrays[0], inputs[0], output)
        return _new(read(arrays[0]), subscripts, arrays, optimize, "K")
    casting = kwargs.get("casting", "safe")
    dtype = _common_dtype(arrays, out, kwargs.get("dtype"), casting)
    terms = [_term(x, labels, dtype) for x, labels in zip(arrays, inputs, strict=True)]
    value = _contract(terms, output, optimize)
    if out is None:
        return _new(value, subscripts, arrays, optimize, kwargs.get("order", "K"))
    if out.ndim != value.ndim:
        raise ValueError(f"out has {out.ndim} dimensions, but einsum gives {value.ndim}")
    return deliver(result(value), out, casting)


@implements(np.einsum_path)
def einsum_path(*operands: Any, optimize: Any = "greedy", einsum_call: Any = False) -> Any:
    subscripts, arrays = _separate(operands)
    stand_ins = map(stand_in, arrays)
    found = np.einsum_path(subscripts, *stand_ins, optimize=optimize, einsum_call=einsum_call)
    return (arrays, found[1]) if einsum_call else found
