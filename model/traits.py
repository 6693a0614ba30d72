"""Ties the first entries of z to the ways in which real pictures of one label differ most.

Each fake is drawn for a real, from that real's traits, and must have them too. So G cannot drop a
kind of picture, and pictures without labels get much of what labels give. Traits are whitened as
the run goes, so a sample needs only a normal z.
"""

import functools

import numpy as np
import tensorflow as tf

from model.forward import Forward
from model.heads import LOGITS, Outputs
from model.network import Critic, SideBySide, Sight, Verdict
from model.ops.resizing import resize
from model.weights import Weight

TRAITS, LOOKS = "traits", "looks"  # In a sight: [B, N] and [B, D].
_MOMENTS, _BY_LABEL, _AXES, _SPREAD = (
    f"discriminator/traits/{name}" for name in ("moments", "by_label", "axes", "spread")
)
_THUMBNAIL, _THUMBNAIL_SAY = (4, 4), 0.4  # Beside 1 for the backbone's features.
_GAIN = 2.0  # Of the traits in D's logits.
_NOISE, _VARIANCE_FLOOR = 0.05, 0.1  # As shares of a mean variance.
_AXES_RATE, _QUICK_UPDATES, _ITERATIONS, _FURTHEST = 2.0, 200, 10, 4.0


