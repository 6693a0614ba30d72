"""`dataset_tool.py create`."""

import argparse

from configs.console import log
from configs.size import Size
from records import storage
from records.sources.opening import open_source
from records.writers import destination
from records.writers.create import create
from records.writers.plan import CreateOptions


def run(flags: argparse.Namespace) -> None:
    options = CreateOptions(
        format=flags.format,
        resolution=None if flags.resolution is None else Size.parse(flags.resolution),
        fit=flags.fit,
        enlarge=flags.enlarge,
        channels=flags.channels,
        labels=flags.labels != "none",
        class_names=tuple(name.strip() for name in flags.class_names.split(",") if name.strip()),
        validation=flags.validation,
        shards=flags.shards,
        validation_shards=flags.validation_shards,
        shuffle=flags.shuffle,
        skip_unreadable=flags.skip_unreadable,
        overwrite=flags.overwrite,
    )
    destination.check_free(storage.absolute(flags.dest), flags.overwrite)
    source = open_source(flags.source, flags.labels)
    with storage.explained(flags.dest, "write"):
        summary = create(source, flags.dest, options)
    log.info(f"Wrote {flags.dest}: {summary}.")
