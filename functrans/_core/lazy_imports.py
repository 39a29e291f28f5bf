"""Python 3.15's lazy imports, which bind a name to a placeholder until code first reads it.

``-X lazy_imports=all`` makes every import at the top of a module lazy, ours and NumPy's included.
"""

import contextlib
import importlib
import sys
import types
from collections.abc import MutableMapping


def is_pending(value: object) -> bool:
    """Whether a value that was taken straight from a namespace is a placeholder."""
    return type(value) is getattr(types, "LazyImportType", None)


def finish_import(namespace: MutableMapping[str, object], name: str) -> None:
    """If a name is bound to a placeholder, import and rebind it, as reading the name would."""
    if is_pending(value := namespace.get(name)):
        namespace[name] = value.resolve()  # type: ignore[attr-defined]


def finish_imports(namespace: MutableMapping[str, object]) -> None:
    """Run a module's imports now. One that imports others for what they register must call this."""
    if hasattr(types, "LazyImportType"):
        earlier = set(sys.modules)
        for name in list(namespace):
            finish_import(namespace, name)
        _finish_modules_since(earlier)


def import_whole(name: str) -> types.ModuleType:
    """Import one of our modules, and all that it would import if no import were lazy."""
    earlier = set(sys.modules)
    module = importlib.import_module(name)
    _finish_modules_since(earlier)
    return module


def _finish_modules_since(earlier: set[str]) -> None:
    """Ops are declared at any depth. Earlier modules are left alone: they may be half run."""
    for name, module in sys.modules.copy().items():
        if name not in earlier and name.startswith("functrans."):
            finish_imports(vars(module))


def import_now(namespace: dict[str, object], name: str) -> None:
    """Finish a lazy import. Tracing would rebind its name, and reach state that no walk had seen.

    If it fails, the function may yet have no use for it, and otherwise will raise the error itself.
    """
    with contextlib.suppress(Exception):
        finish_import(namespace, name)


def import_submodules(package: types.ModuleType, names: set[str]) -> None:
    """After ``lazy import a.b``, the package has no placeholder for ``b`` among its names."""
    for pending in list(getattr(sys, "lazy_modules", ())):
        parent, _, name = pending.rpartition(".")
        if parent == package.__name__ and name in names:
            with contextlib.suppress(Exception):
                getattr(package, name)
