"""`--train_hours`: measures the run's steps, and moves its plan so that it fills the time."""

import dataclasses
import functools
import time
from collections.abc import Callable

import numpy as np

from configs.hardware import Hardware
from configs.stages import Plan, steps_left, stretched
from plumbing.console import format_duration, log
from training.run import RunFolder

# The reference core's float32 products, and what bfloat16 or one accelerator is worth.
_REFERENCE_FLOPS, _BFLOAT16_GAIN = 2e11, 1.6
_ACCELERATOR_CORES = {"gpu": 50, "tpu": 130}
# As shares of the total: how long a stage is watched first, and how far it may drift.
_WATCHED, _TOLERANCE, _LONGEST_WATCH_SECONDS = 0.02, 0.02, 20.0
_WORTH_TELLING = 0.2  # A change in the number of steps, as a share of it.


@functools.cache
def speed_of(hardware: Hardware) -> float:
    """Roughly, in reference cores: enough to choose a width, and to guess at the steps."""
    if hardware.kind != "cpu":
        return _ACCELERATOR_CORES[hardware.kind] * hardware.replicas
    matrix, seconds = np.ones((768, 768), np.float32), []
    for _ in range(10):
        began = time.perf_counter()
        matrix @ matrix
        seconds.append(time.perf_counter() - began)
    gain = _BFLOAT16_GAIN if hardware.has_bfloat16 else 1
    return gain * 2 * len(matrix) ** 3 / min(seconds) / _REFERENCE_FLOPS


def seconds_left(plan: Plan, step: int) -> list[float]:
    return [
        count * stage.seconds for count, stage in zip(steps_left(plan, step), plan, strict=True)
    ]


def describe(run: RunFolder, step: int) -> str:
    """The stages that are left."""
    lines, plan = ["Plan:"], run.plan
    for stage, seconds in zip(plan, seconds_left(plan, step), strict=True):
        if seconds:
            config = stage.of(run.config)
            judge = f"pixels and {config.backbone}" if config.has_backbone else "pixels"
            takes = f", about {format_duration(seconds)}" if config.train_hours else ""
            lines.append(
                f"  to step {stage.until:,}: {config.trained_size} px, batch {config.batch_size}, "
                f"judged on {judge}{takes}"
            )
    if run.config.trained_size != run.config.resolution:
        lines.append(f"G enlarges that to {run.config.resolution}. --train_resolution=0 trains it.")
    return "\n".join(lines)


class Pace:
    """Called between loops with the step, it gives the run as it is now planned, and stores that.

    It moves only steps that lie ahead, so config.json always describes the run that was made.
    """

    def __init__(
        self,
        run: RunFolder,
        deadline: float,
        seconds_to_finish: Callable[[], float],
        clock: Callable[[], float] = time.monotonic,
    ):
        """`deadline` is on the `clock`. `seconds_to_finish` is what follows the last step."""
        self.run, self._deadline = run, deadline
        self._seconds_to_finish, self._clock = seconds_to_finish, clock
        self._total = 3600 * run.config.train_hours
        self._stage, self._step, self._told = -1, 0, run.config.train_steps
        self._after = 0.0  # The seconds that are kept for the later stages.
        self._timed_from: tuple[float, int] | None = None

    def __call__(self, step: int) -> RunFolder:
        if not self._total:
            return self.run
        if step > self._step and self._stage >= 0:
            self._keep_to_the_time(step)
        plan = self.run.plan
        stage = next((n for n, one in enumerate(plan) if step < one.until), len(plan) - 1)
        if stage != self._stage or step < self._step:
            left = seconds_left(plan, step)
            later = sum(left[stage + 1 :]) / (sum(left) or 1)
            self._stage, self._after = stage, later * self._seconds_left()
            self._timed_from = None
        self._step = step
        return self.run

    def _seconds_left(self) -> float:
        return max(self._deadline - self._seconds_to_finish() - self._clock(), 0)

    def _keep_to_the_time(self, step: int) -> None:
        plan, now = self.run.plan, self._clock()
        stage = plan[self._stage]
        seconds, is_ending = stage.seconds, step >= stage.until
        if self._timed_from is None:  # The first loop includes building the step.
            self._timed_from = now, step
        elapsed, steps = now - self._timed_from[0], step - self._timed_from[1]
        if steps and (is_ending or elapsed >= min(_WATCHED * self._total, _LONGEST_WATCH_SECONDS)):
            seconds = elapsed / steps
        elif not is_ending:
            return
        own = max(self._seconds_left() - self._after, 0)
        if abs((stage.until - step) * seconds - own) <= max(_TOLERANCE * self._total, seconds):
            return
        self.run = self.run.with_plan(self._refitted(step, seconds, round(own / seconds)))
        self.run.save_config()
        total = self.run.config.train_steps
        if steps and step < total and abs(total - self._told) > _WORTH_TELLING * total:
            log.info(describe(self.run, step))
            self._told = total

    def _refitted(self, step: int, seconds: float, steps: int) -> Plan:
        """This stage takes `steps` more. Later ones keep their time, at a speed like its own."""
        plan, at = self.run.plan, self._stage
        factor, shift = seconds / plan[at].seconds, step + steps - plan[at].until
        own, *later = (
            dataclasses.replace(stage, until=stage.until + shift, seconds=stage.seconds * factor)
            for stage in plan[at:]
        )
        rest = (own, *later)
        if later:
            rest = stretched(rest, own.until, [stage.seconds for stage in rest], self._after)
        return (*plan[:at], *rest)
