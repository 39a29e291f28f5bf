"""What importing functrans registers must not depend on whether imports are lazy."""

import ast
import sys
import types
from pathlib import Path

import pytest

import functrans
from functrans._core.lazy_imports import finish_imports

PACKAGE = Path(functrans.__file__).parent
REGISTERED = """
    from functrans._array.registry import IMPLEMENTATIONS
    from functrans._core.dispatch import OPS
    print(sorted(OPS), len(IMPLEMENTATIONS))
"""
PROGRAMS = {
    "transform": "import functrans as ft; print(ft.grad(lambda x: x * x)(3.0))",
    "interpreters": "from functrans.extend import ops; ops",
    "everything": """
        import functrans as ft
        from functrans.numpy import fft, linalg, random
        from functrans.scipy import linalg as scipys, special, stats
        for module in ft, ft.numpy, fft, linalg, random, scipys, special, stats:
            print([(x, type(getattr(module, x)).__name__) for x in sorted(module.__all__)])
    """,
}


@pytest.mark.skipif(sys.version_info < (3, 15), reason="new in Python 3.15")
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_same_is_registered_when_every_import_is_lazy(fresh_python, name):
    lazy = fresh_python(PROGRAMS[name], REGISTERED, options=["-X", "lazy_imports=all"])
    assert lazy == fresh_python(PROGRAMS[name], REGISTERED)


def test_imports_are_finished_at_every_depth(monkeypatch):
    class Placeholder:
        def __init__(self, name, **names):
            self.module = types.ModuleType(name)
            vars(self.module).update(names)

        def resolve(self):
            monkeypatch.setitem(sys.modules, self.module.__name__, self.module)
            return self.module

    monkeypatch.setattr(types, "LazyImportType", Placeholder, raising=False)
    namespace = {"outer": Placeholder("functrans.outer", inner=Placeholder("functrans.inner"))}
    finish_imports(namespace)
    assert namespace["outer"].inner is sys.modules["functrans.inner"]


def test_each_module_that_imports_what_it_never_reads_finishes_its_imports():
    unfinished = []
    for path in PACKAGE.rglob("*.py"):
        tree = ast.parse(source := path.read_text())
        read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        for node in tree.body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    name = f"{getattr(node, 'module', '')}.{alias.name}".strip(".")
                    place = PACKAGE.parent.joinpath(*name.split("."))
                    is_ours = place.is_dir() or place.with_suffix(".py").is_file()
                    is_unread = (alias.asname or alias.name) not in read
                    if is_ours and is_unread and "finish_imports(globals())" not in source:
                        unfinished.append((path.name, name))
    assert not unfinished
