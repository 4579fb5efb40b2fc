"""A reduced-index model's plots, as data."""

import numpy as np

from indexspan.inference.estimates import Estimates
from indexspan.inputs.sample import Sample, Schema
from indexspan.models.reduced_index import report
from indexspan.models.reduced_index.result import Inference, ReducedIndex
from indexspan.models.single_index.panels import index_intervals
from indexspan.present.panels import Chart, Intervals, Line, Panel

_MOST_IN_ROWS = 12


def reduced_index_panels(
    fit: ReducedIndex, inference: Inference, schema: Schema, sample: Sample | None
) -> dict[str, Panel]:
    """A row of three for each component: its loadings, its index and its link."""
    if not fit.components:
        return {
            "means": Intervals("No component was found: the responses' means", "mean", schema.responses, fit.y_mean)
        }
    drawn: dict[str, Panel] = {}
    tables = report.loadings(fit, inference, schema), report.indices(fit, inference, schema)
    for k, (loadings, index, link) in enumerate(zip(*tables, report.links(fit, inference, 0.95), strict=True)):
        name, band = f"Component {k + 1}", (link["lower"].to_numpy(), link["upper"].to_numpy())
        line = Line(link["index"].to_numpy(), link["link"].to_numpy(), band=band)
        drawn |= {
            f"loadings_{k + 1}": _loadings_panel(f"{name} ({fit.shares[k]:.0%}): loadings", loadings),
            f"index_{k + 1}": index_intervals(f"{name}: index", index, fit.scales[fit.index_columns]),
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
    part, centred, weights = fit.components[k], sample.x - fit.centre, fit.weights[k]
    index, score = centred @ part.coef, (sample.y - fit.y_mean) @ weights - centred @ (fit.linear @ weights)
    shown = (index > part.low - 6) & (index < part.high + 6)
    return index[shown] + fit.centre @ part.coef, score[shown]
