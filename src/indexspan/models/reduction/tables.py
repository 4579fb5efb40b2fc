"""A reduction's loadings, tests, coefficients and contrasts as tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from indexspan.inference.estimates import Estimates, HypothesisTest
from indexspan.inputs.sample import Schema
from indexspan.models.reduction.contrasts import Contrasts, Questions
from indexspan.models.reduction.dimension import DimensionTests
from indexspan.models.reduction.result import Reduction
from indexspan.models.reduction.sampling import slope_df
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.subspaces import quadratic_forms
from indexspan.present.summary import Column, Table

# What a short summary holds.
_MOST_ROWS = 12
_MOST_COMPONENTS = 4
_MOST_OCCASIONS = 40
# Weights this close to the loadings are not worth a column.
_LIKE_LOADINGS = 0.05


def variable_table(tests: Mapping[str, HypothesisTest], in_full: bool) -> Table:
    """Each variable's test; unless `in_full`, those with the least p-values."""
    statistic, df, p_value = np.array([(it.statistic, it.df, it.p_value) for it in tests.values()], dtype=float).T
    rows = np.arange(len(tests)) if in_full else _least(p_value)
    columns = (
        Column("statistic", "Wald", statistic[rows], "statistic"),
        Column("df", "df", df[rows], "count"),
        Column("p_value", "p", p_value[rows], "p_value"),
    )
    title = "Tests of no effect on any response" + f" (the {len(rows)} clearest)" * (len(rows) < len(tests))
    return Table("variables", title, "variable", np.array(list(tests))[rows].tolist(), columns)


def contrast_table(found: Sequence[Contrasts], level: float = 0.95) -> Table:
    names = [f"{comparison}, {response}" for it in found for comparison in it.comparisons for response in it.responses]
    parts = (np.concatenate([getattr(it, part).ravel() for it in found]) for part in ("estimate", "std_error", "df"))
    return Table.of_estimates("contrasts", "Contrasts", estimates_of(names, *parts), level)


def contrast_frame(found: Contrasts, level: float) -> pd.DataFrame:
    index = product_index(contrast=found.comparisons, response=found.responses)
    return contrast_table([found], level).to_frame().set_axis(index)


def seen_table(fit: Reduction, schema: Schema) -> Table:
    """How many rows have each response; of many responses, those that the fewest have."""
    counts = np.full(fit.n_responses, float(fit.n_rows)) if fit.n_seen is None else fit.n_seen
    rows = np.arange(len(counts)) if len(counts) <= _MOST_OCCASIONS else _least(counts)
    columns = (
        Column("n_seen", "seen", counts[rows], "count"),
        Column("share", "share", fit.shares_seen[rows], "percent"),
    )
    title = "Subjects seen on each occasion" if schema.occasions else "Rows that have each response"
    title += f" (the {len(rows)} fewest of {len(counts)})" * (len(rows) < len(counts))
    return Table("seen", title, "response", [schema.responses[j] for j in rows], columns)


def loading_table(fit: Reduction, schema: Schema, in_full: bool) -> Table:
    """The components and R² of each response; unless `in_full`, of those with the largest loadings."""
    first = slice(None if in_full else _MOST_COMPONENTS)
    components, weights = fit.components[first], fit.weights[first]
    rows = np.arange(fit.n_responses) if in_full else _least(-(components**2).sum(axis=0))
    columns = _numbered("component", components[:, rows])
    if np.abs(components - weights).max() > _LIKE_LOADINGS:
        columns += _numbered("weight", weights[:, rows])
    columns.append(Column("r_squared", "R²", fit.explained[rows], "fixed"))
    title = "Loadings" + f" on the first {len(components)} components" * (len(components) < fit.dimension)
    title += f" (the {len(rows)} largest of {fit.n_responses})" * (len(rows) < fit.n_responses)
    return Table("loadings", title, "response", [schema.responses[j] for j in rows], columns)


