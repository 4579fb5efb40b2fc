"""Taking the smoothing bias out of the instrumental-variable slope's direction.

At any bandwidth the average derivative is linear in the response. Applied to a pilot's noise-free fitted values, it
shows the error that smoothing makes on these very predictors, whatever their distribution. The corrected direction is
the one at which the data and the fitted values have the same average derivative across the index.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from indexspan.index.engine import inverse_root
from indexspan.index.preparation import TUNING_ROWS
from indexspan.index.rows import Rows, block_positions
from indexspan.inference.sandwich import Sandwich, Scores, effective_units, variance_shares
from indexspan.models.average_derivative.pilot import Pilot
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.subspaces import complement


@dataclass(frozen=True)
class StepErrors:
    """The `fitted` values (n,), and their errors: `left_out` of the fit, and `corrected` for the sandwich.

    `levers` (n, k) are some contrasts' derivatives in the responses, and `n_units` their effective units.
    """

    fitted: Floats
    left_out: Floats
    corrected: Floats
    levers: Floats
    n_units: Floats


class NewtonStep:
    """One step from the `pilot` towards residuals that no instrument explains. Its own error drops out to first order.

    The parameters are turns of the direction and multiples of the pilot's spare curves. The instruments are the part
    of the slope's `instrument` (n, q) across the index, the dummies times the link's derivative, and those curves.
    `multipliers` (n,) reweight the rows.
    """

    def __init__(self, pilot: Pilot, instrument: Floats, multipliers: Floats | None = None) -> None:
        self.pilot, self._instrument = pilot, instrument
        self._weights = pilot.rows.w if multipliers is None else pilot.rows.w * multipliers
        direction, q = pilot.predictor.direction, pilot.n_continuous
        n_spare = pilot.spare.values.shape[1]
        self.turns, self._across = complement(direction[:, None]), complement(direction[:q, None])
        # Both the instruments and the derivatives in the parameters are combinations of a block's columns.
        self._derivatives = np.pad(block_diag(self.turns, np.eye(n_spare)), ((q - 1, 0), (0, 0)))
        self._instruments = np.delete(np.eye(len(self._derivatives)), np.s_[q - 1 : 2 * q - 1], axis=1)

        size = len(self._derivatives)
        self._gram, score, self._response = np.zeros((size, size)), np.zeros(size), np.zeros((q, size + 1))
        for rows, block, mean, columns in self._blocks():
            weighted = columns.T * self._weights[rows]
            self._gram += weighted @ columns
            score += weighted @ (block.y - mean)
            self._response += np.column_stack([instrument[rows].T @ columns, mean @ instrument[rows]])
        bends = np.arange(size - n_spare + 2, size)
        self._gram[bends, bends] += pilot.penalty
        # Each parameter's change for each column's sum with the residuals.
        self._gains = _inverse(self._instruments.T @ self._gram @ self._derivatives) @ self._instruments.T
        self.change = self._gains @ score

    @property
    def turning(self) -> Floats:
        """The derivative of the direction in the parameters."""
        return np.pad(self.turns, ((0, 0), (0, len(self.change) - self.turns.shape[1])))

    @property
    def direction(self) -> Floats:
        return self.pilot.predictor.direction + self.turning @ self.change

    @property
    def length(self) -> float:
        """The instrumental-variable slope of the pilot's fitted values, as a multiple of its direction."""
        continuous = self.pilot.predictor.direction[: self.pilot.n_continuous]
        return float(continuous @ self._response[:, -1] / (continuous @ continuous + 1e-300))

    @property
    def slope(self) -> tuple[Floats, Floats]:
        """The direction times its length, both after the step; and the derivative of that in the parameters."""
        direction, length, q = self.pilot.predictor.direction, self.length, self.pilot.n_continuous
        continuous = direction[:q]
        growth = continuous @ self._response[:, :-1] @ self._derivatives
        growth += (self._response[:, -1] - 2 * length * continuous) @ self.turning[:q]
        gradient = length * self.turning + np.outer(direction, growth / (continuous @ continuous + 1e-300))
        return length * direction + gradient @ self.change, gradient

    def amplitude(self) -> Floats:
        """The derivative, in the parameters, of the logarithm of the mean's standard deviation over the rows."""
        rows = self.pilot.rows
        level = np.average(self.pilot.evaluate(rows)[0], weights=rows.w)
        products, square = np.zeros(len(self._gram)), 1e-300
        for _, block, mean, columns in self._blocks():
            products += block.w * (mean - level) @ columns
            square += float(block.w @ (mean - level) ** 2)
        return products @ self._derivatives / square

    def expected_variance(self, contrasts: Floats) -> float:
        """The sum of the variances of `contrasts` (k, parameters), under the pilot's model and up to a factor."""
        gains = (contrasts @ self._gains).T
        return sum(
            float((block.w**2 * self.pilot.variance[rows]) @ np.sum((columns @ gains) ** 2, axis=1))
            for rows, block, _, columns in self._blocks()
        )

    def residuals(self, contrasts: Floats) -> StepErrors:
        """Their leverage is that of least squares in the same parameters."""
        pilot, gains, n = self.pilot, (contrasts @ self._gains).T, len(self._weights)
        fitted, left_out, corrected, levers = np.empty(n), np.empty(n), np.empty(n), np.empty((n, len(contrasts)))
        information = self._derivatives.T @ self._gram @ self._derivatives
        information += np.diag(1e-12 * information.diagonal() + 1e-200)
        sandwich = Sandwich(self._derivatives @ inverse_root(information), power=1.0, kurtosis=1.0)
        inverse_weights = 1 / np.where(pilot.rows.w > 0, pilot.rows.w, np.inf)

        def scores(rows: slice | Ints, block: Rows, columns: Floats, dispersion: float) -> Scores:
            expected, clusters = dispersion * block.w**2 * pilot.variance[rows], block.local_group
            return Scores(
                columns, block.w * (block.y - fitted[rows]), block.w, expected, clusters if pilot.clustered else None
            )

        shares = np.zeros((2, len(contrasts)))
        for rows, block, mean, columns in self._blocks():
            fitted[rows], levers[rows] = mean + columns @ (self._derivatives @ self.change), columns @ gains
            left_out[rows] = sandwich.corrected(part := scores(rows, block, columns, 1.0)) * inverse_weights[rows]
            shares += variance_shares(levers[rows], part)
        near = pilot.rows.w > 0
        squares = np.abs(left_out * (pilot.rows.y - fitted) / pilot.variance)[near]
        dispersion = float(np.average(squares, weights=(pilot.rows.w**2 * pilot.variance)[near]))
        sandwich = replace(sandwich, kurtosis=float(np.mean((squares / (squares.mean() or 1)) ** 2)))
        for rows, block, _, columns in self._blocks():
            corrected[rows] = sandwich.corrected(scores(rows, block, columns, dispersion)) * inverse_weights[rows]
        levers *= pilot.rows.w[:, None]
        return StepErrors(fitted, left_out, corrected, levers, effective_units(*shares))

    def _blocks(self) -> Iterator[tuple[slice | Ints, Rows, Floats, Floats]]:
        """Each block's positions, rows, means and columns."""
        pilot, everything = self.pilot, self.pilot.rows
        shape = (len(everything.y), len(self._derivatives))
        for rows in block_positions(shape, everything.group if pilot.clustered else None):
            block = everything.take(rows)
            (mean, derivative), near = pilot.evaluate(block), block.w > 0
            across = self._instrument[rows] @ self._across / np.where(near, block.w, np.inf)[:, None]
            spare = pilot.spare.evaluate(pilot.predictor.index(block))[0] * near[:, None]
            yield rows, block, mean, np.hstack([across, block.x * derivative[:, None], spare])


