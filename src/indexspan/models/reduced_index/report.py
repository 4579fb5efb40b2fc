"""A reduced-index model's summary and plots, as data."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from indexspan.inference.estimates import Estimates, normal_quantile
from indexspan.inputs.sample import Sample, Schema
from indexspan.models.reduced_index.result import Figures, ReducedIndex
from indexspan.models.reduced_index.selection import MOST_CURVED, MOST_TERMS
from indexspan.models.single_index.identification import cluster_warnings
from indexspan.models.single_index.panels import index_intervals
from indexspan.models.single_index.report import index_moves, link_shape
from indexspan.present.panels import Chart, Intervals, Line, Panel
from indexspan.present.summary import Column, Summary, Table

LINK_COLUMNS = ("index", "link", "std_error", "lower", "upper")
_MOST_LISTED, _MOST_IN_ROWS = 20, 12
_PARALLEL = 0.95


def loadings_of(fit: ReducedIndex, errors: Figures, schema: Schema, k: int) -> Estimates:
    return Estimates(schema.responses, fit.components[k].loading, errors.loadings[k], schema.n_clusters)


def index_of(fit: ReducedIndex, errors: Figures, schema: Schema, k: int) -> Estimates:
    return Estimates(
        schema.predictors, fit.estimates.coef[k], errors.coef[k] * (len(schema.predictors) > 1), schema.n_clusters
    )


def summarise(fit: ReducedIndex, errors: Figures, schema: Schema) -> Summary:
    d, estimates = len(fit.components), fit.estimates
    facts = {
        "Components": f"{d} ({'chosen from the data' if fit.chosen else 'as given'})",
        "Fit": f"R² {fit.explained.mean():.3f} on average, from {fit.explained.min():.3f} to {fit.explained.max():.3f}",
        "Normalisation": "loadings have unit length, and indices unit standard deviation",
        "Standard errors": "weighted bootstrap" + " of the clusters" * bool(schema.n_clusters),
    }
    if fit.row_spread is not None and d:
        facts["Weighting"] = "by the errors' estimated variance, which changes with the predictors"
    if fit.n_trimmed:
        facts["Trimmed"] = f"{fit.n_trimmed:,} row{'s' * (fit.n_trimmed > 1)} with extreme predictors"
    tables = [_components_table(fit, errors)] if d else []
    for k in range(d):
        tables.append(_loadings_table(fit, errors, schema, k))
        tables.append(
            Table.of_estimates(f"index_{k + 1}", f"Component {k + 1}: index", index_of(fit, errors, schema, k))
        )
    record = {
        "method": "reduced-index",
        "n_components": d,
        "responses": schema.responses,
        "components": estimates.loadings,
        "coef": dict(zip(schema.predictors, estimates.coef.T, strict=True)),
        "shares": estimates.shares,
    }
    warnings = [*_warnings(fit), *cluster_warnings(schema.n_clusters)]
    return Summary("Reduced-index model", facts, tables, [*_reading(fit, errors, schema)], warnings, record)


def _components_table(fit: ReducedIndex, errors: Figures) -> Table:
    labels = tuple(str(k + 1) for k in range(len(fit.components)))
    lower, upper = np.clip(Estimates(labels, fit.estimates.shares, errors.shares).interval(0.95), 0, 1)
    columns = (
        Column("link", "link", ["curved" if part.bandwidth else "straight" for part in fit.components], "text"),
        Column("share", "share", fit.estimates.shares, "percent"),
        Column("lower", "95% lower", lower, "percent"),
        Column("upper", "95% upper", upper, "percent"),
    )
    return Table("components", "Shares of the explained variation", "component", labels, columns)


def _loadings_table(fit: ReducedIndex, errors: Figures, schema: Schema, k: int) -> Table:
    loadings, title = loadings_of(fit, errors, schema, k), f"Component {k + 1}: loadings"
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


def _reading(fit: ReducedIndex, errors: Figures, schema: Schema) -> Iterator[str]:
    if not fit.components:
        yield "No index of the predictors moves the responses by more than chance, so the model is their means."
    for k, part in enumerate(fit.components):
        strongest = schema.responses[_strongest(fit, k)[0]]
        shape = link_shape(part.link) if part.bandwidth else "rises in a straight line"
        moves = index_moves(index_of(fit, errors, schema, k))
        which = f", which {moves}" if moves else ", in which no coefficient is significant at 5%"
        yield f"Component {k + 1} moves {strongest!r} most. Its link {shape} along its index{which}."
    if len(straight := [str(k + 1) for k, part in enumerate(fit.components) if not part.bandwidth]) > 1:
        yield (
            f"The links of components {', '.join(straight[:-1])} and {straight[-1]} are linear, so only their span is "
            "identified: any other basis of it fits as well. The one shown has uncorrelated indices, and the "
            "intervals are for the basis nearest to it."
        )


def _warnings(fit: ReducedIndex) -> Iterator[str]:
    scales = np.where(fit.error_scale > 0, fit.error_scale, np.inf)
    for (j, first), (k, second) in combinations(enumerate(fit.components, start=1), 2):
        loadings = np.array([first.loading, second.loading]) / scales
        alike = abs(loadings[0] @ loadings[1]) > _PARALLEL * np.prod(np.linalg.norm(loadings, axis=1))
        if (first.bandwidth or second.bandwidth) and abs(first.direction @ second.direction) > _PARALLEL:
            yield f"Components {j} and {k} have nearly the same index, so only their loadings' span is identified."
        elif first.bandwidth and second.bandwidth and alike:
            yield (
                f"Components {j} and {k} have nearly the same loadings. They may be building an interaction between "
                "them, in which case their sum is identified and their separate indices are not."
            )
    n_curved = sum(bool(part.bandwidth) for part in fit.components)
    if fit.chosen and (len(fit.components) == MOST_TERMS or n_curved == MOST_CURVED):
        yield "The number of components is at its limit, so the mean may not be a sum of a few indices."
    if not fit.converged:
        yield "The components had not settled when the iterations ended: the data do little to separate them."


def link_table(fit: ReducedIndex, errors: Figures, k: int, level: float) -> Table:
    part, estimates = fit.components[k], fit.estimates
    link, margin = estimates.links[k], normal_quantile(level) * errors.links[k]
    index = part.grid + fit.centre @ estimates.coef[k]
    values = zip(LINK_COLUMNS, (index, link, errors.links[k], link - margin, link + margin), strict=True)
    return Table("link", "Link", "", [""] * len(index), [Column(key, key, value) for key, value in values])


def panels(fit: ReducedIndex, errors: Figures, schema: Schema, sample: Sample | None) -> dict[str, Panel]:
    """A row of three for each component: its loadings, its index and its link."""
    if not fit.components:
        return {
            "means": Intervals("No component was found: the model is the means", "mean", schema.responses, fit.y_mean)
        }
    drawn: dict[str, Panel] = {}
    for k, part in enumerate(fit.components):
        name = f"Component {k + 1}"
        link = link_table(fit, errors, k, 0.95).to_frame()
        line = Line(
            link["index"].to_numpy(), link["link"].to_numpy(), band=(link["lower"].values, link["upper"].values)
        )
        drawn |= {
            f"loadings_{k + 1}": _loadings_panel(
                f"{name} ({part.share:.0%}): loadings", loadings_of(fit, errors, schema, k)
            ),
            f"index_{k + 1}": index_intervals(
                f"{name}: index", index_of(fit, errors, schema, k), np.linalg.norm(np.linalg.inv(fit.matrix), axis=0)
            ),
            f"link_{k + 1}": Chart(f"{name}: link", "index (X @ coef)", "score", [line], _scores(fit, k, sample)),
        }
    return drawn


def _loadings_panel(title: str, loadings: Estimates) -> Panel:
    """A row for each of a few responses. Many responses are usually a series, so they get a curve."""
    names, interval = loadings.names, loadings.interval(0.95)
    if len(names) <= _MOST_IN_ROWS:
        return Intervals(title, "loading", names, loadings.estimate, interval)
    line = Line(np.arange(float(len(names))), loadings.estimate, band=interval)
    return Chart(title, "response", "loading", [line], x_ticks=names, y_reference=0.0)


def _scores(fit: ReducedIndex, k: int, sample: Sample | None) -> tuple[np.ndarray, np.ndarray] | None:
    """The rows' indices and scores, less any rows so far out that they would squeeze the rest."""
    if sample is None:
        return None
    part, coef = fit.components[k], fit.estimates.coef[k]
    index, score = (sample.x - fit.centre) @ coef, (sample.y - fit.y_mean) @ fit.weights[k]
    shown = (index > part.low - 6) & (index < part.high + 6)
    return index[shown] + fit.centre @ coef, score[shown]
