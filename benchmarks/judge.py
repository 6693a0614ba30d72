"""A small classifier, trained on the real images, that judges samples."""

import pathlib

import numpy as np
import tensorflow as tf

from configs.size import Size
from input import InputOptions, input_fn, read_in_order
from model.gan import from_pixels
from records.dataset import Dataset
from training.layout import ADAM, State
from training.optimizer import adam

OPTIONS = InputOptions(Size(32, 32), "classes")
_SHAPES = {"conv1": (5, 5, 1, 16), "conv2": (3, 3, 16, 32), "hidden": (2048, 128), "out": (128, 10)}
_BATCH, _RATES = 64, [2e-3] * 1500 + [3e-4] * 500


def _features_and_logits(weights: State, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    x = from_pixels(pixels)
    for name in ("conv1", "conv2"):
        x = tf.nn.relu(tf.nn.conv2d(x, weights[name], 2, "SAME") + weights[f"{name}_bias"])
    features = tf.nn.relu(tf.reshape(x, [-1, 2048]) @ weights["hidden"] + weights["hidden_bias"])
    return features, features @ weights["out"] + weights["out_bias"]


def _trained_weights(dataset: Dataset) -> dict[str, np.ndarray]:
    random, weights = np.random.RandomState(0), {}
    for name, shape in _SHAPES.items():
        weights[name] = random.normal(0, np.sqrt(2 / np.prod(shape[:-1])), shape)
        weights[f"{name}_bias"] = np.zeros(shape[-1])
    first = weights | {name + ADAM: 0 * value for name, value in weights.items()} | {"power": 1}
    state = {name: tf.constant(value, tf.float32) for name, value in first.items()}

    @tf.function(autograph=False)
    def update(state: State, pixels: tf.Tensor, labels: tf.Tensor, rate: tf.Tensor) -> State:
        trained = {name: state[name] for name in weights}
        with tf.GradientTape() as tape:
            tape.watch(trained)
            logits = _features_and_logits(trained, pixels)[1]
            loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(labels, logits))
        return state | adam(state, tape.gradient(loss, trained), "power", rate, 1e-8)

    for rate, batch in zip(_RATES, input_fn(dataset, OPTIONS, _BATCH), strict=False):
        state = update(state, *batch, tf.constant(rate))
    return {name: state[name].numpy() for name in weights}


class Judge:
    """For Fashion-MNIST at 32 px. `dataset` has the test images as its validation split."""

    def __init__(self, dataset: Dataset, cache: pathlib.Path):
        if not cache.exists():
            np.savez(cache, **_trained_weights(dataset))
        self._weights = dict(np.load(cache))
        batches = zip(*read_in_order(dataset, OPTIONS, 1000, "validation"), strict=True)
        self.test_images, labels = map(np.concatenate, batches)
        self.test_classes = labels.argmax(1)
        self.test_features, guesses = self.look_at(self.test_images)
        self.test_accuracy = float(np.mean(guesses == self.test_classes))

    def look_at(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Shapes: uint8 [N, 32, 32, 1] -> features [N, 128], classes [N]."""
        features, logits = _features_and_logits(self._weights, images)
        return features.numpy().astype(np.float64), logits.numpy().argmax(1)

    def distance(self, images: np.ndarray) -> float:
        """The Fréchet distance to the test images, on this classifier's features."""
        sets = self.look_at(images)[0], self.test_features
        first, second = (np.cov(features, rowvar=False) for features in sets)
        roots = np.sqrt(np.maximum(np.linalg.eigvals(first @ second).real, 0))
        between_means = np.square(sets[0].mean(0) - sets[1].mean(0)).sum()
        return float(between_means + np.trace(first + second) - 2 * roots.sum())
