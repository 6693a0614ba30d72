"""Squares of pixels as positions: [B, H, W, C] and [B, H / side, W / side, side² C].

Spelt as transposes, which every compiler and every export has.
"""

import tensorflow as tf

_SWAP = [0, 1, 3, 2, 4]


def to_patches(images: tf.Tensor, side: int) -> tf.Tensor:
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
