import dataclasses
import json

import numpy as np
import pytest

from configs.errors import UserError
from model.gan import build_gan
from tests.networks import description, small_gan
from tests.support import RECORDS, run_main, tiny_run
from training import checkpoints
from training.resume import first_state
from training.run import Run
from training.state import initial_arrays


def stored_run(folder, data, **settings):
    config = small_gan(**settings, seed=7)[0]
    arrays = initial_arrays(config, build_gan(config, data))
    checkpoints.save(str(folder), 5, arrays)
    stored = {"format_version": 1, "config": config.to_json(), "data": data.to_json()}
    (folder / "config.json").write_text(json.dumps(stored))
    return arrays


def started_from(folder, data, **settings):
    config = small_gan(**settings, init_from=str(folder))[0]
    return first_state(Run("unused", config, data), build_gan(config, data))


def test_blocks_are_lined_up_by_shape_at_a_higher_resolution(tmp_path, caplog):
    source = stored_run(tmp_path, description(), resolution=128)
    arrays = started_from(tmp_path, description(), resolution=256)
    # G gains a block of 8 to 8 in its middle, and so does D.
    for network, kept in (
        ("generator", [0, 1, None, 2, 3, 4]),
        ("discriminator", [0, 1, 2, 3, None, 4, 5]),
    ):
        for own, theirs in enumerate(kept):
            kernel = arrays[f"{network}/block{own}/conv1/kernel"]
            twins = [name for name, value in source.items() if np.array_equal(value, kernel)]
            assert twins[:1] == [f"{network}/block{theirs}/conv1/kernel"] * (theirs is not None)
    np.testing.assert_array_equal(
        arrays["generator/seed/kernel/ema"], source["generator/seed/kernel"]
    )
    assert "New: generator/block2, discriminator/block4" in caplog.text


@pytest.mark.parametrize(
    "data, labels, keeps_labels",
    [
        (description(3), "classes", True),
        (dataclasses.replace(description(3), fingerprint="other"), "classes", False),
        (description(5), "classes", False),
        (description(0), "none", False),
    ],
)
def test_label_tables_are_taken_only_for_the_same_labels(tmp_path, data, labels, keeps_labels):
    source = stored_run(tmp_path, description(3))
    arrays = started_from(tmp_path, data, labels=labels)
    for name in ("generator/embedding", "discriminator/projection"):
        assert np.array_equal(arrays[name], source[name]) == keeps_labels
    for name in ("generator/block0/norm1/gain", "discriminator/block1/conv2/kernel/u"):
        np.testing.assert_array_equal(arrays[name], source[name])


def test_a_source_that_shares_nothing_is_refused(tmp_path):
    stored_run(tmp_path, description(), ch=3)
    with pytest.raises(UserError, match="shares no weights.*--ch=3"):
        started_from(tmp_path, description())


def test_fine_tuning_inherits_the_networks_and_keeps_frozen_blocks(tmp_path):
    source, run = tiny_run(tmp_path), tmp_path / "tuned"
    run_main(
        f"--data_dir={RECORDS / 'glow_celeba_attr'}", f"--model_dir={run}", f"--init_from={source}",
        "--freeze_d=1", "--train_steps=1", "--batch_size=4", "--mode=train", "--standing_passes=1",
        "--augment=none",
    )  # fmt: skip
    theirs, tuned = checkpoints.load(str(source), 4), checkpoints.load(str(run), 1)
    frozen, free = "discriminator/block0/conv1/kernel", "discriminator/block1/conv1/kernel"
    np.testing.assert_array_equal(tuned[frozen], theirs[frozen])
    assert 0 < np.abs(tuned[free] - theirs[free]).max() < 0.01
    assert tuned["generator/embedding"].shape == (40, 4)
    assert checkpoints.list_steps(str(run)) == [0, 1]
