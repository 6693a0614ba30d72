"""What the step, the sampler and the tools may ask of any generator and any discriminator."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import tensorflow as tf

from model.backbones.base import Backbone
from model.forward import Forward
from model.heads import LOGITS, Head, Outputs
from model.weights import Layer, Weight

Sight = dict[str, tf.Tensor]  # What a discriminator's trained layers read. Each is [B, ...].
IMAGES = "images"
_EARLY_BLOCKS, _FOLLOWED_DECAY = 2, 0.99
_NEVER_FROZEN = ("/embedding", "/gain", "/shift")


class GeneratorNetwork(Layer):
    """Shapes: z [B, z_size], labels [B, K] -> float32 images [B, H, W, C] in [-1, 1].

    A first layer makes a small seed, and each of `depth` blocks doubles it.
    """

    z_size: int
    depth: int
    is_frozen: bool  # All but what depends on the label.

    def conditions(self, forward: Forward, z: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
        """The first layer's input, then each block's condition: `depth` + 1 of [B, D]."""
        raise NotImplementedError

    def draw(self, forward: Forward, conditions: list[tf.Tensor]) -> tf.Tensor:
        raise NotImplementedError

    def __call__(self, forward: Forward, z: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """Given z [B, 2, z_size] and labels [B, 2, K], it mixes two samples into one.

        The first is for the seed and the early blocks, which lay the picture out.
        """
        if len(z.shape) == 2:
            return self.draw(forward, self.conditions(forward, z, labels))
        early, late = (self.conditions(forward, z[:, n], labels[:, n]) for n in (0, 1))
        count = 1 + min(self.depth // 2, _EARLY_BLOCKS)
        return self.draw(forward, early[:count] + late[count:])

    def in_training(self, forward: Forward, z: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """Images of the size that is being trained."""
        return self(forward, z, labels)

    def first_layer(self, forward: Forward, z: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """Its activations, float32 [B, F]."""
        return self.seed(forward, self.conditions(forward, z, labels)[0])

    def learns(self, name: str) -> bool:
        return not self.is_frozen or name.endswith(_NEVER_FROZEN)

    @property
    def weights(self) -> list[Weight]:
        found = super().weights
        return [w if self.learns(w.name) else dataclasses.replace(w, trained=False) for w in found]


class Verdict(NamedTuple):
    """Every tensor in it has a row for each image."""

    heads: list[Outputs]
    observed: Outputs  # By the keys of `Critic.followed`.


class Critic(Layer):
    """Shapes: images [B, H, W, C] in [-1, 1], labels [B, K] -> float32 logits [B].

    It has one head or several, each with a loss of its own.
    """

    heads: list[Head]
    shares: Sequence[float] = (1.0,)  # Of each head in the loss. They add up to 1.
    largest_activation: int  # Values for one image.
    per_image = True  # No image's verdict depends on the others, as it would with batch norm.
    looks_once = False  # With --reuse_fakes, G's update takes the very sight that D's had.
    backbone: Backbone | None = None  # Its weights come in `Forward.frozen`.
    deepest = ""  # The key of the backbone's deepest features, if its sight has them.

    @property
    def followed(self) -> dict[str, list]:
        """Moving means over reals that the step keeps for it, with their first values.

        They too come in `Forward.frozen`.
        """
        return {}

    def follow(self, state: Outputs, means: Outputs, updates: tf.Tensor) -> Outputs:
        """The next `followed`, from the means that this update observed."""
        # A plain mean at first, so that the first value is forgotten at once.
        share = tf.maximum(1 / updates, 1 - _FOLLOWED_DECAY)
        return {key: state[key] + share * (means[key] - state[key]) for key in self.followed}

    def look(self, forward: Forward, images: tf.Tensor) -> Sight:
        """Whatever comes before the first weight that learns."""
        return {IMAGES: images}

    def features(self, forward: Forward, sight: Sight) -> tuple[list[tf.Tensor], Outputs]:
        """Float32 features [B, ...] for each head, and each image's part in `followed`."""
        raise NotImplementedError

    def judge(self, forward: Forward, sight: Sight, labels: tf.Tensor) -> Verdict:
        features, observed = self.features(forward, sight)
        pairs = zip(self.heads, features, strict=True)
        return Verdict([head(forward, own, labels) for head, own in pairs], observed)

    def over_heads(self, values: Iterable[tf.Tensor]) -> tf.Tensor:
        """The mean of a value for each head, by `shares`."""
        parts = [
            value if share == 1 else share * value
            for share, value in zip(self.shares, values, strict=True)
        ]
        return sum(parts[1:], parts[0])

    def __call__(self, forward: Forward, images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        heads = self.judge(forward, self.look(forward, images), labels).heads
        logits = (head[LOGITS] for head in heads)
        return self.over_heads(x if x.shape.rank == 1 else tf.reduce_mean(x, 1) for x in logits)


class SideBySide(Critic):
    """One discriminator or two. At most one of them may have a backbone."""

    def __init__(self, *parts: Critic, say: float = 0.5):
        """`say` is the second one's share of the loss."""
        super().__init__()
        self.parts = parts
        self.heads = [head for part in parts for head in part.heads]
        self.shares = [
            x * own for p, own in zip(parts, (1 - say, say), strict=False) for x in p.shares
        ]
        self.largest_activation = sum(part.largest_activation for part in parts)
        self.per_image = all(part.per_image for part in parts)
        self.looks_once = any(part.looks_once for part in parts)
        self.backbone = next((part.backbone for part in parts if part.backbone), None)
        self.deepest = max(part.deepest for part in parts)

    @property
    def weights(self) -> list[Weight]:
        return [weight for part in self.parts for weight in part.weights]

    @property
    def followed(self) -> dict[str, list]:
        return {key: first for part in self.parts for key, first in part.followed.items()}

    def look(self, forward: Forward, images: tf.Tensor) -> Sight:
        return {key: x for part in self.parts for key, x in part.look(forward, images).items()}

    def features(self, forward: Forward, sight: Sight) -> tuple[list[tf.Tensor], Outputs]:
        features: list[tf.Tensor] = []
        observed: Outputs = {}
        for part in self.parts:
            own, seen = part.features(forward, sight)
            features += own
            observed |= seen
        return features, observed
