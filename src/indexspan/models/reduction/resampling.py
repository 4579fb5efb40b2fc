"""What needs all the rows again: the effect of clusters, cross-validation and the bootstrap."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from indexspan.errors import InputError
from indexspan.inference.bootstrap import draw_resamples
from indexspan.models.reduction.fit import BEYOND_THE_MEAN, estimate_span
from indexspan.models.reduction.missing import Patterns, fit_missing
from indexspan.models.reduction.regression import Regression
from indexspan.models.reduction.result import Reduction
from indexspan.models.reduction.rows import TrainingRows, completed
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.moments import moments_of
from indexspan.numerics.subspaces import align, eigen_descending, trace_correlation
from indexspan.present.progress import track

_FOLDS = 10
_LEAST_CLUSTERS = 5
# Below this many values, a resample is too quick for threads to pay.
_CELLS_FOR_THREADS = 200_000


@dataclass(frozen=True)
class Resamples:
    """For b resamples, flattened: the `estimates` (b, r q), the `components` (b, d r) turned towards the fit's, and
    their trace `correlations` (b,) with it."""

    estimates: Floats
    components: Floats
    correlations: Floats


def distinct_rows(values: Floats) -> tuple[Ints, Ints]:
    """One row for each distinct one, and each row's number among them, whatever the order and the units."""
    ranges = np.ptp(values, axis=0)
    mixture = np.sqrt(np.arange(2.0, values.shape[1] + 2) + np.pi) / np.where(ranges > 0, ranges, 1)
    _, first, numbers = np.unique((values * mixture).sum(axis=1), return_index=True, return_inverse=True)
    return first, numbers


def design_effect(fit: Reduction, rows: TrainingRows) -> float:
    """How far clustering inflates the variance of the slopes, for the worst terms and responses; at least 1."""
    assert rows.clusters is not None
    n_clusters, whole = rows.clusters.max() + 1, fit.least_squares
    if n_clusters < _LEAST_CLUSTERS:
        raise InputError(f"{n_clusters} clusters are too few; at least {_LEAST_CLUSTERS} are needed")
    terms = rows.terms @ whole.whitener[len(fit.adjusted) :].T
    errors = fit.into_frame(rows.errors(fit)) @ _error_whitener(whole)
    errors /= rows.weights.sum() * np.sqrt(np.average(errors**2, axis=0, weights=rows.weights).sum() + 1e-300)
    by_term = sum(score.T @ score for score in (rows.unit_sums(error) @ terms for error in errors.T))
    by_response = sum(score.T @ score for score in (rows.unit_sums(term) @ errors for term in terms.T))
    # A cluster's effect often lies in one combination of the responses. Chance spreads their eigenvalues this far too.
    chance = (1 + np.sqrt(errors.shape[1] / (n_clusters * terms.shape[1]))) ** 2
    worst = np.linalg.eigvalsh(by_response)[-1] * errors.shape[1] / (np.trace(by_response) + 1e-300)
    effect = np.linalg.eigvalsh(by_term)[-1] * max(worst - chance + 1, 1)
    return max(1.0, float(effect) * whole.size * n_clusters / (n_clusters - 1))


def cross_validate(fit: Reduction, rows: TrainingRows, seed: int) -> int:
    """The least dimension whose held-out error is within one standard error of the best.

    Errors are measured against the residual covariance, so that a noisy response does not decide alone.
    """
    units, whole, a = _units(rows), fit.least_squares, len(fit.adjusted)
    folds = (np.random.default_rng(seed).permutation(units.max() + 1) % _FOLDS)[units]
    most = whole.n_responses if fit.settings.method in BEYOND_THE_MEAN else min(fit.regression.effects.shape)
    trainings = [_regress(fit, rows, rows.weights * (folds != fold)) for fold in range(folds.max() + 1)]
    metric, losses = _error_whitener(whole), []
    for dimension in range(most + 1):
        loss = np.empty(len(folds))
        for fold, (training, term_mean, response_mean) in enumerate(trainings):
            span = estimate_span(training.partial(fit.adjusted), fit.settings, dimension)[0]
            slopes, held = training.whitener.T @ span.reduce(training.effects, a), folds == fold
            errors = rows.y[held] - fit.out_of_frame(response_mean + (rows.terms[held] - term_mean) @ slopes)
            loss[held] = ((fit.into_frame(completed(errors, fit, whole.residual)) @ metric) ** 2).sum(axis=1)
        losses.append(np.bincount(units, rows.weights * loss))
        if dimension >= np.argmin(np.sum(losses, axis=1)) + 3:
            break
    excess = np.array(losses) - losses[np.argmin(np.sum(losses, axis=1))]
    return int(np.argmax(excess.sum(axis=1) <= excess.std(axis=1) * np.sqrt(excess.shape[1])))


