"""Images from a checkpoint: the averaged generator, with standing statistics."""

from collections.abc import Mapping

import numpy as np
import safetensors.numpy
import scipy
import tensorflow as tf

from configs.config import LENGTHS, Config
from configs.hardware import Hardware
from model.forward import Forward
from model.gan import build_gan, to_pixels
from model.norm import norm_channels
from model.ops.form import choose_form
from model.spectral import settled_values
from plumbing.console import log
from plumbing.memo import remembered
from training import checkpoints
from training.devices import Placement, devices_of
from training.layout import EMA
from training.run import RunFolder
from training.state import GLOBAL_STEP, MOMENTS, SIGMA, check_belongs, zeros_variable

_Values = tuple[dict[str, tf.Tensor], dict[str, tf.Tensor]]  # Weights and moments.

_LATENT_BLOCK = 256
_STANDING_SEED = 2**31  # Beyond any --seed.


def truncate(z: np.ndarray, threshold: float) -> np.ndarray:
    """Normal entries -> float32 ones from the normal distribution cut off there. 0: no cut."""
    if threshold:
        # By quantile and not by redrawing, so that a latent keeps its look as the cut moves.
        share, places = (scipy.special.erf(x / np.sqrt(2)) for x in (threshold, z.astype(float)))
        z = np.sqrt(2) * scipy.special.erfinv(share * places)
    return z.astype(np.float32)


class Sampler:
    """Runs on the host's CPU, or on the devices of `strategy`. Writes nothing.

    After `load` or `use`, an image depends only on its own latent and label.
    """

    def __init__(self, run: RunFolder, strategy: Placement = None):
        self.run, devices = run, devices_of(strategy)
        gan = self._gan = build_gan(run.config, run.data)
        self.generator, self.image_shape = gan.generator, gan.image_shape
        self.z_size = gan.generator.z_size
        hardware = Hardware("tpu" if devices.kind == "tpu" else "cpu")
        self.form = choose_form(run.config, hardware).for_inference()
        self.batch_size = int(np.clip(2**18 // np.prod(run.config.resolution), 16, 64))
        self.replicas = devices.count
        with devices.scope():
            self.weights = {w.name: zeros_variable(w.name, w.shape) for w in gan.generator.weights}
            self.moments = {
                path: zeros_variable(path + MOMENTS, (2, channels))
                for path, channels in norm_channels(gan.generator).items()
            }
        self._has_said_so = False
        settings = run.config.to_json() | dict.fromkeys([*LENGTHS, "seed"])
        self._identity = repr((settings, tf.__version__, type(devices).__name__, devices.kind))
        self._measure = devices.compile(self._moments_of, self.weights)
        self._render = devices.compile(self._pixels_of, (self.weights, self.moments))

    def load(self, step: int) -> None:
        with checkpoints.hold(self.run.path, step):
            wanted = (EMA, MOMENTS, SIGMA, GLOBAL_STEP)
            arrays = checkpoints.load(self.run.path, step, lambda name: name.endswith(wanted))
        self.use(arrays)

    def use(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Takes the averaged weights from a checkpoint's entries, and measures their statistics."""
        check_belongs(arrays, self._gan, self.run.path)
        weights = self.generator.weights
        averaged = {weight.name: arrays[weight.name + EMA] for weight in weights}
        given = {name for name in averaged if name + SIGMA in arrays}
        averaged |= {name: averaged[name] / arrays[name + SIGMA] for name in given}
        spectral = {weight.name for weight in weights if weight.spectral} - given
        for name, value in settled_values(averaged, spectral).items():
            self.weights[name].assign(value)
        self._measure.reload()
        if passes := self._standing_passes(arrays):
            step = int(arrays[GLOBAL_STEP]) if GLOBAL_STEP in arrays else None
            arrays = self._standing_moments(passes * self.batch_size, step)
        for path, variable in self.moments.items():
            variable.assign(arrays[path + MOMENTS])
        self._render.reload()

    def _standing_passes(self, arrays: Mapping[str, np.ndarray]) -> int:
        """0 if the checkpoint's own moments are asked for, and fit."""
        passes = self.run.config.standing_passes
        # Training keeps the moments of the raw generator, which soon parts from its average.
        is_trained = not self.run.data.is_imported
        if not passes and (is_trained or self.generator.norm.path + MOMENTS not in arrays):
            passes = Config().standing_passes
            if not self._has_said_so:
                cause = (
                    "The stored moments do not fit the averaged weights of a trained run"
                    if is_trained
                    else "These weights came without moments"
                )
                log.info(f"{cause}, so --standing_passes=0 measures them anew, in {passes} passes.")
            self._has_said_so = True
        return passes

    def _standing_moments(self, count: int, step: int | None) -> dict[str, np.ndarray]:
        """Each norm's mean moments over the batches of `count` samples."""
        z, labels = self.latents(count, _STANDING_SEED), self.run.labels_at(step).cycled(count)

        def measure() -> bytes:
            passes, at_once = list[dict](), self.replicas * self.batch_size
            for rows in (slice(start, start + at_once) for start in range(0, count, at_once)):
                passes += self._measure.map(self.batch_size, z[rows], labels[rows])
            means = {path: np.mean([one[path] for one in passes], 0) for path in self.moments}
            return safetensors.numpy.save({path + MOMENTS: mean for path, mean in means.items()})

        arrays = labels.stored, *(weight.numpy() for weight in self.weights.values())
        causes = [self._identity.encode(), *(x.tobytes() for x in arrays)]
        return safetensors.numpy.load(remembered("moments", causes, measure))

    def latents(self, count: int, seed: int, start: int = 0, truncation: float = 0.0) -> np.ndarray:
        """Rows `start` to `start + count` of the seed's endless float32 [N, z_size] stream.

        With `truncation`, entries follow the normal distribution cut off at that threshold.
        """
        first, offset = divmod(start, _LATENT_BLOCK)
        blocks = [
            np.random.RandomState([seed, block]).standard_normal((_LATENT_BLOCK, self.z_size))
            for block in range(first, (start + count) // _LATENT_BLOCK + 1)
        ]
        return truncate(np.concatenate(blocks)[offset : offset + count], truncation)

    def labels(self, count: int, start: int = 0) -> np.ndarray:
        """Rows of an endless float32 [N, K] stream that is distributed as the data's labels."""
        return self.run.label_rows.cycled(count, start)[:]

    def generate(self, z: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Shapes: z [N, z_size], labels [N, K] -> uint8 [N, H, W, C]."""
        images = np.empty((len(z), *self.image_shape), np.uint8)
        for index, batch in enumerate(self._render.map(self.batch_size, z, labels)):
            rows = images[index * self.batch_size :][: self.batch_size]
            rows[:] = batch[: len(rows)]
        return images

    def pixels(self, z: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """`generate` on tensors, for a batch of any size, known or not."""
        return to_pixels(self.images(z, labels))

    def images(self, z: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        """`pixels` before rounding: float32 in [-1, 1], with gradients."""
        values = tf.nest.map_structure(tf.convert_to_tensor, (self.weights, self.moments))
        return self._images_of(values, z, labels)

    def _images_of(self, values: _Values, z: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        weights, moments = values
        return self.generator(Forward(weights, self.form, moments=moments), z, labels)

    def _pixels_of(self, values: _Values, z: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return to_pixels(self._images_of(values, z, labels))

    def _moments_of(
        self, weights: dict[str, tf.Tensor], z: tf.Tensor, labels: tf.Tensor
    ) -> dict[str, tf.Tensor]:
        forward = Forward(weights, self.form)
        self.generator(forward, z, labels)
        return forward.moments
