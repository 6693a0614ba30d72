"""Times the tuned step against the textbook step: 32 px, ch 32, batch 32, float32.

python -m benchmarks.step_speed
"""

import statistics

from benchmarks.harness import spread
from configs.config import Config
from configs.data_description import DataDescription
from configs.environment import load_tensorflow
from configs.presets import CIFAR10
from configs.size import Size

_ROUNDS, _LEAST_RATIO = 5, 1.3
_SETTINGS = {"ch": 32, "batch_size": 32, "d_steps": 1, "labels": "classes", "precision": "float32"}


def main() -> None:
    load_tensorflow()
    from benchmarks.bare_step import BareStep, matmul_flops_per_second

    data = DataDescription("progan", 32, (32, 32, 3), 3, Size(32, 32), {}, "", num_classes=10)
    steps = {
        form: BareStep(Config(**{**CIFAR10, **_SETTINGS}, form=form), data)
        for form in ("textbook", "tuned")
    }
    rounds = [{form: step.seconds(2) for form, step in steps.items()} for _ in range(_ROUNDS)]
    peak = matmul_flops_per_second()
    print(f"This CPU multiplies matrices at {peak / 1e9:.0f} GFLOP/s.")
    for form, step in steps.items():
        seconds = [times[form] for times in rounds]
        share = step.flops() / statistics.median(seconds) / peak
        print(f"{form}: {spread(seconds)} s, {step.flops() / 1e9:.0f} GFLOP, {share:.0%} of peak")
    ratios = [times["textbook"] / times["tuned"] for times in rounds]
    print(f"The tuned step is {spread(ratios)} times as fast.")
    if statistics.median(ratios) < _LEAST_RATIO:
        raise SystemExit(f"That is under {_LEAST_RATIO}.")


if __name__ == "__main__":
    main()
