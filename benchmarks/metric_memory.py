"""Peak memory of the whole process, for swd on 16,384 images of 128 px or prdc on 50,000 features.

python -m benchmarks.metric_memory swd|prdc [--count N] [--width N]
"""

import argparse
import resource
import sys
import time
from unittest import mock

import numpy as np

from benchmarks.metric_references import textures
from configs.environment import load_tensorflow
from configs.scoring_options import ScoringOptions

_BATCH = 64
_COUNTS = {"swd": 16384, "prdc": 50000}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("metric", choices=_COUNTS)
    parser.add_argument("--count", type=int, help="in each of the two sets")
    parser.add_argument("--width", type=int, default=2048, help="of prdc's features")
    flags = parser.parse_args()
    count = flags.count or _COUNTS[flags.metric]
    load_tensorflow()
    from evaluation.metrics.registry import find_metric

    # The features are drawn here, so no network is loaded.
    metric = find_metric(flags.metric)(mock.Mock(options=ScoringOptions()))
    rng = np.random.default_rng(0)
    began, sets = time.perf_counter(), []
    for _ in ("reals", "fakes"):
        metric.begin(count)
        for start in range(0, count, _BATCH):
            size = min(_BATCH, count - start)
            if metric.features:
                metric.feed(rng.standard_normal([size, flags.width], np.float32))
            else:
                metric.feed(textures(size, 128, 128, seed=int(rng.integers(1 << 30))))
        sets.append(metric.end())
    value = metric.compare(*sets)[metric.name]
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    print(
        f"{metric.name} = {value:.4f} on two sets of {count}: peak {peak / 1e9:.2f} GB, "
        f"{time.perf_counter() - began:.0f} s"
    )


if __name__ == "__main__":
    main()
