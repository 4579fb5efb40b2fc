"""What a fitted average-derivative model keeps, and its summary as data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from indexspan.errors import quote_names
from indexspan.index.record import IndexFit
from indexspan.inference.estimates import LEAST_UNITS, Estimates
from indexspan.inputs.sample import Schema
from indexspan.models.average_derivative.result import DerivativeFit, DerivativeSettings, VectorEstimate
from indexspan.models.single_index.report import IndexResult, summarise_index
from indexspan.numerics.arrays import Floats
from indexspan.present.summary import Column, Summary, Table

# A direction needs more evidence than a bare rejection at 5%, at which its intervals still mislead.
_SIGNAL_LEVEL = 0.01
_LEAST_SHRINKAGE = 0.8
_LEAST_SQUARES = "semiparametric least squares (method 'sls')"
_RULE_NAMES = {
    "auto": "automatic, on whitened predictors",
    "powell-stoker": "Powell and Stoker's plug-in, on whitened predictors",
    "cv": "cross-validated by least squares, plus any offset",
    "given": "as given",
}


@dataclass(frozen=True, kw_only=True)
class DerivativeResult(IndexResult):
    """`rule` is the bandwidth rule's name, or "given"."""

    settings: DerivativeSettings
    rule: str
    derivatives: DerivativeFit

    @property
    def slope(self) -> VectorEstimate:
        return self.derivatives.slope if self.settings.instrumental else self.derivatives.density_slope

    def in_units(self, bandwidth: float) -> Floats:
        """A working bandwidth in each predictor's units. Numbers that the user gave come back to the last bit."""
        widths = bandwidth * self.derivatives.widths
        if isinstance(given := self.settings.bandwidth, str):
            return widths
        return np.where(widths > 0, given[np.abs(widths[:, None] - given).argmin(axis=1)], 0.0)


def warnings(fit: DerivativeFit, index: IndexFit, settings: DerivativeSettings, schema: Schema) -> tuple[str, ...]:
    if not _identified(fit):
        return (
            f"δ cannot be told from zero at the 1% level (p = {fit.signal.p_value:.2f}), so the direction is not "
            f"identified. A symmetric link does this, since its slopes cancel: use {_LEAST_SQUARES}.",
        )
    found = []
    if not settings.instrumental:
        found += _doubts_about_delta(fit)
    if not fit.overlap:
        found.append(
            f"The links in the cells of {quote_names(_discrete_names(fit, index, schema))} share too few heights to be "
            "shifted onto each other, so those coefficients rest on extrapolation."
        )
    return tuple(found)


def _doubts_about_delta(fit: DerivativeFit) -> list[str]:
    if np.isnan(fit.delta.value).any():
        return ["In these units δ is too large or too small for a floating-point number; standardise the predictors."]
    if fit.delta_bias_ratio > 1:
        return [
            "No bandwidth makes δ both precise and free of smoothing bias, so its intervals are wide and may still "
            "miss; that is usual with more than four predictors, or with ones that are tied or functions of each other."
        ]
    if not fit.delta_bias_ratio and fit.shrinkage < _LEAST_SHRINKAGE:
        return [f"At this bandwidth smoothing shrinks δ to about {fit.shrinkage:.0%} of its size, or less."]
    return []


def _reading(result: DerivativeResult, about_the_index: Sequence[str]) -> list[str]:
    if not _identified(result.derivatives):
        return ["Average derivatives find no direction in these data."]
    doubts = _doubts_about_delta(result.derivatives) if result.settings.instrumental else []
    if not doubts and result.derivatives.delta_bandwidth < result.derivatives.bandwidth:
        return [*about_the_index, "δ needs a narrower kernel, which is noisier: judge predictors by the coefficients."]
    return [*about_the_index, *(f"{doubt} The coefficients and slopes are not affected." for doubt in doubts)]


