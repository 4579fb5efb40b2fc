"""Estimates that carry their errors with them, from the continuous slope to the discrete coefficients."""

import math
from dataclasses import dataclass

import numpy as np

from indexspan.inference.estimates import HypothesisTest
from indexspan.models.average_derivative.cells import estimate_shifts
from indexspan.models.average_derivative.correction import Correction
from indexspan.models.average_derivative.derivatives import PairAverage, sum_of_squares, unit
from indexspan.models.average_derivative.design import Design
from indexspan.models.average_derivative.result import Vector
from indexspan.numerics.arrays import Floats, Ints


@dataclass(frozen=True)
class Estimate:
    """A value (k,) and what each row adds to its error (n, k)."""

    value: Floats
    influence: Floats
    clusters: Ints | None

    @classmethod
    def of(
        cls, average: PairAverage, clusters: Ints | None, small_bandwidth: bool, leverage: Floats | None = None
    ) -> "Estimate":
        """Scale the influence values so that their squares sum to the variance that is asked for.

        Where they come from residuals, the rows' `leverage` undoes the fit's pull on those, as in HC3.
        """
        influence = average.influence
        if small_bandwidth:
            influence = influence @ average.recounting(clusters, before=2, after=1)
            if leverage is not None:
                influence /= (1 - leverage)[:, None]
        if clusters is not None:
            influence = influence * math.sqrt((clusters.max() + 1) / clusters.max())
        return cls(average.value, influence, clusters)

    @property
    def covariance(self) -> Floats:
        return sum_of_squares(self.influence, self.clusters)

    def mapped(self, matrix: Floats) -> "Estimate":
        return Estimate(matrix @ self.value, self.influence @ matrix.T, self.clusters)

    def turning(self) -> "Estimate":
        """The errors of the unit vector along the value."""
        direction, length = unit(self.value), np.linalg.norm(self.value) or 1.0
        return self.mapped((np.eye(len(direction)) - np.outer(direction, direction)) / length)

    def to_vector(self, matrix: Floats, scale: float = 1.0, bias: Floats | None = None) -> Vector:
        """In other units. The square of any `bias` (k,) joins the covariance, so that intervals allow for it."""
        squared_error = self.covariance if bias is None else self.covariance + np.outer(bias, bias)
        return Vector.of(matrix @ self.value, matrix @ squared_error @ matrix.T, scale)

    def test_zero(self, null: str) -> HypothesisTest:
        covariance = self.covariance
        ridge = (1e-14 * np.trace(covariance) + 1e-30) * np.eye(len(covariance))
        statistic = np.vdot(self.value, np.linalg.solve(covariance + ridge, self.value))
        return HypothesisTest.chi_squared(null, float(statistic), len(ridge))


def corrected(slope: Estimate, correction: Correction) -> Estimate:
    """The slope's part along the corrected direction."""
    direction, stretch = unit(correction.direction), np.linalg.norm(correction.direction)
    length, along = slope.value @ direction, np.outer(direction, direction)
    across = (np.eye(len(direction)) - along) / stretch
    # An error in the direction turns the slope, and changes how much of it lies along that direction.
    influence = correction.influence @ (length * across + np.outer(across @ slope.value, direction))
    influence += slope.influence @ along
    return Estimate(length * direction, influence, slope.clusters)


def bias_ratio(raw: Estimate, slope: Estimate) -> float:
    """What the correction removed over the direction's standard error, with both summed in squares."""
    # An angle below 1e-6 is rounding error, however it compares with the standard error.
    sine_squared = max(1 - float(unit(raw.value) @ unit(slope.value)) ** 2, 0)
    return math.sqrt(sine_squared / max(np.trace(slope.turning().covariance), 1e-12))


def with_discrete(parts: list[Estimate], leading: Estimate, design: Design) -> tuple[list[Estimate], bool]:
    """Extend multiples of the index by the same multiples of the discrete coefficients, found along `leading`.

    The flag says whether the cells' curves overlap.
    """
    points, direction = design.points, unit(leading.value)
    if points.cells is None:
        return parts, True
    shifts = estimate_shifts(points, direction, design.dummies, design.y)
    carried = leading.turning().mapped(shifts.carried)
    extended = []
    for part in parts:
        length, along = part.value @ direction, part.mapped(np.outer(shifts.coef, direction))
        influence = np.hstack([part.influence, along.influence + length * (shifts.influence + carried.influence)])
        extended.append(Estimate(np.append(part.value, along.value), influence, part.clusters))
    return extended, shifts.overlap
