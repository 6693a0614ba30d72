"""Settles a run's Config. Everything here is a pure function: it reads no file and no network."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from configs import auto
from configs.architectures import ARCHITECTURES
from configs.auto import Choices
from configs.config import DEFAULTS, LENGTHS, OPTIONS, Config, parse_settings
from configs.data_description import DataDescription
from configs.geometry import SMALLEST_SIDE, geometry_of, is_buildable, nearest_sizes
from configs.hardware import Hardware
from configs.option import Scope, spell
from configs.recipes import RECIPES, Settings, recipe_of
from configs.stages import Plan, first_plan
from plumbing.errors import UserError

# Attention holds a score for every pair of positions: 4 GiB an image at a side of 256.
_LARGEST_ATTENTION = 128
_SMALLEST_BACKBONE_SIDE = 32
_WARMUP_STEPS = 200

# What fine-tuning inherits. Without the first, the source's weights would mean something else.
_ALWAYS = ("resolution", "z_chunk", "norm_epsilon", "enlargement", "traits", "shapes_ch")
_OF_G = ("ch", "conditioning", "embedding_size", "attention_resolution")
_OF_D = ("discriminator", "last_layer")
_OF_A_BACKBONE = ("backbone", "backbone_dir", "backbone_resolution")


class Parent(NamedTuple):
    """What --init_from names."""

    config: Config
    has_discriminator: bool


class Resolved(NamedTuple):
    config: Config  # Of the last stage.
    reasons: dict[str, str]  # For each setting that was chosen.
    plan: Plan


def resolve(
    given: Mapping[str, Any],
    preset: Mapping[str, Any] | None,
    data: DataDescription,
    hardware: Hardware,
    parent: Parent | None = None,
    speed: float = 1.0,
) -> Resolved:
    """A new run. No preset means `auto`. `speed` is the hardware's, in reference cores."""
    choices = Choices(parse_settings(_over_preset(given, preset)))
    _choose_labels(choices, data)
    if parent:
        _inherit(choices, parent, is_auto=preset is None)
    _choose_resolution(choices, data)
    auto.choose_recipe(choices, data, hardware)
    recipe = RECIPES[choices["recipe"]]
    choices.choose(recipe.title, **recipe.settings)
    shares = _choose_stages(choices, hardware, has_parent=bool(parent))
    if preset is None:
        auto.choose_size(choices, data, hardware, speed)
    # A preset of BigGAN's own recipe has its published rates, or the defaults.
    if preset is None or not (choices["recipe"] == preset.get("recipe", "biggan") == "biggan"):
        choices.choose(recipe.title, **recipe.rates(choices, hardware))
    if "attention_resolution" not in given:
        _drop_attention_that_cannot_fit(choices)
    if preset is None:
        auto.choose_length(choices, data, hardware)
    plan = first_plan(Config(**choices), shares, speed)
    choices |= {"train_steps": plan[-1].until, "train_kimg": 0.0}
    if preset is None:
        auto.choose_for_length(choices, data, hardware)
    if hardware.kind == "cpu":
        choices.choose("a CPU's steps are slow", save_summary_steps=10)
    if hardware.kind == "tpu":
        choices.choose("a TPU may be taken away without a signal", save_checkpoints_minutes=10.0)
    config = Config(**choices)
    check_config(config)
    return Resolved(config, choices.reasons, plan)


def _choose_stages(
    choices: Choices, hardware: Hardware, has_parent: bool
) -> list[tuple[float, Settings]]:
    """Chooses the last stage's settings. What is settled already holds in every stage."""
    recipe = RECIPES[choices["recipe"]]
    shares = [
        (share, {name: value for name, value in settings.items() if name not in choices})
        for share, settings in recipe.stages(choices, hardware)
    ]
    if has_parent:  # A trained generator needs no early stages, and may have any octave trained.
        shares = shares[-1:]
        shares[0][1].pop("train_resolution", None)
    choices.choose(recipe.title, **shares[-1][1])
    return shares


def left_to_the_length(open_before: Collection[str], given: Collection[str]) -> tuple[str, ...]:
    """Of `auto.BY_LENGTH`, those that are still auto's to choose once these flags are given."""
    fixed = {*given, *(auto.AUGMENTATION if "augment" in given else ())}
    return tuple(name for name in open_before if name not in fixed)


def refitted(
    config: Config, names: Collection[str], data: DataDescription
) -> tuple[Config, dict[str, str]]:
    """`config` with these chosen for its length, and a reason for each that has changed."""
    choices = Choices({name: value for name, value in vars(config).items() if name not in names})
    auto.fit_to_length(choices, data)
    changes = {name: choices[name] for name in names if choices[name] != getattr(config, name)}
    reasons = {name: choices.reasons.get(name, "for the run's length") for name in changes}
    return dataclasses.replace(config, **changes), reasons


def resumed_config(given: Mapping[str, Any], stored: Mapping[str, Any], run_dir: str) -> Config:
    """The Config of an existing run. A flag that would change its model is refused."""
    before = Config(**stored)
    given = _without_auto(given)
    changes = [
        f"--{name}={spell(value)} (the run has {spell(getattr(before, name)) or 'none'})"
        for name, value in given.items()
        if OPTIONS[name].scope is Scope.MODEL and value != getattr(before, name)
    ]
    if changes:
        raise UserError(
            f"{run_dir} holds a run whose model cannot change: {', '.join(changes)}. "
            "Leave that out to go on with this run, or give a new --model_dir."
        )
    if given.get("train_steps") or given.get("train_kimg"):
        given["train_hours"] = 0.0
    config = Config(**{**stored, **given})
    check_config(config)
    return config


