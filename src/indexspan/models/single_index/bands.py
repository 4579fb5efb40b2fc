"""The link and its derivative along the index, with pointwise and simultaneous bands."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import brentq
from scipy.special import expit, ndtr, stdtrit

from indexspan.inference.estimates import normal_quantile
from indexspan.models.single_index.training import PlainLink, Training
from indexspan.numerics.arrays import Floats

_POINTS = 101
_TAIL = 0.02
_BINS_PER_BANDWIDTH = 8
_FEW_CLUSTERS = 1000


@dataclass(frozen=True)
class Band:
    """A fitted curve, and a bias-corrected `centre` with its standard error. All are log-odds if `logistic`.

    `rows` is the effective number of rows behind each point, and `length` that of the path which the
    standardised errors trace on the unit sphere.
    """

    fitted: Floats
    centre: Floats
    std_error: Floats
    rows: Floats
    length: float
    logistic: bool = False

    @property
    def curve(self) -> Floats:
        return expit(self.fitted) if self.logistic else self.fitted

    @property
    def curve_std_error(self) -> Floats:
        return self.std_error * (self.curve * (1 - self.curve) if self.logistic else 1)

    def limits(self, level: float, simultaneous: bool) -> tuple[Floats, Floats]:
        """The interval around the centre, stretched where needed to hold the fitted curve."""
        critical = normal_quantile(level)
        if simultaneous:
            # The tube formula bounds the chance that a smooth Gaussian process ever leaves ±c.
            critical = brentq(lambda c: 2 * ndtr(-c) + self.length / np.pi * np.exp(-c * c / 2) - (1 - level), 0, 40)
        margin = -stdtrit(np.maximum(self.rows, 3), ndtr(-critical)) * self.std_error
        lower, upper = np.minimum(self.centre - margin, self.fitted), np.maximum(self.centre + margin, self.fitted)
        if not self.logistic:
            return lower, upper
        # Half a row of continuity correction lets the limits reach 0 or 1 where every response is alike.
        slack = 0.5 / np.maximum(self.rows, 1)
        return np.maximum(expit(lower) - slack, 0), np.minimum(expit(upper) + slack, 1)


@dataclass(frozen=True)
class Bands:
    """At rising values of the normalised `index`, with any linear columns at their means."""

    index: Floats
    link: Band
    derivative: Band


def link_bands(training: Training) -> Bands:
    """Bands over all but the outer 2% of the index on each side, taking the coefficients as known."""
    fit, link = training.fit, training.plain_link(0.47, widest=0.5)
    index, y_scale = link.block.index, fit.whitening.y_scale
    low, high = np.quantile(index, [_TAIL, 1 - _TAIL])
    points = np.linspace(low, high, _POINTS) if fit.scale > 0 else np.linspace(high, low, _POINTS)
    errors = _BinnedErrors(training, link)
    heights, slopes = _loadings(link, points, errors.bins)
    (fitted, fitted_slope), (centre, centre_slope) = (
        (values[:, 0], slope) for values, slope in (fit.mean.link.evaluate(points), link.curve.evaluate(points))
    )
    if fit.binary:
        p, fitted_p = expit(centre), expit(fitted)
        slopes = (p * (1 - p))[:, None] * (slopes + ((1 - 2 * p) * centre_slope)[:, None] * heights)
        fitted_slope, centre_slope = fitted_slope * fitted_p * (1 - fitted_p), centre_slope * p * (1 - p)
    y_centre, rate = fit.whitening.y_centre, y_scale / fit.scale
    return Bands(
        fit.user_index(points),
        Band(y_centre + y_scale * fitted, y_centre + y_scale * centre, *errors.of(y_scale * heights), fit.binary),
        Band(rate * fitted_slope, rate * centre_slope, *errors.of(rate * slopes)),
    )


class _BinnedErrors:
    """The weighted errors, summed within narrow bins of the index."""

    def __init__(self, training: Training, link: PlainLink) -> None:
        width, weights, odds = link.bandwidth / _BINS_PER_BANDWIDTH, link.block.weights, training.fit.working.odds
        bins, codes = np.unique(np.round(link.block.index / width), return_inverse=True)
        units = training.rows.group if training.clustered else np.arange(len(codes))
        errors = sparse.csr_array((weights * link.residuals, (units, codes)))
        self.bins, self._covariance = bins * width, errors.T @ errors
        self._squares, self._fourths = np.bincount(codes, weights**2), np.bincount(codes, weights**4)
        self._rows_per_unit = len(codes) / (units.max() + 1)
        are_few = training.clustered and units.max() < _FEW_CLUSTERS
        self._cluster_weights = sparse.csr_array((weights, (units, codes))) if are_few else None
        # Where every response is alike the residuals vanish, but the Bernoulli variance still holds.
        self._least = np.bincount(codes, weights * training.rows.w) * (1 / (odds.rate * (1 - odds.rate)) if odds else 0)

    def of(self, loadings: Floats) -> tuple[Floats, Floats, float]:
        """For sums with these loadings (points, bins): the standard errors, rows and length of a `Band`."""
        images, squares = (self._covariance @ loadings.T).T, loadings**2
        variances = np.maximum(np.sum(images * loadings, axis=1), 1e-300)
        correlations = np.sum(images[1:] * loadings[:-1], axis=1) / (np.sqrt(variances[1:]) * np.sqrt(variances[:-1]))
        squares = squares / (squares.max(axis=1, keepdims=True) + 1e-300)
        rows = (squares @ self._squares) ** 2 / (squares**2 @ self._fourths + 1e-300) / np.sqrt(self._rows_per_unit)
        if self._cluster_weights is not None:
            # A point that rests on few clusters has that few degrees of freedom, and its residuals lack one.
            pulls = (self._cluster_weights @ loadings.T) ** 2
            pulls /= pulls.max(axis=0) + 1e-300
            clusters = np.maximum(pulls.sum(axis=0) ** 2 / (np.sum(pulls**2, axis=0) + 1e-300), 2)
            variances, rows = variances * clusters / (clusters - 1), np.minimum(rows, clusters)
        std_error = np.sqrt(np.maximum(variances, loadings**2 @ self._least))
        return std_error, rows, float(np.arccos(np.clip(correlations, -1, 1)).sum())


def _loadings(link: PlainLink, points: Floats, bins: Floats) -> tuple[Floats, Floats]:
    """The weight of each bin in the link, and in its slope, at each point: two (points, bins) matrices."""
    knots = link.curve.knots
    left = np.clip(np.searchsorted(knots, points) - 1, 0, len(knots) - 2)

    def at_knots(chosen: np.ndarray) -> Floats:
        u = (bins - knots[chosen, None]) / link.bandwidth
        return np.exp(-(u**2) / 2) * np.polynomial.polynomial.polyval(u, link.kernels[chosen].T[:, :, None], False)

    start = at_knots(left)
    slopes = (at_knots(left + 1) - start) / (knots[left + 1] - knots[left])[:, None]
    return start + (points - knots[left])[:, None] * slopes, slopes
