"""Times whole training runs against BigGAN-PyTorch's step, in turns, on the same cores.

python -m benchmarks.against_peer CHECKOUT PYTHON_WITH_TORCH [--case 32] [--precision float32]
"""

import argparse
import dataclasses
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile

import numpy as np
from PIL import Image

from benchmarks.harness import ROOT, spread, trainer_command
from training.events import read_scalars


@dataclasses.dataclass(frozen=True)
class Case:
    resolution: int
    ch: int
    batch: int
    attention: int


CASES = {"32": Case(32, 32, 32, 0), "128": Case(128, 32, 8, 64)}


def _measured(command: list[str]) -> tuple[str, float]:
    """What the command printed, and its peak memory in MB."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed:\n{output}")
    return output, usage.ru_maxrss / 1024


def _write_records(folder: pathlib.Path, side: int) -> pathlib.Path:
    random = np.random.RandomState(0)
    for number in range(200):
        path = folder / "pictures" / str(number % 10) / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.randint(0, 256, (side, side, 3), np.uint8)).save(path)
    create = [sys.executable, ROOT / "dataset_tool.py", "create", folder / "pictures"]
    subprocess.run([*map(str, create), str(folder / "records")], check=True, capture_output=True)
    return folder / "records"


def _ours(case: Case, records: pathlib.Path, arguments: argparse.Namespace) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as run:
        _, memory = _measured(
            trainer_command(
                *("--mode=train", "--config=cifar10", "--d_steps=1", "--save_summary_steps=1"),
                *(f"--data_dir={records}", f"--model_dir={run}", f"--ch={case.ch}"),
                *(f"--resolution={case.resolution}", f"--batch_size={case.batch}"),
                *(f"--attention_resolution={case.attention}", "--iterations_per_loop=1"),
                *(f"--precision={arguments.precision}", f"--train_steps={arguments.steps + 1}"),
                "--standing_passes=1",
            )
        )
        paces = read_scalars(run)["throughput/steps_per_second"].values()
    return 1 / statistics.median(paces), memory


def _peer(case: Case, arguments: argparse.Namespace) -> tuple[float, float]:
    settings = [*dataclasses.astuple(case), arguments.precision, arguments.steps]
    script = str(ROOT / "benchmarks" / "peer_step.py")
    output, memory = _measured([arguments.python, script, arguments.checkout, *map(str, settings)])
    return float(output.split()[-1]), memory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", help="A checkout of ajbrock/BigGAN-PyTorch.")
    parser.add_argument("python", help="A Python that has torch and NumPy.")
    parser.add_argument("--case", choices=CASES, default="32")
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--steps", type=int, default=5, help="Timed in each round.")
    arguments = parser.parse_args()
    case = CASES[arguments.case]
    with tempfile.TemporaryDirectory() as folder:
        records = _write_records(pathlib.Path(folder), case.resolution)
        rounds = [
            (_ours(case, records, arguments), _peer(case, arguments))
            for _ in range(arguments.rounds)
        ]
    print(f"{case}, {arguments.precision}")
    for name, results in zip(["biggan-tpu", "peer"], zip(*rounds, strict=True), strict=True):
        seconds, memory = zip(*results, strict=True)
        print(f"{name}: {spread(seconds)} s a step, peak {spread(memory, 0)} MB")
    print(f"Speed-up: {spread([peer[0] / ours[0] for ours, peer in rounds])}")


if __name__ == "__main__":
    main()
