"""The command line of supervise.py."""

import argparse
import contextlib
import dataclasses
import math
import os
import shutil
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from configs.accelerators import Accelerator
from configs.config import TRAINING_MODES, Config
from configs.console import log
from configs.errors import UserError
from configs.flags import parse_flags
from configs.presets import PRESETS
from launch import preflight
from launch.clock import Clock
from launch.cloud_tpu import CloudTpu, TpuRequest
from launch.local_job import LocalJob
from launch.remote_job import RemoteJob
from launch.runtimes import default_runtime, parse_runtime
from launch.supervisor import Events, Job, Policy, Supervisor
from records import storage
from training import tpu_api

_ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
TRAINER = os.path.join(_ROOT, "main.py")
_NEED_CREATE = ("spot", "queued", "runtime", "service_account", "release")
_DESCRIPTION = """\
Keeps a training run going. Every flag that is not listed here goes to main.py.

On the machine that trains, it restarts the trainer after a crash, maintenance or a hang:
  python supervise.py --data_dir=DIR --model_dir=RUN --use_tpu --tpu=local

With --create, from another machine, it also creates the TPU, and again when it is lost:
  python supervise.py --create=v3-8 --spot --release --data_dir=gs://... --model_dir=gs://... \\
      --tpu=NAME --tpu_zone=ZONE --gcp_project=PROJECT"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See --help.")


def _positive(kind: type) -> Any:
    def convert(text: str) -> float:
        with contextlib.suppress(ValueError):
            if 0 < kind(text) < math.inf:
                return kind(text)
        what = "a whole number" if kind is int else "a number"
        raise argparse.ArgumentTypeError(f"{text!r} is not {what} above 0")

    return convert


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        description=_DESCRIPTION,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        usage="%(prog)s [flags] [flags of main.py]",
        allow_abbrev=False,
    )

    def add(name: str, help: str, **details: Any) -> None:
        parser.add_argument(f"--{name}", help=help, **details)
        if "_" in name:
            parser.add_argument(f"--{name.replace('_', '-')}", help=argparse.SUPPRESS, **details)

    number = {"type": _positive(float), "metavar": "N"}
    add(
        "hang_minutes",
        "Restart after this long with no step and no line in the log. [%(default)g]",
        default=Policy.hang_seconds / 60,
        **number,
    )
    add(
        "max_failures",
        "Give up after this many failures in a row with no new checkpoint. [%(default)d]",
        default=Policy.max_failures,
        type=_positive(int),
        metavar="N",
    )
    add("max_hours", "Save and stop after this long. [no limit]", default=math.inf, **number)
    add("create", "Train on a TPU of this type (v3-8, v5e-16), created as needed.", metavar="TYPE")
    add("spot", "Create a spot VM: cheaper, and may be preempted.", action="store_true")
    add("queued", "Create it as a queued resource, which waits its turn.", action="store_true")
    add("runtime", "Its software image. [TensorFlow's, for its type]", metavar="NAME")
    add("service_account", "The account it runs as. [the project's default]", metavar="EMAIL")
    add("release", "Delete it at the end, if this run created it.", action="store_true")
    return parser


def run(arguments: Sequence[str], clock: Clock | None = None) -> int:
    clock = clock or Clock()
    options, flags = _parser().parse_known_args([word for word in arguments if word != "--"])
    if options.create:
        flags.append("--use_tpu")
    given = parse_flags(flags)
    config = Config(**given)
    if config.mode not in TRAINING_MODES:
        raise UserError(f"--mode={config.mode} does not train. Run it with main.py.")
    for name in _NEED_CREATE:
        if getattr(options, name) and not options.create:
            raise UserError(f"--{name} is for a TPU that is created here. Add --create=TYPE.")
    run_dir = storage.absolute(config.model_dir)
    request = _checked_request(options, config, given) if options.create else None
    policy = Policy(options.hang_minutes * 60, options.max_failures)
    clock.stop_after(options.max_hours * 3600)
    with contextlib.closing(Events(run_dir)) as events, clock.catching_signals():
        job: Job
        if request:
            where = [f"--tpu={request.name}", f"--zone={request.zone}"]
            where.append(f"--project={request.project}")
            on_vm = _arguments_on_vm(options, flags, request)
            provider = CloudTpu(request, run_dir, clock)
            job = RemoteJob(provider, where, on_vm, options.release, clock, events)
            # The VM's own supervisor deals with a hang first.
            policy = dataclasses.replace(policy, hang_seconds=2 * policy.hang_seconds + 900)
        else:
            job = LocalJob([sys.executable, TRAINER, *flags], clock, events)
        return Supervisor(job, run_dir, policy, clock, events).run()


def _arguments_on_vm(options: argparse.Namespace, flags: list[str], tpu: TpuRequest) -> list[str]:
    """Of a repeated flag, the last counts."""
    return [
        f"--hang_minutes={options.hang_minutes:g}",
        f"--max_failures={options.max_failures}",
        *flags,
        f"--tpu={tpu.name if tpu.accelerator.hosts > 1 else 'local'}",
        f"--tpu_zone={tpu.zone}",
        f"--gcp_project={tpu.project}",
    ]


def _checked_request(
    options: argparse.Namespace, config: Config, given: dict[str, Any]
) -> TpuRequest:
    """Refuses what can be seen to fail from here, before a TPU is paid for."""
    accelerator = Accelerator.parse(options.create)
    if config.tpu in ("", "local") or "://" in config.tpu:
        raise UserError("--create needs a name for the TPU. Add --tpu=NAME.")
    tpu_api.check_name(config.tpu)
    runtime = options.runtime or default_runtime(accelerator)
    image = parse_runtime(runtime)
    if not image or image.is_pod != (accelerator.hosts > 1):
        raise UserError(
            f"--runtime={runtime} does not suit a {accelerator.name}. Give a TensorFlow image, "
            f"with -pod in it only for several hosts, such as {default_runtime(accelerator)}."
        )
    _check_paths(config)
    preflight.check_engine(config.engine, accelerator)
    if "batch_size" in given:
        config.pass_batch(accelerator.replicas)
    if not os.path.exists(os.path.join(_ROOT, "Makefile")):
        raise UserError(
            "--create copies a checkout to the TPU VM, and this copy was installed without its "
            "Makefile. Run supervise.py from a checkout of biggan-tpu."
        )
    if not shutil.which("gcloud"):
        raise UserError("--create reaches the TPU VM with gcloud. Install the Google Cloud CLI.")
    zone, project = tpu_api.locate(config.tpu_zone, config.gcp_project)
    if config.data_dir and not storage.exists(config.data_dir):
        raise UserError(f"There is nothing at --data_dir={config.data_dir}. Check the path.")
    preflight.check_writable(config.model_dir)
    for warning in preflight.region_warnings([config.data_dir, config.model_dir], zone):
        log.warning(warning.message)
    return TpuRequest(
        config.tpu,
        zone,
        project,
        accelerator,
        runtime,
        options.spot,
        options.queued,
        options.service_account or "",
    )


def _check_paths(config: Config) -> None:
    names = ["model_dir", "data_dir", "init_from", "inception_path"]
    names += [] if config.config in ("auto", *PRESETS) else ["config"]
    paths = {name: getattr(config, name) for name in names}
    local = [f"--{name}={path}" for name, path in paths.items() if path and "://" not in path]
    if local:
        raise UserError(
            f"A new TPU VM has none of this machine's files: {', '.join(local)}. Give gs:// paths."
        )