def term_table(questions: Questions) -> Table:
    """The scores' standardised slopes, and a test that each term moves no response."""
    fit, names, weights = questions.fit, questions.terms, questions.fit.weights[:_MOST_COMPONENTS]
    p_values = np.array([questions.wald_tests.test(row[None]).p_value for row in np.eye(len(names))])
    if fit.sampling.widening is not None:
        # Bonferroni's rule, for the terms that were chosen as the best of many.
        p_values = np.minimum(p_values * np.where(fit.basis.kept < len(fit.basis.linear), 1, fit.n_offered), 1)
    score_scales = np.sqrt(quadratic_forms(fit.into_frame(weights), fit.response_covariance))
    slopes = weights @ fit.coefficients.T * np.sqrt(np.diag(fit.term_covariance)) / score_scales[:, None]
    rows = _least(p_values)
    columns = [*_numbered("score", slopes[:, rows]), Column("p_value", "p (no effect)", p_values[rows], "p_value")]
    title = "Standardised slopes" + f" (the {len(rows)} clearest of {len(names)} terms)" * (len(rows) < len(names))
    return Table("terms", title, "term", [names[j] for j in rows], columns)


def dimension_table(fit: Reduction) -> Table:
    tests, shown = fit.tests, slice(max(fit.dimension + 2, 4))
    columns = (
        Column("statistic", "statistic", tests.statistic[shown], "statistic"),
        Column("df", "df", tests.df[shown].astype(float), "count"),
        Column("p_value", "p", tests.p_value[shown], "p_value"),
    )
    notes = {"adaptive": " (p from the largest root)"} | dict.fromkeys(("psrr", "prr", "yoo-cook"), " (UPFRR's)")
    title = "Tests of dimension" + notes.get(fit.settings.method, "")
    labels = [str(m) for m in range(len(tests.df))][shown]
    return Table("dimension_tests", title, "dimension", labels, columns)


def dimension_frame(tests: DimensionTests) -> pd.DataFrame:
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
    """`errors` (2, q, r) are the standard errors of the estimates and of least squares'."""
    terms = fit.basis.names(schema.predictors)
    names = [f"{response} ~ {term}" for response in schema.responses for term in terms]
    (own, plain), df = errors.mT.reshape(2, -1), slope_df(fit).T.ravel()
    table = Table.of_estimates(
        "coefficients", "Coefficients", estimates_of(names, fit.estimates.T.ravel(), own, df), level
    )
    ratio = np.divide(plain, own, out=np.full(len(own), np.nan), where=(own > 0) & (df > 0))
    added = [
        Column("ols_ratio", "OLS s.e. ratio", ratio, "statistic"),
        Column("fitted", "in predictions", fit.coefficients.T.ravel()),
    ]
    return replace(table, columns=[*table.columns, *added])


def coefficient_frame(fit: Reduction, schema: Schema, errors: Floats, level: float) -> pd.DataFrame:
    return coefficient_table(fit, schema, errors, level).to_frame().set_axis(by_term(fit, schema))


def estimates_of(names: Sequence[str], estimate: Floats, std_error: Floats, df: Floats) -> Estimates:
    """An estimate without degrees of freedom has no standard error."""
    return Estimates(tuple(names), estimate, np.where(df > 0, std_error, np.nan), df + 1)


def by_term(fit: Reduction, schema: Schema) -> pd.MultiIndex:
    return product_index(response=schema.responses, term=fit.basis.names(schema.predictors))


def product_index(**levels: Sequence[object]) -> pd.MultiIndex:
    return pd.MultiIndex.from_product(list(levels.values()), names=list(levels))


def _least(values: Floats) -> Ints:
    """The positions, in order, of as many of the least values as a short table holds."""
    return np.sort(np.argsort(values, kind="stable")[:_MOST_ROWS])


def _numbered(name: str, rows: Floats) -> list[Column]:
    return [Column(f"{name}_{k}", f"{name} {k}", row, "fixed") for k, row in enumerate(rows, 1)]
