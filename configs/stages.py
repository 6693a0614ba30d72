"""A run's plan: stages that follow each other, each with a few settings of its own."""

import dataclasses
import math
from collections.abc import Collection, Sequence

from configs.architectures import ARCHITECTURES
from configs.config import Config
from configs.hardware import Hardware
from configs.recipes import RECIPES, Settings

LAST_STEP = 2**31 - 1
# On the reference core, an EPYC's with bfloat16: a real image of 64 px at ch 8, and the backbone's.
_IMAGE_SECONDS, _BACKBONE_SECONDS = 0.0045, 0.004


@dataclasses.dataclass(frozen=True)
class Stage:
    until: int  # The step at which it ends.
    settings: Settings = dataclasses.field(default_factory=dict)  # Over the last stage's.
    seconds: float = 0.0  # For a step: a guess, or under --train_hours what was measured.

    def of(self, config: Config) -> Config:
        return dataclasses.replace(
            config, **self.settings, train_steps=min(self.until, config.train_steps)
        )


Plan = tuple[Stage, ...]


def guessed_seconds(config: Config, speed: float) -> float:
    """For a step, on hardware that does the work of `speed` reference cores."""
    area = math.prod(config.trained_size) / 64**2
    if ARCHITECTURES[config.architecture].grows:
        area = 1 + area / 4  # Its large blocks are narrow.
    image = _IMAGE_SECONDS * area * (config.ch / 8) ** 1.6
    seen = config.backbone_resolution or min(2 * min(config.resolution), 224)
    backbone = _BACKBONE_SECONDS * (seen / 64) ** 2 * config.has_backbone
    return config.reals_per_step * (image + backbone) / speed


def first_plan(config: Config, shares: Sequence[tuple[float, Settings]], speed: float) -> Plan:
    """`shares` are each stage's of the time, with its settings. The plan has config's length."""
    stages: list[Stage] = []
    for share, settings in shares:
        settings = {name: value for name, value in settings.items() if value != vars(config)[name]}
        seconds = guessed_seconds(dataclasses.replace(config, **settings), 1.0)
        until = (stages[-1].until if stages else 0) + round(1e6 * share / seconds)
        if stages and stages[-1].settings == settings:
            stages.pop()
        stages.append(Stage(until, settings, seconds / speed))
    return to_length(tuple(stages), config, 0, 0, 3600 * config.train_hours)


def to_length(plan: Plan, config: Config, step: int, images_seen: int, seconds: float) -> Plan:
    """Stretches what is left after `step` to config's length, of which `seconds` are left."""
    if config.train_hours:
        return stretched(plan, step, [stage.seconds for stage in plan], seconds)
    if config.train_kimg:  # From the images seen, since the batch may have changed on the way.
        reals = [(vars(config) | stage.settings)["batch_size"] * config.d_steps for stage in plan]
        return stretched(plan, step, reals, round(config.train_kimg * 1000) - images_seen)
    if config.train_steps <= step:
        return (*plan[:-1], dataclasses.replace(plan[-1], until=config.train_steps))
    return stretched(plan, step, [1] * len(plan), config.train_steps - step)


def with_later_sizes(
    plan: Plan, config: Config, hours_before: float, hardware: Hardware, step: int
) -> tuple[Plan, Config]:
    """Gives the end of the time to the sizes for which `hours_before` were too few.

    A run whose size is not the recipe's own choice for those hours keeps it.
    """

    def sizes(hours: float) -> list[tuple[float, Config]]:
        shares = RECIPES[config.recipe].stages(vars(config) | {"train_hours": hours}, hardware)
        sides = [(share, own.get("train_resolution", 0)) for share, own in shares]
        return [(share, dataclasses.replace(config, train_resolution=x)) for share, x in sides]

    later = [one for one in sizes(config.train_hours) if one[1].trained_size > config.trained_size]
    if not later or sizes(hours_before)[-1][1].trained_size != config.trained_size:
        return plan, config
    costs = [stage.seconds for stage in plan]
    left = sum(count * cost for count, cost in zip(steps_left(plan, step), costs, strict=True))
    wanted = sum(share for share, _ in later)
    taken = min(3600 * config.train_hours * wanted, left)
    stages = [
        dataclasses.replace(x, settings={"train_resolution": config.train_resolution} | x.settings)
        for x in stretched(plan, step, costs, left - taken)
    ]
    for share, larger in later:
        seconds = costs[-1] * guessed_seconds(larger, 1) / guessed_seconds(config, 1)
        until = stages[-1].until + math.ceil(taken * share / wanted / seconds)
        stages.append(Stage(until, {"train_resolution": larger.train_resolution}, seconds))
    return (*stages[:-1], dataclasses.replace(stages[-1], settings={})), larger


def steps_left(plan: Plan, step: int) -> list[int]:
    starts = [0, *(stage.until for stage in plan)]
    return [
        max(stage.until - max(start, step), 0) for stage, start in zip(plan, starts, strict=False)
    ]


def stretched(plan: Plan, step: int, costs: Sequence[float], total: float) -> Plan:
    """Scales the steps left in each stage alike, so that at these costs they add up to `total`."""
    left = steps_left(plan, step)
    planned = sum(count * cost for count, cost in zip(left, costs, strict=True))
    if 0 <= planned - total < costs[-1]:
        return plan
    stages, end, rest = [], step, total
    for stage, count, cost in zip(plan[:-1], left, costs, strict=False):
        count = count and max(int(count * total / planned), 0)
        end, rest = min(end + count, LAST_STEP), rest - count * cost
        stages.append(dataclasses.replace(stage, until=end) if stage.until > step else stage)
    end = min(max(end + max(math.ceil(rest / costs[-1]), 0), 1), LAST_STEP)
    return (*stages, dataclasses.replace(plan[-1], until=end))


def without(plan: Plan, names: Collection[str], step: int) -> Plan:
    """The stages that have not ended by `step` leave these settings to the flags."""
    stages = []
    for stage in plan:
        own = {name: value for name, value in stage.settings.items() if name not in names}
        stages.append(dataclasses.replace(stage, settings=own) if stage.until > step else stage)
    return tuple(stages)
