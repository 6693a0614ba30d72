"""How much faster swd and msssim are than plain NumPy and SciPy, at 128 px.

python -m benchmarks.metric_speed [--images N] [--rounds N]
"""

import argparse
import statistics
import time
from collections.abc import Callable

import numpy as np

from benchmarks import metric_references as plain
from configs.environment import load_tensorflow
from configs.scoring_options import ScoringOptions

_BATCH = 64


def race(name: str, rounds: int, ours: Callable[[], float], baseline: Callable[[], float]) -> None:
    ours()  # Traces the functions.
    wall_ratios, cpu_ratios = [], []
    for _ in range(rounds):
        values, walls, cpus = [], [], []
        for contender in (ours, baseline):
            wall, cpu = time.perf_counter(), time.process_time()
            values.append(contender())
            walls.append(time.perf_counter() - wall)
            cpus.append(time.process_time() - cpu)
        wall_ratios.append(walls[1] / walls[0])
        cpu_ratios.append(cpus[1] / cpus[0])
    print(
        f"{name}: {statistics.median(wall_ratios):.1f}x by the clock, "
        f"{statistics.median(cpu_ratios):.1f}x by CPU time "
        f"(values {values[0]:.4f} and, plain, {values[1]:.4f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=256, help="in each set")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    load_tensorflow()
    from evaluation.metrics.base import Context, Metric, Statistics
    from evaluation.metrics.msssim import MsSsim
    from evaluation.metrics.swd import Swd

    def batches(images: np.ndarray) -> list[np.ndarray]:
        return [images[start : start + _BATCH] for start in range(0, len(images), _BATCH)]

    def summarise(metric: Metric, images: np.ndarray) -> Statistics:
        metric.begin(len(images))
        for batch in batches(images):
            metric.feed(batch)
        return metric.end()

    reals = plain.textures(flags.images, 128, 128)
    fakes = plain.textures(flags.images, 128, 128, seed=1) // 32 * 32
    swd, msssim = Swd(Context(ScoringOptions())), MsSsim(Context(ScoringOptions()))
    print(f"{flags.images} images of 128 px in each set, nothing cached, NumPy {np.__version__}")
    race(
        "swd",
        flags.rounds,
        lambda: swd.compare(summarise(swd, reals), summarise(swd, fakes))["swd"],
        lambda: float(np.mean(plain.swd(reals, fakes))),
    )
    race(
        "msssim",
        flags.rounds,
        lambda: msssim.compare({}, summarise(msssim, fakes))["msssim"],
        lambda: float(np.concatenate([plain.msssim(batch) for batch in batches(fakes)]).mean()),
    )


if __name__ == "__main__":
    main()