def bootstrap(fit: Reduction, rows: TrainingRows, n_resamples: int, seed: int, n_jobs: int | None) -> Resamples:
    """Refit under random exponential weights on the rows or clusters, keeping the terms and the dimension."""
    units, target, a = _units(rows), fit.components.T, len(fit.adjusted)
    counts = (np.bincount(units, rows.counts) if rows.clusters is None else np.ones(units.max() + 1))[units]
    # Imputed values stay as they are, and chosen terms stay in, so the draws would be too close together.
    widening = (1 if fit.sampling.widening is None else fit.sampling.widening) / fit.shares_seen**fit.imputed

    def refit(multipliers: Floats) -> Floats:
        # A unit that stands for several rows gets the mean of as many exponential weights, a gamma variable.
        repeated = counts > 1
        multipliers[repeated] = (
            special.gammainccinv(counts[repeated], np.exp(-multipliers[repeated])) / counts[repeated]
        )
        whole = replace(_regress(fit, rows, rows.weights * multipliers)[0], size=fit.size)
        span, candidates = estimate_span(whole.partial(fit.adjusted), fit.settings, fit.dimension, fit.frame)
        effects = fit.out_of_frame(whole.effects)
        if fit.assumes == "dimension" and candidates is not None:
            effects = np.vstack([effects[:a], candidates.free().mean_effects(effects[a:])])
        elif fit.assumes != "nothing":
            effects = span.reduce(effects, a)
        basis, estimates = span.components.T, fit.estimates + (whole.whitener.T @ effects - fit.estimates) * widening
        return np.hstack([estimates.T.ravel(), align(basis, target).T.ravel(), trace_correlation(basis, target)])

    threads = n_jobs if rows.terms.size + rows.y.size >= _CELLS_FOR_THREADS else 1
    draws, n_estimates = draw_resamples(refit, units, n_resamples, seed, threads, track), fit.estimates.size
    return Resamples(draws[:, :n_estimates], draws[:, n_estimates:-1], draws[:, -1])


def _units(rows: TrainingRows) -> Ints:
    """What is resampled, numbered in an order that does not depend on that of the rows."""
    return distinct_rows(np.hstack([rows.terms, np.nan_to_num(rows.y)]))[1] if rows.clusters is None else rows.clusters


def _regress(fit: Reduction, rows: TrainingRows, weights: Floats) -> tuple[Regression, Floats, Floats]:
    """The regression under other weights, and the means of its terms and of its responses, in the frame."""
    whole, q = fit.least_squares, len(fit.term_mean)
    size = fit.size * weights.sum() / rows.weights.sum()
    if fit.n_seen is None or fit.imputed:
        moments = moments_of(rows.terms, fit.into_frame(rows.y), weights=weights)
        covariance, response_mean = moments.covariance.copy(), moments.mean[q:]
    else:
        # A trace of every row keeps a rare response or dummy from vanishing.
        patterns = Patterns.of_rows(rows.terms, rows.y, (weights + 1e-6 * rows.weights) / rows.counts, rows.counts)
        mean, covariance = fit_missing(patterns, range(q), size).moments()
        for _ in range(2):
            covariance = np.hstack([covariance[:, :q], fit.into_frame(covariance[:, q:])]).T
        response_mean = fit.into_frame(mean)
    # A rare dummy can vanish from a fold; a trace of the full covariance gives it a slope of zero there.
    covariance[np.arange(q), np.arange(q)] += 1e-10 / (whole.whitener**2).sum(axis=0)
    regression = Regression.of_covariance(covariance, q, size, fit.design_effect, fit.adjusted)
    return replace(regression, unseen=whole.unseen), weights @ rows.terms / weights.sum(), response_mean


def _error_whitener(regression: Regression) -> Floats:
    """Combinations (k, j) of the residuals with unit variance; with few rows for k, standardised responses."""
    scales = np.sqrt(np.diag(regression.total))
    if 2 * regression.n_responses > regression.residual_df:
        return np.diag(1 / scales)
    values, vectors = eigen_descending(regression.residual / np.outer(scales, scales))
    return vectors / np.sqrt(np.maximum(values, 1e-10)) / scales[:, None]
