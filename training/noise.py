"""Random draws that are a pure function of (seed, step, replica, pass, purpose)."""

import dataclasses
import enum
import zlib

import tensorflow as tf


class Purpose(enum.IntEnum):
    """Stored runs depend on these numbers: add, but never renumber."""

    LATENTS = 0
    AUGMENT_FAKES = 1
    AUGMENT_REALS = 2


@dataclasses.dataclass(frozen=True)
class Noise:
    seed: int
    rollbacks: int  # Each one gives the rest of the run new noise.
    step: tf.Tensor
    replica: tf.Tensor
    pass_number: tf.Tensor | int = 0  # Counts the passes of one step, up to 4,095.

    def for_pass(self, number: tf.Tensor | int) -> "Noise":
        return dataclasses.replace(self, pass_number=number)

    def normal(self, purpose: Purpose, shape: list[int]) -> tf.Tensor:
        return tf.random.stateless_normal(shape, self._key(purpose))

    def uniform(self, purpose: Purpose, shape: list[int]) -> tf.Tensor:
        return tf.random.stateless_uniform(shape, self._key(purpose))

    def _key(self, purpose: Purpose) -> tf.Tensor:
        run = zlib.crc32(f"{self.seed},{self.rollbacks}".encode()) >> 1
        # Separate bits for each part, so no two draws of a run share a key.
        draw = (tf.cast(self.replica, tf.int32) * 4096 + self.pass_number) * 16 + int(purpose)
        return tf.stack([tf.bitwise.bitwise_xor(draw, run), tf.cast(self.step, tf.int32)])
