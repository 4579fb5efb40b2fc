"""What errors of unequal size do to tests and standard errors. Moments cannot show that, so a sample of rows does."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from indexspan.models.reduction.basis import Basis, Features
from indexspan.models.reduction.kept_rows import KeptRows
from indexspan.numerics.arrays import Floats
from indexspan.numerics.error_spread import ErrorSpread, fit_error_spread

# A model of the spread in more predictors than this would be mostly noise.
_MOST_PREDICTORS = 100
_MOST_LEVERAGE = 0.9
# The squared rank correlation that skewed errors of unequal size can produce with no change in the mean.
_ORDER_FROM_SKEW = 0.1


@dataclass(frozen=True)
class Spreads:
    """How each response's error varies, and the `inflation` (q, r) of least squares' variances that follows."""

    spread: ErrorSpread
    inflation: Floats


@dataclass(frozen=True)
class Residuals:
    """Kept rows after least squares: standardised predictors `z`, whitened `terms` (n, q), and `errors` (n, r).

    `effects` (q, r) are the slopes on those terms.
    """

    z: Floats
    terms: Floats
    errors: Floats
    effects: Floats
    weights: Floats

    def inflation(self, terms: Floats, responses: Floats) -> float:
        """The factor on the variance of one slope: a combination of the `responses` on a unit one of the `terms`.

        A spread that all the responses share is easier to see than this combination's own, so both are tried.
        """
        regressor, squares = self.terms @ terms, self.errors**2
        shared = np.sqrt(squares @ (1 / (self.weights @ squares + 1e-300)))
        z, errors = np.column_stack([self.z, regressor]), np.column_stack([self.errors @ responses, shared])
        spread = fit_error_spread(z, errors, np.eye(z.shape[1])[-1:], self.weights)
        if spread is None:
            return 1.0
        inflation = float(self._average(spread(z), regressor[:, None]).max())
        slope, own = float(terms @ self.effects @ responses), errors[:, 0]
        if (order := self._order(regressor, slope, own)) <= 0:
            return inflation
        share = slope**2 / (slope**2 + np.average(own**2, weights=self.weights) + 1e-300)
        return float(min(inflation, max(share / order, 1)))

    def spreads(self, whitener: Floats) -> Spreads | None:
        """None if no response's error clearly varies."""
        spread = fit_error_spread(self.z, self.errors, self.z[:0], self.weights) if self.z.size else None
        if spread is None:
            return None
        return Spreads(spread, np.maximum(self._average(spread(self.z), self.terms @ whitener), 1))

    def _order(self, regressor: Floats, slope: float, errors: Floats) -> float:
        """The share of the ranks that `regressor` explains, which noisy far rows cannot put in doubt.

        Those are the ranks of its own effect with the `errors`, or of the residuals of the response that makes up most
        of them. What a line leaves of a steep curve looks like unequal errors too, but stays in order.
        """
        likeness = (self.weights * errors @ self.errors) ** 2 / (self.weights @ self.errors**2 + 1e-300)
        columns = regressor, slope * regressor + errors, self.errors[:, np.argmax(likeness)]
        first, *others = map(_standard_ranks, columns)
        return float(np.max((others @ first) ** 2) - _ORDER_FROM_SKEW)

    def _average(self, spreads: Floats, regressors: Floats) -> Floats:
        shares = self.weights * regressors.T**2 + 1e-300
        return shares @ spreads**2 / shares.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class Witnesses:
    """Kept rows: their standardised predictors `z`, and their centred `terms` (n, m) and responses `y` (n, r)."""

    z: Floats
    terms: Floats
    y: Floats
    weights: Floats

    @classmethod
    def of(cls, rows: KeptRows, basis: Basis, mean: Floats, custom: Features | None = None) -> "Witnesses":
        """`mean` is that of the terms and then the responses, over all the rows."""
        m, z = len(basis.kept), basis.standardise(rows.x)
        terms = basis.evaluate(rows.x, custom) - mean[:m]
        return cls(z if z.shape[1] <= _MOST_PREDICTORS else z[:, :0], terms, rows.y - mean[m:], rows.weights)

    def residuals(self, used: Sequence[int], whitener: Floats, effects: Floats, size: float) -> Residuals:
        """After a regression on the `used` terms, with the `whitener`, `effects` and `size` of `Regression`."""
        terms = self.terms[:, used] @ whitener.T
        leverage = np.minimum((1 + np.sum(terms**2, axis=1, keepdims=True)) / size, _MOST_LEVERAGE)
        return Residuals(self.z, terms, (self.y - terms @ effects) / np.sqrt(1 - leverage), effects, self.weights)


def _standard_ranks(values: Floats) -> Floats:
    """Centred, and of unit length. Ties share their mean rank."""
    ordered = np.sort(values)
    ranks = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right") - len(values)
    return ranks / (np.linalg.norm(ranks) + 1e-300)
