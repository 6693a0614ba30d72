"""`--config=auto`: a recipe sized from the data, the run's length and the hardware."""

from collections.abc import Mapping
from typing import Any

from configs.architectures import ARCHITECTURES
from configs.config import Config
from configs.data_description import DataDescription
from configs.hardware import Hardware
from configs.presets import LIGHT, biggan_flag

# A discriminator memorises few images that it sees often. Adaptive augmentation holds it back
# only as far as it does: a fixed amount can kill a narrow one (docs/quality.md).
SMALL_DATA, _EPOCHS_TO_MEMORISE = 20_000, 100
SMALL_DATA_SETTINGS: dict[str, Any] = {"augment": ("translation", "cutout"), "ada_target": 0.2}
_SLOWEST_ADA_KIMG = 500.0
# Under Muon, D memorises sooner, and G drops modes if augmentation holds D back too far.
_LIGHT_EPOCHS_TO_MEMORISE, _LIGHT_ADA_TARGET = 30, 0.3
_LARGE_DATA, _LARGEST_LIGHT_SIDE = 500_000, 64
_EVERY_AUGMENT = ("color", "translation", "cutout")


def small_data_settings(count: int) -> dict[str, Any]:
    """The probability can cross its range in the time that D needs to memorise `count` images."""
    kimg = min(_EPOCHS_TO_MEMORISE * count / 1000, _SLOWEST_ADA_KIMG)
    return {**SMALL_DATA_SETTINGS, "ada_kimg": kimg}


class Choices:
    """Settings with their reasons. One that the user gave is left alone."""

    def __init__(self, given: Mapping[str, Any]):
        self.settings = dict(given)
        self.reasons: dict[str, str] = {}

    def choose(self, reason: str, **settings: Any) -> None:
        for name, value in settings.items():
            if name not in self.settings:
                self.settings[name], self.reasons[name] = value, reason

    @property
    def config(self) -> Config:
        return Config(**self.settings)


def choose_recipe(choices: Choices, data: DataDescription, hardware: Hardware) -> None:
    """Fills `choices`, whose resolution is settled, with everything else."""
    _choose_light_or_biggan(choices, data, hardware)
    if hardware.kind == "cpu":
        _size_for_cpu(choices, hardware)
    else:
        _size_for_accelerator(choices, data, hardware)
    config = choices.config
    steps = config.steps_for(config.train_kimg * 1000) or config.train_steps
    epochs = steps * config.reals_per_step // data.count
    if config.has_backbone:
        choices.choose("Projected GAN's, for a D on frozen features", augment=_EVERY_AUGMENT)
    is_light = config.optimizer == "muon"
    enough = _LIGHT_EPOCHS_TO_MEMORISE if is_light else _EPOCHS_TO_MEMORISE
    if data.count < SMALL_DATA and epochs >= enough and "augment" not in choices.settings:
        reason = f"D would memorise {data.count} images that it sees {epochs} times"
        if is_light:
            choices.choose(reason, augment=_EVERY_AUGMENT, ada_target=_LIGHT_ADA_TARGET)
        choices.choose(reason, **small_data_settings(data.count))
    if config.ada_target:
        choices.choose("--ada_target adapts them", augment=SMALL_DATA_SETTINGS["augment"])
    _fit_to_length(choices, steps, hardware)


def _choose_light_or_biggan(choices: Choices, data: DataDescription, hardware: Hardware) -> None:
    is_asked = any(choices.settings.get(n) == LIGHT[n] for n in ("architecture", "optimizer"))
    is_small = data.count < _LARGE_DATA and min(choices.config.resolution) <= _LARGEST_LIGHT_SIDE
    other = "--architecture=biggan_light is the faster recipe"
    if flag := biggan_flag(choices.settings):
        choices.choose(f"BigGAN's own, which --{flag} suits; {other}", architecture="biggan")
    elif hardware.kind == "cpu" or is_small or is_asked:
        choices.choose("the light recipe, which learns most in a given time", **LIGHT)
    else:
        reason = f"the published networks, for work of this size; {other}, but unproven there"
        choices.choose(reason, architecture="biggan")


def _size_for_cpu(choices: Choices, hardware: Hardware) -> None:
    config = choices.config
    side = min(config.resolution)
    narrow = ARCHITECTURES[config.architecture].narrow_ch
    choices.choose("a small model, for a CPU", ch=narrow, embedding_size=32)
    images = 32 if side <= 64 or config.optimizer == "muon" else 16
    batch = _round_up(images, hardware.replicas * config.accumulation)
    choices.choose("a small batch, for a CPU", batch_size=batch)
    if choices.config.ch <= 16:
        # At twice these rates, a narrow discriminator's units die within 2,000 steps.
        choices.choose("narrow networks take large steps", g_lr=5e-4, d_lr=1e-3)
    else:
        choices.choose("the usual rates at this width", g_lr=2e-4, d_lr=4e-4)
    if not config.train_kimg:
        choices.choose("a first run on a CPU; raise it to go on", train_steps=4000)
    choices.choose("scoring shares the CPU with training", eval_images=2048)


def _size_for_accelerator(choices: Choices, data: DataDescription, hardware: Hardware) -> None:
    config = choices.config
    side = min(config.resolution)
    is_light = config.optimizer == "muon"
    ch = 32 if data.count < 5000 or is_light else 64 if data.count < _LARGE_DATA else 96
    choices.choose(f"for {data.count} images", ch=ch)
    sides = config.geometry.attention_sides
    if side >= 128:
        attention = max(short for short in sides if short <= 64)
        choices.choose("where the published networks attend", attention_resolution=attention)
    pixels = config.resolution.height * config.resolution.width
    fits = max(2, min(32, 2**20 // pixels)) * hardware.replicas * config.accumulation
    useful = 64 if data.count < SMALL_DATA else 256 if data.count < _LARGE_DATA else 2048
    batch = _round_up(min(fits, useful), hardware.replicas * config.accumulation)
    choices.choose(f"for {data.count} images of {side} px on {hardware}", batch_size=batch)
    if side < 64 and not is_light:
        choices.choose("BigGAN-PyTorch's CIFAR-10 rates", g_lr=2e-4, d_lr=2e-4, d_steps=2)
    else:
        choices.choose("BigGAN-PyTorch's ImageNet rates", g_lr=1e-4, d_lr=4e-4)
    if not config.train_kimg:
        images = min(max(200 * data.count, 3_000_000), 250_000_000)
        steps = _round_up(choices.config.steps_for(images), 1000)
        choices.choose(f"to show {images // 1000} thousand images", train_steps=steps)


def _fit_to_length(choices: Choices, steps: int, hardware: Hardware) -> None:
    # A short trial is often extended, so it gets the settings of a run worth looking at.
    steps = max(steps, 2000)
    ramp = choices.config.ema_ramp
    window = min(max(round(steps * ramp), 1000) if ramp else steps // 20, 10_000)
    choices.choose(
        f"averages the last {window} steps {'at most' if ramp else 'or so'}",
        ema_decay=round(1 - 1 / window, 6),
        ema_start=0 if ramp else window,
    )
    interval = 500 if hardware.kind == "cpu" else min(_round_up(steps // 40, 500), 2500)
    choices.choose("a grid and a score this often", save_checkpoints_steps=interval)


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
