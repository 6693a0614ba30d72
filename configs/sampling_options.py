"""The flags of `--mode=sample`, `export` and `report`."""

import dataclasses

from configs.option import Scope, option


@dataclasses.dataclass(frozen=True)
class SamplingOptions:
    output: str = option("", "Where to write.", Scope.CALL)
    truncation: float = option(
        0.0, "Keep each entry of z within this. Lower is less varied. 0: off.", Scope.CALL, minimum=0
    )
    standing_passes: int = option(
        16,
        "Batches that batch norm's standing statistics are averaged over. 0: use the moving "
        "averages of training.",
        minimum=0,
        maximum=10_000,
    )

    def check(self) -> None:
        """Refuses combinations of these flags that cannot work."""
