import numpy as np
import pytest


@pytest.fixture(autouse=True)
def _quiet_arithmetic():
    """Samples divide by zero and overflow on purpose."""
    with np.errstate(all="ignore"):
        yield
