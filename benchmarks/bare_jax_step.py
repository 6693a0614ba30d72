"""The exported step alone, on a constant batch, with no engine around it."""

import time

import jax
import numpy as np

from benchmarks.bare_step import first_inputs
from configs.config import Config
from configs.data_description import DataDescription
from training import jax_mesh, jax_program, jax_runtime
from training.step import TrainStep


class BareJaxStep:
    def __init__(self, config: Config, data: DataDescription):
        devices = jax_runtime.open_devices(config)
        step = TrainStep.on(jax_runtime.hardware_of(devices), config, data)
        exported = jax_program.export_step(step, step.image_shape)
        self._step = jax_mesh.compile_step(exported, jax_mesh.mesh_of(devices))
        state, *batch = first_inputs(step)
        passes = (x.reshape(config.d_steps, config.accumulation, -1, *x.shape[1:]) for x in batch)
        inputs = list(state.values()), np.int32(0), *passes
        self._state, self._number, *self._batch = jax.device_put(
            inputs, self._step.input_shardings[0]
        )
        self.seconds(1)

    def seconds(self, steps: int) -> float:
        """The mean time of one step."""
        began = time.perf_counter()
        for _ in range(steps):
            self._state, self._number, _ = self._step(self._state, self._number, *self._batch)
        self._number.block_until_ready()
        return (time.perf_counter() - began) / steps
