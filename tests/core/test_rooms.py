"""What import-linter cannot see: imports by name, and ops that are known by theirs."""

import ast
import re
from pathlib import Path

import functrans as ft
from functrans import _parts

PACKAGE = Path(ft.__file__).parent
SOURCES = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}


def test_only_the_table_of_parts_imports_our_modules_by_name():
    for name, source in SOURCES.items():
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Call) and re.search(
                "import_(module|whole)$", ast.unparse(node.func)
            ):
                is_foreign = re.match(r"f?'(scipy|llvmlite)\.", ast.unparse(node.args[0]))
                assert is_foreign or Path(name).name in ("_parts.py", "lazy_imports.py"), name


def test_the_table_of_parts_has_every_public_name():
    listed = {name for needs in _parts.PARTS.values() for name in needs.get("names", "").split()}
    assert listed == {name for name in ft.__all__ if not name.endswith("Error")}


def test_no_code_tests_the_name_of_an_op():
    assert [
        name for name, x in SOURCES.items() if re.search(r"op\.name (==|!=|in|not in) ", x)
    ] == []
