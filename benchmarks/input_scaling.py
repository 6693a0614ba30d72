"""Memory and the time to the first batch, for a set and for one ten times its size.

python -m benchmarks.input_scaling [--records 50000]
"""

import argparse
import concurrent.futures
import multiprocessing
import resource
import tempfile
import time

from benchmarks.input_speed import BATCH, write_raw
from configs.environment import load_tensorflow
from configs.size import Size
from records.detect import open_dataset

SIDE = 32


def measure(folder: str, records_to_read: int) -> tuple[float, float, float]:
    """Seconds to index, seconds from then to the first batch, and the peak memory in MB."""
    load_tensorflow()
    from input import InputOptions, input_fn

    began = time.perf_counter()
    dataset = open_dataset(folder)
    indexed = time.perf_counter()
    batches = iter(input_fn(dataset, InputOptions(Size(SIDE, SIDE), "classes"), BATCH))
    next(batches)
    first = time.perf_counter()
    for _ in range(records_to_read // BATCH):
        next(batches)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return indexed - began, first - indexed, peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=50_000, help="in the smaller set")
    small = parser.parse_args().records
    print("  records  index, s  first batch, s  peak, MB")
    results = []
    for count in (small, 10 * small):
        # A new process for each, as a peak cannot be reset.
        pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with tempfile.TemporaryDirectory() as folder, pool:
            write_raw(folder, count, SIDE)
            results.append(pool.submit(measure, folder, 10 * small).result())
        print("{:>9,} {:>9.2f} {:>15.2f} {:>9.0f}".format(count, *results[-1]))
    ratios = [large / base for base, large in zip(*results, strict=True)]
    print("    ratio {:>9.2f} {:>15.2f} {:>9.2f}".format(*ratios))


if __name__ == "__main__":
    main()
