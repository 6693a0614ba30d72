"""The networks that grow, and the discriminator on patches of frozen features."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from benchmarks.quality import mesh, spectrum
from model.augment import DRAWS, augment
from model.forward import Forward
from model.gan import from_pixels, to_pixels
from model.ops.cpu_convolution import halving_depthwise
from model.ops.form import TEXTBOOK, TUNED
from model.ops.resizing import enlarge, enlarge_sharply
from tests.model import reference
from tests.model.backbones import tiny_backbones  # noqa: F401
from tests.networks import Stepper, as_tensors, largest_difference, random_values, small_gan
from training.state import initial_arrays

pytestmark = pytest.mark.usefixtures("tiny_backbones")

PYRAMID = {"architecture": "pyramid", "ch": 1}
FEATURES = {**PYRAMID, "discriminator": "features", "backbone_resolution": 32, "batch_size": 2}


def inputs(generator, count=3, seed=0):
    z = np.random.default_rng(seed).normal(size=(count, generator.z_size)).astype(np.float32)
    return z, np.eye(3, dtype=np.float32)[(np.arange(count) + seed) % 3]


def gentle_values(generator):
    """Small enough that tanh does not saturate."""
    return {k: x / 30 if "/paint/" in k else x for k, x in random_values(generator).items()}


@pytest.mark.portable
@pytest.mark.parametrize(
    "size, channels, seed, blocks", [("16x24", 1, (4, 6), 2), (128, 4, (4, 4), 5)]
)
def test_the_generator_follows_its_definition(size, channels, seed, blocks):
    generator = small_gan(channels=channels, resolution=size, **PYRAMID)[1].generator
    w, (z, y) = gentle_values(generator), inputs(generator)
    images = generator(Forward(as_tensors(w), TEXTBOOK), z, y)
    np.testing.assert_allclose(images, reference.pyramid(w, z, y, seed, blocks), atol=1e-4)


def test_compiled_enlargement_is_the_same_and_has_no_resizing_op():
    x = np.random.default_rng(0).normal(size=(2, 3, 5, 4)).astype(np.float32)
    compiled = tf.function(enlarge, jit_compile=True, autograph=False)
    np.testing.assert_allclose(compiled(x), reference.bilinear(x), atol=1e-5)
    graph = compiled.get_concrete_function(x).graph
    assert "ResizeBilinear" not in {op.type for op in graph.get_operations()}


def test_a_sharp_enlargement_restores_what_halving_kept_and_drops_a_grid():
    rows, columns = (
        np.cos(np.pi * waves * (np.arange(n) + 0.5) / n) for waves, n in [(72, 256), (40, 384)]
    )
    large = np.float32(1 + np.outer(rows, columns))[None, :, :, None]
    halved = np.float32(reference.pool(large))
    np.testing.assert_allclose(enlarge_sharply(tf.constant(halved)), large, atol=1e-4)
    assert np.abs(enlarge(halved) - large).max() > 0.3
    grid = np.float32(np.indices((1, 128, 136, 1)).sum(0) % 2 - 0.5)
    assert np.abs(enlarge_sharply(tf.constant(grid))[:, 32:-32, 32:-32]).max() < 0.01
    dot = np.float32(np.arange(9) == 4)[None, :, None, None]
    assert np.count_nonzero(np.round(enlarge_sharply(tf.constant(dot))[0, :, 0], 6)) == 8


def test_compiled_shifts_are_the_same():
    x = tf.random.stateless_normal([5, 16, 24, 3], [0, 0])
    draws = tf.random.stateless_uniform([5, DRAWS], [0, 1])
    compiled = tf.function(augment, jit_compile=True, autograph=False)
    for policy in ("translation",), ("shift",):
        shifted = augment(x, policy, draws)
        np.testing.assert_array_equal(compiled(x, policy, draws), shifted)
        assert not np.array_equal(shifted, x)


@pytest.mark.parametrize("size, height, width", [(3, 8, 6), (5, 7, 9)])
def test_the_cpu_s_halving_depthwise_has_tensorflow_s_gradient(size, height, width):
    x = tf.random.stateless_normal([2, height, width, 4], [0, 0])
    taps = tf.random.stateless_normal([size, size, 4, 1], [0, 1])
    margins = [[0, 0], [size // 2] * 2, [size // 2] * 2, [0, 0]]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        ours = tf.sin(halving_depthwise(x, taps))
        plain = tf.sin(tf.nn.depthwise_conv2d(tf.pad(x, margins), taps, [1, 2, 2, 1], "VALID"))
    np.testing.assert_allclose(tape.gradient(ours, x), tape.gradient(plain, x), atol=1e-5)


def test_new_blocks_only_enlarge_and_leave_no_grid():
    small = small_gan(resolution=64, **PYRAMID)[1].generator
    config, gan = small_gan(resolution=256, train_resolution=64, **PYRAMID)
    trained, (z, y) = gentle_values(small), inputs(small, 16)
    grown = Forward(as_tensors(initial_arrays(config, gan) | trained), TEXTBOOK)
    before = small.in_training(Forward(as_tensors(trained), TEXTBOOK), z, y)
    np.testing.assert_allclose(gan.generator.in_training(grown, z, y), before, atol=1e-5)
    images = gan.generator(grown, z, y)
    levels = np.linspace(-50, 50, 100_001)
    unbent = np.interp(before[:2], reference.open_tanh(levels), levels)
    enlarged = reference.open_tanh(reference.bilinear(reference.bilinear(unbent)))
    np.testing.assert_allclose(images[:2], enlarged.clip(-1, 1), atol=1e-4)
    pixels = to_pixels(images).numpy()
    assert max(mesh(spectrum(pixels), period) for period in (2, 4)) < 2
    pixels[:, ::2] |= 1
    assert mesh(spectrum(pixels), 2) > 10


def test_a_generator_that_has_gone_far_past_white_still_gets_a_gradient():
    generator = small_gan(resolution=16, **PYRAMID)[1].generator
    values, (z, y) = as_tensors(gentle_values(generator)), inputs(generator)
    values["generator/norm/shift"] += 100
    colours = values["generator/paint/colours"] = tf.ones_like(values["generator/paint/colours"])
    with tf.GradientTape() as tape:
        tape.watch(colours)
        brightness = tf.reduce_mean(generator.in_training(Forward(values, TEXTBOOK), z, y))
    assert np.min(tape.gradient(brightness, colours)) > 1
    assert np.all(generator(Forward(values, TEXTBOOK), z, y) == 1)


def test_a_later_stage_has_all_that_an_earlier_one_had():
    def shapes(**stage):
        arrays = initial_arrays(*small_gan(**PYRAMID, resolution="1024x1536", **stage))
        return {name: value.shape for name, value in arrays.items()}.items()

    features = {"discriminator": "features", "backbone_resolution": 32}
    assert shapes(train_resolution=64) < shapes(train_resolution=64, **features)
    assert shapes(train_resolution=128, **features) < shapes(**features)


def test_a_stage_trains_its_own_blocks_and_every_discriminator():
    stepper = Stepper(**FEATURES, resolution=256, train_resolution=128, reuse_fakes=True)
    after, _ = stepper()
    moved = {name for name in after if not np.array_equal(after[name], stepper.first[name])}
    assert "generator/block4/paint/colours" in moved
    assert not any(name.startswith("generator/block5") and "/u" not in name for name in moved)
    for part in ("block0", "detail0", "resnet18/patches0", "resnet18/patches1"):
        assert f"discriminator/{part}/conv1/kernel" in moved
    network = stepper.gan.discriminator
    small = reference.pool(reference.pool(from_pixels(stepper.batch[0]).numpy()))
    tap = network.backbone(stepper.first, TEXTBOOK, tf.constant(small))[0]
    want = np.mean([tap, tap**2, np.ones_like(tap)], (1, 2, 3))
    np.testing.assert_allclose(after["discriminator/resnet18/patches0/seen"], want, 1e-4, 1e-6)


def test_one_look_at_the_fakes_serves_both_updates_in_every_form(monkeypatch):
    settings = {**FEATURES, "reuse_fakes": True, "augment": "color,cutout", "adam_epsilon": 1e-2}
    settings["traits"] = 4
    plain, looks = Stepper(TEXTBOOK, **settings), []
    first = plain.first | gentle_values(plain.gan.generator)
    backbone = plain.gan.discriminator.backbone
    features = backbone.features
    backbone.features = lambda *given: looks.append(1) or features(*given)
    want = plain(first)[0]
    assert len(looks) == 3  # The third is at the reals as they are.
    monkeypatch.setattr("training.objectives.slice_count", lambda *sizes: 2)
    sliced = Stepper(dataclasses.replace(TUNED, slice_bytes=1), **settings)(first)[0]
    assert want["generator/seed/kernel/adam_v"].any()
    for suffix in (
        "seed/kernel/adam_v",
        "patches0/conv0/kernel/adam_v",
        "kernel",
        "/seen",
        "/axes",
    ):
        assert largest_difference(sliced, want, suffix) < 1e-3, suffix


@pytest.mark.parametrize("architecture, size", [("biggan", 16), ("pyramid", 32)])
def test_mixing_takes_the_seed_from_one_sample_and_the_rest_from_the_other(architecture, size):
    generator = small_gan(architecture=architecture, resolution=size)[1].generator
    forward = Forward(as_tensors(gentle_values(generator)), TEXTBOOK)
    early, late = inputs(generator), inputs(generator, seed=1)
    (seed, block0, _), (*_, block1) = (generator.conditions(forward, *x) for x in (early, late))
    want = generator.draw(forward, [seed, block0, block1])
    mixed = generator(forward, *(np.stack(pair, 1) for pair in zip(early, late, strict=True)))
    np.testing.assert_allclose(mixed, want, atol=1e-5)
    assert np.abs(mixed - generator(forward, *early)).max() > 1e-2
    assert generator.first_layer(forward, *early).shape == (3, np.prod(generator.seed_shape))


def test_colour_augmentation_keeps_alpha_and_a_backbone_sees_it_on_white():
    x = tf.random.stateless_uniform([2, 16, 16, 4], [0, 0], -1, 1)
    draws = tf.random.stateless_uniform([2, DRAWS], [0, 1])
    changed = augment(x, ["color"], draws)
    np.testing.assert_array_equal(changed[..., 3], x[..., 3])
    np.testing.assert_array_equal(changed[..., :3], augment(x[..., :3], ["color"], draws))
    stepper = Stepper(**FEATURES, channels=4)
    alpha = (x[..., 3:] + 1) / 2
    seen, want = (
        stepper.gan.discriminator.backbone(stepper.first, TEXTBOOK, images)[0]
        for images in (x, alpha * x[..., :3] + 1 - alpha)
    )
    np.testing.assert_allclose(seen, want, atol=1e-5)
