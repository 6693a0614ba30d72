"""Names, shapes and first values of the networks' weights.

Layers declare weights and hold no values. The step hands values in and gets new ones back,
so several updates in one step need no ordering of reads and writes.
"""

import dataclasses
import math
import zlib

import numpy as np
import tensorflow as tf


@dataclasses.dataclass(frozen=True)
class Weight:
    name: str  # Its key in every checkpoint.
    shape: tuple[int, ...]
    # kernel, embedding (a row for each label), table (for each trait), or bias (starts at 0).
    role: str = "kernel"
    spectral: bool = False
    trained: bool = True

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Layer(tf.Module):
    """A module whose weights are `Weight` attributes, its own or its submodules'."""

    @property
    def weights(self) -> list[Weight]:
        found = self._flatten(predicate=lambda value: isinstance(value, Weight))
        return sorted(found, key=lambda weight: weight.name)


def random_for(name: str, seed: int) -> np.random.RandomState:
    """Keyed by name, so no weight's values depend on which others exist.

    RandomState, unlike Generator, keeps its stream across NumPy releases.
    """
    return np.random.RandomState([seed, zlib.crc32(name.encode())])


def initial_value(weight: Weight, initializer: str, seed: int) -> np.ndarray:
    if weight.role == "bias":
        return np.zeros(weight.shape, np.float32)
    rows, columns = weight.size // weight.shape[-1], weight.shape[-1]
    matrix = random_for(weight.name, seed).standard_normal((rows, columns))
    if initializer == "normal":
        matrix *= 0.02
    else:
        matrix = _orthonormal(matrix) if rows >= columns else _orthonormal(matrix.T).T
    return matrix.reshape(weight.shape).astype(np.float32)


def _orthonormal(tall: np.ndarray) -> np.ndarray:
    q, r = np.linalg.qr(tall)
    return q * np.sign(np.diag(r))
