"""The installed commands. Each runs its script as `python SCRIPT` would in a checkout."""

import os
import runpy
import sys


def _run(script: str) -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path.insert(0, folder)
    runpy.run_path(os.path.join(folder, script), run_name="__main__")


def main() -> None:
    _run("main.py")


def dataset_tool() -> None:
    _run("dataset_tool.py")


def supervise() -> None:
    _run("supervise.py")
