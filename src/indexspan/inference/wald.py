"""Wald tests of linear restrictions."""

import numpy as np
from scipy.special import fdtrc

from indexspan.inference.estimates import Estimates, HypothesisTest
from indexspan.numerics.arrays import Floats


def independent_restrictions(restrictions: Floats, values: Floats, units: Floats) -> tuple[Floats, Floats]:
    """The same hypothesis in rows that are orthonormal once each coefficient is measured in its `units` (p,)."""
    lengths = np.linalg.norm(restrictions * units, axis=1)
    lengths[lengths == 0] = 1
    axes, sizes, _ = np.linalg.svd(restrictions * units / lengths[:, None], full_matrices=False)
    combinations = (axes[:, sizes > 1e-9] / sizes[sizes > 1e-9]).T / lengths
    return combinations @ restrictions, combinations @ values


def wald_test(
    estimates: Estimates, covariance: Floats, restrictions: Floats, values: Floats, null: str, n_clusters: int
) -> HypothesisTest:
    """Test `restrictions` (k, p) @ estimates = `values` (k,), less any that repeat others.

    With one restriction on one estimate, the p-value is that estimate's own.
    """
    used, errors = restrictions.any(axis=0), estimates.std_error
    if np.isnan(errors[used]).any():
        name = estimates.names[int(np.argmax(used & np.isnan(errors)))]
        return HypothesisTest(null, reason=f"{name!r} has no standard error")
    rows, values = independent_restrictions(restrictions[:, used], values, np.where(errors[used] > 0, errors[used], 1))
    if not len(rows):
        return HypothesisTest(null, reason="it restricts no coefficient")
    variances, axes = np.linalg.eigh(rows @ covariance[np.ix_(used, used)] @ rows.T)
    if variances[0] <= 1e-13 * variances[-1]:
        return HypothesisTest(null, reason="the covariance is singular, as it is with fewer clusters than restrictions")
    statistic, df = float(np.sum(((rows @ estimates.estimate[used] - values) @ axes) ** 2 / variances)), len(rows)
    # A joint test averages over more rows than any one estimate does: up to three times as many for normal predictors.
    freedom = estimates.freedom[used].min() * 3 * (df + 1) / (df + 5)
    if not n_clusters and freedom == np.inf:
        return HypothesisTest.chi_squared(null, statistic, df)
    if not n_clusters:
        return HypothesisTest(null, statistic, df, float(fdtrc(df, freedom, statistic / df)))
    # Hotelling's distribution.
    freedom = min(freedom, n_clusters - 1)
    spare = max(freedom - df + 1, min(freedom, 1))
    return HypothesisTest(null, statistic, df, float(fdtrc(df, spare, statistic * spare / (df * freedom))))
