"""A reduction's plots, as data."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from indexspan.inputs.sample import Sample, Schema
from indexspan.models.reduction.contrasts import Questions
from indexspan.models.reduction.result import Reduction
from indexspan.models.reduction.rows import completed
from indexspan.models.reduction.sampling import slope_df
from indexspan.models.reduction.tables import estimates_of
from indexspan.numerics.arrays import Floats
from indexspan.present.panels import Chart, Intervals, Line, Panel

_MOST_COMPONENTS = 4
_MOST_IN_ROWS = 12
_MOST_NAMED = 40
_MOST_SCORES = 2
_MOST_TERMS = 4
_MOST_FACTORS = 2
_MOST_LEVELS = 8
_MOST_POINTS = 20_000
_LEAST_P_VALUE = 1e-12


def reduction_panels(
    questions: Questions, sample: Sample | None, slope_errors: Callable[[], Floats]
) -> dict[str, Panel]:
    fit, schema, custom = questions.fit, questions.schema, questions.custom
    panels = _means(questions) if questions.is_series else {}
    # An effect on responses in different units makes a poor picture, so only a series gets many.
    most = _MOST_TERMS if questions.is_series else _MOST_TERMS // 2
    if fit.regression.n_terms <= most and (fit.dimension or fit.assumes == "nothing"):
        panels |= _effects(fit, schema, slope_errors()[0])
    panels |= _loadings(fit, schema)
    # A single test makes no picture, but it is all there is to show of a fit without components.
    if len(fit.tests.df) > 1 or not fit.dimension:
        panels["dimension"] = _dimension(fit)
    if sample is not None:
        rows = slice(None, None, -(-len(sample.x) // _MOST_POINTS))
        weights, mean = fit.weights[:_MOST_SCORES], fit.centred_terms(sample.x[rows], custom) @ fit.coefficients
        errors = completed(sample.y[rows] - fit.response_mean - mean, fit, fit.error_covariance)
        fitted, observed = mean @ weights.T, (mean + errors) @ weights.T
        for k, points in enumerate(zip(fitted.T, observed.T, strict=True), start=1):
            ends = np.array([points[0].min(), points[0].max()])
            title = f"Scores on component {k}"
            panels[_numbered("scores", k)] = Chart(title, "fitted score", "observed score", [Line(ends, ends)], points)
    return panels


def _numbered(name: str, k: int) -> str:
    return name if k == 1 else f"{name}_{k}"


def _means(questions: Questions) -> dict[str, Panel]:
    """Each group's estimated mean over the occasions, for the first few factors."""
    panels: dict[str, Panel] = {}
    schema, label = questions.schema, "estimated mean"
    factors = [group for group in questions.factors if len(group.levels) <= _MOST_LEVELS]
    for k, group in enumerate(factors[:_MOST_FACTORS], start=1):
        lines = [
            Line(_positions(schema), means, f"{group.name} {level}", markers=len(means) <= _MOST_NAMED)
            for level, means in zip(group.levels, questions.group_means(group), strict=True)
        ]
        chart = _curves(f"Means by {group.name}", label, lines, schema)
        panels[_numbered("means", k)] = replace(chart, y_reference=None)
    return panels


def _loadings(fit: Reduction, schema: Schema) -> dict[str, Panel]:
    """A row for each of a few responses. Many responses are usually a series, so they get curves."""
    components = list(enumerate(fit.components[:_MOST_COMPONENTS], start=1))
    if _in_rows(schema) or not components:
        return {
            _numbered("loadings", k): Intervals(f"Loadings on component {k}", "loading", schema.responses, loadings)
            for k, loadings in components
        }
    lines = [Line(_positions(schema), row, f"component {k}" * (len(components) > 1)) for k, row in components]
    return {"loadings": _curves("Loadings of the mean", "loading", lines, schema)}


def _effects(fit: Reduction, schema: Schema, errors: Floats) -> dict[str, Panel]:
    """Each reduced term's coefficient on every response: for a treatment and a series, the curve of its effect."""
    panels: dict[str, Panel] = {}
    names, label = fit.basis.names(schema.predictors), "coefficient, with 95% interval"
    for k, j in enumerate(np.delete(np.arange(len(names)), fit.adjusted), start=1):
        title, slopes = f"Effect of {names[j]}", fit.estimates[j]
        limits = estimates_of(schema.responses, slopes, errors[j], slope_df(fit)[j]).interval(0.95)
        panels[_numbered("effects", k)] = (
            Intervals(title, label, schema.responses, slopes, limits)
            if _in_rows(schema)
            else _curves(title, label, [Line(_positions(schema), slopes, band=limits)], schema)
        )
    return panels


def _in_rows(schema: Schema) -> bool:
    return len(schema.responses) <= _MOST_IN_ROWS and not schema.occasions


def _has_times(schema: Schema) -> bool:
    return bool(schema.occasions) and all(isinstance(label, int | float) for label in schema.occasions)


def _positions(schema: Schema) -> Floats:
    return np.array(schema.occasions if _has_times(schema) else range(len(schema.responses)), dtype=np.float64)


def _curves(title: str, y_label: str, lines: list[Line], schema: Schema) -> Chart:
    ticks = None if _has_times(schema) else [str(label) for label in schema.occasions] or schema.responses
    if ticks and len(ticks) > _MOST_NAMED:
        return Chart(title, f"position of the {schema.occasion_by or 'response'}", y_label, lines, y_reference=0.0)
    return Chart(title, schema.occasion_by or "response", y_label, lines, x_ticks=ticks, y_reference=0.0)


def _dimension(fit: Reduction) -> Chart:
    d, p_values = fit.dimension, fit.tests.p_value[: max(fit.dimension + 3, 10)]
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
