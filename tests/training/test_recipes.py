"""The step with other discriminators, heads and losses than BigGAN's."""

import dataclasses
import shutil

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from configs.config import OPTIONS, Config
from configs.resolve import check_config
from model.forward import Forward
from model.gan import DISCRIMINATORS, NETWORKS, from_pixels
from model.heads import CONDITIONINGS, LAST_LAYERS, build_head
from model.losses import LOSSES
from model.ops.form import TEXTBOOK, TUNED
from model.projected import FEATURE_MOMENTS
from model.replicas import Replicas
from plumbing.errors import UserError
from tests.model.backbones import tiny_backbones  # noqa: F401
from tests.networks import (
    Stepper,
    as_tensors,
    largest_difference,
    random_batch,
    random_values,
)
from tests.support import TINY, run_main
from tests.training.runs import ENGINES, assert_same_bits, contents, latest
from tests.training.test_replicas import on_replicas
from training import retention
from training.layout import layer_values
from training.noise import Noise
from training.objectives import Objectives, Pair

pytestmark = pytest.mark.usefixtures("tiny_backbones")

SLICED = dataclasses.replace(TUNED, slice_bytes=1)
NEW = {"discriminator": "both", "last_layer": "san", "loss": "relativistic", "adam_epsilon": 1e-2}


def apart(first, second):
    suffixes = ("/adam_v", "kernel", "direction", "moments")
    return max(largest_difference(first, second, suffix) for suffix in suffixes)


def objectives_of(stepper):
    state = as_tensors(stepper.step.layout.pack(stepper.first))
    g, d = (
        Forward(layer_values(stacks, state)[0], TEXTBOOK, frozen=state)
        for stacks in (stepper.step.layout.generator, stepper.step.layout.discriminator)
    )
    return Objectives(stepper.config, stepper.gan, state, Noise(0, 0, 0, 0)), g, d


def test_each_flag_offers_what_its_table_has():
    tables = {
        "discriminator": DISCRIMINATORS,
        "architecture": NETWORKS,
        "loss": LOSSES,
        "last_layer": LAST_LAYERS,
        "d_conditioning": CONDITIONINGS,
    }
    for name, table in tables.items():
        assert OPTIONS[name].choices == tuple(table)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": "resnet50"}, "--backbone=resnet50 does nothing"),
        ({"discriminator": "both", "backbone_resolution": 16}, "32 or more"),
        ({"traits": 21}, "20 or fewer"),
        ({"discriminator": "projected", "freeze_d": 1}, "always frozen"),
        ({"d_conditioning": "d2dce", "labels": "attributes"}, "--labels is attributes"),
    ],
)
def test_flags_that_cannot_work_together_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        check_config(Config(**settings))


def test_slices_and_the_joint_pass_change_nothing(monkeypatch):
    monkeypatch.setattr("training.objectives.slice_count", lambda *sizes: 2 if sizes[2] else 1)
    assert apart(Stepper(SLICED, **NEW)()[0], Stepper(TEXTBOOK, **NEW)()[0]) < 1e-3


def test_whatever_couples_images_is_neither_sliced_nor_joined(monkeypatch):
    monkeypatch.setattr("training.objectives.slice_count", lambda *_: 2)

    def slices(objectives, g, d):
        return objectives._slices(d, 4, 2)

    assert slices(*objectives_of(Stepper())) == 2
    assert slices(*objectives_of(Stepper(d_conditioning="d2dce"))) == 1
    objectives, g, d = objectives_of(Stepper())
    network, batches = objectives.gan.discriminator, []
    network.per_image, features = False, network.features
    network.features = lambda d, x: batches.append(len(x["images"])) or features(d, x)
    images, labels = tf.zeros([4, 16, 16, 3]), tf.one_hot([0, 1, 2, 0], 3)
    d = dataclasses.replace(d, form=SLICED)
    sight = objectives.sight_of_fakes(d, images)
    objectives.discriminator_loss(d, Pair(images, images), Pair(sight, sight), labels)
    assert batches == [4, 4]
    monkeypatch.setitem(LOSSES, "hinge", dataclasses.replace(LOSSES["hinge"], per_image=False))
    assert slices(*objectives_of(Stepper())) == 1


def test_replicas_share_their_negatives():
    head = build_head("d", 5, 3, Config(d_conditioning="d2dce"))
    values, labels = random_values(head), np.eye(3, dtype=np.float32)[np.arange(8) % 3]
    features = np.random.default_rng(0).normal(size=(8, 5)).astype(np.float32)

    def loss_and_slopes(replicas, features, labels):
        d = Forward(as_tensors(values), TEXTBOOK, replicas)
        with tf.GradientTape() as tape:
            tape.watch(features)
            [loss] = head.terms[1].generator_losses(d, head(d, features, labels), labels)
        return loss / replicas.count, tape.gradient(loss, features) / replicas.count

    loss, slopes = loss_and_slopes(Replicas(), tf.constant(features), labels)
    losses, parts = zip(*on_replicas(2, loss_and_slopes, features, labels), strict=True)
    np.testing.assert_allclose(sum(losses), loss, 1e-5)
    np.testing.assert_allclose(np.concatenate(parts), slopes, atol=1e-6)


