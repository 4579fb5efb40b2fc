"""The fitted mean, and the working response that turns each kind of fit into weighted least squares."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from indexspan.models.single_index.rows import Rows
from indexspan.numerics.arrays import Floats
from indexspan.numerics.curve import Curve


@dataclass(frozen=True)
class Mean:
    """link(z @ direction) + z @ linear, in whitened units, or in log-odds for a binary response.

    `direction` has unit length and is zero in the linear columns; `linear` is zero in the index columns.
    """

    direction: Floats
    linear: Floats
    link: Curve
    bandwidth: float

    def offset(self, z: Floats) -> Floats | float:
        return z @ self.linear if self.linear.any() else 0.0


@dataclass(frozen=True)
class Spread:
    """The errors' scale relative to its average, as a function of an index of its own."""

    direction: Floats
    curve: Curve

    def __call__(self, z: Floats) -> Floats:
        return self.curve(z @ self.direction)


@dataclass(frozen=True)
class Huber:
    """Errors are clipped at ±`limit` times their spread; the share `inside` are not touched."""

    limit: float
    inside: float


@dataclass(frozen=True)
class Odds:
    """A binary response with overall rate `rate`, drawn in from 0 and 1 by `margin` so log-odds stay finite."""

    rate: float
    margin: float

    @classmethod
    def of(cls, rows: Rows, n_rows: int) -> "Odds":
        return cls(float(np.clip(np.average(rows.y, weights=rows.w), 1 / n_rows, 1 - 1 / n_rows)), 0.5 / n_rows)

    @property
    def least_information(self) -> float:
        """Rows far in a tail keep this share of the average information, which steadies the local fits there."""
        return min(max(80 * self.margin, 0.002), 0.1)

    @property
    def limit(self) -> float:
        return float(np.log((1 - self.margin) / self.margin))


@dataclass(frozen=True)
class Linearised:
    """Rows whose `response` is to be smoothed on `index` with `weights`; `information` weighs the Jacobian."""

    rows: Rows
    index: Floats
    response: Floats
    weights: Floats
    information: Floats


@dataclass(frozen=True)
class Working:
    """How rows enter the fit: by the Bernoulli likelihood, or by least squares, perhaps reweighted and clipped."""

    odds: Odds | None = None
    spread: Spread | None = None
    huber: Huber | None = None

    @property
    def iterative(self) -> bool:
        """Whether the working response depends on the current link."""
        return self.odds is not None or self.huber is not None

    def linearise(self, rows: Rows, mean: Mean) -> Linearised:
        index, offset = rows.x @ mean.direction, mean.offset(rows.x)
        if self.odds is not None:
            link = mean.link(index)
            p, typical = expit(link + offset), self.odds.rate * (1 - self.odds.rate)
            information = p * (1 - p) / typical
            weights = np.maximum(information, self.odds.least_information)
            errors = self.odds.margin + (1 - 2 * self.odds.margin) * rows.y - p
            return Linearised(rows, index, link + errors / (weights * typical), rows.w * weights, rows.w * information)
        response, weights = rows.y - offset, rows.w
        spread = 1.0 if self.spread is None else self.spread(rows.x)
        if self.spread is not None:
            weights = weights / spread**2
        if self.huber is not None:
            link, limit = mean.link(index), self.huber.limit * spread
            response = link + np.clip(response - link, -limit, limit) / self.huber.inside
        return Linearised(rows, index, response, weights, weights)


def log_odds_curve(probabilities: Curve, margin: float) -> Curve:
    inside = probabilities.clip(margin, 1 - margin)
    p = inside.values
    return Curve(inside.knots, np.log(p / (1 - p)), inside.slopes / (p * (1 - p)), inside.reach)
