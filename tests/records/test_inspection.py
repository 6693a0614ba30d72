"""`check`, `compare`, `extract` and `display`."""

import os
import subprocess
import sys

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from records.sources.opening import open_source
from records.tool import display
from tests.records.helpers import (
    copy_of,
    encoded,
    flip_byte,
    noise,
    numbered_set,
    payloads_of,
    record,
    save_labels,
    tool,
    write_records,
)
from tests.support import RECORDS, ROOT

RGB = RECORDS / "progan_rgb"


def test_check_goes_on_past_each_fault(tmp_path, capsys):
    folder = copy_of("progan_rgb", tmp_path / "set")
    r02, r03, r04, r05 = sorted(folder.glob("*.tfrecords"))
    stride = {path: path.stat().st_size // 20 for path in (r02, r03, r04, r05)}
    flip_byte(r05, 100)
    flip_byte(r05, 7 * stride[r05] + 100)
    os.truncate(r04, 11 * stride[r04] + 50)
    flip_byte(r03, 3 * stride[r03] + 1)
    odd = [record(shape=[3, 2, 8], data=bytes(48)), record(shape=[3, 4, 4], data=b"x"), b"\xff"]
    write_records(r02, payloads_of(r02)[:17] + odd)
    save_labels(folder / "progan_rgb-rxx.labels", np.int32([0, -3] + [1] * 17))
    printed = tool(capsys, "check", folder, expect=2)
    for fault in [
        f"{r05}, record 0, offset 0: the CRC of the data",
        f"{r05}, record 7, offset {7 * stride[r05]}: the CRC of the data",
        f"{r04}, record 11, offset {11 * stride[r04]}: truncated",
        f"{r03}, record 3, offset {3 * stride[r03]}: the CRC of the record's length",
        f"{r02}, record 17, offset {17 * stride[r02]}: wrong shape: 2x8x3, not 4x4x3",
        "wrong shape: [3, 4, 4] does not describe its 1 bytes",
        "not a tf.train.Example",
        "rxx.labels: 19 labels for the 20 records",
        "rxx.labels, record 1, offset 132: label out of range: -3",
    ]:
        assert fault in printed


def test_check_finds_undecodable_images_and_labels_out_of_range(tmp_path, capsys):
    folder, png = copy_of("tfds_shapes", tmp_path / "set"), encoded(noise(32, 32))
    (shard,) = folder.glob("*-train.*")
    odd = [record(image=png[:200], label=[0]), record(image=png, label=[4])]
    write_records(shard, odd + payloads_of(shard)[3:])
    printed = tool(capsys, "check", folder, expect=2)
    assert "record 0, offset 0: undecodable image" in printed
    assert (
        f"record 1, offset {len(odd[0]) + 16}: label out of range: 4 is not from 0 to 3" in printed
    )
    assert "19 records, but the metadata says 20" in printed


def test_check_names_a_first_header_and_a_missing_shard(tmp_path, capsys):
    flip_byte(copy_of("encoded_jpeg", tmp_path / "a") / "encoded_jpeg-r07.tfrecords", 9)
    assert "r07.tfrecords, record 0, offset 0" in tool(capsys, "check", tmp_path / "a", expect=2)
    (copy_of("imagenet_shards", tmp_path / "b") / "train-00002-of-00003").unlink()
    assert "train-00002-of-00003" in tool(capsys, "check", tmp_path / "b", expect=2)


def test_a_reader_that_stops_early_causes_no_traceback():
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, ROOT / "dataset_tool.py", "info", RGB]
    result = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, b"")


def test_compare_counts_images_and_labels(tmp_path, capsys):
    folder = copy_of("progan_rgb", tmp_path / "set")
    labels = np.load(folder / "progan_rgb-rxx.labels")
    labels[6] = np.roll(labels[6], 1)
    save_labels(folder / "progan_rgb-rxx.labels", labels)
    printed = tool(capsys, "compare", RGB, folder, expect=1)
    assert "images: 20 / 20" in printed and "labels: 19 / 20 (first differences: 6)" in printed
    tool(capsys, "compare", RGB, folder, "--ignore_labels")
    assert "another order" in tool(capsys, "compare", RGB, RECORDS / "progan_shuffled", expect=1)
    short, long = (numbered_set(tmp_path / str(count), [count]) for count in (3, 4))
    assert "images: 3 / 4" in tool(capsys, "compare", short, long, expect=1)


def test_extract_replaces_nothing_unasked(tmp_path, capsys):
    tool(capsys, "extract", RGB, tmp_path)
    assert "--overwrite" in tool(capsys, "extract", RECORDS / "progan_gray", tmp_path, expect=2)
    assert "splits: train" in tool(capsys, "extract", RGB, tmp_path, "--split=test", expect=2)
    tool(capsys, "extract", RECORDS / "progan_gray", tmp_path, "--overwrite")
    tool(capsys, "compare", RECORDS / "progan_gray", tmp_path)


def test_the_contact_sheet_shows_each_image_above_its_label(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "contact-sheet.png" in tool(capsys, "display", RGB)
    tool(capsys, "display", RECORDS / "source", "--output", "named.png")
    ids, names = (np.asarray(Image.open(name)) for name in ("contact-sheet.png", "named.png"))
    first = np.asarray(Image.open(next((RECORDS / "source").rglob("img00.png"))))
    np.testing.assert_array_equal(ids[8:136:4, 8:136:4], first)
    assert (ids[:136] == names[:136]).all() and (ids[136:152] != names[136:152]).any()


def test_the_pager_turns_pages(tmp_path):
    figure = Figure()
    pager = display.Pager(open_source(numbered_set(tmp_path, [50])), "train", figure)
    titles = []
    for key in ("right", "x", "right", "left"):
        pager.turn(key)
        titles.append(figure.axes[0].get_title()[:11])
    assert titles == ["Page 2 of 2", "Page 2 of 2", "Page 1 of 2", "Page 2 of 2"]
