"""What each network minimises on one pass over part of one replica's batch."""

import dataclasses
from typing import Any, NamedTuple

import tensorflow as tf

from configs.config import Config
from model import losses
from model.augment import DRAWS, SHIFTS, augment, flip_and_shift
from model.forward import Forward
from model.gan import Gan
from model.heads import LOGITS, Head, Outputs
from model.network import Sight, Verdict
from model.ops.batches import join, over_slices, slice_count, split, with_gradient
from model.traits import LOOKS, TRAITS, TraitCritic
from training.layout import State
from training.noise import Noise, Purpose
from training.state import ADA_PROBABILITY, LECAM_ANCHORS

_LIKENESS, _LIKENESS_STEPS, _SIDE_FOR_DETAIL = 0.5, 3000, 128


class Pair(NamedTuple):
    real: Any
    fake: Any


class Brief(NamedTuple):
    """What the reals of a pass ask of its fakes."""

    z: tf.Tensor
    sight: Sight  # Of the reals, with any traits.
    observed: State


@dataclasses.dataclass(frozen=True)
class Objectives:
    """Reals are float32 [B, H, W, C] in [-1, 1], and labels [B, K].

    Fakes take the labels of the reals, so the label alone never tells the two apart.
    """

    config: Config
    gan: Gan
    state: State
    noise: Noise

    def brief(self, d: Forward, reals: tf.Tensor, labels: tf.Tensor) -> Brief:
        z = self.noise.normal(Purpose.LATENTS, [labels.shape[0], self.gan.generator.z_size])
        network, sight = self.gan.discriminator, self._sight(d, reals, Purpose.AUGMENT_REALS)
        if not isinstance(network, TraitCritic):
            return Brief(z, sight, {})
        # A shift changes a picture's looks little, but other augmentation would be its main trait.
        plain = sight if set(self.config.augment) <= SHIFTS else network.look(d, reals)
        traits, observed = network.traits(d, plain[LOOKS], labels, z[:, : network.count])
        z = tf.concat([traits, z[:, network.count :]], 1)
        return Brief(z, sight | {TRAITS: traits}, observed)

    def sight_of_fakes(self, d: Forward, fakes: tf.Tensor) -> Sight:
        return self._sight(d, fakes, self._for_fakes)

    def generator_loss(
        self, d: Forward, fakes: Sight, labels: tf.Tensor, reals: Sight
    ) -> tf.Tensor:
        if not (self._loss.compares or self.config.traits):
            reals = {}  # So that no work is spent on them.
        slices = self._slices(d, labels.shape[0], views=1)
        if slices == 1:
            return self._loss_as_seen(d, fakes, labels, reals)

        def one_slice(sight: Sight, *rest: Any) -> tuple[list[tf.Tensor], tf.Tensor]:
            with tf.GradientTape() as tape:
                tape.watch(sight)
                loss = self._loss_as_seen(d, sight, *rest) / slices
            return tape.gradient(loss, tf.nest.flatten(sight), unconnected_gradients="zero"), loss

        of_fakes, loss = over_slices(one_slice, [fakes, labels, reals], slices)
        return with_gradient(loss, fakes, of_fakes)

    def discriminator_loss(
        self, d: Forward, images: Pair, sights: Pair, labels: tf.Tensor
    ) -> tuple[tf.Tensor, State]:
        """The loss with every regulariser but R1 and R2, its statistics, and what D follows."""
        config = self.config
        views = {"real": sights.real, "fake": sights.fake}
        if config.cr_real:
            views["other real"] = self._other_view(d, images.real, Purpose.AUGMENT_REALS)
        if config.cr_fake:
            views["other fake"] = self._other_view(d, images.fake, self._for_fakes)
        views = {name: sights.real | view for name, view in views.items()}  # One set of traits.
        slices = self._slices(d, labels.shape[0], len(views))
        if slices == 1:
            return self._loss_on_views(d, views, labels)
        weights = tf.nest.map_structure(tf.stop_gradient, dict(d.values))

        def one_slice(labels: tf.Tensor, *sights: Sight) -> tuple[list, Any]:
            with tf.GradientTape() as tape:
                tape.watch(weights)
                own = dataclasses.replace(d, values=weights)
                results = self._loss_on_views(own, dict(zip(views, sights, strict=True)), labels)
                loss, statistics = tf.nest.map_structure(lambda mean: mean / slices, results)
            gradients = tape.gradient(loss, weights, unconnected_gradients="zero")
            return [], (loss, statistics, gradients)

        _, (loss, statistics, gradients) = over_slices(one_slice, [labels, *views.values()], slices)
        return with_gradient(loss, dict(d.values), gradients), statistics

    def gradient_penalties(self, d: Forward, images: Pair, labels: tf.Tensor) -> tf.Tensor:
        """R1 and R2, whichever are on."""
        sides = [
            (images.real, Purpose.AUGMENT_REALS, self.config.r1_gamma),
            (images.fake, self._for_fakes, self.config.r2_gamma),
        ]
        terms = [
            self._penalty(d, x, labels, purpose, gamma) for x, purpose, gamma in sides if gamma
        ]
        return sum(terms[1:], terms[0])

    def _penalty(
        self, d: Forward, images: tf.Tensor, labels: tf.Tensor, purpose: Purpose, gamma: float
    ) -> tf.Tensor:
        """Weighted to make up for the steps that leave it out."""

        def discriminate(images: tf.Tensor) -> tf.Tensor:
            return self.gan.discriminator(d, self._seen(images, purpose), labels)

        return gamma * self.config.r1_interval * losses.r1(discriminate, images)

    @property
    def _loss(self) -> losses.Loss:
        return losses.LOSSES[self.config.loss]

    @property
    def _for_fakes(self) -> Purpose:
        """A fake that is to look like its real is augmented as that is."""
        return Purpose.AUGMENT_REALS if self.config.traits else Purpose.AUGMENT_FAKES

    def _slices(self, d: Forward, batch: int, views: int) -> int:
        """Slices give the same only if D, and every part of the loss, takes each image alone."""
        network = self.gan.discriminator
        terms = [term for head in network.heads for term in head.terms]
        if not (network.per_image and self._loss.per_image and all(t.per_image for t in terms)):
            return 1
        # Each slice reads the weights and adds to their gradient, so it must outweigh them.
        least = 4 * sum(weight.size for weight in network.weights)
        limit = d.form.slice_bytes and max(d.form.slice_bytes, least)
        return slice_count(batch, 4 * views * batch * network.largest_activation, limit)

    def _loss_as_seen(self, d: Forward, fakes: Sight, labels: tf.Tensor, reals: Sight) -> tf.Tensor:
        network = self.gan.discriminator
        sights = [reals | fakes, *[reals] * self._loss.compares]  # Fakes take the reals' traits.
        # No joint pass, which would take the reals through the backward pass too.
        verdicts = [network.judge(d, sight, labels).heads for sight in sights]
        totals = []
        for head, fake, *real in zip(network.heads, *verdicts, strict=True):
            own = [x for term in head.terms for x in term.generator_losses(d, fake, labels)]
            totals.append(sum(own, self._loss.generator(*(x[LOGITS] for x in (fake, *real)))))
        loss = network.over_heads(totals)
        # It speeds a young G, but pulls towards the mean, and when large draws false texture.
        if isinstance(network, TraitCritic) and min(self.config.trained_size) < _SIDE_FOR_DETAIL:
            youth = tf.nn.relu(1 - tf.cast(self.noise.step, tf.float32) / _LIKENESS_STEPS)
            loss += _LIKENESS * youth * network.unlikeness(d, fakes, reals)
        return loss

    def _loss_on_views(
        self, d: Forward, views: dict[str, Sight], labels: tf.Tensor
    ) -> tuple[tf.Tensor, State]:
        network = self.gan.discriminator
        verdicts = dict(zip(views, self._verdicts(d, list(views.values()), labels), strict=True))
        by_head = [
            self._loss_of_head(d, head, {name: verdicts[name].heads[n] for name in views}, labels)
            for n, head in enumerate(network.heads)
        ]
        loss, statistics = tf.nest.map_structure(lambda *x: network.over_heads(x), *by_head)
        observed = verdicts["real"].observed
        return loss, statistics | {key: tf.reduce_mean(rows, 0) for key, rows in observed.items()}

    def _loss_of_head(
        self, d: Forward, head: Head, views: dict[str, Outputs], labels: tf.Tensor
    ) -> tuple[tf.Tensor, State]:
        config = self.config
        real, fake = views["real"][LOGITS], views["fake"][LOGITS]

        loss = adversarial = self._loss.discriminator(real, fake)
        for term in head.terms:
            loss = sum(term.discriminator_losses(d, views["real"], views["fake"], labels), loss)
        if config.cr_real:
            loss += config.cr_real * losses.consistency(real, views["other real"][LOGITS])
        if config.cr_fake:
            loss += config.cr_fake * losses.consistency(fake, views["other fake"][LOGITS])
        if config.lecam:
            weight = tf.where(self.noise.step >= config.lecam_start, config.lecam, 0.0)
            loss += weight * losses.lecam(real, fake, self.state[LECAM_ANCHORS])
        # A loss that compares leaves the logits' level free, so their sign says nothing.
        lead = real - fake if self._loss.compares else real
        return loss, {
            "loss/discriminator": adversarial,
            "logits/real": tf.reduce_mean(real),
            "logits/fake": tf.reduce_mean(fake),
            "logits/real_sign": tf.reduce_mean(tf.sign(lead)),
        }

    def _verdicts(self, d: Forward, views: list[Sight], labels: tf.Tensor) -> list[Verdict]:
        network = self.gan.discriminator
        if not (d.form.joint_pass and network.per_image):
            return [network.judge(d, sight, labels) for sight in views]
        count, devices = len(views), d.form.devices
        joined = {key: join([view[key] for view in views], devices) for key in views[0]}
        whole = network.judge(d, joined, join([labels] * count, devices))
        parts = [split(rows, count, devices) for rows in tf.nest.flatten(whole)]
        return [tf.nest.pack_sequence_as(whole, view) for view in zip(*parts, strict=True)]

    def _sight(self, d: Forward, images: tf.Tensor, purpose: Purpose) -> Sight:
        return self.gan.discriminator.look(d, self._seen(images, purpose))

    def _seen(self, images: tf.Tensor, purpose: Purpose) -> tf.Tensor:
        """The images as the adversarial loss sees them."""
        if not self.config.augment:
            return images
        probability = self.state[ADA_PROBABILITY] if self.config.ada_target else 1.0
        return augment(images, self.config.augment, self._draws(images, purpose), probability)

    def _other_view(self, d: Forward, images: tf.Tensor, purpose: Purpose) -> Sight:
        """One of the two views is always clean."""
        if not self.config.augment:
            images = flip_and_shift(images, self._draws(images, purpose))
        return self.gan.discriminator.look(d, images)

    def _draws(self, images: tf.Tensor, purpose: Purpose) -> tf.Tensor:
        return self.noise.uniform(purpose, [images.shape[0], DRAWS])
