"""Opens whatever a path holds as a source of images."""

from configs.errors import UserError
from records import pictures, storage
from records.detect import open_dataset
from records.layout import NoRecords
from records.sources import idx
from records.sources.base import Source
from records.sources.from_records import RecordSource
from records.sources.image_files import ImageFiles
from records.sources.trees import Folder, Zip

_MAX_PREVIEWS = 2  # So few images beside a zip are no data set.


def _tree(path: str, leave_out: str) -> Folder | Zip | None:
    if not storage.is_dir(path):
        return Zip(path) if storage.read_bytes(path, 0, 2) == b"PK" else None
    return Folder(path, leave_out)


def open_images(path: str, labels: str = "auto", leave_out: str = "") -> Source | None:
    """IDX files, a zip or image files; None if there are none. Never enters `leave_out`."""
    path = storage.absolute(path)
    with storage.explained(path, "read"):
        if found := idx.find(path):
            return found
        tree = _tree(path, leave_out)
        if tree is None:
            return None
        zips = [name for name in tree.sizes if name.lower().endswith(".zip")]
        loose = sum(map(pictures.has_picture_name, tree.sizes))
        if isinstance(tree, Zip) or not zips or loose > _MAX_PREVIEWS:
            files = ImageFiles(tree, labels)
            return files if files.counts["train"] else None
    if len(zips) > 1:
        raise UserError(f"{path} holds several zips: {', '.join(zips[:5])}. Give the path of one.")
    return open_images(storage.join(path, zips[0]), labels)


def open_source(path: str, labels: str = "auto") -> Source:
    """labels: auto, none, folders, or the path of a table; the last two are for image files."""
    source: Source | None
    try:
        source = RecordSource(open_dataset(path))
    except NoRecords:
        source = open_images(path, labels)
        if source is None:
            raise
    if labels not in ("auto", "none") and not isinstance(source, ImageFiles):
        raise UserError(
            f"--labels={labels} is for image files, but {path} holds {source.format} data. "
            "Leave it out, or pass --labels=none."
        )
    return source
