"""Random programs with views and writes mean the same once they are edited or written out."""

import numpy as onp
from hypothesis import HealthCheck, given, reject, settings
from numpy.testing import assert_allclose
from programs.cases import cases

import functrans as ft
import functrans.numpy as np

# Each gives its operand or a view of it where the op gave new memory, or the other way round.
EQUIVALENTS = {
    "copy": lambda x: x,
    "take": lambda x, *indices, key, axes=(): None if indices else x[(*key, ...)],
    "transpose": lambda x, axes: x.transpose(axes).copy(),
    "reshape": lambda x, shape: x.reshape(shape),
    "multiply": np.multiply,
}


def equivalent(node, *operands):
    return EQUIVALENTS[node.op](*operands, **node.params) if node.op in EQUIVALENTS else None


def effects(function, arguments):
    """The results, what is left in the arguments, and which results are views of which."""
    args = arguments.make()
    results = function(*args)
    return [*results, *args], [[onp.shares_memory(out, x) for x in args] for out in results]


@settings(max_examples=30, suppress_health_check=list(HealthCheck))
@given(cases())
def test_code_and_edits_agree_with_numpy(case):
    case = case._replace(layers=[]) if case.is_only_staged else reject()
    want, views = effects(case.numpys(None), case.first)
    graph, module = ft.make_fx(case.ours())(*case.first.make()), {}
    edited = graph.rewrite(equivalent).eliminate_common_subexpressions().fold_constants()
    exec(graph.code, module)
    assert effects(module["forward"], case.first)[1] == views
    for function in module["forward"], edited:
        for got, numpys in zip(effects(function, case.first)[0], want, strict=True):
            assert_allclose(got, numpys, 1e-9, 1e-9, strict=True)