def test_a_batch_that_is_laid_out_for_two_devices_gives_the_same_update():
    settings = {**NEW, "discriminator": "projected", "d_conditioning": "d2dce"}
    forms = TUNED, dataclasses.replace(TUNED, devices=2)
    assert apart(*(Stepper(form, **settings)()[0] for form in forms)) < 1e-3


def test_the_heads_learn_the_mixing_stays_and_the_moments_follow_the_reals():
    stepper = Stepper(discriminator="projected")
    arrays, statistics = stepper()
    network = stepper.gan.discriminator
    for weight in network.weights:
        if weight.role != "bias":
            is_same = np.array_equal(arrays[weight.name], stepper.first[weight.name])
            assert is_same == ("/mix/" in weight.name), weight.name
    assert statistics["gradient_norm/generator"] > 0

    def moments(batch):
        taps = network.backbone(stepper.first, TEXTBOOK, from_pixels(batch[0]))
        return np.concatenate([np.mean([t, t**2], (1, 2, 3)) for t in taps], 1)

    np.testing.assert_allclose(arrays[FEATURE_MOMENTS], moments(stepper.batch), 1e-4, 1e-6)
    other = random_batch(stepper.gan, 4, seed=1)
    later = stepper(stepper.first | arrays, 500, other)[0][FEATURE_MOMENTS]
    want = 0.99 * moments(stepper.batch) + 0.01 * moments(other)
    np.testing.assert_allclose(later, want, 1e-4, 1e-6)


def test_r1_and_r2_are_the_squared_slopes_and_g_s_loss_compares_with_the_reals():
    stepper = Stepper(loss="relativistic", r1_gamma=2, r2_gamma=6, r1_interval=1)
    objectives, g, d = objectives_of(stepper)
    reals, labels = from_pixels(stepper.batch[0]), tf.constant(stepper.batch[1])
    brief = objectives.brief(d, reals, labels)
    fakes = stepper.gan.generator(g, brief.z, labels)

    def logits_and_squared_slope(images):
        with tf.GradientTape() as tape:
            tape.watch(images)
            logits = stepper.gan.discriminator(d, images, labels)
        return logits.numpy(), np.square(tape.gradient(logits, images)).sum() / len(images)

    (real, at_reals), (fake, at_fakes) = map(logits_and_squared_slope, (reals, fakes))
    penalties = objectives.gradient_penalties(d, Pair(reals, fakes), labels)
    np.testing.assert_allclose(penalties, at_reals + 3 * at_fakes, 1e-4)
    want = np.log1p(np.exp(real - fake)).mean()
    sight = objectives.sight_of_fakes(d, fakes)
    np.testing.assert_allclose(objectives.generator_loss(d, sight, labels, brief.sight), want, 1e-4)
    with_r2, without = (Stepper(r2_gamma=gamma)()[0] for gamma in (10, 0))
    assert largest_difference(with_r2, without, "discriminator/block0/conv1/kernel/adam_v") > 1e-2


@pytest.mark.parametrize("engine", ENGINES)
def test_a_run_resumes_with_the_same_bits_and_only_on_its_own_backbone(
    engine,
    tmp_path,
    tiny_backbones,  # noqa: F811
):
    backbone = "dinov2_small" if engine == "strategy" else "resnet18"
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    command = ("--mode=train", f"--engine={engine}")
    run_main(
        *(*TINY, *command, f"--model_dir={whole}", "--train_steps=4", "--save_checkpoints_steps=2"),
        *("--discriminator=projected", f"--backbone={backbone}", "--precision=bfloat16"),
        *("--last_layer=san", "--d_conditioning=d2dce", "--loss=relativistic", "--batch_size=8"),
    )
    assert [name for name in latest(whole) if name.startswith("backbone")] == ["backbone/digest"]
    retention.discard_after(str(shutil.copytree(whole, resumed)), 2)

    moved = shutil.copytree(tiny_backbones[backbone].parent, tmp_path / "moved")
    tensors = safetensors.numpy.load_file(tiny_backbones[backbone])
    name = max(tensors)
    safetensors.numpy.save_file(tensors | {name: tensors[name] + 1e-3}, tiny_backbones[backbone])
    before = contents(resumed)
    with pytest.raises(UserError, match="not those that this run's discriminator has learnt on"):
        run_main(*command, f"--model_dir={resumed}")
    assert contents(resumed) == before

    run_main(*command, f"--model_dir={resumed}", f"--backbone_dir={moved}")
    assert "Resuming from step 2" in (resumed / "log.txt").read_text()
    assert_same_bits(latest(resumed), latest(whole))
    shutil.rmtree(moved)
    if engine == "strategy":  # Sampling needs no backbone.
        run_main("--mode=sample", f"--model_dir={resumed}", f"--output={tmp_path / 'a.png'}")
        assert (tmp_path / "a.png").exists()
