"""A folder and a zip, both seen as files with relative names."""

import contextlib
import hashlib
import os
import posixpath
import zipfile
import zlib
from collections.abc import Callable, Iterator

from configs.errors import UserError
from records import storage
from records.listing import is_hidden
from records.pictures import BadPicture
from records.sources.base import MAX_FILE_BYTES

MAX_EXPANSION = 200  # Of a whole zip, once it expands to more than a gigabyte.
_ALWAYS_ALLOWED_BYTES = 1 << 30
_START_BYTES = 16

# Gives a file's content as an Item holds it.
Reader = Callable[[str], str | bytes | BadPicture]


class Folder:
    format = "images"

    def __init__(self, path: str, leave_out: str = ""):
        self.path, self.hidden = path, 0
        self.sizes: dict[str, int] = {}
        self._add(path, "", {os.path.realpath(leave_out)} if leave_out else set())

    def _add(self, folder: str, prefix: str, closed: set[str]) -> None:
        closed = closed | {os.path.realpath(folder)}  # A link may lead back up.
        for entry in storage.list_dir(folder):
            path = storage.join(folder, entry.name)
            if is_hidden(entry.name):
                self.hidden += 1
            elif not entry.is_dir:
                self.sizes[prefix + entry.name] = entry.size
            elif os.path.realpath(path) not in closed:
                self._add(path, f"{prefix}{entry.name}/", closed)

    def read(self, name: str) -> bytes:
        return storage.read_bytes(storage.join(self.path, name))

    def starts(self, names: list[str]) -> Iterator[bytes]:
        for name in names:
            try:
                yield storage.read_bytes(storage.join(self.path, name), 0, _START_BYTES)
            except (OSError, UserError):
                yield b""

    @contextlib.contextmanager
    def reader(self) -> Iterator[Reader]:
        yield lambda name: storage.join(self.path, name)


class Zip:
    """Nothing is ever unpacked, so no name inside the zip becomes a path."""

    format = "zip"
    _DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)

    def __init__(self, path: str):
        self.path = path
        with self._opened() as archive:
            files = [member for member in archive.infolist() if not member.is_dir()]
        self._check_expansion(files)
        named = {
            posixpath.normpath("/" + member.filename.replace("\\", "/")).lstrip("/"): member
            for member in files
        }
        shown = {n: m for n, m in named.items() if not any(map(is_hidden, n.split("/")))}
        self.hidden = len(named) - len(shown)
        # A zip of a folder has that folder around everything.
        wrapper = posixpath.commonpath([posixpath.dirname(name) for name in shown] or [""])
        self._members = {name[len(wrapper) :].lstrip("/"): m for name, m in shown.items()}
        self.sizes = {name: member.file_size for name, member in self._members.items()}

    def _check_expansion(self, files: list[zipfile.ZipInfo]) -> None:
        packed, expanded = storage.size(self.path), sum(member.file_size for member in files)
        if expanded > max(packed * MAX_EXPANSION, _ALWAYS_ALLOWED_BYTES):
            raise UserError(
                f"{self.path} expands from {packed:,} to {expanded:,} bytes, over the limit of "
                f"{MAX_EXPANSION} times. If you trust it, unpack it and give the folder."
            )

    @contextlib.contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        with storage.open_read(self.path) as file:
            try:
                archive = zipfile.ZipFile(file)
            except self._DAMAGE as error:
                raise UserError(f"{self.path} is a damaged zip ({error}). Copy it again.") from None
            yield archive

    def _read(self, archive: zipfile.ZipFile, name: str, length: int | None) -> bytes | BadPicture:
        member = self._members[name]
        if length is None and member.file_size > MAX_FILE_BYTES:
            return BadPicture(f"the file is over the limit of {MAX_FILE_BYTES:,} bytes")
        # Python bounds the memory of no other method, whatever size the member states.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            return BadPicture("it is packed with a method other than deflate; unpack the zip")
        try:
            with archive.open(member) as file:
                return file.read(length or member.file_size + 1)
        except self._DAMAGE as error:
            return BadPicture(f"it cannot be unpacked ({error})")

    def starts(self, names: list[str]) -> Iterator[bytes]:
        with self._opened() as archive:
            for name in names:
                start = self._read(archive, name, _START_BYTES)
                yield start if isinstance(start, bytes) else b""

    def read(self, name: str) -> bytes:
        with self._opened() as archive:
            data = self._read(archive, name, None)
        if isinstance(data, BadPicture):
            raise UserError(f"{self.path}/{name}: {data}.")
        return data

    @contextlib.contextmanager
    def reader(self) -> Iterator[Reader]:
        with self._opened() as archive:
            yield lambda name: self._read(archive, name, None)


def signature(tree: Folder | Zip) -> str:
    """Changes when a file is added, removed, renamed or resized."""
    return hashlib.sha256(ascii(sorted(tree.sizes.items())).encode()).hexdigest()[:16]
