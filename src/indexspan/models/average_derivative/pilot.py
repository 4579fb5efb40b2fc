"""A rough single index, fitted by the engine. It is never reported.

It supplies noise-free responses, on which smoothing bias can be measured, and the common curve against which the cells
of discrete predictors are shifted. Like any link it curves only as far as the evidence supports.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from indexspan.families import Gaussian
from indexspan.index.engine import Engine, Predictor
from indexspan.index.evidence import ROUGH
from indexspan.index.options import IndexOptions
from indexspan.index.preparation import TUNING_ROWS
from indexspan.index.rows import Rows
from indexspan.index.selection import Selector
from indexspan.models.average_derivative.cells import curve_along, horizontal_shifts, linear_shifts, smooth
from indexspan.models.average_derivative.coordinates import Coordinates, symmetric_whitening
from indexspan.models.average_derivative.derivatives import unit
from indexspan.numerics.arrays import Floats
from indexspan.numerics.blocks import alone
from indexspan.numerics.curve import Curve
from indexspan.numerics.moments import moments_of
from indexspan.numerics.splines import LINE


@dataclass(frozen=True)
class Pilot:
    """A fit to `rows`, whose first `n_continuous` columns are continuous. Far rows have no weight.

    `variance` (n,) is each response's, up to a factor. A bend too slight to earn its place can still bias a
    coefficient, so multiples of the `spare` curves may be added to the mean, at a `penalty`. Without `overlap`, some
    cells' curves share no heights with the rest, and their shifts are extrapolated.
    """

    rows: Rows
    clustered: bool
    n_continuous: int
    predictor: Predictor
    variance: Floats
    spare: Curve
    penalty: float
    overlap: bool

    def evaluate(self, rows: Rows) -> tuple[Floats, Floats]:
        """The mean and its derivative in the index. A far row keeps its own response."""
        heights, slopes = self.predictor.link.evaluate(self.predictor.index(rows))
        near = rows.w > 0
        return np.where(near, heights[:, 0], rows.y), slopes * near

    def along(self, direction: Floats) -> "Pilot":
        """With the link refitted, as smooth as it was, along another direction."""
        rows = _tuning(self.rows)
        direction = direction * (self.predictor.index(rows).std() / (rows.x @ direction).std())
        # The engine keeps a direction at unit length, so it is given the index alone.
        engine = Engine(alone(replace(rows, x=rows.x @ direction[:, None])), Gaussian(), turn=False)
        found = engine.solve(replace(self.predictor, direction=np.ones(1)), ROUGH).predictor
        return replace(self, predictor=replace(found, direction=direction))


def fit_pilot(coordinates: Coordinates, continuous: Floats, starts: Sequence[Floats]) -> Pilot:
    """Fit the index of the `continuous` columns (n, q) and the dummies, from the best of the `starts` (q,)."""
    rows = coordinates.rows(continuous)
    tuning = _tuning(rows)
    start, overlap = _best_start(tuning, coordinates, starts)
    covariance = moments_of(tuning.x, weights=tuning.w).covariance
    whitening, clustered = symmetric_whitening(covariance), coordinates.points.clusters is not None
    start = unit(np.linalg.solve(whitening, start).astype(np.float64))
    options = IndexOptions(family=Gaussian(), clustered=clustered, weighting="auto")
    white, units = replace(tuning, x=tuning.x @ whitening), tuning.units(clustered)
    choice = Selector(white, units, coordinates.response, len(rows.y), options, start).choose()

    fit, weighting, white = choice.fit, choice.weighting, replace(rows, x=rows.x @ whitening)
    predictor = replace(fit.predictor, direction=whitening @ fit.predictor.direction)
    _, bent, penalties = curve_along(predictor.index(tuning), tuning.y, tuning.w)
    n_bends = max(fit.freedom - len(start) - 1, 0)
    spare, penalty = (bent.basis, penalties.allowing(2 * n_bends + 1)) if penalties.can_bend else (LINE, 0.0)
    rows, variance = replace(rows, y=weighting(white).y), weighting.scale(white) ** 2
    return Pilot(rows, clustered, continuous.shape[1], predictor, variance, spare, penalty, overlap)


def _tuning(rows: Rows) -> Rows:
    return rows.take(np.flatnonzero(rows.w)[:TUNING_ROWS])


def _best_start(rows: Rows, coordinates: Coordinates, starts: Sequence[Floats]) -> tuple[Floats, bool]:
    """The start that a curve fits best, with Horowitz and Härdle's shifts unless others fit better."""

    def loss(direction: Floats) -> float:
        return float(rows.w @ (rows.y - smooth(rows.x @ direction, rows.y, rows.w)) ** 2)

    q, cells = len(starts[0]), coordinates.points.cells
    continuous, dummies = rows.x[:, :q], rows.x[:, q:]
    if cells is None:
        return min(starts, key=loss), True
    best = min((np.append(it, linear_shifts(continuous @ it, dummies, rows.y, rows.w)) for it in starts), key=loss)
    cells = cells[coordinates.near][: len(rows.y)]
    shifts, overlap = horizontal_shifts(continuous @ best[:q], dummies, cells, rows.y, rows.w)
    # Both can be a whole wave out on a link that oscillates.
    return min(best, np.append(best[:q], shifts), np.append(best[:q], 0 * shifts), key=loss), overlap
