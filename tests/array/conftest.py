import pytest

import functrans as ft


@pytest.fixture(autouse=True)
def checked():
    with ft.debug_mode():
        yield
