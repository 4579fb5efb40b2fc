"""A fitted reduced-index model, as plain data."""

from dataclasses import dataclass

import numpy as np

from indexspan.numerics.arrays import Floats
from indexspan.numerics.curve import Curve
from indexspan.numerics.error_spread import ErrorSpread
from indexspan.numerics.fences import Fences

LINK_POINTS = 61


@dataclass(frozen=True)
class Component:
    """The term `loading` × link(z @ direction), in the responses' units, with both vectors of unit length.

    The link averages zero over the training rows, nearly all of whose index lies between `low` and `high`. A straight
    link has no `bandwidth`. `share` is the term's part of the explained variation of the standardised responses.
    """

    direction: Floats
    link: Curve
    loading: Floats
    share: float
    bandwidth: float | None
    low: float
    high: float

    @property
    def grid(self) -> Floats:
        return np.linspace(self.low, self.high, LINK_POINTS)


@dataclass(frozen=True)
class Figures:
    """One figure, such as an estimate or a standard error, for each quantity that the bootstrap follows.

    The shapes are (d, r), (d, p), (d, link points) and (d,).
    """

    loadings: Floats
    coef: Floats
    links: Floats
    shares: Floats

    def flat(self) -> Floats:
        return np.column_stack([self.loadings, self.coef, self.links, self.shares]).ravel()

    def like(self, flat: Floats) -> "Figures":
        r, p = self.loadings.shape[1], self.coef.shape[1]
        loadings, coef, links, shares = np.split(
            flat.reshape(len(self.shares), r + p + LINK_POINTS + 1), [r, r + p, -1], axis=1
        )
        return Figures(loadings, coef, links, shares[:, 0])


@dataclass(frozen=True)
class ReducedIndex:
    """E(y|x) = `y_mean` + the sum of the components at z = (x − `centre`) @ `matrix`.

    Training rows outside the `fences` were left out. `weights` (d, r) turn centred responses into the components'
    scores. `y_scale`, `error_scale` and `explained` hold each response's standard deviation, that of its error, and
    its R². `spreads` say how each response's error varies, and `row_spread` weighed the rows while the indices and
    links were found. `std_errors` need the training rows: they are computed on demand, and filled in for saving.
    """

    centre: Floats
    matrix: Floats
    fences: Fences
    y_mean: Floats
    y_scale: Floats
    components: tuple[Component, ...]
    weights: Floats
    error_scale: Floats
    explained: Floats
    chosen: bool
    converged: bool
    n_trimmed: int
    row_spread: ErrorSpread | None = None
    spreads: ErrorSpread | None = None
    std_errors: Figures | None = None

    @property
    def estimates(self) -> Figures:
        parts, d = self.components, len(self.components)
        return Figures(
            np.array([part.loading for part in parts]).reshape(d, len(self.y_mean)),
            np.array([self.matrix @ part.direction for part in parts]).reshape(d, len(self.centre)),
            np.array([part.link(part.grid) for part in parts]).reshape(d, LINK_POINTS),
            np.array([part.share for part in parts]),
        )

    def link_values(self, x: Floats) -> Floats:
        """Each component's link at rows in the user's units, (m, d)."""
        centred = x - self.centre
        values = [part.link(centred @ (self.matrix @ part.direction)) for part in self.components]
        return np.array(values).reshape(len(values), len(x)).T

    def error_scales(self, x: Floats) -> Floats:
        """The standard deviations of the errors, (m, r), at rows in the user's units."""
        spreads = np.ones((len(x), 1)) if self.spreads is None else self.spreads((x - self.centre) @ self.matrix)
        return spreads * self.error_scale

    def mean(self, x: Floats) -> Floats:
        mean = self.y_mean + self.link_values(x) @ self.estimates.loadings
        mean[np.isnan(x).any(axis=1)] = np.nan
        return mean
