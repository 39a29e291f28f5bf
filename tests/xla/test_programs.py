"""Generated programs, and those with control flow, on XLA. FUNCTRANS_JAX_ALL=1 generates more."""

import os

import pytest
from control_flow.test_control_flow import BATCH, REVERSIBLE, both, stops_per_example
from hypothesis import given, settings
from oracles import FD_TOL, central, close, loop
from programs.cases import cases
from programs.test_random_programs import check_call

import functrans as ft

pytest.importorskip("jax")
pytestmark = pytest.mark.slow


@settings(max_examples=300 if os.environ.get("FUNCTRANS_JAX_ALL") == "1" else 30)
@given(cases())
def test_generated_programs_agree_with_numpy(case):
    check_call(case, ft.jit(case.ours(), backend="xla"), case.first)


@pytest.mark.parametrize("program", [*REVERSIBLE, stops_per_example])
def test_control_flow(program):
    f, reference = both(program)
    compiled = ft.jit(f, backend="xla")
    slope = ft.grad if program in REVERSIBLE else ft.jacfwd
    with ft.debug_mode():
        close([compiled(x) for x in BATCH], loop(reference, BATCH))
        got = ft.vmap(slope(compiled))(BATCH)
    close(got, [central(reference, x, 1e-5) for x in BATCH], FD_TOL)
    assert "XLA executables: 0" not in compiled.explain(BATCH[0])


def test_an_error_ends_a_loop_that_would_never_stop():
    def search(x):
        return ft.while_loop(lambda i: x[i] > 0, lambda i: i + 1, 0)

    with pytest.raises(IndexError):
        ft.jit(search, backend="xla")(BATCH[0])
