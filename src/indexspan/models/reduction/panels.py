"""A reduction's plots, as data."""

from collections.abc import Callable

import numpy as np

from indexspan.inference.estimates import Estimates
from indexspan.inputs.sample import Sample, Schema
from indexspan.models.reduction.basis import Features
from indexspan.models.reduction.fit import Reduction
from indexspan.numerics.arrays import Floats
from indexspan.present.panels import Chart, Intervals, Line, Panel

_MOST_COMPONENTS = 4
_MOST_IN_ROWS = 12
_MOST_NAMED = 40
_MOST_SCORES = 2
_MOST_TERMS = 2
_MOST_POINTS = 20_000
_LEAST_P_VALUE = 1e-12


def reduction_panels(
    fit: Reduction, schema: Schema, sample: Sample | None, custom: Features | None, slope_errors: Callable[[], Floats]
) -> dict[str, Panel]:
    panels = _loadings(fit, schema)
    if panels and fit.regression.n_terms <= _MOST_TERMS:
        panels |= _effects(fit, schema, slope_errors()[0])
    # A single test makes no picture, but it is all there is to show of a fit without components.
    if len(fit.tests.df) > 1 or not panels:
        panels["dimension"] = _dimension(fit)
    if sample is not None:
        rows = slice(None, None, -(-len(sample.x) // _MOST_POINTS))
        weights = fit.weights[:_MOST_SCORES]
        fitted = fit.centred_terms(sample.x[rows], custom) @ fit.slopes @ weights.T
        observed = (sample.y[rows] - fit.response_mean) @ weights.T
        for k, points in enumerate(zip(fitted.T, observed.T, strict=True), start=1):
            ends = np.array([points[0].min(), points[0].max()])
            title = f"Scores on component {k}"
            panels[_numbered("scores", k)] = Chart(title, "fitted score", "observed score", [Line(ends, ends)], points)
    return panels


def _numbered(name: str, k: int) -> str:
    return name if k == 1 else f"{name}_{k}"


def _loadings(fit: Reduction, schema: Schema) -> dict[str, Panel]:
    """A row for each of a few responses. Many responses are usually a series, so they get curves."""
    components, r = list(enumerate(fit.components[:_MOST_COMPONENTS], start=1)), len(schema.responses)
    if r <= _MOST_IN_ROWS or not components:
        return {
            _numbered("loadings", k): Intervals(f"Loadings on component {k}", "loading", schema.responses, loadings)
            for k, loadings in components
        }
    lines = [Line(np.arange(float(r)), row, f"component {k}" * (len(components) > 1)) for k, row in components]
    return {"loadings": _curves("Loadings of the mean", "loading", lines, schema)}


def _effects(fit: Reduction, schema: Schema, errors: Floats) -> dict[str, Panel]:
    """Each term's coefficient on every response: for a treatment and a series, the curve of its effect."""
    panels: dict[str, Panel] = {}
    r, label = len(schema.responses), "coefficient, with 95% interval"
    for k, (term, slopes) in enumerate(zip(fit.basis.names(schema.predictors), fit.slopes, strict=True), start=1):
        title, limits = (
            f"Effect of {term}",
            Estimates(schema.responses, slopes, errors[k - 1], fit.regression.free_rows).interval(0.95),
        )
        panels[_numbered("effects", k)] = (
            Intervals(title, label, schema.responses, slopes, limits)
            if r <= _MOST_IN_ROWS
            else _curves(title, label, [Line(np.arange(float(r)), slopes, band=limits)], schema)
        )
    return panels


def _curves(title: str, y_label: str, lines: list[Line], schema: Schema) -> Chart:
    named = len(schema.responses) <= _MOST_NAMED
    x_label, ticks = ("response", schema.responses) if named else ("position of the response", None)
    return Chart(title, x_label, y_label, lines, x_ticks=ticks, y_reference=0.0)


def _dimension(fit: Reduction) -> Chart:
    d, p_values = fit.span.dimension, fit.tests.p_value[: max(fit.span.dimension + 3, 10)]
    dimensions = np.arange(float(len(p_values)))
    return Chart(
        f"Evidence on the dimension (fitted: {d})",
        "dimension under test",
        f"p-value (floored at {_LEAST_P_VALUE:g})",
        [Line(dimensions, np.maximum(p_values, _LEAST_P_VALUE), markers=True)],
        x_ticks=[str(m) for m in range(len(p_values))],
        y_reference=fit.settings.rule.alpha,
        log_y=True,
    )
