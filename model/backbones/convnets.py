"""Convolutional networks for inference, from weights named as timm names them."""

import dataclasses
import math
from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from configs.backbones import BackboneSpec
from configs.size import Size
from model.backbones.base import Backbone, product_type
from model.ops.convolution import convolve
from model.ops.cpu_convolution import halving_depthwise
from model.ops.form import Form

_EPSILON, _SMALLEST_TAP, _EXPANSION = 1e-5, 4, 4
_NORM_PARTS = ("weight", "bias", "running_mean", "running_var")
_LITE_EXPANSION = 6
# Each stage's kernel size, stride and channels, and whether it is tapped.
_LITE_STAGES = (
    (3, 1, 16, False),
    (3, 2, 24, True),
    (5, 2, 40, True),
    (3, 2, 80, False),
    (5, 1, 112, True),
    (5, 2, 192, False),
    (3, 1, 320, True),
)


@dataclasses.dataclass(frozen=True)
class _Conv:
    """A convolution with its batch norm folded in."""

    name: str
    norm: str
    size: int
    inputs: int
    outputs: int
    stride: int = 1
    depthwise: bool = False  # Then `inputs` is 1.

    def __call__(self, values: Mapping[str, tf.Tensor], form: Form, x: tf.Tensor) -> tf.Tensor:
        kernel, bias = (values[f"backbone/{self.name}/{part}"] for part in ("kernel", "bias"))
        if self.depthwise:
            taps = tf.cast(tf.reshape(kernel, [self.size, self.size, -1, 1]), x.dtype)
            if self.stride == 1:
                y = tf.nn.depthwise_conv2d(x, taps, [1] * 4, "SAME")
            elif form.cpu_convolutions:
                y = halving_depthwise(x, taps)
            else:
                y = tf.nn.depthwise_conv2d(_pad_to_halve(x, self.size), taps, [1, 2, 2, 1], "VALID")
        elif self.stride == 1:
            y = convolve(x, kernel, "", form)
        elif self.size == 1:
            y = convolve(x[:, ::2, ::2], kernel, "", form)
        else:
            y = tf.nn.conv2d(_pad_to_halve(x, self.size), tf.cast(kernel, x.dtype), 2, "VALID")
        return tf.nn.bias_add(y, tf.cast(bias, y.dtype))


_Block = tuple[list[_Conv], _Conv | None]  # The residual path, and the shortcut.


class _ConvNet(Backbone):
    unit, takes_any_size = 16, True
    _convs: list[_Conv]

    def _declare(self) -> None:
        self.shapes, self.stored_shapes = {}, {}
        for conv in self._convs:
            square = conv.size, conv.size
            self.shapes[f"backbone/{conv.name}/kernel"] = (*square, conv.inputs, conv.outputs)
            self.shapes[f"backbone/{conv.name}/bias"] = (conv.outputs,)
            self.stored_shapes[f"{conv.name}.weight"] = (conv.outputs, conv.inputs, *square)
            self.stored_shapes |= {f"{conv.norm}.{part}": (conv.outputs,) for part in _NORM_PARTS}

    def prepare(self, stored: Callable[[str], np.ndarray]) -> dict[str, np.ndarray]:
        values = {}
        for conv in self._convs:
            gain, shift, mean, variance = (stored(f"{conv.norm}.{part}") for part in _NORM_PARTS)
            scale = gain / np.sqrt(variance + np.float32(_EPSILON))
            kernel = stored(f"{conv.name}.weight").transpose(2, 3, 1, 0)
            values[f"backbone/{conv.name}/kernel"] = np.ascontiguousarray(kernel * scale)
            values[f"backbone/{conv.name}/bias"] = shift - mean * scale
        return values


