"""What each choice of fine-tuning saves, at equal CPU time.

python -m benchmarks.fine_tuning WORK_FOLDER --source=RUN --data_dir=DIR --named_class=frog

RUN is one of our runs, and DIR holds records with classes, of the same size. Further flags, such
as --cpu_seconds=10,20,40 and --seeds=0, go to `benchmarks.quality`, which trains and scores.
"""

import argparse
import os
import pathlib
import shlex
import shutil
import subprocess
import sys

from benchmarks.harness import ROOT
from training import checkpoints
from training.run import open_run


def _without_its_discriminator(source: pathlib.Path, copy: pathlib.Path) -> pathlib.Path:
    """Stands in for a release that holds a generator only."""
    if not checkpoints.list_steps(str(copy)):
        copy.mkdir(parents=True, exist_ok=True)
        for name in ("config.json", "labels.npy"):
            shutil.copy(source / name, copy)
        step = checkpoints.find_step(str(source), "latest")
        arrays = checkpoints.load(str(source), step, lambda name: name.startswith("generator/"))
        checkpoints.save(str(copy), step, arrays)
    return copy


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", type=pathlib.Path)
    parser.add_argument("--source", type=pathlib.Path, required=True)
    parser.add_argument("--named_class", default="0", help="One of the source's classes.")
    arguments, passed_on = parser.parse_known_args()
    work, source = arguments.work.absolute(), arguments.source.absolute()
    whole = shlex.quote(f"--init_from={source}")
    alone = shlex.quote(f"--init_from={_without_its_discriminator(source, work / 'generator')}")
    recipes = [
        f"--architecture={open_run(str(source)).config.architecture}",
        whole,
        f"{whole} --new_classes=random",
        f"{whole} --freeze_g",
        f"{alone} --discriminator=biggan --d_warmup_steps=0",
        f"{alone} --discriminator=biggan",
        f"{whole} {shlex.quote(f'--new_classes={arguments.named_class}')}",
        f"{alone} --discriminator=projected",
    ]
    command = [sys.executable, "-m", "benchmarks.quality", str(work), *passed_on, "--", *recipes]
    sys.exit(subprocess.run(command, env={**os.environ, "PYTHONPATH": str(ROOT)}).returncode)


if __name__ == "__main__":
    main()
