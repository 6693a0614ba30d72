"""A run on a TPU VM, seen from another machine, which outlives the TPU.

The VM has its own supervisor for crashes and hangs, and needs no connection to this one.
"""

import contextlib
import hashlib
import os
import signal
import subprocess
import tempfile

from configs.errors import Failure, Interrupted, UserError
from launch.clock import Clock, StopRequested
from launch.provider import Phase, Status, TpuProvider
from launch.supervisor import Events

SCRIPTS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "scripts")
_BUSY_SECONDS = 3600  # A TPU that is busy for longer is stuck.
_SCRIPT_SECONDS = 1800
_STATUS_SECONDS = 300


class RemoteJob:
    poll_seconds = 60.0

    def __init__(
        self,
        provider: TpuProvider,
        where: list[str],
        arguments: list[str],
        release: bool,
        clock: Clock,
        events: Events,
    ):
        """`where` names the TPU to the scripts, and `arguments` are for its own supervise.py."""
        self._provider, self._where, self._arguments = provider, where, arguments
        self._release, self._clock, self._events = release, clock, events
        # As job.sh computes it.
        self._id = hashlib.sha256("".join(f"{a}\0" for a in arguments).encode()).hexdigest()[:16]
        self._last_state = ""
        self._has_started = False

    def start(self) -> None:
        self._wait_until_ready()
        match self._job_status():
            case ["running", self._id]:
                self._has_started = True
                self._events.add("attached", "The run is already going on the TPU.")
                return
            case ["running", _]:
                self._release = False  # That would end the other command without a save.
                raise UserError(
                    "The TPU is running another command. Give that command's flags, or stop it "
                    f"with `{SCRIPTS}/run.sh stop {' '.join(self._where)}`."
                )
        self._events.add("setting_up", "Setting the TPU VM up.")
        self._script("setup_tpu.sh")
        self._has_started = True
        self._script("run.sh", "start", after=["--", *self._arguments])
        self._events.add("started", "Started the run on the TPU.")

    def poll(self) -> int | None:
        status = None
        with contextlib.suppress(Interrupted):
            status = self._tpu_status()
        if status and status.phase in (Phase.ABSENT, Phase.LOST, Phase.QUEUED):
            raise Interrupted(f"The TPU was lost: it is {status.state}.")
        if status and status.phase is Phase.BUSY:
            return None
        try:
            job = self._job_status()
        except Interrupted:
            return None  # A broken connection stops no run; one that has stopped shows as a hang.
        if job == ["running", self._id]:
            return None
        if job[:2] != ["exited", self._id]:
            raise Interrupted("The run is gone from the TPU VM, which may have restarted.")
        code = int(job[2])
        if code not in (0, Interrupted.exit_code):
            with contextlib.suppress(Interrupted):
                last_lines = self._script("run.sh", "log", seconds=_STATUS_SECONDS)
                self._events.add("output", f"The TPU VM's last lines:\n{last_lines}")
        if code == Failure.exit_code:
            raise Failure("The supervisor on the TPU VM gave up.")
        return code

    def stop(self, is_hung: bool) -> None:
        try:
            status = self._tpu_status()
            if is_hung and status.is_ours:
                # The VM's own supervisor has had its turn, so the machine is at fault.
                self._delete("Deleting the TPU, to replace it.")
            elif self._has_started and status.phase in (Phase.READY, Phase.BUSY):
                self._script("run.sh", "stop")
        except Interrupted as error:
            self._events.add("not_stopped", f"The run may still be going on the TPU. {error}")

    def finish(self) -> None:
        warning = f"The TPU may still cost money: `{SCRIPTS}/delete_tpu.sh {' '.join(self._where)}`"
        try:
            status = self._status_for_release()
            if status.is_ours and self._release:
                self._delete("Releasing the TPU.")
            elif status.is_ours:
                self._events.add("kept", f"{warning} deletes it.")
            elif self._release and status.phase is not Phase.ABSENT:
                self._events.add("kept", "The TPU was not created for this run, so it is kept.")
        except (Failure, StopRequested) as error:
            self._events.add("kept", f"{error} {warning} deletes it.")

    def _status_for_release(self) -> Status:
        for _ in range(30 if self._release else 0):
            with contextlib.suppress(Interrupted):
                return self._provider.status()
            self._clock.sleep(self.poll_seconds)
        return self._provider.status()

    def _wait_until_ready(self) -> None:
        has_asked, deadline = False, self._clock.now() + _BUSY_SECONDS
        while (status := self._tpu_status()).phase is not Phase.READY:
            is_stuck = status.phase is Phase.BUSY and self._clock.now() > deadline
            if status.phase is Phase.LOST or is_stuck:
                if not status.is_ours:
                    raise UserError(
                        f"The TPU is {status.state}, and was not created for this run, so it is "
                        "not replaced. Delete it, or give another name to --tpu."
                    )
                self._delete(f"Deleting the TPU, which is {status.state}.")
                if has_asked:
                    raise status.error or Interrupted(f"The new TPU was {status.state}.")
            elif status.phase is Phase.ABSENT:
                if has_asked:
                    raise Interrupted("The new TPU vanished before it was ready.")
                self._events.add("creating", "Creating the TPU.")
                self._provider.create()
                has_asked = True
            else:
                self._clock.sleep(self.poll_seconds / 4)
            if status.phase is not Phase.BUSY:
                deadline = self._clock.now() + _BUSY_SECONDS

    def _tpu_status(self) -> Status:
        status = self._provider.status()
        if status.state != self._last_state:
            self._last_state = status.state
            self._events.add("tpu_state", f"The TPU is {status.state}.")
        return status

    def _delete(self, message: str) -> None:
        self._events.add("deleting", message)
        self._provider.delete()
        self._events.add("deleted", "The TPU is deleted.")

    def _job_status(self) -> list[str]:
        """`running ID`, `exited ID CODE` or `idle`, from among what gcloud and ssh print."""
        for line in self._script("run.sh", "status", seconds=_STATUS_SECONDS).splitlines():
            if line.startswith("job: "):
                return line.split()[1:]
        raise Interrupted("The TPU VM did not say what it is running.")

    def _script(
        self, name: str, *verb: str, after: list[str] | None = None, seconds: int = _SCRIPT_SECONDS
    ) -> str:
        """Returns what it printed. Any failure may pass: gcloud's exit 2 is not the trainer's."""
        command = ["bash", os.path.join(SCRIPTS, name), *verb, *self._where, *(after or [])]
        deadline = self._clock.now() + seconds
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            try:
                while process.poll() is None and self._clock.now() < deadline:
                    self._clock.check()
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(0.2)
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
            code = process.wait()
            output.seek(0)
            text = output.read().decode(errors="replace").strip()
        if code:
            raise Interrupted(f"{' '.join([name, *verb])} failed (exit {code}): {text[-1500:]}")
        return text
