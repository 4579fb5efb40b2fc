"""A reduced-index model's tables and summary, as data."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from indexspan.inference.estimates import Estimates, normal_quantile
from indexspan.inputs.sample import Schema
from indexspan.models.reduced_index.result import Inference, ReducedIndex
from indexspan.models.reduced_index.selection import MOST_CURVED, MOST_TERMS
from indexspan.models.single_index.identification import cluster_warnings, omitted_warnings, support_warnings
from indexspan.models.single_index.report import index_moves, link_shape
from indexspan.numerics.arrays import Floats
from indexspan.present.summary import Column, Summary, Table

LINK_COLUMNS = ("index", "link", "std_error", "lower", "upper")
_MOST_LISTED = 20
_PARALLEL = 0.95


def supported(names: Sequence[str], estimate: Floats, std_error: Floats, n_units: Floats) -> Estimates:
    return Estimates.supported(names, estimate.ravel(), std_error.ravel() ** 2, n_units.ravel())


def loadings(fit: ReducedIndex, inference: Inference, schema: Schema) -> list[Estimates]:
    return [
        supported(schema.responses, part.loading, errors.loading.values, errors.loading.n_units)
        for part, errors in zip(fit.components, inference.components, strict=True)
    ]


def indices(fit: ReducedIndex, inference: Inference, schema: Schema) -> list[Estimates]:
    """Each component's coefficients on the columns that are in the indices."""
    return [
        supported(schema.predictors, part.coef, errors.coef.values, errors.coef.n_units).take(fit.index_columns)
        for part, errors in zip(fit.components, inference.components, strict=True)
    ]


def adjusted(fit: ReducedIndex, inference: Inference, schema: Schema) -> Estimates:
    """The adjusted covariates' coefficients, one response after another."""
    names = [f"{response}: {schema.predictors[j]}" for response in schema.responses for j in fit.adjusted]
    return supported(names, fit.linear[fit.adjusted].T, inference.adjusted.values.T, inference.adjusted.n_units.T)


def links(fit: ReducedIndex, inference: Inference, level: float) -> list[pd.DataFrame]:
    frames = []
    for part, errors in zip(fit.components, inference.components, strict=True):
        link, margin = part.link(part.grid), normal_quantile(level) * errors.link
        values = part.grid + fit.centre @ part.coef, link, errors.link, link - margin, link + margin
        frames.append(pd.DataFrame(dict(zip(LINK_COLUMNS, values, strict=True))))
    return frames


def all_figures(
    fit: ReducedIndex, inference: Inference, schema: Schema
) -> tuple[Estimates, list[tuple[int, str, str]]]:
    """For each component in turn, its loading, all its coefficients and its share, with their labels."""
    parts = [("loading", name) for name in schema.responses] + [("index", name) for name in schema.predictors]
    labels = [(k + 1, *part) for k in range(len(fit.components)) for part in [*parts, ("share", "")]]
    errors = inference.components
    values = np.array([[*it.loading.values, *it.coef.values, it.share] for it in errors])
    n_units = np.array([[*it.loading.n_units, *it.coef.n_units, schema.n_clusters] for it in errors])
    return supported([""] * len(labels), np.column_stack([fit.loadings, fit.coef, fit.shares]), values, n_units), labels


def summarise(fit: ReducedIndex, inference: Inference, schema: Schema) -> Summary:
    d, r_squared = len(fit.components), fit.explained if fit.held_out is None else fit.held_out
    kind = "in-sample" if fit.held_out is None else "cross-validated"
    facts = {
        "Components": f"{d} ({'chosen from the data' if fit.chosen else 'as given'})",
        "Fit": f"{kind} R² {r_squared.mean():.3f} on average, from {r_squared.min():.3f} to {r_squared.max():.3f}",
        "Normalisation": "loadings have unit length, and indices unit standard deviation",
        "Standard errors": "cluster-robust" if schema.n_clusters else "heteroscedasticity-robust",
    }
    if len(fit.adjusted):
        facts["Adjusted for"] = ", ".join(schema.predictors[j] for j in fit.adjusted)
    if fit.weighted:
        facts["Weighting"] = "by the errors' estimated variance, which changes with the predictors"
    if fit.n_trimmed:
        facts["Trimmed"] = f"{fit.n_trimmed:,} row{'s' * (fit.n_trimmed > 1)} with extreme predictors"
    tables, index_tables = [_components_table(fit, inference)] if d else [], indices(fit, inference, schema)
    for k, (loading, index) in enumerate(zip(loadings(fit, inference, schema), index_tables, strict=True)):
        tables.append(_loadings_table(fit, loading, k))
        tables.append(Table.of_estimates(f"index_{k + 1}", f"Component {k + 1}: index", index))
    if len(fit.adjusted) and len(schema.responses) <= _MOST_LISTED:
        tables.append(Table.of_estimates("adjusted", "Adjusted covariates", adjusted(fit, inference, schema)))
    record = {
        "method": "reduced-index",
        "n_components": d,
        "responses": schema.responses,
        "components": fit.loadings,
        "coef": dict(zip(schema.predictors, fit.coef.T, strict=True)),
        "shares": fit.shares,
        "r_squared": float(r_squared.mean()),
    }
    warnings = [
        *_warnings(fit),
        *omitted_warnings(fit.omitted, fit.scales, schema.predictors),
        *support_warnings(_least_support(fit, inference), schema.predictors, schema.n_clusters),
        *cluster_warnings(schema.n_clusters),
    ]
    return Summary("Reduced-index model", facts, tables, [*_reading(fit, index_tables, schema)], warnings, record)


