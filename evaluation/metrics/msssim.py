"""MS-SSIM between pairs of images of one set: lower is more varied (Odena et al., 2017)."""

import functools

import numpy as np
import tensorflow as tf

from evaluation.metrics.base import Metric, Statistics

_EXPONENTS = (0.0448, 0.2856, 0.3001, 0.2363, 0.1333)
_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
_PIXELS_PER_CALL = 1 << 17  # Keeps the maps of one call within the processor's cache.


class MsSsim(Metric):
    name = "msssim"
    lower_is_better = None  # Noise is the most varied of all.

    def begin(self, count: int) -> None:
        self._similarities: list[np.ndarray] = []
        self._unpaired: np.ndarray | None = None

    def feed(self, batch: np.ndarray) -> None:
        if self._unpaired is not None:
            batch = np.concatenate([self._unpaired, batch])
        paired = len(batch) // 2 * 2
        self._unpaired = batch[paired:] if paired < len(batch) else None
        if paired:
            self._similarities.append(pair_similarities(batch[:paired]))

    def end(self) -> Statistics:
        return {"mean": np.concatenate(self._similarities).mean(dtype=np.float64)}

    def compare(self, reals: Statistics, fakes: Statistics) -> dict[str, float]:
        return {self.name: float(fakes["mean"])}

    def column(self, key: str) -> tuple[str, float]:
        return "MS-SSIM", 1.0


def pair_similarities(images: np.ndarray) -> np.ndarray:
    """uint8 [2P, H, W, C] -> [P], for the pairs (0, 1), (2, 3), ..."""
    _, height, width, channels = images.shape
    similarity = _similarity_function(height, width, channels)
    step = 2 * max(1, _PIXELS_PER_CALL // (height * width))
    with tf.device("/CPU:0"):
        parts = [similarity(images[i : i + step]) for i in range(0, len(images), step)]
    return np.concatenate(parts)


@functools.cache
def _similarity_function(height: int, width: int, channels: int) -> tf.types.experimental.Callable:
    def similarity(images: tf.Tensor) -> tf.Tensor:
        # With the pairs along the last axis, every op below works on long contiguous rows.
        pairs = tf.transpose(tf.reshape(images, [-1, 2, height, width, channels]), [1, 2, 3, 0, 4])
        x, y = tf.unstack(tf.cast(tf.reshape(pairs, [2, 1, height, width, -1]), tf.float32))
        # Sum and difference give all moments in four blurs. Centring keeps the squares precise.
        maps = tf.concat([x + y - 255, x - y], axis=0)  # [2, H, W, P * C]
        factors = []
        for scale in range(len(_EXPONENTS)):
            score = _score_map(maps, with_luminance=scale == len(_EXPONENTS) - 1)
            per_channel = tf.reduce_mean(score, axis=[0, 1])
            factors.append(tf.reduce_mean(tf.reshape(per_channel, [-1, channels]), axis=1))
            maps = tf.nn.avg_pool2d(maps, 2, 2, "SAME")
        return tf.reduce_prod(tf.nn.relu(tf.stack(factors, axis=1)) ** _EXPONENTS, axis=1)

    signature = [tf.TensorSpec([None, height, width, channels], tf.uint8)]
    return tf.function(similarity, input_signature=signature, autograph=False)


def _score_map(maps: tf.Tensor, with_luminance: bool) -> tf.Tensor:
    """[2, H, W, L] -> [h, w, L]. With s = x + y and d = x - y, 4 cov(x, y) = var s - var d."""
    mean = _blur(maps)
    var_sum, var_difference = tf.unstack(_blur(tf.square(maps)) - tf.square(mean))
    score = (var_sum - var_difference + 2 * _C2) / (var_sum + var_difference + 2 * _C2)
    if not with_luminance:
        return score
    sum_squared, difference_squared = tf.square(mean[0] + 255), tf.square(mean[1])
    luminance = sum_squared - difference_squared + 2 * _C1
    return score * luminance / (sum_squared + difference_squared + 2 * _C1)


def _blur(maps: tf.Tensor) -> tf.Tensor:
    side = min(11, *maps.shape[1:3])
    window = np.exp(-0.5 * ((np.arange(side) - (side - 1) / 2) / (1.5 * side / 11)) ** 2)
    window = (window / window.sum()).astype(np.float32)
    for shape in ([side, 1, 1, 1], [1, side, 1, 1]):
        kernel = tf.tile(window.reshape(shape), [1, 1, tf.shape(maps)[3], 1])
        maps = tf.nn.depthwise_conv2d(maps, kernel, [1, 1, 1, 1], "VALID")
    return maps
