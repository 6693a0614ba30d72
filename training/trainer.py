"""Takes a run from where it stands to its end: resuming, stopping and rolling back."""

import contextlib
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from plumbing import storage
from plumbing.claim import Claim
from plumbing.console import log
from plumbing.errors import Failure, Interrupted
from records.dataset import Dataset
from training import checkpoints, events, retention
from training.collapse import Alarm, read_rollbacks, roll_back
from training.devices import on_this_host
from training.engine import Engine, Stint
from training.engines import explained
from training.monitor import ChiefMonitor, Inspector, Replan, Watcher, WorkerMonitor
from training.resume import latest_state, state_at
from training.run import RunFolder, open_run
from training.signals import Stop
from training.state import GLOBAL_STEP, IMAGES_SEEN, Arrays
from training.step import TrainStep

# The chief's orders to the other processes: [_TRAIN, step] or [_LEAVE, exit code].
_TRAIN, _LEAVE = 1, 2


def train(
    run: RunFolder,
    dataset: Dataset,
    start: Arrays,
    engine: Engine,
    watcher: Watcher,
    claim: Claim,
    stop: Stop,
    replan: Replan | None = None,
) -> None:
    """Returns once the last step is saved and watched. Raises Interrupted or Diverged before that.

    `replan` is asked after each loop, and may move the end of the stage and of the run.
    """
    replan = replan or (lambda step: run)
    saved = int(start[GLOBAL_STEP])
    if run.config.init_from and not checkpoints.list_steps(run.path):
        on_this_host(checkpoints.save, run.path, 0, start)  # The run no longer needs its source.
    storage.remove_partials(run.path)
    inspector = Inspector(watcher)
    with stop.heeded(), explained(), contextlib.closing(inspector), contextlib.closing(engine):
        alarm = _rewind(run, watcher, start)
        while alarm or (saved < run.config.train_steps and not stop.is_set()):
            if alarm:
                roll_back(run, alarm)
                start = latest_state(run)
                alarm, saved = _rewind(run, watcher, start), int(start[GLOBAL_STEP])
                continue
            stint = _stint(run, saved, dataset, start or latest_state(run), engine)
            start = {}  # The engine frees it, and the next stage reads its own.
            engine.agree([_TRAIN, saved])
            monitor = ChiefMonitor(stint, engine, inspector, claim, stop, replan)
            monitor.train()
            alarm, saved = monitor.alarm, monitor.saved_step
            run = replan(saved)
    start = {}
    if saved >= run.config.train_steps:
        watcher.finish()
        return
    if saved:
        log.info(f"Stopped at step {saved}. Making its grid, score and report; Ctrl-C skips them.")
        with contextlib.suppress(KeyboardInterrupt):
            watcher.finish()
    raise Interrupted(f"Step {saved} is saved. The same command goes on from it.")


def _rewind(run: RunFolder, watcher: Watcher, start: Arrays) -> Alarm | None:
    """Forgets what came after `start`. Returns the alarm that must be answered first, if any."""
    step = int(start[GLOBAL_STEP])
    retention.discard_after(run.path, step)
    events.discard_after(run.path, step)
    alarm = on_this_host(watcher.rewind, step, start)
    return None if run.config.on_collapse == "warn" else alarm


def _stint(run: RunFolder, first: int, dataset: Dataset, start: Arrays, engine: Engine) -> Stint:
    rollbacks = len(read_rollbacks(run.path))

    def of(stage: RunFolder, start: Arrays, following: Stint | None = None) -> Stint:
        step = TrainStep.on(engine.hardware, stage.config, run.data, rollbacks)
        return Stint(stage, dataset, step, start, following)

    stage, following = run.at(first), None
    if (end := stage.config.train_steps) < run.config.train_steps:
        following = of(run.at(end), {IMAGES_SEEN: np.array(0)})
    return of(stage, start, following)


def follow_chief(run_dir: str, engine: Engine, stop: Stop) -> int:
    """The whole life of a process that is not the chief. Returns the chief's exit code."""
    with stop.heeded(), explained(), contextlib.closing(engine):
        while True:
            order, number = engine.agree([0, 0])
            if order == _LEAVE:
                return number
            run = open_run(run_dir)
            stint = _stint(run, number, run.open_dataset(), state_at(run, number), engine)
            log.info(f"Training from step {number}; the chief reports.")
            engine.train(stint, WorkerMonitor(engine, stop))


@contextlib.contextmanager
def leading(engine: Engine) -> Iterator[None]:
    """Tells the other processes how the chief ended, so that they end alike."""
    try:
        yield
    except Failure as failure:
        if not isinstance(failure.__cause__, tf.errors.OpError):  # Else they cannot be reached.
            engine.agree([_LEAVE, failure.exit_code])
        raise
    engine.agree([_LEAVE, 0])
