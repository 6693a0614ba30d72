"""Scores checkpoints on the host's CPU while training keeps the accelerator."""

import contextlib
import queue
import threading
import time
import traceback
from collections.abc import Callable

import tensorflow as tf

from evaluation.scoring import scores
from evaluation.scoring.distributions import Distributions
from evaluation.scoring.scorer import Scorer, numbers
from plumbing.cancellation import Cancelled, cancel_on, stop_if_cancelled
from plumbing.console import log, same_log
from plumbing.errors import Failure
from training import checkpoints
from training.devices import Placement
from training.run import RunFolder

OnScored = Callable[[int, dict[str, float]], None]
_Jobs = queue.SimpleQueue[tuple[int, bool]]  # A step, and whether it is the last.

# A cancelled thread can write nothing, so one stuck in a long TensorFlow call is left behind.
_SECONDS_TO_STOP = 5.0
# On training's own cores, a score that is not cheap takes a tenth of the time.
_CHEAP_SECONDS, _REST_PER_SECOND = 15.0, 9


class BackgroundScorer:
    """`on_scored(step, values)` is called on the scoring thread. No failure leaves this class."""

    def __init__(self, run: RunFolder, on_scored: OnScored, shares_cpu: bool = False):
        self._run, self._on_scored, self._shares_cpu = run, on_scored, shares_cpu
        self.seconds_per_score = self._scored_at = 0.0
        self._thread: threading.Thread | None = None

    def submit(self, step: int) -> None:
        """Returns at once. A checkpoint that is still waiting gives way to this one."""
        is_costly = self._shares_cpu and self.seconds_per_score > _CHEAP_SECONDS
        rest = _REST_PER_SECOND * self.seconds_per_score * is_costly
        if self._run.config.metrics and time.monotonic() >= self._scored_at + rest:
            self._hand_over(step, is_last=False)

    def finish(self, most_seconds: float | None = None, on: Placement = None) -> None:
        """Scores the last checkpoint, plots it and prints the table.

        Devices that are free by now do not wait for a score that the host has begun.
        """
        steps = checkpoints.list_steps(self._run.path)
        if not self._run.config.metrics or not steps:
            return
        if on:
            self.cancel()
        thread = self._hand_over(steps[-1], is_last=True, on=on)
        try:
            thread.join(most_seconds)
            if thread.is_alive():
                log.info(f"Not waiting longer for step {steps[-1]}'s score. --mode=eval gives it.")
        finally:
            self.cancel()

    def cancel(self) -> None:
        """Nothing is written after this returns. A later `submit` starts afresh."""
        thread, self._thread = self._thread, None
        if thread:
            self._cancelled.set()
            self._jobs.put((0, True))  # Wakes it.
            with scores.writing:
                pass  # A write that had begun is now over, and no other will begin.
            thread.join(_SECONDS_TO_STOP)

    def _hand_over(self, step: int, is_last: bool, on: Placement = None) -> threading.Thread:
        if not self._thread:
            self._jobs, self._cancelled = _Jobs(), threading.Event()
            own = self._jobs, self._cancelled, same_log(), on
            self._thread = threading.Thread(target=self._work, args=own, name="scorer", daemon=True)
            self._thread.start()
        self._jobs.put((step, is_last))
        return self._thread

    def _work(
        self, jobs: _Jobs, cancelled: threading.Event, join_log: Callable[[], None], on: Placement
    ) -> None:
        join_log()
        cancel_on(cancelled)
        scorer, is_last = None, False
        with contextlib.suppress(Cancelled), tf.device("/CPU:0"):
            while not is_last:
                step, is_last = jobs.get()
                stop_if_cancelled()
                if not (is_last or jobs.empty()):
                    log.info(f"Step {step} gets no score: a later one is waiting.")
                    continue
                try:
                    scorer = scorer or Scorer(self._run, on, is_training=True)
                    self._score(scorer, step, is_last)
                    if is_last:
                        self._conclude(scorer, step)
                except Exception as error:
                    stop_if_cancelled()
                    cause = error if isinstance(error, Failure) else repr(error)
                    outcome = "The step is saved" if is_last else "Training goes on"
                    log.warning(
                        f"Scoring step {step} failed: {cause} {outcome}; --mode=eval scores it."
                    )
                    log.info(traceback.format_exc(), extra={"file_only": True})

    def _score(self, scorer: Scorer, step: int, is_last: bool) -> None:
        is_new = bool(scorer.unscored([step]))
        best = checkpoints.marked(self._run.path, "best")
        with scorer.generators.held(step):
            if best is not None:
                # After a change of settings it has no score, and so could never be beaten.
                with contextlib.suppress(checkpoints.Unreadable):
                    scorer.score(best)
            exists = scorer.score(step)
            scorer.save()
        if not (is_new and exists):
            return
        self.seconds_per_score, self._scored_at = scorer.seconds.get(step, 0.0), time.monotonic()
        values = numbers(scorer.rows()[step])
        if not is_last:
            summary = ", ".join(f"{m.name} {values[m.name]:.4f}" for m in scorer.protocol.metrics)
            log.info(f"Scored step {step}: {summary}")
        stop_if_cancelled()
        self._on_scored(step, values)

    def _conclude(self, scorer: Scorer, step: int) -> None:
        scorer.print_header()
        scorer.print_rows(sorted((at for at in scorer.rows() if isinstance(at, int)), reverse=True))
        scorer.print_best()
        if self._run.config.distributions:
            distributions = Distributions(self._run, scorer.reals)
            if path := distributions.plot(scorer.generators, step):
                distributions.publish(path)
