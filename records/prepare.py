"""Turns `--data_dir` into records that are ready to train on."""

from configs.console import log
from configs.size import Size
from records import storage
from records.dataset import Dataset
from records.detect import open_dataset
from records.layout import NoRecords
from records.metadata import SIDECAR, UNFINISHED, read_sidecar
from records.sources import trees
from records.sources.base import Source
from records.sources.image_files import ImageFiles
from records.sources.opening import open_images
from records.sources.shapes import Shapes
from records.writers.create import create
from records.writers.plan import CreateOptions

_OURS = "run: "  # Starts the origin of a set that may be replaced, as it can be made again.


def _origin(source: Source) -> str:
    files = trees.signature(source.tree) if isinstance(source, ImageFiles) else source.counts
    return f"{_OURS}{source.format} {files}"


def _converted(source: Source, run_dir: str, size: Size | None) -> Dataset:
    folder, origin = storage.join(run_dir, "data"), _origin(source)
    unfinished = storage.exists(storage.join(folder, UNFINISHED))
    found = ""
    if not unfinished and storage.exists(storage.join(folder, SIDECAR)):
        found = read_sidecar(folder).origin
    if found.startswith(_OURS):
        dataset = open_dataset(folder, run_dir)
        if storage.exists(storage.join(run_dir, "config.json")):  # The run has begun on it.
            if found != origin:
                log.warning(
                    f"The run was not converted from {source.path} as it is now, and keeps its "
                    f"own copy in {folder}. Start a new run to train on other images."
                )
            return dataset
        if found == origin and size in (None, dataset.description.natural_size):
            return dataset
    built_in = isinstance(source, Shapes)
    if not built_in:
        log.info(f"Converting {source.path} to records in {folder}. This happens once.")
    options = CreateOptions(resolution=size, overwrite=unfinished or found.startswith(_OURS))
    create(source, folder, options, origin, quiet=built_in)
    return open_dataset(folder)


def prepare_dataset(data_dir: str, run_dir: str, size: Size | None = None) -> Dataset:
    """Records are read in place. Anything else is converted once, into `run_dir`/data.

    An empty `data_dir` means the built-in shapes. `size` is the resolution that the user
    asked for, if any: images are converted at that size, or else at one that suits them.
    """
    if not data_dir:
        return _converted(Shapes(), run_dir, None)
    try:
        return open_dataset(data_dir, run_dir)
    except NoRecords:
        source = open_images(data_dir, leave_out=storage.absolute(run_dir))
        if source is None:
            raise
    return _converted(source, run_dir, size)
