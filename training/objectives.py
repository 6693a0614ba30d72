"""What each network minimises on one pass over part of one replica's batch."""

import dataclasses
from typing import Any

import tensorflow as tf

from configs.config import Config
from model import losses
from model.augment import DRAWS, augment, flip_and_shift
from model.critic import Verdict
from model.forward import Forward
from model.gan import Gan
from model.heads.head import Head
from model.heads.term import LOGITS, Outputs
from model.ops import joint_pass
from model.ops.slices import over_slices, slice_count, with_gradient
from training.layout import State
from training.noise import Noise, Purpose
from training.state import ADA_PROBABILITY, LECAM_ANCHORS


@dataclasses.dataclass(frozen=True)
class Objectives:
    """Reals are float32 [B, H, W, C] in [-1, 1], and labels [B, K].

    Fakes take the labels of the reals, so the label alone never tells the two apart.
    """

    config: Config
    gan: Gan
    state: State
    noise: Noise

    def generate(self, g: Forward, labels: tf.Tensor) -> tf.Tensor:
        z = self.noise.normal(Purpose.LATENTS, [labels.shape[0], self.gan.generator.z_size])
        return self.gan.generator(g, z, labels)

    def generator_loss(
        self, g: Forward, d: Forward, labels: tf.Tensor, reals: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Only a loss that compares needs `reals`."""
        return self.loss_of_fakes(d, self.generate(g, labels), labels, reals)

    def loss_of_fakes(
        self, d: Forward, fakes: tf.Tensor, labels: tf.Tensor, reals: tf.Tensor | None
    ) -> tf.Tensor:
        """`generator_loss`, of images that G has made already."""
        fakes = self._seen(fakes, Purpose.AUGMENT_FAKES)
        rivals = [self._seen(reals, Purpose.AUGMENT_REALS)] if self._loss.compares else []
        slices = self._slices(d, fakes.shape[0], views=1)
        if slices == 1:
            return self._loss_as_seen(d, fakes, labels, *rivals)

        def one_slice(images: tf.Tensor, *rest: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
            with tf.GradientTape() as tape:
                tape.watch(images)
                loss = self._loss_as_seen(d, images, *rest) / slices
            return [tape.gradient(loss, images)], loss

        [of_fakes], loss = over_slices(one_slice, [fakes, labels, *rivals], slices)
        return with_gradient(loss, fakes, of_fakes)

    def discriminator_loss(
        self, d: Forward, reals: tf.Tensor, fakes: tf.Tensor, labels: tf.Tensor
    ) -> tuple[tf.Tensor, State]:
        """The loss with every regulariser but R1 and R2, its statistics, and what D follows."""
        config = self.config
        views = {
            "real": self._seen(reals, Purpose.AUGMENT_REALS),
            "fake": self._seen(fakes, Purpose.AUGMENT_FAKES),
        }
        if config.cr_real:
            views["other real"] = self._other_view(reals, Purpose.AUGMENT_REALS)
        if config.cr_fake:
            views["other fake"] = self._other_view(fakes, Purpose.AUGMENT_FAKES)
        slices = self._slices(d, labels.shape[0], len(views))
        if slices == 1:
            return self._loss_on_views(d, views, labels)
        weights = tf.nest.map_structure(tf.stop_gradient, dict(d.values))

        def one_slice(labels: tf.Tensor, *images: tf.Tensor) -> tuple[list, Any]:
            with tf.GradientTape() as tape:
                tape.watch(weights)
                own = dataclasses.replace(d, values=weights)
                results = self._loss_on_views(own, dict(zip(views, images, strict=True)), labels)
                loss, statistics = tf.nest.map_structure(lambda mean: mean / slices, results)
            gradients = tape.gradient(loss, weights, unconnected_gradients="zero")
            return [], (loss, statistics, gradients)

        _, (loss, statistics, gradients) = over_slices(one_slice, [labels, *views.values()], slices)
        return with_gradient(loss, dict(d.values), gradients), statistics

    def gradient_penalties(
        self, d: Forward, reals: tf.Tensor, fakes: tf.Tensor, labels: tf.Tensor
    ) -> tf.Tensor:
        """R1 and R2, whichever are on."""
        config = self.config
        terms = [self.r1_loss(d, reals, labels)] if config.r1_gamma else []
        if config.r2_gamma:
            terms.append(self._penalty(d, fakes, labels, Purpose.AUGMENT_FAKES, config.r2_gamma))
        return sum(terms[1:], terms[0])

    def r1_loss(self, d: Forward, reals: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return self._penalty(d, reals, labels, Purpose.AUGMENT_REALS, self.config.r1_gamma)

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

    def _loss_as_seen(
        self, d: Forward, fakes: tf.Tensor, labels: tf.Tensor, *rivals: tf.Tensor
    ) -> tf.Tensor:
        network = self.gan.discriminator
        # No joint pass, which would take the reals through the backward pass too.
        verdicts = [network.judge(d, images, labels).heads for images in (fakes, *rivals)]
        totals = []
        for head, fake, *real in zip(network.heads, *verdicts, strict=True):
            own = [x for term in head.terms for x in term.generator_losses(d, fake, labels)]
            totals.append(sum(own, self._loss.generator(*(x[LOGITS] for x in (fake, *real)))))
        return network.over_heads(totals)

    def _loss_on_views(
        self, d: Forward, views: State, labels: tf.Tensor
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

    def _verdicts(self, d: Forward, views: list[tf.Tensor], labels: tf.Tensor) -> list[Verdict]:
        network = self.gan.discriminator
        if not (d.form.joint_pass and network.per_image):
            return [network.judge(d, images, labels) for images in views]
        count, devices = len(views), d.form.devices
        joined = (joint_pass.join(batches, devices) for batches in (views, [labels] * count))
        whole = network.judge(d, *joined)
        parts = [joint_pass.split(rows, count, devices) for rows in tf.nest.flatten(whole)]
        return [tf.nest.pack_sequence_as(whole, view) for view in zip(*parts, strict=True)]

    def _seen(self, images: tf.Tensor, purpose: Purpose) -> tf.Tensor:
        """The images as the adversarial loss sees them."""
        if not self.config.augment:
            return images
        probability = self.state[ADA_PROBABILITY] if self.config.ada_target else 1.0
        return augment(images, self.config.augment, self._draws(images, purpose), probability)

    def _other_view(self, images: tf.Tensor, purpose: Purpose) -> tf.Tensor:
        """One of the two views is always clean."""
        if self.config.augment:
            return images
        return flip_and_shift(images, self._draws(images, purpose))

    def _draws(self, images: tf.Tensor, purpose: Purpose) -> tf.Tensor:
        return self.noise.uniform(purpose, [images.shape[0], DRAWS])