def delta_table(result: DerivativeResult, schema: Schema, level: float = 0.95) -> Table:
    title = "Density-weighted average derivative δ" if result.settings.trim is None else "Plain average slope δ"
    return _table("delta", title, result.derivatives.delta, result.fit, schema, level)


def summarise(result: DerivativeResult, schema: Schema) -> Summary:
    summary, fit = summarise_index(result, schema, "Single index by average derivatives", "wade"), result.derivatives
    slope_title = "Average slopes, " + ("by instrumental variables" if result.settings.instrumental else "from δ")
    widths = {"bandwidth": result.in_units(fit.bandwidth), "delta_bandwidth": result.in_units(fit.delta_bandwidth)}
    continuous = np.flatnonzero(fit.widths)
    columns = [
        Column(key, heading, widths[key][continuous])
        for key, heading in zip(widths, ("for the coefficients", "for δ"), strict=True)
    ]
    tables = [
        *summary.tables,
        _table("slopes", slope_title, result.slope, result.fit, schema),
        delta_table(result, schema),
        Table(
            "bandwidths",
            "Bandwidths, in each predictor's units",
            "",
            [schema.predictors[j] for j in continuous],
            columns,
        ),
    ]
    vectors = {"delta": fit.delta.value, "slope": result.slope.value, **widths}
    record = {key: dict(zip(schema.predictors, values.tolist(), strict=True)) for key, values in vectors.items()}
    # Rows with extreme predictors are trimmed only while the link's bandwidth is chosen.
    shared = {label: text for label, text in summary.facts.items() if label != "Trimmed"}
    return replace(
        summary,
        facts=_facts(result, schema) | shared,
        tables=tables,
        reading=_reading(result, summary.reading),
        record={**summary.record, **record, "identified": _identified(fit), "pair_fraction": fit.pair_fraction},
    )


def _facts(result: DerivativeResult, schema: Schema) -> dict[str, str]:
    fit, settings = result.derivatives, result.settings
    orders = f"{fit.order}" + f" ({fit.delta_order} for δ)" * (fit.order != fit.delta_order)
    widths = f"{fit.bandwidth:.3g}" + f" ({fit.delta_bandwidth:.3g} for δ)" * (fit.bandwidth != fit.delta_bandwidth)
    facts = {
        "Kernel": f"Gaussian, of order {orders}",
        "Bandwidth rule": _RULE_NAMES[result.rule],
        "Bandwidth": f"{widths} standard deviations",
        "Weighting": "density" if settings.trim is None else f"equal, less the {settings.trim:.3g} of lowest density",
        "Standard errors": ("small-bandwidth" if settings.small_bandwidth else "classical")
        + ", clustered" * bool(schema.n_clusters),
    }
    if fit.bias_ratio:
        facts["Bias removed"] = f"{fit.bias_ratio:.1f} standard errors of the direction"
    if fit.n_cells > 1:
        facts["Discrete"] = f"{', '.join(_discrete_names(fit, result.fit, schema))} ({fit.n_cells:,} cells)"
    if fit.pair_fraction < 1:
        facts["Pairs"] = f"a subsample of {100 * fit.pair_fraction:.3g}%, which the standard errors include"
    return facts


def _table(key: str, title: str, vector: VectorEstimate, index: IndexFit, schema: Schema, level: float = 0.95) -> Table:
    """What has no standard error among the coefficients has none here."""
    withheld = (index.n_units > 0) & (index.n_units < LEAST_UNITS)
    withheld[index.omitted] = True
    std_error = np.where(withheld, np.nan, vector.std_error)
    return Table.of_estimates(key, title, Estimates(schema.predictors, vector.value, std_error, index.n_units), level)


def _identified(fit: DerivativeFit) -> bool:
    return fit.signal.p_value < _SIGNAL_LEVEL


def _discrete_names(fit: DerivativeFit, index: IndexFit, schema: Schema) -> list[str]:
    return [schema.predictors[j] for j in index.index_columns if fit.widths[j] == 0]