def solve(pilot: Pilot, instrument: Floats, multipliers: Floats | None = None) -> NewtonStep:
    """The last of two steps, or a line's only one. At a curve fitted to the noise, errors would seem too small."""
    step = NewtonStep(pilot, instrument, multipliers)
    return step if pilot.predictor.is_straight else NewtonStep(pilot.along(step.direction), instrument, multipliers)


def direction_variance(pilot: Pilot, instrument: Floats) -> float:
    """What the pilot expects of the direction at one bandwidth, from some of the rows and up to a factor.

    No row counts as quieter than the model of the variance says, so a bandwidth cannot win by leaning on a few rows
    that happen to fit well.
    """
    some, q = np.s_[: 2 * TUNING_ROWS], pilot.n_continuous
    rows, variance = pilot.rows.take(some), pilot.variance[some]
    squares = (rows.y - pilot.evaluate(rows)[0]) ** 2
    variance = np.maximum(variance * np.mean(squares / variance), squares)
    pilot = replace(pilot, rows=rows, variance=variance, clustered=False)
    if q == 1:
        # There is no angle, and the slope's relative variance is all there is to judge.
        levers = instrument[some, 0] - pilot.rows.w * instrument[some].sum() / pilot.rows.w.sum()
        return float(levers**2 @ pilot.variance / ((levers @ pilot.evaluate(pilot.rows)[0]) ** 2 + 1e-100))
    step = NewtonStep(pilot, instrument[some])
    return step.expected_variance(step.turning[:q])


def _inverse(matrix: Floats) -> Floats:
    """A generalised inverse that the scales of the rows and columns do not affect."""
    rows = np.linalg.norm(matrix, axis=1, keepdims=True) + 1e-150
    columns = np.linalg.norm(matrix / rows, axis=0, keepdims=True) + 1e-150
    return np.linalg.pinv(matrix / rows / columns, rcond=1e-13) / columns.T / rows.T
