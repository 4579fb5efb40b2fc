"""From whitened rows to a fitted mean: select the terms on a subsample, and finish on all the rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from indexspan.families import Gaussian
from indexspan.index.evidence import Candidate, choose_link
from indexspan.index.selection import fit_line
from indexspan.index.weighting import Weighting, reweigh, with_spread
from indexspan.inference.sandwich import sum_by
from indexspan.models.reduced_index.backfitting import (
    Precisions,
    Score,
    Terms,
    backfit,
    curved,
    indices_of,
    own_part,
    regressors_of,
    straight_terms,
)
from indexspan.models.reduced_index.data import Data, Metric
from indexspan.models.reduced_index.selection import TermSelector
from indexspan.numerics.arrays import Floats, Ints

# In standard errors.
_TOLERANCE = 0.2
# The share of the squared error that may be given up for a simpler model.
_MOST_AT_STAKE = 0.01


@dataclass(frozen=True)
class Mean:
    """The standardised responses' mean: `intercept` + the `regressors_of` the terms @ `slopes` + z @ `remainder`."""

    terms: Terms
    intercept: Floats
    slopes: Floats
    remainder: Floats

    @classmethod
    def of(cls, data: Data, terms: Terms, kept: float) -> "Mean":
        """By least squares, with the share `kept` of what a regression on z would add."""
        regressors = regressors_of(terms, data)
        slopes, remainder = data.slopes(regressors, data.y), np.zeros((data.z.shape[1], data.y.shape[1]))
        if kept:
            # The straight terms are part of z, so the fit that z would add is found without them.
            beside = np.r_[: len(curved(terms)), len(terms) : len(slopes)].astype(np.int64)
            added = kept * data.slopes(np.hstack([data.z, regressors[:, beside]]), data.y - regressors @ slopes)
            remainder = added[: len(remainder)]
            slopes[beside] += added[len(remainder) :]
        return cls(
            terms, data.mean(data.y) - data.mean(regressors) @ slopes - data.mean(data.z) @ remainder, slopes, remainder
        )

    def __call__(self, data: Data) -> Floats:
        return self.intercept + regressors_of(self.terms, data) @ self.slopes + data.z @ self.remainder


@dataclass(frozen=True)
class Fit:
    """A `mean` of the rows `data`, whose subsample at the positions `chosen` made the choices. It stays in memory.

    `count` is the number of terms, if that was given, and `kept` is the share in `Mean.of`.
    """

    data: Data
    chosen: Ints
    count: int | None
    metric: Metric
    precisions: Precisions
    kept: float
    mean: Mean
    converged: bool

    @property
    def terms(self) -> Terms:
        return self.mean.terms

    @cached_property
    def residuals(self) -> Floats:
        return self.data.y - self.mean(self.data)


def fit_mean(data: Data, chosen: Ints, count: int | None, random_state: int | None, n_jobs: int | None) -> Fit:
    """`chosen` are the positions of a shuffled subsample."""
    stage = TermSelector(data.take(chosen), count, random_state).select()
    terms, rows, growth = _canonical(stage.data, stage.terms), data.in_metric(stage.metric), len(data.w) / len(chosen)
    terms, precisions = _weighed(rows, chosen, terms, stage.data.units)
    if data.clustered:
        # More rows from the same clusters say little more about the links.
        terms = tuple(replace(term, penalty=term.penalty * growth) for term in terms)
    # The fit is much nearer to its end than its last sweep was long.
    terms, converged = backfit(rows, terms, _TOLERANCE * growth**0.5, precisions, n_jobs)
    kept = 0.0 if count else _kept_share(data, terms, stage.metric)
    return Fit(data, chosen, count, stage.metric, precisions, kept, Mean.of(data, terms, kept), converged)


def _canonical(data: Data, terms: Terms) -> Terms:
    """Any basis of the straight terms fits alike. This one is uncorrelated, and the most predictable comes first."""
    first = len(curved(terms))
    loadings = data.slopes(regressors_of(terms, data), data.y)[first : len(terms)]
    rotation = np.linalg.svd(loadings, full_matrices=False)[0]
    return terms[:first] + straight_terms(indices_of(terms[first:], np.eye(data.z.shape[1])).dot(rotation).T)


def _weighed(data: Data, chosen: Ints, terms: Terms, units: Ints | None) -> tuple[Terms, Precisions]:
    """Weigh each score's rows by its variance function wherever a single index would, and smooth its link anew."""
    tuning, smoothed = data.take(chosen), list(terms)
    regressors = regressors_of(terms, tuning)
    precisions: list[Floats | None] = [None] * len(terms)
    for k, term in enumerate(terms):
        score = Score.of_term(tuning, terms, k, regressors).alone(tuning)
        pilot = Candidate.fit(score.engine, score.start)
        plain = with_spread(Weighting(Gaussian(), 0.0, 0.0), pilot, units, insist=False)
        weighting, fit = reweigh(score.engine, plain, pilot, units, insist=False, may_clip=False)
        if not weighting.precision:
            continue
        precisions[k] = weighting(Score.of_term(data, terms, k, regressors_of(terms, data)).alone(data).rows).precision
        if not term.is_straight:
            engine = score.weighed(fit.block.rows.precision).engine
            link = choose_link(engine, fit_line(engine, term.direction), [fit.predictor], units).predictor
            smoothed[k] = term if link.is_straight else own_part(link)
    return tuple(smoothed), precisions


def _kept_share(data: Data, terms: Terms, metric: Metric) -> float:
    """The James–Stein factor for what a regression on z would add to the terms.

    A term that is too small to report can still help to predict. Where little is at stake, a gain within one and a
    half standard deviations of chance is dropped altogether.
    """
    (n, p), r, d = data.z.shape, data.y.shape[1], len(terms)
    rank = d - len(curved(terms))
    if rank == p or d == r:
        return 0.0
    regressors = regressors_of(terms, data)
    links = np.delete(regressors, np.s_[d - rank : d], axis=1)
    slopes, design = data.slopes(regressors, data.y), data.centred(np.hstack([data.z, links]))
    residuals = data.centred(data.y - regressors @ slopes)
    added = design @ data.slopes(design, residuals)
    if (gain := np.sum(data.w @ added**2)) < 1e-12 * n:
        return 0.0
    # The terms' own directions have already taken up the noise within the span of their loadings.
    loadings = slopes[:d] @ metric.matrix
    errors = (residuals - added) @ (np.eye(r) - metric.matrix @ np.linalg.pinv(loadings) @ slopes[:d])
    free = data.residuals(regressors, data.z)
    variances, axes = np.linalg.eigh(data.covariance(free))
    levers = free @ (axes[:, rank:] / np.sqrt(n * np.maximum(variances[rank:], 1e-6))) * data.w[:, None]
    spare = max(1 - (design.shape[1] + 1) / n, 0.05)
    noise = np.sum(levers**2, axis=1) @ np.sum(errors**2, axis=1) / spare
    if data.clustered:
        noise = max(noise, sum(np.sum(sum_by(data.group, errors * lever[:, None]) ** 2) for lever in levers.T) / spare)
    covariance = data.covariance(errors)
    freedom = (p - rank) * max(covariance.trace() ** 2 / (np.sum(covariance**2) + 1e-300), 1)
    least, most = noise * max(1 - 2 / freedom, 0), noise * (1 + 1.5 * np.sqrt(2 / freedom))
    return float(max(1 - min(least + _MOST_AT_STAKE * np.sum(data.w @ residuals**2), most) / gain, 0.0))
