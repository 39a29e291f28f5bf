"""Hypothesis is quick and repeatable by default, or takes ``--hypothesis-profile=long``."""

import pytest
from hypothesis import HealthCheck, settings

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
