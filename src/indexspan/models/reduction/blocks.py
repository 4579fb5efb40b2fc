"""The span when it splits the errors into two uncorrelated blocks: regularised envelopes, and their evidence."""

import math
from dataclasses import dataclass

import numpy as np

from indexspan.models.reduction.candidates import CandidateModels, tempered
from indexspan.models.reduction.charts import Charts, information, positive, posterior_tilts
from indexspan.models.reduction.envelope import related_eigenvectors
from indexspan.models.reduction.regression import LEAST_UNEXPLAINED, Regression
from indexspan.models.reduction.spectrum import Spectrum
from indexspan.numerics.arrays import Floats

# The log prior odds of spherical blocks, set by simulation. Any covariance has some blocks, its eigenvectors, and a
# weak signal may lie near them by chance, so the odds fall as either block departs from a sphere.
_SPHERICAL_ODDS = 5.0
_ASPHERICAL_WITHIN = 3.0
_ASPHERICAL_ACROSS = 2.0
_STEPS = 30


@dataclass(frozen=True)
class _Likelihood:
    """The likelihood about m spans: the error variances `within` (m, d) each and `across` it, and the `tilts`
    (m, r − d, d, d), which are n times the posterior covariances of its coordinates.

    The `charts` leave out the regression's `unseen` directions, since no span tilts that way.
    """

    charts: Charts
    within: Floats
    across: Spectrum
    tilts: Floats

    @classmethod
    def about(cls, regression: Regression, bases: Floats) -> "_Likelihood":
        n, d, unseen = regression.total_df, bases.shape[2], regression.unseen
        charts = Charts.about(bases, regression.total)
        spans, across = charts.spans, Spectrum.of_eigenvalues(positive(np.pad(charts.across, [(0, 0), (unseen, 0)])), n)
        effects = regression.effects @ spans
        signal, total = effects.mT @ effects, spans.mT @ regression.total @ spans
        noise = total - signal + LEAST_UNEXPLAINED * np.trace(total, axis1=1, axis2=2)[:, None, None] * np.eye(d)
        tilts = posterior_tilts(information(signal, across.values, noise), _prior_information(regression))
        return cls(charts, positive(np.linalg.eigvalsh(noise)), across, tilts)

    def maxima(self, regression: Regression) -> Floats:
        """Climb from each span, with ridges that stop the search from fitting the noise in either block."""
        r, factor = regression.n_responses, self.across.factor
        # Tilting the span uses up about r of the n degrees of freedom within it; the ridge puts them back.
        used, identity = (r + regression.unseen) / regression.total_df, np.eye(r)
        inverse = np.linalg.inv(regression.total + self.across.ridge[:, None, None] * identity)
        residual = regression.residual + used * self.within[:, :1, None] * identity
        tilts = self.tilts[:, regression.unseen :] * factor[:, None, None, None]
        return self.charts.descend(np.stack([inverse, residual], axis=1), tilts, (1 + used) * factor, _STEPS)


def block_candidates(regression: Regression, start: Floats) -> CandidateModels:
    """The likelihood's local maxima that are reached from `start` (r, d) and from sets of eigenvectors."""
    n, d = regression.total_df, start.shape[1]
    starts = _Likelihood.about(regression, _starts(regression, start))
    peaks = _Likelihood.about(regression, starts.maxima(regression))
    bases, within, across = peaks.charts.spans, Spectrum.of_eigenvalues(peaks.within, n), peaks.across
    volumes = np.linalg.slogdet(peaks.tilts * _prior_information(regression))[1].sum(axis=1) / 2
    log_odds = tempered(across.evidence + within.evidence + volumes, regression, within.values)
    log_odds += _SPHERICAL_ODDS - _ASPHERICAL_WITHIN * np.minimum(within.log_range, 1)
    log_odds -= _ASPHERICAL_ACROSS * np.minimum(across.log_range, 1)
    risks = np.abs(np.einsum("mlii->m", peaks.tilts)) / n
    # Starts that reach the same maximum share its evidence.
    distances = np.abs(d - ((bases.mT[:, None] @ bases) ** 2).sum(axis=(2, 3)))
    log_odds -= np.log(np.exp(-distances / (risks[:, None] + 1e-12)).sum(axis=1))
    structures = tuple("spherical blocks" if even else "general blocks" for even in across.even)
    return CandidateModels(structures, bases, bases, log_odds, risks, np.ones(len(risks)))


def _prior_information(regression: Regression) -> float:
    """Per row, the precision of a normal prior on the tilts that has about the volume of the set of all spans."""
    return (regression.n_responses + regression.unseen) / (math.e * regression.total_df)


def _starts(regression: Regression, start: Floats) -> Floats:
    d = start.shape[1]
    principal = np.linalg.eigh(regression.total)[1][:, ::-1]
    if 2 * regression.n_responses > regression.residual_df:
        # With so few rows, the directions of least variance are artefacts that the terms seem to explain.
        related = related_eigenvectors(regression, principal[:, : max(d + 1, int(regression.residual_df) // 2)])
        return np.array([start, principal[:, :d], related[:, :d]])
    related = related_eigenvectors(regression, principal)
    quiet = related_eigenvectors(regression, np.linalg.eigh(regression.residual)[1])
    return np.array([start, principal[:, :d], related[:, :d], related[:, [*range(d - 1), d]], quiet[:, :d]])
