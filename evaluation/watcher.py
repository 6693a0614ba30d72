"""What the host does with each checkpoint of a live run: a grid, a health check, a score."""

import queue
from typing import Any

from configs.console import log
from evaluation import grid, health
from evaluation.report.command import refresh_report
from evaluation.sampler import Sampler
from evaluation.scoring import scores
from evaluation.scoring.background import BackgroundScorer
from records import storage
from records.dataset import Dataset
from training import checkpoints, events
from training.collapse import Alarm
from training.run import Run
from training.state import Arrays


class CheckpointWatcher:
    def __init__(self, run: Run, dataset: Dataset):
        self._run, self._dataset = run, dataset
        self._scorer = (
            None if run.config.mode == "train" else BackgroundScorer(run, self._on_scored)
        )
        self._alarms: queue.SimpleQueue[Alarm] = queue.SimpleQueue()
        self._history: dict[str, dict[int, float]] = {}
        # Made at the first checkpoint, so that they do not delay the first step.
        self._tools: tuple[Sampler, health.Examiner] | None = None

    def rewind(self, step: int, arrays: Arrays) -> Alarm | None:
        run = self._run
        self._stop_scoring()
        self._alarms = queue.SimpleQueue()
        scores.discard_after(run.path, step)
        for later in grid.grid_steps(run):
            if later > step:
                storage.remove(grid.grid_path(run, later))
        self._history = events.read_scalars(run.path)
        if step == 0:
            return None
        if step not in self._history.get(health.VARIETY, {}):
            return self.inspect(step, arrays)
        return self._judge(step)

    def inspect(self, step: int, arrays: Arrays) -> Alarm | None:
        run = self._run
        if self._tools is None:
            grid.write_reals(run, self._dataset)
            self._tools = Sampler(run), health.Examiner(run, self._dataset)
        sampler, examiner = self._tools
        sampler.use(arrays)
        if not storage.exists(grid.grid_path(run, step)):
            grid.write_grid(sampler, step)
        measured = examiner.measure(arrays, sampler)
        events.write_events(run.path, step, measured)
        for tag, value in measured.items():
            self._history.setdefault(tag, {})[step] = value
        if step < run.config.train_steps:
            refresh_report(run, with_neighbours=False)
        return self._judge(step)

    def take_alarm(self) -> Alarm | None:
        return None if self._alarms.empty() else self._alarms.get()

    def finish(self) -> None:
        """Call when the last step is saved."""
        if self._scorer:
            self._scorer.finish()
        if alarm := self.take_alarm():
            log.warning(f"{alarm}. The run may have collapsed: try --checkpoint=best.")
        last = checkpoints.list_steps(self._run.path)[-1]
        report = refresh_report(self._run, with_neighbours=self._scorer is not None)
        log.info(f"Samples: {grid.grid_path(self._run, last)}\nReport:  {report}")

    def _judge(self, step: int) -> Alarm | None:
        alarm = health.diagnose(step, self._history)
        if alarm is None:
            checkpoints.mark(self._run.path, "healthy", step)
        if self._scorer:
            self._scorer.submit(step)
        return alarm

    def _on_scored(self, step: int, values: dict[str, float]) -> None:
        if ranking := scores.headline(self._run):
            rows = scores.read_scores(self._run.path)
            if alarm := health.diagnose_score(step, rows, *ranking):
                self._alarms.put(alarm)
        refresh_report(self._run, with_neighbours=False)

    def _stop_scoring(self) -> None:
        if self._scorer:
            self._scorer.cancel()

    def __enter__(self) -> "CheckpointWatcher":
        return self

    def __exit__(self, *error: Any) -> None:
        self._stop_scoring()
