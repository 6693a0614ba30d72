"""The entries of z that training ties to the real pictures."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from model.forward import Forward
from model.gan import from_pixels
from model.ops.form import TEXTBOOK
from model.traits import LOOKS, TRAITS
from tests.networks import Stepper, as_tensors, random_batch, random_values, small_gan
from training.layout import layer_values
from training.noise import Noise
from training.objectives import Objectives

COUNT = 4


def followed(looks, labels, updates=300):
    """The traits of all rows, after random batches of 16."""
    critic = small_gan(labels.shape[1], traits=COUNT)[1].discriminator
    state = as_tensors({key: np.float32(first) for key, first in critic.followed.items()})
    looks, labels, random = np.float32(looks), np.float32(labels), np.random.default_rng(0)

    def traits(state, rows):
        noise = tf.random.stateless_normal([rows.shape[0], COUNT], [0, 0])
        forward = Forward({}, TEXTBOOK, frozen=state)
        return critic.traits(forward, tf.gather(looks, rows), tf.gather(labels, rows), noise)

    update = tf.function(
        lambda x, rows, n: critic.follow(x, traits(x, rows)[1], n), autograph=False
    )
    for number in range(1, updates + 1):
        state = update(state, random.integers(len(looks), size=16), tf.constant(float(number)))
    return traits(state, np.arange(len(looks)))[0].numpy()


@pytest.mark.parametrize("kind", ["classes", "attributes"])
def test_traits_are_normal_and_hold_what_varies_most_apart_from_the_label(kind):
    random = np.random.default_rng(1)
    causes = random.normal(size=(2000, COUNT))
    one_hot = np.eye(3)[random.choice(3, 2000, p=(0.6, 0.3, 0.1))]
    labels = one_hot if kind == "classes" else one_hot + random.normal(size=(2000, 1)) > 0
    looks = causes * (3, 2, 1.5, 1) @ random.normal(size=(COUNT, 48)) + random.normal(
        size=(2000, 48)
    )
    looks += 20 + 3 * labels @ random.normal(size=(3, 48))
    traits = followed(looks, labels, 300 if kind == "classes" else 2000)
    np.testing.assert_allclose(traits.T @ traits / 2000, np.eye(COUNT), atol=0.2)
    assert np.abs(np.corrcoef(traits.T, labels.T)[:COUNT, COUNT:]).max() < 0.1
    assert np.linalg.lstsq(traits, causes, rcond=None)[1].max() / 2000 < 0.25


def test_pictures_that_are_all_alike_leave_the_noise():
    traits = followed(np.ones((2000, 48)), np.ones((2000, 1)), 20)
    np.testing.assert_allclose(np.cov(traits.T), np.eye(COUNT), atol=0.2)


def passes_of(**settings):
    stepper = Stepper(traits=COUNT, **settings)
    moments = {"discriminator/traits/moments": np.float32([[0] * 48, [1] * 48])}
    state = as_tensors(stepper.step.layout.pack(stepper.first | moments))
    d = Forward(layer_values(stepper.step.layout.discriminator, state)[0], TEXTBOOK, frozen=state)
    objectives = Objectives(stepper.config, stepper.gan, state, Noise(0, 0, 0, 0))
    return objectives, d, from_pixels(stepper.batch[0]), tf.constant(stepper.batch[1])


def test_a_fake_is_drawn_from_its_real_s_traits_which_colour_and_cutout_do_not_change():
    objectives, d, reals, labels = passes_of(augment="color,cutout")
    brief, other = (objectives.brief(d, x, labels) for x in (reals, -reals))
    np.testing.assert_array_equal(brief.z[:, :COUNT], brief.sight[TRAITS])
    np.testing.assert_array_equal(brief.z[:, COUNT:], other.z[:, COUNT:])
    assert np.abs(brief.z - other.z).max() > 1e-3
    np.testing.assert_array_equal(brief.z, passes_of()[0].brief(d, reals, labels).z)


def test_g_pays_for_looks_that_differ_from_its_real_s_and_never_for_augmentation():
    objectives, d, reals, labels = passes_of(augment="color,translation,cutout")
    critic, sight = objectives.gan.discriminator, objectives.brief(d, reals, labels).sight
    assert critic.unlikeness(d, objectives.sight_of_fakes(d, reals), sight) == 0
    brighter = sight | {LOOKS: sight[LOOKS] + 0.2}
    same, worse = (objectives.generator_loss(d, x, labels, sight) for x in (sight, brighter))
    assert float(worse - same) == pytest.approx(0.5 * 0.2**2 / 1.101, rel=1e-2)


@pytest.mark.parametrize("step, side, share", [(1500, 16, 0.5), (3000, 16, 0), (0, 128, 0)])
def test_that_payment_fades_and_large_pictures_make_none(step, side, share, monkeypatch):
    monkeypatch.setattr("training.objectives.slice_count", lambda *sizes: 2)
    objectives, d, reals, labels = passes_of(resolution=side, ch=1, batch_size=2)
    objectives = dataclasses.replace(objectives, noise=Noise(0, 0, step, 0))
    sight = objectives.brief(d, reals, labels).sight
    brighter = sight | {LOOKS: sight[LOOKS] + 2}
    same, worse = (objectives.generator_loss(d, x, labels, sight) for x in (sight, brighter))
    assert float(worse - same) == pytest.approx(share * 0.5 * 2**2 / 1.101, rel=1e-2)


def test_every_block_of_g_and_the_logit_of_d_read_the_traits():
    gan = small_gan(traits=COUNT)[1]
    values = random_values(gan.generator) | random_values(gan.discriminator)
    forward, z = Forward(as_tensors(values), TEXTBOOK), np.eye(2, gan.generator.z_size, dtype="f")
    pixels, labels = random_batch(gan, 2)
    embedded = labels @ values["generator/embedding"] + values["generator/traits/table"][:2] / 2
    for condition in gan.generator.conditions(forward, z, labels)[1:]:
        np.testing.assert_allclose(condition[:, :4], embedded, atol=1e-6)
    sight = gan.discriminator.look(forward, from_pixels(pixels))
    with_traits, without = (
        gan.discriminator.judge(forward, sight | {TRAITS: x}, labels).heads[0]["logits"]
        for x in (z[:, :COUNT], 0 * z[:, :COUNT])
    )
    [features], _ = gan.discriminator.features(forward, sight)
    want = np.sum(features * values["discriminator/traits/table"][:2], 1)
    np.testing.assert_allclose(with_traits - without, want, rtol=1e-3)
