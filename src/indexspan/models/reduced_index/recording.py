"""From rows in the user's units to a whitened fit, and from that back to its record."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from indexspan.errors import InputError
from indexspan.index.normalisation import orientation
from indexspan.index.preparation import Prepared, prepare
from indexspan.index.rows import Rows, in_blocks
from indexspan.models.reduced_index.backfitting import curved, indices_of, regressors_of
from indexspan.models.reduced_index.data import Data
from indexspan.models.reduced_index.estimation import Fit, Mean, fit_mean
from indexspan.models.reduced_index.result import Component, ReducedIndex, ResponseNoise
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.blocks import InMemory
from indexspan.numerics.error_spread import fit_error_spread
from indexspan.numerics.moments import moments_of
from indexspan.numerics.parallel import serial_blas
from indexspan.numerics.subspaces import independent_columns

_TAIL = 0.01


@dataclass(frozen=True)
class Presentation:
    """How a term is shown: its `position` among the terms, and the signs of its `loading` and its `index`."""

    position: int
    loading: float
    index: float


@dataclass(frozen=True)
class ReducedTraining:
    """A `fit` to the rows at the positions `near`, with the way back to the user's units. It stays in memory.

    `prepared` has lost its blocks of rows.
    """

    fit: Fit
    prepared: Prepared
    near: Ints
    y_mean: Floats
    y_scale: Floats
    bounds: Floats

    @cached_property
    def shown(self) -> tuple[Presentation, ...]:
        """The largest share comes first. The largest standardised loading is positive, and the index is signed as
        any other."""
        mean, tuning = self.fit.mean, self.fit.data.take(self.fit.chosen)
        shown, regressors = [], regressors_of(mean.terms, tuning)
        sizes = term_sizes(self.fit.data, mean, regressors_of(mean.terms, self.fit.data))
        for k in np.argsort(-sizes, kind="stable"):
            sign = float(np.sign(mean.slopes[k, np.argmax(np.abs(mean.slopes[k]))])) or 1.0
            heights = sign * regressors[:, k]
            way = orientation(mean.terms[k].direction, tuning.rows(heights), heights, self.prepared)
            shown.append(Presentation(int(k), sign, way))
        return tuple(shown)

    def components(self, data: Data, mean: Mean) -> tuple[Component, ...]:
        """Those of the fit, or of a refit that started from it."""
        components, tuning, regressors = [], self.fit.data.z[self.fit.chosen], regressors_of(mean.terms, data)
        levels, sizes = data.mean(regressors), term_sizes(data, mean, regressors)
        for shown in self.shown:
            term, loading = mean.terms[shown.position], mean.slopes[shown.position] * self.y_scale
            height = shown.loading * (float(np.linalg.norm(loading)) + 1e-300)
            link = term.link.rescaled(shown.index, height, -height * float(levels[shown.position]))
            direction, share = shown.index * term.direction, float(sizes[shown.position] / sizes.sum())
            # Rounded, so that they are no row's own values.
            low, high = np.quantile(tuning @ direction, [_TAIL, 1 - _TAIL]).round(3)
            coef = self.prepared.whitening.parts[0] @ direction + 0.0
            components.append(Component(coef, link, loading / height + 0.0, share, not term.is_straight, low, high))
        return tuple(components)

    def record(self) -> ReducedIndex:
        fit, whitening, y_scale = self.fit, self.prepared.whitening, self.y_scale
        data, mean, (to_index, to_adjusted) = fit.data, fit.mean, whitening.parts
        components = self.components(data, mean)
        loadings = np.array([it.loading for it in components]).reshape(-1, len(y_scale))
        to_metric = fit.metric.matrix / np.where(y_scale > 0, y_scale, np.inf)[:, None]
        variances = data.mean(fit.residuals**2)
        return ReducedIndex(
            centre=whitening.centre,
            scales=np.sqrt(self.prepared.covariance.diagonal()),
            y_mean=self.y_mean,
            y_scale=y_scale,
            bounds=self.bounds,
            components=components,
            linear=(to_index @ mean.remainder + to_adjusted @ mean.slopes[len(components) :]) * y_scale + 0.0,
            adjusted=whitening.linear_columns,
            omitted=whitening.omitted,
            weights=(to_metric @ np.linalg.pinv(loadings @ to_metric)).T,
            noise=self._noise(variances),
            explained=np.where(y_scale > 0, np.maximum(1 - variances, 0), 0),
            chosen=fit.count is None,
            converged=fit.converged,
            weighted=any(it is not None for it in fit.precisions),
            n_trimmed=self.prepared.n_far,
        )

    def _noise(self, variances: Floats) -> ResponseNoise:
        fit, whitening = self.fit, self.prepared.whitening
        data, tuning, links = fit.data, fit.data.take(fit.chosen), curved(fit.terms)
        z, n = np.hstack([tuning.z, tuning.adjusted]), len(data.w)
        directions = indices_of(links, np.eye(z.shape[1], data.z.shape[1])).T
        spread = fit_error_spread(z, fit.residuals[fit.chosen], directions, clusters=tuning.groups.labels)
        used = 1 + data.adjusted.shape[1] + data.z.shape[1] * max(len(fit.terms) / len(variances), fit.kept)
        scale = self.y_scale * np.sqrt(variances * n / max(n - used - len(fit.terms), 1))
        weights = np.bincount(data.group, data.w) if data.clustered else data.w
        return ResponseNoise(scale, whitening.matrix, spread, float(weights.sum() ** 2 / (weights @ weights)))


def term_sizes(data: Data, mean: Mean, regressors: Floats) -> Floats:
    """The variance of each term, summed over the standardised responses."""
    d = len(mean.terms)
    variances = data.mean(data.centred(regressors[:, :d]) ** 2)
    return variances * np.sum(mean.slopes[:d] ** 2, axis=1) + 1e-300


@serial_blas
def train(
    rows: Rows,
    clustered: bool,
    names: Sequence[str],
    adjusted: Sequence[int],
    count: int | None,
    random_state: int | None,
    n_jobs: int | None,
) -> ReducedTraining:
    """Fit to rows whose y is (n, r), with `count` components if that is given."""
    # The rows' numbers stand in for the response, so that the subsample says which rows it holds.
    prepared = prepare(in_blocks(rows.x, np.arange(float(len(rows.y))), rows.w, None, n_jobs), names, adjusted)
    near = np.flatnonzero(prepared.fences.enclose(rows.x)) if prepared.n_far else np.arange(len(rows.y))
    rows, whitening = rows.take(near) if prepared.n_far else rows, prepared.whitening
    prepared = replace(prepared, everything=InMemory([]), near=InMemory([]))
    responses = moments_of(rows.y, weights=rows.w)
    y_mean, y_scale = responses.mean, np.sqrt(responses.covariance.diagonal())
    is_positive = rows.y.min(axis=0) >= 0
    bounds = np.where([is_positive, is_positive & (rows.y.max(axis=0) <= 1)], [[0.0], [1.0]], [[-np.inf], [np.inf]])

    centred, (to_index, to_adjusted) = rows.x - whitening.centre, whitening.parts
    y = (rows.y - y_mean) / np.where(y_scale > 0, y_scale, 1)
    data = Data(centred @ to_index, centred @ to_adjusted, y, rows.w / rows.w.mean(), rows.group, clustered)
    chosen = np.searchsorted(near, prepared.raw_tuning.y.astype(np.int64))
    fit = fit_mean(data, chosen, count, random_state, n_jobs)
    if count and len(independent_columns(data.covariance(regressors_of(fit.terms, data)[:, :count]))) < count:
        raise InputError(f"these predictors cannot carry {count} separate components; choose fewer, or 'auto'")
    return ReducedTraining(fit, prepared, near, y_mean, y_scale, bounds)
