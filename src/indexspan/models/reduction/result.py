"""A fitted reduction, in the user's units. Its fields are the saved keys."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from indexspan.models.reduction.basis import Features, TermBasis
from indexspan.models.reduction.candidates import CandidateModels
from indexspan.models.reduction.dimension import DimensionTests, Rule
from indexspan.models.reduction.regression import Regression, Span
from indexspan.models.reduction.wild import WildValues
from indexspan.numerics.arrays import Floats
from indexspan.numerics.error_spread import ErrorSpread
from indexspan.numerics.subspaces import quadratic_forms

Assumption = Literal["nothing", "dimension", "model"]


@dataclass(frozen=True)
class ReductionSettings:
    method: str
    rule: Rule
    correlation: str = "trace"


@dataclass(frozen=True)
class Sampling:
    """How far the unreduced coefficients (q, r) are from the classical case: complete, independent, homoscedastic rows.

    `inflation` is the factor on each one's variance, and `df` its degrees of freedom, with 0 where it rests on one or
    two rows or clusters. `widening` is the factor on the standard errors of terms that the data chose. Each may have
    one column for all the responses, and is None where nothing changes.

    `model_covariance` is that of the coefficients (q, k) in the frame, read by rows, when responses are missing, and
    `robust_covariance` the sandwich, if that is in use (`robust`). Both are left out when they would be large.
    `spread` says how each response's error varies with the predictors, if it does.
    """

    robust: bool = False
    inflation: Floats | None = None
    df: Floats | None = None
    widening: Floats | None = None
    model_covariance: Floats | None = None
    robust_covariance: Floats | None = None
    spread: ErrorSpread | None = None

    @property
    def covariance(self) -> Floats | None:
        return self.robust_covariance if self.robust else self.model_covariance


@dataclass(frozen=True)
class Reduction:
    """A reduction of r responses on the q terms of `basis`. docs/format/reduction.md describes each field.

    The responses' covariances are within `frame` (r, k), the directions in which they vary, which is None where those
    are all. `coefficients` (q, r) predict. The tables hold `estimates`, which rest only on what `assumes` names.
    """

    settings: ReductionSettings
    basis: TermBasis
    n_offered: int
    size: float
    design_effect: float
    term_mean: Floats
    response_mean: Floats
    frame: Floats | None
    term_covariance: Floats
    cross_covariance: Floats
    response_covariance: Floats
    components: Floats
    weights: Floats
    coefficients: Floats
    selected: str
    tests: DimensionTests
    assumes: Assumption
    dropped: tuple[str, ...]
    tied: tuple[str, ...]
    singular: bool
    adjusted: tuple[int, ...] = ()
    structures: tuple[tuple[str, float], ...] = ()
    candidates: CandidateModels | None = None
    n_seen: Floats | None = None
    n_rows: int = 0
    imputed: bool = False
    observed_log_likelihood: float | None = None
    wild: WildValues | None = None
    sampling: Sampling = field(default_factory=Sampling)
    std_errors: Floats | None = None

    @cached_property
    def least_squares(self) -> Regression:
        """The regression on all the terms, within the frame."""
        (q, k), cross = self.cross_covariance.shape, self.cross_covariance
        covariance = np.block([[self.term_covariance, cross], [cross.T, self.response_covariance]])
        regression = Regression.of_covariance(covariance, q, self.size, self.design_effect, self.adjusted)
        return replace(regression, unseen=max(self.n_responses - len(self.tied) - k, 0) * self.singular)

    @cached_property
    def regression(self) -> Regression:
        """That on the terms which are reduced, given the adjusted ones."""
        return self.least_squares.partial(self.adjusted)

    @cached_property
    def span(self) -> Span:
        """Within the frame."""
        return Span(self.into_frame(self.components), self.into_frame(self.weights), self.selected)

    @property
    def dimension(self) -> int:
        return len(self.components)

    @property
    def n_responses(self) -> int:
        return len(self.response_mean)

    @property
    def shares_seen(self) -> Floats:
        return np.ones(self.n_responses) if self.n_seen is None else self.n_seen / self.n_rows

    @cached_property
    def estimates(self) -> Floats:
        """The coefficients (q, r) that the intervals are about."""
        whole, a = self.least_squares, len(self.adjusted)
        if self.assumes == "nothing":
            return self.out_of_frame(whole.slopes)
        if self.assumes == "model" or self.candidates is None:
            return self.coefficients
        effects = self.out_of_frame(whole.effects)
        return whole.whitener.T @ np.vstack([effects[:a], self.candidates.mean_effects(effects[a:])])

    @cached_property
    def error_covariance(self) -> Floats:
        """The covariance (k, k) of the residuals that `coefficients` leave."""
        whole = self.least_squares
        missed = whole.effects - np.linalg.solve(whole.whitener.T, self.into_frame(self.coefficients))
        return whole.residual + missed.T @ missed

    @property
    def explained(self) -> Floats:
        """Each response's R². The span is shared, so it can fall a little below zero for one with no signal."""
        total, left = (self.variances(matrix) for matrix in (self.response_covariance, self.error_covariance))
        return 1 - np.divide(left, total, out=np.full(len(total), np.nan), where=total > 0)

    def into_frame(self, rows: Floats) -> Floats:
        return rows if self.frame is None else rows @ self.frame

    def out_of_frame(self, rows: Floats) -> Floats:
        return rows if self.frame is None else rows @ self.frame.T

    def variances(self, covariance: Floats) -> Floats:
        """Each response's variance, from a `covariance` (k, k) in the frame."""
        return np.diag(covariance) if self.frame is None else quadratic_forms(self.frame, covariance)

    def centred_terms(self, x: Floats, custom: Features | None = None) -> Floats:
        """The centred terms (m, q) of new rows, with NaN throughout a row that holds one."""
        complete = np.isfinite(x).all(axis=1)
        if len(x) and complete.all():
            return self.basis.evaluate(x, custom) - self.term_mean
        terms = np.full((len(x), len(self.term_mean)), np.nan)
        if complete.any():
            terms[complete] = self.centred_terms(x[complete], custom)
        return terms
