import itertools

import numpy as np
import pytest
import tensorflow as tf

from model.forward import Forward
from model.gan import from_pixels
from model.losses import orthogonal_gradient
from model.ops.form import TEXTBOOK, TUNED
from tests.networks import Stepper, as_tensors, largest_difference, random_batch
from training.layout import layer_values
from training.noise import Noise, Purpose
from training.objectives import Objectives, Pair
from training.optimizer import accumulate, adam

D_KERNEL, G_KERNEL = "discriminator/block1/conv1/kernel", "generator/block1/conv1/kernel"


def gradient_size(arrays, name):
    """|gradient| of a first update, which Adam's average holds."""
    return np.sqrt(arrays[f"{name}/adam_v"] / 0.001)


def test_adam_follows_its_formula():
    weight, square = np.array([1.0, -2.0]), 0
    state = as_tensors({"w": weight.astype("f"), "w/adam_v": np.zeros(2, "f"), "power": 1.0})
    for count, gradient in enumerate(np.array([[0.5, -1e-3], [-2, 1e-3], [0.1, 0]]), 1):
        square = 0.999 * square + 0.001 * gradient**2
        weight -= 0.1 * gradient / (np.sqrt(square / (1 - 0.999**count)) + 1e-3)
        state |= adam(state, {"w": tf.constant(gradient, tf.float32)}, "power", 0.1, 1e-3)
        np.testing.assert_allclose(state["w"], weight, rtol=1e-4)


@pytest.mark.portable
def test_the_tuned_step_is_the_textbook_step():
    settings = {"d_steps": 2, "attention_resolution": 8, "adam_epsilon": 1e-3, "cr_real": 1}
    (tuned, reported), (textbook, wanted) = (Stepper(f, **settings)() for f in (TUNED, TEXTBOOK))
    assert reported == pytest.approx(wanted, rel=1e-3, abs=1e-4)
    for suffix in ("kernel", "/adam_v", "/u", "/ema", "/moments"):
        assert largest_difference(tuned, textbook, suffix) < 1e-3


def test_a_step_moves_every_trained_weight_and_nothing_else():
    stepper = Stepper()
    after, _ = stepper(stepper()[0], 1)
    for weight in stepper.gan.generator.weights + stepper.gan.discriminator.weights:
        # The hinge pulls this one up and down equally until a logit passes a margin.
        if weight.name != "discriminator/logit/bias":
            moved = not np.array_equal(after[weight.name], stepper.first[weight.name])
            assert moved == weight.trained, weight.name


def test_each_discriminator_update_runs_and_takes_its_own_reals():
    stepper = Stepper(d_steps=3)
    after, _ = stepper()
    assert after["discriminator/adam_beta2_power"] == pytest.approx(0.999**3)
    assert after["generator/adam_beta2_power"] == pytest.approx(0.999)
    for update in range(3):
        images, labels = (part.copy() for part in stepper.batch)
        images[4 * update : 4 * update + 4] //= 2
        assert not np.array_equal(stepper(batch=(images, labels))[0][D_KERNEL], after[D_KERNEL])


def test_the_average_copies_until_its_start_and_then_decays():
    stepper = Stepper(ema_start=1, ema_decay=0.75, g_lr=0.01)
    first, _ = stepper()
    np.testing.assert_allclose(first[f"{G_KERNEL}/ema"], first[G_KERNEL], atol=1e-7)
    second, _ = stepper(first, 1)
    want = 0.75 * first[G_KERNEL] + 0.25 * second[G_KERNEL]
    np.testing.assert_allclose(second[f"{G_KERNEL}/ema"], want, atol=1e-6)
    assert not [name for name in second if name.endswith(("/u/ema", "/moments/ema"))]


def test_the_orthogonal_penalty_reaches_kernels_and_spares_embeddings():
    plain, penalised = (
        Stepper(initializer="normal"),
        Stepper(initializer="normal", ortho_penalty=1e9),
    )
    before, after = plain()[0], penalised()[0]
    want = 1e9 * np.abs(orthogonal_gradient(tf.constant(plain.first[G_KERNEL][None]))[0])
    np.testing.assert_allclose(gradient_size(after, G_KERNEL), want, atol=1e-3 * want.max())
    np.testing.assert_array_equal(after["generator/embedding"], before["generator/embedding"])


def test_no_two_draws_of_a_run_share_their_noise():
    def draw(seed, rollbacks, step, replica, number, purpose):
        noise = Noise(seed, rollbacks, tf.constant(step), tf.constant(replica), number)
        return noise.normal(purpose, [2]).numpy().tobytes()

    places = list(itertools.product([0, 1], [0, 1], [0, 1], [0, 1, 2047], [0, 1, 4095], Purpose))
    assert len({draw(*place) for place in places}) == len(places)
    assert draw(*places[5]) == draw(*places[5])


def test_every_pass_of_a_step_draws_new_latents():
    drawn = []

    class Recording(Noise):
        def normal(self, purpose, shape):
            z = super().normal(purpose, shape)
            if tf.executing_eagerly():
                drawn.append(z.numpy().tobytes())
            return z

    Stepper(d_steps=2, accumulation=2)(noise_class=Recording)
    assert len(drawn) == len(set(drawn)) == 6


@pytest.mark.parametrize("as_loop", [True, False])
def test_accumulation_sums_every_pass(as_loop):
    values = tf.constant([1.0, 10.0, 100.0])
    total = tf.function(lambda: accumulate(lambda i: {"x": values[i]}, 3, as_loop), autograph=False)
    assert total()["x"] == 111


