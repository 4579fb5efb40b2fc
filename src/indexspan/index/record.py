"""A fitted single index in the user's units: all that prediction, tables and storage see."""

from dataclasses import dataclass

import numpy as np

from indexspan.families import FAMILIES
from indexspan.inference.estimates import normal_quantile
from indexspan.inference.variance import Spread, central_limits
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.curve import Curve
from indexspan.numerics.parallel import row_blocks

# Few enough to stay in the processor's cache.
_PREDICTED_ROWS = 8192


@dataclass(frozen=True)
class Link:
    """The `curve` is on the scale of the `family`, and its outer knots span the data. Means stay within `bounds`.

    A `tapered` link is on a log scale that the fit chose, and past the data its mean grows only linearly.
    """

    family: str
    curve: Curve
    bounds: tuple[float, float]
    tapered: bool = False

    def __post_init__(self) -> None:
        if self.family not in FAMILIES:
            raise ValueError(f"there is no family {self.family!r}")

    def __call__(self, index: Floats) -> Floats:
        heights = self.curve(index)
        if self.tapered:
            low, high = self.curve.knots[[0, -1]]
            beyond = np.flatnonzero((index < low) | (index > high))
            ends = self.curve.values[np.where(index[beyond] < low, 0, -1), 0]
            rise = heights[beyond] - ends
            heights[beyond] = ends + np.where(rise > 0, np.log1p(np.abs(rise)), rise)
        return heights

    def mean(self, predictor: Floats) -> Floats:
        return np.clip(FAMILIES[self.family].mean(predictor), *self.bounds)


@dataclass(frozen=True)
class Noise:
    """A new error is a variable with these `quantiles`, times `spread`, times the family's variance to `power` / 2."""

    quantiles: Floats
    spread: Spread
    power: float = 1.0


@dataclass(frozen=True)
class Uncertainty:
    """The `covariance` of the p coefficients, index and linear, and then of the link's multiples of a `basis`.

    At a distance d beyond the link's knots, bends that the data cannot show add the variance `bending` × d³.
    """

    basis: Curve
    covariance: Floats
    bending: float


@dataclass(frozen=True, kw_only=True)
class IndexFit:
    """The predictor is link((x − `centre`) @ `coef`) + (x − `centre`) @ `linear_coef` + any offset.

    Columns that are in neither `index_columns` nor `linear_columns` were left out. `covariance` is that of
    `coef + linear_coef`, each of which rests on `n_units` rows or clusters. The `normalisation` holds `fixed` @ `coef`
    still. `scales` and `index_scale` are the standard deviations of the predictors and of the index.
    `loss` and `null_loss` are the errors of the fit and of a constant, and `held_out_loss` that of cross-validation.
    """

    link: Link
    centre: Floats
    coef: Floats
    linear_coef: Floats
    index_columns: Ints
    linear_columns: Ints
    covariance: Floats
    n_units: Floats
    normalisation: str | int
    fixed: Floats
    scales: Floats
    index_scale: float
    bandwidth: float
    loss: float
    null_loss: float
    held_out_loss: float | None
    noise: Noise | None
    uncertainty: Uncertainty | None

    @property
    def omitted(self) -> Ints:
        return np.setdiff1d(np.arange(len(self.coef)), np.append(self.index_columns, self.linear_columns))

    def index(self, x: Floats) -> Floats:
        return (x - self.centre) @ self.coef

    def predictor(self, x: Floats, offset: Floats | None = None) -> Floats:
        """The fit at rows in the user's units, on the family's scale."""
        value = np.empty(len(x))
        for rows in row_blocks(len(x), _PREDICTED_ROWS):
            centred = x[rows] - self.centre
            value[rows] = self.link(centred @ self.coef) + (
                centred @ self.linear_coef if len(self.linear_columns) else 0
            )
        return value if offset is None else value + offset

    def mean(self, x: Floats, offset: Floats | None = None) -> Floats:
        return self.link.mean(self.predictor(x, offset))

    def predictor_variance(self, x: Floats) -> Floats:
        """The sampling variance of `predictor` at each row."""
        variance, known, knots = np.zeros(len(x)), self.uncertainty, self.link.curve.knots
        if known is None:
            return variance
        for rows in row_blocks(len(x), _PREDICTED_ROWS):
            centred = x[rows] - self.centre
            index = centred @ self.coef
            centred[:, self.index_columns] *= self.link.curve.evaluate(index)[1][:, None]
            gradient = np.hstack([centred, known.basis.evaluate(index)[0]])
            beyond = np.maximum(np.maximum(knots[0] - index, index - knots[-1]), 0)
            variance[rows] = np.einsum("ij,ij->i", gradient @ known.covariance, gradient) + known.bending * beyond**3
        return np.maximum(variance, 0)

    def prediction_limits(self, x: Floats, offset: Floats | None, level: float) -> Floats:
        """The lower and upper limits for a new numeric response at each row, (m, 2)."""
        assert self.noise is not None
        family, predictor = FAMILIES[self.link.family], self.predictor(x, offset)
        mean = family.mean(predictor)
        scale = family.variance(mean) ** (self.noise.power / 2) * self.noise.spread(predictor, x - self.centre)
        margins = scale[:, None] * central_limits(self.noise.quantiles, level)
        if self.uncertainty is not None:
            doubt = normal_quantile(level) * family.slope(mean) * np.sqrt(self.predictor_variance(x))
            middle = margins.mean(axis=1, keepdims=True)
            margins = middle + np.array([-1, 1]) * np.hypot(margins - middle, doubt[:, None])
        return np.clip(mean[:, None] + margins, *self.link.bounds)