class TraitCritic(SideBySide):
    """Any discriminator, with the projection of N traits added to each of its logits.

    A picture's D looks are its thumbnail, and the mean of the backbone's deepest features.
    """

    def __init__(self, inner: Critic, count: int, channels: int, label_size: int):
        super().__init__(inner, say=0)
        self.count, self.looks_once, self._label_size = count, True, label_size
        self._widths = [int(np.prod(_THUMBNAIL)) * channels]
        self._widths += [self.backbone.taps[-1][2]] if self.backbone and self.deepest else []
        self._tables = [
            Weight(f"{head.path}/traits/table", (count, head.width), "table", spectral=True)
            for head in self.heads
        ]

    @property
    def weights(self) -> list[Weight]:
        return [*super().weights, *self._tables]

    @property
    def followed(self) -> dict[str, list]:
        size = sum(self._widths)
        own = {
            _MOMENTS: [[0.0] * size] * 2,  # E[x] and E[x²]
            _BY_LABEL: np.zeros((self._label_size + 1, size)).tolist(),
            _AXES: _first_axes(size, self.count).tolist(),
            _SPREAD: np.eye(self.count).tolist(),  # The covariance along the axes.
        }
        return super().followed | own

    def look(self, forward: Forward, images: tf.Tensor) -> Sight:
        sight = super().look(forward, images)
        looks = [tf.reshape(resize(images, _THUMBNAIL), [-1, self._widths[0]])]
        looks += [tf.reduce_mean(sight[self.deepest], [1, 2])] if self.deepest else []
        return sight | {LOOKS: tf.concat(looks, 1)}

    def judge(self, forward: Forward, sight: Sight, labels: tf.Tensor) -> Verdict:
        """An image that comes without traits is judged by its own."""
        traits = sight.get(TRAITS)
        if traits is None:
            traits = tf.stop_gradient(self.traits(forward, sight[LOOKS], labels, 0.0)[0])
        features, observed = self.features(forward, sight)
        heads = []
        for head, own, table in zip(self.heads, features, self._tables, strict=True):
            outputs = head(forward, own, labels)
            direction = traits * (_GAIN / self.count**0.5) @ forward[table]
            matches = tf.reduce_sum(
                own * (direction[:, None] if own.shape.rank > 2 else direction), -1
            )
            heads.append(outputs | {LOGITS: outputs[LOGITS] + matches})
        return Verdict(heads, observed)

    def traits(
        self, forward: Forward, looks: tf.Tensor, labels: tf.Tensor, noise: tf.Tensor | float
    ) -> tuple[tf.Tensor, Outputs]:
        """Traits [B, N] of zero mean and unit covariance, and the means that `follow` needs.

        Shapes: looks [B, D], labels [B, K], normal noise [B, N].
        """
        state, labels = forward.frozen, tf.pad(labels, [[0, 0], [0, 1]], constant_values=1)
        # Until the moments are known, a batch must leave no mark on the rest.
        limit = tf.sign(tf.reduce_sum(state[_MOMENTS][1]))
        scaled = (looks - state[_MOMENTS][0]) * self._scales(forward)
        rest = tf.maximum(tf.minimum(scaled, limit), -limit) - labels @ state[_BY_LABEL]
        along = rest @ state[_AXES]
        blur = _NOISE * tf.reduce_sum(state[_SPREAD] * tf.eye(self.count)) / self.count + 1e-8
        whitening = _inverse_root(state[_SPREAD] + blur * tf.eye(self.count))
        traits = (along + tf.sqrt(blur) * noise) @ whitening
        amounts = tf.abs(labels) * tf.reduce_sum(tf.abs(labels), 1, keepdims=True)
        batch = looks.shape[0]
        return tf.clip_by_value(traits, -_FURTHEST, _FURTHEST), {
            _MOMENTS: tf.stack([tf.reduce_mean(x, 0) for x in (looks, tf.square(looks))]),
            _BY_LABEL: tf.matmul(labels, rest, transpose_a=True) / batch,
            f"{_BY_LABEL}/amounts": tf.reduce_mean(amounts, 0),
            _AXES: tf.matmul(rest, along, transpose_a=True) / batch,
            f"{_AXES}/variance": tf.reduce_sum(tf.square(rest)) / batch,
        }

    def unlikeness(self, forward: Forward, fakes: Sight, reals: Sight) -> tf.Tensor:
        """The mean squared gap between their looks."""
        gaps = (fakes[LOOKS] - reals[LOOKS]) * self._scales(forward)
        return tf.reduce_mean(tf.reduce_sum(tf.square(gaps), 1))

    def follow(self, state: Outputs, means: Outputs, updates: tf.Tensor) -> Outputs:
        """Oja's rule takes the axes to the principal ones' span, and never turns them within it."""
        axes, pull = state[_AXES], means[_AXES]
        spread = tf.matmul(axes, pull, transpose_a=True)
        amounts = means[f"{_BY_LABEL}/amounts"][:, None] + 1e-12
        targets = {_BY_LABEL: state[_BY_LABEL] + means[_BY_LABEL] / amounts, _SPREAD: spread}
        rate = _AXES_RATE * tf.minimum(_QUICK_UPDATES / updates, 1)
        axes += rate * (pull - axes @ spread) / (means[f"{_AXES}/variance"] + 1e-8)
        for _ in range(2):  # Back to orthonormal.
            axes = 1.5 * axes - 0.5 * axes @ tf.matmul(axes, axes, transpose_a=True)
        return super().follow(state, means | targets, updates) | {_AXES: axes}

    def _scales(self, forward: Forward) -> tf.Tensor:
        """[D]: gives each look of a part the same variance, and the part its say."""
        mean, mean_square = tf.unstack(forward.frozen[_MOMENTS])
        variances = tf.split(tf.nn.relu(mean_square - tf.square(mean)), self._widths)
        says = (_THUMBNAIL_SAY, 1) if self.deepest else (1,)
        scales = [
            tf.math.rsqrt((x + _VARIANCE_FLOOR * tf.reduce_mean(x) + 1e-3) * x.shape[0] / say)
            for x, say in zip(variances, says, strict=True)
        ]
        return tf.concat(scales, 0)


@functools.cache
def _first_axes(size: int, count: int) -> np.ndarray:
    return np.linalg.qr(np.random.RandomState(0).randn(size, size))[0] @ np.eye(size, count)


def _inverse_root(matrix: tf.Tensor) -> tf.Tensor:
    """Of a covariance [N, N], by Newton and Schulz's iteration: products alone."""
    identity, size = tf.eye(matrix.shape[0]), tf.norm(matrix)
    root, inverse = matrix / size, identity
    for _ in range(_ITERATIONS):
        factor = 1.5 * identity - 0.5 * inverse @ root
        root, inverse = root @ factor, factor @ inverse
    return inverse * tf.math.rsqrt(size)
