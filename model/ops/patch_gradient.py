"""3x3 convolutions whose kernel's gradient is one matrix product, over gathered patches.

oneDNN's own takes 1.3 to 8 times as long if the stride is 2, or if pixels are few for the width.
A stride of 1 pads the images with zeros, and a stride of 2 does not. The batch must be static.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

_PADDING = {1: "SAME", 2: "VALID"}
_LEAST_WIDTH, _MOST_PIXELS_FOR_A_CHANNEL, _MOST_PATCH_BYTES = 64, 8, 128 << 20


def convolve(x: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    """Shapes: x [B, H, W, in], kernel [3, 3, in, out] -> [B, H', W', out]."""

    def forward(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return tf.nn.conv2d(x, kernel, stride, _PADDING[stride])

    @tf.custom_gradient
    def by_patches(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def gradient(of_y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            of_x = tf.nn.conv2d_transpose(of_y, kernel, x.shape, stride, _PADDING[stride])
            return of_x, _of_kernel(x, of_y, stride)

        return forward(x, kernel), gradient

    pixels = x.shape[:3].num_elements() // stride**2
    return (by_patches if pays(pixels, kernel, stride) else forward)(x, kernel)


def convolve_transposed(y: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Of stride 2. Shapes: y [B, H, W, out], kernel [3, 3, in, out] -> [B, 2H + 1, 2W + 1, in]."""
    batch, height, width, _ = y.shape

    def forward(y: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        shape = [batch, 2 * height + 1, 2 * width + 1, kernel.shape[2]]
        return tf.nn.conv2d_transpose(y, kernel, shape, 2, "VALID")

    @tf.custom_gradient
    def by_patches(y: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        def gradient(of_x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return tf.nn.conv2d(of_x, kernel, 2, "VALID"), _of_kernel(of_x, y, 2)

        return forward(y, kernel), gradient

    return (by_patches if pays(batch * height * width, kernel, 2) else forward)(y, kernel)


def pays(patches: int, kernel: tf.Tensor, stride: int) -> bool:
    inputs, outputs = kernel.shape[2:]
    fits = 9 * patches * inputs * kernel.dtype.size <= _MOST_PATCH_BYTES
    are_few = patches <= _MOST_PIXELS_FOR_A_CHANNEL * outputs
    return min(inputs, outputs) >= _LEAST_WIDTH and fits and (stride == 2 or are_few)


def _of_kernel(x: tf.Tensor, of_y: tf.Tensor, stride: int) -> tf.Tensor:
    if stride == 1:
        x = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])
    batch, height, width, inputs = x.shape
    pixels = np.arange(height * width, dtype=np.int32).reshape(height, width)
    # The graph holds one image's numbers, and spreads them over the batch.
    corners = pixels[:-2:stride, :-2:stride].reshape(-1, 1)
    numbers = tf.range(batch)[:, None, None] * (height * width) + corners + pixels[:3, :3].ravel()
    patches = tf.reshape(tf.gather(tf.reshape(x, [-1, inputs]), numbers), [-1, 9 * inputs])
    product = tf.matmul(patches, tf.reshape(of_y, [-1, of_y.shape[3]]), transpose_a=True)
    return tf.reshape(product, [3, 3, inputs, -1])
