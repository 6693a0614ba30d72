"""Sets to test with, written by TensorFlow and Pillow and not by the code under test."""

import hashlib
import io
import json
import shutil

import numpy as np
import tensorflow as tf
from PIL import Image

from records.tool.command_line import main
from tests.support import RECORDS

SETS = sorted(path.name.split(".")[0] for path in RECORDS.glob("*.expected.json"))
RECORD_SETS = [name for name in SETS if name != "ada_pytorch_zip"]


def expected(name):
    return json.loads((RECORDS / f"{name}.expected.json").read_text())


def copy_of(name, destination):
    return shutil.copytree(RECORDS / name, destination)


def sha256(pixels):
    return hashlib.sha256(np.ascontiguousarray(pixels).tobytes()).hexdigest()


def record(**features):
    def feature(value):
        if isinstance(value, bytes):
            return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))
        return tf.train.Feature(int64_list=tf.train.Int64List(value=value))

    converted = {name: feature(value) for name, value in features.items()}
    return tf.train.Example(features=tf.train.Features(feature=converted)).SerializeToString()


def write_records(path, payloads, compression=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for payload in payloads:
            writer.write(payload)
    return path


def payloads_of(path):
    return list(tf.compat.v1.io.tf_record_iterator(str(path)))


def features_of(path):
    return [tf.train.Example.FromString(data).features.feature for data in payloads_of(path)]


def save_labels(path, array):
    with open(path, "wb") as file:
        np.save(file, array)


def numbered_set(folder, shard_counts, labels=None, compression=""):
    """4 px grey images, each of which starts with its own number."""
    numbers = iter(range(sum(shard_counts)))
    for shard, count in enumerate(shard_counts):
        pixels = [next(numbers).to_bytes(2, "little") + bytes(range(14)) for _ in range(count)]
        name = f"set-{shard:03d}-of-{len(shard_counts):03d}.tfrecords"
        write_records(folder / name, [record(shape=[1, 4, 4], data=p) for p in pixels], compression)
    if labels is not None:
        save_labels(folder / "set-rxx.labels", labels)
    return str(folder)


def numbers_of(images):
    return images[:, 0, 0, 0].astype(int) + 256 * images[:, 0, 1, 0].astype(int)


def take(batches, count):
    """The first `count` images and labels of a pipeline."""
    batch_size = batches.element_spec[0].shape[0]
    iterator = iter(batches)
    taken = [next(iterator) for _ in range(-(-count // batch_size))]
    return tuple(np.concatenate(part)[:count] for part in zip(*taken, strict=True))


def noise(height, width, channels=3, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)
    return pixels[:, :, 0] if channels == 1 else pixels


def encoded(pixels, kind="PNG", **options):
    file = io.BytesIO()
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(file, kind, **options)
    return file.getvalue()


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder


def flip_byte(path, offset):
    data = bytearray(path.read_bytes())
    data[offset] ^= 0x40
    path.write_bytes(data)


def tool(capsys, *arguments, expect=0):
    """Runs dataset_tool.py in this process, and returns all that it printed."""
    capsys.readouterr()
    code = main([str(argument) for argument in arguments])
    printed = "".join(capsys.readouterr())
    assert code == expect, printed
    return printed
