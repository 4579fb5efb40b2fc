"""The rows in working coordinates, where the kernel is spherical, and the way back to the user's units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from indexspan.errors import InputError, quote_names
from indexspan.index.preparation import Prepared, Response
from indexspan.index.rows import Rows
from indexspan.inference.sandwich import sum_by
from indexspan.models.average_derivative.cells import code_cells, find_discrete
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.fences import Fences
from indexspan.numerics.moments import moments_of
from indexspan.numerics.pair_layout import Points, shuffle_by_content
from indexspan.numerics.subspaces import independent_columns, quadratic_forms

_TIE_ROWS = 2_000


@dataclass(frozen=True)
class Coordinates:
    """The user's rows `order`, standardised. `response` describes that `y`, and the rows not `near` lie far out.

    `points.x` is the centred `continuous` columns times `matrix` (q, q), and `dummies` is the centred `discrete`
    columns over their `scales` (p,). Any other column is constant or collinear, and is left out. A working bandwidth
    h is a kernel with standard deviations h × `widths` (q,). `tied` is the most of a column's pairs that tie.
    """

    order: Ints
    y: Floats
    y_scale: float
    response: Response
    near: NDArray[np.bool_]
    groups: Ints
    points: Points
    continuous: Ints
    matrix: Floats
    widths: Floats
    discrete: Ints
    dummies: Floats
    scales: Floats
    tied: float
    given_bandwidth: float | None

    def rows(self, continuous: Floats) -> Rows:
        """For the engine: these columns (n, k) and then the dummies, with no weight on far rows."""
        x = np.hstack([continuous, self.dummies]) if len(self.discrete) else continuous
        return Rows(x, self.y, self.points.weights * self.near, self.groups)

    def to_user(self) -> Floats:
        """The (p, q + d) matrix that turns working slopes, the continuous ones first, into the user's."""
        q, d = len(self.continuous), len(self.discrete)
        matrix = np.zeros((len(self.scales), q + d))
        matrix[self.continuous, :q] = self.matrix
        matrix[self.discrete, np.arange(q, q + d)] = 1 / self.scales[self.discrete]
        return matrix * self.y_scale

    def widths_of_all(self) -> Floats:
        """`widths` for all p predictors. It is zero for a discrete one, whose values must match."""
        widths = np.zeros(len(self.scales))
        widths[self.continuous] = self.widths
        return widths

    def leverage(self) -> Floats:
        """Each row's leverage (n,) in least squares on the continuous predictors, up to a half."""
        x, weights = self.points.x, self.points.weights
        inverse = np.linalg.pinv((x.T * weights) @ x, hermitian=True).astype(np.float64)
        return np.minimum(weights * (1 / len(x) + quadratic_forms(x, inverse)), 0.5)

    def in_given_order(self, columns: Floats) -> Floats:
        restored = np.empty_like(columns)
        restored[self.order] = columns
        return restored


