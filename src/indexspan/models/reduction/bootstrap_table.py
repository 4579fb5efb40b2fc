"""A reduction's bootstrap as a table of coefficients, with those of the span attached."""

from typing import ClassVar

import numpy as np
import pandas as pd

from indexspan.inference.bootstrap import bootstrap_table
from indexspan.inputs.sample import Schema
from indexspan.models.reduction.resampling import Resamples
from indexspan.models.reduction.result import Reduction
from indexspan.models.reduction.sampling import slope_df
from indexspan.models.reduction.tables import by_term, estimates_of, product_index
from indexspan.numerics.arrays import Floats


class BootstrapTable(pd.DataFrame):
    """The columns of `coef_table` by response and term, with percentile limits.

    Attributes
    ----------
    loadings : DataFrame
        The same columns by component and response. Each resampled span is first turned towards the fitted components.
    correlations : ndarray of shape (n_resamples,)
        The trace correlation of each resampled span with the fitted one.
    stability : float
        Their mean; 1 is a span that never moves.
    stability_interval : tuple of float
    level : float
    """

    _metadata: ClassVar = ["loadings", "correlations", "stability", "stability_interval", "level"]

    @property
    def coefficients(self) -> pd.DataFrame:
        """The table alone."""
        return pd.DataFrame(self)


def tabulate(fit: Reduction, schema: Schema, resamples: Resamples, level: float) -> BootstrapTable:
    def percentiles(estimate: Floats, df: Floats, draws: Floats, index: pd.MultiIndex) -> pd.DataFrame:
        estimates = estimates_of([""] * len(index), estimate.ravel(), np.zeros(len(index)), df.ravel())
        return bootstrap_table(estimates, draws, level).set_axis(index)

    df, correlations = slope_df(fit), resamples.correlations
    table = BootstrapTable(percentiles(fit.estimates.T, df.T, resamples.estimates, by_term(fit, schema)))
    by_component = product_index(component=range(1, fit.dimension + 1), response=schema.responses)
    loading_df = np.full_like(fit.components, df.max())
    table.loadings = percentiles(fit.components, loading_df, resamples.components, by_component)
    table.correlations, table.stability, table.level = correlations, float(correlations.mean()), level
    table.stability_interval = tuple(np.quantile(correlations, [(1 - level) / 2, (1 + level) / 2]).tolist())
    return table
