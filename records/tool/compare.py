"""`dataset_tool.py compare`: image by image, in stored order."""

import argparse
import hashlib

from configs.console import Progress, log
from records.parallel import ordered_map
from records.sources.base import Item, Source
from records.sources.opening import open_source

_PLACES_SHOWN = 5


def _digests(item: Item) -> tuple[bytes, bytes]:
    pixels = item.pixels_or_refuse()
    vector = None if item.vector is None else item.vector.tolist()
    image = hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes())
    return image.digest(), hashlib.sha256(repr((item.label, vector)).encode()).digest()


def _read(source: Source, split: str) -> list[tuple[bytes, bytes]]:
    digests = []
    with Progress("Reading", source.count(split)) as progress:
        for pair in ordered_map(_digests, source.items(split)):
            digests.append(pair)
            progress.advance()
    return digests


def run(flags: argparse.Namespace) -> int:
    sources = open_source(flags.source), open_source(flags.other)
    counts = [source.count(flags.split) for source in sources]
    first, second = (_read(source, flags.split) for source in sources)
    kinds = ["images"] if flags.ignore_labels else ["images", "labels"]
    same = counts[0] == counts[1]
    if not same:
        log.info(f"{flags.source} has {counts[0]} images, and {flags.other} has {counts[1]}.")
    for part, kind in enumerate(kinds):
        differing = [n for n in range(min(counts)) if first[n][part] != second[n][part]]
        places = ", ".join(map(str, differing[:_PLACES_SHOWN]))
        where = f" (first differences: {places})" if differing else ""
        log.info(f"Identical {kind}: {min(counts) - len(differing)} / {max(counts)}{where}")
        same = same and not differing
    unordered = [sorted(pair[: len(kinds)] for pair in digests) for digests in (first, second)]
    if not same and unordered[0] == unordered[1]:
        log.info(f"The sets hold the same {' and '.join(kinds)}, in another order.")
    return 0 if same else 1
