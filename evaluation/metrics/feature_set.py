"""The base of metrics that keep every feature vector, from either network."""

import numpy as np

from evaluation.metrics.base import Context, Metric, Statistics


class FeatureSetMetric(Metric):
    def __init__(self, context: Context):
        self.features = context.options.feature_extractor
        super().__init__(context)

    def begin(self, count: int) -> None:
        self._count, self._filled = count, 0

    def feed(self, batch: np.ndarray) -> None:
        if not self._filled:
            self._rows = np.empty([self._count, batch.shape[1]], np.float32)
        self._rows[self._filled : self._filled + len(batch)] = batch
        self._filled += len(batch)

    def end(self) -> Statistics:
        statistics = {"features": self._rows[: self._filled]}
        del self._rows
        return statistics
