"""Finds the state that a run goes on from."""

import numpy as np

from model.gan import Gan, build_gan
from model.weights import Weight
from plumbing.console import log
from plumbing.errors import UserError
from training import checkpoints
from training.backbone import backbone_for, read_backbone
from training.collapse import read_rollbacks
from training.layout import ADAM
from training.pretrained.source import Source
from training.run import RunFolder
from training.state import (
    BACKBONE_DIGEST,
    D_ADAM_POWER,
    G_ADAM_POWER,
    ROLLBACKS,
    Arrays,
    check_belongs,
    initial_arrays,
)
from training.transfer import transfer


def latest_state(run: RunFolder, source: Source | None = None) -> Arrays:
    """The newest checkpoint that is whole and not rolled back, or else the first state."""
    rollbacks, steps = read_rollbacks(run.path), checkpoints.list_steps(run.path)
    damaged = []
    for step in reversed(steps):
        try:
            arrays = checkpoints.load(run.path, step)
        except checkpoints.Unreadable:
            damaged.append(str(step))
            continue
        # A rollback is recorded first, so a kill can leave the checkpoints that it gave up.
        if any(step > rollback.to_step for rollback in rollbacks[int(arrays[ROLLBACKS]) :]):
            continue
        if damaged:
            log.warning(
                f"The checkpoint of step {' and '.join(damaged)} is damaged. "
                f"Falling back to step {step}."
            )
        backbone_for(run.config, arrays)  # Refuses other weights before anything is written.
        return _for_its_stage(run, step, arrays)
    if damaged:
        raise UserError(
            f"Every checkpoint in {run.path} is damaged (step {', '.join(damaged)}). Restore one "
            "from a copy, or give a new --model_dir to start again from step 0."
        )
    if steps and rollbacks[-1].to_step:
        raise UserError(
            f"{run.path} was rolled back to step {rollbacks[-1].to_step}, whose checkpoint is "
            "gone. Restore it, or remove the last entry of rollbacks.json to go on from step "
            f"{steps[-1]}."
        )
    return first_state(run.at(0), build_gan(run.at(0).config, run.data), source)


def state_at(run: RunFolder, step: int) -> Arrays:
    """What `latest_state` gave the chief, for a process that has been told the step."""
    if not (step or run.config.init_from):
        return first_state(run.at(0), build_gan(run.at(0).config, run.data))
    return _for_its_stage(run, step, checkpoints.load(run.path, step))


def first_state(run: RunFolder, gan: Gan, source: Source | None = None) -> Arrays:
    """`source` is what --init_from names, if it is open already."""
    arrays = initial_arrays(run.config, gan)
    if gan.discriminator.backbone:
        arrays[BACKBONE_DIGEST] = read_backbone(run.config)[BACKBONE_DIGEST]
    return transfer(run, gan, arrays, source) if run.config.init_from else arrays


def _for_its_stage(run: RunFolder, step: int, arrays: Arrays) -> Arrays:
    """A checkpoint, with the first values of what the stage that goes on from it adds to D."""
    config = run.at(step).config
    gan = build_gan(config, run.data)
    check_belongs(arrays, gan, run.path)
    is_growing = any(weight.name not in arrays for weight in gan.discriminator.weights)
    if is_growing:
        arrays = initial_arrays(config, gan, but=arrays) | arrays
        if gan.discriminator.backbone and not arrays[BACKBONE_DIGEST].any():
            arrays[BACKBONE_DIGEST] = read_backbone(config)[BACKBONE_DIGEST]
    if is_growing or step in run.stage_starts[1:]:
        _restart_adam(arrays, gan.discriminator.weights, D_ADAM_POWER, True)
        _restart_adam(arrays, gan.generator.weights, G_ADAM_POWER, True)
    return _with_adam_for_frozen_blocks(arrays, gan)


def _with_adam_for_frozen_blocks(arrays: Arrays, gan: Gan) -> Arrays:
    """Restarts a network's Adam when --freeze_d or --freeze_g thaws some of it.

    Its weights share one bias correction, which is wrong for any that has missed updates. A
    frozen weight's mean square is kept at zero, so the checkpoint itself shows which have.
    """

    def is_updated(weight: Weight) -> bool:
        return bool(arrays[weight.name + ADAM].any())

    weights = gan.discriminator.weights
    # A bias alone may learn in a D whose units are dead, which is no sign of freezing.
    updated = {_part_of(w) for w in weights if w.role != "bias" and is_updated(w)}
    # Whole blocks, because a single weight, or attention behind its gate, can lack a gradient.
    blocks = {_part_of(weight) for weight in weights if weight.trained and "/block" in weight.name}
    if thaws := bool(updated and blocks - updated):
        log.info("--freeze_d has thawed a block, so the discriminator's Adam starts anew.")
    _restart_adam(arrays, weights, D_ADAM_POWER, thaws)

    weights = gan.generator.weights
    kernels = [weight for weight in weights if weight.trained and weight.name.endswith("/kernel")]
    # Not any weight: in a pyramid's first step, only its colours have a gradient.
    gains = [weight for weight in weights if weight.name.endswith("/gain")]
    if thaws := bool(kernels) and any(map(is_updated, gains)) > any(map(is_updated, kernels)):
        log.info("The generator is no longer frozen, so its Adam starts anew.")
    _restart_adam(arrays, weights, G_ADAM_POWER, thaws)
    return arrays


def _restart_adam(arrays: Arrays, weights: list[Weight], power: str, thaws: bool) -> None:
    """That of the frozen weights, or of all if any thaws."""
    if thaws:
        arrays[power] = np.ones_like(arrays[power])
    for weight in weights:
        if thaws or not weight.trained:
            arrays[weight.name + ADAM] = np.zeros_like(arrays[weight.name + ADAM])


def _part_of(weight: Weight) -> str:
    return weight.name.split("/")[1]
