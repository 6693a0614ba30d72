"""A folder that plays a TPU VM, behind stand-ins for gcloud and for what would change a real VM."""

import contextlib
import json
import os
import pathlib
import shlex
import shutil
import signal
import subprocess
import sys
import time

from tests.cloud.tpu_api import PROJECT, ZONE
from tests.support import ROOT

WHERE = ["--tpu=my-tpu", f"--zone={ZONE}", f"--project={PROJECT}"]
_GCLOUD = shlex.join([sys.executable, "-IS", str(ROOT / "tests/cloud/gcloud_stand_in.py")])
_PROGRAMS = {
    "gcloud": f'exec {_GCLOUD} "$@"',
    "python3": '[ ! -e "$STAND_IN/no-venv" ]',
    "sudo": 'echo "$*" >>"$STAND_IN/sudo"',
    "crontab": 'if [ "$1" = -l ]; then cat "$HOME/cron"; else cp "$1" "$HOME/cron"; fi',
    "make": '[ "$1" = setup ] && mkdir -p .venv/bin && cp "$STAND_IN/python" .venv/bin/',
}
# In place of `python supervise.py`: it notes how it was called, and does as the plan says.
_PLANNED_RUN = """
trap 'echo saved; exit 75' TERM
action=$(head -n 1 "$STAND_IN/plan"); tail -n +2 "$STAND_IN/plan" >rest; mv rest "$STAND_IN/plan"
printf '%s\\0' "$@" >"$STAND_IN/arguments"
echo "pjrt=$NEXT_PLUGGABLE_DEVICE_USE_C_API"
echo "$action" >>"$STAND_IN/started"
[ "$action" = run ] || exit "$action"
for _ in $(seq 1200); do sleep 0.05; done
"""


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class StandInVm:
    def __init__(self, folder: pathlib.Path):
        self.folder, self.home = folder, folder / "home"
        self.home.mkdir(parents=True)
        (folder / "bin").mkdir()
        for name, body in _PROGRAMS.items():
            self.write_program(f"bin/{name}", body)
        self.write_program("python", _PLANNED_RUN)
        self.describe_as({"tpu-vm": {}})
        self.environment = {"STAND_IN": str(folder), "PATH": f"{folder}/bin:{os.environ['PATH']}"}

    def write_program(self, name, body):
        (self.folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (self.folder / name).chmod(0o755)

    def describe_as(self, answers):
        (self.folder / "described.json").write_text(json.dumps(answers))

    def plan(self, *actions):
        """For each start in turn, an exit code, or `run` to go on until stopped."""
        (self.folder / "plan").write_text("".join(f"{action}\n" for action in actions))

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    @property
    def calls(self):
        return [json.loads(line) for line in self.lines("calls.jsonl")]

    @property
    def arguments(self):
        return (self.folder / "arguments").read_text().split("\0")[:-1]

    def script(self, name, *arguments, expect=0):
        result = subprocess.run(
            [ROOT / "launch/scripts" / name, *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env={**os.environ, **self.environment},
            timeout=120,
        )
        assert result.returncode == expect, result.stdout
        return result.stdout

    def power_off(self):
        job = self.home / "biggan-tpu/.job"
        if (job / "pid").exists() and not (job / "exit").exists():
            with contextlib.suppress(ProcessLookupError, FileNotFoundError, ValueError):
                group = os.getpgid(int((job / "pid").read_text()))
                assert str(self.home) in pathlib.Path(f"/proc/{group}/cmdline").read_text()
                os.killpg(group, signal.SIGKILL)
            subprocess.run(["flock", "--wait", "30", job / "lock", "true"], check=True)
            (job / "pid").unlink()

    def wipe(self, _name=None):
        self.power_off()
        shutil.rmtree(self.home)
        self.home.mkdir()
