"""Turns the training step into XLA's HLO, from shapes alone: no weight is ever allocated."""

import warnings
from collections.abc import Callable, Sequence

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from launch.plan.compiler import Program
from model.replicas import Replicas
from training.noise import Noise
from training.step import TrainStep


class _MarkedReplicas(Replicas):
    """TensorFlow lowers a cross-replica sum only on a TPU, so a marker holds each one's place."""

    def __init__(self, count: int):
        self.count = count

    def index(self) -> tf.Tensor:
        return gen_xla_ops.xla_replica_id()

    def sum(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        return [_marked_sum(tensor) for tensor in tensors]


@tf.custom_gradient
def _marked_sum(x: tf.Tensor) -> tuple[tf.Tensor, Callable]:
    return gen_xla_ops.xla_custom_call([x], "replica_sum", "", x.dtype, x.shape), _marked_sum


def lower(function: Callable, specs: Sequence[tf.TensorSpec]) -> bytes:
    compiled = tf.function(function, jit_compile=True, autograph=False)
    stages = compiled.experimental_get_compiler_ir(*specs)
    with warnings.catch_warnings():
        # TensorFlow 2.15 lacks the argument that later releases would rather have.
        warnings.filterwarnings("ignore", "device_name is being deprecated")
        return stages(stage="hlo_serialized", device_name="/device:CPU:0")


def lower_step(step: TrainStep, replica_count: int) -> Program:
    """One replica's step: (state..., step number, images, labels) -> (state..., statistics)."""
    shapes = step.layout.shapes
    replicas = _MarkedReplicas(replica_count) if replica_count > 1 else Replicas()

    def one_step(*arguments: tf.Tensor) -> list[tf.Tensor]:
        *values, number, images, labels = arguments
        noise = Noise(step.config.seed, step.rollbacks, number, replicas.index())
        before = dict(zip(shapes, values, strict=True))
        after, statistics = step(before, images, labels, noise, replicas)
        return [*(after[key] for key in shapes), tf.stack(list(statistics.values()))]

    reals = step.config.reals_per_step // replica_count
    specs = [
        *(tf.TensorSpec(shape) for shape in shapes.values()),
        tf.TensorSpec([], tf.int32),
        tf.TensorSpec([reals, *step.gan.image_shape], tf.uint8),
        tf.TensorSpec([reals, step.gan.label_size]),
    ]
    # Lazy R1 is the step's only conditional.
    branch_share = 1 / step.config.r1_interval
    return Program(lower(one_step, specs), len(shapes), replica_count > 1, branch_share)
