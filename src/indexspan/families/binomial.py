"""Log-odds, for a binary response or a share."""

from dataclasses import dataclass

import numpy as np

from indexspan.families.base import Family, Working
from indexspan.numerics.arrays import Floats

_LARGEST_LOG_ODDS = 30.0


@dataclass(frozen=True)
class Binomial(Family):
    name = "binomial"
    scale = "log-odds"
    bounds = (0.0, 1.0)

    dispersion: float | None = None

    def link(self, mean: Floats) -> Floats:
        return np.log(np.maximum(mean, 1e-13) / np.maximum(1 - mean, 1e-13))

    def mean(self, predictor: Floats) -> Floats:
        return 1 / (1 + np.exp(-np.clip(predictor, -_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS)))

    def slope(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def variance(self, mean: Floats) -> Floats:
        return mean * (1 - mean)

    def working(self, y: Floats, predictor: Floats, precision: Floats | float = 1.0) -> Working:
        mean = self.mean(predictor)
        deviance = 2 * np.maximum(self.loss(y, mean) - self.loss(y, y), 0)
        return Working(precision * deviance, precision * (y - mean), precision * mean * (1 - mean))

    def loss(self, y: Floats, mean: Floats) -> Floats:
        return -(y * np.log(mean + 1e-300) + (1 - y) * np.log(1 - mean + 1e-300))

    def prior_rows(self, mean: float, variance: float) -> float:
        return variance / (mean * (1 - mean))
