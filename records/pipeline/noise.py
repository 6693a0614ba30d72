"""Random numbers that depend on a record's place in the stream, and not on its batch."""

import hashlib

import tensorflow as tf


def key_for(*parts: int | str) -> int:
    """An unrelated 63-bit key for each (seed, purpose, ...)."""
    text = " ".join(map(str, parts))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little") >> 1


def uniforms(key: int, positions: tf.Tensor) -> tf.Tensor:
    """positions int64 [B] -> float32 [B, 4] in [0, 1), from a hash of each (key, position)."""
    pairs = tf.stack([positions, tf.fill(tf.shape(positions), tf.constant(key, tf.int64))], 1)
    pairs_of_bytes = tf.cast(tf.reshape(tf.fingerprint(pairs), [-1, 4, 2]), tf.float32)
    return tf.reduce_sum(pairs_of_bytes * [2.0**-8, 2.0**-16], axis=2)
