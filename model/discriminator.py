"""The discriminator of each architecture."""

import dataclasses
import itertools
import math

import tensorflow as tf

from configs.architectures import ARCHITECTURES
from configs.config import Config
from model.critic import Critic
from model.forward import Forward
from model.heads.head import Head
from model.heads.term import Outputs
from model.layers import Attention, Conv
from model.ops.patches import to_patches
from model.stages import STAGES
from model.weights import Layer, Weight


class Discriminator(Critic):
    """Shapes: images [B, H, W, C] in [-1, 1], labels [B, K] -> float32 logits [B]."""

    def __init__(self, config: Config, channels: int, label_size: int):
        super().__init__()
        geometry = config.geometry
        mirrors = ARCHITECTURES[config.architecture].mirrors_g
        self.layers: list[Layer] = []
        self._patch = patch = geometry.patch
        channels *= patch**2
        if mirrors:
            widths = [config.ch * width for width in reversed(geometry.g_widths)]
            self.layers.append(Conv("discriminator/from_image", 3, channels, widths[0]))
        else:
            widths = [channels, *(config.ch * width for width in geometry.d_widths)]
        side, positions = min(config.resolution) // patch, math.prod(config.resolution) // patch**2
        self.largest_activation = positions * widths[0 if mirrors else 1]
        for index, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
            path, pools = f"discriminator/block{index}", mirrors or index < geometry.d_pools
            stage = STAGES[config.architecture].discriminator
            self.layers += stage(path, inputs, outputs, pools, index == 0)
            if pools:
                side //= 2
                if side == geometry.d_attention(config.attention_resolution):
                    self.layers.append(Attention("discriminator/attention", outputs))
        self.heads = [Head("discriminator", widths[-1], label_size, config)]
        self._frozen = self._names_before_block(config.freeze_d)

    def _names_before_block(self, count: int) -> frozenset[str]:
        """The weights of the first `count` blocks, and of the layers among them."""
        names: list[str] = []
        for layer in self.layers:
            if count == 0:
                break
            names += [weight.name for weight in layer.weights]
            count -= not isinstance(layer, Conv | Attention)
        return frozenset(names)

    @property
    def weights(self) -> list[Weight]:
        return [
            dataclasses.replace(weight, trained=False) if weight.name in self._frozen else weight
            for weight in super().weights
        ]

    def pooled(self, forward: Forward, images: tf.Tensor) -> tuple[list[tf.Tensor], Outputs]:
        x = forward.cast(to_patches(images, self._patch))
        for layer in self.layers:
            x = forward.run_block(layer, x)
        return [tf.reduce_sum(tf.cast(tf.nn.relu(x), tf.float32), [1, 2])], {}
