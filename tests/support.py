"""What several test modules share."""

import os
import pathlib
import subprocess
import sys

ROOT = pathlib.Path(__file__).resolve().parent.parent
RECORDS = ROOT / "tests" / "data" / "records"


def run_script(script, *arguments, expect=0, env=None):
    """Runs an entry point as a user would, and returns all that it printed."""
    result = subprocess.run(
        [sys.executable, str(ROOT / script), *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, **(env or {})},
        timeout=900,
    )
    assert result.returncode == expect, result.stdout
    assert "Traceback" not in result.stdout, result.stdout
    return result.stdout
