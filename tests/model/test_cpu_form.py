"""Each of the CPU's own ways to convolve and to normalise gives what the textbook's gives."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from configs.config import Config
from configs.hardware import Hardware, this_cpu
from model.forward import Forward
from model.norm import BatchNorm, ConditionalBatchNorm
from model.ops import winograd
from model.ops.convolution import convolve
from model.ops.form import TEXTBOOK, choose_form
from tests.networks import as_tensors, random_values

pytestmark = pytest.mark.portable

CPU = choose_form(Config(), Hardware())
TWICE = CPU.twice_differentiable()
# The images' shape, the outputs, the resampling, and ops that the way has and lacks.
DIRECT_WAYS = {
    "blur, then pool": ([3, 6, 10, 5], 32, "pool", {"AvgPoolGrad", "Conv2DBackpropFilter"}, set()),
    "odd sides": ([3, 7, 5, 64], 72, "pool", {"AvgPoolGrad", "GatherV2"}, {"Conv2DBackpropFilter"}),
    "up, then blur": ([3, 3, 5, 32], 5, "up", {"AvgPool", "Conv2DBackpropFilter"}, set()),
    "up by patches": ([3, 3, 5, 72], 64, "up", {"AvgPool", "GatherV2"}, {"Conv2DBackpropFilter"}),
    "few pixels": ([3, 3, 5, 64], 72, "", {"GatherV2"}, {"Conv2DBackpropFilter"}),
    "from an image": ([3, 6, 10, 3], 64, "", {"MatMul"}, {"GatherV2"}),
    "to an image": ([3, 6, 10, 64], 3, "", {"MatMul"}, {"GatherV2"}),
    "to a grey image": ([3, 6, 10, 64], 1, "", {"MatMul"}, {"GatherV2"}),
}
WAYS = DIRECT_WAYS | {
    f"tiles {resample}": ([3, 8, 12, 224], 232, resample, {"UnsortedSegmentSum"}, {"Conv2D"})
    for resample in ("", "up", "pool")
}


def normal(shape, seed):
    return tf.random.stateless_normal(shape, [0, seed])


def with_gradients(function, *inputs):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        y = tf.cast(function(*inputs), tf.float32)
    return tf.nest.flatten([y, tape.gradient(y, inputs, normal(y.shape, 9))])


def assert_near(results, wanted, share):
    for got, want in zip(results, wanted, strict=True):
        np.testing.assert_allclose(got, want, atol=share * np.abs(want).max())


def convolution_in(form, resample):
    return lambda x, kernel: convolve(tf.cast(x, form.dtype), kernel, resample, form)


@pytest.mark.parametrize("way", WAYS)
def test_a_convolution_and_its_gradients_are_the_textbook_s(way):
    shape, outputs, resample, has, lacks = WAYS[way]
    inputs = normal(shape, 1), normal([3, 3, shape[3], outputs], 2)
    traced = tf.function(
        lambda *inputs: with_gradients(convolution_in(CPU, resample), *inputs), autograph=False
    ).get_concrete_function(*inputs)
    ops = {op.type for op in traced.graph.get_operations()}
    assert has <= ops and not lacks & ops
    assert_near(traced(*inputs), with_gradients(convolution_in(TEXTBOOK, resample), *inputs), 5e-5)


@pytest.mark.parametrize("way", DIRECT_WAYS)
def test_a_gradient_s_gradient_is_the_textbook_s(way):
    shape, outputs, resample, _, _ = WAYS[way]
    inputs = normal(shape, 1), normal([3, 3, shape[3], outputs], 2)

    def gradient_in(form):
        convolution = convolution_in(form, resample)
        return lambda x, kernel: with_gradients(lambda x: convolution(x, kernel) ** 2, x)[1]

    results = with_gradients(gradient_in(TWICE), *inputs)
    assert_near(results, with_gradients(gradient_in(TEXTBOOK), *inputs), 5e-5)


@pytest.mark.parametrize("way", DIRECT_WAYS)
def test_bfloat16_loses_no_more_than_its_rounding(way):
    shape, outputs, resample, _, _ = WAYS[way]
    shape = [64 if resample else 16, *shape[1:]]  # Sums of far more terms than bfloat16 can count.
    inputs = normal(shape, 1) + 1, normal([3, 3, shape[3], outputs], 2)
    half = choose_form(Config(precision="bfloat16"), this_cpu())
    results = with_gradients(convolution_in(half, resample), *inputs)
    assert_near(results, with_gradients(convolution_in(TEXTBOOK, resample), *inputs), 0.015)


@pytest.mark.parametrize(
    "has_avx512, width, resample, is_tiled",
    [
        (False, 64, "pool", False),
        (False, 128, "pool", True),
        (True, 128, "pool", False),
        (True, 128, "", True),
        (True, 256, "up", True),
    ],
)
def test_resampling_takes_tiles_from_a_greater_width_with_avx512(
    has_avx512, width, resample, is_tiled
):
    form = choose_form(Config(), Hardware(has_avx512=has_avx512))
    traced = tf.function(convolution_in(form, resample), autograph=False).get_concrete_function(
        tf.TensorSpec([4, 8, 8, width]), tf.TensorSpec([3, 3, width, width])
    )
    assert is_tiled != any(op.type.startswith("Conv2D") for op in traced.graph.get_operations())


def test_winograd_leaves_sizes_that_its_tiles_do_not_fit():
    assert not winograd.pays(tf.zeros([64, 6, 8, 128]), tf.zeros([3, 3, 128, 128]), "")


@pytest.mark.parametrize("dtype, share", [(tf.float32, 1e-4), (tf.bfloat16, 0.03)])
@pytest.mark.parametrize("shape", [[2, 1, 2, 5], [8, 32, 32, 5]])
@pytest.mark.parametrize("conditional", [False, True])
def test_fused_batch_norm_has_the_textbook_s_gradients_and_the_batch_s_moments(
    conditional, shape, dtype, share
):
    layer = ConditionalBatchNorm("norm", 5, 3, False) if conditional else BatchNorm("norm", 5)
    condition = [normal([shape[0], 3], 3)] * conditional
    x = tf.cast(tf.cast(2 * normal(shape, 1) + 1, dtype), tf.float32)
    values, moments = as_tensors(random_values(layer)), {}

    def in_form(form, moments):
        return lambda x, values: layer(
            Forward(values, form, moments=moments), tf.cast(x, form.dtype), *condition
        )

    results = with_gradients(in_form(dataclasses.replace(CPU, dtype=dtype), moments), x, values)
    assert_near(results, with_gradients(in_form(TEXTBOOK, {}), x, values), share)
    wanted = [x.numpy().mean((0, 1, 2), np.float64), x.numpy().var((0, 1, 2), np.float64)]
    np.testing.assert_allclose(moments["norm"], wanted, rtol=1e-3)
