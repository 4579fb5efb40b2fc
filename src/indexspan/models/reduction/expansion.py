"""Bases that are fitted to the rows, and so cannot be streamed: exponentials, splines, k-means and transformers."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from indexspan.errors import InputError
from indexspan.inputs.sample import Sample
from indexspan.models.reduction.basis import (
    Features,
    TermBasis,
    TermMoments,
    column_range,
    pairs_for,
    polynomial_basis,
    summarise_rows,
)
from indexspan.models.reduction.missing import Mask
from indexspan.models.reduction.resampling import distinct_rows
from indexspan.numerics.arrays import Floats
from indexspan.numerics.moments import moments_of, row_weights

_KNOT_QUANTILES = (0.05, 0.275, 0.5, 0.725, 0.95)
_GROUPS = 5
_ROWS_FOR_GROUPS = 20_000
# The centre of a smaller group would give away its rows.
_LEAST_IN_A_GROUP = 5


def named_basis(sample: Sample, kinds: frozenset[str], plain: Mask, seed: int) -> TermBasis:
    basis = _polynomial_part(sample, kinds, plain)
    if not len(basis.smooth):
        return basis
    standard = basis.standardise(sample.x)[:, basis.smooth]
    weights = row_weights(sample.weights, sample.frequencies)
    basis = replace(basis, exponentials="exponentials" in kinds)
    if "splines" in kinds:
        basis = replace(basis, knots=np.array([_knots(column, weights) for column in standard.T]))
    if "kmeans" in kinds:
        basis = replace(basis, centroids=_centroids(standard, weights, sample.frequencies, seed))
    added = len(basis.smooth) * basis.exponentials + basis.knots[:, 2:].size + len(basis.centroids[1:])
    return replace(basis, kept=np.arange(len(basis.kept) + added))


def transformer_basis(sample: Sample, transformer: Any, plain: Mask) -> tuple[TermBasis, Any]:
    """The basis, and a copy of the transformer fitted to the standardised columns that are not `plain`."""
    if plain.all():
        raise InputError("linear and adjust leave no predictor for the transformer")
    basis = _polynomial_part(sample, frozenset(), plain)
    basis = replace(basis, linear=np.flatnonzero(plain), smooth=np.flatnonzero(~plain))
    standard = basis.standardise(sample.x)[:, basis.smooth]
    fitted = clone(transformer).fit(standard)
    n_custom = _transform(fitted, standard[:1]).shape[1]
    return replace(basis, kept=np.arange(plain.sum() + n_custom), n_custom=n_custom), fitted


def features_of(transformer: Any) -> Features | None:
    return None if transformer is None else lambda standard: _transform(transformer, standard)


def terms_of(sample: Sample, basis: TermBasis, custom: Features | None, n_jobs: int | None) -> TermMoments:
    def columns_at(rows: slice) -> list[Floats]:
        with np.errstate(over="ignore"):
            terms = basis.evaluate(sample.x[rows], custom)
        if not np.all(np.abs(terms) < 1e150):
            raise InputError("the basis gives missing, infinite or enormous values on these predictors")
        return [terms, sample.y[rows]]

    # A user's transformer need not be safe on threads.
    threads = n_jobs if custom is None else 1
    moments, patterns = summarise_rows(columns_at, sample.y, sample.weights, sample.frequencies, threads)
    return TermMoments(basis, moments, patterns=patterns)


def _polynomial_part(sample: Sample, kinds: frozenset[str], plain: Mask) -> TermBasis:
    moments = moments_of(sample.x, weights=sample.weights, frequencies=sample.frequencies)
    return polynomial_basis(moments, column_range(sample.x), pairs_for(kinds, len(plain)), kinds, plain)[0]


def _transform(transformer: Any, standard: Floats) -> Floats:
    features = transformer.transform(standard)
    return np.asarray(features.toarray() if sparse.issparse(features) else features, dtype=np.float64)


def _knots(values: Floats, weights: Floats | None) -> Floats:
    knots = np.quantile(values, _KNOT_QUANTILES, weights=weights, method="inverted_cdf")
    if not np.all(np.diff(knots) > 0):
        knots = np.linspace(values.min(), values.max(), len(knots))
    # Rounded, since a quantile is some row's own value.
    step = 2 ** np.floor(np.log2(np.diff(knots).min() / 16))
    return np.round(knots / step) * step


def _centroids(standard: Floats, weights: Floats | None, frequencies: Floats | None, seed: int) -> Floats:
    """The centres of k-means, which is run again without the rows of any group that is too small."""
    from sklearn.cluster import KMeans

    first, groups = distinct_rows(standard)
    step = -(-len(first) // _ROWS_FOR_GROUPS)
    rows = standard[first[::step]]
    masses, counts = (np.bincount(groups, values)[::step] for values in (weights, frequencies))
    while (n_groups := min(_GROUPS, len(rows), int(counts.sum()) // (2 * _LEAST_IN_A_GROUP))) > 1:
        means = KMeans(n_groups, n_init=4, random_state=seed).fit(rows, sample_weight=masses)
        large = (np.bincount(means.labels_, counts) >= _LEAST_IN_A_GROUP)[means.labels_]
        if large.all():
            return np.ascontiguousarray(means.cluster_centers_)
        rows, masses, counts = rows[large], masses[large], counts[large]
    raise InputError(f"basis='kmeans' cannot find two groups of at least {_LEAST_IN_A_GROUP} rows")
