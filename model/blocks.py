"""BigGAN's residual blocks. Images are [B, H, W, C], and conditions [B, D]."""

from collections.abc import Callable

import tensorflow as tf

from model.forward import Forward
from model.layers import Conv
from model.norm import ConditionalBatchNorm
from model.weights import Layer

MakeNorm = Callable[[str, int], ConditionalBatchNorm]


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
