"""Working a slice of the batch at a time changes no result."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from configs.config import Config
from configs.hardware import Hardware
from model.ops.attention import attend_in_slices
from model.ops.batches import slice_count
from model.ops.convolution import convolve
from model.ops.form import TEXTBOOK, choose_form
from tests.networks import Stepper, largest_difference, loops_in

CPU = choose_form(Config(), Hardware())


def with_gradients(function, *inputs):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        output = function(*inputs)
    upstream = tf.random.stateless_normal(output.shape, [0, 9], dtype=output.dtype)
    return [output, *tape.gradient(output, inputs, upstream)]


def assert_all_close(results, wanted, share):
    for got, want in zip(results, wanted, strict=True):
        np.testing.assert_allclose(got, want, atol=share * np.abs(want).max())


@pytest.mark.parametrize(
    "batch, whole, limit, count",
    [(12, 100, 0, 1), (12, 100, 100, 1), (12, 101, 100, 2), (12, 450, 100, 6), (7, 200, 100, 7)],
)
def test_slices_are_the_fewest_that_are_equal_and_fit(batch, whole, limit, count):
    assert slice_count(batch, whole, limit) == count


@pytest.mark.portable
@pytest.mark.parametrize("resample", ["", "up", "pool"])
def test_a_sliced_winograd_convolution_is_the_direct_one(resample):
    x = tf.random.stateless_normal([4, 64, 48, 96], [0, 1])
    kernel = tf.random.stateless_normal([3, 3, 96, 104], [0, 2])

    def convolution_in(form):
        return lambda x, kernel: convolve(x, kernel, resample, form)

    sliced = convolution_in(dataclasses.replace(CPU, slice_bytes=1 << 20))
    assert loops_in(sliced, x, kernel) == 1
    wanted = with_gradients(convolution_in(TEXTBOOK), x, kernel)
    assert_all_close(with_gradients(sliced, x, kernel), wanted, 1e-4)


@pytest.mark.portable
@pytest.mark.parametrize("scale", [1, 10], ids=["mild scores", "scores that would overflow"])
def test_sliced_attention_is_softmax_attention(scale):
    query = scale * tf.random.stateless_normal([6, 20, 3], [0, 1])
    key = scale * tf.random.stateless_normal([6, 5, 3], [0, 2])
    value = tf.random.stateless_normal([6, 5, 7], [0, 3])

    def plain(query, key, value):
        return tf.nn.softmax(tf.matmul(query, key, transpose_b=True)) @ value

    results = with_gradients(lambda *parts: attend_in_slices(*parts, 3), query, key, value)
    assert_all_close(results, with_gradients(plain, query, key, value), 1e-4)


@pytest.mark.portable
@pytest.mark.parametrize(
    "settings",
    [
        {"attention_resolution": 8, "augment": "color,shift", "r1_gamma": 1},
        {"cr_real": 1, "cr_fake": 2, "lecam": 0.3, "lecam_start": 0, "freeze_d": 1},
        {"architecture": "biggan_deep", "ch": 4, "accumulation": 2, "batch_size": 8},
    ],
    ids=["attention", "regularisers", "deep"],
)
def test_the_sliced_step_is_the_textbook_step(settings):
    sliced, textbook = (
        Stepper(form, adam_epsilon=1e-3, **settings)
        for form in (dataclasses.replace(CPU, slice_bytes=1), TEXTBOOK)
    )
    assert sliced.loops() > textbook.loops()
    (arrays, reported), (wanted_arrays, wanted) = sliced(), textbook()
    assert reported == pytest.approx(wanted, rel=1e-3, abs=1e-4)
    for suffix in ("kernel", "/adam_v", "/u", "/ema", "/moments"):
        assert largest_difference(arrays, wanted_arrays, suffix) < 1e-3
