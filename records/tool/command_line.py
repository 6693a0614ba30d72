"""The flags of dataset_tool.py. Each command is the `run` of the module of its name."""

import argparse
import importlib
import io
import os
import re
import signal
import sys
from collections.abc import Callable

from configs.console import show_messages
from configs.errors import exit_code_of
from records import storage
from records.writers import WRITERS

_EXAMPLES = """examples:
  %(prog)s create photos/ data/photos --resolution 128
  %(prog)s info data/photos
  %(prog)s display data/photos --output sheet.png

Any path may be gs://. See docs/data.md."""


def _integer(minimum: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not minimum <= int(text) < 2**32:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {minimum} up")
        return int(text)

    return parse


def _add_create_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a folder of images, a zip, IDX files, or any records")
    add("dest", metavar="DEST", help="the folder to write to")
    add("--resolution", metavar="N|HxW", help="default: the images' size, or one that suits most")
    add("--format", choices=WRITERS, default="progan", type=str.lower, help="default: progan")
    add(
        "--fit",
        choices=("auto", "crop", "pad", "stretch"),
        default="auto",
        type=str.lower,
        help="for images of other proportions; auto pads IDX images and crops all others",
    )
    add("--enlarge", action="store_true", help="allow a resolution above the images' own")
    add("--channels", type=int, choices=(1, 3), help="default: 1 if every image is grey")
    add(
        "--labels",
        default="auto",
        metavar="FILE|folders|none",
        help="default: a dataset.json or CSV file among the images, or else their subfolders",
    )
    add("--class_names", default="", metavar="A,B,...", help="names for the classes, in order")
    add(
        "--validation",
        type=_integer(0),
        metavar="N",
        help="hold out N images; default: keep the source's own validation or test split",
    )
    add("--shards", type=_integer(1), metavar="N", help="for glow; default: 128 MB each")
    add("--validation_shards", type=_integer(1), metavar="N", help="likewise")
    add(
        "--shuffle",
        type=_integer(0),
        nargs="?",
        const=0,
        metavar="SEED",
        help="shuffle the training images; default: keep their order",
    )
    add("--skip_unreadable", action="store_true", help="name and leave out unreadable images")
    add("--overwrite", action="store_true", help="replace a set that is already in DEST")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description="Makes and inspects data sets.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, reads_one_set: bool = True) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if reads_one_set:
            added.add_argument("source", metavar="DIR", help="records, a zip, images or IDX files")
        return added

    _add_create_flags(command("create", "write images or records as a new set", False))
    info = command("info", "print the format, count, shape, classes and splits")
    info.add_argument("--json", action="store_true", help="print JSON")
    command("check", "read every record, and name each fault by file and offset")
    extract = command("extract", "write the images as PNG files, with dataset.json")
    extract.add_argument("dest", metavar="DEST", help="the folder to write to")
    extract.add_argument("--overwrite", action="store_true", help="replace an earlier extract")
    compare = command("compare", "count identical images and labels; exit 1 if any differ", False)
    compare.add_argument("source", metavar="A")
    compare.add_argument("other", metavar="B")
    compare.add_argument("--ignore_labels", action="store_true", help="compare the images only")
    display = command("display", "show a contact sheet with labels")
    display.add_argument("--output", metavar="X.png", help="write it to a file, not to a window")
    for one in (extract, compare, display):
        one.add_argument("--split", default="train", help="default: train")
    return parser


def _underscored(argument: str) -> str:
    """`--skip-unreadable` and `--skip_unreadable` are one flag."""
    return re.sub(r"^--(\w[\w-]*)", lambda flag: "--" + flag[1].replace("-", "_"), argument)


def main(arguments: list[str]) -> int:
    flags = _parser().parse_args([_underscored(argument) for argument in arguments])
    show_messages()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A file's name need not be valid text.
        sys.stdout.reconfigure(errors="backslashreplace")
    command = importlib.import_module(f"records.tool.{flags.command}")

    def run() -> int | None:
        with storage.explained(flags.source, "read"):
            code = command.run(flags)
        sys.stdout.flush()
        return code

    # SIGTERM then cleans up as Ctrl-C does.
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return exit_code_of(run)
    except BrokenPipeError:  # As after `| head`. Python flushes once more when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    finally:
        signal.signal(signal.SIGTERM, earlier)
