"""The Fréchet distance on DINOv2 features (Stein et al., 2023)."""

from evaluation.metrics.frechet import FrechetDistance


class FdDinov2(FrechetDistance):
    name = "fd_dinov2"
    features = "dinov2"

    def column(self, key: str) -> tuple[str, float]:
        return "FD_DINOv2", 1.0
