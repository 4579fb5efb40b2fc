"""A model of the errors: how their spread varies, and how heavy their tails are."""

from dataclasses import dataclass

import numpy as np

from indexspan.models.single_index.criterion import Criterion, squared_error
from indexspan.models.single_index.rows import Rows
from indexspan.models.single_index.starts import moment_starts
from indexspan.models.single_index.working import Huber, Spread
from indexspan.numerics.arrays import Floats
from indexspan.numerics.kernel_sums import spread as spread_on_grid
from indexspan.numerics.leave_out import Groups
from indexspan.numerics.smoother import Smoother

# Absolute residuals are noisy, so their smoother is wide and stiff, and no row is trusted to be very precise.
_SMOOTHER = Smoother(1, ridge=100.0)
_SPREAD_LIMITS = (0.25, 6.0)
_QUANTILES = 399


@dataclass(frozen=True)
class Noise:
    """The errors are `spread` (1 if None) times a variable with these `quantiles`, at even steps of probability."""

    spread: Spread | None
    quantiles: Floats

    @classmethod
    def of(cls, rows: Rows, residuals: Floats, spread: Spread | None) -> "Noise":
        standardised = residuals if spread is None else residuals / spread(rows.x)
        order = np.argsort(standardised)
        weights = rows.w[order]
        shares = (np.cumsum(weights) - weights / 2 + 0.5) / (weights.sum() + 1)
        return cls(spread, np.interp(_probabilities(), shares, standardised[order]))

    def interval(self, z: Floats, level: float) -> Floats:
        limits = np.interp([(1 - level) / 2, (1 + level) / 2], _probabilities(), self.quantiles)
        return limits if self.spread is None else self.spread(z)[:, None] * limits


def _probabilities() -> Floats:
    return np.arange(1, _QUANTILES + 1) / (_QUANTILES + 1)


def fit_spread(rows: Rows, groups: Groups, residuals: Floats, direction: Floats) -> tuple[Spread, bool]:
    """The errors' spread as a single index of its own, and whether the evidence that it varies is clear.

    That index is the mean's, unless another one fits better by more than its free coefficients would by chance.
    """
    sizes = np.abs(residuals)
    sizes = np.minimum(sizes, 8 * np.average(sizes, weights=rows.w))
    sizes = sizes / (np.average(sizes, weights=rows.w) or 1) - 1
    bandwidth, p = float(np.clip(0.5 * (300 / groups.count) ** 0.2, 0.2, 1)), len(direction)
    criterion = Criterion(sizes, rows.w, groups, _SMOOTHER, squared_error(sizes, rows.w))
    variance = np.average(sizes**2, weights=rows.w) + 1e-12

    def gain(loss: float) -> float:
        return float(groups.count * (1 - loss / variance))

    evidence = gain(criterion.value(rows.x @ direction, bandwidth)) - 7
    chance = p + 3 * np.sqrt(2 * p)
    if p > 1:
        starts = moment_starts(rows.x, sizes, rows.w)[:2]
        losses = [criterion.value(rows.x @ start, bandwidth) for start in starts]
        if gain(min(losses)) > chance / 2:
            found = criterion.descend(rows.x, starts[np.argmin(losses)], bandwidth, 0.3 / groups.count)
            if gain(found.loss) - chance > max(evidence, 0):
                direction, evidence = found.direction, gain(found.loss) - chance
    index = rows.x @ direction
    grid = spread_on_grid(index / bandwidth, np.column_stack([rows.w, rows.w * (sizes + 1)]))
    curve = _SMOOTHER.tabulate(grid, bandwidth, (index.min(), index.max()))[0].clip(*_SPREAD_LIMITS)
    curve.slopes[[0, -1]] = 0
    return Spread(direction, curve), bool(evidence > 0)


def fit_huber(standardised: Floats) -> Huber | None:
    """Huber's clipping, if the errors are heavy-tailed enough to repay it and show no skew.

    With skewed errors it would estimate something other than the mean.
    """
    errors = standardised - np.median(standardised)
    limit = 2.0 * float(np.median(np.abs(errors)))
    clipped, inside = np.clip(errors, -limit, limit), float(np.mean(np.abs(errors) <= limit))
    excess = errors - clipped
    repays = np.var(errors) > 1.2 * np.var(clipped) / inside**2 > 0
    return Huber(limit, inside) if repays and abs(excess.sum()) < 3 * np.linalg.norm(excess) else None
