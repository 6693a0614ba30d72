import numpy as np
from PIL import Image

from evaluation import grid
from evaluation.sampler import Sampler
from tests.evaluation.sampling_support import assert_same_images, made_run


def test_tiles_run_row_by_row_and_the_rest_is_black():
    images = np.random.RandomState(0).randint(1, 256, (5, 2, 3, 1), np.uint8)
    expected = np.vstack([np.hstack(images[:3]), np.hstack([*images[3:], 0 * images[0]])])
    np.testing.assert_array_equal(grid.tile(images, 3), expected)


def test_a_grid_has_a_row_for_each_class(tmp_path):
    run = made_run(tmp_path / "run", size=(16, 32), channels=1)
    sampler = Sampler(run)
    sampler.load(1)
    grid.write_grid(sampler, 1)
    (tmp_path / "run/samples/step-copy.png").touch()
    assert grid.grid_steps(run) == [1]
    picture = np.asarray(Image.open(grid.grid_path(run, 1)))
    assert picture.shape == (4 * 16, 16 * 32)
    third_row = sampler.generate(sampler.latents(16, 2**31 + 1, 32), np.eye(4)[[2] * 16])
    assert_same_images(picture[32:48], np.hstack(third_row)[:, :, 0])
