"""A reduction's loadings, tests, coefficients and bootstrap as tables."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from indexspan.inference.estimates import Estimates
from indexspan.inputs.sample import Schema
from indexspan.models.reduction.dimension import DimensionTests, term_p_values
from indexspan.models.reduction.fit import Reduction
from indexspan.models.reduction.resampling import Resamples
from indexspan.numerics.arrays import Floats, Ints
from indexspan.present.summary import Column, Table

if TYPE_CHECKING:
    import pandas as pd

# What a short summary holds.
_MOST_ROWS = 12
_MOST_COMPONENTS = 4
# Weights this close to the loadings are not worth a column.
_LIKE_LOADINGS = 0.05


@dataclass(frozen=True)
class Bootstrap:
    """Percentile intervals from a reduction's resamples.

    Attributes
    ----------
    loadings : DataFrame
        `estimate`, `std_error`, `lower` and `upper` by component and response. Each resampled span is first turned
        towards the fitted components.
    coefficients : DataFrame
        The same columns by response and term.
    correlations : ndarray of shape (n_resamples,)
        The trace correlation of each resampled span with the fitted one.
    stability : float
        Their mean; 1 is a span that never moves.
    stability_interval : tuple of float
    level : float
    """

    loadings: "pd.DataFrame"
    coefficients: "pd.DataFrame"
    correlations: Floats
    stability: float
    stability_interval: tuple[float, float]
    level: float

    @classmethod
    def of_resamples(cls, fit: Reduction, schema: Schema, resamples: Resamples, level: float) -> "Bootstrap":
        tails = [(1 - level) / 2, (1 + level) / 2]
        by_component = _index(component=range(1, fit.span.dimension + 1), response=schema.responses)
        loadings = _percentiles(fit.components, resamples.components, tails, by_component)
        coefficients = _percentiles(fit.slopes.T, resamples.slopes[:, 0].mT, tails, _by_term(fit, schema))
        lower, upper = np.quantile(resamples.correlations, tails).tolist()
        stability = float(resamples.correlations.mean())
        return cls(loadings, coefficients, resamples.correlations, stability, (lower, upper), level)

    def __repr__(self) -> str:
        lower, upper = self.stability_interval
        return (
            f"Span stability (trace correlation) over {len(self.correlations)} resamples: {self.stability:.4f}, "
            f"{100 * self.level:g}% interval {lower:.4f} to {upper:.4f}\n{self.loadings.round(4)}"
        )


def loading_table(fit: Reduction, schema: Schema, in_full: bool) -> Table:
    """The components and R² of each response; unless `in_full`, of those with the largest loadings."""
    first = slice(None if in_full else _MOST_COMPONENTS)
    components, weights = fit.components[first], fit.weights[first]
    rows = np.arange(len(fit.frame)) if in_full else _least(-(components**2).sum(axis=0))
    columns = _numbered("component", components[:, rows])
    if np.abs(components - weights).max() > _LIKE_LOADINGS:
        columns += _numbered("weight", weights[:, rows])
    columns.append(Column("r_squared", "R²", fit.explained[rows], "fixed"))
    title = "Loadings" + f" on the first {len(components)} components" * (len(components) < fit.span.dimension)
    title += f" (the {len(rows)} largest of {len(fit.frame)})" * (len(rows) < len(fit.frame))
    return Table("loadings", title, "response", [schema.responses[j] for j in rows], columns)


def term_table(fit: Reduction, schema: Schema) -> Table:
    """The scores' standardised slopes, and a test that each term moves no response."""
    regression, weights = fit.regression, fit.weights[:_MOST_COMPONENTS]
    inflations = 1.0 if fit.spreads is None else fit.spreads.inflation.mean(axis=1)
    names, p_values = fit.basis.names(schema.predictors), term_p_values(regression, fit.singular, inflations)
    term_scales = np.linalg.norm(np.linalg.inv(regression.whitener), axis=1)
    score_scales = np.sqrt(np.diag(weights @ fit.frame @ regression.total @ fit.frame.T @ weights.T))
    slopes = weights @ fit.slopes.T * term_scales / score_scales[:, None]
    rows = _least(p_values)
    columns = [*_numbered("score", slopes[:, rows]), Column("p_value", "p (no effect)", p_values[rows], "p_value")]
    title = "Standardised slopes" + f" (the {len(rows)} clearest of {len(names)} terms)" * (len(rows) < len(names))
    return Table("terms", title, "term", [names[j] for j in rows], columns)


def dimension_table(fit: Reduction) -> Table:
    tests, shown = fit.tests, slice(max(fit.span.dimension + 2, 4))
    columns = (
        Column("statistic", "statistic", tests.statistic[shown], "statistic"),
        Column("df", "df", tests.df[shown].astype(float), "count"),
        Column("p_value", "p", tests.p_value[shown], "p_value"),
    )
    notes = {"adaptive": " (p from the largest root)"} | dict.fromkeys(("psrr", "prr", "yoo-cook"), " (UPFRR's)")
    title = "Tests of dimension" + notes.get(fit.settings.method, "")
    labels = [str(m) for m in range(len(tests.df))][shown]
    return Table("dimension_tests", title, "dimension", labels, columns)


def dimension_frame(tests: DimensionTests) -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(
        {
            "dimension": np.arange(len(tests.df)),
            "statistic": tests.statistic,
            "df": tests.df,
            "p_value": tests.p_value,
            "p_chi_squared": special.chdtrc(tests.df, tests.statistic),
        }
    )


def coefficient_table(fit: Reduction, schema: Schema, errors: Floats, level: float = 0.95) -> Table:
    """`errors` (2, q, r) are the standard errors of the coefficients and of least squares."""
    terms = fit.basis.names(schema.predictors)
    names = tuple(f"{response} ~ {term}" for response in schema.responses for term in terms)
    own, plain = errors.mT.reshape(2, -1)
    estimates = Estimates(names, fit.slopes.T.ravel(), own, fit.regression.free_rows)
    table = Table.of_estimates("coefficients", "Coefficients", estimates, level)
    ratio = np.divide(plain, own, out=np.full(len(own), np.nan), where=own > 0)
    return replace(table, columns=[*table.columns, Column("ols_ratio", "OLS s.e. ratio", ratio, "statistic")])


def coefficient_frame(fit: Reduction, schema: Schema, errors: Floats, level: float) -> "pd.DataFrame":
    return coefficient_table(fit, schema, errors, level).to_frame().set_axis(_by_term(fit, schema))


def _least(values: Floats) -> Ints:
    """The positions, in order, of as many of the least values as a short table holds."""
    return np.sort(np.argsort(values, kind="stable")[:_MOST_ROWS])


def _numbered(name: str, rows: Floats) -> list[Column]:
    return [Column(f"{name}_{k}", f"{name} {k}", row, "fixed") for k, row in enumerate(rows, 1)]


def _by_term(fit: Reduction, schema: Schema) -> "pd.MultiIndex":
    return _index(response=schema.responses, term=fit.basis.names(schema.predictors))


def _index(**levels: Sequence[object]) -> "pd.MultiIndex":
    import pandas as pd

    return pd.MultiIndex.from_product(list(levels.values()), names=list(levels))


def _percentiles(estimate: Floats, draws: Floats, tails: list[float], index: "pd.MultiIndex") -> "pd.DataFrame":
    import pandas as pd

    draws = draws.reshape(len(draws), estimate.size)
    lower, upper = np.quantile(draws, tails, axis=0)
    columns = {"estimate": estimate.ravel(), "std_error": draws.std(axis=0, ddof=1), "lower": lower, "upper": upper}
    return pd.DataFrame(columns, index=index)
