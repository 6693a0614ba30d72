"""Seeded properties of the container's reader, with TensorFlow as the other party."""

import gzip
import itertools

import numpy as np
import pytest
import tensorflow as tf

from configs.environment import GCS_BLOCK_BYTES
from records import example, index, random_access, tfrecord
from tests.records.helpers import flip_byte, payloads_of, write_records

RANDOM = np.random.default_rng(0)
PAYLOADS = [RANDOM.bytes(length) for length in RANDOM.integers(0, 60, 12)]
ENDS = list(itertools.accumulate(len(payload) + 16 for payload in PAYLOADS))


def read_until_damage(path, compression=""):
    found = []
    try:
        found.extend(record.payload for record in tfrecord.read(str(path), compression))
    except tfrecord.Damage as damage:
        return found, damage.place
    return found, None


def test_framing_equals_tensorflows(tmp_path):
    written = write_records(tmp_path / "f", PAYLOADS).read_bytes()
    assert written == b"".join(map(tfrecord.frame, PAYLOADS))


def test_every_truncation_is_placed(tmp_path):
    whole = write_records(tmp_path / "f", PAYLOADS).read_bytes()
    for size in range(len(whole)):
        (tmp_path / "f").write_bytes(whole[:size])
        found, fault = read_until_damage(tmp_path / "f")
        sound = sum(end <= size for end in ENDS)
        assert found == PAYLOADS[:sound]
        offset = [0, *ENDS][sound]
        assert (
            fault is None if size == offset else f"record {sound}, offset {offset}: trunc" in fault
        )


def test_every_flipped_byte_is_placed(tmp_path):
    path = write_records(tmp_path / "f", PAYLOADS)
    for place in range(ENDS[-1]):
        flip_byte(path, place)
        found, fault = read_until_damage(path)
        flip_byte(path, place)
        sound = sum(end <= place for end in ENDS)
        assert found == PAYLOADS[:sound]
        assert f"record {sound}, offset {[0, *ENDS][sound]}: the CRC" in fault


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_a_truncated_compressed_file_is_never_taken_for_whole(compression, tmp_path):
    path = write_records(tmp_path / "f", PAYLOADS, compression)
    whole = path.read_bytes()
    assert tfrecord.sniff(str(path)) == compression
    assert read_until_damage(path, compression) == (PAYLOADS, None)
    for size in range(1, len(whole), 7):
        path.write_bytes(whole[:size])
        found, fault = read_until_damage(path, compression)
        assert fault and found == PAYLOADS[: len(found)]


def test_joined_gzip_files_are_read_to_the_end(tmp_path):
    (tmp_path / "f").write_bytes(b"".join(gzip.compress(tfrecord.frame(p)) for p in PAYLOADS))
    assert read_until_damage(tmp_path / "f", "GZIP") == (PAYLOADS, None)


def test_a_length_that_spells_gzips_magic_number(tmp_path):
    path = write_records(tmp_path / "f", [bytes(0x8B1F)])
    assert path.read_bytes()[:2] == b"\x1f\x8b"
    assert tfrecord.sniff(str(path)) == ""


def test_examples_pass_both_ways():
    data = example.serialize({"attr": [-1, 1, 2**40], "none": [], "data": b"\0\xff"})
    theirs = tf.train.Example.FromString(data)
    assert theirs.features.feature["attr"].int64_list.value == [-1, 1, 2**40]
    assert theirs.features.feature["none"].WhichOneof("kind") == "int64_list"
    ours = example.Features(theirs.SerializeToString())
    assert (ours.ints("attr"), ours.data("data"), ours.ints("x")) == ([-1, 1, 2**40], b"\0\xff", [])
    with pytest.raises(example.BadRecord):
        example.Features(data[:-1])


@pytest.mark.parametrize("lengths", [[30] * 23, [30, 10, 50] * 7, [len(p) for p in PAYLOADS]])
def test_chunks_cover_a_file_and_any_records_can_be_fetched(lengths, tmp_path, monkeypatch):
    monkeypatch.setattr(index, "CHUNK_BYTES", 200)
    path = write_records(tmp_path / "f", [bytes([n]) * size for n, size in enumerate(lengths)])
    found = index.index_file(str(path), "f", path.stat().st_size, one_length=True)
    starts = np.cumsum([0, *(length + 16 for length in lengths)])
    assert bool(found.stride) == (len(set(lengths)) == 1)
    assert [*found.offsets, found.size] == starts[np.cumsum([0, *found.counts])].tolist()
    assert np.diff([*found.offsets, found.size]).max() <= 200
    numbers = np.random.default_rng(1).permutation(len(lengths))[:9]
    stored = payloads_of(path)
    assert random_access.fetch(str(tmp_path), [found], numbers) == [stored[n] for n in numbers]


@pytest.mark.parametrize(("total", "count", "places"), [(1000, 100, 7), (50, 49, 10), (9, 20, 4)])
def test_a_spread_in_few_places_takes_distinct_runs(total, count, places):
    numbers = np.sort(random_access.spread(total, count, 0, places))
    assert len(set(numbers) & set(range(total))) == min(count, total)
    assert (np.diff(numbers) > 1).sum() < places
    assert numbers[0] < total / places and numbers[-1] >= total - total / places - 1


def test_a_chunk_and_its_overshoot_fit_one_block_of_a_bucket():
    assert 0.95 * GCS_BLOCK_BYTES < index.CHUNK_BYTES < GCS_BLOCK_BYTES - index.READ_BUFFER_BYTES