def check_config(config: Config) -> None:
    """Refuses flags that are each valid but cannot work together."""
    geometry = config.geometry
    sides = [side for side in geometry.attention_sides if side <= _LARGEST_ATTENTION]
    if config.attention_resolution not in (0, *sides):
        raise UserError(
            f"--attention_resolution={config.attention_resolution} does not suit "
            f"{config.resolution} px images. Use one of {', '.join(map(str, sides))}, or 0."
        )
    architecture = ARCHITECTURES[config.architecture]
    if config.conditioning not in architecture.conditionings:
        needed = " or ".join(f"--conditioning={name}" for name in architecture.conditionings)
        raise UserError(f"--architecture={config.architecture} needs {needed}.")
    if config.train_resolution and not architecture.grows:
        raise UserError(
            f"--architecture={config.architecture} trains at its full size only. Leave out "
            "--train_resolution, or use --recipe=pyramid."
        )
    if config.traits > config.z_chunk:
        raise UserError(
            f"--traits={config.traits} is more than G's first layer reads of z. "
            f"Use {config.z_chunk} or fewer, or raise --z_chunk."
        )
    if config.ada_target and not config.augment:
        raise UserError(
            "--ada_target adapts --augment, which is none. Add --augment=color,translation,cutout."
        )
    blocks = architecture.d_blocks(geometry)
    if config.freeze_d > blocks:
        raise UserError(
            f"--freeze_d={config.freeze_d}, but this discriminator has {blocks} blocks. "
            f"Use 0 to {blocks}."
        )
    _check_discriminator(config)
    config.pass_batch(replicas=1)


def _check_discriminator(config: Config) -> None:
    if not config.has_backbone and config.mode != "project":  # Projection has a backbone too.
        for name in _OF_A_BACKBONE:
            if (value := getattr(config, name)) != DEFAULTS[name]:
                raise UserError(
                    f"--{name}={value} does nothing for --discriminator={config.discriminator}. "
                    "Add --discriminator=projected or --discriminator=both, or leave it out."
                )
    if 0 < config.backbone_resolution < _SMALLEST_BACKBONE_SIDE:
        raise UserError(
            f"--backbone_resolution={config.backbone_resolution} leaves the backbone too little "
            f"to see. Use {_SMALLEST_BACKBONE_SIDE} or more, or 0."
        )
    if config.freeze_d and config.discriminator == "projected":
        raise UserError(
            f"--freeze_d={config.freeze_d} freezes blocks that --discriminator=projected does not "
            "have, and its backbone is always frozen. Leave it out."
        )
    if config.d_conditioning == "d2dce" and config.labels != "classes":
        raise UserError(
            f"--d_conditioning=d2dce sets classes against each other, and --labels is "
            f"{config.labels}. Give data with classes, or use --d_conditioning=projection."
        )


def _over_preset(given: Mapping[str, Any], preset: Mapping[str, Any] | None) -> dict[str, Any]:
    """Without `recipe` if that is still to be chosen."""
    settings = {} if preset is None else {"recipe": "biggan", **preset}
    if any(given.get(name) for name in LENGTHS):
        settings = {name: value for name, value in settings.items() if name not in LENGTHS}
    if given.get("recipe", "auto") not in ("auto", settings.get("recipe")):
        for name in (*RECIPES[given["recipe"]].settings, "g_lr", "d_lr"):
            settings.pop(name, None)
    return _without_auto(settings) | _without_auto(given)


def _without_auto(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if (name, value) != ("recipe", "auto")}


def _inherit(choices: Choices, parent: Parent, is_auto: bool) -> None:
    theirs, reason = parent.config, "as in --init_from"
    kind = choices.get("discriminator", theirs.discriminator if is_auto else "biggan")
    keeps_d = parent.has_discriminator and {kind, theirs.discriminator} != {"biggan", "projected"}
    names = [*_ALWAYS, *_OF_G * is_auto, *["architecture"] * (is_auto or "recipe" not in choices)]
    if is_auto and keeps_d:
        names += _OF_D + _OF_A_BACKBONE * (kind != "biggan")
        names += ["d_conditioning"] * (choices["labels"] == "classes")
    recipe = recipe_of(theirs.architecture) if theirs.recipe == "auto" else theirs.recipe
    choices.choose(reason, recipe=recipe, **{name: getattr(theirs, name) for name in names})
    if not keeps_d:
        choices.choose("a new discriminator has nothing to teach yet", d_warmup_steps=_WARMUP_STEPS)


def _choose_resolution(choices: Choices, data: DataDescription) -> None:
    size = data.natural_size
    if is_buildable(size):
        choices.choose("the data's size", resolution=size)
    elif min(size) >= SMALLEST_SIDE:
        reason = f"the nearest size below the data's {size} that the networks can make"
        choices.choose(reason, resolution=nearest_sizes(size)[0])
    elif "resolution" not in choices:
        raise UserError(
            f"The images are {size} px, and the networks need {SMALLEST_SIDE} px or more. "
            f"Write them again with `dataset_tool.py create --resolution {SMALLEST_SIDE}`."
        )
    geometry_of(choices["resolution"])


def _choose_labels(choices: Choices, data: DataDescription) -> None:
    if data.num_classes:
        choices.choose(f"the data has {data.num_classes} classes", labels="classes")
    elif data.vector_size:
        reason = f"the data has {data.vector_size}; --labels=none ignores them"
        choices.choose(reason, labels="attributes")
    else:
        choices.choose("the data has none", labels="none")


def _drop_attention_that_cannot_fit(choices: Choices) -> None:
    size, side = choices["resolution"], choices["attention_resolution"]
    if side not in (0, *ARCHITECTURES[choices["architecture"]].geometry_of(size).attention_sides):
        del choices["attention_resolution"]
        choices.choose(f"attention at {side} does not suit {size} px", attention_resolution=0)
