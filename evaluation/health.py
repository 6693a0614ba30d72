"""Measures a checkpoint for the signs of collapse, and judges the measurements."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from configs.hardware import Hardware
from evaluation.features.extractor import opaque
from evaluation.sampler import Sampler
from input import read_spread
from model.forward import Forward
from model.gan import build_gan, from_pixels
from model.ops.form import choose_form
from model.spectral import top_singular_values
from plumbing.errors import UserError
from records.dataset import Dataset
from training.backbone import backbone_for
from training.collapse import Alarm
from training.run import RunFolder
from training.state import Arrays

VARIETY, D_SPREAD = "health/variety", "health/d_spread"
_SEED = 2**31 + 2  # Beyond any --seed.
_LEAST_VARIETY, _STEPS_TO_VARY = 0.1, 500
_DEAD_SPREAD, _LIVE_SPREAD = 0.02, 0.1  # The hinge's margin is 1.
_SPECTRUM_LEAP, _SPECTRUM_MEMORY = 2.5, 5
_METRIC_LEAP, _SCORES_BEFORE_A_LEAP = 2.5, 2

Series = Mapping[str, Mapping[int, float]]


class Examiner:
    """Holds the few reals that every checkpoint of one stage is measured against."""

    def __init__(self, run: RunFolder, dataset: Dataset):
        self.config = run.config
        self._backbone: Arrays | None = None
        self._gan = build_gan(run.config, run.data)
        self._form = choose_form(run.config, Hardware()).for_inference()
        options = dataclasses.replace(run.input_options, size=run.config.resolution)
        count = int(np.clip(2**18 // np.prod(run.config.resolution), 16, 256))
        self._reals = {"train": read_spread(dataset, options, count)}
        for split in [name for name in run.data.splits if name != "train"][:1]:
            try:
                self._reals["held_out"] = read_spread(dataset, options, count, split)
            except UserError:  # Such as a test split without labels.
                continue
        self._logits = tf.function(self._discriminate, autograph=False)

    def measure(self, arrays: Arrays, sampler: Sampler) -> dict[str, float]:
        """`sampler` must hold the same checkpoint."""
        measured = {VARIETY: self._variety(sampler)}
        for weight in (*self._gan.generator.weights, *self._gan.discriminator.weights):
            if weight.spectral:
                for rank, value in enumerate(top_singular_values(arrays[weight.name])):
                    measured[f"sigma{rank}/{weight.name}"] = float(value)
        return measured | self._verdicts_of_d(arrays, measured, sampler.batch_size)

    def _variety(self, sampler: Sampler) -> float:
        """How far apart two samples of one label are, as a share of how far apart two reals are."""
        images, labels = (rows[: sampler.batch_size] for rows in self._reals["train"])
        z = sampler.latents(2 * len(labels), _SEED)
        first, second = np.split(sampler.generate(z, np.tile(labels, (2, 1))), 2)
        between_reals = _distance(images, np.roll(images, 1, 0))
        return _distance(first, second) / between_reals if between_reals else 1.0

    def _verdicts_of_d(
        self, arrays: Arrays, sigmas: Mapping[str, float], batch: int
    ) -> dict[str, float]:
        """How much D's logits differ between reals and, with two splits, the share above 0."""
        values = {
            weight.name: arrays[weight.name] / (sigmas.get(f"sigma0/{weight.name}") or 1)
            for weight in self._gan.discriminator.weights
        }

        if self._backbone is None:
            self._backbone = backbone_for(self.config, arrays)
        values |= self._backbone | {key: arrays[key] for key in self._gan.discriminator.followed}

        def logits(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
            parts = [slice(start, start + batch) for start in range(0, len(images), batch)]
            with tf.device("CPU:0"):
                return np.concatenate([self._logits(values, images[p], labels[p]) for p in parts])

        if len(self._reals) == 1:
            return {D_SPREAD: float(logits(*(rows[:batch] for rows in self._reals["train"])).std())}
        by_split = {name: logits(*reals) for name, reals in self._reals.items()}
        return {D_SPREAD: float(by_split["train"].std())} | {
            f"health/d_accuracy_{name}": float(np.mean(values > 0))
            for name, values in by_split.items()
        }

    def _discriminate(self, values: Any, pixels: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        forward = Forward(values, self._form, frozen=values)
        images = from_pixels(pixels)
        if images.shape[1:3] != self.config.trained_size:
            images = tf.image.resize(images, self.config.trained_size, "area")
        return self._gan.discriminator(forward, images, labels)


def _distance(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.abs(opaque(first).astype(np.float32) - opaque(second)).mean())


def stage_of(run: RunFolder, step: int) -> RunFolder:
    """The run as it was trained on its way to this checkpoint, less its length, which may move."""
    stage = run.leading_to(step)
    return dataclasses.replace(stage, config=dataclasses.replace(stage.config, train_steps=1))


def of_stage(run: RunFolder, step: int, history: Series) -> Series:
    """Without the earlier stages, beside which a network that grows would seem to explode."""
    config = stage_of(run, step).config
    steps = {known for known in history[VARIETY] if stage_of(run, known).config == config}
    return {
        tag: {at: x for at, x in points.items() if at in steps} for tag, points in history.items()
    }


def diagnose(step: int, history: Series, began: int = 0) -> Alarm | None:
    """Judges `step` by its measurements, and by those since its stage `began`."""
    variety = history[VARIETY][step]
    # A generator may begin with one flat colour.
    was_varied = any(x >= _LEAST_VARIETY for known, x in history[VARIETY].items() if known < step)
    if variety < _LEAST_VARIETY and (was_varied or step >= _STEPS_TO_VARY):
        return Alarm(step, f"the samples' variety fell to {variety:.1%} of the reals'")
    spreads = history.get(D_SPREAD, {})
    was_alive = any(spread > _LIVE_SPREAD for known, spread in spreads.items() if known < step)
    if was_alive and spreads.get(step, 1) < _DEAD_SPREAD:
        return Alarm(step, "the discriminator has died, and gives all images the same logit")
    for tag, points in history.items():
        if not tag.startswith("sigma0/") or step not in points:
            continue
        for earlier in [known for known in points if began < known < step][-_SPECTRUM_MEMORY:]:
            # A healthy spectrum grows no faster than the steps that its layer has had.
            if points[step] > _SPECTRUM_LEAP * points[earlier] * (step - began) / (earlier - began):
                return Alarm(
                    step,
                    f"the top singular value of {tag.removeprefix('sigma0/')} exploded from "
                    f"{points[earlier]:.3g} (step {earlier}) to {points[step]:.3g}",
                )
    return None


def diagnose_score(
    step: int,
    rows: Sequence[Mapping[str, Any]],
    key: str,
    lower_is_better: bool,
    kept: Collection[int] = (),
) -> Alarm | None:
    """Judges the score of `step` by the earlier rows of metrics.jsonl.

    The alarm points back to the best of the `kept` checkpoints, if any of them has a score.
    """
    scores = {row["snapshot"]: row[key] for row in rows if key in row}
    earlier = {at: score for at, score in scores.items() if isinstance(at, int) and at < step}
    if step not in scores or len(earlier) < _SCORES_BEFORE_A_LEAP:
        return None
    pick = min if lower_is_better else max
    best_step = pick(earlier, key=earlier.__getitem__)
    best, score = earlier[best_step], scores[step]
    if lower_is_better:
        # Near the noise floor, a ratio means nothing.
        leaps = score > _METRIC_LEAP * max(abs(best), abs(scores.get("reals2", 0)))
    else:
        leaps = score < best / _METRIC_LEAP
    if not leaps:
        return None
    reason = f"{key} leapt from {best:.4g} (step {best_step}) to {score:.4g}"
    last_good = pick(earlier.keys() & set(kept) or earlier.keys(), key=earlier.__getitem__)
    return Alarm(step, reason, last_good=last_good)
