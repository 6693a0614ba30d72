"""Every file operation, for local paths and `gs://` alike."""

import contextlib
import dataclasses
import os
import shutil
import uuid
from collections.abc import Iterator
from typing import BinaryIO


@dataclasses.dataclass(frozen=True)
class Entry:
    name: str
    is_dir: bool
    size: int
    modified: float  # Seconds since the epoch.


def is_remote(path: str) -> bool:
    return path.startswith("gs://")


def absolute(path: str) -> str:
    return path.rstrip("/") if is_remote(path) else os.path.abspath(os.path.expanduser(path))


def join(path: str, *names: str) -> str:
    return "/".join([path.rstrip("/"), *names])


def exists(path: str) -> bool:
    return os.path.exists(path)


def is_dir(path: str) -> bool:
    return os.path.isdir(path)


def size(path: str) -> int:
    return os.path.getsize(path)


def list_dir(path: str) -> list[Entry]:
    """A folder's entries, by name. A folder that does not exist has none."""
    entries = []
    with contextlib.suppress(FileNotFoundError):
        for item in os.scandir(path):
            with contextlib.suppress(FileNotFoundError):
                stat = item.stat()
                entries.append(Entry(item.name, item.is_dir(), stat.st_size, stat.st_mtime))
    return sorted(entries, key=lambda entry: entry.name)


def make_dirs(path: str) -> None:
    os.makedirs(path, exist_ok=True)


def open_read(path: str) -> BinaryIO:
    """A seekable, buffered reader. Raises FileNotFoundError."""
    return open(path, "rb")


def read_bytes(path: str, start: int = 0, length: int | None = None) -> bytes:
    """A file, or a range of it. Raises FileNotFoundError."""
    with open(path, "rb") as file:
        file.seek(start)
        return file.read(length)


@contextlib.contextmanager
def open_write(path: str) -> Iterator[BinaryIO]:
    """A file that appears whole when the block ends, or not at all. Makes its folders."""
    folder = os.path.dirname(path) or "."
    make_dirs(folder)
    partial = join(folder, f".partial-{uuid.uuid4().hex}")
    try:
        with open(partial, "wb") as file:
            yield file
        os.replace(partial, path)
    finally:
        remove(partial)


def write_bytes(path: str, data: bytes) -> None:
    with open_write(path) as file:
        file.write(data)


@contextlib.contextmanager
def staged_dir(path: str) -> Iterator[str]:
    """A local folder whose files move into `path`, each one whole, when the block ends."""
    staging = join(path, f".partial-{uuid.uuid4().hex}")
    make_dirs(staging)
    try:
        yield staging
        for folder, _, names in os.walk(staging):
            target = os.path.join(path, os.path.relpath(folder, staging))
            make_dirs(target)
            for name in sorted(names):
                os.replace(join(folder, name), join(target, name))
    finally:
        remove_tree(staging)


@contextlib.contextmanager
def local_copies(paths: list[str]) -> Iterator[str]:
    """A local folder that holds these files, which share a folder, under their own names."""
    yield os.path.dirname(paths[0])


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.remove(path)


def remove_tree(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(path)
