"""What sets each architecture apart."""

import dataclasses
from collections.abc import Callable

from configs.geometry import Geometry, geometry_of, light_geometry_of
from configs.size import Size


@dataclasses.dataclass(frozen=True)
class Architecture:
    title: str
    blocks_per_stage: int
    splits_z: bool  # Each stage is conditioned on a chunk of z, and not on all of it.
    mirrors_g: bool  # D starts with a convolution, takes G's widths and pools at every stage.
    conditionings: tuple[str, ...]
    narrow_ch: int  # A width that a CPU can train.
    geometry_of: Callable[[Size], Geometry] = geometry_of

    def d_blocks(self, geometry: Geometry) -> int:
        stages = geometry.upsamplings if self.mirrors_g else len(geometry.d_widths)
        return stages * self.blocks_per_stage


ARCHITECTURES = {
    "biggan": Architecture(
        "BigGAN",
        blocks_per_stage=1,
        splits_z=True,
        mirrors_g=False,
        conditionings=("shared", "per_class"),
        narrow_ch=8,
    ),
    "biggan_deep": Architecture(
        "BigGAN-deep",
        blocks_per_stage=2,
        splits_z=False,
        mirrors_g=True,
        conditionings=("shared",),
        narrow_ch=16,
    ),
    "biggan_light": Architecture(
        "BigGAN-light",
        blocks_per_stage=1,
        splits_z=True,
        mirrors_g=False,
        conditionings=("shared", "per_class"),
        narrow_ch=8,
        geometry_of=light_geometry_of,
    ),
}
