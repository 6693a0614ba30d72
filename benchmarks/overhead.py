"""What input, summaries, checkpoints and grids add to the bare step, and how soon runs start.

It trains `auto`'s CPU model, whose quick steps make the rest weigh the most.

python -m benchmarks.overhead [--engines estimator,strategy,jax] [--rounds 5]
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from typing import Any

from benchmarks.harness import spread, trainer_command
from configs.environment import load_tensorflow
from training import checkpoints, events
from training.run import Run, open_run

_STEPS = 150


def _seconds_until(text: str, *flags: str) -> float:
    began = time.perf_counter()
    with subprocess.Popen(trainer_command(*flags), stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        next(line for line in process.stdout if text in line)
        process.kill()
        return time.perf_counter() - began


def _step_seconds(folder: str, engine: str) -> float:
    """Of the whole product between checkpoints."""
    flags = (f"--model_dir={folder}", f"--engine={engine}", f"--train_steps={_STEPS}")
    subprocess.run(trainer_command("--mode=train", *flags), check=True, capture_output=True)
    paces = events.read_scalars(folder)["throughput/steps_per_second"].values()
    return statistics.median(1 / pace for pace in paces)


def _checkpoint_seconds(run: Run) -> float:
    """Of saving, the grid, the health check and the report, once their functions are traced."""
    from evaluation.watcher import CheckpointWatcher

    arrays, times = checkpoints.load(run.path, _STEPS), []
    watcher = CheckpointWatcher(run, run.open_dataset())
    for step in range(1, 4):
        began = time.perf_counter()
        checkpoints.save(run.path, step, arrays)
        watcher.inspect(step, arrays)
        times.append(time.perf_counter() - began)
    return min(times[1:])


def _bare_step(run: Run, engine: str) -> Any:
    if engine == "jax":
        from benchmarks.bare_jax_step import BareJaxStep

        return BareJaxStep(run.config, run.data)
    from benchmarks.bare_step import BareStep

    return BareStep(run.config, run.data)


def _report_overhead(engine: str, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        _step_seconds(folder, engine)
        run = open_run(folder, {"mode": "train"})
        bare, saving = _bare_step(run, engine), _checkpoint_seconds(run)
    shares, alone = [], [bare.seconds(10) for _ in range(3)]
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as folder:
            whole = _step_seconds(folder, engine) + saving / run.config.save_checkpoints_steps
        alone += [bare.seconds(10) for _ in range(3)]
        shares.append(100 * (whole / statistics.median(alone[-6:]) - 1))
    print(f"{engine}: {spread(shares, 1)} % on top of a bare step of {spread(alone, 3)} s.")
    print(f"  A checkpoint's work takes {saving:.2f} s.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", default="estimator,strategy", help="jax needs .venv-jax")
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    print(f"--help: {spread([_seconds_until('Presets', '--help') for _ in range(3)])} s")
    firsts = []
    for _ in range(flags.rounds):
        with tempfile.TemporaryDirectory() as folder:
            firsts.append(_seconds_until("is done", "--config=demo", f"--model_dir={folder}"))
    print(f"The demo's first step: {spread(firsts, 1)} s")
    load_tensorflow()
    for engine in flags.engines.split(","):
        _report_overhead(engine, flags.rounds)


if __name__ == "__main__":
    main()
