"""An interrupt at any point leaves the arguments whole and the library as it was."""

import gc
import itertools
import random
import signal
import sys
import threading
import time

import numpy as onp
import pytest
from oracles import close

import functrans as ft
import functrans.numpy as np
from functrans._core import dispatch

# Python reports and drops an interrupt that lands while it closes a generator.
pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")

ERROR_STATE = onp.geterr()


def step(a, b):
    a += 1
    b += 1
    return (a * b).sum()


CALLS = {
    "grad": ft.grad(step, (0, 1)),
    "vjp": lambda a, b: ft.vjp(step, a, b)[1](1.0),
    "jvp": lambda a, b: ft.jvp(step, (a, b), (a, b)),
    "jacfwd": ft.jacfwd(step),
    "vmap": ft.vmap(step),
    "functionalize": ft.functionalize(step),
    "make_fx": lambda a, b: ft.make_fx(step)(a, b)(a, b),
    "tracing jit": lambda a, b: ft.jit(step, backend="numpy")(a, b),
    "cached jit": ft.jit(step),
    "cached jit on NumPy": ft.jit(step, backend="numpy"),
}


def assert_whole(a, b):
    assert {*a.flat, *b.flat} in ({0.0}, {1.0}), "some of the writes landed, but not all"
    assert dispatch.current_level.get() is None
    assert onp.geterr() == ERROR_STATE
    assert gc.isenabled()


def assert_usable():
    """From another thread, which any lock left held would stop."""
    x, found = onp.linspace(0, 1, random.randrange(100, 200)), []
    scale = random.random()
    slopes = ft.jit(ft.vmap(ft.grad(lambda x: np.sin(x * scale))))
    thread = threading.Thread(target=lambda: found.append(slopes(x)), daemon=True)
    thread.start()
    thread.join(60)
    close(found[0], scale * onp.cos(x * scale))
    assert type(np.zeros(1)) is onp.ndarray


def interrupt_at(point, work):
    """Raise where a signal can land, on entering a function or leaving a built-in one.

    This gives the number of such points that were passed.
    """
    passed = 0

    def profile(frame, event, argument):
        nonlocal passed
        if event in ("call", "c_return"):
            passed += 1
            if passed == point:
                raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        work()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return passed


@pytest.mark.parametrize("name", CALLS)
def test_an_interrupt_at_each_point_in_turn(name):
    CALLS[name](onp.zeros((2, 2)), onp.zeros((2, 2)))
    with ft.debug_mode(False):  # the work is quadratic in the number of points
        for point in itertools.count(1):
            a, b = onp.zeros((2, 2)), onp.zeros((2, 2))
            passed = interrupt_at(point, lambda a=a, b=b: CALLS[name](a, b))
            assert_whole(a, b)
            if passed < point:
                break
    assert point > 100 and a.all()
    assert_usable()


@pytest.fixture
def interrupt_after():
    """A function that does some work under a timer, and says whether the timer cut it short."""
    armed = False

    def handle(*_):
        if armed:
            raise KeyboardInterrupt

    def run(seconds, work, *args):
        nonlocal armed
        try:
            armed = True
            signal.setitimer(signal.ITIMER_REAL, seconds + 1e-6)
            work(*args)
            armed = False
        except KeyboardInterrupt:
            return True
        finally:
            armed = False
            signal.setitimer(signal.ITIMER_REAL, 0)
        return False

    previous = signal.signal(signal.SIGALRM, handle)
    yield run
    signal.signal(signal.SIGALRM, previous)


def duration(work, *args):
    start = time.perf_counter()
    work(*args)
    return time.perf_counter() - start


def test_a_thousand_timer_signals(interrupt_after):
    spans = {
        call: min(duration(call, onp.zeros((2, 2)), onp.zeros((2, 2))) for _ in range(3))
        for call in CALLS.values()
    }
    calls, landed = itertools.cycle(spans.items()), 0
    while landed < 1000:
        (call, span), a, b = next(calls), onp.zeros((2, 2)), onp.zeros((2, 2))
        landed += interrupt_after(random.uniform(0, span), call, a, b)
        assert_whole(a, b)
    assert_usable()


def test_timer_signals_while_machine_code_is_made_and_freed(interrupt_after):
    scales, x = itertools.count(2.0), onp.arange(3.0)

    def compile_afresh():
        scale = next(scales)
        close(ft.jit(lambda x: x * scale + 1)(x), x * scale + 1)

    span, landed = min(duration(compile_afresh) for _ in range(3)), 0
    while landed < 100:
        landed += interrupt_after(random.uniform(0, span), compile_afresh)
    assert gc.isenabled()
    assert_usable()


def test_llvm_is_never_called_where_a_signal_could_land():
    from llvmlite.binding import ffi

    threads, x = set(), onp.arange(3.0)
    callbacks = (lambda: threads.add(threading.get_ident()), lambda: None)
    ffi.register_lock_callback(*callbacks)
    try:
        for scale in (random.random(), random.random()):
            ft.jit(lambda x, scale=scale: x * scale)(x)
            gc.collect()
    finally:
        ffi.unregister_lock_callback(*callbacks)
    assert threads and threading.get_ident() not in threads


@pytest.mark.parametrize("transform", [ft.grad, ft.vmap, ft.jacrev, ft.make_fx, ft.jit])
def test_an_exception_from_the_function_passes_through_and_writes_nothing(transform):
    class Failure(BaseException):
        pass

    def f(a, b):
        step(a, b)
        raise Failure

    a, b = onp.zeros((2, 2)), onp.zeros((2, 2))
    with pytest.raises(Failure):
        transform(ft.functionalize(f))(a, b)
    assert not a.any()
    assert_whole(a, b)
