import numpy as np
import pytest
import tensorflow as tf

from configs.config import Config
from configs.presets import PRESETS
from model.forward import Forward
from model.gan import build_gan, from_pixels, to_pixels
from model.ops.form import TEXTBOOK
from model.weights import Weight, initial_value
from tests.model import reference
from tests.networks import as_tensors, description, random_batch, random_values, small_gan


@pytest.mark.parametrize(
    "preset, classes, generator, discriminator",
    [
        ("cifar10", 10, 4_304_387, 4_207_361),
        ("imagenet128", 1000, 70_433_988, 87_982_370),
        ("imagenet256", 1000, 82_097_604, 99_225_890),
        ("imagenet512", 1000, 82_468_068, 99_401_282),
        ("imagenet128_deep", 1000, 50_244_484, 34_590_210),
    ],
)
def test_published_parameter_counts(preset, classes, generator, discriminator):
    gan = build_gan(Config(**PRESETS[preset], labels="classes"), description(classes))
    counts = [sum(w.size for w in net.weights) for net in (gan.generator, gan.discriminator)]
    assert counts == [generator, discriminator]


# Settings, channels, then what the tables give: the seed, G's blocks, D's blocks, D's pools.
CASES = [
    ({"resolution": 32, "attention_resolution": 8}, 3, (4, 4), 3, 4, 2),
    ({"resolution": 32, "conditioning": "per_class"}, 1, (4, 4), 3, 4, 2),
    ({"resolution": 64, "attention_resolution": 32}, 3, (4, 4), 4, 5, 4),
    ({"resolution": "24x16"}, 3, (6, 4), 2, 3, 2),
    ({"resolution": "16x24", "architecture": "biggan_light"}, 1, (4, 6), 1, 2, 1),
    (
        {"resolution": 64, "architecture": "biggan_light", "attention_resolution": 16},
        3,
        (4, 4),
        3,
        4,
        3,
    ),
    (
        {"resolution": 64, "architecture": "biggan_deep", "attention_resolution": 16},
        3,
        (4, 4),
        4,
        4,
        4,
    ),
]


@pytest.mark.portable
@pytest.mark.parametrize("settings, channels, seed, g_blocks, d_blocks, pools", CASES)
def test_networks_follow_their_definitions(settings, channels, seed, g_blocks, d_blocks, pools):
    """Catches a wrong upsampler, gain, shortcut, first ReLU, z chunk or logit shape."""
    config, gan = small_gan(channels=channels, **settings)
    kind = config.architecture.partition("_")[2] or config.conditioning
    pixels, y = random_batch(gan, 3)
    z = np.random.default_rng(1).normal(size=(3, gan.generator.z_size)).astype(np.float32)

    w = random_values(gan.generator)
    images = gan.generator(Forward(as_tensors(w), TEXTBOOK), tf.constant(z), tf.constant(y))
    expected = reference.generator(w, z, y, seed, g_blocks, kind, config.attention_resolution)
    assert images.shape == (3, *config.resolution, channels)
    np.testing.assert_allclose(images, expected, atol=3e-4)

    w, x = random_values(gan.discriminator), pixels / 127.5 - 1
    logits = gan.discriminator(
        Forward(as_tensors(w), TEXTBOOK), from_pixels(pixels), tf.constant(y)
    )
    expected = reference.discriminator(w, x, y, d_blocks, pools, kind, config.attention_resolution)
    assert logits.shape == (3,)
    np.testing.assert_allclose(logits, expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("side, z_size", [(16, 60), (128, 120), (512, 160), (1024, 180)])
def test_z_is_a_whole_number_of_chunks(side, z_size):
    assert small_gan(resolution=side)[1].generator.z_size == z_size


@pytest.mark.parametrize("architecture", ["biggan", "biggan_deep"])
def test_the_largest_size_builds(architecture):
    _, gan = small_gan(resolution=1024, attention_resolution=64, architecture=architecture)

    def both():
        g, d = (Forward(as_tensors(random_values(net)), TEXTBOOK) for net in nets)
        images = gan.generator(g, tf.zeros([2, gan.generator.z_size]), tf.zeros([2, 3]))
        return images, gan.discriminator(d, images, tf.zeros([2, 3]))

    nets = gan.generator, gan.discriminator
    images, logits = tf.function(both, autograph=False).get_concrete_function().structured_outputs
    assert (images.shape, logits.shape) == ((2, 1024, 1024, 3), (2,))


def test_which_weights_are_spectrally_normalised():
    def plain(**settings):
        _, gan = small_gan(attention_resolution=8, **settings)
        weights = gan.generator.weights + gan.discriminator.weights
        return {w.name for w in weights if w.role != "bias" and not w.spectral}

    assert plain() == {"generator/embedding"}
    assert plain(conditioning="per_class") == {
        f"generator/block{block}/norm{norm}/{name}"
        for block in (0, 1)
        for norm in (1, 2)
        for name in ("gain", "shift")
    }


@pytest.mark.parametrize("shape", [(3, 3, 4, 8), (5, 12)])
def test_orthogonal_initial_values(shape):
    matrix = initial_value(Weight("w", shape), "orthogonal", 0).reshape(-1, shape[-1])
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 1, atol=1e-5)


def test_normal_initial_values_differ_by_name_and_seed():
    first, renamed, reseeded = (
        initial_value(Weight(name, (100, 100)), "normal", seed)
        for name, seed in [("a", 0), ("b", 0), ("a", 1)]
    )
    assert first.std() == pytest.approx(0.02, rel=0.03)
    assert not np.allclose(first, renamed) and not np.allclose(first, reseeded)


def test_every_pixel_value_survives_scaling():
    pixels = np.arange(256, dtype=np.uint8)
    scaled = from_pixels(pixels)
    assert (scaled[0], scaled[255]) == (-1, 1)
    np.testing.assert_array_equal(to_pixels(scaled), pixels)
