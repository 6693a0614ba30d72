"""What input, summaries, checkpoints and grids add to the bare step, and how soon runs start.

It trains `auto`'s CPU model, whose quick steps make the rest weigh the most.

python -m benchmarks.overhead
"""

import statistics
import subprocess
import tempfile
import time

from benchmarks.harness import spread, trainer_command
from configs.environment import load_tensorflow
from training import checkpoints, events
from training.run import Run, open_run

_STEPS, _ROUNDS = 150, 4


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


def main() -> None:
    print(f"--help: {spread([_seconds_until('Presets', '--help') for _ in range(3)])} s")
    with tempfile.TemporaryDirectory() as folder:
        first = _seconds_until("is done", "--config=demo", f"--model_dir={folder}")
    print(f"The demo's first step: {first:.1f} s")
    load_tensorflow()
    from benchmarks.bare_step import BareStep

    bare, saving = None, 0.0
    shares: dict[str, list[float]] = {"estimator": [], "strategy": []}
    for engine in list(shares) * _ROUNDS:
        with tempfile.TemporaryDirectory() as folder:
            before: list[float] = [bare.seconds(10) for _ in range(3)] if bare else []
            whole = _step_seconds(folder, engine)
            run = open_run(folder, {"mode": "train"})
            if bare is None:
                bare, saving = BareStep(run.config, run.data), _checkpoint_seconds(run)
        alone = statistics.median(before + [bare.seconds(10) for _ in range(3)])
        shares[engine].append(
            100 * ((whole + saving / run.config.save_checkpoints_steps) / alone - 1)
        )
    print(f"The bare step takes {alone:.3f} s, and a checkpoint's work {saving:.2f} s.")
    for engine, values in shares.items():
        print(f"{engine}: {spread(values, 1)} % on top of the bare step")


if __name__ == "__main__":
    main()
