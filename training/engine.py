"""What an engine is given, and the loop around it: how far each trip to the devices goes."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from configs.config import Config
from configs.hardware import Hardware
from input import input_fn
from records.dataset import Dataset
from training.backbone import backbone_for
from training.devices import Placement, float32_products
from training.run import RunFolder
from training.state import GLOBAL_STEP, IMAGES_SEEN, Arrays
from training.step import TrainStep

# A stop is noticed between loops, and a preemption gives 30 s. A CPU's trips cost next to nothing.
_LOOP_SECONDS, _CPU_LOOP_SECONDS = 10.0, 1.0
_LONGEST_TIMED_LOOP = 1000

ReadState = Callable[[], Arrays]


@dataclasses.dataclass(frozen=True)
class Stint:
    """Training with one step function, from a checkpoint until the monitor ends it."""

    run: RunFolder
    dataset: Dataset
    step: TrainStep
    start: Arrays
    following: "Stint | None" = None  # The next stage's, with only counters for its `start`.

    @property
    def first_step(self) -> int:
        return int(self.start[GLOBAL_STEP])

    @property
    def images_seen(self) -> int:
        return int(self.start[IMAGES_SEEN])

    def batches(self, batch_size: int, host: int, num_hosts: int) -> tf.data.Dataset:
        """One host's input from where the checkpoint stood, in batches for one replica."""
        return input_fn(
            self.dataset,
            self.run.training_input,
            batch_size,
            host=host,
            num_hosts=num_hosts,
            start=self.images_seen // num_hosts,
            allow_planes=True,
        )

    def take_state(self) -> Arrays:
        """`start` as the step's stacks. It frees all of `start` but the counters."""
        packed = self.step.layout.pack(self.start | backbone_for(self.run.config, self.start))
        for name in self.start.keys() - {GLOBAL_STEP, IMAGES_SEEN}:
            del self.start[name]
        return packed


class Monitor(Protocol):
    def after_loop(self, step: int, statistics: np.ndarray, read_state: ReadState) -> int:
        """Takes the steps done and the last one's statistics. Returns the step at which to end."""

    def summarize(self, step: int, statistics: np.ndarray) -> None:
        """Writes a step's statistics."""

    def rescue(self, step: int, read_state: ReadState) -> None:
        """Saves the steps that were done before the input failed."""


class HostLoop:
    """Yields the number of steps of each loop. The engine runs them, and then calls `finish`.

    Loops end on checkpoint steps. Their lengths never change a run's bits.
    """

    def __init__(self, config: Config, first_step: int, monitor: Monitor, engine: "Engine"):
        self._config, self._monitor, self._agree = config, monitor, engine.agree
        self._seconds = _CPU_LOOP_SECONDS if engine.hardware.kind == "cpu" else _LOOP_SECONDS
        self._timed_count, self._began = 1, 0.0
        self.done, self._end = first_step, config.train_steps

    @property
    def is_over(self) -> bool:
        return self.done >= self._end

    def __iter__(self) -> Iterator[int]:
        config = self._config
        while not self.is_over:
            # The shortest that any process asks for.
            length = config.iterations_per_loop or -self._agree([-self._timed_count])[0]
            every = config.save_checkpoints_steps
            self._began = time.monotonic()
            yield min(length, every - self.done % every, self._end - self.done)

    def finish(self, history: np.ndarray, read_state: ReadState) -> None:
        """Shapes: history [steps, S], the statistics of each step of the loop."""
        pace = len(history) / max(time.monotonic() - self._began, 1e-6)
        self._timed_count = int(np.clip(pace * self._seconds, 1, _LONGEST_TIMED_LOOP))
        for step, statistics in enumerate(history, self.done + 1):
            if step % self._config.save_summary_steps == 0 or step in (1, self._end):
                self._monitor.summarize(step, statistics)
            if not np.isfinite(statistics).all():
                break  # The run ends at this step, wherever the loop did.
        self.done += len(history)
        self._end = self._monitor.after_loop(step, statistics, read_state)

    def rescue(self, error: tf.errors.OpError, step: int, read_state: ReadState) -> None:
        """For an error after `step`. One in the input leaves the state whole, and worth saving."""
        if is_from_input(error):
            self._monitor.rescue(step, read_state)


def is_from_input(error: tf.errors.OpError) -> bool:
    return "IteratorGetNext" in error.message


class Engine:
    """Places the state, feeds batches, runs the steps that the loop asks for, fetches the state.

    Each stint may have another step.
    """

    hardware: Hardware
    is_chief = True

    def train(self, stint: Stint, monitor: Monitor) -> None:
        with float32_products(stint.step.form.dtype == tf.float32):
            self.drive(stint, HostLoop(stint.run.config, stint.first_step, monitor, self))

    def drive(self, stint: Stint, loop: HostLoop) -> None:
        raise NotImplementedError

    def close(self) -> None:
        """Drops what it has prepared for a stage that will not come."""

    def idle_devices(self) -> Placement:
        """Where this process alone may sample once training is over."""
        return None

    def agree(self, values: Sequence[int]) -> list[int]:
        """The largest of each value over the training processes, which all must call this."""
        return list(values)
