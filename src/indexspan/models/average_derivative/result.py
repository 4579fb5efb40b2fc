"""What to estimate, and the fitted average derivatives, as plain data."""

from dataclasses import dataclass

import numpy as np

from indexspan.inference.estimates import HypothesisTest
from indexspan.numerics.arrays import Floats


@dataclass(frozen=True)
class DerivativeSettings:
    """`bandwidth` is "auto", "powell-stoker", or an array in the predictors' units. `trim` None weighs by the density.

    None leaves the kernel's `order`, the `discrete` columns or `max_pairs` to be chosen.
    """

    order: int | None = None
    bandwidth: str | Floats = "auto"
    trim: float | None = None
    instrumental: bool = True
    small_bandwidth: bool = True
    discrete: tuple[int, ...] | None = None
    max_pairs: float | None = None
    seed: int | None = 0


@dataclass(frozen=True)
class VectorEstimate:
    """An estimate (p,) with its standard errors (p,) and covariance (p, p)."""

    value: Floats
    std_error: Floats
    covariance: Floats

    @classmethod
    def of(cls, value: Floats, covariance: Floats, scale: float = 1.0) -> "VectorEstimate":
        std_error = np.sqrt(np.maximum(np.diag(covariance), 0))
        return cls(value * scale, std_error * scale, (covariance + covariance.T) / 2 * scale**2)


@dataclass(frozen=True)
class DerivativeFit:
    """δ̂ and δ̂/Ê f(x) at `delta_bandwidth`, and the instrumental-variable `slope`, all in the user's units.

    The direction comes from `bandwidth`. Both bandwidths are in standard deviations; times `widths` (p,), which is
    zero for a discrete predictor, they are in the predictors' units. `shrinkage` is the share of a linear slope that
    δ̂/Ê f(x) keeps. `signal` tests δ = 0. The bias ratios are smoothing bias over standard error: what the automatic
    rule took out of the direction, and a bound on what it left in δ̂. They are zero under other rules.
    `pair_fraction` is below 1 where pairs were subsampled.
    """

    delta: VectorEstimate
    density_slope: VectorEstimate
    slope: VectorEstimate
    mean_density: float
    shrinkage: float
    bandwidth: float
    delta_bandwidth: float
    widths: Floats
    order: int
    delta_order: int
    signal: HypothesisTest
    n_cells: int
    overlap: bool
    pair_fraction: float
    bias_ratio: float = 0.0
    delta_bias_ratio: float = 0.0
