"""What the engine needs of a family."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from indexspan.numerics.arrays import Floats


class Working(NamedTuple):
    """Each row's share of the deviance, minus half its derivative in the predictor, and that score's information."""

    deviance: Floats
    score: Floats
    information: Floats


class Family(ABC):
    """The mean is `mean` of a predictor, whose units `scale` names. Responses and means lie within `bounds`.

    The `dispersion` is the variance over `variance`, where the response's own nature fixes it.
    """

    name: ClassVar[str]
    scale: ClassVar[str] = ""
    bounds: ClassVar[tuple[float, float]] = (-np.inf, np.inf)
    dispersion: float | None = None

    @abstractmethod
    def link(self, mean: Floats) -> Floats:
        """The predictor at these means."""

    @abstractmethod
    def mean(self, predictor: Floats) -> Floats:
        """The inverse of `link`."""

    @abstractmethod
    def slope(self, mean: Floats) -> Floats:
        """The derivative of the mean in the predictor."""

    @abstractmethod
    def variance(self, mean: Floats) -> Floats:
        """The variance that the rows are weighed by, up to a factor. Inference does not assume it."""

    @abstractmethod
    def working(self, y: Floats, predictor: Floats, precision: Floats | float = 1.0) -> Working:
        """For a whole block of rows, whose variances are the family's over `precision`."""

    def loss(self, y: Floats, mean: Floats) -> Floats:
        """The error of predictions, as it is reported."""
        return (y - mean) ** 2

    def prior_rows(self, mean: float, variance: float) -> float:
        """The rows' worth of conjugate prior, for each coefficient, that keeps estimates finite at the bounds."""
        return 0.0
