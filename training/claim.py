"""Keeps a second trainer out of a run folder, and shows the supervisor how far the first is.

On a disk the claim is a lock, which the kernel drops when its holder dies. In a bucket it is a
lease, which its holder renews.
"""

import abc
import contextlib
import fcntl
import json
import os
import socket
import time
import uuid
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from configs.console import log
from configs.errors import Interrupted, UserError
from records import storage

CLAIM_FILE = ".claim"


class Claim(abc.ABC):
    def __init__(self, run_dir: str):
        self._run_dir = storage.absolute(run_dir)
        self._path = storage.join(self._run_dir, CLAIM_FILE)
        self._token = uuid.uuid4().hex
        self._step: int | None = None

    @abc.abstractmethod
    def check(self) -> None:
        """Raises Interrupted if the folder is no longer ours. Call it before saving."""

    def report(self, step: int) -> None:
        """Records progress. It never waits for the network."""
        self._step = int(step)

    @abc.abstractmethod
    def _release(self) -> None: ...

    def _record(self) -> bytes:
        holder = {"host": socket.gethostname(), "pid": os.getpid(), "token": self._token}
        return json.dumps({**holder, "run_dir": self._run_dir, "step": self._step}).encode()

    def _taken(self, holder: dict[str, Any]) -> UserError:
        who = f"process {holder['pid']} on {holder.get('host')}" if "pid" in holder else "a process"
        return UserError(
            f"Another trainer is writing {self._run_dir}: {who}. Stop it, or use another "
            "--model_dir."
        )

    def _lost(self) -> Interrupted:
        return Interrupted(
            f"This trainer no longer holds {self._run_dir}: the folder was moved or removed, or "
            "another trainer took it over. Nothing more was saved."
        )


@contextlib.contextmanager
def claim(run_dir: str) -> Iterator[Claim]:
    """Holds the run folder, which it makes if need be. Raises UserError if it is taken."""
    held: Claim = _lease().Lease(run_dir) if storage.is_remote(run_dir) else _Lock(run_dir)
    try:
        yield held
    finally:
        held._release()


def is_claimed(run_dir: str) -> bool:
    """Whether a living trainer holds the folder."""
    path = storage.join(storage.absolute(run_dir), CLAIM_FILE)
    if not storage.is_remote(run_dir):
        return bool(is_locked(path))
    return _lease().is_held(path, storage.absolute(run_dir))


def reported_step(run_dir: str) -> int | None:
    """The step that the folder's holder last reported."""
    try:
        return parse_holder(storage.read_bytes(storage.join(run_dir, CLAIM_FILE))).get("step")
    except FileNotFoundError:
        return None


class _Lock(Claim):
    def __init__(self, run_dir: str):
        super().__init__(run_dir)
        storage.make_dirs(self._run_dir)
        # `is_claimed` holds the lock for an instant, so one refusal proves nothing.
        for _ in range(10):
            with storage.explained(self._path, "write"):
                self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
            if self._try_lock() and self._is_in_place():
                self._write()
                return
            os.close(self._file)
            time.sleep(0.02)
        raise self._taken(parse_holder(storage.read_bytes(self._path)))

    def check(self) -> None:
        if not self._is_in_place():
            raise self._lost()

    def report(self, step: int) -> None:
        super().report(step)
        self._write()

    def _release(self) -> None:
        if self._is_in_place():
            with contextlib.suppress(OSError):
                os.remove(self._path)
        os.close(self._file)

    def _try_lock(self) -> bool:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            log.warning(f"{self._run_dir} has no file locks, so a second trainer is not kept out.")
        return True

    def _is_in_place(self) -> bool:
        try:
            return os.path.samestat(os.fstat(self._file), os.stat(self._path))
        except OSError:
            return False

    def _write(self) -> None:
        record = self._record()
        with contextlib.suppress(OSError):  # A full disk is for the checkpoint to report.
            os.pwrite(self._file, record, 0)
            os.ftruncate(self._file, len(record))


def _lease() -> ModuleType:
    """Imported late, as it loads the Cloud Storage client."""
    from training import lease

    return lease


def parse_holder(data: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        holder = json.loads(data)
        if isinstance(holder, dict):
            return holder
    return {}


def is_locked(path: str) -> bool | None:
    """None if there is no such file."""
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False
