import numpy as np
import pytest
import tensorflow as tf

from model.augment import DRAWS, augment, flip_and_shift

POLICY = ("color", "translation", "cutout")


def inputs(count):
    random = np.random.default_rng(0)
    x = random.uniform(0.1, 1, (count, 16, 24, 3)).astype(np.float32)
    return x, random.uniform(size=(count, DRAWS)).astype(np.float32)


def shifted(image, down, across, fill="constant"):
    return np.pad(image, [(3, 3), (3, 3), (0, 0)], fill)[3 - down :][:16, 3 - across :][:, :24]


def test_color_is_brightness_then_saturation_then_contrast():
    x, draws = inputs(5)
    brightness, saturation, contrast = (draws[:, n, None, None, None] for n in range(3))
    want = x + (brightness - 0.5)
    grey = want.mean(3, keepdims=True)
    want = grey + (want - grey) * 2 * saturation
    mean = want.mean((1, 2, 3), keepdims=True)
    want = mean + (want - mean) * (contrast + 0.5)
    np.testing.assert_allclose(augment(tf.constant(x), ["color"], draws), want, atol=1e-5)


@pytest.mark.parametrize("name, fill", [("translation", "constant"), ("shift", "symmetric")])
def test_a_move_takes_every_whole_shift_within_an_eighth_and_fills_the_gap(name, fill):
    x, draws = inputs(300)
    shifts = [(down, across) for down in range(-2, 3) for across in range(-3, 4)]
    found = [
        next(shift for shift in shifts if np.array_equal(shifted(image, *shift, fill), moved))
        for image, moved in zip(x, augment(tf.constant(x), [name], draws), strict=True)
    ]
    assert set(found) == set(shifts)


def test_cutout_zeroes_a_half_size_box_that_the_border_may_clip():
    x, draws = inputs(300)
    cut = augment(tf.constant(x), ["cutout"], draws).numpy()
    holes = cut[..., 0] == 0
    heights, widths = holes.any(2).sum(1), holes.any(1).sum(1)
    np.testing.assert_array_equal(holes.sum((1, 2)), heights * widths)
    assert (set(heights), set(widths)) == (set(range(4, 9)), set(range(6, 13)))
    np.testing.assert_array_equal(cut[~holes], x[~holes])


@pytest.mark.parametrize("probability", [0.0, 0.3])
def test_each_operation_fires_with_the_probability(probability):
    x, draws = inputs(600)
    changed = (augment(tf.constant(x), ["cutout"], draws, probability).numpy() != x).any((1, 2, 3))
    assert changed.mean() == pytest.approx(probability, abs=0.05)
    untouched = (augment(tf.constant(x), POLICY, draws, probability).numpy() == x).all((1, 2, 3))
    assert untouched.mean() == pytest.approx((1 - probability) ** 5, abs=0.05)


@pytest.mark.portable
def test_gradients_pass_through():
    x, draws = inputs(4)
    x, direction = tf.constant(x), tf.random.stateless_normal(x.shape, [0, 1])
    with tf.GradientTape() as tape:
        tape.watch(x)
        total = tf.reduce_sum(augment(x, POLICY, draws) * x[::-1].numpy())
    # The operations are affine, so a finite step gives the slope exactly.
    stepped = tf.reduce_sum(augment(x + direction, POLICY, draws) * x[::-1])
    along = tf.reduce_sum(tape.gradient(total, x) * direction)
    assert float(along) == pytest.approx(float(stepped - total), abs=0.01)
    assert abs(along) > 1


def test_the_consistency_view_flips_and_shifts():
    x, draws = inputs(2)
    draws[:, [0, 3, 4]] = [[0.1, 0.99, 0.5], [0.9, 0.5, 0.0]]
    want = [shifted(x[0, :, ::-1], 2, 0), shifted(x[1], 0, -3)]
    np.testing.assert_array_equal(flip_and_shift(tf.constant(x), tf.constant(draws)), want)
