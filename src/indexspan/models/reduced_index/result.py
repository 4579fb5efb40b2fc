"""A fitted reduced-index model in the user's units: all that prediction, tables and storage see."""

from dataclasses import dataclass

import numpy as np

from indexspan.index.record import Uncertainty
from indexspan.inference.estimates import degrees_of_freedom, student_quantile
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.curve import Curve
from indexspan.numerics.error_spread import ErrorSpread

LINK_POINTS = 61


@dataclass(frozen=True)
class Component:
    """The term `loading` × link((x − centre) @ `coef`). The loading has unit length, and the index unit variance.

    The link averages zero over the training rows, nearly all of whose index lies between `low` and `high`.
    `share` is the term's part of what all the components explain of the standardised responses.
    """

    coef: Floats
    link: Curve
    loading: Floats
    share: float
    curved: bool
    low: float
    high: float

    @property
    def grid(self) -> Floats:
        return np.linspace(self.low, self.high, LINK_POINTS)


@dataclass(frozen=True)
class StandardErrors:
    """The standard errors of some estimates, each of which rests on `n_units` rows or clusters, as in `Estimates`."""

    values: Floats
    n_units: Floats


@dataclass(frozen=True)
class ComponentErrors:
    """The standard errors of a `Component`'s figures, with the link's on its grid. A curve has its `uncertainty`."""

    coef: StandardErrors
    loading: StandardErrors
    link: Floats
    share: float
    uncertainty: Uncertainty | None = None


@dataclass(frozen=True)
class Inference:
    """The errors of each of the `components`, and those (a, r) of the `adjusted` covariates' coefficients."""

    components: tuple[ComponentErrors, ...]
    adjusted: StandardErrors


@dataclass(frozen=True)
class ResponseNoise:
    """Each response's error has the standard deviation `scale`, times any `spread` at z = (x − centre) @ `whitening`.

    The fit rests on `n_units` rows or clusters; with 0, intervals take it as known.
    """

    scale: Floats
    whitening: Floats
    spread: ErrorSpread | None
    n_units: float


@dataclass(frozen=True, kw_only=True)
class ReducedIndex:
    """E(y|x) = `y_mean` + the components + (x − `centre`) @ `linear`, kept within the `bounds` (2, r).

    `linear` (p, r) holds the free coefficients of the `adjusted` columns and, for the others, what is kept of the
    regression that the components leave out. `omitted` columns are constant or collinear. `scales` and `y_scale` are
    standard deviations, and `weights` (d, r) turn centred responses into the components' scores. `explained` and
    `held_out` are each response's R², in the sample and cross-validated. That and the `inference` need the training
    rows: they are computed on demand, and filled in for saving.
    """

    centre: Floats
    scales: Floats
    y_mean: Floats
    y_scale: Floats
    bounds: Floats
    components: tuple[Component, ...]
    linear: Floats
    adjusted: Ints
    omitted: Ints
    weights: Floats
    noise: ResponseNoise
    explained: Floats
    chosen: bool
    converged: bool
    weighted: bool
    n_trimmed: int
    held_out: Floats | None = None
    inference: Inference | None = None

    @property
    def loadings(self) -> Floats:
        return np.array([part.loading for part in self.components]).reshape(-1, len(self.y_mean))

    @property
    def coef(self) -> Floats:
        return np.array([part.coef for part in self.components]).reshape(-1, len(self.centre))

    @property
    def shares(self) -> Floats:
        return np.array([part.share for part in self.components])

    @property
    def index_columns(self) -> Ints:
        return np.setdiff1d(np.arange(len(self.centre)), np.append(self.adjusted, self.omitted))

    def mean(self, x: Floats) -> Floats:
        centred = x - self.centre
        links = np.array([part.link(centred @ part.coef) for part in self.components]).reshape(-1, len(x))
        return np.clip(self.y_mean + links.T @ self.loadings + centred @ self.linear, *self.bounds)

    def limits(self, x: Floats, inference: Inference, level: float, with_noise: bool) -> Floats:
        """The lower and upper limits (m, r, 2) for the mean or, `with_noise`, for new responses."""
        noise, centred = self.noise, x - self.centre
        z = centred @ noise.whitening
        spreads = np.ones((len(x), 1)) if noise.spread is None else noise.spread(z) ** 2
        # The error of the regression on all the predictors covers any that the components leave out.
        leverage = (1 + np.sum(z * z, axis=1, keepdims=True)) / (noise.n_units or np.inf)
        variances = (spreads * (1 + leverage) if with_noise else np.maximum(spreads, 1) * leverage) * noise.scale**2
        for part, errors in zip(self.components, inference.components, strict=True):
            if errors.uncertainty is not None:
                variances += np.outer(_link_variance(part, errors.uncertainty, centred), part.loading**2)
        freedom = degrees_of_freedom(np.array([noise.n_units]))
        margins = student_quantile(level, freedom) * np.sqrt(variances)
        return np.clip(self.mean(x)[..., None] + margins[..., None] * [-1, 1], *self.bounds[..., None])


def _link_variance(part: Component, known: Uncertainty, centred: Floats) -> Floats:
    index, knots = centred @ part.coef, part.link.knots
    gradient = np.hstack([centred * part.link.evaluate(index)[1][:, None], known.basis.evaluate(index)[0]])
    beyond = np.maximum(np.maximum(knots[0] - index, index - knots[-1]), 0)
    return np.maximum(np.einsum("ij,ij->i", gradient @ known.covariance, gradient), 0) + known.bending * beyond**3
