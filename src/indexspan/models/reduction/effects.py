"""Averages of a reduction's predictions and of their changes, which are linear in its terms."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from indexspan.inference.effects import Case, Change, End, ends_of, logarithm_of
from indexspan.inference.estimates import Estimates, student_quantile
from indexspan.inference.sandwich import sum_by
from indexspan.inputs.sample import Sample
from indexspan.models.reduction.basis import Features
from indexspan.models.reduction.result import Reduction
from indexspan.models.reduction.uncertainty import contrast_errors
from indexspan.numerics.arrays import Floats, Ints


@dataclass(frozen=True)
class Averages:
    """The values are those of `predict`. Their errors are those of the fit's `estimates`, widened by the gap."""

    fit: Reduction
    custom: Features | None
    seed: int

    def measure(self, case: Case, sample: Sample, rows: Ints) -> Estimates:
        """Over the `rows` of the sample that were fitted."""
        x, weights, found = case.x[rows], case.weights[rows], []
        shares, clusters = weights / weights.sum(), None if sample.clusters is None else sample.clusters[rows]
        for change in case.changes:
            ends = [
                (end, self.fit.centred_terms(end.moved(x), self.custom))
                for end in ends_of(change, x, rows, self.fit.basis.scale)
            ]
            effects, variances, df = (self._in_logs if case.logarithm else self._in_levels)(change, ends, shares)
            own = shares[:, None] * (effects - (estimate := shares @ effects))
            own = own if clusters is None else sum_by(clusters, own)
            found.append((estimate, variances + np.einsum("ij,ij->j", own, own), df))
        estimate, variance, df = (np.transpose(part).ravel() for part in zip(*found, strict=True))
        names = tuple(change.name for change in case.changes) * self.fit.n_responses
        return Estimates(names, estimate, np.sqrt(np.where((df > 0) & (variance > 0), variance, np.nan)), df + 1)

    def mean_margins(self, x: Floats, level: float) -> Floats:
        """The half-widths (m, r) of the intervals for the mean at rows x."""
        variances, df = self._variances(np.nan_to_num(self.fit.centred_terms(x, self.custom)), self._responses)
        return student_quantile(level, np.where(df > 0, df, np.nan)) * np.sqrt(variances + self._of_the_mean)

    def _in_levels(self, change: Change, ends: list[tuple[End, Floats]], shares: Floats) -> tuple[Floats, ...]:
        fit, terms = self.fit, np.sum([end.factor[:, None] * terms for end, terms in ends], axis=0)
        variances, df = self._variances((shares @ terms)[None], self._responses)
        if change.columns:
            return terms @ fit.coefficients, variances[0], df[0]
        return fit.response_mean + terms @ fit.coefficients, variances[0] + self._of_the_mean, df[0]

    def _in_logs(self, _: Change, ends: list[tuple[End, Floats]], shares: Floats) -> tuple[Floats, ...]:
        fit = self.fit
        effects, gradients = np.zeros((len(shares), fit.n_responses)), np.zeros(fit.coefficients.T.shape)
        by_mean = np.zeros(fit.n_responses)
        for end, terms in ends:
            means = fit.response_mean + terms @ fit.coefficients
            effects += end.factor[:, None] * logarithm_of(means)
            rates = (shares * end.factor)[:, None] / means
            gradients, by_mean = gradients + rates.T @ terms, by_mean + rates.sum(axis=0)
        each = [self._variances(gradient[None], self._responses[[j]]) for j, gradient in enumerate(gradients)]
        variances, df = np.reshape(each, (-1, 2)).T
        return effects, variances + by_mean**2 * self._of_the_mean, df

    def _variances(self, terms: Floats, responses: sparse.csr_array) -> tuple[Floats, Floats]:
        # A row of zeros, as for the overall mean, involves no coefficient and so no noisy standard error.
        used = terms.any(axis=1)
        variances = np.zeros((len(terms), responses.shape[0]))
        df = np.full_like(variances, np.inf)
        if used.any():
            errors, df[used] = contrast_errors(self.fit, terms[used], responses, self.seed)
            variances[used] = errors**2 + (terms[used] @ self._gaps @ responses.T) ** 2
        return variances, df

    @cached_property
    def _gaps(self) -> Floats:
        return self.fit.coefficients - self.fit.estimates

    @cached_property
    def _responses(self) -> sparse.csr_array:
        return sparse.csr_array(sparse.identity(self.fit.n_responses))

    @cached_property
    def _of_the_mean(self) -> Floats:
        """The variance (r,) of each response's fitted mean at the centre of the terms."""
        fit = self.fit
        spare = np.maximum(fit.shares_seen * fit.size - 1 - len(fit.term_mean), 1)
        return fit.design_effect * np.maximum(fit.variances(fit.least_squares.residual), 0) / spare
