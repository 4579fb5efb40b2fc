"""What needs the rows again: the effect of clusters, cross-validation and the bootstrap."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from indexspan.errors import InputError
from indexspan.models.reduction.fit import BEYOND_THE_MEAN, Reduction, estimate_span
from indexspan.models.reduction.regression import Regression
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.moments import moments_of
from indexspan.numerics.parallel import map_threads
from indexspan.numerics.subspaces import align, eigen_descending, trace_correlation

_FOLDS = 10
_LEAST_CLUSTERS = 5
# Below this many values, a resample is too quick for threads to pay.
_CELLS_FOR_THREADS = 200_000


@dataclass(frozen=True)
class Rows:
    """A fitted reduction's training rows: the centred `terms` (n, q) and responses `y` (n, k), within its frame."""

    terms: Floats
    y: Floats
    weights: Floats | None
    clusters: Ints | None

    @property
    def row_weights(self) -> Floats:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    def groups(self) -> Ints:
        """The units that are resampled, numbered in an order that does not depend on that of the rows."""
        return distinct_rows(np.hstack([self.terms, self.y]))[1] if self.clusters is None else self.clusters


@dataclass(frozen=True)
class Resamples:
    """For b resamples: `components` (b, d, r) turned towards the fit's, their trace `correlations` (b,) with it, and
    `slopes` (b, 2, q, r) of the reduced model and of least squares."""

    components: Floats
    correlations: Floats
    slopes: Floats


def distinct_rows(values: Floats) -> tuple[Ints, Ints]:
    """One row for each distinct one, and each row's number among them, whatever the order and the units."""
    ranges = np.ptp(values, axis=0)
    mixture = np.sqrt(np.arange(2.0, values.shape[1] + 2) + np.pi) / np.where(ranges > 0, ranges, 1)
    _, first, numbers = np.unique((values * mixture).sum(axis=1), return_index=True, return_inverse=True)
    return first, numbers


def design_effect(fit: Reduction, rows: Rows, clusters: Ints) -> float:
    """How far clustering inflates the variance of the slopes, for the worst combination of terms; at least 1."""
    n_clusters, regression = clusters.max() + 1, fit.regression
    if n_clusters < _LEAST_CLUSTERS:
        raise InputError(f"{n_clusters} clusters are too few; at least {_LEAST_CLUSTERS} are needed")
    terms = rows.terms @ regression.whitener.T
    errors = (rows.y - terms @ regression.effects) @ _error_whitener(regression)
    shares = rows.row_weights / rows.row_weights.sum()
    total = sparse.csr_array((shares, (clusters, np.arange(len(clusters)))))
    scores = (total @ (terms * error[:, None]) for error in errors.T)
    spread = sum(score.T @ score for score in scores) / np.average(errors**2, axis=0, weights=shares).sum()
    return max(1.0, float(np.linalg.eigvalsh(spread)[-1]) * regression.size * n_clusters / (n_clusters - 1))


def cross_validate(fit: Reduction, rows: Rows, seed: int) -> int:
    """The least dimension whose held-out error is within one standard error of the best.

    Errors are measured against the residual covariance, so that a noisy response does not decide alone.
    """
    groups, regression = rows.groups(), fit.regression
    folds = (np.random.default_rng(seed).permutation(groups.max() + 1) % _FOLDS)[groups]
    most = (
        regression.n_responses
        if fit.settings.method in BEYOND_THE_MEAN
        else min(regression.n_responses, regression.n_terms)
    )
    trainings = [_regress(fit, rows, rows.row_weights * (folds != fold)) for fold in range(folds.max() + 1)]
    metric, losses = _error_whitener(regression), []
    for dimension in range(most + 1):
        loss = np.empty(len(folds))
        for fold, (training, mean) in enumerate(trainings):
            slopes = training.whitener.T @ estimate_span(training, fit.settings, dimension)[0].reduce(training.effects)
            held = folds == fold
            errors = rows.y[held] - mean[len(slopes) :] - (rows.terms[held] - mean[: len(slopes)]) @ slopes
            loss[held] = ((errors @ metric) ** 2).sum(axis=1)
        losses.append(np.bincount(groups, rows.row_weights * loss))
        if dimension >= np.argmin(np.sum(losses, axis=1)) + 3:
            break
    excess = np.array(losses) - losses[np.argmin(np.sum(losses, axis=1))]
    return int(np.argmax(excess.sum(axis=1) <= excess.std(axis=1) * np.sqrt(excess.shape[1])))


def bootstrap(fit: Reduction, rows: Rows, n_resamples: int, seed: int, n_jobs: int | None) -> Resamples:
    """Refit under random exponential weights on the rows or clusters, keeping the terms and the dimension."""
    groups, target = rows.groups(), fit.components.T
    # Without clusters, a unit stands for as many rows as it repeats, and their weights add up to a gamma variable.
    repeated = rows.clusters is None
    counted = rows.row_weights if np.all(rows.row_weights == np.rint(rows.row_weights)) else None
    counts = np.bincount(groups, counted) if repeated else np.ones(groups.max() + 1)

    def refit(stream: np.random.SeedSequence) -> tuple[Floats, float, Floats]:
        factors = np.random.default_rng(stream).gamma(counts) / counts
        regression = replace(_regress(fit, rows, rows.row_weights * factors[groups])[0], size=fit.regression.size)
        span = estimate_span(regression, fit.settings, fit.span.dimension)[0]
        basis = fit.frame @ span.components.T
        slopes = regression.whitener.T @ np.stack([span.reduce(regression.effects), regression.effects]) @ fit.frame.T
        return align(basis, target).T, trace_correlation(basis, target), slopes

    threads = n_jobs if rows.terms.size + rows.y.size >= _CELLS_FOR_THREADS else 1
    outcomes = map_threads(refit, np.random.SeedSequence(seed).spawn(n_resamples), threads)
    return Resamples(*(np.array(part) for part in zip(*outcomes, strict=True)))


def _regress(fit: Reduction, rows: Rows, weights: Floats) -> tuple[Regression, Floats]:
    """The regression under other weights, and the means of its columns."""
    moments, whole = moments_of(rows.terms, rows.y, weights=weights), fit.regression
    size = whole.size * moments.weight / rows.row_weights.sum()
    # A rare dummy can vanish from a fold; a trace of the full covariance gives it a slope of zero there.
    covariance = moments.covariance.copy()
    terms = np.arange(whole.n_terms)
    covariance[terms, terms] += 1e-10 / np.diag(whole.whitener) ** 2
    return Regression.of_covariance(covariance, whole.n_terms, size, whole.design_effect), moments.mean


def _error_whitener(regression: Regression) -> Floats:
    """Combinations (k, j) of the residuals with unit variance; with few rows for k, standardised responses."""
    scales = np.sqrt(np.diag(regression.total))
    if 2 * regression.n_responses > regression.residual_df:
        return np.diag(1 / scales)
    values, vectors = eigen_descending(regression.residual / np.outer(scales, scales))
    return vectors / np.sqrt(np.maximum(values, 1e-10)) / scales[:, None]
