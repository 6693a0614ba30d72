"""The input pipeline against a plain one, and against a bare read of the same files.

python -m benchmarks.input_speed [--seconds 4] [--cases raw32,raw128,jpeg]
"""

import argparse
import io
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from configs.environment import load_tensorflow
from configs.size import Size
from records import example, label_file, tfrecord
from records.detect import open_dataset

BATCH = 256
CLASSES = 10
# Records, and the side to train at.
CASES = {"raw32": (50_000, 32), "raw128": (5_000, 128), "jpeg": (2_000, 128)}


def write_raw(folder: str, count: int, side: int) -> str:
    """A ProGAN set of one resolution, sorted by class."""
    random, path = np.random.default_rng(0), f"{folder}/set.tfrecords"
    with open(path, "wb") as file:
        for _ in range(count):
            features: Any = {"shape": [3, side, side], "data": random.bytes(3 * side * side)}
            file.write(tfrecord.frame(example.serialize(features)))
    label_file.write(f"{folder}/set-rxx.labels", np.arange(count) * CLASSES // count, CLASSES)
    return path


def write_jpeg(folder: str, count: int) -> str:
    """An ImageNet shard, with images of ImageNet's usual sizes and about its bytes per pixel."""
    random, photos = np.random.default_rng(0), []
    for width, height in [(500, 375), (375, 500), (500, 333), (400, 400)] * 4:
        coarse = Image.fromarray(random.integers(0, 256, (height // 4, width // 4, 3), np.uint8))
        file = io.BytesIO()
        coarse.resize((width, height), Image.Resampling.BICUBIC).save(file, "JPEG", quality=90)
        photos.append(file.getvalue())
    path = f"{folder}/train-00000-of-00001"
    with open(path, "wb") as shard:
        for number in range(count):
            features: Any = {
                "image/encoded": photos[number % len(photos)],
                "image/class/label": [1 + number % CLASSES],
            }
            shard.write(tfrecord.frame(example.serialize(features)))
    return path


def plain_pipeline(tf: Any, case: str, path: str) -> Any:
    """What most training scripts do: shuffle, parse each record, batch."""
    count, side = CASES[case]

    def parse_raw(record: Any, label: Any) -> Any:
        features = {
            "shape": tf.io.FixedLenFeature([3], tf.int64),
            "data": tf.io.FixedLenFeature([], tf.string),
        }
        parsed = tf.io.parse_single_example(record, features)
        planes = tf.reshape(tf.io.decode_raw(parsed["data"], tf.uint8), [3, side, side])
        return tf.transpose(planes, [1, 2, 0]), tf.one_hot(label, CLASSES)

    def parse_jpeg(record: Any) -> Any:
        features = {
            "image/encoded": tf.io.FixedLenFeature([], tf.string),
            "image/class/label": tf.io.FixedLenFeature([], tf.int64),
        }
        parsed = tf.io.parse_single_example(record, features)
        image = tf.io.decode_jpeg(parsed["image/encoded"], 3)
        short = tf.reduce_min(tf.shape(image)[:2])
        image = tf.image.resize_with_crop_or_pad(image, short, short)
        image = tf.image.resize(image, [side, side], antialias=True)
        return tf.cast(image, tf.uint8), tf.one_hot(parsed["image/class/label"] - 1, CLASSES)

    records = tf.data.TFRecordDataset(path)
    if case != "jpeg":
        labels = tf.data.Dataset.from_tensor_slices(np.arange(count) * CLASSES // count)
        records = tf.data.Dataset.zip(records, labels)
    parse: Callable = parse_jpeg if case == "jpeg" else parse_raw
    parsed = records.repeat().shuffle(2048).map(parse, tf.data.AUTOTUNE)
    return parsed.batch(BATCH, drop_remainder=True).prefetch(tf.data.AUTOTUNE)


def _rates(batches: Any, seconds: float) -> tuple[float, float]:
    """Records a second, by the clock and by CPU time, once the buffers have been drained."""
    iterator = iter(batches)
    next(iterator)
    began = time.perf_counter()
    while time.perf_counter() - began < seconds / 3:
        next(iterator)
    count, began, cpu = 0, time.perf_counter(), time.process_time()
    while time.perf_counter() - began < seconds:
        next(iterator)
        count += BATCH
    return count / (time.perf_counter() - began), count / (time.process_time() - cpu)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=4, help="of each timing")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cases", default=",".join(CASES))
    flags = parser.parse_args()
    tf = load_tensorflow()
    from input import InputOptions, input_fn

    print("case    pipeline   records/s  x plain  x bare  x plain, by CPU time")
    for case in flags.cases.split(","):
        count, side = CASES[case]
        with tempfile.TemporaryDirectory() as folder:
            path = write_jpeg(folder, count) if case == "jpeg" else write_raw(folder, count, side)
            options = InputOptions(Size(side, side), "classes", decoding="crop")
            pipelines = {
                "plain": plain_pipeline(tf, case, path),
                "ours": input_fn(open_dataset(folder), options, BATCH, allow_planes=True),
                "bare read": tf.data.TFRecordDataset(path).repeat().batch(BATCH).prefetch(2),
            }
            rounds = [
                {name: _rates(batches, flags.seconds) for name, batches in pipelines.items()}
                for _ in range(flags.rounds)
            ]
        for name in pipelines:
            rate = statistics.median(rates[name][0] for rates in rounds)
            plain, bare, cpu = (
                statistics.median(rates[name][clock] / rates[other][clock] for rates in rounds)
                for other, clock in (("plain", 0), ("bare read", 0), ("plain", 1))
            )
            print(f"{case:<7} {name:<10} {rate:>9,.0f} {plain:>8.2f} {bare:>7.2f} {cpu:>8.2f}")


if __name__ == "__main__":
    main()
