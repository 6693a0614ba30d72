"""Decodes one JPEG or PNG file, a JPEG at a half, a quarter or an eighth of its size if it can."""

from collections.abc import Callable

import tensorflow as tf

from configs.size import Size
from records.pipeline import geometry

_RATIOS = (1, 2, 4, 8)
_DCT = "INTEGER_ACCURATE"  # The default is off by up to a few grey levels.


def decode(data: tf.Tensor, channels: int, ratio: int = 1) -> tf.Tensor:
    return tf.io.decode_jpeg(data, channels, ratio, dct_method=_DCT)  # It decodes PNG as well.


def decode_whole(data: tf.Tensor, channels: int, size: Size) -> tf.Tensor:
    """uint8 [h, w, C], a third larger than `size` or more, so that the resize decides the look."""

    def halvings() -> tf.Tensor:
        sides = tf.io.extract_jpeg_shape(data)[:2]
        return _halvings(3 * sides // [4 * side for side in size])

    branch = tf.cond(tf.io.is_jpeg(data), halvings, lambda: tf.constant(0))
    return tf.switch_case(branch, [lambda r=ratio: decode(data, channels, r) for ratio in _RATIOS])


def decode_crop(data: tf.Tensor, channels: int, size: Size, place: tf.Tensor | None) -> tf.Tensor:
    """uint8 [H, W, C]: `geometry.crop` at the smallest scale that covers `size`, then resized."""

    def of_jpeg() -> tf.Tensor:
        sides = tf.io.extract_jpeg_shape(data)[:2]
        halvings = _halvings(sides // list(size))
        # libjpeg rounds the sides up. A last pixel counts here if half of it is in the picture.
        scaled = (tf.bitwise.right_shift(2 * sides, halvings) + 1) // 2
        box = tf.concat(geometry.crop_box(scaled, size, 0, place), 0)

        def at(ratio: int) -> Callable[[], tf.Tensor]:
            return lambda: tf.io.decode_and_crop_jpeg(data, box, channels, ratio, dct_method=_DCT)

        return tf.switch_case(halvings, [at(ratio) for ratio in _RATIOS])

    window = tf.cond(
        tf.io.is_jpeg(data), of_jpeg, lambda: geometry.crop(decode(data, channels), size, 0, place)
    )
    window.set_shape([None, None, channels])
    # Means over areas cost a third of what the antialiased triangle does, and cannot enlarge well.
    resized = tf.cond(
        tf.shape(window)[0] >= size.height,
        lambda: tf.image.resize(window, size, "area"),
        lambda: tf.image.resize(window, size, "bilinear"),
    )
    return tf.cast(resized + 0.5, tf.uint8)


def _halvings(times_larger: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(tf.reduce_min(times_larger) >= _RATIOS[1:], tf.int32))
