"""One recipe's training for `benchmarks.quality`, and the scores that it is given."""

import pathlib
import time

import numpy as np
import tensorflow as tf

from benchmarks.judge import Judge
from configs.flags import parse_flags
from configs.hardware import this_cpu
from configs.scoring_options import ScoringOptions
from evaluation.grid import write_grid
from evaluation.metrics.base import Context, Metric, Statistics
from evaluation.metrics.prdc import squared_radii
from evaluation.metrics.swd import Swd
from evaluation.sampler import Sampler
from input import InputOptions, read_in_order
from launch.recipe import Recipe
from model.gan import build_gan
from model.ops.form import choose_form
from model.replicas import Replicas
from records.prepare import prepare_dataset
from training import checkpoints
from training.engine import Stint
from training.resume import first_state
from training.state import GLOBAL_STEP, IMAGES_SEEN
from training.step import TrainStep

_SWD_IMAGES, _NEIGHBOUR_QUERIES = 1024, 500


class Panel:
    """Scores samples against images that training never saw, where the data has any.

    `nearness` is the median distance from a sample to its nearest training image, in the judge's
    features, over that from a test image. Well under 1, the training set is being copied.
    """

    def __init__(self, data_dir: str, work: pathlib.Path, samples: int, judge_dir: str = ""):
        self.dataset, self.samples = prepare_dataset(data_dir, str(work), None), samples
        known = prepare_dataset(judge_dir, str(work), None) if judge_dir else self.dataset
        options = InputOptions(self.dataset.description.natural_size, "classes", mirror=True)
        self._judge = judge = Judge(known, work / "judge.npz", options)
        batches = zip(*read_in_order(self.dataset, options, 1000), strict=True)
        self._images, self._labels = map(np.concatenate, batches)
        self._features = judge.look_at(self._images)[0]
        self._swd = Swd(Context(ScoringOptions()))
        test = _shuffled(len(judge.test_images))
        self._test_features = judge.test_features[test[:samples]]
        # SWD compares sets of one size.
        self._swd_count = min(_SWD_IMAGES, samples, len(test), len(self._images))
        self._test_patches = _summary(self._swd, judge.test_images[test[: self._swd_count]])
        is_held_out = "validation" in known.description.splits
        self._usual_gap = self._gap(judge.test_features[test]) if is_held_out else 0.0

    def score_reals(self) -> dict[str, float]:
        """Training images as if they were samples, but with the judge's accuracy on test images."""
        rows = _shuffled(len(self._images))[-self.samples :]
        scores = self.score(self._images[rows], self._labels[rows])
        return scores | {"recognised": self._judge.test_accuracy}

    def score(self, images: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        features, guesses = self._judge.look_at(images)
        radii = squared_radii(features, ScoringOptions().prdc_k)
        is_recalled = (_squared_distances(self._test_features, features) < radii).any(1)
        swd = self._swd.compare(self._test_patches, _summary(self._swd, images[: self._swd_count]))
        return {
            "distance": self._judge.distance(images),
            "recognised": float(np.mean(guesses == labels.argmax(1))),
            "recall": float(is_recalled.mean()),
            "swd": swd["swd"],
            **({"nearness": self._gap(features) / self._usual_gap} if self._usual_gap else {}),
        }

    def _gap(self, features: np.ndarray) -> float:
        squares = _squared_distances(features[:_NEIGHBOUR_QUERIES], self._features).min(1)
        return float(np.median(np.sqrt(np.maximum(squares, 0))))


def _squared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.square(a).sum(1)[:, None] - 2 * a @ b.T + np.square(b).sum(1)


def _shuffled(count: int) -> np.ndarray:
    return np.random.RandomState(0).permutation(count)


def _summary(metric: Metric, rows: np.ndarray) -> Statistics:
    metric.begin(len(rows))
    metric.feed(rows)
    return metric.end()


class Trial:
    """The trainer's own step and input, timed without start-up, tracing, saving or scoring."""

    def __init__(self, panel: Panel, folder: pathlib.Path, flags: list[str]):
        dataset, hardware = panel.dataset, this_cpu()
        given = parse_flags([*flags, f"--model_dir={folder}", f"--data_dir={dataset.path}"])
        self._run = run = Recipe(given).settle(dataset.description, hardware)
        run.save(dataset)
        gan = build_gan(run.config, run.data)
        step = TrainStep(run.config, gan, choose_form(run.config, hardware))
        stint = Stint(run, dataset, step, first_state(run, gan))
        variables = {key: tf.Variable(value) for key, value in stint.take_state().items()}
        batches = iter(stint.batches(run.config.reals_per_step, 0, 1))
        self._panel, self._layout, self._variables = panel, step.layout, variables
        self._counters, self._sampler = stint.start, Sampler(run)

        def one_step(done: tf.Tensor) -> tf.Tensor:
            images, labels = next(batches)
            return step.apply(variables, done, images, labels, Replicas())

        self._step = tf.function(one_step, autograph=False)
        self._step(tf.constant(0))
        self._done, self._seconds = 1, 0.0

    def score_at(self, cpu_seconds: float) -> dict[str, float]:
        """Trains until that much has been spent in all."""
        began = time.process_time() - self._seconds
        while time.process_time() - began < cpu_seconds:
            self._step(tf.constant(self._done))
            self._done += 1
        self._seconds = time.process_time() - began
        arrays = self._counters | self._layout.unpack(
            {key: variable.numpy() for key, variable in self._variables.items()}
        )
        arrays[GLOBAL_STEP] = np.array(self._done, np.int64)
        arrays[IMAGES_SEEN] = arrays[GLOBAL_STEP] * self._run.config.reals_per_step
        checkpoints.save(self._run.path, self._done, arrays)
        sampler, count = self._sampler, self._panel.samples
        sampler.use(arrays)
        write_grid(sampler, self._done)
        labels = sampler.labels(count)
        images = sampler.generate(sampler.latents(count, 0), labels)
        return {"steps": self._done, **self._panel.score(images, labels)}
