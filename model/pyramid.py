"""Networks that work at every octave of an image, so that a run can start small and grow."""

import dataclasses
import itertools
import math

import numpy as np
import tensorflow as tf

from configs.config import Config
from configs.geometry import COARSE_BLOCKS, coarse_size
from model.biggan import BigGanDiscriminator, BigGanGenerator
from model.forward import Forward
from model.heads import Outputs, patch_head
from model.layers import Conv, PatchTrunk
from model.network import IMAGES, Critic, SideBySide, Sight
from model.ops.convolution import convolve
from model.ops.resizing import enlarge, enlarge_sharply, halved_below, to_patches
from model.weights import Layer, Weight

_WIDEST, _PATCH, _TILE = 512, 4, 67
_DETAIL_GAIN = 4.0  # Fine detail is faint, and spectral norm keeps D from amplifying it.
_DETAIL_SAY = 0.1  # With more, a young G covers its pictures in texture.
_KNEE = 1.5
_WIDENED_LEVELS = 3  # By --shapes_ch. At the next, of 32 px, width costs more than it gains.
_PAINT_GAIN = 32.0  # Over the width, so that a step of Adam moves the image alike at any.


class PyramidGenerator(BigGanGenerator):
    """BigGAN's blocks draw shapes, at half the coarse size. Then each octave adds detail.

    It adds to an enlargement of the image so far, and at first adds nothing. So nothing
    leaves a grid, and octaves that are new or not yet trained only enlarge the picture.
    """

    def _widths(self, config: Config) -> list[int]:
        return _all_widths(config)[:-1][:COARSE_BLOCKS]

    def _add_end(self, config: Config, inputs: int, channels: int) -> None:
        self._enlarge = enlarge_sharply if config.enlargement == "sharp" else enlarge
        self.paint = _Paint("generator/paint", inputs, channels)
        pairs = list(enumerate(itertools.pairwise(_all_widths(config))))[self.depth :]
        self.octaves = [_Octave(f"generator/block{n}", *pair, channels) for n, pair in pairs]
        doublings = (config.trained_size.height // config.geometry.seed.height).bit_length() - 1
        self._trained = doublings - self.depth
        self._waiting = {w.name for one in self.octaves[self._trained :] for w in one.weights}

    def learns(self, name: str) -> bool:
        return super().learns(name) and name not in self._waiting

    def in_training(self, forward: Forward, z: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return self._unclipped(forward, self.conditions(forward, z, labels), self._trained)

    def draw(self, forward: Forward, conditions: list[tf.Tensor]) -> tf.Tensor:
        return tf.clip_by_value(self._unclipped(forward, conditions, len(self.octaves)), -1, 1)

    def _unclipped(self, forward: Forward, conditions: list[tf.Tensor], octaves: int) -> tf.Tensor:
        x = self._features(forward, conditions)
        image = self.paint(forward, x)
        for octave in self.octaves[:octaves]:
            x = forward.run_block(octave, x, conditions[0])
            image = self._enlarge(image) + octave.paint(forward, x)
        return _open_tanh(image)


def _open_tanh(x: tf.Tensor) -> tf.Tensor:
    """Goes on along its tangents, so that white can be reached, and passed, and left again.

    Under tanh itself, pictures on white draw G so far out that no gradient brings it back.
    """
    inner = tf.clip_by_value(x, -_KNEE, _KNEE)
    return tf.tanh(inner) + (x - inner) / math.cosh(_KNEE) ** 2


def _all_widths(config: Config) -> list[int]:
    return [
        min(width * (config.shapes_ch * (level < _WIDENED_LEVELS) or config.ch), _WIDEST)
        for level, width in enumerate(config.geometry.g_widths)
    ]


class _Octave(Layer):
    """Doubles the size. It has no batch norm and no biases, which are costly on so many pixels."""

    def __init__(self, path: str, inputs: int, outputs: int, channels: int):
        super().__init__()
        self.conv1 = Conv(f"{path}/conv1", 3, inputs, inputs, bias=False)
        self.conv2 = Conv(f"{path}/conv2", 3, inputs, outputs, "smooth", bias=False)
        self.grain = Weight(f"{path}/grain", (inputs,), "bias")
        self.paint = _Paint(f"{path}/paint", outputs, channels)

    def __call__(self, forward: Forward, x: tf.Tensor, z: tf.Tensor) -> tf.Tensor:
        grain = forward.cast(_noise(z, *x.shape[1:3])) * forward.cast(forward[self.grain])
        return tf.nn.relu(self.conv2(forward, tf.nn.relu(self.conv1(forward, x) + grain)))


def _noise(z: tf.Tensor, height: int, width: int) -> tf.Tensor:
    """[B, Z] -> white noise [B, height, width, 1] that moves smoothly with z.

    Without a source of irregular texture, G weaves one from its grid. Stored weights rely on
    these very numbers.
    """
    maps = np.random.RandomState(height).standard_normal((z.shape[1], _TILE**2))
    tile = tf.reshape(z @ tf.constant(maps / z.shape[1] ** 0.5, tf.float32), [-1, _TILE, _TILE, 1])
    return tf.tile(tile, [1, -(-height // _TILE), -(-width // _TILE), 1])[:, :height, :width]


class _Paint(Layer):
    """Shapes: [B, H, W, width] -> float32 [B, H, W, channels]."""

    def __init__(self, path: str, width: int, channels: int):
        super().__init__()
        self.colours = Weight(f"{path}/colours", (1, 1, width, channels), "bias")

    def __call__(self, forward: Forward, x: tf.Tensor) -> tf.Tensor:
        colours = forward[self.colours] * (_PAINT_GAIN / x.shape[3])
        return tf.cast(convolve(x, colours, "", forward.form), tf.float32)


def pyramid_discriminator(config: Config, channels: int, label_size: int) -> Critic:
    """Its weights at a small size are all among those at a larger one."""
    coarse = _CoarseDiscriminator(config, channels, label_size)
    if config.trained_size == coarse_size(config.resolution):
        return coarse
    return SideBySide(coarse, _DetailDiscriminator(config, channels), say=_DETAIL_SAY)


class _CoarseDiscriminator(BigGanDiscriminator):
    """BigGAN-light's, on the image halved until its short side is under 128."""

    looks_once = True

    def __init__(self, config: Config, channels: int, label_size: int):
        self._size = coarse_size(config.resolution)
        light = dataclasses.replace(config, architecture="biggan_light", resolution=self._size)
        super().__init__(light, channels, label_size)

    def look(self, forward: Forward, images: tf.Tensor) -> Sight:
        return {"coarse": halved_below(images, self._size.height)}

    def features(self, forward: Forward, sight: Sight) -> tuple[list[tf.Tensor], Outputs]:
        return super().features(forward, {IMAGES: sight["coarse"]})


class _DetailDiscriminator(Critic):
    """Judges patches, at each size above the coarse one."""

    def __init__(self, config: Config, channels: int):
        super().__init__()
        widths = [min(config.ch * width, _WIDEST) for width in (4, 4, 8)]
        ratio = config.trained_size.height // coarse_size(config.resolution).height
        paths = [f"discriminator/detail{n}" for n in reversed(range(ratio.bit_length() - 1))]
        self.trunks = {path: PatchTrunk(path, _PATCH**2 * channels, widths, True) for path in paths}
        self.heads = [patch_head(path, widths[-1], 0) for path in paths]
        self.shares = (1 / len(paths),) * len(paths)
        self.largest_activation = math.prod(config.trained_size) // _PATCH**2 * widths[0]
        self._height = config.trained_size.height

    def look(self, forward: Forward, images: tf.Tensor) -> Sight:
        sight = {}
        for octave, path in enumerate(self.trunks):
            images = halved_below(images, self._height >> octave)
            sight[path] = _with_stronger_detail(to_patches(images, _PATCH))
        return sight

    def features(self, forward: Forward, sight: Sight) -> tuple[list[tf.Tensor], Outputs]:
        trunks = self.trunks.items()
        return [forward.run_block(trunk, forward.cast(sight[path])) for path, trunk in trunks], {}


def _with_stronger_detail(patches: tf.Tensor) -> tf.Tensor:
    """Scales each pixel's distance from its patch's mean colour. [B, H, W, pixels x C]."""
    pixels, depth = _PATCH**2, patches.shape[3]
    to_means = tf.tile(tf.eye(depth // pixels), [pixels, pixels]) / pixels
    matrix = _DETAIL_GAIN * tf.eye(depth) + (1 - _DETAIL_GAIN) * to_means
    return tf.reshape(tf.reshape(patches, [-1, depth]) @ matrix, [-1, *patches.shape[1:]])
