"""Estimates that carry their errors with them, from the continuous slope to the discrete coefficients."""

import math
from dataclasses import dataclass, replace

import numpy as np

from indexspan.index.preparation import TUNING_ROWS
from indexspan.inference.estimates import HypothesisTest
from indexspan.inference.sandwich import Scores, effective_units, variance_shares
from indexspan.models.average_derivative.coordinates import Coordinates
from indexspan.models.average_derivative.correction import NewtonStep, solve
from indexspan.models.average_derivative.derivatives import Derivatives, PairAverage, sum_of_squares, unit
from indexspan.models.average_derivative.pilot import Pilot, fit_pilot
from indexspan.models.average_derivative.result import VectorEstimate
from indexspan.numerics.arrays import Floats, Ints


@dataclass(frozen=True)
class LinearEstimate:
    """A value (k,) and what each row adds to its error (n, k)."""

    value: Floats
    influence: Floats
    clusters: Ints | None

    @classmethod
    def of(
        cls, average: PairAverage, clusters: Ints | None, small_bandwidth: bool, leverage: Floats | None = None
    ) -> "LinearEstimate":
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

    def mapped(self, matrix: Floats) -> "LinearEstimate":
        return LinearEstimate(matrix @ self.value, self.influence @ matrix.T, self.clusters)

    def turning(self) -> "LinearEstimate":
        """The errors of the unit vector along the value."""
        direction, length = unit(self.value), np.linalg.norm(self.value) or 1.0
        return self.mapped((np.eye(len(direction)) - np.outer(direction, direction)) / length)

    def to_vector(self, matrix: Floats, scale: float = 1.0, bias: Floats | None = None) -> VectorEstimate:
        """In other units. The square of any `bias` (k,) joins the covariance, so that intervals allow for it."""
        squared_error = self.covariance if bias is None else self.covariance + np.outer(bias, bias)
        return VectorEstimate.of(matrix @ self.value, matrix @ squared_error @ matrix.T, scale)

    def test_zero(self, null: str) -> HypothesisTest:
        covariance = self.covariance
        ridge = (1e-14 * np.trace(covariance) + 1e-30) * np.eye(len(covariance))
        statistic = np.vdot(self.value, np.linalg.solve(covariance + ridge, self.value))
        return HypothesisTest.chi_squared(null, float(statistic), len(ridge))


@dataclass(frozen=True)
class IndexEstimate:
    """The `continuous` slope that gives the index, and the dummies' `shifts` beside such a slope of unit length.

    In the user's units, `covariance` (p, p) is the one to normalise, `n_units` (p,) are the effective rows or clusters,
    and `left_out` (m, p) is what the slope would lose without each of the first rows. `overlap` is the pilot's.
    """

    continuous: LinearEstimate
    shifts: LinearEstimate
    covariance: Floats
    left_out: Floats
    n_units: Floats
    overlap: bool

    def extend(self, part: LinearEstimate) -> LinearEstimate:
        """A multiple of the continuous slope, followed by the same multiple of the discrete coefficients."""
        return _extended(part, unit(self.continuous.value), self.shifts)


def corrected(
    coordinates: Coordinates, derivatives: Derivatives, pilot: Pilot, classical: bool
) -> tuple[IndexEstimate, LinearEstimate]:
    """The instrumental-variable slope with its smoothing bias taken out, and as it was."""
    instrument, to_user, clusters = derivatives.slope_instrument(), coordinates.to_user(), coordinates.points.clusters
    step, q = solve(pilot, instrument), pilot.n_continuous
    value, gradient = step.slope
    # A slope can be imprecise along a direction that is clear, as under a wave. So the coefficients' tests take the
    # error in its length from the link's amplitude, and `rest` is what the slope's own has beside.
    start = step.pilot.predictor.direction
    steady = step.length * (step.turning + np.outer(start, step.amplitude()))
    residuals = step.residuals(np.vstack([to_user @ steady, start @ (gradient - steady) / (start @ start)]))
    errors, levers, rest = residuals.corrected[:, None], residuals.levers[:, :-1], residuals.levers[:, -1:]
    # The chance arrangement of the predictors moves the slope of a curve even without noise.
    arrangement = LinearEstimate.of(derivatives.instrumental_slope(residuals.fitted), clusters, True).influence
    raw = LinearEstimate(pilot.rows.y @ instrument, instrument * errors + arrangement, clusters)

    influence = levers @ (np.linalg.pinv(to_user * coordinates.scales[:, None]) * coordinates.scales).T * errors
    if classical:
        influence[:, :q] = influence[:, :q] @ derivatives.instrumental_slope(coordinates.y).recounting(clusters, 1, 2)
    covariance, length = to_user @ sum_of_squares(influence, clusters) @ to_user.T, np.linalg.norm(value[:q]) or 1.0
    influence += rest * errors * start + np.outer(arrangement @ unit(value[:q]), value / length)
    shifts = LinearEstimate(value[q:] / length, influence @ _shifting(value, q).T, clusters)
    left_out = (levers[:TUNING_ROWS] + rest[:TUNING_ROWS] * (to_user @ start)) * residuals.left_out[:TUNING_ROWS, None]
    continuous = LinearEstimate(value[:q], influence[:, :q], clusters)
    return IndexEstimate(continuous, shifts, covariance, left_out, residuals.n_units[:-1], pilot.overlap), raw


