"""Turns batches of records into batches of images and labels."""

import dataclasses

import tensorflow as tf

from configs.size import Size
from records.dataset import Dataset
from records.pipeline import geometry, noise
from records.pipeline.labels import LabelReader

_BATCHES_AT_ONCE = 4


@dataclasses.dataclass(frozen=True)
class Decoder:
    dataset: Dataset
    split: str
    size: Size
    labels: str
    mirror: bool
    random_crop: bool
    key: int  # Of the crops and flips.

    @tf.autograph.experimental.do_not_convert
    def __call__(
        self, batches: tf.data.Dataset, batch_size: int, start: int = 0
    ) -> tf.data.Dataset:
        """(records [B], numbers [B]) -> (images uint8 [B, H, W, C], labels float32 [B, K])."""
        format = self.dataset.records.format
        labels = LabelReader(self.dataset, self.split, self.labels)
        features = {format.image_key: tf.io.FixedLenFeature([], tf.string), **labels.features}
        if self._varies and format.pixels != "encoded":
            features["shape"] = tf.io.FixedLenFeature([3], tf.int64)
        whole_batches = self._by_whole_batches()

        def parse(
            position: tf.Tensor, batch: tuple[tf.Tensor, tf.Tensor], table: tf.Tensor
        ) -> tuple[tf.Tensor, ...]:
            records, numbers = batch
            parsed = tf.io.parse_example(records, features)
            positions = position + tf.range(tf.size(numbers, tf.int64))
            draws = noise.uniforms(self.key, positions) if self.mirror or self.random_crop else None
            data, label_rows = parsed[format.image_key], labels(parsed, numbers, table)
            if whole_batches:
                return self._raw_batch(data, draws), label_rows
            unused = numbers
            return data, parsed.get("shape", unused), unused if draws is None else draws, label_rows

        positions = tf.data.Dataset.range(start, tf.int64.max - batch_size, batch_size)
        batches = tf.data.Dataset.zip(positions, batches, labels.table.repeat())
        if whole_batches:
            return batches.map(parse, num_parallel_calls=_BATCHES_AT_ONCE)
        images = batches.map(parse).unbatch().map(self._one_image, tf.data.AUTOTUNE)
        return images.batch(batch_size)

    @property
    def _varies(self) -> bool:
        return self.split in self.dataset.survey.varied_splits

    @property
    def _stored_shape(self) -> tuple[int, int, int]:
        return self.dataset.level_for(self.split, self.size).shape

    def _window(self) -> Size:
        height, width, _ = self._stored_shape
        return geometry.window_size(height, width, self.size, self.dataset.survey.crop_side)

    def _by_whole_batches(self) -> bool:
        if self._varies or self.dataset.records.format.pixels == "encoded":
            return False
        return not self.random_crop or self._window() == self._stored_shape[:2]

    def _raw_batch(self, data: tf.Tensor, draws: tf.Tensor | None) -> tf.Tensor:
        height, width, channels = self._stored_shape
        pixels = tf.ensure_shape(
            tf.io.decode_raw(data, tf.uint8), [None, height * width * channels]
        )
        if self.dataset.records.format.pixels == "chw" and channels > 1:
            pixels = tf.transpose(tf.reshape(pixels, [-1, channels, height * width]), [0, 2, 1])
        images = tf.reshape(pixels, [-1, height, width, channels])
        window = self._window()
        if window != (height, width):
            top, left = (height - window.height) // 2, (width - window.width) // 2
            images = images[:, top : top + window.height, left : left + window.width]
        images = geometry.resize(images, self.size)
        if self.mirror and draws is not None:
            images = geometry.mirror(images, draws[:, 2] < 0.5)
        return images

    def _stored_image(self, data: tf.Tensor, shape: tf.Tensor) -> tf.Tensor:
        height, width, _ = self._stored_shape
        channels, pixels = self.dataset.description.channels, self.dataset.records.format.pixels
        if pixels == "encoded":
            # This op decodes PNG as well. Its default DCT is off by up to a few grey levels.
            return tf.io.decode_jpeg(data, channels, dct_method="INTEGER_ACCURATE")
        if not self._varies:
            shape = [channels, height, width] if pixels == "chw" else [height, width, channels]
        image = tf.reshape(tf.io.decode_raw(data, tf.uint8), shape)
        return tf.transpose(image, [1, 2, 0]) if pixels == "chw" else image

    def _one_image(
        self, data: tf.Tensor, shape: tf.Tensor, draws: tf.Tensor, label: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        image, channels = self._stored_image(data, shape), self.dataset.description.channels
        if self._varies or self._window() != self._stored_shape[:2]:
            place = draws[:2] if self.random_crop else None
            image = geometry.crop(image, self.size, self.dataset.survey.crop_side, place)
        image.set_shape([None, None, channels] if self._varies else [*self._window(), channels])
        image = geometry.resize(image, self.size)
        if self.mirror:
            image = tf.reverse(image, tf.where(draws[2:3] < 0.5)[:, 0] + 1)  # Axis 1, or none.
        return image, label
