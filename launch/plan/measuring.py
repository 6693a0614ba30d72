"""Has a run's step compiled or estimated, from shapes alone, and times its input here."""

import dataclasses
import time
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops

from configs.accelerators import Accelerator
from configs.hardware import Hardware
from input import check_input, input_fn
from launch import fit
from launch.plan import compiler, roofline
from launch.plan.compiler import Compiled, Program
from launch.plan.work import Work
from model.replicas import Replicas
from plumbing.console import log
from records.dataset import Dataset
from training.devices import float32_products
from training.noise import Noise
from training.run import RunFolder
from training.step import TrainStep
from training.step_export import StepOrder

_WARM_UP_SECONDS, _SECONDS = 1.0, 2.0


class Supply(NamedTuple):
    rate: float  # Images a second.
    is_ready_made: bool  # The records hold plain pixels of the run's size: none are read faster.


def measure_input(run: RunFolder, dataset: Dataset, replicas: int) -> Supply:
    log.info("Measuring the input rate.")
    size, reals = run.config.trained_size, run.config.reals_per_step // replicas
    batches = iter(input_fn(dataset, run.input_options, reals, allow_planes=True))
    next(batches)

    def rate_over(seconds: float) -> float:
        began, images = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - began) < seconds or not images:
            next(batches)
            images += reals
        return images / elapsed

    rate_over(_WARM_UP_SECONDS)  # Empties the buffers that filled before the first batch.
    is_raw = dataset.records.format.pixels != "encoded"
    is_even = "train" not in dataset.survey.varied_splits
    is_ready_made = is_raw and is_even and dataset.level_for("train", size).shape[:2] == size
    return Supply(rate_over(_SECONDS), is_ready_made)


def compile_step(
    run: RunFolder, dataset: Dataset | None, accelerator: Accelerator, hardware: Hardware
) -> Compiled:
    """Raises UserError, with what would fit, if the step does not."""
    config = run.config
    if dataset:
        check_input(dataset, run.input_options)
    fit.check_fit(config, run.data, hardware)
    step = TrainStep.on(hardware, config, run.data)
    log.info(
        f"Planning the step for {accelerator.name}: {config.architecture}, {config.trained_size} "
        f"px, ch {config.ch}, {step.form.dtype.name}, {config.form} form. A large model takes "
        "minutes."
    )
    if not compiler.is_at_hand(hardware.is_partitioned):
        return _estimated(step, accelerator, fit.Memory.of_chip(hardware, run.data))
    if hardware.is_partitioned:
        from training.jax_program import sharded_places

        image_shape = step.image_shape
        if dataset:  # Some records' images come as planes.
            batches = input_fn(dataset, run.input_options, 1, allow_planes=True)
            image_shape = tuple(batches.element_spec[0].shape[1:])
        exported = StepOrder(config, run.data, hardware, 0, image_shape).exported()
        compiled = compiler.compile_for_slice(
            exported, accelerator, 1 / config.r1_interval, sharded_places(step)
        )
    else:
        program = lower_step(step, accelerator.replicas)
        compiled = compiler.compile_program(program, accelerator.generation)
    if compiled.work is None:
        raise fit.compilers_refusal(config, run.data, hardware, compiled.needed, compiled.available)
    return compiled


def _estimated(step: TrainStep, accelerator: Accelerator, memory: fit.Memory) -> Compiled:
    """By a roofline, and by the arithmetic that checks a run's memory."""
    found = roofline.estimate(lower_step(step, accelerator.replicas), accelerator)
    need = memory.need(step.config)
    return Compiled(
        round(need.fixed + need.activations),
        memory.size,
        flops=found.flops / step.config.accumulation,
        work=Work(sum(found.cycles.values())),
        parts=found.cycles,
        padding=1 - found.flops / found.padded_flops,
    )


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
    step = TrainStep(step.config, step.gan, dataclasses.replace(step.form, devices=1))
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
        tf.TensorSpec([reals, *step.image_shape], tf.uint8),
        tf.TensorSpec([reals, step.gan.label_size]),
    ]
    # Lazy R1 is the step's only conditional.
    branch_share = 1 / step.config.r1_interval
    with float32_products(step.form.dtype == tf.float32):
        return Program(lower(one_step, specs), len(shapes), replica_count > 1, branch_share)
