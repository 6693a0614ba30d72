"""The ends of a discriminator: from features and a label to a logit."""

from collections.abc import Callable

import tensorflow as tf

from configs.config import Config
from model.forward import Forward
from model.layers import Linear
from model.ops.batches import all_rows
from model.weights import Layer, Weight

Outputs = dict[str, tf.Tensor]  # Each is float32 [B, ...].
LOGITS, _ALONG, _EMBEDDINGS = "logits", "along the directions", "embeddings"
_WIDTH, _MARGIN, _TEMPERATURE = 512, 0.98, 0.5  # Of D2D-CE.


class Term(Layer):
    """Reads features [B, C] and labels [B, K], and may add to either network's loss."""

    per_image = True  # What it adds is a mean over images, each judged alone.

    def __call__(self, forward: Forward, features: tf.Tensor, labels: tf.Tensor) -> Outputs:
        raise NotImplementedError

    def discriminator_losses(
        self, forward: Forward, real: Outputs, fake: Outputs, labels: tf.Tensor
    ) -> list[tf.Tensor]:
        return []

    def generator_losses(
        self, forward: Forward, fake: Outputs, labels: tf.Tensor
    ) -> list[tf.Tensor]:
        return []


class LinearLayer(Term):
    """BigGAN's: a linear logit, and the label's projection unless `label_size` is 0."""

    def __init__(self, path: str, width: int, label_size: int):
        super().__init__()
        self.logit = Linear(f"{path}/logit", width, 1)
        table = Weight(f"{path}/projection", (label_size, width), "embedding", spectral=True)
        self.projection = table if label_size else None

    def __call__(self, forward: Forward, features: tf.Tensor, labels: tf.Tensor) -> Outputs:
        if self.projection is None:
            return {LOGITS: tf.squeeze(self.logit(forward, features), 1)}
        matches = tf.reduce_sum(labels @ forward[self.projection] * features, 1)
        return {LOGITS: tf.squeeze(self.logit(forward, features), 1) + matches}


class PatchLayer(LinearLayer):
    """A logit for each position. Shapes: features [B, N, C], labels [B, K] -> [B, N]."""

    def __call__(self, forward: Forward, features: tf.Tensor, labels: tf.Tensor) -> Outputs:
        direction = tf.transpose(forward[self.logit.kernel])
        if self.projection is not None:
            direction += labels @ forward[self.projection]
        return {LOGITS: tf.reduce_sum(features * direction[:, None], 2) + forward[self.logit.bias]}


class SanLayer(Term):
    """SAN (Takida et al., 2024): the logit is s ω·h + b, with ‖ω‖ = 1.

    Each label adds a direction of its own. The adversarial loss trains all but the directions,
    which learn to part the means of reals and fakes.
    """

    def __init__(self, path: str, width: int, label_size: int):
        super().__init__()
        self.direction = Weight(f"{path}/san/direction", (width, 1))
        self.bias = Weight(f"{path}/san/bias", (1,), "bias")
        # Of the direction and of the labels' directions, less 1.
        self.scales = Weight(f"{path}/san/scales", (2,), "bias")
        table = Weight(f"{path}/san_labels", (label_size, width), "embedding")
        self.label_directions = table if label_size else None

    def __call__(self, forward: Forward, features: tf.Tensor, labels: tf.Tensor) -> Outputs:
        directions = [tf.math.l2_normalize(tf.transpose(forward[self.direction]), 1)]
        if self.label_directions:
            directions.append(labels @ tf.math.l2_normalize(forward[self.label_directions], 1))
        logits, along = forward[self.bias], 0.0
        for scale, direction in zip(tf.unstack(1 + forward[self.scales]), directions, strict=False):
            scaled = scale * features
            logits += tf.reduce_sum(scaled * tf.stop_gradient(direction), 1)
            along += tf.reduce_sum(tf.stop_gradient(scaled) * direction, 1)
        return {LOGITS: logits, _ALONG: along}

    def discriminator_losses(
        self, forward: Forward, real: Outputs, fake: Outputs, labels: tf.Tensor
    ) -> list[tf.Tensor]:
        return [tf.reduce_mean(fake[_ALONG] - real[_ALONG])]


class D2dCe(Term):
    """Draws an image's embedding to its class's, and away from the images of other classes.

    From ReACGAN (Kang et al., 2021). D learns that on reals, and G on fakes. Labels are one-hot.
    """

    per_image = False

    def __init__(self, path: str, width: int, label_size: int, config: Config):
        super().__init__()
        self.embed = Linear(f"{path}/d2dce", width, _WIDTH)
        self.proxies = Weight(f"{path}/d2dce_labels", (label_size, _WIDTH), "embedding")
        self._weight = config.d2dce_weight

    def __call__(self, forward: Forward, features: tf.Tensor, labels: tf.Tensor) -> Outputs:
        return {_EMBEDDINGS: tf.math.l2_normalize(self.embed(forward, features), 1)}

    def discriminator_losses(
        self, forward: Forward, real: Outputs, fake: Outputs, labels: tf.Tensor
    ) -> list[tf.Tensor]:
        return [self._loss(forward, real[_EMBEDDINGS], labels)]

    def generator_losses(
        self, forward: Forward, fake: Outputs, labels: tf.Tensor
    ) -> list[tf.Tensor]:
        return [self._loss(forward, fake[_EMBEDDINGS], labels)]

    def _loss(self, forward: Forward, embeddings: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        proxies = labels @ tf.math.l2_normalize(forward[self.proxies], 1)
        positive = -tf.nn.relu(_MARGIN - tf.reduce_sum(embeddings * proxies, 1)) / _TEMPERATURE
        others, their_labels = all_rows(
            [embeddings, labels], forward.replicas, forward.form.devices
        )
        likeness = tf.matmul(embeddings, others, transpose_b=True)  # [B, the whole pass]
        negatives = tf.exp(tf.nn.relu(likeness - (1 - _MARGIN)) / _TEMPERATURE)
        differs = 1 - tf.matmul(labels, their_labels, transpose_b=True)
        total = tf.exp(positive) + tf.reduce_sum(differs * negatives, 1)
        return self._weight * tf.reduce_mean(tf.math.log(total) - positive)


# (path, the features' width, the labels' width)
LAST_LAYERS: dict[str, Callable[[str, int, int], Term]] = {"linear": LinearLayer, "san": SanLayer}
# Projection is part of the last layer. Any other way takes the label from it.
CONDITIONINGS: dict[str, Callable[[str, int, int, Config], Term] | None] = {
    "projection": None,
    "d2dce": D2dCe,
}


class Head(Layer):
    """Shapes: features [B, ...], labels [B, K] -> the outputs of all its terms."""

    def __init__(self, path: str, width: int, *terms: Term):
        super().__init__()
        self.path, self.width, self.terms = path, width, terms

    def __call__(self, forward: Forward, features: tf.Tensor, labels: tf.Tensor) -> Outputs:
        return {k: x for term in self.terms for k, x in term(forward, features, labels).items()}


def build_head(path: str, width: int, label_size: int, config: Config) -> Head:
    """A last layer and a way of conditioning, as the flags choose them."""
    last_layer = LAST_LAYERS[config.last_layer]
    if conditioning := CONDITIONINGS[config.d_conditioning]:
        terms = last_layer(path, width, 0), conditioning(path, width, label_size, config)
        return Head(path, width, *terms)
    return Head(path, width, last_layer(path, width, label_size))


def patch_head(path: str, width: int, label_size: int) -> Head:
    return Head(path, width, PatchLayer(path, width, label_size))
