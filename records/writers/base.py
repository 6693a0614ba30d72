"""What a writer has to say about its format, and the pyramid that two of them share."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from configs.size import Size

FeatureValues = dict[str, bytes | list[int]]


class Place(NamedTuple):
    """Where a record goes."""

    name: str  # Of the set.
    split: str
    level: int  # The NN of -rNN.
    shard: int
    shards: int


@dataclasses.dataclass(frozen=True)
class Writer:
    file_name: Callable[[Place], str]
    # Pixels [H, W, C], not yet rounded -> a record's features. None for image files as they are.
    raw_features: Callable[[np.ndarray], FeatureValues] | None
    sharded: bool = False
    labels_inside: bool = False  # Or else in a .labels file.


def level_of(size: Size) -> int:
    """The NN of -rNN: the longer side is at most 2^NN."""
    return (max(size) - 1).bit_length()


def halved(pixels: np.ndarray) -> np.ndarray:
    """The mean of each 2x2, unrounded. [H, W, C] -> float32 [H / 2, W / 2, C]."""
    rows = pixels[0::2].astype(np.float32) + pixels[1::2]
    return (rows[:, 0::2] + rows[:, 1::2]) * np.float32(0.25)


def pyramid(pixels: np.ndarray) -> Iterator[np.ndarray]:
    """The image, then its halves down to 4 px, for as long as both sides are even."""
    yield pixels
    while all(side % 2 == 0 and side >= 8 for side in pixels.shape[:2]):
        pixels = halved(pixels)
        yield pixels


def prefixed(place: Place) -> str:
    return place.name if place.split == "train" else f"{place.split}-{place.name}"
