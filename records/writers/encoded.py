"""JPEG and PNG files in one record file, a fraction of the size of raw pixels."""

from records.writers.base import Writer, prefixed

WRITER = Writer(lambda place: f"{prefixed(place)}.tfrecords", raw_features=None)
