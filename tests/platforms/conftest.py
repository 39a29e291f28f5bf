import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import functrans


@pytest.fixture
def fresh_python(tmp_path):
    """Run some pieces of source as one script in a new process, and give what it printed."""

    def run(*pieces, options=()):
        script = tmp_path / "script.py"
        script.write_text("\n".join(map(textwrap.dedent, pieces)))
        path = {"PYTHONPATH": str(Path(functrans.__file__).parents[1]), "FUNCTRANS_DEBUG": ""}
        command = [sys.executable, *options, script]
        done = subprocess.run(
            command, env=os.environ | path, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
