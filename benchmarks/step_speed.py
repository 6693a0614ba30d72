"""Times the tuned step against the textbook step, without an engine.

python -m benchmarks.step_speed [--case biggan] [--precision bfloat16]
"""

import argparse
import dataclasses
import statistics

from benchmarks.harness import spread
from configs.data_description import DataDescription
from configs.environment import load_tensorflow
from configs.hardware import this_cpu
from configs.presets import CIFAR10
from configs.resolve import resolve
from configs.size import Size

_ROUNDS, _LEAST_GAIN = 5, 1.3
# The side of the pictures, a preset, and flags.
_CASES: dict[str, tuple[int, dict | None, dict]] = {
    "auto64": (64, None, {}),
    "auto256": (256, None, {}),
    "biggan": (32, CIFAR10, {"ch": 32, "batch_size": 32, "d_steps": 1}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", choices=_CASES, default="auto256")
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    flags = parser.parse_args()
    load_tensorflow()
    from benchmarks.bare_step import BareStep, matmul_flops_per_second

    side, preset, given = _CASES[flags.case]
    data = DataDescription(
        "progan", 3000, (side, side, 3), 3, Size(side, side), {}, "", num_classes=10
    )
    config = resolve(given | {"precision": flags.precision}, preset, data, this_cpu()).config
    steps = {
        form: BareStep(dataclasses.replace(config, form=form), data)
        for form in ("textbook", "tuned")
    }
    rounds = [{form: step.seconds(2) for form, step in steps.items()} for _ in range(_ROUNDS)]
    peak = matmul_flops_per_second(flags.precision)
    print(f"This CPU multiplies {flags.precision} matrices at {peak / 1e9:.0f} GFLOP/s.")
    for form, step in steps.items():
        seconds, flops = [times[form] for times in rounds], step.flops()
        share = flops / statistics.median(seconds) / peak
        print(f"{form}: {spread(seconds, 3)} s, {flops / 1e9:.1f} GFLOP, {share:.0%} of peak")
    ratios = [times["textbook"] / times["tuned"] for times in rounds]
    print(f"The tuned step is {spread(ratios)} times as fast.")
    if flags.case == "biggan" and statistics.median(ratios) < _LEAST_GAIN:
        raise SystemExit(f"That is under {_LEAST_GAIN}.")


if __name__ == "__main__":
    main()
