"""Glow's layout: shards for each split and resolution, channel last, rounded down."""

import numpy as np

from records.writers.base import FeatureValues, Place, Writer


def _file_name(place: Place) -> str:
    shard = f"s-{place.shard:04d}-of-{place.shards:04d}"
    return f"{place.split}/{place.split}-r{place.level:02d}-{shard}.tfrecords"


def _features(pixels: np.ndarray) -> FeatureValues:
    return {"shape": list(pixels.shape), "data": pixels.astype(np.uint8).tobytes()}


WRITER = Writer(_file_name, _features, sharded=True, labels_inside=True)
