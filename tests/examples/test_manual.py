"""The code in the README, the docs and the notebooks runs, and its assertions hold."""

import json
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def code_in(page):
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".md":
        return "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    cells = json.loads(text)["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("notebooks/*.ipynb")]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if code_in(page)], ids=lambda page: page.name
)
def test_code_runs(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(code_in(page), encoding="utf-8")
    assert "ft" in runpy.run_path(str(script))
