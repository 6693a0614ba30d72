"""What `--mode=check` adds on an accelerator: are its numbers the CPU's, and how fast is it?"""

import dataclasses
import platform
import time

import numpy as np
import tensorflow as tf

from configs.accelerators import Accelerator
from configs.environment import installed_version
from configs.hardware import Hardware
from configs.stages import LAST_STEP
from evaluation.sampler import Sampler
from input import read_spread
from launch.plan import roofline
from launch.plan.measuring import lower_step
from model.replicas import Replicas
from records.dataset import Dataset
from training.backbone import backbone_for
from training.devices import Devices, Placement, devices_of, on_this_host
from training.engine import Engine, ReadState, Stint
from training.engines import explained, inference_strategy
from training.layout import State
from training.noise import Noise, Purpose
from training.resume import latest_state
from training.run import RunFolder
from training.state import Arrays
from training.step import TrainStep

_TIMED_SECONDS, _STEPS, _BATCH = 8.0, 3, 4
_ROUNDING, _PIXEL_ROUNDING = 0.01, 2
_PRODUCTS, _CPU_SIDE, _CHIP_SIDE = 16, 512, 8192
_PACKAGES = ("biggan-tpu", "tensorflow", "tensorflow-cpu", "tensorflow-tpu", "jax", "libtpu")


def prove(run: RunFolder, dataset: Dataset, engine: Engine) -> str:
    """A block for a report. It goes on from the run's checkpoint, and saves nothing."""
    hardware, config = engine.hardware, dataclasses.replace(run.config, train_steps=LAST_STEP)
    run, arrays = dataclasses.replace(run, config=config), latest_state(run)
    step = TrainStep.on(hardware, config, run.data)
    with explained():
        fed, alone = (
            _step_seconds(engine, kind(run, dataset, step, dict(arrays)))
            for kind in (Stint, _OneBatchStint)
        )
    placement = inference_strategy(config)
    devices = devices_of(placement)
    ours = _statistics(run, dataset, arrays, devices, hardware)
    hosts = on_this_host(_statistics, run, dataset, arrays, Devices(), Hardware())
    of_steps = float(np.max(np.abs(ours - hosts) / np.maximum(np.abs(hosts), 1)))
    of_pixels = np.abs(_samples(run, arrays, placement) - _samples(run, arrays, None)).max()
    # Any chip serves to count the products.
    flops = roofline.estimate(lower_step(step, hardware.replicas), Accelerator("v5e", 1)).flops
    peak = _product_rate(devices, step.form.dtype)
    waiting = max(1 - alone / fed, 0)
    agrees = of_steps <= _ROUNDING and of_pixels <= _PIXEL_ROUNDING
    versions = [f"{name} {found}" for name in _PACKAGES if (found := installed_version(name))]
    rows = {
        "Versions": ", ".join([f"Python {platform.python_version()}", *versions]),
        "Step": f"{config.architecture}, {config.trained_size} px, ch {config.ch}, batch "
        f"{config.batch_size}, {step.form.dtype.name}, on {hardware}",
        "Difference": f"{of_steps:.1e} in the losses and gradient norms of {_STEPS} float32 steps, "
        f"and {of_pixels} of 255 in samples",
        "Verdict": "it agrees with the CPU" if agrees else "IT DOES NOT AGREE with the CPU",
        "Time": f"{1000 * fed:,.1f} ms a step, {waiting:.0%} of it waiting for input",
        "Peak": f"{flops / fed / peak:.0%} of the {peak / 1e12:.3g} TFLOP/s that large products "
        "reach on one replica",
    }
    return "\n".join(["For a report:", *(f"  {name:<11} {text}" for name, text in rows.items())])


class _OneBatchStint(Stint):
    def batches(self, batch_size: int, host: int, num_hosts: int) -> tf.data.Dataset:
        return super().batches(batch_size, host, num_hosts).take(1).cache().repeat()


class _Stopwatch:
    """A monitor that ends the stint once enough of it is timed."""

    def __init__(self) -> None:
        self.laps: list[tuple[float, int]] = []

    def after_loop(self, step: int, statistics: np.ndarray, read_state: ReadState) -> int:
        self.laps.append((time.monotonic(), step))
        return step if self.laps[-1][0] - self.laps[0][0] > _TIMED_SECONDS else LAST_STEP

    def summarize(self, step: int, statistics: np.ndarray) -> None:
        """Nothing is kept."""

    def rescue(self, step: int, read_state: ReadState) -> None:
        """Nothing is kept."""


def _step_seconds(engine: Engine, stint: Stint) -> float:
    """From the end of the first loop, which includes compiling."""
    engine.train(stint, watch := _Stopwatch())
    seconds, steps = np.subtract(watch.laps[-1], watch.laps[0])
    return seconds / steps


class _HostNoise(Noise):
    """Devices need not draw the same numbers from one seed."""

    def normal(self, purpose: Purpose, shape: list[int]) -> tf.Tensor:
        return tf.constant(np.random.default_rng(purpose).standard_normal(shape, np.float32))

    def uniform(self, purpose: Purpose, shape: list[int]) -> tf.Tensor:
        return tf.constant(np.random.default_rng(purpose).random(shape, np.float32))


def _statistics(
    run: RunFolder, dataset: Dataset, arrays: Arrays, devices: Devices, hardware: Hardware
) -> np.ndarray:
    """[steps, S]. Each step begins at the same state, as a GAN would blow rounding up."""
    config = dataclasses.replace(run.config, batch_size=_BATCH, accumulation=1, precision="float32")
    step = TrainStep.on(dataclasses.replace(hardware, replicas=1), config, run.data)
    count = config.reals_per_step

    def one_step(state: State, images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        noise = _HostNoise(0, 0, tf.constant(0), tf.constant(0))
        statistics = step(state, tf.cast(images, tf.uint8), labels, noise, Replicas())[1]
        return tf.stack([statistics[name] for name in step.statistics])

    with devices.scope():
        state = step.layout.create_variables()
    for key, value in step.layout.pack(arrays | backbone_for(config, arrays)).items():
        state[key].assign(value)
    reals = read_spread(dataset, run.input_options, _STEPS * count)
    return np.array(list(devices.compile(one_step, state).map(count, *reals)))


def _samples(run: RunFolder, arrays: Arrays, placement: Placement) -> np.ndarray:
    sampler = Sampler(run, placement)
    sampler.use(arrays)
    return sampler.generate(sampler.latents(_BATCH, 0), sampler.labels(_BATCH)).astype(int)


def _product_rate(devices: Devices, dtype: tf.DType) -> float:
    """FLOP/s on one device."""
    side = _CPU_SIDE if devices.kind == "cpu" else _CHIP_SIDE

    def products(_: State, row: tf.Tensor) -> tf.Tensor:
        x = tf.cast(tf.sin(tf.transpose(row) * row) / side**0.5, dtype)
        for _number in range(_PRODUCTS):
            x = x @ x
        return tf.reduce_sum(tf.cast(x, tf.float32))

    program, seconds = devices.compile(products, {}), []
    for _ in range(3):
        began = time.perf_counter()
        list(program.map(1, np.arange(side)[None]))
        seconds.append(time.perf_counter() - began)
    return _PRODUCTS * 2 * side**3 / min(seconds)
