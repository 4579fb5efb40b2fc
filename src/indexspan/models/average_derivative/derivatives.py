"""The average derivative at one bandwidth, its two rescalings, and their variances.

Everything here is in working coordinates, in which the kernel is spherical. Density-weighted values omit the
factor (2π h²)^(−p/2), which can leave the range of floats when p is large; `log_scale` holds its logarithm.
"""

import math
from dataclasses import dataclass

import numpy as np

from indexspan.inference.sandwich import sum_by
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.pair_sums import PairSummer, PairSums

# In theory the quadratic term is at most half of the classical variance. An estimate that leaves next to nothing
# of that variance, or less than nothing, is noise, and is replaced by the bound.
_UNTENABLE_SHARE, _LARGEST_SHARE = 0.9, 0.5
_SINGULAR = 1e-11
# Dividing and trimming by a noisy density add variance that the influence values miss. In simulations it makes up
# for about half of what they count twice, so only this share of the quadratic term is excess.
_PLAIN_EXCESS = 0.5


class NoPairsError(ArithmeticError):
    """The bandwidth leaves too few rows within reach of each other to give a slope."""


@dataclass(frozen=True)
class PairAverage:
    """An estimate (p,), what each row adds to its error (n, p), and the variance (p, p) that single pairs add."""

    value: Floats
    influence: Floats
    quadratic: Floats

    def mapped(self, matrix: Floats) -> "PairAverage":
        return PairAverage(matrix @ self.value, self.influence @ matrix.T, matrix @ self.quadratic @ matrix.T)

    def recounting(self, clusters: Ints | None, before: int, after: int) -> Floats:
        """The matrix (p, p) that takes errors whose variance has the quadratic term `before` times to `after` times.

        The influence values' sum of squares, which is Powell, Stock and Stoker's variance, has it twice.
        """
        sizes, axes = np.linalg.eigh(sum_of_squares(self.influence, clusters))
        kept = sizes > 1e-14 * sizes[-1]
        root, inverse_root = axes[:, kept] * np.sqrt(sizes[kept]), axes[:, kept] / np.sqrt(sizes[kept])
        shares, turn = np.linalg.eigh(inverse_root.T @ self.quadratic @ inverse_root)
        shares = np.where(shares > _UNTENABLE_SHARE, _LARGEST_SHARE, np.maximum(shares, -_LARGEST_SHARE))
        ratios = (1 + (after - 2) * shares) / (1 + (before - 2) * shares)
        return inverse_root @ (turn * np.sqrt(ratios)) @ (root @ turn).T


def unit(vector: Floats) -> Floats:
    length = np.linalg.norm(vector)
    return vector / length if length else np.full(len(vector), len(vector) ** -0.5)


def sum_of_squares(influence: Floats, clusters: Ints | None) -> Floats:
    totals = influence if clusters is None else sum_by(clusters, influence)
    return totals.T @ totals


