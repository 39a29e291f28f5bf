"""The table's samples cut into cases, and what JAX makes of each.

Only ``ask_jax`` imports JAX. Call it in a spawned process: JAX's threads make later forks unsafe.
"""

import ast
import functools
import types
import warnings
from dataclasses import dataclass

import numpy as np
from op_table.compare import precision
from op_table.sample import NUMPYS, Sample, leaves
from op_table.table import TABLE

# Compiling takes far longer than running anything this small.
_QUICKLY = {
    "xla_backend_optimization_level": 0,
    "xla_llvm_disable_expensive_passes": True,
    "xla_cpu_use_fusion_emitters": False,
}


def is_inexact(x):
    return isinstance(x, float | complex) or getattr(x, "dtype", np.dtype(int)).kind in "fc"


@dataclass(frozen=True)
class Case:
    """One result of a sample, so that a function that JAX lacks does not cost its neighbours."""

    sample: Sample
    code: str

    def __str__(self):
        return f"{self.code} | {' '.join(map(str, self.sample.inputs))}".replace("\n", "; ")

    @functools.cached_property
    def functions(self):
        """The dotted names that it calls, such as ``np.linalg.det``."""
        calls = [node.func for node in ast.walk(ast.parse(self.code)) if isinstance(node, ast.Call)]
        names = {ast.unparse(call).replace("oscipy.", "scipy.") for call in calls}
        return {name for name in names if name.startswith(("np.", "scipy.")) and "(" not in name}

    @functools.cached_property
    def features(self):
        """Its functions, methods and operators, each on real or on complex numbers."""
        nodes = list(ast.walk(ast.parse(self.code)))
        names = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        names |= {type(node).__name__ for node in nodes}
        is_complex = any(x.dtype.kind == "c" for x in self.sample.inputs)
        return {(name, is_complex) for name in names | self.functions}

    @property
    def point(self):
        return [x for x in self.sample.arguments() if is_inexact(x)]

    def function(self, names, copy, rewrite=lambda tree: tree):
        """A pure map from the inexact inputs to the results."""
        module = ast.parse(f"def case({', '.join('xyzw'[: len(self.sample.inputs)])}): pass")
        *statements, last = rewrite(ast.parse(self.code)).body
        module.body[0].body = [*statements, ast.Return(last.value)]
        namespace = {"__name__": "case", **names}
        exec(compile(ast.fix_missing_locations(module), f"<{self.code}>", "exec"), namespace)

        def mapping(*variables):
            supply = iter(variables)
            arguments = [next(supply) if is_inexact(x) else x for x in self.sample.arguments()]
            for position in self.sample.written:
                arguments[position] = copy(arguments[position])
            return [x for x in leaves(namespace["case"](*arguments)) if is_inexact(x)]

        return mapping

    @functools.cached_property
    def values(self):
        return self.function(NUMPYS, np.copy)(*self.point)

    @functools.cached_property
    def directions(self):
        """Tangents and cotangents."""
        generator = self.sample.generator(5)

        def draw(x):
            parts = generator.uniform(-1, 1, (2, *np.shape(x)))
            drawn = parts[0] + 1j * parts[1] if np.iscomplexobj(x) else parts[0]
            return np.array(drawn, x.dtype) if isinstance(x, np.ndarray) else type(x)(drawn)

        return [draw(x) for x in self.point], [draw(x) for x in self.values]


def _cut(sample):
    *before, last = body = ast.parse(sample.code).body
    yield from ([*body, ast.parse("xyzw"[i]).body[0]] for i in sample.written)
    if isinstance(last, ast.Expr):
        terms = last.value.elts if isinstance(last.value, ast.Tuple | ast.List) else [last.value]
        yield from ([*before, ast.Expr(term)] for term in terms)


@functools.cache
def cases():
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return [
            Case(sample, "\n".join(map(ast.unparse, statements)))
            for _, sample in TABLE
            if not (sample.raises or sample.reference) and any(x.is_inexact for x in sample.inputs)
            for statements in _cut(sample)
        ]


