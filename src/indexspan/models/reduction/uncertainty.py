"""Standard errors, prediction intervals and likelihoods of a fitted reduction, from its record alone."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy import sparse, special

from indexspan.errors import require_number
from indexspan.inference.estimates import HypothesisTest
from indexspan.models.reduction.candidates import CandidateModels
from indexspan.models.reduction.charts import Charts, information, posterior_tilts
from indexspan.models.reduction.envelope import envelope_path
from indexspan.models.reduction.fit import estimate_span, model_covariance
from indexspan.models.reduction.information import error_df, sandwich
from indexspan.models.reduction.regression import Regression
from indexspan.models.reduction.result import Reduction
from indexspan.models.reduction.sampling import classical_variances, slope_df
from indexspan.numerics.arrays import Floats
from indexspan.numerics.subspaces import orthonormal, quadratic_forms

_SIMULATIONS = 300
_FLAT = 1e-12


@dataclass(frozen=True)
class _Grid:
    """Combinations of coefficients: each row of `loads` (a, q), on the whitened terms, with each row of `responses`
    (c, k), in the frame. Without `responses`, they are the frame's own."""

    loads: Floats
    responses: Floats | None

    def across(self, columns: Floats) -> Floats:
        return columns if self.responses is None else self.responses @ columns

    def classical(self, whole: Regression, n_terms: int | None = None) -> Floats:
        """Least squares' variances (a, c) times the residual degrees of freedom, or the first terms' part of them."""
        errors = np.diag(whole.residual) if self.responses is None else quadratic_forms(self.responses, whole.residual)
        return np.outer((self.loads[:, :n_terms] ** 2).sum(axis=1), np.maximum(errors, 0))


def slope_errors(fit: Reduction, seed: int) -> Floats:
    """The standard errors (2, q, r) of the fit's `estimates`, and of least squares'."""
    sampling = fit.sampling
    plain = classical_variances(fit) * (1 if sampling.inflation is None else sampling.inflation)
    own = plain * _gain(fit, _Grid(fit.least_squares.whitener.T, fit.frame), seed)
    return np.sqrt(np.maximum([own, plain], 0)) * (1 if sampling.widening is None else sampling.widening)


def contrast_errors(fit: Reduction, terms: Floats, responses: sparse.csr_array, seed: int) -> tuple[Floats, Floats]:
    """The standard errors and degrees of freedom (a, c) of `terms` (a, q) @ `estimates` @ `responses`.T (r, c)."""
    whole, sampling = fit.least_squares, fit.sampling
    within = responses.toarray() if fit.frame is None else responses @ fit.frame
    grid = _Grid(terms @ whole.whitener.T, within)
    # Rounding leaves specks on the terms that a contrast does not involve.
    sizes = np.abs(terms) * np.linalg.norm(whole.whitener, axis=0)
    involved = sizes > 1e-7 * sizes.max(axis=1, keepdims=True)

    def most(values: Floats | None) -> Floats:
        """The largest among the coefficients that each combination involves."""
        cells = np.broadcast_to(1.0 if values is None else values, fit.coefficients.shape)
        by_term = np.array([cells[used].max(axis=0, initial=-np.inf) for used in involved])
        return np.maximum.reduceat(by_term[:, responses.indices], responses.indptr[:-1], axis=1)

    if sampling.covariance is not None:
        blocks = (sandwich(sampling.covariance, row[None], np.eye(whole.n_responses)) for row in terms)
        variances = np.array([quadratic_forms(within, block) for block in blocks])
    else:
        clustered = np.where((np.diff(responses.indptr) > 1) | (sampling.df is None), fit.design_effect, 0)
        variances = grid.classical(whole) / whole.residual_df * np.maximum(most(sampling.inflation), clustered)
    errors = np.sqrt(np.maximum(variances * _gain(fit, grid, seed), 0)) * np.maximum(most(sampling.widening), 1)
    return errors, -most(-slope_df(fit))


def prediction_margins(fit: Reduction, x: Floats, terms: Floats, level: float) -> Floats:
    """The half-widths (m, r) of each response's prediction interval at rows x, whose centred `terms` are (m, q)."""
    require_number("level", level, 0, 1)
    whole, shares, spread = fit.least_squares, fit.shares_seen, fit.sampling.spread
    n_fitted = (
        whole.n_terms if fit.dimension or np.delete(fit.coefficients, fit.adjusted, 0).any() else len(fit.adjusted)
    )
    leverage = ((terms @ whole.whitener[:n_fitted].T) ** 2).sum(axis=1, keepdims=True) + 0 * terms[:, :1]
    df = np.maximum(shares * fit.size - 1 - n_fitted, 1)
    inflation = (fit.size * (1 if fit.imputed else shares) + fit.design_effect * (1 + leverage)) / df
    variances = inflation * np.maximum(fit.variances(fit.error_covariance), 0)
    quantiles = special.stdtrit(df if fit.n_seen is not None else df[0], (1 + level) / 2)
    return quantiles * (1.0 if spread is None else spread(fit.basis.standardise(x))) * np.sqrt(variances)


