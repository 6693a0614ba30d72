"""Sets written by the public tools read exactly, in the tool and in the pipeline."""

import json

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from configs.size import Size
from input import InputOptions, input_fn, read_in_order
from records.detect import open_dataset
from records.prepare import prepare_dataset
from tests.records.helpers import RECORD_SETS, SETS, expected, sha256, take, tool
from tests.support import RECORDS


def natural_options(dataset):
    description = dataset.description
    kinds = [kind for kind in ("classes", "attributes", "none") if description.label_size(kind)]
    return InputOptions(description.natural_size, kinds[0])


def label_row(record, classes):
    if classes:
        return np.eye(classes)[record["label"]].tolist()
    return [float(value > 0) for value in record["attr"] or [1]]


def assert_is(pixels, record):
    assert list(pixels.shape) == record["shape"]
    assert record["sha256"] in (None, sha256(pixels))
    np.testing.assert_allclose(pixels.mean(axis=(0, 1)), record["mean_rgb"], atol=0.1)


@pytest.mark.parametrize("name", SETS)
def test_info_extract_and_check(name, tmp_path, capsys):
    truth = expected(name)
    info = json.loads(tool(capsys, "info", RECORDS / name, "--json"))
    for key in ("format", "count", "shape", "num_classes"):
        assert info[key] == truth[key]
    assert info["splits"] == {split: facts["count"] for split, facts in truth["splits"].items()}
    assert "No faults" in tool(capsys, "check", RECORDS / name)
    for split, facts in truth["splits"].items():
        tool(capsys, "extract", RECORDS / name, tmp_path / split, "--split", split)
        names = [f"img{number:08d}.png" for number in range(facts["count"])]
        assert sorted(path.name for path in (tmp_path / split).glob("*.png")) == names
        for file, record in zip(names, facts["records"], strict=True):
            assert_is(np.atleast_3d(np.asarray(Image.open(tmp_path / split / file))), record)
        pairs = [[file, r["label"]] for file, r in zip(names, facts["records"], strict=True)]
        stored = json.loads((tmp_path / split / "dataset.json").read_text())
        assert stored["labels"] == (pairs if truth["num_classes"] else None)


@pytest.mark.portable
@pytest.mark.parametrize("name", SETS)
def test_pipeline(name, tmp_path):
    truth, dataset = expected(name), prepare_dataset(str(RECORDS / name), str(tmp_path))
    options = natural_options(dataset)
    for split, facts in reversed(truth["splits"].items()):
        batches = list(read_in_order(dataset, options, 5, split))
        images, labels = (np.concatenate(part) for part in zip(*batches, strict=True))
        assert len(batches[-1][0]) == (facts["count"] - 1) % 5 + 1
        assert labels.tolist() == [label_row(r, truth["num_classes"]) for r in facts["records"]]
        for pixels, record in zip(images, facts["records"], strict=True) if truth["shape"] else []:
            assert_is(pixels, record)

    stream = input_fn(dataset, options, 7)
    assert stream.element_spec == (
        tf.TensorSpec([7, *options.size, images.shape[3]], tf.uint8),
        tf.TensorSpec([7, labels.shape[1]], tf.float32),
    )
    if name != "glow_lsun_uncropped":  # Its crops are random.
        epoch = zip(*take(stream, truth["count"]), strict=True)
        in_order = zip(images, labels, strict=True)
        assert sorted((sha256(x), y.tolist()) for x, y in epoch) == sorted(
            (sha256(x), y.tolist()) for x, y in in_order
        )


def test_names_and_natural_sizes():
    described = {name: open_dataset(str(RECORDS / name)).description for name in RECORD_SETS}
    assert described["tfds_shapes"].class_names == ("disc", "ell", "flag", "wedge")
    assert described["imagenet_shards"].class_names == ("disc", "ell", "flag")
    for name in ("glow_celeba_attr", "celeba_chw_attr"):
        attributes = described[name].vector_names
        assert (len(attributes), attributes[20], attributes[31]) == (40, "Male", "Smiling")
    assert described["glow_lsun_uncropped"].natural_size == Size(64, 64)
    assert described["encoded_png_wide"].natural_size == Size(128, 256)
    assert len({description.fingerprint for description in described.values()}) == len(described)
