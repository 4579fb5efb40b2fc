"""Standard errors, prediction intervals and likelihoods of a fitted reduction, from its moments alone."""

from dataclasses import replace
from itertools import islice

import numpy as np
from scipy import special

from indexspan.errors import require_number
from indexspan.inference.estimates import HypothesisTest
from indexspan.models.reduction.charts import Charts, information, posterior_tilts
from indexspan.models.reduction.envelope import envelope_path
from indexspan.models.reduction.fit import Reduction, estimate_span
from indexspan.numerics.arrays import Floats

_SIMULATIONS = 300
_FLAT = 1e-12


def slope_errors(fit: Reduction, seed: int) -> Floats:
    """The standard errors (2, q, r) of the reduced model's coefficients and of least squares'."""
    regression, span = fit.regression, fit.span
    plain = np.outer((regression.whitener**2).sum(axis=0), fit.variances(regression.residual))
    if span.dimension in (0, regression.n_responses):
        reduced = plain * (span.dimension > 0)
    elif fit.hypotheses is not None:
        reduced = _mixture_variances(fit)
    elif fit.settings.method in ("envelope", "upfrr"):
        reduced = _asymptotic_variances(fit, span.components.T, span.weights.T, fit.settings.method == "envelope")
    else:
        reduced = _simulated_variances(fit, seed)
    inflation = 1.0 if fit.spreads is None else fit.spreads.inflation
    return np.sqrt(np.maximum([reduced, plain], 0) * inflation / regression.residual_df)


def prediction_margins(fit: Reduction, x: Floats, terms: Floats, level: float) -> Floats:
    """The half-widths (m, r) of each response's prediction interval at rows x, whose centred `terms` are (m, q)."""
    require_number("level", level, 0, 1)
    regression = fit.regression
    has_slopes = fit.span.dimension > 0
    leverage = ((terms @ regression.whitener.T) ** 2).sum(axis=1) * has_slopes
    df = regression.residual_df if has_slopes else regression.size - 1
    inflation = (regression.size + regression.design_effect * (1 + leverage)) / df
    quantile = special.stdtrit(df, (1 + level) / 2)
    spread = 1.0 if fit.spreads is None else fit.spreads.spread(fit.basis.standardise(x))
    return quantile * spread * np.sqrt(np.outer(inflation, np.maximum(fit.variances(fit.error_covariance), 0)))


def log_likelihood(fit: Reduction) -> float:
    """The normal log-likelihood of the fitted mean at the best error covariance; NaN where that is singular."""
    if fit.singular:
        return np.nan
    regression, covariance = fit.regression, fit.error_covariance
    if np.array_equal(fit.span.components, fit.span.weights):
        # These methods also set the covariance between the span and its complement to zero.
        within = fit.span.components.T @ fit.span.components
        across = np.eye(len(within)) - within
        covariance = within @ covariance @ within + across @ covariance @ across
    log_det = np.linalg.slogdet(covariance)[1]
    return float(-regression.size / 2 * (log_det + regression.n_responses * (1 + np.log(2 * np.pi))))


def block_structure_test(fit: Reduction) -> HypothesisTest:
    """The likelihood ratio of the envelope to UPFRR at the fitted dimension, with Bartlett's correction."""
    null = "the errors within the span are uncorrelated with those across it"
    regression, d = fit.regression, fit.span.dimension
    r = regression.n_responses
    if d in (0, r) or d > regression.n_terms or fit.singular:
        cause = "the residual covariance is singular" if fit.singular else f"a dimension of {d} leaves nothing to test"
        return HypothesisTest(null, reason=cause)
    _, blocks = next(islice(envelope_path(regression), d - 1, None))
    free = np.log1p(-regression.canonical()[0][:d]).sum()
    size = (regression.residual_df - (r + 1) / 2) / regression.design_effect
    return HypothesisTest.chi_squared(null, max(size * (blocks - free), 0), d * (r - d))


def _variances(loadings: Floats, covariance: Floats) -> Floats:
    return np.einsum("ij,ij->i", loadings @ covariance, loadings)


def _asymptotic_variances(
    fit: Reduction, basis: Floats, scoring: Floats, blocks: bool, optimism: float = 1.0
) -> Floats:
    """n times the coefficients' variances (q, r): that of the scores' slopes, plus that from tilting the span."""
    regression, d = fit.regression, basis.shape[1]
    effects = regression.effects @ scoring
    missed = regression.effects - effects @ basis.T
    errors = regression.residual + missed.T @ missed
    charts = Charts.about(basis[None], errors)
    noise = basis.T @ errors @ basis
    tilts = information((effects.T @ effects)[None], charts.across, noise[None] if blocks else None)[0]
    # A prior on the tilts would shrink their variance, though not the coefficients'; this one only averts 1/0.
    tilts = posterior_tilts(tilts, _FLAT)
    axes = charts.axes[0, :, d:]
    # A tilt along the span changes the slopes that go with it, not the coefficients.
    axes = fit.frame @ (axes - basis @ (scoring.T @ axes))
    slopes = regression.whitener.T @ effects
    within = optimism * _variances(fit.frame @ basis, scoring.T @ errors @ scoring)
    across = np.einsum("ki,lij,kj->kl", slopes, tilts, slopes) @ (axes**2).T
    return np.outer((regression.whitener**2).sum(axis=0), within) + across


def _mixture_variances(fit: Reduction) -> Floats:
    """The variances within each hypothesis and between them."""
    mixture, regression = fit.hypotheses, fit.regression
    assert mixture is not None
    plain, slopes = regression.whitener.T @ regression.effects, fit.slopes
    total = np.zeros_like(slopes)
    for j in np.flatnonzero(mixture.probabilities > 1e-4):
        basis, scoring = mixture.bases[j], mixture.scorings[j]
        between = regression.size * (plain @ scoring @ basis.T @ fit.frame.T - slopes) ** 2
        total += mixture.probabilities[j] * (
            _asymptotic_variances(fit, basis, scoring, "blocks" in mixture.structures[j], mixture.optimism[j]) + between
        )
    return total


def _simulated_variances(fit: Reduction, seed: int) -> Floats:
    """For methods that maximise no likelihood: refit moments drawn from a normal model."""
    regression, random = fit.regression, np.random.default_rng(seed)
    scales = np.sqrt(np.diag(regression.total))
    values, vectors = np.linalg.eigh(regression.residual / np.outer(scales, scales))
    root = (vectors * np.sqrt(np.maximum(values, 0) / regression.size)) @ vectors.T * scales
    # Yoo–Cook's span is consistent whatever the errors, and the noise in the dropped dimensions would distract it.
    mean = fit.span.reduce(regression.effects) if fit.settings.method == "yoo-cook" else regression.effects
    k = regression.n_responses
    freedoms = regression.residual_df - np.arange(min(k, int(regression.residual_df)))
    draws = []
    for _ in range(_SIMULATIONS):
        # Bartlett's triangular factor of a Wishart matrix.
        noise = np.triu(random.standard_normal((len(freedoms), k)), 1)
        np.fill_diagonal(noise, np.sqrt(random.chisquare(freedoms)))
        effects, errors = mean + random.standard_normal(mean.shape) @ root, noise @ root
        drawn = replace(regression, effects=effects, total=effects.T @ effects + errors.T @ errors)
        span = estimate_span(drawn, fit.settings, fit.span.dimension)[0]
        draws.append(regression.whitener.T @ span.reduce(effects) @ fit.frame.T)
    return regression.size * np.var(draws, axis=0, ddof=1)
