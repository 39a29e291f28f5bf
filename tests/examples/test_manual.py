"""The code in the README and the docs runs, and its assertions hold."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def code_in(page):
    return "\n".join(
        re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    )


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if code_in(page)], ids=lambda page: page.name
)
def test_code_runs(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(code_in(page), encoding="utf-8")
    assert "ft" in runpy.run_path(str(script))
