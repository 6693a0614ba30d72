"""Every form computes what the textbook form computes."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from configs.accelerators import GENERATIONS
from configs.config import Config
from configs.hardware import Hardware
from model.forward import Forward
from model.layers import Conv
from model.ops.form import TEXTBOOK, choose_form
from tests.networks import as_tensors, random_batch, random_values, small_gan

HARDWARE = [Hardware(), Hardware("gpu"), *(Hardware("tpu", 8, name) for name in GENERATIONS)]
FORMS = {choose_form(Config(), hardware): str(hardware) for hardware in reversed(HARDWARE)}
FORMS[choose_form(Config(rematerialize=True), Hardware())] = "rematerialised"


def output_and_gradients(gan, form):
    values = as_tensors(random_values(gan.generator) | random_values(gan.discriminator))
    z = tf.random.stateless_normal([4, gan.generator.z_size], [1, 2])
    labels = tf.constant(random_batch(gan, 4)[1])
    with tf.GradientTape() as tape:
        tape.watch(values)
        images = gan.generator(Forward(values, form), z, labels)
        logits = gan.discriminator(Forward(values, form), images, labels)
        loss = tf.reduce_sum(logits * [1.0, -2.0, 0.5, 3.0])
    return images, logits, tape.gradient(loss, values, unconnected_gradients="zero")


@pytest.mark.parametrize("form", FORMS, ids=FORMS.values())
@pytest.mark.parametrize("architecture", ["biggan", "biggan_deep"])
def test_outputs_and_gradients_match_the_textbook(form, architecture):
    _, gan = small_gan(resolution="16x24", ch=4, attention_resolution=8, architecture=architecture)
    images, logits, gradients = output_and_gradients(gan, form)
    want_images, want_logits, want_gradients = output_and_gradients(gan, TEXTBOOK)
    np.testing.assert_allclose(images, want_images, atol=1e-4)
    np.testing.assert_allclose(logits, want_logits, rtol=1e-4, atol=1e-3)
    rounding = 2e-5 * max(np.abs(value).max() for value in want_gradients.values())
    for name, want in want_gradients.items():
        tolerance = 1e-3 * np.abs(want).max() + rounding
        np.testing.assert_allclose(gradients[name], want, atol=tolerance, err_msg=name)


def test_only_biases_without_a_gradient_go_untrained():
    _, gan = small_gan(resolution=32, attention_resolution=8)
    gradients = output_and_gradients(gan, TEXTBOOK)[2]
    sizes = {w: np.abs(gradients[w.name]).max() for w in gan.generator.weights}
    idle = [size for weight, size in sizes.items() if not weight.trained]
    assert len(idle) == 7
    assert max(idle) < 0.01 * min(size for weight, size in sizes.items() if weight.trained)


@pytest.mark.parametrize(
    "precision, has_bfloat16, dtype",
    [
        ("auto", True, tf.bfloat16),
        ("auto", False, tf.float32),
        ("float32", True, tf.float32),
        ("bfloat16", False, tf.bfloat16),
    ],
)
def test_precision_follows_the_hardware_unless_asked(precision, has_bfloat16, dtype):
    hardware = Hardware("tpu", has_bfloat16=has_bfloat16)
    assert choose_form(Config(precision=precision), hardware).dtype == dtype


@pytest.mark.portable
def test_bfloat16_keeps_results_in_float32_and_near_the_truth():
    _, gan = small_gan(ch=4, attention_resolution=8)
    form = choose_form(Config(precision="bfloat16"), Hardware())
    images, logits, gradients = output_and_gradients(gan, form)
    want = output_and_gradients(gan, dataclasses.replace(form, dtype=tf.float32))[0]
    assert {tensor.dtype for tensor in (images, logits, *gradients.values())} == {tf.float32}
    assert 1e-4 < np.abs(images - want).mean() < 0.03


@pytest.mark.portable
@pytest.mark.parametrize("has_bfloat16", [False, True])
@pytest.mark.parametrize("resample", ["", "up", "pool"])
def test_a_bfloat16_bias_s_gradient_counts_every_pixel(resample, has_bfloat16):
    form = choose_form(Config(precision="bfloat16"), Hardware(has_bfloat16=has_bfloat16))
    layer = Conv("conv", 3, 2, 8, resample)
    values = as_tensors(random_values(layer))
    with tf.GradientTape() as tape:
        tape.watch(values)
        y = layer(Forward(values, form), tf.ones([16, 32, 32, 2], tf.bfloat16))
    pixels = y.shape[:3].num_elements()
    np.testing.assert_allclose(tape.gradient(y, values["conv/bias"]), pixels, rtol=0.01)
