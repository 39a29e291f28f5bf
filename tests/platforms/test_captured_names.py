"""State that a function reaches by means that differ between versions of Python."""

import builtins
import collections
import sys
import textwrap
import types

import numpy as np
import pytest

import functrans as ft

needs_python_3_15 = pytest.mark.skipif(sys.version_info < (3, 15), reason="new in Python 3.15")


def module_of(source, **names):
    exec(textwrap.dedent(source), names)
    return names


SHADOWED_GLOBALS = {
    "by a comprehension": """
        def f(x):
            parts = [sum(x * k for _ in range(2)) for k in range(3)]
            return x * k + parts[1]
    """,
    "by a cell": """
        def f(x):
            k = 5.0
            def outer():
                global k
                return k
            return x * outer() + (lambda: k)()
    """,
    "by a closure": """
        def make(k):
            def f(x):
                def outer():
                    global k
                    return k
                return x * outer() + k
            return f
        f = make(5.0)
    """,
}


@pytest.mark.parametrize("how", SHADOWED_GLOBALS)
def test_a_global_is_watched_although_its_name_is_also_taken(how):
    module = module_of(SHADOWED_GLOBALS[how], k=2.0)
    compiled = ft.jit(module["f"])
    for module["k"] in (2.0, 3.0):
        assert compiled(1.0) == module["f"](1.0)


def test_a_global_that_only_shares_the_name_of_a_cell_is_not_watched():
    traces = []
    source = "def f(x):\n k = 5.0\n traces.append(1)\n return x * (lambda: k)()"
    module = module_of(source, traces=traces)
    compiled = ft.jit(module["f"])
    for module["k"] in (2.0, 3.0):
        assert compiled(1.0) == 5
    assert (compiled.trace_count, traces) == (1, [1, 1])


def test_a_cell_that_only_a_class_body_reads_is_watched():
    def f(x):
        class Settings:
            scale = k

        return x * Settings.scale

    compiled = ft.jit(f)
    for k in (2.0, 3.0):
        assert compiled(1.0) == k


@pytest.mark.parametrize("mapping", [collections.ChainMap, collections.UserDict])
def test_the_contents_of_a_mapping_that_is_no_dict_are_watched(mapping):
    table = mapping({"weights": np.ones(3)})
    compiled = ft.jit(lambda x: x * table["weights"].sum())
    assert compiled(1.0) == 3
    table["weights"][0] = 2
    assert compiled(1.0) == 4
    table["weights"] = np.ones(7)
    assert compiled(1.0) == 7


def test_the_contents_of_a_frozendict_are_watched(fresh_python):
    fresh_python("""
        import builtins
        if not hasattr(builtins, "frozendict"):
            contents = {}  # out of the sight of any walk, as a C type's are
            builtins.frozendict = type("frozendict", (), {
                "__module__": "builtins",
                "__slots__": (),
                "__init__": lambda self, **items: contents.update({id(self): items}),
                "__getitem__": lambda self, key: contents[id(self)][key],
                "items": lambda self: contents[id(self)].items(),
            })
        import numpy as np, pytest, functrans as ft

        table = frozendict(array=np.ones(3), list=[1.0], rng=np.random.default_rng(0))
        compiled = ft.jit(lambda x: x * table["array"].sum() * table["list"][0])
        assert compiled(1.0) == 3
        table["array"][0] = 2
        assert compiled(1.0) == 4
        table["list"][0] = 2.0
        assert compiled(1.0) == 8
        noisy = ft.jit(lambda x: x + table["rng"].normal())
        assert [noisy(0.0), noisy(0.0)] == list(np.random.default_rng(0).normal(size=2))
    """)


@needs_python_3_15
def test_static_frozendicts_differ_by_the_types_of_their_values():
    compiled = ft.jit(lambda x, options: x * options["scale"], static_argnums=1)
    for scale in (1, 1.0):
        assert compiled(np.arange(2), builtins.frozendict(scale=scale)).dtype == type(scale)


def test_a_placeholder_that_tracing_would_replace_is_no_change_of_state(monkeypatch):
    class Placeholder:
        def resolve(self):
            return np

        def __getattr__(self, name):  # Python itself rebinds the name as it reads it
            module["library"] = self.resolve()
            return getattr(np, name)

    monkeypatch.setattr(types, "LazyImportType", Placeholder, raising=False)
    module = module_of("f = lambda x: library.cos(x)", library=Placeholder())
    assert ft.jit(module["f"])(0.0) == 1


@needs_python_3_15
@pytest.mark.parametrize(
    ("statement", "scale"),
    [
        ("import model.settings as settings", "settings.scale"),
        ("from model.settings import scale", "scale"),
        ("import model.settings", "model.settings.scale"),
        ("import model", "model.weights"),
    ],
)
def test_state_behind_a_lazy_import_is_watched(fresh_python, tmp_path, statement, scale):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/__init__.py").write_text("lazy from model.values import weights")
    (tmp_path / "model/values.py").write_text("weights = [2.0]")
    (tmp_path / "model/settings.py").write_text("scale = [2.0]")
    fresh_python(f"""
        import functrans as ft
        lazy import not_installed
        lazy {statement}

        compiled = ft.jit(lambda x: x * {scale}[0] if x.__class__ is float else not_installed.f(x))
        assert compiled(1.0) == 2
        {scale}[0] = 3.0
        assert compiled(1.0) == 3
    """)
