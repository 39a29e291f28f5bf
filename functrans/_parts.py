"""What loads on first use, so that a program pays only for the parts that it needs.

Nothing else in the package imports one of its modules by name. This stands above every room, so
these imports too point downwards.
"""

import functools
from types import ModuleType

from functrans._core import hooks, support
from functrans._core.lazy_imports import import_whole

# Each part, and what makes it load: one of these names of `functrans`, the first call of a traced
# function of this module or toolbox, or the first array of this package.
PARTS: dict[str, dict[str, str]] = {
    "_array.aliases": {"names": "alias_info"},
    "_array.array": {"names": "Array"},
    "_compile.jit": {"names": "jit"},
    "_compile.xla.devices": {"arrays": "jax"},
    "_control.examples": {},
    "_control.flow": {"names": "checkpoint cond fori_loop scan while_loop"},
    "_core.spec": {"names": "Spec"},
    "_custom.custom_op": {"names": "custom_op"},
    "_custom.derivatives": {"names": "custom_jvp custom_vjp"},
    "_data.masked": {"arrays": "numpy.ma"},
    "_data.pandas_calls": {"arrays": "pandas"},
    "_debug.mode": {"names": "debug_mode"},
    "_graph": {"names": "Graph load_graph make_fx"},
    "_regions.counted": {},
    "_special.watch": {"names": "along_path"},
    "_structure.laplacian": {"names": "laplacian"},
    "_structure.products": {"names": "hvp linearize value_and_jacobian"},
    "_structure.roots": {"names": "custom_root"},
    "_structure.sparse": {"names": "sparse_hessian sparse_jacobian"},
    "_structure.transposition": {"names": "linear_transpose"},
    "_toolboxes.integrate": {"toolbox": "scipy.integrate"},
    "_toolboxes.interpolate": {"toolbox": "scipy.interpolate"},
    "_toolboxes.ndimage": {"toolbox": "scipy.ndimage"},
    "_toolboxes.optimize": {"toolbox": "scipy.optimize"},
    "_toolboxes.signal": {"toolbox": "scipy.signal"},
    "_toolboxes.sparse": {"toolbox": "scipy.sparse"},
    "_toolboxes.spatial": {"toolbox": "scipy.spatial"},
    "_transforms.derivatives": {"names": "stop_gradient"},
    "_transforms.forward": {"names": "jvp"},
    "_transforms.functionalize": {"names": "functionalize"},
    "_transforms.jacobians": {"names": "hessian jacfwd jacrev"},
    "_transforms.plain_numpy": {"names": "as_is plain_numpy"},
    "_transforms.reverse": {"names": "grad value_and_grad vjp"},
    "_transforms.vmap": {"names": "vmap"},
    "extend": {},
    "numpy": {"functions": "numpy"},
    "scipy": {},
    "scipy.special": {"functions": "scipy.special"},
    "scipy.linalg": {"functions": "scipy.linalg"},
    "scipy.stats": {"functions": "scipy.stats"},
    "testing": {"names": "gradcheck gradgradcheck"},
    "tree": {},
}
SUBMODULES = [part for part in PARTS if part.isidentifier() and not part.startswith("_")]
_HOMES = {name: part for part, needs in PARTS.items() for name in needs.get("names", "").split()}


@functools.cache
def load(part: str) -> ModuleType:
    return import_whole(f"functrans.{part}")


def attribute(name: str) -> object:
    """What ``functrans.<name>`` is."""
    if name in SUBMODULES:
        return load(name)
    if name not in _HOMES:
        raise AttributeError(f"module 'functrans' has no attribute {name!r}")
    load("numpy")  # now, rather than in the middle of a trace
    return getattr(load(_HOMES[name]), name)


hooks.repeat = lambda *arguments: load("_regions.counted").repeat(*arguments)
hooks.staged_vmap = lambda call: load("_control.examples").staged(call)
hooks.compiled_vmap = lambda *arguments: load("_control.examples").compiled(*arguments)
hooks.call_routed = lambda *arguments: load("_routing.router").call_now(*arguments)
hooks.begin_watch = lambda subject: load("_special.watch").begin_watch(subject)
_LOADERS = {
    "functions": support.FOR_FUNCTIONS,
    "arrays": support.FOR_ARRAYS,
    "toolbox": support.TOOLBOXES,
}
for _part, _needs in PARTS.items():
    for _need, _loaders in _LOADERS.items():
        if _need in _needs:
            _loaders[_needs[_need]] = functools.partial(load, _part)