def log_likelihood(fit: Reduction) -> float:
    """The normal log-likelihood of the fitted mean at the best error covariance; NaN where that is singular."""
    if fit.singular or fit.n_seen is not None:
        return np.nan if fit.observed_log_likelihood is None else fit.observed_log_likelihood
    covariance = model_covariance(fit)
    return float(-fit.size / 2 * (np.linalg.slogdet(covariance)[1] + len(covariance) * (1 + np.log(2 * np.pi))))


def block_structure_test(fit: Reduction) -> HypothesisTest:
    """The likelihood ratio of the envelope to UPFRR at the fitted dimension, with Bartlett's correction."""
    null = "the errors within the span are uncorrelated with those across it"
    regression, d = fit.regression, fit.dimension
    r = regression.n_responses
    if d in (0, r) or d > regression.n_terms or fit.singular:
        cause = "the residual covariance is singular" if fit.singular else f"a dimension of {d} leaves nothing to test"
        return HypothesisTest(null, reason=cause)
    _, blocks = next(islice(envelope_path(regression), d - 1, None))
    free = np.log1p(-regression.canonical()[0][:d]).sum()
    size = (regression.residual_df - (r + 1) / 2) / float(
        fit.tests.inflation.min() if fit.n_seen is not None else fit.design_effect
    )
    return HypothesisTest.chi_squared(null, max(size * (blocks - free), 0), d * (r - d))


def _gain(fit: Reduction, grid: _Grid, seed: int) -> Floats | float:
    """The variances (a, c) under what the fit assumes, over least squares'."""
    whole, a = fit.least_squares, len(fit.adjusted)
    if fit.assumes == "nothing" or fit.dimension == whole.n_responses:
        return 1.0
    plain, reduced = grid.classical(whole), replace(grid, loads=grid.loads[:, a:])
    method, covariance, own = fit.settings.method, fit.sampling.covariance, grid.classical(whole, a)
    if fit.dimension == 0:
        return _ratio(own, plain)
    if fit.candidates is not None:
        mixture = fit.candidates if fit.frame is None else fit.candidates.mapped(fit.frame.T)
        own += _mixture_variances(fit, mixture, reduced)
        basis, scoring = mixture.bases[mixture.log_odds.argmax()], mixture.scorings[mixture.log_odds.argmax()]
    elif method == "upfrr" or (method == "envelope" and covariance is None):
        basis, scoring = fit.span.components.T, fit.span.weights.T
        own += _asymptotic_variances(fit.regression, reduced, basis, scoring, method == "envelope")
    else:
        own, drawn = _simulated_variances(fit, grid, seed)
        return _ratio(own, plain if covariance is None else drawn)
    if covariance is None:
        return _ratio(own, plain)
    covariance, k = sandwich(covariance, whole.unwhitener, np.eye(whole.n_responses)), whole.n_responses
    effects = [_design_effects(fit, grid, covariance, *span) for span in ((basis, scoring), (np.eye(k), np.eye(k)))]
    return _ratio(own * effects[0], plain * effects[1])


def _ratio(own: Floats, plain: Floats) -> Floats:
    return np.divide(own, plain, out=np.zeros_like(plain), where=plain > 0)


def _design_effects(fit: Reduction, grid: _Grid, covariance: Floats, basis: Floats, scoring: Floats) -> Floats:
    """A free span's variances (a, c) under this `covariance` of the effects, over those under the classical one.

    To first order, such a span keeps all the noise in the terms that move the scores, and only the scores' in the rest.
    """
    whole, k = fit.least_squares, len(basis)
    moving = orthonormal(fit.regression.effects @ scoring)
    rest = np.eye(len(moving)) - moving @ moving.T
    idle, responses = grid.loads @ np.pad(rest, (len(fit.adjusted), 0)), grid.across(np.eye(k))
    responses, effects = np.hstack([responses, responses @ basis @ scoring.T]), []
    for loads in np.stack([grid.loads - idle, idle], axis=1):
        matrices = sandwich(covariance, loads, np.eye(k)), np.kron(loads @ loads.T, whole.residual)
        effects.append(_ratio(*(quadratic_forms(responses, matrix) for matrix in matrices)))
    return np.array(effects)


