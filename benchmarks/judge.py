"""A small classifier, trained on the real images, that judges samples."""

import math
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
_BATCH, _STEPS = 64, 2000
_MOST_PASSES = 8  # With more, it would set the training images far from all others.


def _shapes(image: tuple[int, ...], classes: int) -> dict[str, tuple[int, ...]]:
    """Each convolution halves the image. Colour photographs need a larger network."""
    *sides, channels = image
    widths = [16, 32] if channels == 1 else [32, 64] + [128] * (min(sides).bit_length() - 5)
    shapes: dict[str, tuple[int, ...]] = {}
    for number, width in enumerate(widths, 1):
        size = 5 if number == 1 else 3
        shapes[f"conv{number}"] = (size, size, channels, width)
        sides, channels = [-(-side // 2) for side in sides], width
    return shapes | {"hidden": (math.prod(sides) * channels, 128), "out": (128, classes)}


def _features_and_logits(weights: State, pixels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    x = from_pixels(pixels)
    for name in sorted(name for name in weights if name[:-1] == "conv"):
        x = tf.nn.relu(tf.nn.conv2d(x, weights[name], 2, "SAME") + weights[f"{name}_bias"])
    features = tf.nn.relu(
        tf.reshape(x, [x.shape[0], -1]) @ weights["hidden"] + weights["hidden_bias"]
    )
    return features, features @ weights["out"] + weights["out_bias"]


def _trained_weights(dataset: Dataset, options: InputOptions) -> dict[str, np.ndarray]:
    random, weights = np.random.RandomState(0), {}
    data = dataset.description
    for name, shape in _shapes((*options.size, data.channels), data.num_classes).items():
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

    steps = min(_STEPS, _MOST_PASSES * data.count // _BATCH)
    rates = [2e-3 if 4 * step < 3 * steps else 3e-4 for step in range(steps)]
    for rate, batch in zip(rates, input_fn(dataset, options, _BATCH), strict=False):
        state = update(state, *batch, tf.constant(rate))
    return {name: state[name].numpy() for name in weights}


class Judge:
    """The test images are `dataset`'s validation split or, if it has none, its training images."""

    def __init__(self, dataset: Dataset, cache: pathlib.Path, options: InputOptions = OPTIONS):
        if not cache.exists():
            np.savez(cache, **_trained_weights(dataset, options))
        self._weights = dict(np.load(cache))
        split = "validation" if "validation" in dataset.description.splits else "train"
        batches = zip(*read_in_order(dataset, options, 1000, split), strict=True)
        self.test_images, labels = map(np.concatenate, batches)
        self.test_classes = labels.argmax(1)
        self.test_features, guesses = self.look_at(self.test_images)
        self.test_accuracy = float(np.mean(guesses == self.test_classes))

    def look_at(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Shapes: uint8 [N, H, W, C] -> features [N, 128], classes [N]."""
        parts = [
            _features_and_logits(self._weights, images[start : start + 1000])
            for start in range(0, len(images), 1000)
        ]
        features, logits = map(np.concatenate, zip(*parts, strict=True))
        return features.astype(np.float64), logits.argmax(1)

    def distance(self, images: np.ndarray) -> float:
        """The Fréchet distance to the test images, on this classifier's features."""
        sets = self.look_at(images)[0], self.test_features
        first, second = (np.cov(features, rowvar=False) for features in sets)
        roots = np.sqrt(np.maximum(np.linalg.eigvals(first @ second).real, 0))
        between_means = np.square(sets[0].mean(0) - sets[1].mean(0)).sum()
        return float(between_means + np.trace(first + second) - 2 * roots.sum())
