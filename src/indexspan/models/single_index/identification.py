"""Reasons to distrust a fitted index, in words that name the column."""

from collections.abc import Iterator, Sequence

import numpy as np

from indexspan.errors import quote_names
from indexspan.index.criterion import narrowest_bandwidth
from indexspan.index.outcome import KernelOutcome, Outcome
from indexspan.index.preparation import Prepared
from indexspan.index.record import IndexFit
from indexspan.inference.estimates import FEW_UNITS, LEAST_UNITS
from indexspan.inputs.sample import Schema
from indexspan.numerics.arrays import Floats, Ints

_MOST_DISCRETE_VALUES = 6
_LEAST_OVERLAP = 0.15
_FEW_CLUSTERS = 20
_SIGNAL_LEVEL = 0.01


def index_warnings(outcome: Outcome, prepared: Prepared, schema: Schema) -> tuple[str, ...]:
    """What any estimator of an index can get wrong."""
    fit, names = outcome.record, schema.predictors
    n_units = np.where(
        np.isin(np.arange(len(names)), outcome.one_outcome), 0, fit.n_units * (fit.covariance.diagonal() > 0)
    )
    return (
        *omitted_warnings(fit.omitted, fit.scales, names),
        *_signal(outcome, prepared),
        *_one_outcome(np.setdiff1d(outcome.one_outcome, fit.omitted), names),
        *support_warnings(n_units, names, schema.n_clusters),
        *_columns(fit, prepared, names),
        *_normalisation(fit, names),
        *cluster_warnings(schema.n_clusters),
    )


def fitting_warnings(outcome: Outcome, schema: Schema) -> Iterator[str]:
    """What the engine can get wrong when it finds the direction itself."""
    fitted = outcome.fitted
    if outcome.kernel is not None:
        yield from _kernel(
            outcome.kernel, outcome.options.kernel is not None and outcome.options.kernel.bandwidth is None
        )
    elif fitted.link_freedom > 0.8 * len(fitted.predictor.coef) > 10:
        yield (
            "The link's smoothness is at its lower limit. It may jump or turn sharply, or rows may be near copies of "
            "each other, in which case name their clusters."
        )
    if not outcome.converged:
        yield "The coefficients had not settled when the iterations ended: the data say little about them."
    if "log" in schema.offset_by and outcome.options.family is None:
        yield "With no family the offset adds to the mean itself. For a log exposure, use family='poisson'."


def _kernel(kernel: KernelOutcome, chose_bandwidth: bool) -> Iterator[str]:
    bandwidth, refine, narrowest = (
        kernel.fit.bandwidth,
        kernel.engine.options.refine,
        narrowest_bandwidth(kernel.engine.n_rows),
    )
    if chose_bandwidth and bandwidth < (1.02 if refine else 2.04) * narrowest:
        yield (
            "The bandwidth is at its lower limit. The link may jump or turn sharply, rows may be near copies of each "
            "other, in which case name their clusters, or it may be a chance dip in the criterion."
        )
    if not chose_bandwidth and bandwidth < narrowest / 2:
        yield f"The given bandwidth is only {bandwidth:.2g} standard deviations of the index, so the link fits noise."
    if (
        np.sum(kernel.gap**2 * kernel.reference.scales**2)
        > 2 * kernel.reference.covariance.diagonal() @ kernel.reference.scales**2
        > 0
    ):
        yield (
            "The kernel estimate is far from the default one, so it has probably fitted noise. Its standard errors "
            "are wider by the gap; leave out the kernel's options for a more precise fit."
        )


def omitted_warnings(omitted: Ints, scales: Floats, names: Sequence[str]) -> Iterator[str]:
    for columns, cause in (
        (omitted[scales[omitted] == 0], "constant"),
        (omitted[scales[omitted] > 0], "collinear with the others"),
    ):
        if len(columns):
            yield f"Left out as {cause}: {quote_names(names[j] for j in columns)}."


def support_warnings(n_units: Floats, names: Sequence[str], n_clusters: int) -> Iterator[str]:
    """Estimates that rest on too few rows or clusters, by their effective numbers."""
    unit = "cluster" if n_clusters else "row"
    if lone := [name for name, count in zip(names, n_units, strict=True) if 0 < count < LEAST_UNITS]:
        yield f"No standard error is given for {quote_names(lone)}: the estimate rests on a single {unit}."
    if few := [name for name, count in zip(names, n_units, strict=True) if LEAST_UNITS <= count < FEW_UNITS]:
        yield f"The interval is very wide for {quote_names(few)}: the estimate rests on about two {unit}s."


def _one_outcome(columns: Ints, names: Sequence[str]) -> Iterator[str]:
    if len(columns):
        yield (
            f"No standard error is given for {quote_names(names[j] for j in columns)}: one of the levels compared has "
            "only one outcome, so the data put no limit on the coefficient."
        )


def _signal(outcome: Outcome, prepared: Prepared) -> Iterator[str]:
    if prepared.response.wild:
        effect = (
            "They dominate the fit"
            if outcome.fitted.weighting.fences is None
            else "The fit winsorises those that it cannot foresee"
        )
        yield f"A few extreme responses hold most of the variance. {effect}: check them, or take logarithms."
    if outcome.signal > _SIGNAL_LEVEL:
        yield (
            "No clear signal: the predictors in the index explain little more than chance would, so its direction is "
            "not identified. Read the tests, but not the sizes of the coefficients."
        )


def _columns(fit: IndexFit, prepared: Prepared, names: Sequence[str]) -> Iterator[str]:
    columns = fit.index_columns
    if len(columns) == 1:
        return
    x = prepared.raw_tuning.x[:2000]
    ordered = np.sort(x[:, columns], axis=0)
    counts = 1 + np.count_nonzero(ordered[1:] != ordered[:-1], axis=0)
    if counts.max() <= _MOST_DISCRETE_VALUES:
        yield (
            f"No predictor in the index is continuous ({quote_names(names[j] for j in columns)} each take at most "
            f"{counts.max()} values), so the coefficients are not identified."
        )
        return
    # Rows that tie on the index would pass for a long run of one level.
    along_index = x[np.unique(x @ fit.coef, return_index=True)[1]]
    for j, lowest in zip(columns[counts == 2], ordered[0, counts == 2], strict=True):
        if _splits(along_index[:, j] == lowest):
            yield (
                f"{names[j]!r} splits the index: the index ranges of its two levels barely overlap, so a larger "
                "coefficient would fit as well and this one is not identified. Least squares can take it as linear."
            )


def _splits(levels: np.ndarray) -> bool:
    """Whether two levels, in the order of the index, alternate far less often than they would if mixed."""
    switches, share = np.count_nonzero(levels[1:] != levels[:-1]), levels.mean()
    return bool(switches <= max(1, _LEAST_OVERLAP * 2 * share * (1 - share) * len(levels)))


def _normalisation(fit: IndexFit, names: Sequence[str]) -> Iterator[str]:
    if isinstance(column := fit.normalisation, str):
        return
    # The error in the scale that this coefficient sets is shared by all the others.
    weighted = fit.coef * fit.scales**2
    if 9 * weighted @ fit.covariance @ weighted > (weighted @ fit.coef) ** 2:
        yield (
            f"The coefficients are normalised on {names[column]!r}, whose own coefficient is near zero (within three "
            "standard errors), so their scale, sign and standard errors are unreliable. Normalise on another column."
        )


def cluster_warnings(n_clusters: int) -> Iterator[str]:
    if 0 < n_clusters < _FEW_CLUSTERS:
        yield f"With only {n_clusters} clusters the standard errors are imprecise; the intervals are wider for it."
