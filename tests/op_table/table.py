"""Collects the families, and hands their samples to pytest."""

import importlib
import pkgutil

import pytest

from op_table import families

TABLE = [
    (module.name, sample)
    for module in pkgutil.iter_modules(families.__path__)
    for sample in importlib.import_module(f"{families.__name__}.{module.name}").samples()
]


def each_sample(applies=lambda sample: True, *, raising=False):
    """Parametrise a test by the samples that it applies to."""
    chosen = [
        pytest.param(sample, id=f"{family}: {sample}")
        for family, sample in TABLE
        if bool(sample.raises) == raising and applies(sample)
    ]
    return pytest.mark.parametrize("sample", chosen)
