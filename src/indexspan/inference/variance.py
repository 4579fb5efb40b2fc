"""The variance function: how the errors' spread follows the mean, and any index of its own."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.curve import Curve

_QUANTILES = 399
# In standard deviations. The spread is held level beyond these knots.
_KNOTS = np.linspace(-3.5, 3.5, 15)
_LARGEST_RATIO = 6.0
# No row is trusted to be more precise than this.
_LIMITS = (0.2, 8.0)
_STEPS = 4
_LEVEL = 0.01


@dataclass(frozen=True)
class Spread:
    """The errors' relative scale: `by_predictor` of the fitted predictor, times `by_index` of x @ `coef`."""

    by_predictor: Curve | None = None
    by_index: Curve | None = None
    coef: Floats | None = None

    @property
    def varies(self) -> bool:
        return self.by_predictor is not None or self.by_index is not None

    def __call__(self, predictor: Floats, x: Floats) -> Floats:
        scale = np.ones(len(predictor)) if self.by_predictor is None else self.by_predictor(predictor)
        return scale if self.by_index is None or self.coef is None else scale * self.by_index(x @ self.coef)


def fit_spread(
    errors: Floats, predictor: Floats, z: Floats, w: Floats, units: Ints | None, reliability: float
) -> Spread:
    """Log-linear models of the errors' sizes: in the predictor, and then in whitened z. Each is shrunk by chance.

    `reliability` is the share of the predictor's variance that is signal: a fitted predictor follows the errors too.
    """
    # Measured from the median, so that noise in the fitted mean does not change the sizes of skewed errors.
    sizes, centre, width = np.abs(errors - np.median(errors)), predictor.mean(), predictor.std()
    by_predictor = by_index = direction = None
    if width > 0:
        position = (predictor - centre) / width
        if (coef := _shrunk_regression(sizes, _shapes(position), w, units, reliability)) is not None:
            by_predictor = _tabulate(_shapes(_KNOTS) @ coef, position, w, width, centre)
            sizes = sizes / by_predictor(predictor)
    if z.shape[1] > 1 and (coef := _shrunk_regression(sizes, np.clip(z, _KNOTS[0], _KNOTS[-1]), w, units)) is not None:
        length = np.linalg.norm(coef)
        direction = coef / length
        by_index = _tabulate(_KNOTS * length, z @ direction, w, 1.0, 0.0)
    return Spread(by_predictor, by_index, direction)


def _shapes(position: Floats) -> Floats:
    position = np.clip(position, _KNOTS[0], _KNOTS[-1])
    return np.column_stack([position, np.sqrt(1 + position * position)])


def _tabulate(logs: Floats, position: Floats, w: Floats, width: float, centre: float) -> Curve:
    """The scale as a curve, whose logarithm averages zero over the rows."""
    values = np.exp(np.clip(logs - w @ np.interp(position, _KNOTS, logs) / w.sum(), *np.log(_LIMITS)))
    slopes = np.zeros(len(values))
    rises = np.diff(values) / (width * (_KNOTS[1] - _KNOTS[0]))
    # The harmonic mean of the chords, which cannot overshoot.
    products = np.maximum(rises[1:] * rises[:-1], 0)
    slopes[1:-1] = 2 * products / np.where(products > 0, rises[1:] + rises[:-1], 1)
    return Curve(centre + width * _KNOTS, values[:, None], slopes[:, None])


def _shrunk_regression(
    sizes: Floats, features: Floats, w: Floats, units: Ints | None, reliability: float = 1.0
) -> Floats | None:
    """The gamma regression's slopes, less the share that chance could explain; None where that is all."""
    w, k = w / w.sum(), features.shape[1]
    centred = features - w @ features
    solver = np.linalg.solve((centred.T * w) @ centred + 1e-9 * np.eye(k), centred.T * w)

    def surprises(fitted: Floats) -> Floats:
        """By what share each size exceeds its fit, bounded so that an outlier cannot steer."""
        ratios = sizes * np.exp(-fitted)
        ratios = np.minimum(ratios / (w @ ratios + 1e-300), _LARGEST_RATIO)
        return ratios - w @ ratios

    # The score test, with the larger of its plain variance and its sandwich.
    surprise = surprises(np.zeros(len(w)))
    coef = solver @ surprise
    fitted = centred @ coef
    terms = w * fitted * surprise
    plain = (w * w) @ fitted**2 * (w @ surprise**2)
    left = terms - w * fitted**2
    robust = np.sum((left if units is None else np.bincount(units, left)) ** 2)
    statistic = reliability * (terms.sum() ** 2 + 1e-300) / (max(plain, robust) + 1e-300)
    if statistic <= (chance := chdtri(k, _LEVEL)):
        return None
    for _ in range(_STEPS):
        coef = coef + solver @ surprises(np.clip(centred @ coef, -5, 5))
    return coef * np.sqrt(1 - chance / statistic)


def error_quantiles(errors: Floats, w: Floats) -> Floats:
    """The errors' weighted quantiles at even steps of probability."""
    order = np.argsort(errors)
    weights = w[order] / w.mean()
    shares = (np.cumsum(weights) - weights / 2 + 0.5) / (len(w) + 1)
    return np.interp(np.arange(1, _QUANTILES + 1) / (_QUANTILES + 1), shares, errors[order])


def central_limits(quantiles: Floats, level: float) -> Floats:
    """The two limits that hold this share of errors with these `error_quantiles`."""
    probabilities = np.arange(1, len(quantiles) + 1) / (len(quantiles) + 1)
    return np.interp([(1 - level) / 2, (1 + level) / 2], probabilities, quantiles)
