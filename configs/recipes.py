"""`--recipe`: networks, an optimiser and rates that are in balance, as one choice."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from configs.architectures import ARCHITECTURES
from configs.hardware import Hardware
from configs.size import round_up

Settings = dict[str, Any]
_CORE_HOURS_FOR_AN_OCTAVE, _CORE_HOURS_FOR_EVERY_OCTAVE = 0.5, 4


@dataclasses.dataclass(frozen=True)
class Recipe:
    title: str
    settings: Settings
    # (the settings so far, the hardware) -> the learning rates.
    rates: Callable[[Mapping[str, Any], Hardware], Settings]
    # D memorises few images after this many passes, and then gets this augmentation. For pixels
    # alone it adapts, since a fixed amount can kill a narrow D.
    passes_to_memorise: int
    augmentation: Settings
    widest_ch: int  # On an accelerator.
    large_cpu_batch: int = 16  # Above 64 px, unless the stages have their own.
    narrowest_tpu_ch: int = 0  # Less would leave the matrix units partly empty, and save no time.
    least_augment: tuple[str, ...] = ()
    # (the settings so far, the hardware) -> each stage's share of the time, and its own settings.
    stages: Callable[[Mapping[str, Any], Hardware], list[tuple[float, Settings]]] = lambda *_: [
        (1.0, {})
    ]


def _biggan_rates(settings: Mapping[str, Any], hardware: Hardware) -> Settings:
    if hardware.kind != "cpu" and min(settings["resolution"]) < 64:
        return {"g_lr": 2e-4, "d_lr": 2e-4, "d_steps": 2}  # BigGAN-PyTorch's for CIFAR-10.
    if hardware.kind != "cpu":
        return {"g_lr": 1e-4, "d_lr": 4e-4}  # And for ImageNet.
    # At twice these rates, a narrow discriminator's units die within 2,000 steps.
    return {"g_lr": 5e-4, "d_lr": 1e-3} if settings["ch"] <= 16 else {"g_lr": 2e-4, "d_lr": 4e-4}


def _pyramid_rates(settings: Mapping[str, Any], hardware: Hardware) -> Settings:
    """G's long steps make its kernels grow, so under spectral norm they shorten by themselves.

    An export's kernels have a norm of 1 again, and such steps would wipe out what they know.
    """
    return {"g_lr": 5e-4 if settings["init_from"] else 2e-3, "d_lr": 2e-3}


def _pyramid_stages(
    settings: Mapping[str, Any], hardware: Hardware
) -> list[tuple[float, Settings]]:
    """Shapes are learnt at a small size, and detail at the end."""
    sizes = ARCHITECTURES[settings["architecture"]].trained_sizes(settings["resolution"])
    is_cpu, parts = hardware.kind == "cpu", hardware.replicas * settings["accumulation"]
    coarse, *larger = sides = [min(size) for size in sizes]
    core_hours = settings["train_hours"] * hardware.cores
    if is_cpu and core_hours < _CORE_HOURS_FOR_EVERY_OCTAVE:
        larger = larger[:1]  # A short time on fine detail leaves a texture of worms.
    if is_cpu and 0 < core_hours < _CORE_HOURS_FOR_AN_OCTAVE:
        larger = []  # And detail on young shapes only sharpens their faults.
    larger = sorted({*larger[:1], *larger[-1:]})
    rest = (0.25 if is_cpu else 0.8) * bool(larger)
    stages = []
    for share, side in [(1 - rest, coarse), *((rest / len(larger), side) for side in larger)]:
        own: Settings = {"train_resolution": side * (side < sides[-1])}
        if settings["discriminator"] == "features":
            # One size for all stages: at another the traits differ, and samples lose their look.
            own |= {"backbone": "efficientnet_lite0", "backbone_resolution": 96 if is_cpu else 160}
        if is_cpu:
            own["batch_size"] = round_up(16 if side < 256 else 8, parts)
        stages.append((share, own))
    return stages


_MUON = {"optimizer": "muon", "reuse_fakes": True, "ema_ramp": 0.125}

RECIPES = {
    "pyramid": Recipe(
        "the pyramid recipe",
        {
            "architecture": "pyramid",
            "enlargement": "sharp",
            "discriminator": "features",
            "traits": 16,
            **_MUON,
        },
        rates=_pyramid_rates,
        passes_to_memorise=100,
        augmentation={"augment": ("color", "shift", "cutout")},
        widest_ch=64,
        narrowest_tpu_ch=64,
        # Unless its input varies, G finds patterns that fool a frozen network.
        least_augment=("shift",),
        stages=_pyramid_stages,
    ),
    "light": Recipe(
        "the light recipe",
        {"architecture": "biggan_light", **_MUON},
        rates=lambda *_: {"g_lr": 5e-4, "d_lr": 2e-3},
        # Under Muon, D memorises sooner, and G drops modes if augmentation holds D back too far.
        passes_to_memorise=30,
        augmentation={"augment": ("color", "translation", "cutout"), "ada_target": 0.3},
        large_cpu_batch=32,
        widest_ch=32,
    ),
    "biggan": Recipe(
        "BigGAN's own recipe",
        {"architecture": "biggan", "optimizer": "adam", "reuse_fakes": False, "ema_ramp": 0.0},
        rates=_biggan_rates,
        passes_to_memorise=100,
        augmentation={"augment": ("translation", "cutout"), "ada_target": 0.2},
        widest_ch=96,
    ),
}


def recipe_of(architecture: str) -> str:
    """For weights that came without the name of a recipe."""
    owners = (name for name in RECIPES if RECIPES[name].settings["architecture"] == architecture)
    return next(owners, "biggan")
