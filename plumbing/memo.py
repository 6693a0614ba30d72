"""Keeps what is slow to work out in the user's cache, for as long as this code stays the same."""

import contextlib
import functools
import hashlib
import os
import pathlib
from collections.abc import Callable, Iterable

from plumbing import storage
from plumbing.download import cache_path
from plumbing.errors import Failure

_PACKAGES = ("configs", "evaluation", "model", "training")
_MOST_OF_A_KIND = 24


def remembered(kind: str, causes: Iterable[bytes], make: Callable[[], bytes]) -> bytes:
    """`causes` are all that the result depends on, beside the code. Any disk may refuse it."""
    path = pathlib.Path(cache_path(kind, _digest([_source(), *causes]).decode()))
    with contextlib.suppress(OSError):
        os.utime(path)
        checksum, _, result = path.read_bytes().partition(b"\n")
        if checksum == _digest([result]):
            return result
    result = make()
    with contextlib.suppress(OSError, Failure):
        storage.write_bytes(str(path), _digest([result]) + b"\n" + result)
        for old in sorted(path.parent.iterdir(), key=os.path.getmtime)[:-_MOST_OF_A_KIND]:
            old.unlink()
    return result


def _digest(parts: Iterable[bytes]) -> bytes:
    each = b"".join(hashlib.sha256(part).digest() for part in parts)
    return hashlib.sha256(each).hexdigest().encode()


@functools.cache
def _source() -> bytes:
    root = pathlib.Path(__file__).parents[1]
    files = sorted(file for name in _PACKAGES for file in (root / name).rglob("*.py"))
    return _digest(file.read_bytes() for file in files)
