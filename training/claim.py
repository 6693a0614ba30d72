"""Keeps a second trainer out of a run folder, and shows the supervisor how far the first is.

On a disk the claim is a lock, which the kernel drops when its holder dies. In a bucket it is a
lease, which its holder renews.
"""

import abc
import contextlib
import fcntl
import io
import json
import os
import re
import socket
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Any

from configs.console import log
from configs.errors import Failure, Interrupted, UserError
from records import storage

CLAIM_FILE = ".claim"
RENEW_SECONDS = 10.0
EXPIRY_SECONDS = 60.0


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
    held = _Lease(run_dir) if storage.is_remote(run_dir) else _Lock(run_dir)
    try:
        yield held
    finally:
        held._release()


def is_claimed(run_dir: str) -> bool:
    """Whether a living trainer holds the folder."""
    path = storage.join(storage.absolute(run_dir), CLAIM_FILE)
    if not storage.is_remote(run_dir):
        return bool(_is_locked(path))
    holder, _, age = _read_lease(path)
    if holder.get("run_dir") != storage.absolute(run_dir):
        return False
    alive_here = _is_locked(_witness_path(holder))
    return age < EXPIRY_SECONDS if alive_here is None else alive_here


def reported_step(run_dir: str) -> int | None:
    """The step that the folder's holder last reported."""
    try:
        return _parse(storage.read_bytes(storage.join(run_dir, CLAIM_FILE))).get("step")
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
        raise self._taken(_parse(storage.read_bytes(self._path)))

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


class _Lease(Claim):
    def __init__(self, run_dir: str):
        super().__init__(run_dir)
        self._generation = 0
        self._is_lost = False
        self._renewed = time.time()
        self._renewing = threading.Lock()
        self._done = threading.Event()
        # A locked local file tells a restart on this machine at once whether we are alive.
        self._witness = _witness_path({"token": self._token})
        with storage.explained(self._witness, "write"):
            self._witness_file = os.open(self._witness, os.O_RDWR | os.O_CREAT, 0o644)
        fcntl.flock(self._witness_file, fcntl.LOCK_EX)
        try:
            self._generation = self._wait_until_free()
            if not self._write():
                raise self._taken(_read_lease(self._path)[0])
        except BaseException:
            self._drop_witness()
            raise
        threading.Thread(target=self._keep_renewing, daemon=True).start()

    def check(self) -> None:
        # After an outage or a pause, another trainer may have found the lease expired.
        if time.time() - self._renewed > EXPIRY_SECONDS / 2:
            self._renew()
        if self._is_lost:
            raise self._lost()

    def _release(self) -> None:
        from records import gcs, gcs_requests

        self._done.set()
        with (
            self._renewing,
            contextlib.suppress(Failure, gcs_requests.Changed),
            gcs_requests.giving_up_after(RENEW_SECONDS),
        ):
            gcs.delete(self._path, self._generation)
        self._drop_witness()

    def _wait_until_free(self) -> int:
        """Returns the generation to replace. A lease renewed meanwhile has a living holder."""
        holder, generation, age = _read_lease(self._path)
        if holder.get("run_dir") != self._run_dir:  # None, or copied here with the folder.
            return generation
        alive_here = _is_locked(_witness_path(holder))
        if alive_here:
            raise self._taken(holder)
        if alive_here is not None:
            with contextlib.suppress(OSError):
                os.remove(_witness_path(holder))
            return generation
        wait = EXPIRY_SECONDS - max(age, 0)
        if wait > 0:
            log.info(
                f"A trainer on {holder.get('host')} claimed {self._run_dir}. Waiting up to "
                f"{wait:.0f}s to see whether it is still alive."
            )
        deadline = time.monotonic() + wait
        while time.monotonic() < deadline:
            time.sleep(RENEW_SECONDS / 5)
            holder, latest, _ = _read_lease(self._path)
            if not latest:
                return 0
            if latest != generation:
                raise self._taken(holder)
        return generation

    def _write(self) -> bool:
        from records import gcs, gcs_requests

        began = time.time()
        try:
            self._generation = gcs.upload(self._path, io.BytesIO(self._record()), self._generation)
        except gcs_requests.Changed:
            holder, generation, age = _read_lease(self._path)
            if holder.get("token") != self._token:
                return False
            # Our own earlier write, whose reply was lost.
            self._generation, began = generation, time.time() - age
        self._renewed = began
        return True

    def _renew(self) -> None:
        with self._renewing:
            if not (self._is_lost or self._done.is_set()):
                self._is_lost = not self._write()

    def _keep_renewing(self) -> None:
        from records import gcs_requests

        while not self._done.wait(RENEW_SECONDS):
            with contextlib.suppress(Failure), gcs_requests.giving_up_after(RENEW_SECONDS):
                self._renew()

    def _drop_witness(self) -> None:
        with contextlib.suppress(OSError):
            os.remove(self._witness)
        os.close(self._witness_file)


def _parse(data: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        holder = json.loads(data)
        if isinstance(holder, dict):
            return holder
    return {}


def _read_lease(path: str) -> tuple[dict[str, Any], int, float]:
    """The holder, the lease's generation (0 if there is none) and its age in seconds."""
    from records import gcs

    try:
        blob = gcs.stat(path)
        return _parse(gcs.read(path)), blob.generation, time.time() - blob.updated.timestamp()
    except FileNotFoundError:
        return {}, 0, 0.0


def _witness_path(holder: dict[str, Any]) -> str:
    token = re.sub(r"\W", "", str(holder.get("token")))[:32]
    return os.path.join(tempfile.gettempdir(), f"biggan-tpu-claim-{token}")


def _is_locked(path: str) -> bool | None:
    """None if there is no such file."""
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False
