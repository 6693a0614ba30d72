"""Brings images to the training size: a crop to its proportions, then an antialiased resize."""

import tensorflow as tf

from configs.size import Size


def window_size(height: int, width: int, size: Size, crop_side: int) -> Size:
    """The largest part of an image with the proportions of `size`, within `crop_side` if set."""
    if crop_side:
        height = min(height, max(crop_side, size.height))
        width = min(width, max(crop_side, size.width))
    return Size(
        max(min(height, width * size.height // size.width), 1),
        max(min(width, height * size.width // size.height), 1),
    )


def crop(image: tf.Tensor, size: Size, crop_side: int, place: tf.Tensor | None) -> tf.Tensor:
    """`window_size` of one image [H, W, C], at `place` [2] in [0, 1), or in the centre."""
    corner, window = crop_box(tf.shape(image)[:2], size, crop_side, place)
    return tf.slice(image, tf.concat([corner, [0]], 0), tf.concat([window, [-1]], 0))


def crop_box(
    shape: tf.Tensor, size: Size, crop_side: int, place: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """The corner and the sides of `crop`, for an image whose sides are `shape` [2]."""
    available = shape
    if crop_side:
        available = tf.minimum(shape, [max(crop_side, side) for side in size])
    fitting = tf.reverse(available, [0]) * list(size) // list(size[::-1])
    window = tf.maximum(tf.minimum(available, fitting), 1)
    spare = shape - window
    corner = (
        spare // 2 if place is None else tf.cast(tf.cast(spare + 1, tf.float32) * place, tf.int32)
    )
    return corner, window


def resize(images: tf.Tensor, size: Size) -> tf.Tensor:
    """uint8 [..., h, w, C] -> uint8 [..., H, W, C]."""
    height, width = images.shape[-3:-1]
    if (height, width) == size:
        return images
    if height and width and not height % size.height and not width % size.width:
        resized = tf.image.resize(images, size, "area")  # As the levels of a pyramid are made.
    else:
        resized = tf.image.resize(images, size, "bilinear", antialias=True)
    return tf.cast(tf.round(resized), tf.uint8)  # Neither filter overshoots.


def mirror(images: tf.Tensor, flip: tf.Tensor) -> tf.Tensor:
    """images [B, H, W, C], flip bool [B]."""
    # Reversing has a fast path for three dimensions, and this older `where` copies whole images.
    rows = tf.reverse(tf.reshape(images, [-1, *images.shape[2:]]), [1])
    return tf.raw_ops.Select(condition=flip, x=tf.reshape(rows, tf.shape(images)), y=images)
