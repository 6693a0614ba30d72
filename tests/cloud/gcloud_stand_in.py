"""Stands in for gcloud. It knows the flags of the Google Cloud CLI 528, and refuses any other.

$STAND_IN is a folder: `home` in it is the VM's, and `described.json` answers `describe`.
"""

import json
import os
import shutil
import subprocess
import sys

CREATE = "accelerator-type spot labels metadata service-account"
FLAGS = {
    "alpha compute tpus tpu-vm create": f"{CREATE} version autocheckpoint-enabled",
    "alpha compute tpus queued-resources create": (
        f"{CREATE} node-id runtime-version autocheckpoint-enabled"
    ),
    "compute tpus tpu-vm describe": "format",
    "compute tpus tpu-vm delete": "",
    "compute tpus tpu-vm ssh": "worker command",
    "compute tpus tpu-vm scp": "worker",
    "compute tpus queued-resources describe": "format",
    "compute tpus queued-resources delete": "force",
}


def main(folder, arguments):
    with open(f"{folder}/calls.jsonl", "a") as calls:
        print(json.dumps(arguments), file=calls)
    words = [word for word in arguments if not word.startswith("--")]
    flags = dict(word[2:].partition("=")[::2] for word in arguments if word.startswith("--"))
    length = 5 if words[0] == "alpha" else 4
    command, names = " ".join(words[:length]), words[length:]
    if not set(flags) <= {"zone", "project", "quiet", *FLAGS[command].split()}:
        return f"ERROR: unrecognized arguments: {flags}"
    kind, verb = words[length - 2 : length]
    if verb == "describe":
        with open(f"{folder}/described.json") as file:
            described = json.load(file)
        if kind not in described:
            return "ERROR: NOT_FOUND"
        print(described[kind].get(flags["format"], ""))
    if verb in ("ssh", "scp") and os.path.exists(f"{folder}/unreachable"):
        print("ERROR: (gcloud) failed", file=sys.stderr)
        return 2
    if verb == "scp":
        shutil.copy(names[0], f"{folder}/home/{names[1].partition(':')[2]}")
    if verb == "ssh":
        print("SSH: Attempting to connect to worker 0...", file=sys.stderr, flush=True)
        home = f"{folder}/home"
        return subprocess.call(
            ["sh", "-c", flags["command"]], cwd=home, env={**os.environ, "HOME": home}
        )
    return 0


if __name__ == "__main__":
    sys.exit(main(os.environ["STAND_IN"], sys.argv[1:]))
