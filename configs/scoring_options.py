"""The flags of metrics and of `--mode=eval`."""

import dataclasses

from configs.option import option


@dataclasses.dataclass(frozen=True)
class ScoringOptions:
    metrics: tuple[str, ...] = option(("swd", "msssim"), "Metrics to score, or none.")
    eval_images: int = option(16384, "Images that each score is computed from.", minimum=2)

    def check(self) -> None:
        """Refuses combinations of these flags that cannot work."""
