"""The span when the errors are unrelated to it: UPFRR with a regularised residual covariance, and its evidence."""

from dataclasses import replace

import numpy as np

from indexspan.models.reduction.candidates import CandidateModels, tempered
from indexspan.models.reduction.charts import positive
from indexspan.models.reduction.regression import LEAST_UNEXPLAINED, Regression
from indexspan.models.reduction.repeated_measures import pattern_evidence
from indexspan.models.reduction.spectrum import Spectrum, parameter_cost
from indexspan.numerics.arrays import Floats
from indexspan.numerics.subspaces import orthonormal, quadratic_forms

_TARGETS = ("spherical", "diagonal")
# Log prior odds: of a span shaped like the errors to a uniform one, and of patterned errors to arbitrary ones.
_SHAPED_ODDS = 2.0
_PATTERN_ODDS = 4.0
# A pattern has smooth eigenvectors, which a smooth span nearly shares, so it never rules out blocks altogether.
_MOST_PATTERN_GAIN = 8.0
_LEAST_SHARE_LEFT = 0.1


def free_candidates(regression: Regression, d: int) -> CandidateModels:
    """Two candidates, whose residual covariance is shrunk towards a sphere and towards its own diagonal.

    In the span of the rows there is no diagonal, and `standardised_candidate` stands in for the second.
    """
    n, r, effects, unseen = regression.total_df, regression.n_responses, regression.effects, regression.unseen
    scales = np.ones((1 if unseen else 2, r, 1))
    scales[1:, :, 0] = _error_scales(np.diag(regression.residual), np.diag(regression.total))
    values, vectors = _eigen(regression, regression.residual, scales)
    posterior = Spectrum.of_eigenvalues(values, regression.residual_df).values
    deviations, beyond = np.sqrt(posterior[:, None, unseen:]), posterior[:, :unseen]
    # restore @ restore.mT is the posterior error covariance, and whiten.mT is the inverse of restore.
    whiten, restore = vectors / deviations / scales, vectors * deviations * scales
    patterns, _, directions = np.linalg.svd(effects @ whiten, full_matrices=False)
    slopes = patterns[..., :d].mT @ effects
    bases, scorings = orthonormal(slopes.mT), whiten @ directions[:, :d].mT
    scorings = scorings @ np.linalg.pinv(bases.mT @ scorings, rtol=0)

    errors = regression.total - slopes.mT @ slopes
    spectrum = Spectrum.of_eigenvalues(_eigen(regression, errors, scales)[0], n)
    evidence = spectrum.evidence.copy()
    if not unseen:
        standardising = n * np.log(scales[1]).sum() + (r - 1) * parameter_cost(n)
        patterned = pattern_evidence(errors[0] / (scales[1] * scales[1].T), n) - standardising
        evidence += min(np.logaddexp(0, patterned - evidence[0] + _PATTERN_ODDS), _MOST_PATTERN_GAIN), -standardising
    variances, axes = np.linalg.eigh(restore @ restore.mT)
    noise = positive(np.linalg.svd(restore.mT @ scorings, compute_uv=False)[:, ::-1] ** 2)
    turned = np.pad(slopes @ axes, [(0, 0), (0, 0), (unseen, 0)])
    evidence += _span_evidence(turned, np.hstack([beyond, positive(variances)]) / n, noise / n)

    across = (((restore - bases @ (bases.mT @ restore)) ** 2).sum(axis=(1, 2)) + beyond.sum(axis=1))[:, None]
    risks = (across / (across + n * np.linalg.svd(slopes, compute_uv=False) ** 2)).sum(axis=1)
    # As in generalised cross-validation, from the directions in which the posterior follows the sample.
    adapted = np.sum(1 - posterior[:, :1] / posterior, axis=1)
    optimism = np.maximum(1 - adapted / regression.residual_df, _LEAST_SHARE_LEFT) ** -2
    structures = tuple(name if even else "unstructured" for name, even in zip(_TARGETS, spectrum.even, strict=False))
    return CandidateModels(structures, bases, scorings, tempered(evidence, regression, noise), risks, optimism)


def standardised_candidate(regression: Regression, d: int, frame: Floats) -> CandidateModels:
    """The free span of the standardised responses, in their own units, from a regression within `frame` (r, k)."""
    scales = _error_scales(quadratic_forms(frame, regression.residual), quadratic_forms(frame, regression.total))
    varies = scales > 0
    # With a geometric mean of 1, the scales leave the likelihood's units as they are.
    scales = np.where(varies, scales / np.exp(np.log(scales[varies]).mean()), 1)[:, None]
    axes, triangle = np.linalg.qr(frame / scales)
    found = free_candidates(regression.within(triangle.T), d).mapped(axes)
    bases, sizes = np.linalg.qr(found.bases * scales)
    cost = tempered((varies.sum() - 1) * parameter_cost(regression.total_df), regression, np.ones((1, d)))
    name = "diagonal" if found.structures == ("spherical",) else "unstructured"
    scorings = found.scorings / scales @ sizes.mT
    return replace(found, structures=(name,), bases=bases, scorings=scorings, log_odds=found.log_odds - cost)


def _error_scales(residual: Floats, total: Floats) -> Floats:
    return np.sqrt(np.maximum(residual, LEAST_UNEXPLAINED * total))


def _eigen(regression: Regression, covariance: Floats, scales: Floats) -> tuple[Floats, Floats]:
    """A residual `covariance` in each of the units `scales` (m, r, 1): its eigenvalues, after a zero for each unseen
    direction, and its eigenvectors."""
    values, vectors = np.linalg.eigh(covariance / (scales * scales.mT))
    rounding = LEAST_UNEXPLAINED * (np.diag(regression.total) / scales[..., 0] ** 2).min(axis=1, keepdims=True)
    return positive(np.maximum(np.pad(values, [(0, 0), (regression.unseen, 0)]), rounding)), vectors


def _span_evidence(slopes: Floats, variances: Floats, noise: Floats) -> Floats:
    """The log probability that a random span fits `slopes` (m, d, r), against a perfect fit.

    The slopes have independent errors with the `variances` (m, r), and `noise` (m, d) within the span. The span is
    uniform either as it stands or once the errors are whitened: an effect on a growth curve is as smooth as the curves
    are, and would otherwise pass for a block of their covariance.
    """
    whitened = slopes / np.sqrt(variances)[:, None, :]
    shaped = _uniform_evidence(whitened, np.ones_like(variances), np.ones_like(noise))
    return np.logaddexp(_uniform_evidence(slopes, variances, noise), shaped + _SHAPED_ODDS)


def _uniform_evidence(slopes: Floats, variances: Floats, noise: Floats) -> Floats:
    """A uniform direction of unknown length is nearly a spherical normal vector; MacKay's updates fit its variance."""
    variances, squares = variances[:, None, :], slopes**2
    least = 0.5 / (1 / variances).mean(axis=2, keepdims=True)
    prior = (squares / variances).mean(axis=2, keepdims=True) * 2 * least
    for _ in range(4):
        kept = prior / (prior + variances)
        prior = np.maximum((kept**2 * squares).sum(axis=2, keepdims=True) / kept.sum(axis=2, keepdims=True), least)
    everywhere = (np.log1p(prior / variances) + squares / (prior + variances)).sum(axis=(1, 2))
    # Each row's d coordinates within the span do not move it.
    within = (np.log1p(prior / noise[:, None, :]) + 1).sum(axis=(1, 2))
    return (within - everywhere) / 2