def test_accumulating_a_batch_twice_gives_that_batch_s_update():
    class Repeating(Noise):
        def for_pass(self, number):
            return self

    once = Stepper(adam_epsilon=1e-3)
    twice = Stepper(adam_epsilon=1e-3, batch_size=8, accumulation=2)
    doubled = [np.concatenate([part, part]) for part in once.batch]
    after, _ = twice(batch=doubled, noise_class=Repeating)
    want, _ = once(noise_class=Repeating)
    for suffix in ("/adam_v", "/moments"):
        assert largest_difference(after, want, suffix) < 1e-4


def test_frozen_blocks_stay_as_they_are():
    stepper = Stepper(freeze_d=1)
    after, _ = stepper()
    kernels = [w.name for w in stepper.gan.discriminator.weights if w.role == "kernel"]
    still = [name for name in kernels if np.array_equal(after[name], stepper.first[name])]
    assert still == [f"discriminator/block0/{n}/kernel" for n in ("conv1", "conv2", "shortcut")]


@pytest.mark.parametrize("signs_so_far, change", [(3.0, 0.016), (-3.0, -0.016)])
def test_ada_moves_its_probability_every_fourth_step(signs_so_far, change):
    stepper = Stepper(augment="color", ada_target=0.4, ada_kimg=1)
    start = stepper.first | {
        "ada/probability": np.float32(0.5),
        "ada/signs": np.float32(signs_so_far),
    }
    waiting, statistics = stepper(start, 2)
    assert waiting["ada/probability"] == 0.5
    assert waiting["ada/signs"] == signs_so_far + statistics["logits/real_sign"]
    moved, statistics = stepper(start, 3)
    assert statistics["ada/probability"] == moved["ada/probability"] == pytest.approx(0.5 + change)
    assert moved["ada/signs"] == 0


def test_augmentation_reaches_both_updates_unless_its_probability_is_zero():
    plain = Stepper(d_lr=0)()[1]
    always = Stepper(d_lr=0, augment="color,cutout")()[1]
    for name in ("logits/real", "logits/fake", "loss/generator"):
        assert abs(always[name] - plain[name]) > 1e-3
    never = Stepper(d_lr=0, augment="color,cutout", ada_target=0.6)()[1]
    assert {name: never[name] for name in plain} == pytest.approx(plain, rel=1e-5)


def test_lecam_anchors_copy_the_logits_until_it_starts_and_then_decay():
    stepper, plain = Stepper(lecam=5, lecam_start=1), Stepper()
    first, statistics = stepper()
    anchors = np.array([statistics["logits/real"], statistics["logits/fake"]])
    np.testing.assert_allclose(first["lecam/anchors"], anchors, rtol=1e-6)
    assert largest_difference(first, plain()[0], "/adam_v") < 1e-6
    second, statistics = stepper(first, 1)
    means = np.array([statistics["logits/real"], statistics["logits/fake"]])
    np.testing.assert_allclose(second["lecam/anchors"], 0.99 * anchors + 0.01 * means, rtol=1e-5)
    assert largest_difference(second, plain(first, 1)[0], f"{D_KERNEL}/adam_v") > 1e-2


def discriminator_of(stepper):
    state = as_tensors(stepper.step.layout.pack(stepper.first))
    objectives = Objectives(stepper.config, stepper.gan, state, Noise(0, 0, 0, 0))
    return objectives, Forward(layer_values(stepper.step.layout.discriminator, state)[0], TUNED)


def test_consistency_adds_each_side_s_squared_change():
    stepper = Stepper(cr_real=2, cr_fake=3, augment="cutout")
    objectives, d = discriminator_of(stepper)
    reals, fakes = (from_pixels(random_batch(stepper.gan, 4, seed)[0]) for seed in (1, 2))
    labels = tf.constant(stepper.batch[1])
    sights = Pair(objectives.brief(d, reals, labels).sight, objectives.sight_of_fakes(d, fakes))
    loss, statistics = objectives.discriminator_loss(d, Pair(reals, fakes), sights, labels)
    changes = [
        stepper.gan.discriminator(d, objectives._seen(x, purpose), labels)
        - stepper.gan.discriminator(d, x, labels)
        for x, purpose in [(reals, Purpose.AUGMENT_REALS), (fakes, Purpose.AUGMENT_FAKES)]
    ]
    want = 2 * np.mean(changes[0] ** 2) + 3 * np.mean(changes[1] ** 2)
    assert want > 0.01
    assert float(loss - statistics["loss/discriminator"]) == pytest.approx(want, rel=1e-3)


@pytest.mark.portable
def test_lazy_r1_comes_every_kth_step_with_k_times_the_weight():
    settings = {"attention_resolution": 8, "augment": "translation"}
    lazy = Stepper(r1_gamma=10, r1_interval=4, **settings)
    eager, plain = Stepper(r1_gamma=40, r1_interval=1, **settings), Stepper(**settings)
    key = f"{D_KERNEL}/adam_v"
    due = lazy(number=4)[0]
    assert largest_difference(due, eager(number=4)[0], key) < 1e-5
    assert largest_difference(due, plain(number=4)[0], key) > 0.1
    assert largest_difference(lazy(number=5)[0], plain(number=5)[0], key) < 1e-5
