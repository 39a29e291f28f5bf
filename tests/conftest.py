"""Hypothesis is quick and repeatable by default, or takes ``--hypothesis-profile=long``."""

import itertools
import os

import pytest
from hypothesis import HealthCheck, settings

os.environ["FUNCTRANS_CACHE"] = "0"  # so that no test sees what another has compiled
settings.register_profile(
    "quick",
    max_examples=300,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.data_too_large],
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=5000, derandomize=False, print_blob=True
)
settings.load_profile("quick")


@pytest.fixture
def tiny_pieces(monkeypatch):
    """Native code cuts every loop and product for threads, however short it is."""
    for name in ("loops._SHARED_FROM", "loops._PIECE_WORK", "products._PIECE_WORK"):
        monkeypatch.setattr(f"functrans._compile.native.{name}", 1)


SAMPLED_ONE_IN = 16


def pytest_addoption(parser):
    parser.addoption("--sample", action="store_true", help="run a few quick tests from each file")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--sample"):
        quick = [item for item in items if not item.get_closest_marker("slow")]
        files = itertools.groupby(quick, key=lambda item: item.path)
        items[:] = [item for _, tests in files for item in list(tests)[::SAMPLED_ONE_IN]]
