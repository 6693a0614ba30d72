"""Kills a trainer at random moments, and compares its end with that of a run left alone.

python -m benchmarks.chaos [--kills 50]
"""

import argparse
import dataclasses
import pathlib
import random
import subprocess
import tempfile
import time
from collections.abc import Sequence

import numpy as np

from benchmarks.harness import ROOT, trainer_command
from training import checkpoints
from training.claim import reported_step

_FLAGS = (
    f"--data_dir={ROOT / 'tests/data/records/progan_rgb'}",
    *("--config=demo", "--resolution=16", "--ch=2", "--batch_size=6", "--mirror", "--mode=train"),
    *("--augment=cutout", "--standing_passes=1", "--iterations_per_loop=2"),
    # Saving this often, most kills land in or near a save.
    *("--save_checkpoints_steps=3", "--save_summary_steps=1", "--keep_checkpoint_max=2"),
)


@dataclasses.dataclass(frozen=True)
class Outcome:
    kills: int
    during_a_write: int
    steps: int
    differing: list[str]  # The checkpoint's entries that are not the same, bit for bit.


def survive(folder: pathlib.Path, kills: int, engines: Sequence[str], seed: int) -> Outcome:
    """Shares the kills among the engines, each with a pair of runs of its own."""
    rng, made, torn, steps, differing = random.Random(seed), 0, 0, 0, []
    for engine, share in zip(engines, np.array_split(range(kills), len(engines)), strict=True):
        killed, calm = folder / f"{engine}-killed", folder / f"{engine}-calm"
        for _ in share:
            made += _kill_once(killed, engine, rng)
            torn += any(killed.rglob(".partial-*"))
        last = max(checkpoints.list_steps(str(killed)), default=0) + 4
        for run in (killed, calm):
            subprocess.run(_command(run, engine, last), check=True, stdout=subprocess.DEVNULL)
        ends = [checkpoints.load(str(run), last) for run in (killed, calm)]
        differing += [
            name for name in ends[1] if ends[0][name].tobytes() != ends[1][name].tobytes()
        ]
        steps += last
    return Outcome(made, torn, steps, differing)


def _command(run: pathlib.Path, engine: str, steps: int) -> list[str]:
    return trainer_command(
        *_FLAGS, f"--model_dir={run}", f"--engine={engine}", f"--train_steps={steps}"
    )


def _kill_once(run: pathlib.Path, engine: str, rng: random.Random) -> bool:
    """Kills during start-up, during a write, or at any moment of training."""
    moment = rng.choices(["start-up", "write", "training"], [1, 2, 2])[0]
    target = max(checkpoints.list_steps(str(run)), default=0) + rng.randint(1, 12)
    stale = reported_step(str(run))
    with subprocess.Popen(_command(run, engine, 10**6), stdout=subprocess.DEVNULL) as trainer:
        try:
            if moment == "start-up":
                time.sleep(rng.uniform(0, 8))
            else:
                while trainer.poll() is None and not _has_reached(run, target, stale):
                    time.sleep(0.005)
                if moment == "write":
                    while trainer.poll() is None and not any(run.glob(".partial-*")):
                        time.sleep(0.0005)
                else:
                    time.sleep(rng.uniform(0, 0.3))
            return trainer.poll() is None
        finally:
            trainer.kill()


def _has_reached(run: pathlib.Path, target: int, stale: int | None) -> bool:
    step = reported_step(str(run))
    return step is not None and step != stale and step >= target


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--engines", default="estimator,strategy")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        engines = arguments.engines.split(",")
        outcome = survive(pathlib.Path(folder), arguments.kills, engines, arguments.seed)
    print(outcome)
    if outcome.differing or outcome.kills < arguments.kills:
        raise SystemExit("The killed run did not end as the other did.")


if __name__ == "__main__":
    main()
