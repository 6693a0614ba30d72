"""A 3x3 convolution to or from an image's few channels, as one matrix product.

Three channels leave most of a CPU's vector empty. With the nine taps side by side they fill it,
and a convolution of the narrow side alone, by a kernel of zeros and ones, shifts them into place.
"""

import numpy as np
import tensorflow as tf

_MOST_CHANNELS, _LEAST_WIDTH = 4, 64


def pays(kernel: tf.Tensor) -> bool:
    narrow, wide = sorted(kernel.shape[2:])
    return narrow <= _MOST_CHANNELS and wide >= _LEAST_WIDTH


def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Shapes: x [B, H, W, in], kernel [3, 3, in, out] of the same type -> [B, H, W, out]."""
    _, _, inputs, outputs = kernel.shape
    narrow = min(inputs, outputs)
    shifts = np.eye(9 * narrow).reshape(3, 3, narrow, 9 * narrow)
    if inputs == narrow:
        taps = tf.nn.conv2d(x, tf.constant(shifts, x.dtype), 1, "SAME")
        return _each_pixel(taps, tf.reshape(kernel, [-1, outputs]))
    taps = _each_pixel(x, tf.reshape(tf.transpose(kernel, [2, 0, 1, 3]), [inputs, -1]))
    return tf.nn.conv2d(taps, tf.constant(shifts.swapaxes(2, 3), x.dtype), 1, "SAME")


def _each_pixel(x: tf.Tensor, matrix: tf.Tensor) -> tf.Tensor:
    rows = tf.reshape(x, [-1, x.shape[3]]) @ matrix
    return tf.reshape(rows, [-1, *x.shape[1:3], matrix.shape[1]])
