"""Batch norm over all replicas, with a gain and a shift that may depend on the label."""

import tensorflow as tf

from model.forward import Forward
from model.ops.normalization import fused_normalize, mean_and_mean_square, normalize
from model.replicas import Replicas
from model.weights import Layer, Weight

EPSILON = 1e-5


def batch_moments(x: tf.Tensor, replicas: Replicas) -> tf.Tensor:
    """Mean and variance over every replica's batch: [B, H, W, C] -> float32 [2, C]."""
    [total] = replicas.sum([mean_and_mean_square(tf.cast(x, tf.float32))])
    mean, mean_square = tf.unstack(total / replicas.count)
    return tf.stack([mean, tf.nn.relu(mean_square - tf.square(mean))])


class _Norm(Layer):
    def __init__(self, path: str, channels: int, epsilon: float = EPSILON):
        super().__init__()
        self.path, self.channels, self.epsilon = path, channels, epsilon

    def _normalize(
        self, forward: Forward, x: tf.Tensor, gain: tf.Tensor, shift: tf.Tensor
    ) -> tf.Tensor:
        """`gain` is centred on 0 and counts from 1, or small weights would erase the signal."""
        with tf.name_scope(self.path):
            if self.path not in forward.moments:
                if forward.form.fused_norm and forward.replicas.count == 1:
                    y, forward.moments[self.path] = fused_normalize(x, gain, shift, self.epsilon)
                    return y
                forward.moments[self.path] = batch_moments(x, forward.replicas)
            mean, variance = tf.unstack(forward.moments[self.path])
            inverse = tf.math.rsqrt(variance + self.epsilon)
            return normalize(forward.form, x, mean, inverse, gain, shift)


class BatchNorm(_Norm):
    """[B, H, W, C] in and out."""

    def __init__(self, path: str, channels: int, epsilon: float = EPSILON):
        super().__init__(path, channels, epsilon)
        self.gain = Weight(f"{path}/gain", (channels,), "bias")
        self.shift = Weight(f"{path}/shift", (channels,), "bias")

    def __call__(self, forward: Forward, x: tf.Tensor) -> tf.Tensor:
        return self._normalize(forward, x, forward[self.gain], forward[self.shift])


class ConditionalBatchNorm(_Norm):
    """Shapes: x [B, H, W, C], condition [B, D] -> [B, H, W, C].

    With `per_class`, the condition is the label itself and the weights are plain tables.
    """

    def __init__(
        self,
        path: str,
        channels: int,
        condition_size: int,
        per_class: bool,
        epsilon: float = EPSILON,
    ):
        super().__init__(path, channels, epsilon)
        role = "embedding" if per_class else "kernel"
        self.gain = Weight(f"{path}/gain", (condition_size, channels), role, not per_class)
        self.shift = Weight(f"{path}/shift", (condition_size, channels), role, not per_class)

    def __call__(self, forward: Forward, x: tf.Tensor, condition: tf.Tensor) -> tf.Tensor:
        gain, shift = (
            tf.reshape(condition @ forward[weight], [-1, 1, 1, self.channels])
            for weight in (self.gain, self.shift)
        )
        return self._normalize(forward, x, gain, shift)


def norm_channels(network: Layer) -> dict[str, int]:
    """The channels of each batch norm in `network`, by the key that it has in `moments`."""
    return {norm.path: norm.channels for norm in network.submodules if isinstance(norm, _Norm)}
