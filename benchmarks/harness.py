"""What the training benchmarks share."""

import pathlib
import statistics
import subprocess
import sys
from collections.abc import Sequence

ROOT = pathlib.Path(__file__).resolve().parent.parent


def trainer_command(*flags: str) -> list[str]:
    return [sys.executable, str(ROOT / "main.py"), *flags]


def train(*flags: str) -> None:
    """Trains, or goes on with a run that was begun. A finished run costs only seconds."""
    subprocess.run(trainer_command(*flags), check=True, stdout=sys.stderr)


def spread(values: Sequence[float], digits: int = 2) -> str:
    """The median, and the range."""
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"
