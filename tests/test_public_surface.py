"""What is public is listed in ``public_surface.txt``, to which lines may only be added."""

import enum
import importlib
import inspect
import os
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path

import numpy
import pytest

import functrans as ft
from functrans import extend

OWN = ("functrans", "functrans.extend", "functrans.testing", "functrans.tree")
MIRRORS = {
    "functrans.numpy": "numpy",
    "functrans.numpy.fft": "numpy.fft",
    "functrans.numpy.linalg": "numpy.linalg",
    "functrans.numpy.random": "numpy.random",
}
CHOSEN = [f"functrans.scipy.{name}" for name in ("linalg", "special", "stats")]
CHOSEN += ["functrans.numpy.lib", "functrans.numpy.lib.stride_tricks", "functrans.scipy"]

# Of these classes, only the members that the manual describes are public.
DOCUMENTED = {
    ft.Array: "",
    extend.BatchedTensor: "shape dtype value level",
    extend.GradTensor: "shape dtype value level",
    extend.Interpreter: "run wrap apply lower owns unwrap",
    extend.Op: "name aliasing multiple infer",
    extend.Tensor: "shape dtype value level parts",
}


def signature(function):
    bare = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in bare.parameters.values()]
    return str(bare.replace(parameters=parameters, return_annotation=bare.empty))


def members(name, cls):
    public = [member for member in vars(cls) if not member.startswith("_")]
    for member in DOCUMENTED[cls].split() if cls in DOCUMENTED else public:
        yield from lines(f"{name}.{member}", getattr(cls, member))


def lines(name, x):
    if inspect.isfunction(x):
        yield name + signature(x)
    elif inspect.isclass(x) and issubclass(x, BaseException):
        yield f"{name}({', '.join(base.__name__ for base in x.__bases__)})"
    elif inspect.isclass(x):
        is_built_by_users = x in (ft.Spec, extend.Tensor, extend.Interpreter)
        yield name + (signature(x) if is_built_by_users else "")
        yield from (f"{name}.{m.name}" for m in x) if issubclass(x, enum.Enum) else members(name, x)
    else:
        yield name


def surface():
    for module in map(importlib.import_module, OWN):
        for name in sorted(module.__all__):
            yield from lines(f"{module.__name__}.{name}", getattr(module, name))
    with ft.debug_mode() as report:
        yield from (f"debug_mode().{name}" for name in vars(report))
    yield from (
        f"alias_info().{name}" for name in dir(ft.alias_info(numpy.ones(1))) if is_field(name)
    )
    for made in ft.grad, ft.jit, ft.custom_jvp, ft.custom_vjp, ft.custom_op, ft.plain_numpy:
        for name in dir(function := made(abs)):
            if not name.startswith("_"):
                member = getattr(function, name)
                yield f"{made.__name__}().{name}{signature(member) if callable(member) else ''}"
    for module in map(importlib.import_module, sorted(CHOSEN)):
        yield from (f"{module.__name__}.{name}" for name in sorted(module.__all__))


def is_field(name):
    return not name.startswith("_") and not hasattr(tuple, name)


def test_the_surface_is_the_one_that_is_listed():
    listed = Path(__file__).with_name("public_surface.txt").read_text(encoding="utf-8")
    assert list(surface()) == listed.splitlines()


@pytest.mark.parametrize("name", MIRRORS)
def test_a_mirror_has_numpys_names(name):
    ours, numpys = map(importlib.import_module, (name, MIRRORS[name]))
    assert set(ours.__all__) == {name for name in numpys.__all__ if not name.startswith("_")}


def test_every_other_module_is_private():
    found = {module.name for module in pkgutil.walk_packages(ft.__path__, "functrans.")}
    assert {name for name in found if "._" not in name} == {*OWN, *MIRRORS, *CHOSEN} - {"functrans"}


@pytest.mark.parametrize("module", OWN)
def test_every_public_function_and_class_has_a_docstring(module):
    found = importlib.import_module(module)
    callables = [x for name in found.__all__ if callable(x := getattr(found, name))]
    assert [x for x in callables if not x.__doc__] == []


def test_importing_loads_no_transform_and_an_unpickled_function_loads_what_it_needs(tmp_path):
    (saved := tmp_path / "function").write_bytes(pickle.dumps(ft.grad(numpy.linalg.norm)))
    script = (
        "import pathlib, pickle, sys, numpy, functrans\n"
        "assert 'functrans._array' not in sys.modules\n"
        "print(pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())(numpy.array([3.0, 4.0])))"
    )
    env = {**os.environ, "FUNCTRANS_DEBUG": ""}
    assert subprocess.check_output([sys.executable, "-c", script, saved], env=env) == b"[0.6 0.8]\n"
