"""The files that make up one data set, as detection finds them."""

import dataclasses
from typing import NamedTuple

from records import storage
from records.formats.base import Format
from records.metadata import Metadata
from records.pictures import Shape


class DataFile(NamedTuple):
    name: str  # Relative to the set's folder.
    size: int
    modified: float


@dataclasses.dataclass(frozen=True)
class Level:
    """All the images of one split, at one resolution."""

    files: tuple[DataFile, ...]
    shape: Shape  # Of the first record.
    named_side: int | None  # 2^NN, from -rNN.
    has_classes: bool  # In the records themselves, as are the attributes.
    attributes: int


@dataclasses.dataclass(frozen=True)
class Split:
    levels: tuple[Level, ...]  # Largest first.
    label_file: DataFile | None


@dataclasses.dataclass(frozen=True)
class RecordSet:
    folder: str
    format: Format
    splits: dict[str, Split]  # "train" comes first.
    metadata: Metadata
    faults: tuple[str, ...]  # Files that are missing, or hold no records that can be read.

    def path(self, name: str) -> str:
        return storage.join(self.folder, name)
