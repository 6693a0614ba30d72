"""The Laplacian pyramid that SWD draws its patches from."""

import functools

import numpy as np
import scipy.ndimage
import tensorflow as tf

_COARSEST = 16


def level_sides(height: int, width: int) -> list[int]:
    """The shorter side of each level, finest first. A tiny image is its own only level."""
    sides = [min(height, width)]
    while sides[-1] // 2 >= _COARSEST:
        sides.append((sides[-1] + 1) // 2)
    return sides


def laplacian_pyramid(images: np.ndarray) -> list[np.ndarray]:
    """uint8 [N, H, W, C] -> float32 [N, h, w, C] for each level."""
    with tf.device("/CPU:0"):
        return [level.numpy() for level in _pyramid_function(*images.shape[1:])(images)]


@functools.cache
def _pyramid_function(height: int, width: int, channels: int) -> tf.types.experimental.Callable:
    def pyramid(images: tf.Tensor) -> list[tf.Tensor]:
        fine = tf.cast(tf.transpose(images, [0, 3, 1, 2]), tf.float32)
        levels = []
        for _ in level_sides(height, width)[1:]:
            (down_y, up_y), (down_x, up_x) = _filters(fine.shape[2]), _filters(fine.shape[3])
            coarse = tf.matmul(down_y, tf.matmul(fine, down_x.T))
            levels.append(fine - tf.matmul(up_y, tf.matmul(coarse, up_x.T)))
            fine = coarse
        return [tf.transpose(level, [0, 2, 3, 1]) for level in [*levels, fine]]

    signature = [tf.TensorSpec([None, height, width, channels], tf.uint8)]
    return tf.function(pyramid, input_signature=signature, autograph=False)


def _filters(side: int) -> tuple[np.ndarray, np.ndarray]:
    """Halving [ceil(side / 2), side] and doubling [side, ceil(side / 2)] along one axis.

    As matrices they hold the reflected borders, and beat a convolution over three channels.
    """
    kernel = np.array([1, 4, 6, 4, 1]) / 16
    blur = scipy.ndimage.convolve1d(np.eye(side, dtype=np.float32), kernel, 0, mode="mirror")
    return blur[::2], 2 * blur[:, ::2]