def _least_support(fit: ReducedIndex, inference: Inference) -> Floats:
    """The fewest rows or clusters that any of each column's coefficients rests on."""
    least = np.full(len(fit.centre), np.inf)
    for errors in inference.components:
        least = np.minimum(least, np.where(errors.coef.values > 0, errors.coef.n_units, np.inf))
    least[fit.adjusted] = np.where(inference.adjusted.values > 0, inference.adjusted.n_units, np.inf).min(axis=1)
    return least


def _components_table(fit: ReducedIndex, inference: Inference) -> Table:
    labels = tuple(str(k + 1) for k in range(len(fit.components)))
    errors = np.array([it.share for it in inference.components])
    lower, upper = np.clip(Estimates(labels, fit.shares, errors).interval(0.95), 0, 1)
    columns = (
        Column("link", "link", ["curved" if part.curved else "straight" for part in fit.components], "text"),
        Column("share", "share", fit.shares, "percent"),
        Column("lower", "95% lower", lower, "percent"),
        Column("upper", "95% upper", upper, "percent"),
    )
    return Table("components", "Shares of the explained variation", "component", labels, columns)


def _loadings_table(fit: ReducedIndex, loadings: Estimates, k: int) -> Table:
    title = f"Component {k + 1}: loadings"
    shown = np.sort(_strongest(fit, k)[:_MOST_LISTED])
    if len(shown) < len(loadings.names):
        title += f" (the {len(shown)} strongest of {len(loadings.names)})"
    values = (loadings.estimate, loadings.std_error, *np.clip(loadings.interval(0.95), -1, 1))
    keys, headings = ("estimate", "std_error", "lower", "upper"), ("estimate", "std. error", "95% lower", "95% upper")
    columns = [Column(key, heading, value[shown]) for key, heading, value in zip(keys, headings, values, strict=True)]
    return Table(f"loadings_{k + 1}", title, "", [loadings.names[j] for j in shown], columns)


def _strongest(fit: ReducedIndex, k: int) -> np.ndarray:
    """The responses, by how many of their standard deviations the component moves them."""
    return np.argsort(-np.abs(fit.components[k].loading) / np.where(fit.y_scale > 0, fit.y_scale, 1), kind="stable")


def _reading(fit: ReducedIndex, index_tables: Sequence[Estimates], schema: Schema) -> Iterator[str]:
    has_remainder = fit.linear[fit.index_columns].any()
    if not fit.components:
        rest = "" if fit.linear.any() else ", so the model is their means"
        yield f"No index of the predictors moves the responses by more than chance{rest}."
    for k, part in enumerate(fit.components):
        strongest = schema.responses[_strongest(fit, k)[0]]
        shape = link_shape(part.link) if part.curved else "rises in a straight line"
        moves = index_moves(index_tables[k])
        which = f", which {moves}" if moves else ", in which no coefficient is significant at 5%"
        yield f"Component {k + 1} moves {strongest!r} most. Its link {shape} along its index{which}."
    if len(straight := [str(k + 1) for k, part in enumerate(fit.components) if not part.curved]) > 1:
        yield (
            f"The links of components {', '.join(straight[:-1])} and {straight[-1]} are linear, so only their span is "
            "identified: any other basis of it fits as well. The one shown has uncorrelated indices, and the "
            "intervals are for the scores shown."
        )
    if has_remainder:
        yield "Predictions and marginal effects also keep a shrunken part of a trend too faint to be a component."


def _warnings(fit: ReducedIndex) -> Iterator[str]:
    scales, columns = np.where(fit.noise.scale > 0, fit.noise.scale, np.inf), fit.index_columns
    directions = np.linalg.solve(fit.noise.whitening[columns, : len(columns)], fit.coef[:, columns].T).T
    for (j, first), (k, second) in combinations(enumerate(fit.components, start=1), 2):
        loadings = np.array([first.loading, second.loading]) / scales
        alike = abs(loadings[0] @ loadings[1]) > _PARALLEL * np.prod(np.linalg.norm(loadings, axis=1))
        if (first.curved or second.curved) and abs(directions[j - 1] @ directions[k - 1]) > _PARALLEL:
            yield f"Components {j} and {k} have nearly the same index, so only their loadings' span is identified."
        elif first.curved and second.curved and alike:
            yield (
                f"Components {j} and {k} have nearly the same loadings. They may be building an interaction between "
                "them, in which case their sum is identified and their separate indices are not."
            )
    n_curved = sum(part.curved for part in fit.components)
    if fit.chosen and (len(fit.components) == MOST_TERMS or n_curved == MOST_CURVED):
        yield "The number of components is at its limit, so the mean may not be a sum of a few indices."
    if not fit.converged:
        yield "The components had not settled when the iterations ended: the data do little to separate them."
