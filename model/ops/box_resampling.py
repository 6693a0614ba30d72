"""A 3x3 convolution and its resampling, as a 3x3 of stride 2 and a blur of 2x2 pixels.

Pooling is that blur and then every other pixel; upsampling is zeros between the pixels and then
that blur. Blur and convolution commute, so the convolution never meets what is dropped or zero.
It takes 9 multiplications for each pixel of the smaller side, where the textbook takes 36.
"""

import tensorflow as tf

from model.ops import patch_gradient

_BOX = {"ksize": [1, 2, 2, 1], "strides": [1, 1, 1, 1], "padding": "VALID"}
_LEAST_WIDTH = 32


def pays(kernel: tf.Tensor, resample: str) -> bool:
    """Whether the products that are saved outweigh the blur's pass over the larger side."""
    return kernel.shape[2 if resample == "up" else 3] >= _LEAST_WIDTH


def convolve(x: tf.Tensor, kernel: tf.Tensor, resample: str) -> tf.Tensor:
    """Shapes: x [B, H, W, in], float32 kernel [3, 3, in, out] -> [B, H', W', out]. B is static."""
    if resample == "pool":
        batch, height, width, inputs = x.shape
        # The transpose of a blur is the same blur of the image padded with zeros, without a copy.
        padded = [batch, height + 1, width + 1, inputs]
        blurred = tf.raw_ops.AvgPoolGrad(orig_input_shape=padded, grad=x, **_BOX)
        return patch_gradient.convolve(blurred, tf.cast(kernel, x.dtype), 2)
    taps = tf.cast(4 * tf.transpose(tf.reverse(kernel, [0, 1]), [0, 1, 3, 2]), x.dtype)
    return tf.raw_ops.AvgPool(value=patch_gradient.convolve_transposed(x, taps), **_BOX)
