"""`--config=auto`: a width, a batch and a length that suit the data and the hardware."""

import math
from collections.abc import Mapping
from typing import Any

from configs.architectures import ARCHITECTURES
from configs.config import DEFAULTS, LENGTHS
from configs.data_description import DataDescription
from configs.hardware import Hardware
from configs.recipes import RECIPES, Recipe, Settings
from configs.size import round_up

SMALL_DATA, _LARGE_DATA, _LARGEST_LIGHT_SIDE = 20_000, 500_000, 64
_ADA_PASSES, _SLOWEST_ADA_KIMG = 100, 500.0
_CORE_HOURS_AT_NARROWEST = 0.125  # From eight times that, it has stopped gaining.
AUGMENTATION = ("augment", "ada_target", "ada_kimg")
# Chosen for the run's length, and so again whenever that is raised.
BY_LENGTH = (*AUGMENTATION, "ema_decay")


class Choices(dict[str, Any]):
    """Settings, with a reason for each that was chosen. One that is not there has its default."""

    def __init__(self, given: Mapping[str, Any]):
        super().__init__(given)
        self.reasons: dict[str, str] = {}

    def __missing__(self, name: str) -> Any:
        return DEFAULTS[name]

    def choose(self, reason: str, **settings: Any) -> None:
        """Leaves alone what is settled."""
        for name, value in settings.items():
            if name not in self:
                self[name], self.reasons[name] = value, reason

    @property
    def reals_per_step(self) -> int:
        return self["batch_size"] * self["d_steps"]


def choose_recipe(choices: Choices, data: DataDescription, hardware: Hardware) -> None:
    if hardware.kind != "cpu" and data.count >= _LARGE_DATA:
        choices.choose("the published one, for work of this size", recipe="biggan")
    if min(choices["resolution"]) > _LARGEST_LIGHT_SIDE:
        choices.choose("it learns large pictures at a small size first", recipe="pyramid")
    choices.choose("it learns small pictures quickly, with no download", recipe="light")


def choose_size(choices: Choices, data: DataDescription, hardware: Hardware, speed: float) -> None:
    """`speed` is the hardware's, in reference cores."""
    recipe, size = RECIPES[choices["recipe"]], choices["resolution"]
    architecture, parts = ARCHITECTURES[choices["architecture"]], hardware.replicas
    parts *= choices["accumulation"]
    narrowest = recipe.narrowest_tpu_ch * (hardware.kind == "tpu")
    if hours := choices["train_hours"]:
        # Twice the width takes three times as long for a step, and needs more steps to pay.
        doublings = int(math.log(max(hours * speed / _CORE_HOURS_AT_NARROWEST, 1), 8))
        ch = min(architecture.narrow_ch << doublings, recipe.widest_ch)
        choices.choose(f"for {hours:g} hours of this hardware", ch=max(ch, narrowest))
    if hardware.kind == "cpu":
        choices.choose("a small model, for a CPU", ch=architecture.narrow_ch, embedding_size=32)
        if architecture.grows:
            choices.choose("width costs little at small sizes", shapes_ch=2 * choices["ch"])
        images = 32 if min(size) <= 64 else recipe.large_cpu_batch
        choices.choose("a small batch, for a CPU", batch_size=round_up(images, parts))
        choices.choose("scoring shares the CPU with training", eval_images=2048)
        return
    ch = 32 if data.count < 5000 else 64 if data.count < _LARGE_DATA else 96
    choices.choose(f"for {data.count} images", ch=min(max(ch, narrowest), recipe.widest_ch))
    sides = [side for side in architecture.geometry_of(size).attention_sides if side <= 64]
    if min(size) >= 128 and sides:
        choices.choose("where the published networks attend", attention_resolution=max(sides))
    fits = max(2, min(32, 2**20 // math.prod(size))) * parts
    useful = 64 if data.count < SMALL_DATA else 256 if data.count < _LARGE_DATA else 2048
    reason = f"for {data.count} images of {min(size)} px on {hardware}"
    choices.choose(reason, batch_size=round_up(min(fits, useful), parts))


def choose_length(choices: Choices, data: DataDescription, hardware: Hardware) -> None:
    if any(choices.get(name) for name in LENGTHS):
        return
    if hardware.kind == "cpu":
        choices.choose("a first run on a CPU; raise it to go on", train_steps=4000)
    images = min(max(200 * data.count, 3_000_000), 250_000_000)
    steps = round_up(math.ceil(images / choices.reals_per_step), 1000)
    choices.choose(f"to show {images // 1000} thousand images", train_steps=steps)


def choose_for_length(choices: Choices, data: DataDescription, hardware: Hardware) -> None:
    fit_to_length(choices, data)
    start = 0 if choices["ema_ramp"] else _window(choices)
    choices.choose("the average begins here", ema_start=start)
    steps = max(choices["train_steps"], 2000)
    interval = 500 if hardware.kind == "cpu" else min(round_up(steps // 40, 500), 2500)
    choices.choose("a grid and a score this often", save_checkpoints_steps=interval)
    if hardware.kind == "cpu":
        choices.choose("and sooner if the steps are slow", save_checkpoints_minutes=5.0)


def fit_to_length(choices: Choices, data: DataDescription) -> None:
    """Chooses those of `BY_LENGTH` that are open."""
    recipe = RECIPES[choices["recipe"]]
    passes = choices["train_steps"] * choices.reals_per_step // data.count
    is_long = passes >= recipe.passes_to_memorise
    # The steps that fit into hours are only a guess as yet, and ADA augments only as needed.
    may_be_long = is_long or (choices["train_hours"] and "ada_target" in recipe.augmentation)
    if data.count < SMALL_DATA and may_be_long and "augment" not in choices:
        reason = f"D would memorise {data.count} images" + f" that it sees {passes} times" * is_long
        choices.choose(reason, **small_data_settings(recipe, data.count))
    if choices["ada_target"]:
        choices.choose("--ada_target adapts them", augment=recipe.augmentation["augment"])
    if recipe.least_augment:
        choices.choose(recipe.title, augment=recipe.least_augment)
    window = _window(choices)
    reason = f"averages the last {window} steps {'at most' if choices['ema_ramp'] else 'or so'}"
    choices.choose(reason, ema_decay=round(1 - 1 / window, 6))


def small_data_settings(recipe: Recipe, count: int) -> Settings:
    """The probability can cross its range in the time that D needs to memorise `count` images."""
    speed = {"ada_kimg": min(_ADA_PASSES * count / 1000, _SLOWEST_ADA_KIMG)}
    return recipe.augmentation | (speed if "ada_target" in recipe.augmentation else {})


def _window(choices: Choices) -> int:
    # A short trial is often extended, so it gets the average of a run worth looking at.
    steps, ramp = max(choices["train_steps"], 2000), choices["ema_ramp"]
    return min(max(round(steps * ramp), 1000) if ramp else steps // 20, 10_000)
