"""The trainer as a child process, whose `os._exit` or crash leaves the supervisor standing."""

import contextlib
import os
import signal
import subprocess

from launch.clock import Clock
from launch.supervisor import Events

SAVE_SECONDS = 300.0  # As long as Autocheckpoint waits.
HUNG_SAVE_SECONDS = 60.0


class LocalJob:
    poll_seconds = 0.1

    def __init__(self, command: list[str], clock: Clock, events: Events):
        self._command, self._clock, self._events = command, clock, events
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        # In a session of its own, Ctrl-C reaches it once, through us, and so do its children.
        self._process = subprocess.Popen(
            self._command, stdin=subprocess.DEVNULL, start_new_session=True
        )
        self._events.add("started", f"Started the trainer as process {self._process.pid}.")

    def poll(self) -> int | None:
        assert self._process
        code = self._process.poll()
        if code is not None:
            self.finish()
        return code

    def stop(self, is_hung: bool) -> None:
        if not self._process:
            return
        self._process.terminate()
        deadline = self._clock.now() + (HUNG_SAVE_SECONDS if is_hung else SAVE_SECONDS)
        try:
            while self._process.poll() is None and self._clock.now() < deadline:
                self._clock.sleep(self.poll_seconds)
        finally:
            self.finish()

    def finish(self) -> None:
        """Kills what is left: a stray child could hold the chips or the run folder."""
        if self._process:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None
