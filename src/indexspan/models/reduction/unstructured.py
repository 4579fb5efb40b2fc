"""The span when the errors are unrelated to it: UPFRR with a regularised residual covariance, and its evidence."""

import numpy as np

from indexspan.models.reduction.charts import positive
from indexspan.models.reduction.hypotheses import Hypotheses, tempered
from indexspan.models.reduction.patterns import pattern_evidence
from indexspan.models.reduction.regression import LEAST_UNEXPLAINED, Regression
from indexspan.models.reduction.spread import Spread, parameter_cost
from indexspan.numerics.arrays import Floats
from indexspan.numerics.subspaces import orthonormal

_TARGETS = ("spherical", "diagonal")
# Log prior odds: of a span shaped like the errors to a uniform one, and of patterned errors to arbitrary ones.
_SHAPED_ODDS = 2.0
_PATTERN_ODDS = 4.0
# A pattern has smooth eigenvectors, which a smooth span nearly shares, so it never rules out blocks altogether.
_MOST_PATTERN_GAIN = 8.0
_LEAST_SHARE_LEFT = 0.1


def unstructured_hypotheses(regression: Regression, d: int) -> Hypotheses:
    """Two candidates, whose residual covariance is shrunk towards a sphere and towards its own diagonal."""
    n, r, effects, residual = regression.size - 1, regression.n_responses, regression.effects, regression.residual
    scales = np.ones((2, r, 1))
    scales[1, :, 0] = np.sqrt(np.maximum(np.diag(residual), LEAST_UNEXPLAINED * np.diag(regression.total)))
    whiten, restore, adapted = _shrunk_roots(regression, scales)
    patterns, _, directions = np.linalg.svd(effects @ whiten, full_matrices=False)
    slopes = patterns[..., :d].mT @ effects
    bases, scorings = orthonormal(slopes.mT), whiten @ directions[:, :d].mT
    scorings = scorings @ np.linalg.pinv(bases.mT @ scorings, rtol=0)

    errors = regression.total - slopes.mT @ slopes
    spread = Spread.of_eigenvalues(_spectrum(regression, errors, scales)[0], n)
    standardising = n * np.log(scales[1]).sum() + (r - 1) * parameter_cost(n)
    evidence = spread.evidence - [0, standardising]
    patterned = pattern_evidence(errors[0] / (scales[1] * scales[1].T), n) - standardising
    evidence[0] += min(np.logaddexp(0, patterned - evidence[0] + _PATTERN_ODDS), _MOST_PATTERN_GAIN)
    variances, axes = np.linalg.eigh(restore @ restore.mT)
    noise = positive(np.linalg.svd(restore.mT @ scorings, compute_uv=False)[:, ::-1] ** 2)
    evidence += _span_evidence(slopes @ axes, positive(variances) / n, noise / n)

    across = ((restore - bases @ (bases.mT @ restore)) ** 2).sum(axis=(1, 2))[:, None]
    risks = (across / (across + n * np.linalg.svd(slopes, compute_uv=False) ** 2)).sum(axis=1)
    # As in generalised cross-validation.
    optimism = np.maximum(1 - adapted / regression.residual_df, _LEAST_SHARE_LEFT) ** -2
    structures = tuple(name if even else "unstructured" for name, even in zip(_TARGETS, spread.even, strict=True))
    return Hypotheses(structures, bases, scorings, tempered(evidence, regression, noise), risks, optimism)


def _spectrum(regression: Regression, covariance: Floats, scales: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues and eigenvectors of a residual `covariance` in each of the units `scales` (m, r, 1)."""
    values, vectors = np.linalg.eigh(covariance / (scales * scales.mT))
    rounding = LEAST_UNEXPLAINED * (np.diag(regression.total) / scales[..., 0] ** 2).min(axis=1, keepdims=True)
    return positive(np.maximum(values, rounding)), vectors


def _shrunk_roots(regression: Regression, scales: Floats) -> tuple[Floats, Floats, Floats]:
    """For each target, W and B with BBᵀ the posterior error covariance and Wᵀ the inverse of B, and the number of
    directions in which that covariance follows the sample's."""
    values, vectors = _spectrum(regression, regression.residual, scales)
    posterior = Spread.of_eigenvalues(values, regression.residual_df).values
    deviations, adapted = np.sqrt(posterior)[:, None, :], np.sum(1 - posterior[:, :1] / posterior, axis=1)
    return vectors / deviations / scales, vectors * deviations * scales, adapted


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
