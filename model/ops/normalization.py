"""Batch norm's two passes over an activation [B, H, W, C], in each form."""

from collections.abc import Callable

import tensorflow as tf

from model.ops.form import Form


@tf.custom_gradient
def mean_and_mean_square(x: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    """The gradient of `reduce_mean` would fill, then divide, a whole tensor for each of the two."""
    count = x.shape[:3].num_elements()

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        of_mean, of_square = tf.unstack(upstream / count)
        return tf.nn.bias_add(x * (2 * of_square), of_mean)

    sums = [tf.reduce_sum(power, [0, 1, 2]) for power in (x, tf.square(x))]
    return tf.stack(sums) / count, gradient


def normalize(
    form: Form, x: tf.Tensor, mean: tf.Tensor, inverse: tf.Tensor, gain: tf.Tensor, shift: tf.Tensor
) -> tf.Tensor:
    """(x - mean) * inverse * (1 + gain) + shift, where all but x are float32."""
    if form.fold_norm:
        scale = (1 + gain) * inverse
        return x * tf.cast(scale, form.dtype) + tf.cast(shift - mean * scale, form.dtype)
    return tf.cast((tf.cast(x, tf.float32) - mean) * inverse * (1 + gain) + shift, form.dtype)


def fused_normalize(
    x: tf.Tensor, gain: tf.Tensor, shift: tf.Tensor, epsilon: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """`normalize` by the batch's own moments, and those moments as [2, C], without a gradient.

    `gain` and `shift` are float32 [C], or [B, 1, 1, C].
    """
    per_image, count = gain.shape.rank > 1, x.shape[:3].num_elements()
    scale, offset = (tf.ones(x.shape[3]), tf.zeros(x.shape[3])) if per_image else (1 + gain, shift)
    y, mean, unbiased = tf.compat.v1.nn.fused_batch_norm(x, scale, offset, epsilon=epsilon)
    if per_image:
        y = y * tf.cast(1 + gain, x.dtype) + tf.cast(shift, x.dtype)
    return y, tf.stop_gradient(tf.stack([mean, unbiased * ((count - 1) / count)]))
