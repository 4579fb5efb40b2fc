"""A log-linear mean for any response that is not negative."""

from dataclasses import dataclass

import numpy as np

from indexspan.families.base import Family, Working
from indexspan.numerics.arrays import Floats

_LARGEST_LOG = 300.0


@dataclass(frozen=True)
class Poisson(Family):
    """Quasi-likelihood for a variance that is the mean to a `power` from 1 to below 2, with Tweedie's deviance."""

    name = "poisson"
    scale = "log"
    bounds = (0.0, np.inf)

    power: float = 1.0

    def link(self, mean: Floats) -> Floats:
        return np.log(np.maximum(mean, np.exp(-_LARGEST_LOG)))

    def mean(self, predictor: Floats) -> Floats:
        return np.exp(np.clip(predictor, -_LARGEST_LOG, _LARGEST_LOG))

    def slope(self, mean: Floats) -> Floats:
        return mean

    def variance(self, mean: Floats) -> Floats:
        return mean**self.power

    def working(self, y: Floats, predictor: Floats, precision: Floats | float = 1.0) -> Working:
        mean, rest = self.mean(predictor), 2 - self.power
        ratio, information = y / mean, precision * mean**rest
        if self.power == 1:
            deviance = ratio * np.log(ratio + 1e-300) - ratio + 1
        else:
            deviance = (ratio - ratio**rest / rest) / (1 - rest) + 1 / rest
        observed = information * (rest + (1 - rest) * ratio)
        return Working(2 * information * np.maximum(deviance, 0), information * (ratio - 1), observed)

    def prior_rows(self, mean: float, variance: float) -> float:
        # Little, since a prior that mattered would bend the log-linear mean where counts are small.
        return 0.01 * min(variance / mean**2, 50)
