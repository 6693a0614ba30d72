"""Image files in a folder or a zip, labelled by subfolders, `dataset.json` or a table."""

import posixpath
from collections.abc import Iterator, Sequence

from configs.console import log
from configs.errors import UserError
from records import pictures, storage
from records.file_names import SPLIT_NAMES
from records.sources import csv_labels, json_labels, label_table
from records.sources.base import Item, Source
from records.sources.label_table import ImageFinder, LabelTable
from records.sources.trees import Folder, Zip

MAX_LABEL_FILE_BYTES = 1 << 30
_NEVER_IMAGES = (".txt", ".json", ".csv", ".tsv", ".xml", ".xmp", ".md", ".npy", ".tfrecords")


def _images_in(tree: Folder | Zip) -> list[str]:
    """By file name first: numbered images keep their order, whatever folders they are in."""
    images = {name for name in tree.sizes if pictures.has_picture_name(name)}
    # A pipe or a device has no size, and may never answer.
    others = [name for name, size in tree.sizes.items() if size and name not in images]
    others = [name for name in others if not name.lower().endswith(_NEVER_IMAGES)]
    starts = zip(others, tree.starts(others), strict=True)
    images |= {name for name, start in starts if pictures.has_picture_start(start)}
    return sorted(images, key=lambda name: (posixpath.basename(name), name))


def _by_split(images: list[str]) -> dict[str, dict[str, str]]:
    """Each split's images, with their paths below the split's folder."""
    folders = {image.partition("/")[0] for image in images if "/" in image}
    splits = {SPLIT_NAMES.get(folder.lower()) for folder in folders}
    if "train" not in splits or None in splits:  # A class may be called "train", too.
        return {"train": {image: image for image in images}}
    found: dict[str, dict[str, str]] = {"train": {}}
    for image in images:
        folder, _, below = image.partition("/")
        found.setdefault(SPLIT_NAMES[folder.lower()] if below else "train", {})[image] = (
            below or image
        )
    return found


def _read_table(source: str, data: bytes, images: list[str]) -> LabelTable:
    is_json = csv_labels.decode_text(data[:64]).lstrip().startswith("{")
    reader = json_labels if is_json or source.lower().endswith(".json") else csv_labels
    return reader.read(source, data, ImageFinder(images))


class ImageFiles(Source):
    def __init__(self, tree: Folder | Zip, labels: str = "auto"):
        """labels: auto, folders, none, or the path of a CSV or JSON file."""
        self.tree, self.path, self.format = tree, tree.path, tree.format
        images = _images_in(tree)
        self._splits = _by_split(images)
        self._label_files = 0
        self._table = self._find_labels(images, labels) if images else LabelTable()
        self.labels = self._table.space
        self.counts = {split: len(names) for split, names in self._splits.items()}
        skipped = {
            "files that are not images": len(tree.sizes) - len(images) - self._label_files,
            "hidden files and folders": tree.hidden,
        }
        self.notes = tuple(f"Skipped {what}: {count}." for what, count in skipped.items() if count)

    def _find_labels(self, images: list[str], choice: str) -> LabelTable:
        if choice == "none":
            return LabelTable()
        if choice not in ("auto", "folders"):
            path = storage.absolute(choice)
            if not storage.exists(path) or storage.is_dir(path):
                raise UserError(
                    f"--labels is {choice!r}. Expected auto, folders, none, or a file that exists."
                )
            _check_size(path, storage.size(path))
            return _read_table(path, storage.read_bytes(path), images)
        beside = [name for name in self.tree.sizes if "/" not in name and choice == "auto"]
        tables = {}
        for name in [name for name in beside if name.lower() == "dataset.json"] or [
            name for name in beside if name.lower().endswith((".csv", ".tsv"))
        ]:
            path = storage.join(self.path, name)
            _check_size(path, self.tree.sizes[name])
            try:
                tables[name] = _read_table(path, self.tree.read(name), images)
            except csv_labels.NamesNoImage:
                if "label" in name.lower():
                    raise
        if len(tables) > 1:
            raise UserError(
                f"{self.path} has several tables of labels: {', '.join(tables)}. Keep one, or "
                "choose with `dataset_tool.py create --labels=FILE`."
            )
        self._label_files = len(tables)
        return tables.popitem()[1] if tables else self._classes_from_folders()

    def _classes_from_folders(self) -> LabelTable:
        train = self._splits["train"]
        loose = [image for image, below in train.items() if "/" not in below]
        if 2 * len(loose) >= len(train):
            if len(loose) < len(train):
                log.warning("Most images lie outside the subfolders, so these are not classes.")
            return LabelTable()
        if loose:
            log.warning(f"Skipped {len(loose)} images outside the class folders, as {loose[0]}.")
            self._splits["train"] = {i: below for i, below in train.items() if "/" in below}
        return label_table.from_names(
            {
                image: below.partition("/")[0]
                for names in self._splits.values()
                for image, below in names.items()
                if "/" in below
            }
        )

    def items(self, split: str, numbers: Sequence[int] | None = None) -> Iterator[Item]:
        places = range(self.count(split)) if numbers is None else numbers
        names, table = list(self._splits[split]), self._table
        with self.tree.reader() as read:
            for name in (names[number] for number in places):
                path = storage.join(self.path, name)
                yield Item(path, read(name), table.classes.get(name), table.vectors.get(name))


def _check_size(path: str, size: int) -> None:
    if size > MAX_LABEL_FILE_BYTES:
        raise UserError(f"{path} has {size:,} bytes; the limit is {MAX_LABEL_FILE_BYTES:,}.")
