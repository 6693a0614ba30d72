"""The loop around every engine: how far each trip to the devices goes, and what follows it."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf

from configs.config import Config
from configs.hardware import Hardware
from training.state import Arrays

# A stop is noticed between loops, and a preemption gives 30 s. A CPU's trips cost next to nothing.
_LOOP_SECONDS, _CPU_LOOP_SECONDS = 10.0, 1.0
_LONGEST_TIMED_LOOP = 1000


class Monitor(Protocol):
    def after_loop(
        self, step: int, statistics: np.ndarray, read_state: Callable[[], Arrays]
    ) -> bool:
        """Called with the steps done and the last one's statistics. False stops the stint."""

    def summarize(self, step: int, statistics: np.ndarray) -> None:
        """Writes a step's statistics."""


def is_summarized(config: Config, step: int | tf.Tensor) -> bool | tf.Tensor:
    # No `==`, which compares identities in an Estimator's graph.
    return (step % config.save_summary_steps < 1) | (step >= config.train_steps) | (step <= 1)


class HostLoop:
    """Yields the number of steps of each loop. The engine runs them, and then calls `finish`.

    Loops end on checkpoint steps. Their lengths never change a run's bits.
    """

    def __init__(
        self,
        config: Config,
        first_step: int,
        monitor: Monitor,
        hardware: Hardware,
        agree: Callable[[Sequence[int]], list[int]],
    ):
        self._config, self._monitor, self._agree = config, monitor, agree
        self._seconds = _CPU_LOOP_SECONDS if hardware.kind == "cpu" else _LOOP_SECONDS
        self._timed_count, self._began = 1, 0.0
        self.done = first_step
        self.is_over = first_step >= config.train_steps

    def __iter__(self) -> Iterator[int]:
        config = self._config
        while not self.is_over:
            # The shortest that any process asks for.
            length = config.iterations_per_loop or -self._agree([-self._timed_count])[0]
            every = config.save_checkpoints_steps
            self._began = time.monotonic()
            yield min(length, every - self.done % every, config.train_steps - self.done)

    def finish(self, history: np.ndarray, read_state: Callable[[], Arrays]) -> None:
        """Shapes: history [steps, S], the statistics of each step of the loop."""
        pace = len(history) / max(time.monotonic() - self._began, 1e-6)
        self._timed_count = int(np.clip(pace * self._seconds, 1, _LONGEST_TIMED_LOOP))
        for step, statistics in enumerate(history, self.done + 1):
            if is_summarized(self._config, step):
                self._monitor.summarize(step, statistics)
            if not np.isfinite(statistics).all():
                break  # The run ends at this step, wherever the loop did.
        self.done += len(history)
        goes_on = self._monitor.after_loop(step, statistics, read_state)
        self.is_over = not goes_on or self.done >= self._config.train_steps

    def rescue(self, error: tf.errors.OpError, step: int, read_state: Callable[[], Arrays]) -> None:
        """For an error after `step`. One in the input leaves the state whole, and worth saving."""
        if is_from_input(error) and hasattr(self._monitor, "rescue"):
            self._monitor.rescue(step, read_state)


def is_from_input(error: tf.errors.OpError) -> bool:
    return "IteratorGetNext" in error.message
