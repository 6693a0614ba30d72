"""Changing the size of images [B, H, W, C]."""

import numpy as np
import tensorflow as tf

from model.ops.form import is_compiled

_LEAST_SIDE_TO_RING = 128
_KEPT_BAND = 0.6  # Of an image's frequencies. A more sudden end would ring.
_SWAP, IMAGE_CHANNELS = [0, 1, 3, 2, 4], 4
# Four neighbouring pixels of a bilinear enlargement, from the three old ones around them.
_BILINEAR = np.array([[3, 1, 0], [1, 3, 0], [0, 3, 1], [0, 1, 3]], np.float32) / 4


def resize(x: tf.Tensor, size: tuple[int, int]) -> tf.Tensor:
    """Bilinear, and antialiased as in Pillow. Every device can differentiate products twice."""
    if tuple(x.shape[1:3]) == tuple(size):
        return x
    return _resampled(x, _shares(x.shape[1], size[0]), _shares(x.shape[2], size[1]))


def _resampled(x: tf.Tensor, *shares: np.ndarray) -> tf.Tensor:
    """`shares` are [after, before], for the rows and for the columns."""
    _, height, width, channels = x.shape
    (down, across), size = (tf.constant(one, x.dtype) for one in shares), list(map(len, shares))
    if channels > IMAGE_CHANNELS:
        return tf.einsum("bhwc,ih->biwc", tf.einsum("bhwc,jw->bhjc", x, across), down)
    # Whole rows of an image take more products, but need no slow transposition.
    by_channel = tf.transpose(across)[:, None, :, None] * tf.eye(channels, dtype=x.dtype)[:, None]
    rows = tf.reshape(x, [-1, width * channels]) @ tf.reshape(by_channel, [width * channels, -1])
    rows = tf.reshape(rows, [-1, height, size[1] * channels])
    return tf.reshape(down @ rows, [-1, *size, channels])


def _shares(before: int, after: int) -> np.ndarray:
    """[after, before]: how much of each old pixel a new one takes."""
    scale = before / after
    distances = np.abs((np.arange(after)[:, None] + 0.5) * scale - (np.arange(before) + 0.5))
    shares = np.maximum(1 - distances / max(scale, 1), 0)
    return shares / shares.sum(1, keepdims=True)


def enlarge(x: tf.Tensor) -> tf.Tensor:
    """`resize` to twice the size. TensorFlow's op is faster, but a custom call on a TPU."""
    size = 2 * x.shape[1], 2 * x.shape[2]
    if is_compiled():
        return resize(x, size)
    return tf.image.resize(x, size)


def enlarge_sharply(x: tf.Tensor) -> tf.Tensor:
    """To twice the size. It keeps the detail that `enlarge` halves, and drops a grid of 2 px.

    Small images are enlarged bicubically, since later doublings would make any ringing plain.
    """
    if min(x.shape[1:3]) < _LEAST_SIDE_TO_RING:
        return _resampled(x, *(bicubic_shares(side, 2 * side) for side in x.shape[1:3]))
    return _resampled(x, *map(_sharp_shares, x.shape[1:3]))


def bicubic_shares(before: int, after: int) -> np.ndarray:
    """[after, before]: PyTorch's bicubic, which `tf.image.resize` is not."""
    source = (np.arange(after) + 0.5) * before / after - 0.5
    taps = np.floor(source)[:, None] + np.arange(-1, 3)  # [after, 4]
    x, a = np.abs(taps - source[:, None]), -0.75
    cubic = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4))
    matrix = np.zeros([after, before])
    np.add.at(matrix, (np.arange(after)[:, None], taps.clip(0, before - 1).astype(int)), cubic)
    return matrix


def _sharp_shares(before: int) -> np.ndarray:
    """[2 x before, before]: each cosine of the old pixels, as twice as many would show it."""
    waves = np.arange(before)
    old, new = (
        np.cos(np.pi * np.outer(np.arange(n) + 0.5, waves) / n) for n in (before, 2 * before)
    )
    fading = np.cos(np.pi / 2 * np.interp(waves / before, (_KEPT_BAND, 1), (0, 1))) ** 2
    as_means = np.cos(np.pi / 4 * waves / before)  # An old pixel is the mean of two new ones.
    return new * (fading / as_means / np.square(old).sum(0)) @ old.T


def after_enlarging(kernel: tf.Tensor) -> tf.Tensor:
    """[3, 3, in, out] -> [3, 3, in, 4 out], which gives the enlarged result as 2x2 patches.

    That takes as many products, but the enlargement is never written, and the outputs are wide.
    """
    taps = np.stack([_BILINEAR[:3], _BILINEAR[1:]])  # [a patch's row, large tap, small tap]
    mixing = np.einsum("pua,qvb->abpquv", taps, taps).reshape(36, 9)
    _, _, inputs, outputs = kernel.shape
    mixed = tf.reshape(tf.constant(mixing) @ tf.reshape(kernel, [9, -1]), [9, 4, inputs, outputs])
    return tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [3, 3, inputs, 4 * outputs])


def halved_below(images: tf.Tensor, height: int) -> tf.Tensor:
    """Takes the means of 2x2 pixels until the images are less than twice as high as that."""
    while images.shape[1] >= 2 * height:
        _, rows, columns, channels = images.shape
        # oneDNN's pooling is several times slower at so few channels.
        pairs = tf.add(*tf.unstack(tf.reshape(images, [-1, 2, columns * channels]), axis=1))
        means = tf.reshape(pairs, [-1, 2 * channels]) @ tf.tile(tf.eye(channels) / 4, [2, 1])
        images = tf.reshape(means, [-1, rows // 2, columns // 2, channels])
    return images


def to_patches(images: tf.Tensor, side: int) -> tf.Tensor:
    """Squares of pixels as positions: [B, H / side, W / side, side² C]."""
    if side == 1:
        return images
    rows, columns, channels = images.shape[1] // side, images.shape[2] // side, images.shape[3]
    split = tf.reshape(images, [-1, rows, side, columns, side * channels])
    return tf.reshape(tf.transpose(split, _SWAP), [-1, rows, columns, side**2 * channels])


def from_patches(patches: tf.Tensor, side: int) -> tf.Tensor:
    if side == 1:
        return patches
    _, rows, columns, depth = patches.shape
    channels = depth // side**2
    split = tf.reshape(patches, [-1, rows, columns, side, side * channels])
    return tf.reshape(tf.transpose(split, _SWAP), [-1, rows * side, columns * side, channels])