def with_shifts(coordinates: Coordinates, slope: LinearEstimate, left_out: Floats) -> IndexEstimate:
    """Complete a continuous slope that is taken as it is. The shifts' error includes that of its direction."""
    direction, overlap = unit(slope.value), True
    shifts = LinearEstimate(np.zeros(0), np.zeros((len(coordinates.y), 0)), slope.clusters)
    if len(coordinates.discrete):
        pilot = shifting_pilot(coordinates, direction)
        step = shifting_step(pilot)
        start, overlap = step.pilot.predictor.direction, pilot.overlap
        gradient = _shifting(start, 1) * np.sign(start[0]) @ step.turning
        residuals = step.residuals(gradient)
        carried = -(residuals.levers.T * (start[0] * step.pilot.evaluate(pilot.rows)[1])) @ coordinates.points.x
        influence = residuals.levers * residuals.corrected[:, None] + slope.turning().mapped(carried).influence
        shifts = LinearEstimate(shifts_of(step), influence, slope.clusters)
    left_out = (
        _extended(replace(slope, influence=left_out), direction, shifts).influence[:TUNING_ROWS]
        @ coordinates.to_user().T
    )
    covariance = _extended(slope, direction, shifts).to_vector(coordinates.to_user()).covariance
    return IndexEstimate(slope, shifts, covariance, left_out, _least_squares_units(coordinates), overlap)


def shifting_pilot(coordinates: Coordinates, direction: Floats) -> Pilot:
    """The fit of one curve to all the cells, whose one continuous column is the index along `direction`."""
    return fit_pilot(coordinates, coordinates.points.x @ direction[:, None], [np.ones(1)])


def shifting_step(pilot: Pilot, multipliers: Floats | None = None) -> NewtonStep:
    # One continuous column has nothing across it, so the instrument plays no part.
    return solve(pilot, pilot.rows.x[:, :1], multipliers)


def shifts_of(step: NewtonStep) -> Floats:
    return step.direction[1:] / (step.direction[0] or np.inf)


def bias_ratio(raw: LinearEstimate, slope: LinearEstimate) -> float:
    """What the correction removed over the direction's standard error, with both summed in squares."""
    # An angle below 1e-6 is rounding error, however it compares with the standard error.
    sine_squared = max(1 - float(unit(raw.value) @ unit(slope.value)) ** 2, 0)
    return math.sqrt(sine_squared / max(np.trace(slope.turning().covariance), 1e-12))


def _shifting(slope: Floats, q: int) -> Floats:
    """The derivative of a slope's last entries over the length of its first q."""
    length = np.linalg.norm(slope[:q]) or 1.0
    return np.hstack([-np.outer(slope[q:] / length, unit(slope[:q])), np.eye(len(slope) - q)]) / length


def _extended(part: LinearEstimate, direction: Floats, shifts: LinearEstimate) -> LinearEstimate:
    if not len(shifts.value):
        return part
    along = part.mapped(np.outer(shifts.value, direction))
    influence = np.hstack([part.influence, along.influence + part.value @ direction * shifts.influence])
    return LinearEstimate(np.append(part.value, along.value), influence, part.clusters)


def _least_squares_units(coordinates: Coordinates) -> Floats:
    """The effective rows or clusters behind each slope of least squares, which no kernel can add to."""
    rows = coordinates.rows(coordinates.points.x)
    levers = rows.x @ (np.linalg.pinv((rows.x.T * rows.w) @ rows.x, hermitian=True) @ coordinates.to_user().T)
    return effective_units(
        *variance_shares(levers, Scores(rows.x, rows.y, rows.w, rows.w**2, coordinates.points.clusters))
    )
