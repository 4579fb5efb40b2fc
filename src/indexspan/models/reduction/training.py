"""From checked rows to a fitted reduction, and what the fit keeps of them in memory for its inference."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from indexspan.errors import InputError
from indexspan.inputs.sample import Sample
from indexspan.models.reduction import expansion, resampling
from indexspan.models.reduction.basis import Polynomials, TermMoments, pairs_for
from indexspan.models.reduction.fit import reduce
from indexspan.models.reduction.missing import Mask
from indexspan.models.reduction.options import ReducerOptions
from indexspan.models.reduction.problem import ReductionData, ReductionProblem
from indexspan.models.reduction.result import Reduction
from indexspan.models.reduction.rows import TrainingRows
from indexspan.models.reduction.sampling import assess
from indexspan.models.reduction.subsample import Subsample
from indexspan.models.reduction.wald import selection_widening
from indexspan.models.reduction.wide import RowSpan, impute, suits_likelihood
from indexspan.models.reduction.wild import screen
from indexspan.numerics.arrays import Floats
from indexspan.numerics.moments import row_weights

_MOST_COLUMNS = 8000


@dataclass(frozen=True)
class ReducerTraining:
    """A `fit` that still lacks its `sampling`, the `problem` that it solved, and the fitted `transformer` of its basis.

    `sample` has the rows that were used, unless some were folded into moments. `seen` is there if any were imputed.
    """

    fit: Reduction
    problem: ReductionProblem
    transformer: Any
    sample: Sample | None
    seen: Mask | None

    def all_rows(self) -> TrainingRows:
        assert self.sample is not None
        seen = ~np.isnan(self.sample.y) if self.seen is None else self.seen
        return TrainingRows.of_sample(self.fit, self.sample, seen, expansion.features_of(self.transformer))

    def assessed(self) -> Reduction:
        """The fit with its sampling errors. Predictions don't need them, so they wait until they are asked for."""
        problem = self.problem
        if self.sample is not None and (self.sample.clusters is not None or self.seen is not None):
            rows = self.all_rows()
        else:
            rows = TrainingRows.of_subsample(self.fit, problem.data.subsample, expansion.features_of(self.transformer))
        spread = None if problem.residuals is None else problem.residuals.spread()
        fit = replace(self.fit, sampling=assess(self.fit, rows, problem.information, spread))
        return replace(fit, sampling=replace(fit.sampling, widening=selection_widening(fit)))


def train(
    sample: Sample, options: ReducerOptions, subsample: Subsample | None = None, folded: Polynomials | None = None
) -> ReducerTraining:
    """Fit to the `sample`, and to any further rows that are `folded` into moments. The `subsample` is of them all."""
    schema, settings = sample.schema, options.settings
    _require_size(sample, len(pairs_for(options.kinds, sample.x.shape[1])), _is_wide(sample, options))
    subsample = subsample or Subsample.of_rows(sample.x, sample.y, sample.weights, sample.frequencies)
    sample, subsample, wild = screen(sample, subsample, options.trim)
    weights, seen, n_seen, row_span = row_weights(sample.weights, sample.frequencies), None, None, None
    if folded is None and np.isnan(subsample.y if len(subsample.y) == len(sample.y) else sample.y).any():
        n_seen = (np.ones(len(sample.y)) if sample.frequencies is None else sample.frequencies) @ ~np.isnan(sample.y)
        _require_seen(n_seen, schema.responses)
        if not suits_likelihood(sample.y):
            seen, sample = ~np.isnan(sample.y), replace(sample, y=impute(sample.x, sample.y, weights))
            subsample = Subsample.of_rows(sample.x, sample.y, sample.weights, sample.frequencies)
    if folded is None and (n_seen is None or seen is not None) and _is_wide(sample, options):
        row_span = RowSpan.of(sample.y, weights)
    terms, transformer = _terms(sample if row_span is None else replace(sample, y=row_span.scores), options, folded)
    if terms.patterns is not None:
        n_seen = _require_seen(terms.patterns.n_seen, schema.responses)
    adjust, custom = options.adjusted(schema), expansion.features_of(transformer)
    data = ReductionData(terms, subsample, schema.predictors, schema.responses, adjust, row_span, n_seen, custom=custom)

    def solve(data: ReductionData, dimension: int | None) -> ReducerTraining:
        fit, problem = reduce(data, settings, dimension)
        # A transformer's features are a closure, which would not pickle.
        problem = replace(problem, data=replace(data, custom=None)) if custom else problem
        return ReducerTraining(replace(fit, wild=wild), problem, transformer, sample if folded is None else None, seen)

    if sample.clusters is not None:
        trial = solve(data, 0)
        data = replace(data, design_effect=resampling.design_effect(trial.fit, trial.all_rows()))
    if settings.rule.n_components != "cv":
        return solve(data, None)
    trial = solve(data, 0)
    return solve(data, resampling.cross_validate(trial.fit, trial.all_rows(), options.seed))


def polynomials_of(sample: Sample, options: ReducerOptions, origin: Floats | None) -> Polynomials:
    """The moments of a sample, in a form that merges with others about the same `origin`."""
    pairs = pairs_for(options.kinds, sample.x.shape[1])
    _require_size(sample, len(pairs))
    beside = sample.weights, sample.frequencies
    return Polynomials.of_rows(sample.x, sample.y, pairs, *beside, origin=origin, n_jobs=options.n_jobs)


def _terms(sample: Sample, options: ReducerOptions, folded: Polynomials | None) -> tuple[TermMoments, Any]:
    """The basis with its moments, and the fitted transformer if there is one."""
    plain, fitted = options.plain(sample.schema), None
    if options.is_polynomial:
        polynomials = polynomials_of(sample, options, None if folded is None else folded.origin)
        return (polynomials if folded is None else folded.merge(polynomials)).terms(options.kinds, plain), None
    if options.transformer is None:
        basis = expansion.named_basis(sample, options.kinds, plain, options.seed)
    else:
        basis, fitted = expansion.transformer_basis(sample, options.transformer, plain)
    _require_size(sample, len(basis.kept) - len(plain))
    return expansion.terms_of(sample, basis, expansion.features_of(fitted), options.n_jobs), fitted


def _is_wide(sample: Sample, options: ReducerOptions) -> bool:
    """Whether to work in the span of the rows, which cannot hold more components than there are rows."""
    n_components, (n, r) = options.settings.rule.n_components, sample.y.shape
    return r > n and (isinstance(n_components, str) or n_components < n)


def _require_size(sample: Sample, n_added: int, is_wide: bool = False) -> None:
    width = sample.x.shape[1] + n_added + sample.y.shape[0 if is_wide else 1]
    if width > _MOST_COLUMNS:
        raise InputError(
            f"the terms and the {'rows' if is_wide else 'responses'} number {width:,}, above the limit of "
            f"{_MOST_COLUMNS:,}, which counts the rows only if they are fewer than the responses"
        )


def _require_seen(n_seen: Floats, responses: tuple[str, ...]) -> Floats:
    if not n_seen.all():
        raise InputError(f"the response {responses[int(n_seen.argmin())]!r} is missing in every row that is used")
    return n_seen
