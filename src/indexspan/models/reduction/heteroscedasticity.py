"""What heteroscedasticity and weights do to the tests of terms and dimensions. Moments cannot show it; rows can."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from indexspan.models.reduction.basis import Features, TermBasis
from indexspan.models.reduction.subsample import Subsample
from indexspan.numerics.arrays import Floats
from indexspan.numerics.error_spread import ErrorSpread, fit_error_spread

# A model of the spread in more predictors than this would be mostly noise.
_MOST_PREDICTORS = 100
_MOST_LEVERAGE = 0.9
_LEAST_COMPLETE = 10
_ROUNDING = 1e-14
# The squared rank correlation that skewed, heteroscedastic errors can produce with no change in the mean.
_ORDER_FROM_SKEW = 0.1


@dataclass(frozen=True)
class Residuals:
    """The `rows` after least squares: whitened `terms` (n, q), `errors` (n, r), and the slopes `effects` (q, r)."""

    rows: "SubsampleTerms"
    terms: Floats
    errors: Floats
    effects: Floats

    @property
    def weights(self) -> Floats:
        return self.rows.weights

    def inflation(self, terms: Floats, responses: Floats) -> float:
        """The factor on the variance of one slope: a combination of the `responses` on a unit one of the `terms`."""
        regressor, rows = self.terms @ terms, self.rows
        # Kish's size allows for the weights on average, and not for their being larger where the regressor is.
        kish = rows.squared_weights.sum() / rows.weights.sum()
        weighting = float(rows.squared_weights @ regressor**2 / (rows.weights @ regressor**2 + 1e-300) / kish)
        if not rows.heteroscedastic:
            return weighting
        responses = responses if rows.axes is None else rows.axes @ responses
        return weighting * self._from_spread(regressor, float(terms @ self.effects @ responses), responses)

    def spread(self) -> ErrorSpread | None:
        """None if no response's error clearly varies."""
        z = self.rows.z
        return fit_error_spread(z, self.errors, z[:0], self.weights) if z.size and self.rows.heteroscedastic else None

    def _from_spread(self, regressor: Floats, slope: float, responses: Floats) -> float:
        """A spread that all the responses share is easier to see than this combination's own, so both are tried."""
        squares = self.errors**2
        shared = np.sqrt(squares @ (1 / (self.weights @ squares + 1e-300)))
        z, errors = np.column_stack([self.rows.z, regressor]), np.column_stack([self.errors @ responses, shared])
        spread = fit_error_spread(z, errors, np.eye(z.shape[1])[-1:], self.weights)
        if spread is None:
            return 1.0
        shares, own = self.rows.squared_weights * regressor**2 + 1e-300, errors[:, 0]
        inflation = float((shares @ spread(z) ** 2).max() / shares.sum())
        if (order := self._order(regressor, slope, own)) <= 0:
            return inflation
        share = slope**2 / (slope**2 + np.average(own**2, weights=self.weights) + 1e-300)
        return float(min(inflation, max(share / order, 1)))

    def _order(self, regressor: Floats, slope: float, errors: Floats) -> float:
        """The share of the ranks that `regressor` explains, which noisy far rows cannot put in doubt.

        Those are the ranks of its own effect with the `errors`, or of the residuals of the response that makes up most
        of them. What a line leaves of a steep curve looks like heteroscedasticity too, but stays in order.
        """
        likeness = (self.weights * errors @ self.errors) ** 2 / (self.weights @ self.errors**2 + 1e-300)
        columns = regressor, slope * regressor + errors, self.errors[:, np.argmax(likeness)]
        first, *others = map(_standard_ranks, columns)
        return float(np.max((others @ first) ** 2) - _ORDER_FROM_SKEW)


@dataclass(frozen=True)
class SubsampleTerms:
    """A subsample's complete rows: standardised predictors `z`, and centred `terms` (n, m) and responses `y` (n, r).

    `axes` (r, k) are those of the moments' responses, if these are in the span of the rows. Unless the errors may be
    `heteroscedastic`, the rows show only the effect of their weights.
    """

    z: Floats
    terms: Floats
    y: Floats
    weights: Floats
    squared_weights: Floats
    axes: Floats | None
    heteroscedastic: bool

    @classmethod
    def of(
        cls,
        rows: Subsample,
        basis: TermBasis,
        means: tuple[Floats, Floats],
        axes: Floats | None,
        custom: Features | None,
        heteroscedastic: bool,
    ) -> "SubsampleTerms | None":
        """`means` are those of the terms and of the responses, over all the rows."""
        if not (complete := ~np.any(np.isnan(rows.y), axis=1)).all():
            rows = rows.take(complete)
            if len(rows.x) < _LEAST_COMPLETE:
                return None
        z = basis.standardise(rows.x)[:, : None if rows.x.shape[1] <= _MOST_PREDICTORS else 0]
        centred = basis.evaluate(rows.x, custom) - means[0], rows.y - means[1]
        return cls(z, *centred, rows.weights, rows.squared_weights, axes, heteroscedastic)

    def residuals(self, used: Sequence[int], whitener: Floats, effects: Floats, size: float) -> Residuals:
        """After a regression on the `used` terms, with the `whitener`, `effects` and `size` of `Regression`."""
        terms, effects = self.terms[:, used] @ whitener.T, effects if self.axes is None else effects @ self.axes.T
        leverage = np.minimum((1 + np.sum(terms**2, axis=1, keepdims=True)) / size, _MOST_LEVERAGE)
        return Residuals(
            self, terms, without_rounding(self.y - terms @ effects, self.y) / np.sqrt(1 - leverage), effects
        )


def without_rounding(errors: Floats, y: Floats) -> Floats:
    """The `errors` of centred responses y, with 0 for one that is fitted exactly: rounding has patterns of its own."""
    return errors * (np.einsum("ij,ij->j", errors, errors) > _ROUNDING * np.nansum(y**2, axis=0))


def _standard_ranks(values: Floats) -> Floats:
    """Centred, and of unit length. Ties share their mean rank."""
    ordered = np.sort(values)
    ranks = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right") - len(values)
    return ranks / (np.linalg.norm(ranks) + 1e-300)
