"""The blocks that each architecture has at one size of image."""

import dataclasses
from collections.abc import Callable

from model.blocks import DiscriminatorBlock, GeneratorBlock, MakeNorm
from model.deep_blocks import DeepDiscriminatorBlock, DeepGeneratorBlock
from model.weights import Layer


@dataclasses.dataclass(frozen=True)
class Stages:
    # (path, input channels, output channels, norm, whether attention comes later)
    generator: Callable[[str, int, int, MakeNorm, bool], list[Layer]]
    # (path, input channels, output channels, whether it pools, whether it is the first)
    discriminator: Callable[[str, int, int, bool, bool], list[Layer]]


def _deep_up(path: str, inputs: int, outputs: int, norm: MakeNorm, early: bool) -> list[Layer]:
    return [
        DeepGeneratorBlock(f"{path}a", inputs, inputs, norm, False, early),
        DeepGeneratorBlock(f"{path}b", inputs, outputs, norm, True, early),
    ]


def _deep_down(path: str, inputs: int, outputs: int, pools: bool, first: bool) -> list[Layer]:
    return [
        DeepDiscriminatorBlock(f"{path}a", inputs, outputs, pools),
        DeepDiscriminatorBlock(f"{path}b", outputs, outputs, False),
    ]


_PLAIN = Stages(lambda *up: [GeneratorBlock(*up)], lambda *down: [DiscriminatorBlock(*down)])
STAGES = {
    "biggan": _PLAIN,
    "biggan_deep": Stages(_deep_up, _deep_down),
    "biggan_light": _PLAIN,
}
