"""The grid that training writes at each checkpoint, and the grid of reals beside it."""

import numpy as np

from configs.size import Size
from evaluation.sampler import Sampler
from input import read_spread
from records import storage
from records.dataset import Dataset
from training import events
from training.run import Run

_SEED = 2**31 + 1  # Beyond any --seed.
_MOST_ROWS, _WIDEST_PIXELS, _REALS_PIXELS = 20, 2048, 2**25


def tile(images: np.ndarray, columns: int) -> np.ndarray:
    """Shapes: [N, H, W, C] -> [rows x H, columns x W, C]. Cells left over are black."""
    _, height, width, channels = images.shape
    padded = np.pad(images, [(0, -len(images) % columns), (0, 0), (0, 0), (0, 0)])
    cells = padded.reshape(-1, columns, height, width, channels)
    return cells.swapaxes(1, 2).reshape(-1, columns * width, channels)


def grid_path(run: Run, step: int) -> str:
    return run.file("samples", f"step-{step:08d}.png")


def grid_steps(run: Run) -> list[int]:
    names = (entry.name for entry in storage.list_dir(run.file("samples")))
    numbers = (name[5:-4] for name in names if name.startswith("step-") and name.endswith(".png"))
    return sorted(int(number) for number in numbers if number.isdecimal())


def grid_classes(run: Run) -> list[int]:
    """The class of each row; with too many classes for one picture, an even spread of them."""
    if run.config.labels != "classes":
        return []
    rows = min(run.label_size, _most_cells(run.config.resolution).height)
    return np.linspace(0, run.label_size - 1, rows).round().astype(int).tolist()


def write_grid(sampler: Sampler, step: int) -> None:
    run = sampler.run
    rows, columns = _shape(run)
    if classes := grid_classes(run):
        labels = np.repeat(np.equal.outer(classes, np.arange(run.label_size)), columns, 0)
    else:
        labels = sampler.labels(rows * columns)
    images = sampler.generate(sampler.latents(rows * columns, _SEED), labels)
    _write(run, step, "samples", grid_path(run, step), tile(images, columns))


def write_reals(run: Run, dataset: Dataset) -> None:
    """Laid out as the samples are. A class that is rare may not fill its row."""
    path = run.file("samples", "reals.png")
    if storage.exists(path):
        return
    rows, columns = _shape(run)
    classes = grid_classes(run)
    affordable = _REALS_PIXELS // int(np.prod(run.config.resolution))
    wanted = min(4 * columns * run.label_size, affordable) if classes else 0
    images, labels = read_spread(dataset, run.input_options, max(wanted, rows * columns))
    if classes and wanted >= columns * run.label_size:
        cells = np.zeros((rows, columns, *images.shape[1:]), np.uint8)
        for row, label in zip(cells, classes, strict=True):
            found = images[labels[:, label] > 0][:columns]
            row[: len(found)] = found
        images = cells.reshape(-1, *images.shape[1:])
    _write(run, 0, "reals", path, tile(images[: rows * columns], columns))


def _most_cells(size: Size) -> Size:
    return Size(*(int(np.clip(_WIDEST_PIXELS // side, 2, _MOST_ROWS)) for side in size))


def _shape(run: Run) -> Size:
    most = _most_cells(run.config.resolution)
    return Size(len(grid_classes(run)) or min(most.height, 8), min(most.width, 16))


def _write(run: Run, step: int, tag: str, path: str, picture: np.ndarray) -> None:
    events.write_events(run.path, step, images={tag: picture})
    storage.write_bytes(path, events.encode_png(picture))
