import numpy as np
import pytest

from benchmarks.input_speed import write_raw
from configs.size import Size
from input import InputOptions, channels_last, input_fn
from records.detect import open_dataset
from tests.networks import Stepper

pytestmark = pytest.mark.portable


@pytest.mark.parametrize(
    "stored, side, mirror, shape",
    [
        (64, 64, True, (3, 64, 64)),
        (64, 64, False, (3, 64, 64)),
        (8, 8, True, (3, 8, 8)),
        (64, 32, True, (32, 32, 3)),
    ],
)
def test_planes_hold_the_same_pixels(tmp_path, stored, side, mirror, shape):
    write_raw(str(tmp_path), 20, stored)
    dataset, options = (
        open_dataset(str(tmp_path)),
        InputOptions(Size(side, side), "classes", mirror),
    )
    (images, labels), (wanted, wanted_labels) = (
        next(iter(input_fn(dataset, options, 12, allow_planes=allowed)))
        for allowed in (True, False)
    )
    assert images.shape == (12, *shape)
    np.testing.assert_array_equal(channels_last(images), wanted)
    np.testing.assert_array_equal(labels, wanted_labels)


def test_the_step_takes_either_layout():
    stepper = Stepper()
    images, labels = stepper.batch
    assert stepper(batch=(images.transpose(0, 3, 1, 2), labels))[1] == stepper()[1]