def _asymptotic_variances(
    regression: Regression, grid: _Grid, basis: Floats, scoring: Floats, blocks: bool, optimism: float = 1.0
) -> Floats:
    """n times the variances (a, c): that of the scores' slopes, plus that from tilting the span."""
    effects, d = regression.effects @ scoring, basis.shape[1]
    missed = regression.effects - effects @ basis.T
    errors = regression.residual + missed.T @ missed
    charts = Charts.about(basis[None], errors)
    noise = basis.T @ errors @ basis
    tilts = information((effects.T @ effects)[None], charts.across, noise[None] if blocks else None)[0]
    # A prior on the tilts would shrink their variance, though not the coefficients'; this one only averts 1/0.
    tilts = posterior_tilts(tilts, _FLAT)
    axes = charts.axes[0, :, d:]
    # A tilt along the span changes the slopes that go with it, not the coefficients.
    axes = grid.across(axes - basis @ (scoring.T @ axes))
    slopes = grid.loads @ effects
    within = optimism * quadratic_forms(grid.across(basis), scoring.T @ errors @ scoring)
    across = np.einsum("ki,lij,kj->kl", slopes, tilts, slopes) @ (axes**2).T
    return np.outer((grid.loads**2).sum(axis=1), within) + across


def _mixture_variances(fit: Reduction, mixture: CandidateModels, grid: _Grid) -> Floats:
    """n times the variances within each candidate model and between them."""
    regression = fit.regression
    effects, total = regression.effects, np.zeros(1)
    centre = fit.span.reduce(effects) if fit.assumes == "model" else mixture.mean_effects(effects)
    for j in np.flatnonzero(mixture.probabilities > 1e-4):
        basis, scoring, blocks = mixture.bases[j], mixture.scorings[j], "blocks" in mixture.structures[j]
        between = fit.size * grid.across((grid.loads @ (effects @ scoring @ basis.T - centre)).T).T ** 2
        within = _asymptotic_variances(regression, grid, basis, scoring, blocks, mixture.optimism[j])
        total = total + mixture.probabilities[j] * (within + between)
    return total


def _simulated_variances(fit: Reduction, grid: _Grid, seed: int) -> Floats:
    """n times the variances (2, a, c) with the reduction and without, from refits to moments drawn at random."""
    a, draws = len(fit.adjusted), []
    for effects, regression in _draw_moments(fit, np.random.default_rng(seed)):
        reduced = estimate_span(regression, fit.settings, fit.dimension)[0].reduce(effects, a)
        draws.append(grid.loads @ np.stack([reduced, effects]))
    by_term = np.moveaxis(np.array(draws), 0, -1)
    return fit.size * np.array([[np.var(grid.across(term), axis=1, ddof=1) for term in side] for side in by_term])


def _draw_moments(fit: Reduction, random: np.random.Generator) -> Iterator[tuple[Floats, Regression]]:
    """The effects (q, k) of all the terms, and the partial regression, under a normal model."""
    whole, a, covariance = fit.least_squares, len(fit.adjusted), fit.sampling.covariance
    k, root, df = whole.n_responses, _root(whole.residual, np.diag(whole.total)) / np.sqrt(fit.size), whole.residual_df
    # Yoo–Cook's span is consistent whatever the errors, and the noise in the dropped dimensions would distract it.
    mean, errors_root = fit.span.reduce(whole.effects, a) if fit.settings.method == "yoo-cook" else whole.effects, root
    if covariance is not None:
        covariance = sandwich(covariance, whole.unwhitener, np.eye(k))
        root = _root(covariance, np.tile(np.diag(whole.total), whole.n_terms))
        df = max(error_df(fit.size, whole.n_terms, fit.shares_seen) / fit.design_effect, min(k + 2, df))
        errors_root = errors_root * np.sqrt(whole.residual_df / df)
    freedoms = df - np.arange(min(k, int(df)))
    for _ in range(_SIMULATIONS):
        # Bartlett's triangular factor of a Wishart matrix.
        noise = np.triu(random.standard_normal((len(freedoms), k)), 1)
        np.fill_diagonal(noise, np.sqrt(random.chisquare(freedoms)))
        shifts = random.standard_normal(mean.shape).reshape(-1, len(root)) @ root
        effects, errors = mean + shifts.reshape(mean.shape), noise @ errors_root
        total = effects[a:].T @ effects[a:] + errors.T @ errors
        yield effects, replace(fit.regression, effects=effects[a:], total=total)


def _root(covariance: Floats, sizes: Floats) -> Floats:
    """R with RᵀR the `covariance`, found in units whose squares are `sizes`."""
    scales = np.sqrt(sizes)
    values, vectors = np.linalg.eigh(covariance / np.outer(scales, scales))
    return (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T * scales
