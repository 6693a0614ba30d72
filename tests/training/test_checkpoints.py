import json
import os
import resource
import signal
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from benchmarks.failing_disk import failing_reads
from model.gan import build_gan
from plumbing.errors import Interrupted, UserError
from tests.support import RUNS, run_main, tiny_run
from training import checkpoints
from training.run import FORMAT_VERSION, open_run
from training.state import initial_arrays

ARRAYS = {"a/kernel": np.arange(6000, dtype=np.float32), "global_step": np.array(3)}


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(checkpoints, "_SECONDS_BEFORE_EACH_READ", [0] * 5)


def saved(folder, *steps):
    for step in steps:
        checkpoints.save(str(folder), step, ARRAYS)
    return str(folder)


@pytest.mark.portable
def test_tensorflow_s_own_tools_read_a_checkpoint(tmp_path):
    prefix = tf.train.latest_checkpoint(saved(tmp_path, 9, 10))
    assert prefix == str(tmp_path / "model.ckpt-10")
    np.testing.assert_array_equal(tf.train.load_variable(prefix, "a/kernel"), ARRAYS["a/kernel"])


def test_rotation_spares_marked_and_held_checkpoints(tmp_path):
    run = saved(tmp_path, *range(1, 8))
    checkpoints.mark(run, "best", 1)
    checkpoints.mark(run, "healthy", 2)
    abandoned = tmp_path / ".hold-4-dead"
    abandoned.touch()
    os.utime(abandoned, (0, 0))
    with checkpoints.held(run, "3"):
        checkpoints.rotate(run, keep=0)
        assert len(checkpoints.list_steps(run)) == 7
        checkpoints.rotate(run, keep=2)
        assert checkpoints.list_steps(run) == [1, 2, 3, 6, 7]
    checkpoints.rotate(run, keep=2)
    assert checkpoints.list_steps(run) == [1, 2, 6, 7]
    assert len(list(tmp_path.glob("model.ckpt-*"))) == 8 and not list(tmp_path.glob(".hold*"))


def test_rotation_leaves_nothing_to_a_trash_and_spares_a_linked_backup(tmp_path, monkeypatch):
    run, trash = saved(tmp_path / "run", 1, 2, 3), tmp_path / "trash"
    trash.mkdir()
    backup = tmp_path / "backup"
    os.link(tmp_path / "run/model.ckpt-1.data-00000-of-00001", backup)
    monkeypatch.setattr(os, "remove", lambda path: os.rename(path, trash / os.path.basename(path)))
    checkpoints.rotate(run, keep=1)
    assert [file.stat().st_size for file in trash.glob("model.ckpt-2*")] == [0, 0]
    assert backup.stat().st_size > 24_000


def test_finding_a_step(tmp_path):
    run = saved(tmp_path, 2, 10)
    assert [checkpoints.find_step(run, spec) for spec in ("", "latest", "2")] == [10, 10, 2]
    with pytest.raises(UserError, match="one of 2, 10"):
        checkpoints.find_step(run, "3")
    with pytest.raises(UserError, match="none is best"):
        checkpoints.find_step(run, "best")


@pytest.mark.portable
@pytest.mark.parametrize("suffix", [".index", ".data-00000-of-00001"])
@pytest.mark.parametrize("harm", ["empty", "cut", "flipped", "missing"])
def test_any_damage_is_noticed(tmp_path, suffix, harm):
    run, file = saved(tmp_path, 1), tmp_path / f"model.ckpt-1{suffix}"
    data = file.read_bytes()
    file.unlink()
    if harm != "missing":
        flipped = data[:20] + bytes([data[20] ^ 1]) + data[21:]
        file.write_bytes({"empty": b"", "cut": data[:-9], "flipped": flipped}[harm])
    with pytest.raises(checkpoints.Unreadable):
        checkpoints.load(run, 1)


def test_a_read_error_is_tried_again_and_never_taken_for_damage(tmp_path):
    run, name = saved(tmp_path, 1), "model.ckpt-1.data-00000-of-00001"
    with failing_reads(name, 4):
        assert checkpoints.load(run, 1)["global_step"] == 3
    with failing_reads(name, 5), pytest.raises(Interrupted, match="Input/output error"):
        checkpoints.load(run, 1)


def test_a_read_that_fails_inside_tensorflow_is_tried_again(tmp_path, monkeypatch):
    reader = tf.train.load_checkpoint(saved(tmp_path, 1))
    failure = tf.errors.DataLossError(None, None, "Unable to open table file")
    monkeypatch.setattr(tf.train, "load_checkpoint", mock.Mock(side_effect=[failure, reader]))
    assert checkpoints.load(str(tmp_path), 1)["global_step"] == 3


def test_a_write_that_the_disk_refuses_damages_nothing(tmp_path):
    run = saved(tmp_path, 1)
    names, limits = sorted(os.listdir(run)), resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(Interrupted, match="Free some disk space"):
            checkpoints.save(run, 2, ARRAYS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(os.listdir(run)) == names
    assert checkpoints.load(run, 1)["global_step"] == 3


@pytest.mark.portable
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_run_of_each_format_has_all_that_training_needs(version):
    run = open_run(str(RUNS / f"format{version}"))
    stored = checkpoints.load(run.path, 4)
    wanted = initial_arrays(run.config, build_gan(run.config, run.data))
    assert {n: a.shape for n, a in stored.items()} == {n: a.shape for n, a in wanted.items()}
    np.testing.assert_array_equal(run.label_sample.sum(0), [4, 8, 3, 5])


@pytest.mark.parametrize("use", ["sampling", "going on", "fine-tuning"])
def test_a_checkpoint_that_an_edited_config_does_not_describe_is_refused(use, tmp_path):
    run = tiny_run(tmp_path)
    stored = json.loads((run / "config.json").read_text())
    stored["config"]["ch"] *= 2
    (run / "config.json").write_text(json.dumps(stored))
    flags = {
        "sampling": ["--mode=sample", f"--model_dir={run}"],
        "going on": ["--mode=train", f"--model_dir={run}", "--train_steps=5"],
        "fine-tuning": [
            *(f"--init_from={run}", f"--model_dir={tmp_path / 'new'}"),
            f"--data_dir={stored['config']['data_dir']}",
        ],
    }
    with pytest.raises(UserError, match="does not fit the config.json.*Restore"):
        run_main(*flags[use])
    assert json.loads((run / "config.json").read_text()) == stored


def test_a_run_of_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "config.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="format version 99.*Upgrade"):
        open_run(str(tmp_path))