class ResNet(_ConvNet):
    """Tapped after each stage that leaves at least 4 pixels a side. Later ones are not loaded."""

    def __init__(self, spec: BackboneSpec, images: Size, side: int = 0):
        super().__init__(spec, images, side)
        self._stem = _Conv("conv1", "bn1", 7, 3, spec.width, 2)
        self._stages: list[list[_Block]] = []
        self.taps, self._convs, channels = [], [self._stem], spec.width
        for index, count in enumerate(spec.blocks):
            height, width = (math.ceil(n / (4 << index)) for n in self.size)
            if min(height, width) < _SMALLEST_TAP:
                break
            self._stages.append([])
            for number in range(count):
                stride = 2 if index and not number else 1
                name = f"layer{index + 1}.{number}"
                path, shortcut = self._block(name, channels, spec.width << index, stride)
                self._stages[-1].append((path, shortcut))
                self._convs += filter(None, [*path, shortcut])
                channels = path[-1].outputs
            self.taps.append((height, width, channels))
        self.largest_activation = math.prod(self.size) // 4 * spec.width
        self._declare()

    def _block(self, name: str, inputs: int, width: int, stride: int) -> _Block:
        if self.spec.bottleneck:
            outputs = _EXPANSION * width
            layers = [(1, inputs, width, 1), (3, width, width, stride), (1, width, outputs, 1)]
        else:
            outputs, layers = width, [(3, inputs, width, stride), (3, width, width, 1)]
        path = [
            _Conv(f"{name}.conv{number}", f"{name}.bn{number}", *layer)
            for number, layer in enumerate(layers, 1)
        ]
        shortcut = _Conv(f"{name}.downsample.0", f"{name}.downsample.1", 1, inputs, outputs, stride)
        return path, shortcut if stride > 1 or inputs != outputs else None

    def features(
        self, values: Mapping[str, tf.Tensor], form: Form, x: tf.Tensor
    ) -> list[tf.Tensor]:
        x = _max_pool(form, tf.nn.relu(self._stem(values, form, tf.cast(x, product_type(form)))))
        taps = []
        for blocks in self._stages:
            for (*inner, last), shortcut in blocks:
                h = x
                for conv in inner:
                    h = tf.nn.relu(conv(values, form, h))
                x = tf.nn.relu(
                    last(values, form, h) + (shortcut(values, form, x) if shortcut else x)
                )
            taps.append(x)
        return taps


class EfficientNetLite(_ConvNet):
    """Tapped before each halving from a quarter of the size on, while 4 pixels a side are left."""

    def __init__(self, spec: BackboneSpec, images: Size, side: int = 0):
        super().__init__(spec, images, side)
        self._stem = _Conv("conv_stem", "bn1", 3, 3, spec.width, 2)
        self._blocks: list[list[_Conv]] = []
        self.taps, self._convs, channels = [], [self._stem], spec.width
        self._tapped: list[int] = []
        height, width = (n // 2 for n in self.size)
        for index, (count, stage) in enumerate(zip(spec.blocks, _LITE_STAGES, strict=False)):
            size, stride, outputs, is_tapped = stage
            height, width = math.ceil(height / stride), math.ceil(width / stride)
            if min(height, width) < _SMALLEST_TAP:
                break
            for number in range(count):
                name, step = f"blocks.{index}.{number}", 1 if number else stride
                wide = channels * (_LITE_EXPANSION if index else 1)
                layers: list[tuple] = [("conv_pw", 1, channels, wide)] if index else []
                layers.append(("conv_dw", size, 1, wide, step, True))
                layers.append(("conv_pwl" if index else "conv_pw", 1, wide, outputs))
                self._blocks.append(
                    [
                        _Conv(f"{name}.{kind}", f"{name}.bn{n}", *layer)
                        for n, (kind, *layer) in enumerate(layers, 1)
                    ]
                )
                self._convs += self._blocks[-1]
                channels = outputs
            if is_tapped:
                self._tapped.append(len(self._blocks) - 1)
                self.taps.append((height, width, channels))
        self.largest_activation = math.prod(self.size) // 4 * _LITE_EXPANSION * _LITE_STAGES[0][2]
        self._declare()

    def features(
        self, values: Mapping[str, tf.Tensor], form: Form, x: tf.Tensor
    ) -> list[tf.Tensor]:
        x, outputs = tf.nn.relu6(self._stem(values, form, tf.cast(x, product_type(form)))), []
        for *inner, last in self._blocks:
            h = x
            for conv in inner:
                h = tf.nn.relu6(conv(values, form, h))
            h = last(values, form, h)
            x = h + x if h.shape[1:] == x.shape[1:] else h
            outputs.append(x)
        return [outputs[number] for number in self._tapped]


def _pad_to_halve(x: tf.Tensor, size: int) -> tf.Tensor:
    """As PyTorch does, and SAME would not, but with no pixel that the kernel never meets.

    With AVX2 and few channels, oneDNN's gradient for such a pixel writes past its buffer.
    """
    margins = [[size // 2, size // 2 - 1 + side % 2] for side in x.shape[1:3]]
    return tf.pad(x, [[0, 0], *margins, [0, 0]])


def _max_pool(form: Form, x: tf.Tensor) -> tf.Tensor:
    """3x3 with stride 2, on even sides. After a ReLU, a border of zeros changes no maximum."""
    x = tf.pad(x, [[0, 0], [1, 0], [1, 0], [0, 0]])
    if not form.second_order:
        return tf.nn.max_pool2d(x, 3, 2, "VALID")
    # XLA has no second derivative of max_pool2d in bfloat16.
    x = tf.maximum(tf.maximum(x[:, :, :-1:2], x[:, :, 1::2]), x[:, :, 2::2])
    return tf.maximum(tf.maximum(x[:, :-1:2], x[:, 1::2]), x[:, 2::2])
