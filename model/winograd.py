"""3x3 convolutions by Winograd's F(4x4, 3x3), for CPUs, which are bound by multiplications.

A 4x4 tile of outputs takes 36 multiplications for each pair of channels, where the direct way
takes 144. An upsampling before it or a pooling after it folds into the tile's transforms and
cancels one of the six points on each axis, which leaves 25.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

TILE = 4
_POINTS = (0.0, 1.0, -1.0, 2.0, -2.0)  # And infinity.
_FEWEST_TILES, _LEAST_WIDTH = 16, 96  # Where it breaks even with oneDNN's direct convolution.


class _Transforms(NamedTuple):
    """Over a flattened tile: outputs = `outputs` @ ((`kernel` @ taps) * (`inputs` @ pixels))."""

    inputs: np.ndarray
    kernel: np.ndarray
    outputs: np.ndarray


@functools.cache
def _transforms(resample: str) -> _Transforms:
    inputs, kernel, outputs = np.zeros((6, 6)), np.zeros((6, 3)), np.zeros((TILE, 6))
    for row, point in enumerate(_POINTS):
        others = np.poly([other for other in _POINTS if other != point])
        inputs[row, :5] = others[::-1]
        kernel[row] = point ** np.arange(3) / np.polyval(others, point)
        outputs[:, row] = point ** np.arange(TILE)
    inputs[5], kernel[5, 2], outputs[3, 5] = np.poly(_POINTS)[::-1], 1, 1
    if resample == "up":
        inputs = inputs @ np.eye(4)[[0, 1, 1, 2, 2, 3]]
    if resample == "pool":
        outputs = (outputs[::2] + outputs[1::2]) / 2
    needed = inputs.any(1) & outputs.any(0)
    along_one_axis = inputs[needed], kernel[needed], outputs[:, needed]
    return _Transforms(*(np.kron(matrix, matrix).astype(np.float32) for matrix in along_one_axis))


def pays(x: tf.Tensor, kernel: tf.Tensor, resample: str) -> bool:
    """Whether the tiles fit, and save more than the transforms of image and kernel cost."""
    batch, height, width, inputs = x.shape
    outputs, stride = kernel.shape[3], 2 if resample == "up" else TILE
    if height % stride or width % stride:
        return False
    tiles = batch * (height // stride) * (width // stride)
    return tiles >= _FEWEST_TILES and inputs * outputs >= _LEAST_WIDTH * (inputs + outputs) / 2


def convolve(x: tf.Tensor, kernel: tf.Tensor, resample: str) -> tf.Tensor:
    """Shapes: float32 x [B, H, W, in] and kernel [3, 3, in, out] -> [B, H', W', out].

    B must be static, and the convolution's own height and width multiples of `TILE`.
    """
    transforms = _transforms(resample)
    batch, height, width, inputs = x.shape
    outputs, points = kernel.shape[3], len(transforms.inputs)
    stride, out_side = (2 if resample == "up" else TILE), (2 if resample == "pool" else TILE)
    out_shape = [batch, height // stride * out_side, width // stride * out_side, outputs]
    pixels = batch * height * width
    reads = _tile_pixels(batch, height, width, stride, margin=1)
    writes = _tile_pixels(batch, out_shape[1], out_shape[2], out_side, margin=0)

    @tf.custom_gradient
    def tiled(x: tf.Tensor, weights: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        padded = tf.concat([tf.reshape(x, [pixels, inputs]), tf.zeros([1, inputs])], 0)
        tiles = _mix(transforms.inputs, tf.gather(padded, reads))  # [points, tiles, in]
        y = tf.reshape(_mix(transforms.outputs, tiles @ weights), [-1, outputs])
        y = tf.gather(y, tf.math.invert_permutation(tf.reshape(writes, [-1])))

        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            of_y = tf.gather(tf.reshape(upstream, [-1, outputs]), writes)
            of_products = _mix(transforms.outputs.T, of_y)
            of_tiles = _mix(transforms.inputs.T, tf.matmul(of_products, weights, transpose_b=True))
            # A negative id drops what was read from the padding.
            of_x = tf.math.unsorted_segment_sum(
                of_tiles, tf.where(reads < pixels, reads, -1), pixels
            )
            return tf.reshape(of_x, x.shape), tf.matmul(tiles, of_products, transpose_a=True)

        return tf.reshape(y, out_shape), gradient

    weights = _mix(transforms.kernel, tf.reshape(kernel, [9, inputs, outputs]))
    return tiled(x, tf.ensure_shape(weights, [points, inputs, outputs]))


def _mix(matrix: np.ndarray, stack: tf.Tensor) -> tf.Tensor:
    """Shapes: matrix [P, Q], stack [Q, N, C] -> [P, N, C]."""
    mixed = tf.matmul(matrix, tf.reshape(stack, [matrix.shape[1], -1]))
    return tf.reshape(mixed, [len(matrix), *stack.shape[1:]])


def _tile_pixels(batch: int, height: int, width: int, stride: int, margin: int) -> tf.Tensor:
    """[positions in a tile, tiles]: numbers of pixels, or the pixel count for one outside."""
    within = np.arange(-margin, stride + margin)
    rows = (within[:, None] + np.arange(0, height, stride))[:, None, None, :, None]
    columns = (within[:, None] + np.arange(0, width, stride))[None, :, None, None, :]
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    # The graph holds one image's numbers, and spreads them over the batch.
    firsts = tf.range(batch)[:, None] * (height * width)
    numbers = np.where(inside, rows * width + columns, batch * height * width).astype(np.int32)
    spread = tf.minimum(numbers.reshape(len(within) ** 2, 1, -1) + firsts, batch * height * width)
    return tf.reshape(spread, [len(within) ** 2, -1])