class _AsJaxSpellsIt(ast.NodeTransformer):
    """Writes become rebindings. Where an alias should have seen one, the value differs."""

    def visit_Expr(self, node):
        match self.generic_visit(node).value:
            case ast.Call(func=ast.Attribute(attr=name), args=[ast.Name(id=target), *_]) if (
                name in ("at", "put", "place", "put_along_axis", "fill_diagonal")
            ):
                node.value.keywords.append(ast.keyword("inplace", ast.Constant(False)))
                return ast.parse(f"{target} = {ast.unparse(node)}").body[0]
        return node

    def visit_Call(self, node):
        """JAX takes no lists for arrays."""
        for position, argument in enumerate(self.generic_visit(node).args):
            if isinstance(argument, ast.List) and not _names_in(argument):
                node.args[position] = ast.parse(f"onp.array({ast.unparse(argument)})").body[0].value
        return node

    def visit_Assign(self, node):
        return self._update(node, node.targets[0], node.value)

    def visit_AugAssign(self, node):
        return self._update(node, node.target, ast.BinOp(node.target, node.op, node.value))

    def _update(self, node, target, value):
        if not (isinstance(target, ast.Subscript) and isinstance(target.value, ast.Name)):
            return node
        name, index = ast.unparse(target).split("[", 1)
        return ast.parse(f"{name} = {name}.at[{index}.set({ast.unparse(value)})").body[0]


def _names_in(tree):
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name)]


def _overriding(module, **overrides):
    namespace = types.ModuleType(module.__name__)
    vars(namespace).update(overrides, __getattr__=functools.partial(getattr, module))
    return namespace


def _jax_names():
    import jax.numpy as jnp
    import jax.scipy

    def hermitian(a, upper):
        """JAX averages the two triangles, where NumPy reads one."""
        strict = jnp.triu(a, 1) if upper else jnp.tril(a, -1)
        return strict + strict.mT.conj() + a.real * jnp.eye(a.shape[-1], dtype=a.dtype)

    def cholesky(a, *, upper=False):
        return jnp.linalg.cholesky(hermitian(a, upper), upper=upper)

    def eigh(a, UPLO="L"):
        return jnp.linalg.eigh(hermitian(a, UPLO.upper() == "U"), UPLO.upper())

    def scipy_cholesky(a, lower=False, **options):
        return jax.scipy.linalg.cholesky(hermitian(a, not lower), lower, **options)

    def cho_factor(a, lower=False, **options):
        return scipy_cholesky(a, lower, **options), lower

    def scipy_eigh(a, b=None, *, lower=True, **options):
        b = None if b is None else hermitian(b, not lower)
        return jax.scipy.linalg.eigh(hermitian(a, not lower), b, lower=lower, **options)

    linalg = _overriding(
        jnp.linalg, cholesky=cholesky, eigh=eigh, eigvalsh=lambda *a, **k: eigh(*a, **k)[0]
    )
    scipy_linalg = _overriding(
        jax.scipy.linalg, cholesky=scipy_cholesky, cho_factor=cho_factor, eigh=scipy_eigh
    )
    scipy = _overriding(jax.scipy, linalg=scipy_linalg)
    return {"np": _overriding(jnp, linalg=linalg), "onp": np, "scipy": scipy, "oscipy": scipy}


def tolerance(*values):
    """JAX's special functions and iterations keep about nine digits in double precision."""
    return max(1e-8, 32 * precision(*values))


def _same(got, want, within):
    if np.shape(got) != np.shape(want) or np.iscomplexobj(got) != np.iscomplexobj(want):
        return False
    scale = float(np.max(np.abs(want), initial=1, where=np.isfinite(want)))
    return np.allclose(got, want, rtol=0, atol=within * scale, equal_nan=True)


def ask_jax(index):
    """JAX's tangents and then cotangents, or None if it does not compute NumPy's value."""
    import jax

    case = cases()[index]

    def derivatives(point, tangents, cotangents):
        function = case.function(_jax_names(), jax.numpy.asarray, _AsJaxSpellsIt().visit)
        values, pushed = jax.jvp(function, point, tangents)
        # The conjugate transpose, from the plain one.
        weights = [c.conj().astype(x.dtype) for c, x in zip(cotangents, values, strict=True)]
        return values, pushed, [x.conj() for x in jax.vjp(function, *point)[1](weights)]

    with (
        jax.enable_x64(True),
        jax.default_device("cpu"),
        np.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore"),
    ):
        arguments = (case.point, *case.directions)
        try:
            arguments = jax.device_put(arguments)
            try:
                results = jax.jit(derivatives, compiler_options=_QUICKLY)(*arguments)
            except (jax.errors.ConcretizationTypeError, jax.errors.NonConcreteBooleanIndexError):
                results = derivatives(*arguments)
            values, pushed, pulled = jax.tree.map(np.asarray, results)
        except Exception:  # JAX refuses in many ways; the floors notice if it refuses too much
            return None
        within = tolerance(case.point, case.values, values)
        if all(_same(*pair, within) for pair in zip(values, case.values, strict=True)):
            return [*pushed, *pulled]
        return None
