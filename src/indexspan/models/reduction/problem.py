"""From moments to a regression that is safe to work on: redundant columns are set aside, or named in an error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from indexspan.errors import InputError, quote_names
from indexspan.models.reduction.basis import Features, TermMoments
from indexspan.models.reduction.dimension import rank_tests, testing_frame
from indexspan.models.reduction.heteroscedasticity import Residuals, SubsampleTerms
from indexspan.models.reduction.information import Information, effective_regression
from indexspan.models.reduction.missing import MissingFit, fit_missing
from indexspan.models.reduction.regression import Regression
from indexspan.models.reduction.selection import CandidateTerms
from indexspan.models.reduction.subsample import Subsample
from indexspan.models.reduction.wide import RowSpan
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.subspaces import complement, independent_columns, null_directions

_ROUNDING = 4 * np.finfo(float).eps
# The chance that the tests of dimension are run on a basis with a needless term, which would make them liberal.
_LEVEL_FOR_TESTS = 0.01
LEVEL_FOR_SCORES = 0.02
_MOST_DOUBT = 0.3
_UNREMARKABLE = 0.7


@dataclass(frozen=True)
class ReductionData:
    """All that a fit knows of its rows.

    `adjust` are the positions of the predictors that stay outside the reduction. `row_span` is there if the moments
    are of the responses' scores in it, and `n_seen` (r,) if any response is missing, or was before it was imputed.
    `design_effect` is that of clusters. `custom` gives a transformer's features.
    """

    terms: TermMoments
    subsample: Subsample
    predictors: Sequence[str]
    responses: Sequence[str]
    adjust: Sequence[int] = ()
    row_span: RowSpan | None = None
    n_seen: Floats | None = None
    design_effect: float = 1.0
    custom: Features | None = None


@dataclass(frozen=True)
class ReductionProblem:
    """The terms `used` of the `candidates`, of which those at the places `adjusted` stay outside the reduction.

    `frame` spans the directions in which the moments' responses vary. `dropped` terms and `tied` responses are the
    constant or collinear ones. `exact` responses are those that leave the residual covariance singular, as all do
    with more responses than rows. `testing` (k, j) gives the combinations that are tested. With `missing` responses,
    the candidates' covariance and `response_mean` are its estimates.
    """

    data: ReductionData
    candidates: CandidateTerms
    response_mean: Floats
    missing: MissingFit | None
    used: list[int]
    adjusted: list[int]
    frame: Floats
    testing: Floats
    dropped: Ints
    tied: Ints
    exact: Ints

    @cached_property
    def axes(self) -> Floats:
        """The frame (r, k) among the responses themselves."""
        return self.frame if self.data.row_span is None else self.data.row_span.axes @ self.frame

    @cached_property
    def least_squares(self) -> Regression:
        unseen = max(len(self.response_mean) - len(self.tied) - self.frame.shape[1], 0) * (len(self.exact) > 0)
        return replace(_regress(self.candidates, self.used, self.adjusted).within(self.frame), unseen=unseen)

    @cached_property
    def regression(self) -> Regression:
        """That on the terms which are reduced, given the adjusted ones."""
        return self.least_squares.partial(self.adjusted)

    @cached_property
    def information(self) -> Information | None:
        return None if self.missing is None else Information.of(self.missing)

    @cached_property
    def effective(self) -> Regression:
        """The `regression` of complete rows that would give its slopes as precisely."""
        if self.data.n_seen is None:
            return self.regression
        shares = self.data.n_seen / self.data.terms.moments.n_rows
        return effective_regression(self.least_squares, self.adjusted, self.information, self.frame, shares)

    @property
    def testable(self) -> Regression:
        return self.effective.within(self.testing)

    @cached_property
    def residuals(self) -> Residuals | None:
        rows, it = self.candidates.subsample, self.least_squares
        return None if rows is None else rows.residuals(self.used, it.whitener, it.effects @ self.frame.T, it.size)

    def root_inflations(self) -> Floats | float:
        """The effect of heteroscedasticity and weights on each canonical correlation, or 1 if it is unremarkable."""
        if self.residuals is None:
            return 1.0
        testable = self.testable
        weights, inflations = testable.canonical()[1], np.ones(min(testable.effects.shape))
        for k in np.flatnonzero(rank_tests(testable).p_value < _UNREMARKABLE):
            terms = np.pad(testable.effects @ weights[:, k], (len(self.adjusted), 0))
            responses = self.frame @ (self.testing @ weights[:, k])
            inflations[k] = self.residuals.inflation(terms / np.linalg.norm(terms), responses)
        # Missing responses and heteroscedasticity compound, where clusters already hold the latter.
        return inflations * testable.design_effect / self.data.design_effect

    def refined(self, dimension: int) -> "ReductionProblem":
        """With the terms that knowing the dimension brings to light.

        A term is easier to see in a few scores than in all the responses. And while the last dimension is in doubt,
        its signal must lie somewhere, so a term joins if it is better evidence of that than the basis so far.
        """
        if dimension == 0 or len(self.used) == self.candidates.n_terms:
            return self
        testable = self.testable
        p_values = rank_tests(testable).p_value
        doubt = p_values[dimension - 1] if dimension <= len(p_values) else 1.0
        problem = self
        if doubt > _LEVEL_FOR_TESTS:
            least = len(self.adjusted) + dimension * (dimension < self.regression.n_responses)
            problem = self.extended(np.eye(testable.n_responses), min(doubt, _MOST_DOUBT), least)
            testable = problem.testable
        return problem.extended(testable.canonical()[1][:, :dimension], LEVEL_FOR_SCORES)

    def extended(self, combinations: Floats, level: float, least: int = 0) -> "ReductionProblem":
        """With the further terms that matter for the `combinations` (j, i) of the tested responses."""
        used = self.candidates.extend(self.used, self.frame @ self.testing @ combinations, level, least)
        if self.data.n_seen is not None:
            used = used[: max(len(self.used), int(self.data.n_seen.min()) // 2)]
        if used == self.used:
            return self
        covariance, mean, missing = _estimate_moments(self.data, used)
        candidates = replace(self.candidates, covariance=covariance)
        return replace(self, candidates=candidates, response_mean=mean, missing=missing, used=used)


def pose(data: ReductionData, *, heteroscedastic: bool) -> ReductionProblem:
    """The problem on the required terms, and those optional ones that are clearly needed."""
    terms, moments, required = data.terms, data.terms.moments, data.terms.n_required
    used, adjusted = _independent_terms(data)
    covariance, mean, missing = _estimate_moments(data, used)
    rows, m = None, len(terms.basis.kept)
    if heteroscedastic or moments.size < moments.n_rows:
        means, axes = (moments.mean[:m], mean), data.row_span.axes if data.row_span else None
        rows = SubsampleTerms.of(data.subsample, terms.basis, means, axes, data.custom, heteroscedastic)
    caution = np.concatenate([np.ones(required), terms.caution])
    candidates = CandidateTerms(covariance, caution, moments.size, data.design_effect, rows)
    regression = _regress(candidates, used, adjusted)
    if not np.diag(regression.total).any():
        raise InputError(f"no response varies: {quote_names(data.responses)}")
    frame, tied, exact = _varying_directions(regression)
    if data.row_span is not None:
        varies = np.any(data.row_span.axes, axis=1)
        exact = np.flatnonzero(varies) if len(exact) else exact
        tied = np.flatnonzero(~varies) if frame.shape[1] > regression.residual_df else np.arange(len(varies))
    testing = testing_frame(regression.within(frame).partial(adjusted), singular=len(exact) > 0)
    dropped = np.array(sorted(set(range(required)) - set(used)), dtype=np.int64)
    problem = ReductionProblem(data, candidates, mean, missing, used, adjusted, frame, testing, dropped, tied, exact)
    if data.n_seen is not None:
        problem = replace(problem, testing=testing_frame(problem.effective, singular=len(exact) > 0))
    if required == candidates.n_terms:
        return problem
    return problem.extended(np.eye(problem.testing.shape[1]), _LEVEL_FOR_TESTS)


def _independent_terms(data: ReductionData) -> tuple[list[int], list[int]]:
    """The required terms that can be told apart, and the places among them of the adjusted ones, which go first."""
    basis, moments, required = data.terms.basis, data.terms.moments, data.terms.n_required
    outside = np.flatnonzero(np.isin(basis.linear, data.adjust))
    order = np.concatenate([outside, np.delete(np.arange(required), outside)])
    covariance = _without_rounding(
        moments.covariance[np.ix_(order, order)], (moments.mean[order] + basis.levels[order])
    )
    used = sorted(order[independent_columns(covariance)].tolist())
    adjusted = np.flatnonzero(np.isin(used, outside)).tolist()
    if len(adjusted) == len(used):
        cause = "adjust leaves no predictor to reduce that varies apart from" if used else "no predictor varies:"
        raise InputError(
            f"{cause} {quote_names([data.predictors[j] for j in data.adjust] if used else data.predictors)}"
        )
    if moments.size < len(used) + 2:
        names = quote_names(basis.names(data.predictors)[:required])
        raise InputError(
            f"{moments.size:.4g} rows are too few for the terms {names}: at least {required + 2} are needed"
        )
    if data.n_seen is not None and (fewest := data.n_seen.min()) < len(used) + 2:
        rare = quote_names(data.responses[j] for j in np.flatnonzero(data.n_seen < len(used) + 2).tolist())
        raise InputError(
            f"each response must be seen in at least {len(used) + 2} rows, but {rare} in as few as {fewest:.0f}; "
            "leave out or merge the rare occasions"
        )
    return used, adjusted


def _estimate_moments(data: ReductionData, used: list[int]) -> tuple[Floats, Floats, MissingFit | None]:
    """The covariance of all the terms and the responses, the responses' mean, and the fit to any incomplete rows."""
    terms, m = data.terms, len(data.terms.basis.kept)
    covariance, mean, missing = terms.moments.covariance, terms.moments.mean[m:], None
    if terms.patterns is not None:
        missing = fit_missing(terms.patterns, used, terms.moments.size)
        mean, covariance = missing.moments()
    covariance = _without_rounding(covariance, np.append(terms.moments.mean[:m] + terms.basis.levels, mean))
    return covariance, mean if data.row_span is None else data.row_span.mean, missing


