"""The pair of networks that a Config and a data set call for."""

import dataclasses
from collections.abc import Callable

import tensorflow as tf

from configs.config import Config
from configs.data_description import DataDescription
from model.biggan import BigGanDiscriminator, BigGanGenerator
from model.feature_patches import FeaturePatchDiscriminator
from model.network import Critic, GeneratorNetwork, SideBySide
from model.projected import ProjectedDiscriminator
from model.pyramid import PyramidGenerator, pyramid_discriminator
from model.traits import TraitCritic

# Each network is made from (config, the images' channels, the labels' width).
MakeCritic = Callable[[Config, int, int], Critic]
# --architecture: the generator, and the discriminator of pixels that goes with it.
NETWORKS: dict[str, tuple[Callable[[Config, int, int], GeneratorNetwork], MakeCritic]] = {
    "biggan": (BigGanGenerator, BigGanDiscriminator),
    "biggan_deep": (BigGanGenerator, BigGanDiscriminator),
    "biggan_light": (BigGanGenerator, BigGanDiscriminator),
    "pyramid": (PyramidGenerator, pyramid_discriminator),
}


def _of_pixels(config: Config, channels: int, label_size: int) -> Critic:
    return NETWORKS[config.architecture][1](config, channels, label_size)


DISCRIMINATORS: dict[str, MakeCritic] = {
    "biggan": _of_pixels,
    "projected": ProjectedDiscriminator,
    "both": lambda *given: SideBySide(_of_pixels(*given), ProjectedDiscriminator(*given)),
    "features": lambda *given: SideBySide(
        _of_pixels(*given), FeaturePatchDiscriminator(*given), say=0.8
    ),
}


@dataclasses.dataclass(frozen=True)
class Gan:
    generator: GeneratorNetwork
    discriminator: Critic
    image_shape: tuple[int, int, int]
    label_size: int


def build_gan(config: Config, data: DataDescription) -> Gan:
    label_size = data.label_size(config.labels)
    critic = DISCRIMINATORS[config.discriminator](config, data.channels, label_size)
    return Gan(
        NETWORKS[config.architecture][0](config, data.channels, label_size),
        TraitCritic(critic, config.traits, data.channels, label_size) if config.traits else critic,
        (*config.resolution, data.channels),
        label_size,
    )


def from_pixels(pixels: tf.Tensor) -> tf.Tensor:
    """uint8 -> float32 in [-1, 1]."""
    return tf.cast(pixels, tf.float32) / 127.5 - 1


def to_pixels(images: tf.Tensor) -> tf.Tensor:
    """float32 in [-1, 1] -> uint8, rounded half to even."""
    return tf.cast(tf.clip_by_value(tf.round(127.5 * images + 127.5), 0, 255), tf.uint8)
