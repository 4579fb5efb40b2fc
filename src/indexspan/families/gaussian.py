"""Least squares."""

from dataclasses import dataclass

import numpy as np

from indexspan.families.base import Family, Working
from indexspan.numerics.arrays import Floats


@dataclass(frozen=True)
class Gaussian(Family):
    """With a finite `limit` the loss is Huber's smooth one, whose score levels off there with mean slope `inside`."""

    name = "gaussian"

    limit: float = np.inf
    inside: float = 1.0

    def link(self, mean: Floats) -> Floats:
        return mean

    def mean(self, predictor: Floats) -> Floats:
        return predictor

    def slope(self, mean: Floats) -> Floats:
        return np.ones_like(mean)

    def variance(self, mean: Floats) -> Floats:
        return np.ones_like(mean)

    def working(self, y: Floats, predictor: Floats, precision: Floats | float = 1.0) -> Working:
        errors, information = y - predictor, np.full(len(y), precision)
        if self.limit == np.inf:
            score = information * errors
            return Working(score * errors, score, information)
        stretch = np.sqrt(1 + information * (errors / self.limit) ** 2)
        information /= self.inside * stretch
        return Working(
            2 * information * errors**2 * stretch / (1 + stretch), information * errors, information / stretch**2
        )
