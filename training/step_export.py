"""A stage's exported step, from the cache if it is there. Importing this is light.

TensorFlow holds the GIL for a quarter of a minute while it lowers a step. So beside training that
is left to another process, or the chips would stand still.
"""

import dataclasses

from configs.config import DEFAULTS, LENGTHS, Config
from configs.data_description import DataDescription
from configs.environment import installed_version, load_tensorflow
from configs.hardware import Hardware
from plumbing.memo import remembered

WITHOUT_CHIPS = {"JAX_PLATFORMS": "cpu", "TPU_LOAD_LIBRARY": "0", "CUDA_VISIBLE_DEVICES": ""}


@dataclasses.dataclass(frozen=True)
class StepOrder:
    """All that decides a step's program."""

    config: Config
    data: DataDescription
    hardware: Hardware
    rollbacks: int
    image_shape: tuple[int, ...]  # As the input gives them.

    def __post_init__(self) -> None:
        # The step knows no length, and a stage's end may move.
        lengths = {name: DEFAULTS[name] for name in (*LENGTHS, "max_hours")}
        object.__setattr__(self, "config", dataclasses.replace(self.config, **lengths))

    def exported(self) -> bytes:
        """A serialised `jax.export.Exported`."""
        versions = load_tensorflow().__version__, installed_version("jax")
        return remembered("steps", [repr((self, versions)).encode()], self._export)

    def _export(self) -> bytes:
        from training.jax_program import export_step
        from training.step import TrainStep

        step = TrainStep.on(self.hardware, self.config, self.data, self.rollbacks)
        return bytes(export_step(step, self.image_shape).serialize())
