"""The generator, of each architecture."""

import dataclasses
import functools
import itertools

import tensorflow as tf

from configs.architectures import ARCHITECTURES
from configs.config import Config
from model.forward import Forward
from model.layers import Attention, Conv, Linear
from model.norm import BatchNorm, ConditionalBatchNorm
from model.ops.patches import from_patches
from model.stages import STAGES
from model.weights import Layer, Weight

_UNSPLIT_Z = 128
_NEVER_FROZEN = ("/embedding", "/gain", "/shift")


class Generator(Layer):
    """Shapes: z [B, z_size], labels [B, K] -> float32 images [B, H, W, C] in [-1, 1]."""

    def __init__(self, config: Config, channels: int, label_size: int):
        super().__init__()
        geometry = config.geometry
        widths = [config.ch * width for width in geometry.g_widths]
        self.deep = not ARCHITECTURES[config.architecture].splits_z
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
        self.seed_shape = [*geometry.seed, widths[0]]
        self.seed = Linear("generator/seed", seed_inputs, self.seed_size)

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
            stage = STAGES[config.architecture].generator(path, inputs, outputs, norm, early)
            self.stages.append(stage)
            if side == config.attention_resolution:
                self.attention = Attention("generator/attention", outputs)
                self.attention_stage = index
        self.norm = BatchNorm("generator/norm", widths[-1], config.norm_epsilon)
        self.to_image = Conv("generator/to_image", 3, widths[-1], channels * geometry.patch**2)
        self._patch = geometry.patch
        self._is_frozen = config.freeze_g

    @property
    def weights(self) -> list[Weight]:
        return [
            dataclasses.replace(weight, trained=False)
            if self._is_frozen and not weight.name.endswith(_NEVER_FROZEN)
            else weight
            for weight in super().weights
        ]

    @property
    def seed_size(self) -> int:
        height, width, channels = self.seed_shape
        return height * width * channels

    def __call__(self, forward: Forward, z: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        start, *conditions = self._conditions(forward, z, labels)
        x = forward.cast(tf.reshape(self.seed(forward, start), [-1, *self.seed_shape]))
        for index, (blocks, condition) in enumerate(zip(self.stages, conditions, strict=True)):
            for block in blocks:
                x = forward.run_block(block, x, condition)
            if self.attention is not None and index == self.attention_stage:
                x = forward.run_block(self.attention, x)
        x = self.to_image(forward, tf.nn.relu(self.norm(forward, x)))
        return tf.tanh(from_patches(tf.cast(x, tf.float32), self._patch))

    def _conditions(self, forward: Forward, z: tf.Tensor, labels: tf.Tensor) -> list[tf.Tensor]:
        """The seed's input, then each stage's condition."""
        count = len(self.stages)
        if self.embedding is None:
            return [z, *[labels] * count]
        embedded = labels @ forward[self.embedding]
        if self.deep:
            return [tf.concat([z, embedded], 1)] * (count + 1)
        first, *chunks = tf.split(z, count + 1, 1)
        return [first, *(tf.concat([embedded, chunk], 1) for chunk in chunks)]
