"""The training step alone, on a constant batch, with no engine around it."""

import math
import time

import numpy as np
import tensorflow as tf

from configs.config import Config
from configs.data_description import DataDescription
from configs.hardware import this_cpu
from model.form import choose_form
from model.gan import build_gan
from model.replicas import Replicas
from training.state import initial_arrays
from training.step import TrainStep


class BareStep:
    def __init__(self, config: Config, data: DataDescription):
        gan = build_gan(config, data)
        step = TrainStep(config, gan, choose_form(config, this_cpu()))
        packed = step.layout.pack(initial_arrays(config, gan))
        variables = {key: tf.Variable(value) for key, value in packed.items()}
        random, count = np.random.RandomState(0), config.reals_per_step
        self._inputs = (
            tf.constant(0),
            tf.constant(random.randint(0, 256, (count, *gan.image_shape), np.uint8)),
            tf.one_hot(np.arange(count) % gan.label_size, gan.label_size),
        )
        self._function = tf.function(
            lambda done, images, labels: step.apply(variables, done, images, labels, Replicas()),
            autograph=False,
        ).get_concrete_function(*self._inputs)
        self.seconds(1)

    def seconds(self, steps: int) -> float:
        """The mean time of one step."""
        began = time.perf_counter()
        for _ in range(steps):
            self._function(*self._inputs).numpy()
        return (time.perf_counter() - began) / steps

    def flops(self) -> float:
        """Of the convolutions and matrix products that the result depends on."""
        needed, waiting = set(), [self._function.graph.outputs[0].op]
        while waiting:
            op = waiting.pop()
            if op not in needed:
                needed.add(op)
                waiting += [*(tensor.op for tensor in op.inputs), *op.control_inputs]
        return sum(2.0 * _multiplications(op) for op in needed)


def _multiplications(op: tf.Operation) -> int:
    if op.type in ("MatMul", "BatchMatMulV2"):
        is_transposed = op.get_attr("transpose_a" if op.type == "MatMul" else "adj_x")
        return math.prod(op.outputs[0].shape) * op.inputs[0].shape[-2 if is_transposed else -1]
    if not op.type.startswith("Conv2D"):
        return 0
    kernel = op.outputs[0] if op.type == "Conv2DBackpropFilter" else op.inputs[1]
    small_side = op.outputs[0] if op.type == "Conv2D" else op.inputs[2]
    return math.prod(small_side.shape[:3]) * math.prod(kernel.shape)


def matmul_flops_per_second(side: int = 2048) -> float:
    """The best of a few large float32 products."""
    matrix, best = tf.random.stateless_normal([side, side], [0, 0]), math.inf
    for _ in range(6):
        began = time.perf_counter()
        (matrix @ matrix).numpy()
        best = min(best, time.perf_counter() - began)
    return 2 * side**3 / best
