"""Differentiable augmentation (DiffAugment), with static shapes.

Images are float32 [B, H, W, C]. Each function takes its randomness as `draws`, uniform in
[0, 1) and [B, DRAWS], so that the caller decides where randomness comes from.
"""

from collections.abc import Sequence

import tensorflow as tf

from model.ops.form import is_compiled

DRAWS = 12
SHIFTS = {"translation", "shift"}


def augment(
    x: tf.Tensor, policy: Sequence[str], draws: tf.Tensor, probability: tf.Tensor | float = 1.0
) -> tf.Tensor:
    """Applies each operation of `policy` to each image with the given probability."""
    amounts = tf.unstack(draws[:, :7], axis=1)
    fires = tf.unstack(tf.cast(draws[:, 7:] < probability, tf.float32), axis=1)
    if "color" in policy:
        x, *alpha = tf.split(x, [3, 1], 3) if x.shape[3] == 4 else [x]
        x = x + _per_image(fires[0] * (amounts[0] - 0.5))
        x = _stretch(x, [3], fires[1] * (2 * amounts[1] - 1))
        x = _stretch(x, [1, 2, 3], fires[2] * (amounts[2] - 0.5))
        x = tf.concat([x, *alpha], 3)
    if SHIFTS.intersection(policy):
        x = _translate(x, amounts[3], amounts[4], fires[3], mirrors="shift" in policy)
    if "cutout" in policy:
        rows, columns = _band(x.shape[1], amounts[5]), _band(x.shape[2], amounts[6])
        x = x * (1 - _per_image(fires[4]) * rows[:, :, None, None] * columns[:, None, :, None])
    return x


def flip_and_shift(x: tf.Tensor, draws: tf.Tensor) -> tf.Tensor:
    """The other view of an image, for consistency regularisation."""
    flipped = tf.where(_per_image(draws[:, 0] < 0.5), tf.reverse(x, [2]), x)
    return _translate(flipped, draws[:, 3], draws[:, 4], 1.0)


def _per_image(values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(values, [-1, 1, 1, 1])


def _stretch(x: tf.Tensor, axes: list[int], extra: tf.Tensor) -> tf.Tensor:
    """Scales the distance from the mean over `axes` by 1 + extra."""
    return x + (x - tf.reduce_mean(x, axes, keepdims=True)) * _per_image(extra)


def _translate(
    x: tf.Tensor,
    down: tf.Tensor,
    across: tf.Tensor,
    fires: tf.Tensor | float,
    mirrors: bool = False,
) -> tf.Tensor:
    """Moves each image by whole pixels, within an eighth of each side. It `mirrors`, or adds 0."""
    batch, height, width, channels = x.shape
    reach = [int(side / 8 + 0.5) for side in (height, width)]
    down, across = (
        tf.cast(fires * (tf.floor(draw * (2 * most + 1)) - most), tf.int32)
        for draw, most in zip((down, across), reach, strict=True)
    )
    if not is_compiled():
        margins = [[0, 0], [reach[0]] * 2, [reach[1]] * 2, [0, 0]]
        padded = tf.unstack(tf.pad(x, margins, "SYMMETRIC" if mirrors else "CONSTANT"))
        corners = tf.unstack(tf.stack([reach[0] - down, reach[1] - across, 0 * down], 1))
        return tf.stack([tf.slice(*one, x.shape[1:]) for one in zip(padded, corners, strict=True)])
    # As products with shifted identities: a TPU is slow at a gather and at its gradient.
    rows = _shifter(height, down, mirrors) @ tf.reshape(x, [batch, height, width * channels])
    by_column = tf.transpose(tf.reshape(rows, x.shape), [0, 2, 1, 3])
    columns = _shifter(width, across, mirrors) @ tf.reshape(by_column, [batch, width, -1])
    return tf.transpose(tf.reshape(columns, by_column.shape), [0, 2, 1, 3])


def _shifter(size: int, shift: tf.Tensor, mirrors: bool) -> tf.Tensor:
    """[B] -> [B, size, size]."""
    source = tf.range(size) - shift[:, None]
    if mirrors:
        source = tf.minimum(tf.maximum(source, -1 - source), 2 * size - 1 - source)
    return tf.one_hot(source, size)


def _band(size: int, draw: tf.Tensor) -> tf.Tensor:
    """[B, size]: ones on a run half as long, centred anywhere and clipped at the border."""
    length = size // 2
    start = tf.floor(draw * (size + 1 - length % 2))[:, None] - length // 2
    positions = tf.range(size, dtype=tf.float32)
    return tf.cast((positions >= start) & (positions < start + length), tf.float32)
