"""What the host does with each checkpoint of a live run: a grid, a health check, a score."""

import queue
import time
from typing import Any

from evaluation import grid, health
from evaluation.report.command import refresh_report
from evaluation.sampler import Sampler
from evaluation.scoring import scores
from evaluation.scoring.background import BackgroundScorer
from plumbing import storage
from plumbing.console import log
from plumbing.errors import Failure, UserError
from records.dataset import Dataset
from training import checkpoints, events
from training.collapse import Alarm, unanswered_alarm
from training.devices import Placement, on_this_host
from training.run import RunFolder, open_run
from training.state import Arrays

_SECONDS_BETWEEN_LISTINGS = 5.0  # Of data in a bucket, for which the devices wait.
_SECONDS_TO_SCORE_A_STOP = 120.0
_MOST_SEARCHED_IMAGES = 100_000  # For copies, while an accelerator may be waiting.
_SECONDS_PER_SEARCHED_IMAGE = 0.004


class CheckpointWatcher:
    """With `shares_cpu`, training runs on the cores that score, so scoring takes rests.

    What follows the last step runs on `at_the_end`.
    """

    def __init__(
        self,
        run: RunFolder,
        dataset: Dataset,
        shares_cpu: bool = False,
        at_the_end: Placement = None,
    ):
        self._run, self._dataset, self._at_the_end = run, dataset, at_the_end
        self._shares_cpu = shares_cpu
        self._scorer = (
            None
            if run.config.mode == "train"
            else BackgroundScorer(run, self._on_scored, shares_cpu)
        )
        self._alarms: queue.SimpleQueue[Alarm] = queue.SimpleQueue()
        self._history: dict[str, dict[int, float]] = {}
        self._looked_at = time.monotonic()
        # Made at the first checkpoint, so that they do not delay the first step.
        self._sampler: Sampler | None = None
        self._examiner: health.Examiner | None = None
        self._seconds_to_inspect = 0.0

    def rewind(self, step: int, arrays: Arrays) -> Alarm | None:
        run = self._replanned()
        self._stop_scoring()
        self._alarms = queue.SimpleQueue()
        scores.discard_after(run.path, step)
        self._history = events.read_scalars(run.path)
        if step == 0:
            return None
        # Before the scorer starts, which may change the scores.
        standing = unanswered_alarm(run.path) or self._leap(step)
        is_examined = step in self._history.get(health.VARIETY, {})
        alarm = self._judge(step) if is_examined else self.inspect(step, arrays)
        if not (standing or alarm) or run.config.on_collapse == "warn":
            # A kill may have come between a save and its rotation.
            checkpoints.rotate(run.path, run.config.keep_checkpoint_max)
        return standing or alarm

    def inspect(self, step: int, arrays: Arrays) -> Alarm | None:
        run, began = self._replanned(), time.monotonic()
        stage = health.stage_of(run, step)
        if self._examiner is None or self._examiner.config != stage.config:
            if self._dataset.replaced():  # Training is about to stop, and to say so.
                return None
            grid.write_reals(run, self._dataset)
            self._examiner = health.Examiner(stage, self._dataset)
        sampler = self._sampler = self._sampler or Sampler(run)
        sampler.use(arrays)
        if not storage.exists(grid.grid_path(run, step)):
            grid.write_grid(sampler, step)
        measured = self._examiner.measure(arrays, sampler)
        events.write_events(run.path, step, measured)
        for tag, value in measured.items():
            self._history.setdefault(tag, {})[step] = value
        if step < run.config.train_steps:
            refresh_report(run)
        self._seconds_to_inspect = time.monotonic() - began
        return self._judge(step)

    def seconds_to_finish(self) -> float:
        """A rough guess at `finish`, from the last checkpoint."""
        scoring = self._scorer.seconds_per_score if self._scorer else 0.0
        if self._shares_cpu:  # It was timed beside training, which the last score is not.
            scoring /= 2
        if self._at_the_end:
            scoring = min(scoring, _SECONDS_TO_SCORE_A_STOP / 2)
        searching = _SECONDS_PER_SEARCHED_IMAGE * self._run.data.count * self._searches
        return self._seconds_to_inspect + 2 * scoring + searching

    @property
    def _searches(self) -> bool:
        return self._scorer is not None and self._run.data.count <= _MOST_SEARCHED_IMAGES

    def take_alarm(self) -> Alarm | None:
        return None if self._alarms.empty() else self._alarms.get()

    def reason_to_stop(self, is_saving: bool) -> Failure | None:
        """Why training must save and end. Asked after every loop."""
        is_due = time.monotonic() - self._looked_at > _SECONDS_BETWEEN_LISTINGS
        if storage.is_remote(self._dataset.path) and not (is_saving or is_due):
            return None
        self._looked_at = time.monotonic()
        if not (cause := self._dataset.replaced()):
            return None
        return UserError(
            f"{cause} The run has saved and stopped; its last steps may have read the new files. "
            "Put the earlier data back, or start again to go on with the new."
        )

    def finish(self) -> None:
        """Call when the last step is saved, whether the run is complete or was asked to stop."""
        run, steps = self._replanned(), checkpoints.list_steps(self._run.path)
        if not steps:
            return
        last, is_complete = steps[-1], run.is_finished()
        alarm = None
        if last not in self._history.get(health.VARIETY, {}):  # A stop saves, and no more.
            alarm = on_this_host(lambda: self.inspect(last, checkpoints.load(run.path, last)))
        if self._scorer:
            self._scorer.finish(None if is_complete else _SECONDS_TO_SCORE_A_STOP, self._at_the_end)
        if alarm := alarm or self.take_alarm():
            log.warning(f"{alarm}. The run may have collapsed: try --checkpoint=best.")
        report = refresh_report(run, search=is_complete and self._searches, on=self._at_the_end)
        log.info(f"Samples: {grid.grid_path(run, last)}\nReport:  {report}")

    def _replanned(self) -> RunFolder:
        """Under --train_hours, the ends of the stages move as training goes."""
        if self._run.config.train_hours:
            self._run = self._run.with_plan(open_run(self._run.path).plan)
        return self._run

    def _judge(self, step: int) -> Alarm | None:
        began = max(start for start in self._run.stage_starts if start < max(step, 1))
        alarm = health.diagnose(step, health.of_stage(self._run, step, self._history), began)
        if alarm is None:
            checkpoints.mark(self._run.path, "healthy", step)
        if self._scorer:
            self._scorer.submit(step)
        return alarm

    def _on_scored(self, step: int, values: dict[str, float]) -> None:
        if alarm := self._leap(step):
            self._alarms.put(alarm)
        refresh_report(self._run)

    def _leap(self, step: int) -> Alarm | None:
        ranking, path = scores.headline(self._run), self._run.path
        if ranking is None:
            return None
        rows = scores.own_scores(path)
        return health.diagnose_score(step, rows, *ranking, kept=checkpoints.list_steps(path))

    def _stop_scoring(self) -> None:
        if self._scorer:
            self._scorer.cancel()

    def __enter__(self) -> "CheckpointWatcher":
        return self

    def __exit__(self, *error: Any) -> None:
        self._stop_scoring()
