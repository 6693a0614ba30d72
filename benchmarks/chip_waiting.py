"""How long the host makes a fast chip wait: `.venv-jax/bin/python -m benchmarks.chip_waiting`.

A real run of the `jax` engine, with its input, summaries, checkpoints, grids and scores. Only the
chip's work is a stand-in: it takes and returns the real state, and its results are ready after the
roofline's time for a v5e. Transfers are copies in memory, and not over PCIe. Each stage's real
step is exported, but nothing compiles it. Other flags go to the run. It needs an idle machine.
"""

import argparse
import functools
import os
import tempfile
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np

import biggan_tpu
from configs.accelerators import Accelerator
from configs.config import Config
from configs.data_description import DataDescription
from configs.environment import load_tensorflow
from configs.hardware import Hardware
from configs.size import Size
from training.run import RunFolder


class _Result:
    """A step's statistics, which the chip has at `ready_at`."""

    def __init__(self, size: int, ready_at: float):
        self._size, self._ready_at = size, ready_at

    def addressable_data(self, device: int) -> "_Result":
        return self

    def copy_to_host_async(self) -> None:
        """The copy would follow the step."""

    def block_until_ready(self) -> None:
        time.sleep(max(self._ready_at - time.monotonic(), 0))

    def __array__(self, *arguments: Any, **options: Any) -> np.ndarray:
        self.block_until_ready()
        return np.zeros(self._size, np.float32)


class _Chip:
    """Takes queued steps one after the other, and notes each gap between them."""

    def __init__(self, accelerator: Accelerator):
        self._accelerator, self._free_at = accelerator, 0.0
        self._stages: dict[Size, tuple[float, list[float]]] = {}  # A step's seconds, and the gaps.

    def train(self, train: Callable[..., None], run: RunFolder, *others: Any) -> None:
        """Finds each stage's time first, which is no work of a real run's."""
        for first in run.stage_starts:
            config, engine = run.at(first).config, others[2]
            self._stages[config.trained_size] = self._seconds(config, run.data, engine.hardware), []
        train(run, *others)

    def _seconds(self, config: Config, data: DataDescription, hardware: Hardware) -> float:
        from launch.plan import measuring, roofline
        from training.step import TrainStep

        step = TrainStep.on(hardware, config, data)
        program = measuring.lower_step(step, self._accelerator.replicas)
        cycles = roofline.estimate(program, self._accelerator).cycles
        return sum(cycles.values()) / self._accelerator.hertz

    def compile(self, engine: Any, stint: Any, exported: bytes) -> Callable[..., Any]:
        from training.jax_mesh import compile_step

        compiled = compile_step(_idle_step(exported), engine._mesh)
        seconds, gaps = self._stages[stint.run.config.trained_size]

        def step(*arguments: Any) -> Any:
            state, number, statistics = compiled(*arguments)
            now = time.monotonic()
            gaps.append(max(now - self._free_at, 0) if self._free_at else 0)
            self._free_at = max(now, self._free_at) + seconds
            return state, number, _Result(statistics.size, self._free_at)

        step.output_shardings = compiled.output_shardings  # type: ignore[attr-defined]
        return step

    def report(self) -> None:
        work = waits = starts = 0.0
        for seconds, (start, *gaps) in self._stages.values():
            own = seconds * len(gaps)
            work, waits, starts = work + own, waits + sum(gaps), starts + start
            print(
                f"{len(gaps) + 1} steps of {1000 * seconds:.0f} ms, after a pause of {start:.1f} s:"
                f" busy {own / (own + sum(gaps)):.1%}, and the longest wait is {max(gaps):.2f} s."
            )
        print(f"The chip is busy {work / (work + waits):.1%} of the time within the stages,")
        print(f"and {work / (work + waits + starts):.1%} with the pauses between them.")


def _idle_picker(picker: Callable[..., Any], *settings: Any) -> Callable[..., Any]:
    """Sends each batch's places, and leaves picking its images to the chip."""
    import jax

    from training.jax_mesh import by_image

    first: list[Any] = []

    def pick(images: Any, labels: Any, places: np.ndarray) -> Any:
        first[:] = first or picker(*settings)(images, labels, places)
        jax.device_put(places, by_image(settings[0]))
        return first

    return pick


def _idle_step(exported: bytes) -> Any:
    import jax

    real = jax.export.deserialize(bytearray(exported))

    def idle(state: Any, number: Any, images: Any, labels: Any) -> Any:
        return state, number + 1, jax.numpy.zeros(real.out_avals[-1].shape)

    shapes, _ = jax.tree.unflatten(real.in_tree, real.in_avals)
    return jax.export.export(jax.jit(idle, keep_unused=True))(*shapes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chips", type=int, default=1)
    parser.add_argument("--batch_size", type=int, default=64)
    parser.add_argument("--stream", action="store_true", help="As if the set did not fit.")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--pictures", type=int, default=3000)
    flags, others = parser.parse_known_args()
    os.environ.update(JAX_NUM_CPU_DEVICES=str(flags.chips), JAX_PLATFORMS="cpu")
    load_tensorflow()
    from evaluation.watcher import CheckpointWatcher
    from launch import running
    from training import jax_batches, jax_runtime
    from training.jax_engine import JaxEngine

    chip = _Chip(Accelerator("v5e", flags.chips))
    picker = functools.partial(_idle_picker, jax_batches.picker)
    v5e = Hardware("tpu", flags.chips, "v5e", has_bfloat16=True, is_partitioned=True)
    pictures = np.random.default_rng(0).integers(0, 256, (flags.pictures, 256, 256, 3), np.uint8)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(jax_runtime, "hardware_of", lambda devices: v5e),
        mock.patch.object(running, "train", functools.partial(chip.train, running.train)),
        mock.patch.object(CheckpointWatcher, "finish"),  # The chip's work is over by then.
        mock.patch.object(jax_batches, "picker", picker),
        mock.patch.object(jax_batches, "spare_bytes", lambda *_: 0 if flags.stream else 8 << 30),
        mock.patch.object(JaxEngine, "_compile", lambda *given: chip.compile(*given)),
    ):
        settings: dict[str, Any] = dict(flag.removeprefix("--").split("=", 1) for flag in others)
        settings |= {"batch_size": flags.batch_size, "train_steps": flags.steps}
        biggan_tpu.train((pictures, None), model_dir=folder, engine="jax", **settings)
    chip.report()


if __name__ == "__main__":
    main()
