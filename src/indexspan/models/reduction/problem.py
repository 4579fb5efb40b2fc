"""From moments to a regression that is safe to work on: redundant columns are set aside, or named in an error."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from indexspan.errors import InputError, quote_names
from indexspan.models.reduction.basis import Terms
from indexspan.models.reduction.dimension import rank_tests, testing_frame
from indexspan.models.reduction.regression import Regression
from indexspan.models.reduction.selection import Candidates
from indexspan.models.reduction.unevenness import Residuals, Witnesses
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.subspaces import complement, independent_columns, null_directions

_ROUNDING = 4 * np.finfo(float).eps
# The chance that the tests of dimension are run on a basis with a needless term, which would make them liberal.
_LEVEL_FOR_TESTS = 0.01
_LEVEL_FOR_SCORES = 0.02
_MOST_DOUBT = 0.3
_UNREMARKABLE = 0.7


@dataclass(frozen=True)
class Problem:
    """The terms `used` of the `candidates`, and their `regression` on the responses within `frame`.

    `frame` (r, k) spans the directions in which the responses vary. `dropped` terms and `tied` responses are the
    constant or collinear ones. `exact` responses are those that leave the residual covariance singular, as all do
    with more responses than rows. `testing` (k, j) gives the combinations that are tested.
    """

    candidates: Candidates
    used: list[int]
    regression: Regression
    frame: Floats
    testing: Floats
    dropped: Ints
    tied: Ints
    exact: Ints

    @property
    def testable(self) -> Regression:
        return self.regression.within(self.testing)

    @cached_property
    def residuals(self) -> Residuals | None:
        witnesses, it = self.candidates.witnesses, self.regression
        if witnesses is None:
            return None
        return witnesses.residuals(self.used, it.whitener, it.effects @ self.frame.T, it.size)

    def root_inflations(self) -> Floats | float:
        """The effect of unequal errors on each canonical correlation. One that is unremarkable as it is gets 1."""
        if self.residuals is None:
            return 1.0
        testable = self.testable
        weights, inflations = testable.canonical()[1], np.ones(min(testable.effects.shape))
        for k in np.flatnonzero(rank_tests(testable).p_value < _UNREMARKABLE):
            terms, responses = testable.effects @ weights[:, k], self.frame @ (self.testing @ weights[:, k])
            inflations[k] = self.residuals.inflation(terms / np.linalg.norm(terms), responses)
        return inflations

    def refined(self, dimension: int) -> "Problem":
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
            least = dimension * (dimension < self.regression.n_responses)
            problem = self.extended(np.eye(testable.n_responses), min(doubt, _MOST_DOUBT), least)
            testable = problem.testable
        return problem.extended(testable.canonical()[1][:, :dimension], _LEVEL_FOR_SCORES)

    def extended(self, combinations: Floats, level: float, least: int = 0) -> "Problem":
        """With the further terms that matter for the `combinations` (j, i) of the tested responses."""
        used = self.candidates.extend(self.used, self.frame @ self.testing @ combinations, level, least)
        if used == self.used:
            return self
        return replace(self, used=used, regression=_regress(self.candidates, used).within(self.frame))


def pose(
    terms: Terms,
    predictors: Sequence[str],
    responses: Sequence[str],
    design_effect: float = 1.0,
    witnesses: Witnesses | None = None,
) -> Problem:
    """The problem on the required terms, and those optional ones that are clearly needed."""
    required = terms.n_required
    caution = np.concatenate([np.ones(required), terms.caution])
    candidates = Candidates(_without_rounding(terms), caution, terms.moments.size, design_effect, witnesses)
    used = independent_columns(candidates.covariance[:required, :required]).tolist()
    if not used:
        raise InputError(f"no predictor varies: {quote_names(predictors)}")
    if candidates.size < len(used) + 2:
        names = quote_names(terms.basis.names(predictors)[:required])
        raise InputError(
            f"{candidates.size:.4g} rows are too few for the terms {names}: at least {required + 2} are needed"
        )
    regression = _regress(candidates, used)
    if not np.diag(regression.total).any():
        raise InputError(f"no response varies: {quote_names(responses)}")
    frame, tied, exact = _varying_directions(regression)
    regression = regression.within(frame)
    testing = testing_frame(regression, singular=len(exact) > 0)
    dropped = np.array(sorted(set(range(required)) - set(used)), dtype=np.int64)
    problem = Problem(candidates, used, regression, frame, testing, dropped, tied, exact)
    if required == candidates.n_terms:
        return problem
    return problem.extended(np.eye(testing.shape[1]), _LEVEL_FOR_TESTS)


def _regress(candidates: Candidates, used: list[int]) -> Regression:
    columns = [*used, *range(candidates.n_terms, len(candidates.covariance))]
    covariance = candidates.covariance[np.ix_(columns, columns)]
    return Regression.of_covariance(covariance, len(used), candidates.size, candidates.design_effect)


def _without_rounding(terms: Terms) -> Floats:
    """The covariance, in which a column that varies only in its last digits is constant."""
    covariance, basis = terms.moments.covariance, terms.basis
    if not np.isfinite(covariance).all():
        raise InputError("the values are too large for their squares to be summed; rescale the data")
    levels = terms.moments.mean
    levels[: len(basis.kept)] += basis.levels
    varies = np.diag(covariance) > (_ROUNDING * levels) ** 2
    return covariance * np.outer(varies, varies)


def _varying_directions(regression: Regression) -> tuple[Floats, Ints, Ints]:
    """`Problem`'s frame, tied and exact."""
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
