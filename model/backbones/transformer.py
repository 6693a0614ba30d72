"""DINOv2's network, over weights named as Hugging Face's `Dinov2Model` names them."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping

import numpy as np
import tensorflow as tf

from configs.backbones import BackboneSpec
from configs.size import Size
from model.backbones.base import Backbone, Shapes, product_type
from model.ops.form import Form
from model.ops.resizing import bicubic_shares

PATCH_SIDE = 14
POSITIONS = "embeddings.position_embeddings"

_PROJECTION = "embeddings.patch_embeddings.projection"
_EXPANSION, _EPSILON = 4, 1e-6


def weight_shapes(blocks: int, width: int, patches: int) -> Shapes:
    """All but the last layer norm's. `patches` counts the positions."""
    layers: Shapes = {_PROJECTION: (width, 3, PATCH_SIDE, PATCH_SIDE)}
    shapes: Shapes = {"embeddings.cls_token": (1, 1, width), POSITIONS: (1, 1 + patches, width)}
    for index in range(blocks):
        block = f"encoder.layer.{index}"
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{block}.attention.{part}"] = (width, width)
        layers[f"{block}.mlp.fc1"] = (_EXPANSION * width, width)
        layers[f"{block}.mlp.fc2"] = (width, _EXPANSION * width)
        for number in (1, 2):
            layers[f"{block}.norm{number}"] = (width,)
            shapes[f"{block}.layer_scale{number}.lambda1"] = (width,)
    for layer, shape in layers.items():
        shapes |= {f"{layer}.weight": shape, f"{layer}.bias": shape[:1]}
    return shapes


def positions_for(positions: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """[1, 1 + S * S, D] -> [1, 1 + rows * columns, D]."""
    side = math.isqrt(positions.shape[1] - 1)
    grid = positions[0, 1:].reshape(side, side, -1)
    grid = np.einsum("iy,yxd->ixd", bicubic_shares(side, rows), grid)
    grid = np.einsum("jx,ixd->ijd", bicubic_shares(side, columns), grid)
    tokens = np.concatenate([positions[0, :1], grid.reshape(rows * columns, -1)])
    return tokens[None].astype(np.float32)


def standardize(x: tf.Tensor, epsilon: float) -> tf.Tensor:
    """Layer norm, without its gain and shift."""
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    return centred * tf.math.rsqrt(tf.reduce_mean(tf.square(centred), -1, keepdims=True) + epsilon)


@dataclasses.dataclass(frozen=True)
class Transformer:
    """Tokens are float32 [N, 1 + patches, D], with the class token first."""

    weights: Mapping[str, tf.Tensor]
    heads: int
    epsilon: float
    dtype: tf.DType = tf.float32  # Of the operands of products.

    def embed(self, pixels: tf.Tensor) -> tf.Tensor:
        """Normalised pixels [N, H, W, 3] -> tokens."""
        rows, columns = (side // PATCH_SIDE for side in pixels.shape[1:3])
        patches = tf.reshape(pixels, [-1, rows, PATCH_SIDE, columns, PATCH_SIDE, 3])
        patches = tf.transpose(patches, [0, 1, 3, 5, 2, 4])
        x = self._dense(tf.reshape(patches, [-1, rows * columns, 3 * PATCH_SIDE**2]), _PROJECTION)
        first = tf.zeros_like(x[:, :1]) + self.weights["embeddings.cls_token"]
        return tf.concat([first, x], axis=1) + self.weights[POSITIONS]

    def block(self, x: tf.Tensor, index: int) -> tf.Tensor:
        block = f"encoder.layer.{index}"
        attended = self._attend(self.norm(x, f"{block}.norm1"), f"{block}.attention")
        x += attended * self.weights[f"{block}.layer_scale1.lambda1"]
        hidden = self._dense(self.norm(x, f"{block}.norm2"), f"{block}.mlp.fc1")
        hidden = self._dense(tf.nn.gelu(hidden, approximate=False), f"{block}.mlp.fc2")
        return x + hidden * self.weights[f"{block}.layer_scale2.lambda1"]

    def norm(self, x: tf.Tensor, name: str) -> tf.Tensor:
        gain, shift = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return standardize(x, self.epsilon) * gain + shift

    def _attend(self, x: tf.Tensor, name: str) -> tf.Tensor:
        _, tokens, width = x.shape
        depth = width // self.heads

        def by_head(part: str) -> tf.Tensor:  # [N, heads, tokens, depth]
            projected = self._dense(x, f"{name}.attention.{part}")
            return tf.transpose(
                tf.reshape(projected, [-1, tokens, self.heads, depth]), [0, 2, 1, 3]
            )

        scores = self._product(by_head("query") / math.sqrt(depth), by_head("key"), True)
        mixed = tf.transpose(self._product(tf.nn.softmax(scores), by_head("value")), [0, 2, 1, 3])
        return self._dense(tf.reshape(mixed, [-1, tokens, width]), f"{name}.output.dense")

    def _dense(self, x: tf.Tensor, name: str) -> tf.Tensor:
        _, tokens, inputs = x.shape
        weight = tf.reshape(self.weights[f"{name}.weight"], [-1, inputs])  # [out, in]
        rows = self._product(tf.reshape(x, [-1, inputs]), weight, True)
        return tf.reshape(rows + self.weights[f"{name}.bias"], [-1, tokens, weight.shape[0]])

    def _product(self, a: tf.Tensor, b: tf.Tensor, transpose_b: bool = False) -> tf.Tensor:
        product = tf.matmul(tf.cast(a, self.dtype), tf.cast(b, self.dtype), transpose_b=transpose_b)
        return tf.cast(product, tf.float32)


class Dinov2(Backbone):
    """Patch tokens at several depths, each standardised, as a few grow far beyond the rest."""

    unit, takes_any_size = PATCH_SIDE, False

    def __init__(self, spec: BackboneSpec, images: Size, side: int = 0):
        super().__init__(spec, images, side)
        self._grid = rows, columns = [n // PATCH_SIDE for n in self.size]
        self.taps = [(rows, columns, spec.width)] * len(spec.blocks)
        patches, blocks = rows * columns, sum(spec.blocks)
        self.largest_activation = patches * max(4 * spec.width, spec.attention_heads * patches)
        self.stored_shapes = weight_shapes(blocks, spec.width, spec.learnt_grid**2)
        own = weight_shapes(blocks, spec.width, patches)
        self.shapes = {f"backbone/{name}": shape for name, shape in own.items()}

    def prepare(self, stored: Callable[[str], np.ndarray]) -> dict[str, np.ndarray]:
        values = {name: stored(name) for name in self.stored_shapes}
        values[POSITIONS] = positions_for(values[POSITIONS], *self._grid)
        return {f"backbone/{name}": value for name, value in values.items()}

    def features(
        self, values: Mapping[str, tf.Tensor], form: Form, x: tf.Tensor
    ) -> list[tf.Tensor]:
        weights = {name: values[f"backbone/{name}"] for name in self.stored_shapes}
        network = Transformer(weights, self.spec.attention_heads, _EPSILON, product_type(form))
        x, taps = network.embed(x), []
        for start, end in itertools.pairwise([0, *itertools.accumulate(self.spec.blocks)]):
            for index in range(start, end):
                x = network.block(x, index)
            taps.append(tf.reshape(standardize(x[:, 1:], _EPSILON), [-1, *self.taps[0]]))
        return taps
