"""Wald tests of linear restrictions on the normalised coefficients."""

import numpy as np
from scipy.special import fdtrc

from indexspan.inference.estimates import HypothesisTest
from indexspan.models.single_index.result import IndexFit
from indexspan.numerics.arrays import Floats


def wald_test(fit: IndexFit, restrictions: Floats, values: Floats, null: str, n_clusters: int) -> HypothesisTest:
    """Test `restrictions` (k, p) @ coefficients = `values` (k,), less any that repeat others."""
    # In whitened terms, with rows of unit length, a restriction's rank does not depend on the columns' units.
    whitened = restrictions @ (fit.whitening.matrix * np.where(fit.mean.linear != 0, fit.whitening.y_scale, fit.scale))
    lengths = np.linalg.norm(whitened, axis=1)
    lengths[lengths == 0] = 1
    axes, sizes, _ = np.linalg.svd(whitened / lengths[:, None], full_matrices=False)
    independent = (axes[:, sizes > 1e-9] / sizes[sizes > 1e-9]).T / lengths
    rows = independent @ restrictions
    if not len(rows):
        return HypothesisTest(null, reason="it restricts no coefficient")
    if np.linalg.svd(rows @ fit.jacobian, compute_uv=False).min() < 1e-8:
        return HypothesisTest(null, reason="the normalisation fixes the scale of the index, so that cannot be tested")
    variances, axes = np.linalg.eigh(rows @ fit.joint_cov @ rows.T)
    if variances[0] <= 1e-13 * variances[-1]:
        return HypothesisTest(null, reason="the covariance is singular, as it is with fewer clusters than restrictions")
    gaps = (rows @ (fit.coef + fit.linear_coef) - independent @ values) @ axes
    statistic, df = float(np.sum(gaps**2 / variances)), len(rows)
    if not n_clusters:
        return HypothesisTest.chi_squared(null, statistic, df)
    # Hotelling's distribution, which is the square of the t in the table of coefficients for one restriction.
    spare = max(n_clusters - df, 1)
    return HypothesisTest(null, statistic, df, float(fdtrc(df, spare, statistic * spare / (df * (n_clusters - 1)))))
