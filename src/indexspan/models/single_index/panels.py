"""An index model's plots, as data."""

from dataclasses import replace

import numpy as np

from indexspan.index.record import IndexFit
from indexspan.inference.estimates import Estimates
from indexspan.inputs.sample import Sample, Schema
from indexspan.margins import mean_label
from indexspan.models.single_index.report import IndexResult, coefficients
from indexspan.numerics.arrays import Floats
from indexspan.present.effects import effect_intervals
from indexspan.present.panels import Chart, Intervals, Line, Panel

_INDEX = "index (X @ coef)"
_FEW_VALUES = 15


def index_panels(result: IndexResult, schema: Schema, sample: Sample | None) -> dict[str, Panel]:
    """The link, the residuals if there are rows, the coefficients, and the marginal effects if they are known."""
    fit, y_label = result.fit, mean_label(schema)
    panels: dict[str, Panel] = {"link": _link_chart(result, y_label, sample)}
    if sample is not None:
        panels["residuals"] = _residual_chart(fit, sample)
    index, title = coefficients(fit, schema).take(fit.index_columns), "Index coefficients, with 95% intervals"
    panels["coefficients"] = index_intervals(title, index, fit.scales[fit.index_columns])
    if result.effects and result.effects.spans is not None:
        panels["effects"] = effect_intervals(result.effects, y_label)
    return panels


def index_intervals(title: str, index: Estimates, deviations: Floats) -> Intervals:
    """The coefficients for one standard deviation of each predictor."""
    scaled = replace(index, estimate=index.estimate * deviations, std_error=index.std_error * deviations)
    label = "change in the index for one standard deviation"
    return Intervals(title, label, scaled.names, scaled.estimate, scaled.interval(0.95))


def _link_chart(result: IndexResult, y_label: str, sample: Sample | None) -> Chart:
    fit, points = result.fit, None
    if sample is not None:
        beside, adjusted = fit.predictor(sample.x, sample.offset) - fit.link(fit.index(sample.x)), sample.y
        if fit.link.family != "binomial":
            adjusted = sample.y * np.exp(-beside) if fit.link.family == "poisson" else sample.y - beside
        points = _within_link(fit, sample.x @ fit.coef, adjusted)
        if len(fit.linear_columns) or sample.offset is not None:
            y_label += ", with the linear part at its mean" if sample.offset is None else ", at an offset of 0"
    ends = fit.link.curve.knots[[0, -1]] + fit.centre @ fit.coef
    if points is not None:
        ends = np.append(ends, points[0])
    index = np.linspace(ends.min(), ends.max(), 301)
    heights = fit.link.mean(fit.link(index - fit.centre @ fit.coef))
    if bands := result.bands:
        # The band stops short of the outermost rows, but the link goes on, dotted.
        line = Line(bands.index, bands.link.curve, band=bands.link.limits(0.95, True), beyond=(index, heights))
        return Chart("Link, with a 95% simultaneous band", _INDEX, y_label, [line], points)
    return Chart("Link", _INDEX, y_label, [Line(index, heights)], points)


def _residual_chart(fit: IndexFit, sample: Sample) -> Chart:
    """The residuals of a response with few values form streaks, so those are averaged in bins along the index."""
    p, index = fit.mean(sample.x, sample.offset), sample.x @ fit.coef
    if len(np.unique(sample.y)) > min(_FEW_VALUES, len(p) / 10) and not sample.schema.classes:
        points = _within_link(fit, index, sample.y - p)
        return Chart("Residuals", _INDEX, "residual", points=points, y_reference=0)
    weights = np.ones(len(index)) if sample.weights is None else sample.weights
    bins = np.argsort(np.argsort(index)) * min(round(len(index) ** 0.5), 100) // len(index)
    place, residual, variance = (
        np.bincount(bins, weights * values) / np.bincount(bins, weights)
        for values in (index, sample.y - p, weights * (p * (1 - p) if sample.schema.classes else (sample.y - p) ** 2))
    )
    place, spread = _within_link(fit, place, np.column_stack([residual, variance / np.bincount(bins, weights)]))
    band = Line(place, 0 * place, band=(-2 * np.sqrt(spread[:, 1]), 2 * np.sqrt(spread[:, 1])))
    return Chart("Binned residuals, with ±2 standard errors", _INDEX, "mean residual", [band], (place, spread[:, 0]))


def _within_link(fit: IndexFit, index: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The points, less those so far along the index that they would squeeze the rest into a line."""
    low, high = fit.link.curve.knots[[0, -1]] + fit.centre @ fit.coef + fit.index_scale * np.array([-3, 3])
    shown = (index > low) & (index < high)
    return index[shown], values[shown]