def make_coordinates(
    rows: Rows,
    clustered: bool,
    prepared: Prepared,
    names: Sequence[str],
    discrete: Sequence[int] | None,
    given: Floats | None,
    seed: int | None,
) -> Coordinates:
    """Whiten the continuous predictors within cells or, with `given` bandwidths, scale each by its own.

    `discrete` holds columns' positions, or is None to find them. `given` has one bandwidth, one for each
    predictor, or one for each continuous predictor.
    """
    whitening, scales, response = prepared.whitening, np.sqrt(np.diag(prepared.covariance)), prepared.response
    y_scale = float(response.fences.clip(prepared.tuning.y).std() or np.sqrt(response.variance))
    # The weights play no part in the order, so that a small change in them cannot pair other rows.
    plain = np.column_stack([rows.x[:, whitening.index_columns], rows.y])
    order = shuffle_by_content((plain - plain.mean(axis=0)) / plain.std(axis=0), seed)
    del plain
    centred, weights = rows.x[order] - whitening.centre, rows.w[order] / whitening.mean_weight
    near = prepared.fences.enclose(rows.x)[order] if prepared.n_far else np.ones(len(order), dtype=bool)

    used = whitening.index_columns
    listed = used[find_discrete(rows.x[:, used])] if discrete is None else np.array(discrete, dtype=np.int64)
    kept, apart = np.setdiff1d(used, listed), np.intersect1d(used, listed)
    cells = code_cells(rows.x[:, apart][order]) if len(apart) else None
    covariance = prepared.covariance[np.ix_(kept, kept)]
    if len(kept) and (len(apart) or prepared.n_far):
        covariance = _covariance_within(centred[near][:, kept], weights[near], None if cells is None else cells[near])
        # What has no variation of its own within the cells can only shift them.
        relative = covariance / np.outer(scales[kept], scales[kept])
        varies = relative.diagonal() > 1e-12
        free = independent_columns(relative * np.outer(varies, varies))
        kept, covariance = kept[free], covariance[np.ix_(free, free)]
        apart = np.setdiff1d(used, kept)
    if not len(kept):
        raise InputError(
            f"average derivatives need a continuous predictor, but {quote_names(names[j] for j in used)} are all "
            "discrete, or fixed within their cells: use semiparametric least squares (method 'sls')"
        )
    matrix, widths, bandwidth = symmetric_whitening(covariance), np.sqrt(covariance.diagonal()), None
    if given is not None:
        given = _one_for_each(given, kept, np.setdiff1d(np.flatnonzero(scales), listed), len(scales))
        bandwidth = float(np.exp(np.log(given / widths).mean()))
        matrix, widths = np.diag(bandwidth / given), given / bandwidth

    working = (centred[:, kept] if len(kept) < len(scales) else centred) @ matrix
    points = Points(working, weights, cells, rows.group[order] if clustered else None)
    origin = float(response.fences.middle[0])
    return Coordinates(
        order=order,
        y=(rows.y[order] - origin) / y_scale,
        y_scale=y_scale,
        response=_standardised(response, origin, y_scale),
        near=near,
        groups=rows.group[order],
        points=points,
        continuous=kept,
        matrix=matrix,
        widths=widths,
        discrete=apart,
        dummies=centred[:, apart] / scales[apart],
        scales=scales,
        tied=_share_tied(rows.x[order[:_TIE_ROWS]][:, kept]),
        given_bandwidth=bandwidth,
    )


def symmetric_whitening(covariance: Floats) -> Floats:
    """The symmetric root of the correlations' inverse treats all the columns alike."""
    scales = np.sqrt(covariance.diagonal())
    scales[scales == 0] = 1
    spreads, axes = np.linalg.eigh(covariance / np.outer(scales, scales))
    return (axes / np.sqrt(np.where(spreads > 1e-13, spreads, 1))) @ axes.T / scales[:, None]


def _share_tied(x: Floats) -> float:
    places = np.arange(len(x))[:, None]
    run_starts = np.maximum.accumulate(places * (np.diff(np.sort(x, axis=0), axis=0, prepend=np.nan) != 0))
    return float((places - run_starts).sum(axis=0).max() / math.comb(len(x), 2))


def _standardised(response: Response, origin: float, scale: float) -> Response:
    mean, low, high = ((value - origin) / scale for value in (response.mean, response.low, response.high))
    fences = Fences((response.fences.middle - origin) / scale, response.fences.reach / scale)
    return replace(response, mean=mean, variance=response.variance / scale**2, low=low, high=high, fences=fences)


def _covariance_within(x: Floats, weights: Floats, cells: Ints | None) -> Floats:
    if cells is not None:
        x = x - sum_by(cells, x * weights[:, None])[cells] / np.bincount(cells, weights)[cells, None]
    return moments_of(x, weights=weights).covariance


def _one_for_each(given: Floats, kept: Ints, continuous: Ints, n_columns: int) -> Floats:
    """The bandwidths of the `kept` columns, which are among the `continuous` ones."""
    if len(given) == n_columns:
        given = given[kept]
    elif len(given) == len(continuous):
        given = given[np.isin(continuous, kept)]
    elif len(given) not in (1, len(kept)):
        raise InputError(f"bandwidth has {len(given)} numbers, but there are {len(kept)} continuous predictors")
    if np.any(given == 0):
        raise InputError("bandwidth must be above 0 for every continuous predictor")
    return np.broadcast_to(given, len(kept))
