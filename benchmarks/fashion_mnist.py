"""Shows that the trainer learns Fashion-MNIST: a classifier must recognise its samples.

python -m benchmarks.fashion_mnist WORK_FOLDER    (needs Debian's dataset-fashion-mnist)
"""

import argparse
import pathlib
import subprocess
import sys
from typing import TYPE_CHECKING

import numpy as np

from benchmarks.harness import ROOT, train
from configs.environment import load_tensorflow
from records.detect import open_dataset
from training import checkpoints
from training.run import open_run

if TYPE_CHECKING:
    from benchmarks.judge import Judge

_SAMPLES, _LEAST_ACCURACY, _LEAST_VARIETY = 2000, 0.8, 0.5
SMALL_MODEL = ("--config=fashion_mnist", "--ch=8", "--batch_size=32", "--d_steps=1")


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("work", type=pathlib.Path, help="Holds the records and the runs.")
    parser.add_argument("--idx", default="/usr/share/datasets/fashion-mnist", help="IDX files.")
    return parser


def records_and_judge(work: pathlib.Path, idx: str) -> tuple[pathlib.Path, "Judge"]:
    records = work / "records"
    if not records.exists():
        create = [sys.executable, str(ROOT / "dataset_tool.py"), "create", idx, str(records)]
        subprocess.run([*create, "--resolution", "32"], check=True)
    load_tensorflow()
    from benchmarks.judge import Judge

    return records, Judge(open_dataset(str(records)), work / "judge.npz")


def samples_of(run: pathlib.Path, count: int) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Images and the classes asked for, by the step of each checkpoint."""
    from evaluation.sampler import Sampler

    sampler, samples = Sampler(open_run(str(run))), {}
    labels = sampler.labels(count)
    for step in checkpoints.list_steps(str(run)):
        sampler.load(step)
        samples[step] = sampler.generate(sampler.latents(count, 0), labels), labels.argmax(1)
    return samples


def _spreads(images: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return np.array([images[classes == label].std(0).mean() for label in range(10)])


def main() -> None:
    arguments = parser_for(__doc__).parse_args()
    records, judge = records_and_judge(arguments.work, arguments.idx)
    run = arguments.work / "fashion"
    train(
        *SMALL_MODEL,
        *(f"--data_dir={records}", f"--model_dir={run}", "--train_steps=4000"),
        *("--save_checkpoints_steps=500", "--keep_checkpoint_max=0"),
    )
    print(f"The classifier gets {judge.test_accuracy:.1%} of the real test images right.")
    print("step  recognised  least variety of a class, against the reals'  Fréchet distance")
    for step, (images, asked) in samples_of(run, _SAMPLES).items():
        accuracy = np.mean(judge.look_at(images)[1] == asked)
        variety = min(_spreads(images, asked) / _spreads(judge.test_images, judge.test_classes))
        print(f"{step:<6}{accuracy:<12.1%}{variety:<46.2f}{judge.distance(images):.2f}")
    alarms = (run / "log.txt").read_text().count("may have collapsed")
    print(f"Collapse alarms: {alarms}")
    if accuracy < _LEAST_ACCURACY or variety < _LEAST_VARIETY or alarms:
        raise SystemExit("The run did not learn well enough.")


if __name__ == "__main__":
    main()
