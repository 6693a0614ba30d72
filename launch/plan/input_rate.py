"""How many images a second the input pipeline gives on this machine."""

import time

from configs.size import Size
from input import InputOptions, input_fn
from records.dataset import Dataset

_WARM_UP_SECONDS, _SECONDS = 1.0, 2.0


def is_ready_made(dataset: Dataset, size: Size) -> bool:
    """Whether the records hold plain pixels of this size, so that no other could be read faster."""
    is_raw = dataset.records.format.pixels != "encoded"
    is_even = "train" not in dataset.survey.varied_splits
    return is_raw and is_even and dataset.level_for("train", size).shape[:2] == size


def measure_input_rate(dataset: Dataset, options: InputOptions, batch_size: int) -> float:
    batches = iter(input_fn(dataset, options, batch_size, allow_planes=True))
    next(batches)

    def rate_over(seconds: float) -> float:
        began, images = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - began) < seconds or not images:
            next(batches)
            images += batch_size
        return images / elapsed

    rate_over(_WARM_UP_SECONDS)  # Empties the buffers that filled before the first batch.
    return rate_over(_SECONDS)
