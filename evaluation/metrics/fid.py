"""Fréchet Inception Distance (Heusel et al., 2017)."""

from evaluation.features.inception import Inception
from evaluation.metrics.base import Context
from evaluation.metrics.frechet import FrechetDistance


class Fid(FrechetDistance):
    name = "fid"
    features = "inception"
    extractor: Inception

    def __init__(self, context: Context):
        super().__init__(context)
        if not self.extractor.is_canonical:
            self.name = f"fd_{self.extractor.digest[:8]}"

    def column(self, key: str) -> tuple[str, float]:
        return ("FID" if key == "fid" else key), 1.0
