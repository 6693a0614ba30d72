"""The training step alone, on a constant batch, with no engine around it."""

import dataclasses
import math
import time
from typing import Any

import numpy as np
import tensorflow as tf

from configs.config import Config
from configs.data_description import DataDescription
from configs.hardware import this_cpu
from model.gan import build_gan
from model.ops.form import Form, choose_form
from model.replicas import Replicas
from training.backbone import read_backbone
from training.state import Arrays, initial_arrays
from training.step import TrainStep


def first_inputs(step: TrainStep) -> tuple[Arrays, np.ndarray, np.ndarray]:
    """The first state, and random images [B, H, W, C] with labels [B, K]."""
    config, gan, count = step.config, step.gan, step.config.reals_per_step
    frozen = read_backbone(config) if config.has_backbone else {}
    return (
        step.layout.pack(initial_arrays(config, gan) | frozen),
        np.random.RandomState(0).randint(0, 256, (count, *step.image_shape), np.uint8),
        np.eye(gan.label_size, dtype=np.float32)[np.arange(count) % gan.label_size],
    )


class BareStep:
    def __init__(self, config: Config, data: DataDescription):
        gan = build_gan(config, data)
        self._config, self._gan, self._form = config, gan, choose_form(config, this_cpu())
        state, *batch = first_inputs(TrainStep(config, gan, self._form))
        self._variables = {key: tf.Variable(value) for key, value in state.items()}
        self._inputs = list(map(tf.constant, [0, *batch]))
        self._function = self._traced(self._form)
        self.seconds(1)

    def _traced(self, form: Form) -> Any:
        step = TrainStep(self._config, self._gan, form)
        return tf.function(
            lambda done, images, labels: step.apply(
                self._variables, done, images, labels, Replicas()
            ),
            autograph=False,
        ).get_concrete_function(*self._inputs)

    def seconds(self, steps: int) -> float:
        """The mean time of one step."""
        began = time.perf_counter()
        for _ in range(steps):
            self._function(*self._inputs).numpy()
        return (time.perf_counter() - began) / steps

    def flops(self) -> float:
        """Of the convolutions and matrix products that the result depends on.

        Counted without slices, so what they compute a second time does not count as work.
        """
        whole = self._traced(dataclasses.replace(self._form, slice_bytes=0))
        needed, waiting = set(), [whole.graph.outputs[0].op]
        while waiting:
            op = waiting.pop()
            if op not in needed:
                needed.add(op)
                waiting += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
        return sum(2.0 * _multiplications(op) for op in needed)


def _multiplications(op: tf.Operation) -> int:
    if op.type.startswith("DepthwiseConv2dNative"):
        sizes = (math.prod(x.shape) for x in (op.outputs[0], *op.inputs[::2]) if x.shape.rank == 4)
        return min(sizes) * math.prod(op.inputs[1].shape[:2])
    if op.type in ("MatMul", "BatchMatMulV2"):
        is_transposed = op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x")
        return math.prod(op.outputs[0].shape) * op.inputs[0].shape[-2 if is_transposed else -1]
    if not op.type.startswith("Conv2D"):
        return 0
    kernel = op.outputs[0] if op.type == "Conv2DBackpropFilter" else op.inputs[1]
    small_side = op.outputs[0] if op.type == "Conv2D" else op.inputs[2]
    return math.prod(small_side.shape[:3]) * math.prod(kernel.shape)


def matmul_flops_per_second(dtype: str, side: int = 2048) -> float:
    """The best of a few large products."""
    matrix, best = tf.cast(tf.random.stateless_normal([side, side], [0, 0]), dtype), math.inf
    for _ in range(6):
        began = time.perf_counter()
        (matrix @ matrix).numpy()
        best = min(best, time.perf_counter() - began)
    return 2 * side**3 / best
