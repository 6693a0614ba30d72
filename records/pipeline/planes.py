"""Channel first to channel last, the costliest step in reading ProGAN's records.

TensorFlow transposes bytes a pixel at a time. Moving bytes within words first leaves it a
quarter of the elements: words R, G and B, of four pixels each, become RGBR, GBRG and BRGB.
"""

import functools

import tensorflow as tf

LARGE_PIXELS = 64 * 64
_ONE_BYTE_OF_EACH_WORD = 0x000000FF_000000FF  # Two 32-bit words are handled at once.


def _moved(words: tf.Tensor, source: int, target: int) -> tf.Tensor:
    """Only byte `source` of each word, moved to byte `target`."""
    if target > source:
        words = tf.bitwise.left_shift(words, 8 * (target - source))
    elif target < source:
        words = tf.bitwise.right_shift(words, 8 * (source - target))
    return words & tf.constant(_ONE_BYTE_OF_EACH_WORD << 8 * target, tf.uint64)


def interleave(pixels: tf.Tensor) -> tf.Tensor:
    """uint8 [B, 3, N] -> the values of [B, N, 3], in any shape."""
    count = pixels.shape[2]
    if count % 8 or count < LARGE_PIXELS:  # Small images do not repay the time to build these ops.
        return tf.transpose(tf.reshape(tf.transpose(pixels, [1, 0, 2]), [3, -1]))
    planes = tf.unstack(tf.bitcast(tf.reshape(pixels, [-1, 3, count // 8, 8]), tf.uint64), axis=1)
    moved = [_moved(planes[byte % 3], byte // 3, byte % 4) for byte in range(12)]
    words = [functools.reduce(tf.bitwise.bitwise_or, moved[at : at + 4]) for at in (0, 4, 8)]
    words = tf.reshape(tf.bitcast(tf.stack(words), tf.int32), [3, -1])
    return tf.bitcast(tf.transpose(words), tf.uint8)
