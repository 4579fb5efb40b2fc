"""The link and its derivative along the index, with pointwise and simultaneous bands."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, stdtrit

from indexspan.errors import InputError
from indexspan.families import FAMILIES
from indexspan.index.record import IndexFit
from indexspan.index.training import Training
from indexspan.inference.estimates import normal_quantile
from indexspan.numerics.arrays import Floats
from indexspan.numerics.curve import Curve

_POINTS = 101
_TAIL = 0.02
# The effective numbers of rows are counted at every so many points, and interpolated.
_COUNTED = 5


@dataclass(frozen=True)
class Band:
    """A fitted curve, and a bias-corrected `centre` with its standard error, all on the scale of the `family`.

    `rows` is the effective number of rows behind each point, and `length` that of the path which the
    standardised errors trace on the unit sphere.
    """

    fitted: Floats
    centre: Floats
    std_error: Floats
    rows: Floats
    length: float
    family: str = "gaussian"

    @property
    def curve(self) -> Floats:
        return FAMILIES[self.family].mean(self.fitted)

    @property
    def curve_std_error(self) -> Floats:
        return self.std_error * FAMILIES[self.family].slope(self.curve)

    def limits(self, level: float, simultaneous: bool) -> tuple[Floats, Floats]:
        """The interval around the centre, stretched where needed to hold the fitted curve."""
        critical = normal_quantile(level)
        if simultaneous:
            # The tube formula bounds the chance that a smooth Gaussian process ever leaves ±c.
            critical = brentq(lambda c: 2 * ndtr(-c) + self.length / np.pi * np.exp(-c * c / 2) - (1 - level), 0, 40)
        margin = -stdtrit(np.maximum(self.rows, 3), ndtr(-critical)) * self.std_error
        lower, upper = np.minimum(self.centre - margin, self.fitted), np.maximum(self.centre + margin, self.fitted)
        # Half a row of continuity correction lets the limits of a chance reach 0 or 1 where every response is alike.
        family = FAMILIES[self.family]
        slack = 0.5 / np.maximum(self.rows, 1) * np.isfinite(family.bounds).all()
        return np.clip(family.mean(lower) - slack, *family.bounds), np.clip(family.mean(upper) + slack, *family.bounds)


@dataclass(frozen=True)
class FlexibleLink:
    """A link that is not assumed straight: a `basis` in the centred index times `coef`, whose `covariance` is given."""

    basis: Curve
    coef: Floats
    covariance: Floats


@dataclass(frozen=True)
class Bands:
    """At rising values of the normalised `index`, with any linear columns at their means."""

    index: Floats
    link: Band
    derivative: Band
    flexible: FlexibleLink | None = None


def link_bands(training: Training) -> Bands:
    """Bands over all but the outer 2% of the index on each side, taking the coefficients as known."""
    record, flexible = training.outcome.record, training.flexible
    spline = record if training.outcome.kernel is None else training.outcome.kernel.reference
    predictor, family = flexible.predictor, FAMILIES[record.link.family]
    scale = float(1 / (spline.fixed @ flexible.whitening.parts[0] @ predictor.direction))
    index = np.concatenate(training.positions.map(lambda rows: record.index(training.raw.x[rows])))
    low, high = np.quantile(index, [_TAIL, 1 - _TAIL])
    points = np.linspace(low, high, _POINTS)
    basis, step = predictor.basis.rescaled(scale), 1e-4 * abs(scale)
    heights = basis.evaluate(points)[0]
    slopes = (basis.evaluate(points + step)[0] - basis.evaluate(points - step)[0]) / (2 * step)
    centre, centre_slope = heights @ predictor.coef, slopes @ predictor.coef
    fitted, fitted_slope = record.link(points), record.link.curve.evaluate(points)[1]

    def rate(values: Floats) -> Floats:
        return family.slope(family.mean(values))

    slopes = (
        rate(centre)[:, None] * slopes
        + ((rate(centre + 1e-4) - rate(centre - 1e-4)) / 2e-4 * centre_slope)[:, None] * heights
    )
    counted = np.pad(np.vstack([heights[::_COUNTED], slopes[::_COUNTED]]), ((0, 0), (predictor.n_columns, 0)))
    covariance, n_units = flexible.covariance(training.blocks, counted.T)
    covariance = covariance[predictor.n_columns :, predictor.n_columns :]

    def errors(loadings: Floats, units: Floats) -> tuple[Floats, Floats, float]:
        joint = loadings @ covariance @ loadings.T
        std_error = np.sqrt(np.maximum(joint.diagonal(), 1e-300))
        length = np.arccos(np.clip(joint.diagonal(1) / std_error[1:] / std_error[:-1], -1, 1)).sum()
        return std_error, np.interp(points, points[::_COUNTED], units), float(length)

    link_units, slope_units = np.split(n_units, 2)
    return Bands(
        points + record.centre @ record.coef,
        Band(fitted, centre, *errors(heights, link_units), family.name),
        Band(rate(fitted) * fitted_slope, rate(centre) * centre_slope, *errors(slopes, slope_units)),
        FlexibleLink(basis, predictor.coef, covariance),
    )


def mean_limits(fit: IndexFit, bands: Bands | None, x: Floats, offset: Floats | None, level: float) -> Floats:
    """Limits (m, 2) for the mean at each row. With `bands`, the flexible link stands in for the fitted one."""
    if (known := fit.uncertainty) is None:
        raise InputError("limits for the mean need the link's covariance, which this saved model lacks; fit it again")
    fitted, variance, index = fit.predictor(x, offset), fit.predictor_variance(x), fit.index(x)
    centre, rows = fitted, np.full(len(x), np.inf)
    if bands is not None and (link := bands.flexible) is not None:
        # The variance of the link's own coefficients, given the direction, is exchanged for the flexible link's.
        turning, p = fit.index_columns, len(fit.coef)
        scaled = known.covariance[turning] * fit.scales[turning, None]
        inverse = np.linalg.pinv(scaled[:, turning] * fit.scales[turning], rcond=1e-10, hermitian=True)
        held = known.covariance[p:, p:] - scaled[:, p:].T @ inverse @ scaled[:, p:]
        stiff, loose = known.basis.evaluate(index)[0], link.basis.evaluate(index)[0]
        extra = np.sum(loose @ link.covariance * loose, axis=1) - np.sum(stiff @ held * stiff, axis=1)
        variance, centre = variance + np.maximum(extra, 0), fitted + loose @ link.coef - fit.link(index)
        rows = np.interp(x @ fit.coef, bands.index, bands.link.rows)
    limits = Band(fitted, centre, np.sqrt(variance), rows, 0.0, fit.link.family).limits(level, simultaneous=False)
    return np.clip(np.column_stack(limits), *fit.link.bounds)
