"""From rows to a fitted model: select the terms on a subsample, finish on all the rows, and fix signs and scales."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from indexspan.errors import InputError
from indexspan.index.normalisation import orientation
from indexspan.index.preparation import Prepared, prepare, require_full_rank
from indexspan.index.rows import Rows, in_blocks
from indexspan.models.reduced_index.alternation import Ridge, Terms, alternate, rechoose_bandwidths
from indexspan.models.reduced_index.data import Data
from indexspan.models.reduced_index.result import Component, ReducedIndex
from indexspan.models.reduced_index.selection import Selector
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.curve import Curve
from indexspan.numerics.moments import moments_of
from indexspan.numerics.parallel import serial_blas
from indexspan.numerics.subspaces import align, independent_columns

_TOLERANCE = 0.05
_TAIL = 0.01
_MOST_WIDENING = 3.0
# A straight link is a curve that does not level off within any distance that data reach.
_ENDLESS = 1e15


@serial_blas
def fit_reduced_index(
    rows: Rows,
    clustered: bool,
    names: Sequence[str],
    count: int | None,
    reduce: Callable[[Ints], Floats],
    random_state: int | None,
) -> ReducedIndex:
    """Fit to rows whose y is (n, r). `reduce` gives a basis (m, r) of the mean's span from some of the rows."""
    # The rows' numbers stand in for the response, so that the subsample says which rows it holds.
    prepared = prepare(in_blocks(rows.x, np.arange(float(len(rows.y))), rows.w, None, 1), names)
    require_full_rank(prepared, names)
    whitening, near = prepared.whitening, np.flatnonzero(prepared.fences.enclose(rows.x))
    chosen = prepared.raw_tuning.y.astype(np.int64)
    responses = moments_of(rows.y[near] if prepared.n_far else rows.y, weights=rows.w[near])
    y_mean, y_scale = responses.mean, np.sqrt(np.diag(responses.covariance))
    span = reduce(chosen)

    def data_of(kept: Ints) -> Data:
        return Data.of(rows.take(kept), whitening.centre, whitening.matrix, y_mean, y_scale, clustered)

    tuning = data_of(chosen)
    selector = Selector(tuning, span / np.where(y_scale > 0, y_scale, 1), count, random_state)
    stage, spread = selector.reweigh(selector.select())
    terms = rechoose_bandwidths(stage.data, stage.terms) if stage.terms.curved else stage.terms
    # The usual rate for a local quadratic.
    narrowing = (len(chosen) / len(near)) ** (1 / 9)
    terms = replace(terms, curved=tuple(replace(it, bandwidth=it.bandwidth * narrowing) for it in terms.curved))
    data = tuning if len(chosen) == len(near) else data_of(near)
    terms = alternate(data.weighed(spread).in_metric(stage.metric), terms, _TOLERANCE)

    values = data.standardised(terms.values(data.z))
    if count and len(independent_columns(data.covariance(values))) < count:
        raise InputError(f"these predictors cannot carry {count} separate components; choose fewer, or 'auto'")
    components = components_of(data, _canonical(terms, data.slopes(values, data.y) @ stage.metric), y_scale)
    components = sorted((_signed(it, tuning, y_scale, prepared) for it in components), key=lambda it: -it.share)
    loadings = np.array([it.loading for it in components]).reshape(len(terms), len(y_scale))
    to_metric = stage.metric / np.where(y_scale > 0, y_scale, np.inf)[:, None]
    variances = data.w @ data.residuals(values, data.y) ** 2 / len(values)
    parameters = 1 + min(len(terms), 1) * len(names) + sum(it.freedom for it in terms.curved) / 2
    return ReducedIndex(
        centre=whitening.centre,
        matrix=whitening.matrix,
        fences=prepared.fences,
        y_mean=y_mean,
        y_scale=y_scale,
        components=tuple(components),
        weights=(to_metric @ np.linalg.pinv(loadings @ to_metric)).T,
        error_scale=y_scale * np.sqrt(variances * (len(values) + parameters) / max(len(values) - parameters, 1)),
        explained=np.where(y_scale > 0, np.maximum(1 - variances, 0), 0),
        chosen=count is None,
        converged=terms.converged,
        n_trimmed=prepared.n_far,
        row_spread=spread,
        spreads=tuning.spread_of(_residuals(tuning, terms), terms.curved_directions),
    )


def _canonical(terms: Terms, loadings: Floats) -> Terms:
    """Any basis of the straight terms fits alike. This one is uncorrelated, and the most predictable comes first."""
    rotation = np.linalg.svd(loadings[len(terms.curved) :], full_matrices=False)[0]
    return replace(terms, straight=rotation.T @ terms.straight)


