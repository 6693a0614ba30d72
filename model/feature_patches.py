"""A discriminator that judges each position in the feature maps of a frozen network."""

import math

import tensorflow as tf

from configs.config import Config
from model.backbones.base import Backbone
from model.backbones.table import build_backbone
from model.forward import Forward
from model.heads import Outputs, patch_head
from model.layers import PatchTrunk
from model.network import Critic, Sight
from model.ops.resizing import halved_below
from model.projected import moments_of, standardize

_NARROWEST, _WIDEST, _SMALLEST_SIDE = 64, 256, 4


class FeaturePatchDiscriminator(Critic):
    """Far smaller than Projected GAN's heads, and each image gives many verdicts to learn from."""

    backbone: Backbone
    looks_once = True

    def __init__(self, config: Config, channels: int, label_size: int):
        super().__init__()
        self.backbone = build_backbone(config)
        self.trunks: dict[str, PatchTrunk] = {}
        self.heads, self._channels, self.largest_activation = [], {}, 0
        for index, (*sides, inputs) in enumerate(self.backbone.taps):
            path = f"discriminator/{config.backbone}/patches{index}"
            width = min(max(config.ch * (16 if inputs > 64 else 8), _NARROWEST), _WIDEST)
            pools = min(sides) >= 2 * _SMALLEST_SIDE and not any(side % 2 for side in sides)
            self.trunks[path] = PatchTrunk(path, inputs, [width, width], pools)
            self.heads.append(patch_head(path, width, label_size))
            self._channels[path], self.deepest = inputs, path
            self.largest_activation = max(self.largest_activation, math.prod(sides) * width)
        self.shares = (1 / len(self.heads),) * len(self.heads)

    @property
    def followed(self) -> dict[str, list]:
        """The means of x, x² and 1. The last corrects the others while few reals have been seen."""
        return {f"{path}/seen": [[0.0] * count] * 3 for path, count in self._channels.items()}

    def look(self, forward: Forward, images: tf.Tensor) -> Sight:
        images = halved_below(images, self.backbone.size.height)
        taps = self.backbone(forward.frozen, forward.form, images)
        return dict(zip(self.trunks, taps, strict=True))

    def features(self, forward: Forward, sight: Sight) -> tuple[list[tf.Tensor], Outputs]:
        features, observed = [], {}
        for path, trunk in self.trunks.items():
            total, squares, share = tf.unstack(forward.frozen[f"{path}/seen"])
            moments = tf.stack([total, squares + 1e-6]) / (share + 1e-6)
            features.append(trunk(forward, forward.cast(standardize(sight[path], moments))))
            own = moments_of(sight[path])
            observed[f"{path}/seen"] = tf.concat([own, tf.ones_like(own[:, :1])], 1)
        return features, observed
