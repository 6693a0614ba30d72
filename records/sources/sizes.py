"""Measures a source's images without decoding them."""

import collections

from configs.console import Progress
from records.parallel import ordered_map
from records.pictures import BadPicture
from records.sources.base import Item, Source


def _measure(item: Item) -> tuple[int, ...] | str:
    try:
        return item.shape()
    except BadPicture as error:
        return f"{item.name}: {error}"


def measure(source: Source, split: str = "train") -> tuple[collections.Counter, list[str]]:
    """How many images have each (H, W, C), and what is wrong with those that have none."""
    if source.shape:
        return collections.Counter({source.shape: source.count(split)}), []
    shapes: collections.Counter = collections.Counter()
    faults = []
    with Progress("Measuring", source.count(split)) as progress:
        for result in ordered_map(_measure, source.items(split)):
            if isinstance(result, str):
                faults.append(result)
            else:
                shapes[result] += 1
            progress.advance()
    return shapes, faults
