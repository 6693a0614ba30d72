"""Compares recipes at equal CPU time, by a classifier that is trained from scratch on the data.

python -m benchmarks.quality WORK_FOLDER --data_dir=DIR --cpu_seconds=200,400,800 \\
    -- "" "--discriminator=projected"

Each recipe is a string of main.py's flags. The data needs classes, and should have a validation
split. Results are kept in WORK_FOLDER/results.jsonl, and what is there is not run again. Each
trial leaves a run folder, with a grid for every time at which it was scored.
"""

import argparse
import json
import os
import pathlib
import re
import shlex
import shutil

from configs.environment import load_tensorflow

_COLUMNS = ("seed", "cpu_seconds", "steps", "distance", "recognised", "recall", "nearness", "swd")


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", type=pathlib.Path, help="One for each data set and resolution.")
    parser.add_argument("recipes", nargs="+", help="After --, since they look like flags.")
    parser.add_argument("--data_dir", default="", help="Default: the drawn shapes.")
    parser.add_argument("--judge_dir", default="", help="Records of a larger set, for the judge.")
    parser.add_argument("--cpu_seconds", default="60", help="When to score. The last is the end.")
    parser.add_argument("--seeds", default="0,1")
    parser.add_argument("--samples", type=int, default=2000)
    return parser.parse_args()


def _show(row: dict) -> None:
    cells = (f"{row[key]:<13.4g}" if key in row else " " * 13 for key in _COLUMNS)
    print(*cells, row["recipe"] or "auto", sep="", flush=True)


def main() -> None:
    arguments = _arguments()
    # Threads that wait for each other spin, and that would count as CPU time.
    for name in ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"):
        os.environ[name] = "1"
    load_tensorflow()
    from benchmarks.quality_trial import Panel, Trial

    work, marks = arguments.work.absolute(), list(map(float, arguments.cpu_seconds.split(",")))
    work.mkdir(parents=True, exist_ok=True)
    panel = Panel(arguments.data_dir, work, arguments.samples, arguments.judge_dir)
    results = work / "results.jsonl"
    known = list(map(json.loads, results.read_text().splitlines())) if results.exists() else []
    print(*(f"{key:<13}" for key in _COLUMNS), "recipe", sep="")
    _show({"recipe": "real images", **panel.score_reals()})
    for seed in map(int, arguments.seeds.split(",")):
        for recipe in arguments.recipes:
            which = {"recipe": recipe, "seed": seed}
            rows = {row["cpu_seconds"]: row for row in known if which.items() <= row.items()}
            if rows.keys() >= set(marks):
                for mark in marks:
                    _show(rows[mark])
                continue
            folder = work / "-".join(["run", *re.findall(r"[\w.]+", recipe), f"seed{seed}"])
            shutil.rmtree(folder, ignore_errors=True)
            trial = Trial(panel, folder, [*shlex.split(recipe), f"--seed={seed}"])
            for mark in marks:
                row = {**which, "cpu_seconds": mark, **trial.score_at(mark)}
                with results.open("a") as file:
                    print(json.dumps(row), file=file)
                _show(row)


if __name__ == "__main__":
    main()
