"""Systems that lack what Linux has, each imitated in a process of its own."""

import ctypes
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the imitations start from Linux")

# The libraries load first, because they have their own ways to tell the platform.
LIBRARIES = """
    import ctypes, os, sys, threading, warnings
    import llvmlite.binding, numpy as np, scipy.linalg
"""
WITHOUT_UNIX = """
    for name in ("fork", "register_at_fork", "sysconf", "sched_getaffinity", "process_cpu_count"):
        vars(os).pop(name, None)
    os.cpu_count = lambda: 3
    os.environ.pop("OMP_NUM_THREADS", None)
    libc, windows = ctypes.CDLL(None), {}

    class Library:
        def __init__(self, name):
            if name is None:
                raise TypeError("LoadLibrary() argument 1 must be str, not None")
            self.exports = windows.get(name, {})

        def __getitem__(self, name):
            if name not in self.exports:
                raise AttributeError(name)
            return self.exports[name]

    ctypes.CDLL = Library
    import functrans as ft
    from functrans._core import host
    host._ROOT = host.Path(__file__).parent  # which has no control groups
    warnings.simplefilter("error")
"""
SHARED_STEP = """
    x = np.linspace(0, 1, 2_000_000)
    compiled = ft.jit(lambda x: np.sin(x) * x)
    np.testing.assert_allclose(compiled(x), np.sin(x) * x)
    assert "steps shared among threads: 1" in compiled.explain(x)
"""
# `hypot` stands for any function that the C library spells differently, or lacks.
RENAMED_HYPOT = """
    from functrans._compile.native import pointwise
    pointwise._FLOATS["hypot"] = lambda x, y: pointwise._c_function("elsewhere", x, y)
    x = np.float32([3, 5])
    hypot = ft.jit(lambda x: np.hypot(x, x + 1))
"""
ON_NUMPY = """
    import numpy as np, warnings, functrans as ft
    x = np.arange(3.0)
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        assert ft.jit(lambda x: x * x)(x).tolist() == [0, 1, 4]
        assert ft.grad(ft.jit(lambda x: x @ x, backend="native"))(x).tolist() == [0, 2, 4]
        report = ft.jit(np.sin).explain(x)
    (warning,) = heard
    assert warning.category is RuntimeWarning and warning.filename == __file__
    assert "numpy backend" in report and "native backend" not in report
    print(warning.message, report)
"""


def test_transforms_and_threads_work_without_any_of_unix(fresh_python):
    transforms = """
        assert ft.grad(lambda x: x * x)(3.0) == 6
        for jacobian in ft.jacrev, ft.jacfwd:
            assert (jacobian(np.sin)(np.zeros(2)) == np.eye(2)).all()
        assert ft.hessian(lambda x: x**3)(1.0) == 6
        assert host.processor_count() == 3
    """
    fresh_python(LIBRARIES, WITHOUT_UNIX, transforms, SHARED_STEP)


def test_the_functions_of_windows_serve_in_place_of_those_of_unix(fresh_python):
    exports = """
        @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_uint32 * 16))
        def memory_status(status):
            if status.contents[0] == 64:  # its size, and then a load and the physical memory
                status.contents[3] = 2
            return 1

        windows["kernel32"] = {
            "SwitchToThread": libc.sched_yield, "GlobalMemoryStatusEx": memory_status
        }
        windows["ucrtbase"] = {"_elsewheref": libc.hypotf}
    """
    checks = """
        assert host.memory_limit() == 2 * 2**32
        assert host.yield_function() == ctypes.cast(libc.sched_yield, ctypes.c_void_p).value
        np.testing.assert_allclose(hypot(x), np.hypot(x, x + 1), 1e-6)
        assert "NumPy kernels: 0" in hypot.explain(x)
    """
    fresh_python(LIBRARIES, WITHOUT_UNIX, exports, RENAMED_HYPOT, checks, SHARED_STEP)


def test_a_missing_c_function_sends_only_the_programs_that_need_it_to_numpy(fresh_python):
    checks = """
        with warnings.catch_warnings(record=True) as heard:
            assert (hypot(x) == np.hypot(x, x + 1)).all()
        assert "no function elsewheref" in str(heard[0].message)
        assert "no function elsewheref" in hypot.explain(x)
        assert "native backend" in ft.jit(np.sin).explain(x)
    """
    fresh_python(LIBRARIES, "import functrans as ft", RENAMED_HYPOT, checks)


def test_a_c_function_that_only_llvm_names_is_looked_for_too(fresh_python):
    checks = """
        import functrans as ft
        from functrans._core import host
        host.c_function = llvmlite.binding.address_of_symbol = lambda name: None
        assert "no function fmod" in ft.jit(lambda x: x % 0.3).explain(np.ones(3))
    """
    fresh_python(LIBRARIES, checks)


def test_jit_warns_once_and_uses_numpy_where_the_kernel_denies_executable_memory(fresh_python):
    if ctypes.CDLL(None).prctl(66, *[ctypes.c_ulong(0)] * 4) < 0:  # PR_GET_MDWE
        pytest.skip("Linux has had this restriction since 6.3")
    denial = """
        import ctypes
        assert ctypes.CDLL(None).prctl(65, *map(ctypes.c_ulong, (1, 0, 0, 0))) == 0  # PR_SET_MDWE
    """
    assert fresh_python(denial, ON_NUMPY).count("memory be made executable") == 2


def test_jit_warns_once_and_uses_numpy_where_llvm_finds_no_executable_memory(fresh_python):
    denial = """
        def refuse():
            raise PermissionError

        llvmlite.binding.check_jit_execution = refuse
    """
    assert fresh_python(LIBRARIES, denial, ON_NUMPY).count("memory be made executable") == 2


@pytest.mark.parametrize("error", ["ModuleNotFoundError", "OSError"])
def test_jit_warns_once_and_uses_numpy_where_llvmlite_does_not_load(fresh_python, tmp_path, error):
    (tmp_path / "llvmlite.py").write_text(f"raise {error}('broken')")
    assert fresh_python(ON_NUMPY).count("llvmlite cannot be imported (broken)") == 2