def components_of(data: Data, terms: Terms, y_scale: Floats) -> list[Component]:
    """The terms, in their order, with loadings from the regression of the standardised responses on them."""
    values = terms.values(data.z)
    means, spreads = (
        np.average(values, axis=0, weights=data.w),
        np.sqrt(data.w @ data.centred(values) ** 2 / len(values)),
    )
    slopes = data.slopes((values - means) / (spreads + 1e-300), data.y)
    sizes = np.sum(slopes**2, axis=1) + 1e-300
    line = Curve(np.array([-2.0, 2.0]), np.array([[-2.0], [2.0]]), np.ones((2, 1)), _ENDLESS)
    shapes = [(it.direction, it.link, it.bandwidth) for it in terms.curved] + [
        (it, line, None) for it in terms.straight
    ]
    components = []
    for k, (direction, link, bandwidth) in enumerate(shapes):
        length = np.linalg.norm(slopes[k] * y_scale) + 1e-300
        link = _scaled(replace(link, values=link.values - means[k]), length / (spreads[k] + 1e-300))
        share = float(sizes[k] / sizes.sum())
        components.append(Component(direction, link, slopes[k] * y_scale / length, share, bandwidth, 0.0, 0.0))
    return components


def _scaled(link: Curve, factor: float) -> Curve:
    return replace(link, values=link.values * factor, slopes=link.slopes * factor)


def _signed(part: Component, tuning: Data, y_scale: Floats, prepared: Prepared) -> Component:
    """The largest standardised loading is positive, and then the index is signed like any other."""
    sign = np.sign(part.loading[np.argmax(np.abs(part.loading) / np.where(y_scale > 0, y_scale, 1))]) or 1.0
    direction, link = part.direction, _scaled(part.link, sign)
    heights = link(tuning.z @ direction)
    if orientation(direction, tuning.rows(heights), heights, prepared) < 0:
        direction, link = -direction, link.rescaled(-1.0)
    low, high = np.quantile(tuning.z @ direction, [_TAIL, 1 - _TAIL])
    return replace(part, direction=direction, link=link, loading=sign * part.loading + 0.0, low=low, high=high)


def _residuals(data: Data, terms: Terms) -> Floats:
    return data.residuals(data.standardised(terms.values(data.z)), data.y)


@dataclass(frozen=True)
class Refitter:
    """Refits reweighted rows from where `fit` ended, with its terms, bandwidths, metric and errors' spread.

    The rows are a random `share` of the training rows, so their weights are made to vary less, to match. `measure`
    takes the figures of interest from a refitted model and its rows' weights.
    """

    fit: ReducedIndex
    data: Data
    metric: Floats
    terms: Terms
    share: float
    measure: Callable[[ReducedIndex, Floats], Floats]

    @classmethod
    def of(
        cls, fit: ReducedIndex, data: Data, share: float, measure: Callable[[ReducedIndex, Floats], Floats]
    ) -> "Refitter":
        curved = tuple(Ridge(it.direction, it.link, it.bandwidth) for it in fit.components if it.bandwidth)
        straight = np.array([it.direction for it in fit.components if not it.bandwidth]).reshape(-1, len(fit.centre))
        terms, rows = Terms(curved, straight), data.weighed(fit.row_spread)
        metric = rows.error_metric(_residuals(rows, terms), 1 + len(terms))
        return cls(fit, data, metric, alternate(rows.in_metric(metric), terms, _TOLERANCE), share, measure)

    @property
    def widening(self) -> float:
        """Resamples vary too little, by the share of the errors that the terms and the metric have absorbed."""
        rows = self.data.weighed(self.fit.row_spread)
        left = np.mean(rows.w @ (_residuals(rows, self.terms) @ self.metric) ** 2) / len(rows.w)
        parameters = rows.z.shape[1] + sum(ridge.freedom for ridge in self.terms.curved) / max(len(self.terms), 1)
        absorbed = self.share * (1 - left * (1 - parameters / len(rows.w)))
        return float(1 / np.clip(1 - absorbed, 1 / _MOST_WIDENING, 1))

    def __call__(self, multipliers: Floats) -> Floats:
        weights = self.data.w * (1 + np.sqrt(self.share) * (multipliers - 1))
        data, before = replace(self.data, w=weights / weights.mean()), self.fit.components
        terms = alternate(
            data.weighed(self.fit.row_spread).in_metric(self.metric), self.terms, 0.4 * np.sqrt(self.share)
        )
        order = sorted(range(len(before)), key=lambda k: not before[k].bandwidth)
        reference = np.array([it.direction for it in before if not it.bandwidth]).reshape(terms.straight.shape)
        terms = replace(terms, straight=align(terms.straight.T, reference.T).T)
        found = dict(zip(order, components_of(data, terms, self.fit.y_scale), strict=True))
        after = tuple(replace(found[k], low=it.low, high=it.high) for k, it in enumerate(before))
        return self.measure(replace(self.fit, components=after), weights)
