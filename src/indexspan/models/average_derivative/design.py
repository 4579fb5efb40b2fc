"""The rows in working coordinates, where the kernel is spherical, and the way back to the user's units."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from indexspan.errors import InputError, quote_names
from indexspan.index.preparation import Prepared
from indexspan.index.rows import Rows
from indexspan.models.average_derivative.cells import code_cells, find_discrete, require_large_cells
from indexspan.models.average_derivative.derivatives import sum_by
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.moments import moments_of
from indexspan.numerics.pair_layout import Points, shuffle_by_content


@dataclass(frozen=True)
class Design:
    """The user's rows `order`, standardised. `x` (n, p) keeps the user's units and order.

    `points.x` is the centred `continuous` columns times `matrix` (q, q), and `dummies` is the centred `discrete`
    columns over `dummy_scales`. A working bandwidth h is a kernel with standard deviations h × `widths` (q,).
    """

    order: Ints
    x: Floats
    y: Floats
    y_scale: float
    points: Points
    continuous: Ints
    matrix: Floats
    widths: Floats
    discrete: Ints
    dummies: Floats
    dummy_scales: Floats
    given_bandwidth: float | None

    def to_user(self) -> Floats:
        """The (p, p) matrix that turns working slopes, the continuous ones first, into the user's."""
        q, p = len(self.continuous), self.x.shape[1]
        matrix = np.zeros((p, p))
        matrix[self.continuous, :q] = self.matrix
        matrix[self.discrete, np.arange(q, p)] = 1 / self.dummy_scales
        return matrix * self.y_scale

    def widths_of_all(self) -> Floats:
        """`widths` for all p predictors. It is zero for a discrete one, whose values must match."""
        widths = np.zeros(self.x.shape[1])
        widths[self.continuous] = self.widths
        return widths

    def leverage(self) -> Floats:
        """Each row's leverage (n,) in least squares on the continuous predictors, up to a half."""
        x, weights = self.points.x, self.points.weights
        inverse = np.linalg.pinv((x.T * weights) @ x, hermitian=True)
        return np.minimum(weights * (1 / len(x) + np.einsum("ij,ij->i", x @ inverse, x)), 0.5)

    def in_given_order(self, columns: Floats) -> Floats:
        restored = np.empty_like(columns)
        restored[self.order] = columns
        return restored


def make_design(
    rows: Rows,
    clustered: bool,
    prepared: Prepared,
    names: Sequence[str],
    discrete: Sequence[int] | None,
    given: Floats | None,
    seed: int | None,
) -> Design:
    """Whiten the continuous predictors within cells or, with `given` bandwidths, scale each by its own.

    `discrete` holds columns' positions, or is None to find them. `given` has one bandwidth, one for each
    predictor, or one for each continuous predictor.
    """
    whitening, scales = prepared.whitening, np.sqrt(np.diag(prepared.covariance))
    winsorised = prepared.response.fences.clip(prepared.tuning.y)
    y_scale = float(winsorised.std() or np.sqrt(prepared.response.variance))
    y, centred = (rows.y - winsorised.mean()) / y_scale, rows.x - whitening.centre
    order = shuffle_by_content(np.column_stack([centred / scales, y]), seed)
    x, centred, weights = rows.x, centred[order], rows.w[order] / whitening.mean_weight

    is_discrete = np.isin(np.arange(len(names)), find_discrete(x) if discrete is None else discrete)
    kept, apart = np.flatnonzero(~is_discrete), np.flatnonzero(is_discrete)
    if not len(kept):
        raise InputError(f"average derivatives need a continuous predictor, but {quote_names(names)} are all discrete")
    cells, covariance = None, prepared.covariance
    if len(apart):
        cells = code_cells(levels := x[:, apart][order])
        require_large_cells(levels, cells, [names[j] for j in apart.tolist()])
    if len(apart) or prepared.n_far:
        near = prepared.fences.enclose(x)[order]
        covariance = _covariance_within(centred[near][:, kept], weights[near], None if cells is None else cells[near])
    matrix, widths = _whiten(covariance, scales[kept], [names[j] for j in kept.tolist()])
    bandwidth = None
    if given is not None:
        given = _one_for_each(given, is_discrete)
        bandwidth = float(np.exp(np.log(given / widths).mean()))
        matrix, widths = np.diag(bandwidth / given), given / bandwidth

    working = (centred[:, kept] if len(apart) else centred) @ matrix
    points = Points(working, weights, cells, rows.group[order] if clustered else None)
    dummies = centred[:, apart] / scales[apart]
    return Design(order, x, y[order], y_scale, points, kept, matrix, widths, apart, dummies, scales[apart], bandwidth)


def _covariance_within(x: Floats, weights: Floats, cells: Ints | None) -> Floats:
    if cells is not None:
        x = x - sum_by(cells, x * weights[:, None])[cells] / np.bincount(cells, weights)[cells, None]
    return moments_of(x, weights=weights).covariance


def _whiten(covariance: Floats, overall_scales: Floats, names: Sequence[str]) -> tuple[Floats, Floats]:
    """The whitening matrix and the standard deviations. The symmetric root treats all the columns alike."""
    spreads, axes = np.linalg.eigh(covariance / np.outer(overall_scales, overall_scales))
    if spreads[0] < 1e-12:
        involved = quote_names(name for name, share in zip(names, axes[:, 0], strict=True) if abs(share) > 1e-4)
        raise InputError(
            f"within the cells of the discrete predictors there is no separate variation in {involved}: "
            "use semiparametric least squares (method 'sls')"
        )
    scales = np.sqrt(np.diag(covariance))
    spreads, axes = np.linalg.eigh(covariance / np.outer(scales, scales))
    return (axes / np.sqrt(spreads)) @ axes.T / scales[:, None], scales


def _one_for_each(given: Floats, is_discrete: np.ndarray) -> Floats:
    n_continuous = int(np.count_nonzero(~is_discrete))
    if len(given) == len(is_discrete):
        given = given[~is_discrete]
    elif len(given) not in (1, n_continuous):
        raise InputError(f"bandwidth has {len(given)} numbers, but there are {n_continuous} continuous predictors")
    if np.any(given == 0):
        raise InputError("bandwidth must be above 0 for every continuous predictor")
    return np.broadcast_to(given, n_continuous)
