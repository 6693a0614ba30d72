"""The sliced Wasserstein distance between two sets of vectors of equal size.

Along one direction, the mean gap between two sorted sets equals the area between their
cumulative counts. Counting into fine bins needs no sort, streams, and leaves a few megabytes
whatever the size of the set.
"""

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

BINS = 2048

# Bins are even in softsign(x / _SPREAD): 0.002 wide at 0, wider in the tails, and never clipped.
_SPREAD = 2.0
_HALF = BINS / 2 - 0.01  # So that a softsign that rounds to 1 stays in the last bin.


def draw_directions(count: int, pixels: int, channels: int, rng: np.random.Generator) -> np.ndarray:
    """Unit directions among RGB patches, as float32 [count, pixels * channels]."""
    directions = rng.standard_normal([count, pixels, 3])
    directions /= np.linalg.norm(directions, axis=(1, 2), keepdims=True)
    if channels == 1:
        # The same projections as those of grey tiled to RGB, for a third of the work.
        directions = directions.sum(axis=2)
    return directions.reshape(count, -1).astype(np.float32)


def sort_projections(blocks: Iterable[tf.Tensor], directions: np.ndarray) -> np.ndarray:
    """Blocks [M, D] and directions [P, D] -> float32 [P, all rows], each row ascending."""
    with tf.device("/CPU:0"):
        parts = [tf.matmul(directions, block, transpose_b=True).numpy() for block in blocks]
    return np.sort(np.concatenate(parts, axis=1), axis=1)


def sorted_distance(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.abs(a - b).mean(dtype=np.float64))


def count_projections(blocks: Iterable[tf.Tensor], directions: np.ndarray) -> np.ndarray:
    """Blocks [M, D] and directions [P, D] -> int32 [P, BINS]."""
    counts = np.zeros([len(directions), BINS], np.int32)
    with tf.device("/CPU:0"):
        scaled = tf.constant(directions / np.float32(_SPREAD))
        for block in blocks:
            counts += _count(block, scaled).numpy()
    return counts


def counted_distance(a: np.ndarray, b: np.ndarray) -> float:
    centres = (np.arange(BINS) + 0.5) / _HALF - 1
    gaps = np.diff(_SPREAD * centres / (1 - np.abs(centres)))
    surplus = np.abs(np.cumsum(a - b, axis=1))[:, :-1]
    return float((surplus.mean(axis=0) * gaps).sum() / a[0].sum())


@tf.function(input_signature=[tf.TensorSpec([None, None])] * 2, autograph=False)
def _count(rows: tf.Tensor, directions: tf.Tensor) -> tf.Tensor:
    squeezed = tf.nn.softsign(tf.matmul(directions, rows, transpose_b=True))
    bins = tf.cast((squeezed + 1) * _HALF, tf.int32)
    return tf.raw_ops.DenseBincount(input=bins, size=BINS, weights=tf.zeros([0], tf.int32))
