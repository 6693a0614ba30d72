"""The flags of `--mode=sample`, `export` and `report`."""

import dataclasses

from configs.option import Scope, option


@dataclasses.dataclass(frozen=True)
class SamplingOptions:
    output: str = option("", "Where to write.", Scope.CALL)
    standing_passes: int = option(
        16, "Batches that batch norm's standing statistics are averaged over.", minimum=1
    )

    def check(self) -> None:
        """Refuses combinations of these flags that cannot work."""
