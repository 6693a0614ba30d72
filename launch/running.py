"""The last step of the start-up: the state, the engine, the run's length, and training."""

import dataclasses
import logging
import time
from collections.abc import Sequence

from configs.hardware import Hardware
from configs.resolve import refitted
from configs.stages import to_length, with_later_sizes, without
from evaluation.watcher import CheckpointWatcher
from launch.options import Ready, explained
from launch.pace import Pace, describe, seconds_left, speed_of
from model.gan import build_gan
from model.ops.form import choose_form
from plumbing.claim import Claim
from plumbing.console import log, remembered_messages
from training import engines
from training.engine import Engine
from training.resume import latest_state
from training.run import RunFolder, is_run, open_run
from training.run_log import logging_to
from training.signals import Stop
from training.state import GLOBAL_STEP, IMAGES_SEEN
from training.trainer import train


def run_training(
    ready: Ready,
    engine: Engine | None,
    held: Claim,
    stop: Stop,
    said: Sequence[logging.LogRecord] = (),
) -> RunFolder:
    """The run folder changes only once nothing can be refused. `said` is for log.txt."""
    run, dataset = ready.run, ready.dataset
    with remembered_messages() as said_here:
        # In a list, to be handed over: a name here would keep it in memory for the whole run.
        start = [latest_state(run, ready.source.pop())]
        engine = engine or engines.start_engine(run.config, ready.choice)
        step, seen = (int(start[0][counter]) for counter in (GLOBAL_STEP, IMAGES_SEEN))
        run, deadline = _to_its_length(ready, step, seen, engine.hardware)
    for first in run.stage_starts:
        run.at(first).config.pass_batch(engine.hardware.replicas)
    run.save(dataset)
    with logging_to(run.path, [*said, *said_here]):
        _announce(run, engine.hardware, step)
        shares_cpu = engine.hardware.kind == "cpu"
        with CheckpointWatcher(run, dataset, shares_cpu, engine.idle_devices()) as watcher:
            stop.seconds_to_finish = watcher.seconds_to_finish
            pace = Pace(run, deadline, watcher.seconds_to_finish)
            train(run, dataset, start.pop(), engine, watcher, held, stop, pace)
    return pace.run


def _announce(run: RunFolder, hardware: Hardware, step: int) -> None:
    config, gan = run.config, build_gan(run.config, run.data)
    g, d = (sum(w.size for w in net.weights) for net in (gan.generator, gan.discriminator))
    log.info(
        f"Model: {config.architecture}, {config.resolution} px, ch {config.ch}: {g:,} weights in "
        f"G and {d:,} in D, in {choose_form(config, hardware).dtype.name} on {hardware}"
    )
    if step >= config.train_steps:
        length = "train_hours" if config.train_hours else "train_steps"
        log.info(f"{run.path} is already at step {step}. Raise --{length} to go on.")
        return
    if config.train_hours or len(run.stages) > 1:
        log.info(describe(run, step))
    verb = f"Resuming from step {step}" if step else "Training"
    log.info(f"{verb} to step {config.train_steps} in {run.path}")


def _to_its_length(
    ready: Ready, step: int, images: int, hardware: Hardware
) -> tuple[RunFolder, float]:
    """The run that goes on from this step and these images, and when --train_hours ends it."""
    run, began = ready.run, ready.options.began
    total = 3600 * run.config.train_hours
    if not is_run(run.path):
        return run, began + total
    before = open_run(run.path)
    plan = without(before.plan, ready.options.given, step)
    left = sum(seconds_left(plan, step))
    if before.config.train_hours:
        left += total - 3600 * before.config.train_hours
    elif total:  # Its steps so far were not timed, and count as what they are guessed to take.
        left = total - (sum(seconds_left(plan, 0)) - left) / speed_of(hardware)
    plan, hours = to_length(plan, run.config, step, images, left), before.config.train_hours
    if 0 < hours < run.config.train_hours and "train_resolution" not in ready.options.given:
        plan, config = with_later_sizes(plan, run.config, hours, hardware, step)
        run = dataclasses.replace(run, config=config)
    run = run.with_plan(plan)
    if run.config.train_steps > before.config.train_steps:
        config, reasons = refitted(run.config, run.follows, run.data)
        run = dataclasses.replace(run, config=config)
        if reasons:
            log.info("\n".join(["For the new length:", *explained(config, reasons)]))
    is_as_before = run.config.train_hours == hours
    return run, (time.monotonic() if is_as_before else began) + left
