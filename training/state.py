"""Everything that training changes: its names in checkpoints, first values and variables."""

import dataclasses
from collections.abc import Container, Mapping

import numpy as np
import tensorflow as tf

from configs.config import Config
from model.gan import Gan
from model.norm import norm_channels
from model.weights import Weight, initial_value, random_for
from plumbing.errors import UserError
from training.layout import ADAM, EMA, U, stack_weights

Arrays = dict[str, np.ndarray]

MOMENTS = "/moments"  # After a batch norm's name: [2, C], its moving mean and variance.
SIGMA = "/sigma"  # After an imported kernel's name: what inference divides it by.
G_ADAM_POWER, D_ADAM_POWER = "generator/adam_beta2_power", "discriminator/adam_beta2_power"
ADA_PROBABILITY, ADA_SIGNS, LECAM_ANCHORS = "ada/probability", "ada/signs", "lecam/anchors"
BACKBONE_DIGEST = "backbone/digest"  # The 32 bytes of a SHA-256, if D has a backbone.

# Kept by the host, beside the variables.
GLOBAL_STEP, IMAGES_SEEN, ROLLBACKS = "global_step", "images_seen", "rollbacks"


def initial_arrays(config: Config, gan: Gan, but: Container[str] = ()) -> Arrays:
    """The checkpoint of step 0, `but` for some weights. By NumPy, so the same on every engine."""
    arrays = _first_extras(gan)
    for network in (gan.generator, gan.discriminator):
        for weight in (weight for weight in network.weights if weight.name not in but):
            value = arrays[weight.name] = initial_value(weight, config.initializer, config.seed)
            arrays[weight.name + ADAM] = np.zeros_like(value)
            if weight.spectral:
                u = random_for(weight.name + U, config.seed).standard_normal(weight.shape[-1])
                arrays[weight.name + U] = u.astype(np.float32)
            if network is gan.generator:
                arrays[weight.name + EMA] = value
    return arrays | {name: np.array(0, np.int64) for name in (GLOBAL_STEP, IMAGES_SEEN, ROLLBACKS)}


def check_belongs(arrays: Mapping[str, np.ndarray], gan: Gan, run_dir: str) -> None:
    """Refuses a checkpoint of other networks. D may be missing, or lack a later stage's weights."""
    shapes = {weight.name + EMA: weight.shape for weight in gan.generator.weights}
    shapes |= {w.name: w.shape for w in gan.discriminator.weights if w.name in arrays}
    for name, shape in shapes.items():
        if name not in arrays or arrays[name].shape != shape:
            raise UserError(
                f"The checkpoint does not fit the config.json in {run_dir}, by which it would have "
                f"{name} of shape {list(shape)}. Restore that file if it was edited, or else move "
                "away the checkpoints of other runs."
            )


def _first_extras(gan: Gan) -> Arrays:
    extras = {
        G_ADAM_POWER: 1.0,
        D_ADAM_POWER: 1.0,
        ADA_PROBABILITY: 0.0,
        ADA_SIGNS: 0.0,
        LECAM_ANCHORS: [0.0, 0.0],
        **{
            path + MOMENTS: [[0.0] * channels, [1.0] * channels]
            for path, channels in norm_channels(gan.generator).items()
        },
        **gan.discriminator.followed,
        **({BACKBONE_DIGEST: [0.0] * 32} if gan.discriminator.backbone else {}),
    }
    return {name: np.array(value, np.float32) for name, value in extras.items()}


@dataclasses.dataclass(frozen=True)
class _Slot:
    shape: tuple[int, ...]
    names: tuple[str, ...]  # The checkpoint entries stacked along axis 0; () if it is one itself.


class StateLayout:
    """Maps between a checkpoint, with an entry for each weight, and the step's float32 stacks.

    The step's state also holds the `frozen` weights of D's backbone. `pack` needs them beside the
    checkpoint's entries, and `unpack` leaves them out.
    """

    def __init__(self, gan: Gan, stacked: bool):
        self.generator = stack_weights(gan.generator.weights, stacked)
        self.discriminator = stack_weights(gan.discriminator.weights, stacked)
        self._slots = {name: _Slot(value.shape, ()) for name, value in _first_extras(gan).items()}
        for stacks, suffixes in (self.generator, ["", ADAM, EMA]), (self.discriminator, ["", ADAM]):
            for stack in stacks:
                for suffix in suffixes:
                    self._add(stack.members, suffix, stack.like.shape)
                if stack.like.spectral:
                    self._add(stack.members, U, stack.like.shape[-1:])
        backbone = gan.discriminator.backbone
        self.frozen = backbone.shapes if backbone else {}
        self._slots |= {name: _Slot(shape, ()) for name, shape in self.frozen.items()}

    def _add(self, members: tuple[Weight, ...], suffix: str, shape: tuple[int, ...]) -> None:
        names = tuple(weight.name + suffix for weight in members)
        self._slots[names[0]] = _Slot((len(names), *shape), names)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {key: slot.shape for key, slot in self._slots.items()}

    def pack(self, arrays: Mapping[str, np.ndarray]) -> Arrays:
        return {
            key: np.stack([arrays[name] for name in slot.names]) if slot.names else arrays[key]
            for key, slot in self._slots.items()
        }

    def unpack(self, packed: Mapping[str, np.ndarray]) -> Arrays:
        arrays: Arrays = {}
        for key, slot in self._slots.items():
            if key in self.frozen:
                continue
            arrays.update(
                zip(slot.names, packed[key], strict=True) if slot.names else {key: packed[key]}
            )
        return arrays

    def create_variables(self) -> dict[str, tf.Variable]:
        """Variables of zeros, for the engine to fill from `pack`."""
        return {key: zeros_variable(key, shape) for key, shape in self.shapes.items()}


def zeros_variable(name: str, shape: tuple[int, ...], dtype: tf.DType = tf.float32) -> tf.Variable:
    # A callable, because TPUEstimator builds variables inside a function body.
    return tf.Variable(lambda: tf.zeros(shape, dtype), trainable=False, name=name, dtype=dtype)