class Derivatives:
    """Averages of a response's gradient at one bandwidth.

    With `trim` None they are weighted by the density. Otherwise each row counts equally, but for that share of
    rows in the thinnest regions: each row's sum is divided by its own density estimate.
    """

    def __init__(self, summer: PairSummer, bandwidth: float, trim: float | None = None) -> None:
        self._summer, self.layout, self.order, self.bandwidth = summer, summer.layout, summer.order, bandwidth
        n_predictors = self.layout.points.x.shape[1]
        self.log_scale = -n_predictors / 2 * math.log(2 * math.pi * bandwidth**2) if trim is None else 0.0
        self._row_density: Floats | None = None
        self._instrument: Floats | None = None
        self._emphasis = None if trim is None else self._inverse_density(trim)

    def instrument(self) -> Floats:
        """z (n, p), such that the average derivative of any y is zᵀy. Row i is a multiple of −∇f̂(x_i)."""
        if self._instrument is None:
            self._instrument = self._summer.sums(self.bandwidth, instrument=True, emphasis=self._emphasis).instrument
        return self._instrument

    def average(self, y: Floats, *, keep_for_slopes: bool = False) -> PairAverage:
        """δ̂. With `keep_for_slopes`, the same pass gathers what the rescalings need."""
        layout = self.layout
        gather = keep_for_slopes and self._instrument is None
        loads = np.ones((len(y), 1)) if keep_for_slopes and self._row_density is None else None
        sums = self._summer.sums(self.bandwidth, y=y, instrument=gather, loads=loads, emphasis=self._emphasis)
        if gather:
            self._instrument = sums.instrument
        if loads is not None:
            self._row_density = sums.smoothed[:, 0]
        value = sums.slope.sum(axis=0) / 2
        quadratic = self._quadratic(sums)
        if self._emphasis is None:
            return PairAverage(value, self._density_influence(sums.slope), quadratic)
        own = layout.share * self._emphasis * self._densities() / 2
        influence = sums.slope - np.outer(own, value) - self._density_effect(y, self._emphasis)
        return PairAverage(value, influence, _PLAIN_EXCESS * quadratic)

    def mean_weight(self) -> float:
        """Ê f(x) from leave-one-out estimates, or 1 for the plain average slope."""
        mean = float(self._density_sums().sum() / 2) if self._emphasis is None else 1.0
        if not mean:
            raise NoPairsError
        return mean

    def response_matrix(self) -> Floats:
        """A (p, p), such that the average derivative of xᵀb is A b."""
        return self.instrument().T @ self.layout.points.x

    def inverse_response(self) -> Floats:
        matrix = self.response_matrix()
        sizes = np.linalg.svd(matrix, compute_uv=False)
        if not sizes[-1] > _SINGULAR * sizes[0]:
            raise NoPairsError
        return np.asarray(np.linalg.inv(matrix))

    def slope_instrument(self) -> Floats:
        """The same as `instrument`, for the instrumental-variable slope."""
        return self.instrument() @ self.inverse_response().T

    def instrumental_slope(self, y: Floats) -> PairAverage:
        """A⁻¹ δ̂, which is exact for a linear mean. Its error is A⁻¹ times the average derivative of the residuals."""
        inverse = self.inverse_response()
        slope = inverse @ (y @ self.instrument())
        error = self.average(y - self.layout.points.x @ slope).mapped(inverse)
        return PairAverage(slope, error.influence, error.quadratic)

    def rescaled(self, delta: PairAverage) -> PairAverage:
        """δ̂ over the mean weight, with the error of both."""
        if self._emphasis is not None:
            return delta
        density = self.mean_weight()
        slope = delta.value / density
        influence = delta.influence - self._density_influence(self._density_sums()[:, None]) * slope
        return PairAverage(slope, influence / density, delta.quadratic / density**2)

    def _density_sums(self) -> Floats:
        if self._row_density is None:
            ones = np.ones((len(self.layout.share), 1))
            self._row_density = self._summer.sums(self.bandwidth, loads=ones).smoothed[:, 0]
        return self._row_density

    def _densities(self) -> Floats:
        share = self.layout.share
        return np.divide(self._density_sums(), share, out=np.zeros(len(share)), where=share > 0)

    def _inverse_density(self, trim: float) -> Floats:
        density, share = self._densities(), self.layout.share
        # A higher-order kernel's estimates can be negative; those rows are left out besides the trimmed share.
        positive = density > 0
        if not positive.any():
            raise NoPairsError
        kept = density >= np.quantile(density[positive], trim, weights=share[positive], method="inverted_cdf")
        return np.divide(2 / share[kept].sum(), density, out=np.zeros(len(share)), where=kept)

    def _density_effect(self, y: Floats, emphasis: Floats) -> Floats:
        """What each row takes from the plain average slope by raising its neighbours' density estimates."""
        slopes = self._summer.sums(self.bandwidth, y=y).slope
        factor = np.divide(emphasis, self._density_sums(), out=np.zeros(len(y)), where=emphasis > 0)
        return self._summer.sums(self.bandwidth, loads=slopes * factor[:, None]).smoothed / 2

    def _density_influence(self, by_row: Floats) -> Floats:
        """Each row's effect on a weighted mean of the groups' pair averages, from its sums (n, k) over its pairs."""
        groups, share = self.layout.groups, self.layout.share
        value = by_row.sum(axis=0) / 2
        group_share = np.bincount(groups, share)
        own_value = sum_by(groups, by_row) / np.where(group_share > 0, group_share, 1)[:, None]
        influence = ((own_value + value) / -2)[groups]
        influence *= share[:, None]
        influence += by_row
        return np.asarray(influence)

    def _quadratic(self, sums: PairSums) -> Floats:
        """The sum of squares of the pairs' terms, less the parts that their mean and their two rows explain."""
        groups = self.layout.groups
        sizes = np.bincount(groups)
        totals = sum_by(groups, sums.slope)
        partners = np.maximum(sizes - 1.0, 1)
        centred = (totals / sizes[:, None])[groups]
        centred -= sums.slope
        centred *= (np.sqrt(sizes) / partners)[groups, None]
        return sums.square - (totals.T / (2 * sizes * partners)) @ totals - centred.T @ centred