def _regress(candidates: CandidateTerms, used: list[int], adjusted: list[int]) -> Regression:
    columns = [*used, *range(candidates.n_terms, len(candidates.covariance))]
    covariance = candidates.covariance[np.ix_(columns, columns)]
    return Regression.of_covariance(covariance, len(used), candidates.size, candidates.design_effect, adjusted)


def _without_rounding(covariance: Floats, levels: Floats) -> Floats:
    """The covariance, in which a column that varies only in the last digits of its level is constant."""
    if not np.isfinite(covariance).all():
        raise InputError("the values are too large for their squares to be summed; rescale the data")
    varies = np.diag(covariance) > (_ROUNDING * levels) ** 2
    return covariance * np.outer(varies, varies)


def _varying_directions(regression: Regression) -> tuple[Floats, Ints, Ints]:
    """`ReductionProblem`'s frame, tied and exact."""
    r, variances = regression.n_responses, np.diag(regression.total)
    scales = np.sqrt(np.where(variances > 0, variances, 1))
    unfitted = null_directions(regression.residual, scales)
    if not unfitted.size:
        return np.eye(r), _involved(unfitted), _involved(unfitted)
    fixed = null_directions(regression.total, scales)
    if fixed.shape[1] == unfitted.shape[1]:
        return _frame_across(fixed, scales), _involved(fixed), _involved(fixed[:, :0])
    # The data may lack a direction only for want of rows, so only constant responses are set aside.
    exact = np.flatnonzero(variances > 0) if r - fixed.shape[1] > regression.residual_df else None
    if exact is not None:
        return np.eye(r)[:, variances > 0], np.flatnonzero(variances <= 0), exact
    return _frame_across(fixed, scales), _involved(fixed), _involved(unfitted - fixed @ (fixed.T @ unfitted))


def _frame_across(fixed: Floats, scales: Floats) -> Floats:
    """An orthonormal basis at right angles to the `fixed` combinations, which leaves other responses as they are."""
    tied = _involved(fixed)
    mixed = np.zeros((len(scales), len(tied) - fixed.shape[1]))
    if len(tied):
        mixed[tied] = complement((fixed / scales[:, None])[tied])
    return np.hstack([np.delete(np.eye(len(scales)), tied, axis=1), mixed])


def _involved(directions: Floats) -> Ints:
    return np.flatnonzero((directions**2).sum(axis=1) > 1e-10)
