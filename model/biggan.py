"""The networks of BigGAN, BigGAN-deep and BigGAN-light.

In their blocks, images are [B, H, W, C] and conditions [B, D].
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable

import tensorflow as tf

from configs.architectures import ARCHITECTURES
from configs.config import Config
from model.forward import Forward
from model.heads import Outputs, build_head
from model.layers import Attention, Conv, Linear
from model.network import IMAGES, Critic, GeneratorNetwork, Sight
from model.norm import BatchNorm, ConditionalBatchNorm
from model.ops.convolution import pool_in, upsample_in
from model.ops.resizing import from_patches, to_patches
from model.weights import Layer, Weight

MakeNorm = Callable[[str, int], ConditionalBatchNorm]
_UNSPLIT_Z, _TRAITS_GAIN = 128, 0.5


class BigGanGenerator(GeneratorNetwork):
    def __init__(self, config: Config, channels: int, label_size: int):
        super().__init__()
        geometry, widths = config.geometry, self._widths(config)
        self.deep = ARCHITECTURES[config.architecture].blocks_per_stage > 1
        per_class = config.conditioning == "per_class"
        if per_class:
            self.z_size, seed_inputs, condition_size = _UNSPLIT_Z, _UNSPLIT_Z, label_size
        elif self.deep:
            self.z_size = _UNSPLIT_Z
            seed_inputs = condition_size = _UNSPLIT_Z + config.embedding_size
        else:
            self.z_size, seed_inputs = config.z_chunk * len(widths), config.z_chunk
            condition_size = config.embedding_size + config.z_chunk
        table = Weight("generator/embedding", (label_size, config.embedding_size), "embedding")
        self.embedding = None if per_class else table
        table = Weight("generator/traits/table", (config.traits, config.embedding_size), "table")
        self.traits = table if config.traits and not per_class else None
        self.seed_shape = [*geometry.seed, widths[0]]
        self.seed = Linear("generator/seed", seed_inputs, math.prod(self.seed_shape))

        norm = functools.partial(
            ConditionalBatchNorm,
            condition_size=condition_size,
            per_class=per_class,
            epsilon=config.norm_epsilon,
        )
        self.stages: list[list[Layer]] = []
        self.attention, self.attention_stage = None, None
        for index, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
            path, side = f"generator/block{index}", min(geometry.seed) << index + 1
            early = side <= config.attention_resolution
            if self.deep:
                same = DeepGeneratorBlock(f"{path}a", inputs, inputs, norm, False, early)
                up = DeepGeneratorBlock(f"{path}b", inputs, outputs, norm, True, early)
                self.stages.append([same, up])
            else:
                self.stages.append([GeneratorBlock(path, inputs, outputs, norm, early)])
            if side == config.attention_resolution:
                self.attention = Attention("generator/attention", outputs)
                self.attention_stage = index
        self.norm = BatchNorm("generator/norm", widths[-1], config.norm_epsilon)
        self.depth, self.is_frozen = len(self.stages), config.freeze_g
        self._add_end(config, widths[-1], channels)

    def _widths(self, config: Config) -> list[int]:
        """Of the seed, and after each stage."""
        return [config.ch * width for width in config.geometry.g_widths]

    def _add_end(self, config: Config, inputs: int, channels: int) -> None:
        self._patch = config.geometry.patch
        self.to_image = Conv("generator/to_image", 3, inputs, channels * self._patch**2)

    def draw(self, forward: Forward, conditions: list[tf.Tensor]) -> tf.Tensor:
        x = self.to_image(forward, self._features(forward, conditions))
        return tf.tanh(from_patches(tf.cast(x, tf.float32), self._patch))

    def _features(self, forward: Forward, conditions: list[tf.Tensor]) -> tf.Tensor:
        start, *conditions = conditions
        x = forward.cast(tf.reshape(self.seed(forward, start), [-1, *self.seed_shape]))
        for index, (blocks, condition) in enumerate(zip(self.stages, conditions, strict=True)):
            for block in blocks:
                x = forward.run_block(block, x, condition)
            if self.attention is not None and index == self.attention_stage:
                x = forward.run_block(self.attention, x)
        return tf.nn.relu(self.norm(forward, x))

    def conditions(self, forward: Forward, z: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
        if self.embedding is None:
            return [z, *[labels] * self.depth]
        embedded = labels @ forward[self.embedding]
        if self.traits:  # So that every block knows them.
            embedded += _TRAITS_GAIN * z[:, : self.traits.shape[0]] @ forward[self.traits]
        if self.deep:
            return [tf.concat([z, embedded], 1)] * (self.depth + 1)
        first, *chunks = tf.split(z, self.depth + 1, 1)
        return [first, *(tf.concat([embedded, chunk], 1) for chunk in chunks)]


class BigGanDiscriminator(Critic):
    def __init__(self, config: Config, channels: int, label_size: int):
        super().__init__()
        geometry = config.geometry
        deep = ARCHITECTURES[config.architecture].blocks_per_stage > 1
        self.layers: list[Layer] = []
        self._patch = patch = geometry.patch
        channels *= patch**2
        if deep:
            widths = [config.ch * width for width in reversed(geometry.g_widths)]
            self.layers.append(Conv("discriminator/from_image", 3, channels, widths[0]))
        else:
            widths = [channels, *(config.ch * width for width in geometry.d_widths)]
        side, positions = min(config.resolution) // patch, math.prod(config.resolution) // patch**2
        self.largest_activation = positions * widths[0 if deep else 1]
        for index, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
            path, pools = f"discriminator/block{index}", deep or index < geometry.d_pools
            if deep:
                self.layers.append(DeepDiscriminatorBlock(f"{path}a", inputs, outputs, pools))
                self.layers.append(DeepDiscriminatorBlock(f"{path}b", outputs, outputs, False))
            else:
                self.layers.append(DiscriminatorBlock(path, inputs, outputs, pools, index == 0))
            if pools:
                side //= 2
                if side == geometry.d_attention(config.attention_resolution):
                    self.layers.append(Attention("discriminator/attention", outputs))
        self.heads = [build_head("discriminator", widths[-1], label_size, config)]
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

    def features(self, forward: Forward, sight: Sight) -> tuple[list[tf.Tensor], Outputs]:
        x = forward.cast(to_patches(sight[IMAGES], self._patch))
        for layer in self.layers:
            x = forward.run_block(layer, x)
        return [tf.reduce_sum(tf.cast(tf.nn.relu(x), tf.float32), [1, 2])], {}


class GeneratorBlock(Layer):
    """Doubles the size. `before_attention` says that some later layer is not a batch norm."""

    def __init__(
        self, path: str, inputs: int, outputs: int, norm: MakeNorm, before_attention: bool
    ):
        super().__init__()
        idle = not before_attention
        self.norm1 = norm(f"{path}/norm1", inputs)
        self.conv1 = Conv(f"{path}/conv1", 3, inputs, outputs, "up", idle_bias=True)
        self.norm2 = norm(f"{path}/norm2", outputs)
        self.conv2 = Conv(f"{path}/conv2", 3, outputs, outputs, idle_bias=idle)
        self.shortcut = Conv(f"{path}/shortcut", 1, inputs, outputs, "up", idle_bias=idle)

    def __call__(self, forward: Forward, x: tf.Tensor, condition: tf.Tensor) -> tf.Tensor:
        h = self.conv1(forward, tf.nn.relu(self.norm1(forward, x, condition)))
        h = self.conv2(forward, tf.nn.relu(self.norm2(forward, h, condition)))
        return h + self.shortcut(forward, x)


class DiscriminatorBlock(Layer):
    """Halves the size if it `pools`. The `first` block sees the image, negative half included."""

    def __init__(self, path: str, inputs: int, outputs: int, pools: bool, first: bool):
        super().__init__()
        self.first = first
        resample = "pool" if pools else ""
        self.conv1 = Conv(f"{path}/conv1", 3, inputs, outputs)
        self.conv2 = Conv(f"{path}/conv2", 3, outputs, outputs, resample)
        projects = pools or inputs != outputs
        self.shortcut = Conv(f"{path}/shortcut", 1, inputs, outputs, resample) if projects else None

    def __call__(self, forward: Forward, x: tf.Tensor) -> tf.Tensor:
        h = self.conv1(forward, x if self.first else tf.nn.relu(x))
        h = self.conv2(forward, tf.nn.relu(h))
        return h + (x if self.shortcut is None else self.shortcut(forward, x))


def _bottleneck(inputs: int, outputs: int) -> int:
    return max(inputs, outputs, 4) // 4


class DeepGeneratorBlock(Layer):
    """Doubles the size if `up`. Its shortcut drops channels instead of projecting them."""

    def __init__(
        self, path: str, inputs: int, outputs: int, norm: MakeNorm, up: bool, before_attention: bool
    ):
        super().__init__()
        self.outputs, self.up = outputs, up
        middle = _bottleneck(inputs, outputs)
        self.norms = [
            norm(f"{path}/norm{number}", channels)
            for number, channels in enumerate([inputs, middle, middle, middle], 1)
        ]
        self.convs = [
            Conv(f"{path}/conv1", 1, inputs, middle, idle_bias=True),
            Conv(f"{path}/conv2", 3, middle, middle, "up" if up else "", idle_bias=True),
            Conv(f"{path}/conv3", 3, middle, middle, idle_bias=True),
            Conv(f"{path}/conv4", 1, middle, outputs, idle_bias=not before_attention),
        ]

    def __call__(self, forward: Forward, x: tf.Tensor, condition: tf.Tensor) -> tf.Tensor:
        h = x
        for norm, conv in zip(self.norms, self.convs, strict=True):
            h = conv(forward, tf.nn.relu(norm(forward, h, condition)))
        if x.shape[3] != self.outputs:
            x = x[..., : self.outputs]
        return h + (upsample_in(forward.form, x) if self.up else x)


class DeepDiscriminatorBlock(Layer):
    """Halves the size if it `pools`. Its shortcut appends the channels that it lacks."""

    def __init__(self, path: str, inputs: int, outputs: int, pools: bool):
        super().__init__()
        self.pools = pools
        middle = _bottleneck(inputs, outputs)
        self.convs = [
            Conv(f"{path}/conv1", 1, inputs, middle),
            Conv(f"{path}/conv2", 3, middle, middle),
            Conv(f"{path}/conv3", 3, middle, middle),
        ]
        self.last = Conv(f"{path}/conv4", 1, middle, outputs)
        grows = outputs > inputs
        self.shortcut = Conv(f"{path}/shortcut", 1, inputs, outputs - inputs) if grows else None

    def __call__(self, forward: Forward, x: tf.Tensor) -> tf.Tensor:
        h = tf.nn.relu(x)
        for conv in self.convs:
            h = tf.nn.relu(conv(forward, h))
        if self.pools:
            h, x = pool_in(forward.form, h), pool_in(forward.form, x)
        if self.shortcut is not None:
            x = tf.concat([x, self.shortcut(forward, x)], 3)
        return self.last(forward, h) + x
