"""Discrete predictors, after Horowitz and Härdle (1996).

A derivative needs a continuous predictor, so δ is averaged within cells: the combinations of the discrete ones.
Every cell has the same link, moved along the index by its discrete predictors' share, which these shifts reveal.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from indexspan.errors import InputError, quote_names
from indexspan.models.average_derivative.spline import Spline, Tangent, add_to_index, fit_spline, least_squares
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.pair_layout import Points

LEAST_CELL_ROWS = 20
_MOST_LEVELS = 6
_GLANCE_ROWS = 200
_CURVE_POINTS = 64
_N_HEIGHTS = 32
_LEAST_SQUARES = "use semiparametric least squares (method 'sls'), which takes discrete predictors as they are"


@dataclass(frozen=True)
class Shifts:
    """The discrete predictors' coefficients (d,), beside a continuous part of unit length.

    Their error is the sum of the rows of `influence` (n, d), plus `carried` (d, q) times the error of the continuous
    part. Without `overlap`, some cells' curves share no heights with the rest, and their shifts are extrapolated.
    """

    coef: Floats
    influence: Floats
    carried: Floats
    overlap: bool


def find_discrete(x: Floats) -> list[int]:
    """The two-valued columns and, if the cells stay large, the other few-valued ones."""
    glance = np.sort(x[:_GLANCE_ROWS], axis=0)
    few = np.flatnonzero(np.count_nonzero(np.diff(glance, axis=0), axis=0) < _MOST_LEVELS).tolist()
    levels = {j: len(np.unique(x[:, j])) for j in few}
    two_valued = [j for j in few if levels[j] == 2]
    candidates = [j for j in few if levels[j] <= _MOST_LEVELS]
    if len(two_valued) < len(candidates):
        if len(candidates) == x.shape[1]:
            # No column is truly continuous, so cells would not help; the summary says that nothing is identified.
            return []
        cells = code_cells(x[:, candidates])
        in_large_cells = np.mean(np.bincount(cells)[cells] >= LEAST_CELL_ROWS)
        if in_large_cells > 0.9 and not len(_unplaced(x[:, candidates], cells)):
            return candidates
    return two_valued


def code_cells(discrete: Floats) -> Ints:
    cells = np.zeros(len(discrete), np.int64)
    for column in discrete.T:
        levels, codes = np.unique(column, return_inverse=True)
        cells = np.unique(cells * len(levels) + codes, return_inverse=True)[1]
    return cells


def require_large_cells(discrete: Floats, cells: Ints, names: Sequence[str]) -> None:
    if len(unplaced := _unplaced(discrete, cells)):
        raise InputError(
            f"too few cells of the discrete predictors have the {LEAST_CELL_ROWS} rows that average derivatives need "
            f"to estimate {quote_names(names[j] for j in unplaced)}: {_LEAST_SQUARES}"
        )


def linear_shifts(index: Floats, discrete: Floats, y: Floats, weights: Floats) -> Floats:
    """The shifts that a straight link would imply."""
    coef = least_squares(np.column_stack([np.ones(len(y)), index, discrete]), y, weights)
    return coef[2:] / coef[1] if coef[1] else np.zeros(discrete.shape[1])


def first_shifts(points: Points, direction: Floats, discrete: Floats, y: Floats) -> tuple[Floats, Spline, bool]:
    """Horowitz and Härdle's shifts, unless others fit better; the pooled curve; and whether the cells' overlap."""
    index, weights = points.x @ direction, points.weights
    if points.cells is None:
        return np.zeros(0), fit_spline(index, y, weights), True
    horizontal = horizontal_shifts(index, discrete, points.cells, y, weights)
    # The first two can both be a whole wave out on a link that oscillates.
    starts = [horizontal, linear_shifts(index, discrete, y, weights), np.zeros(discrete.shape[1])]
    fits = ((start, fit_spline(index + discrete @ start, y, weights)) for start in starts if start is not None)
    return *min(fits, key=lambda fit: fit[1].loss), horizontal is not None


def estimate_shifts(points: Points, direction: Floats, discrete: Floats, y: Floats) -> Shifts:
    """The first shifts, refined by least squares against the pooled curve."""
    start, spline, overlap = first_shifts(points, direction, discrete, y)
    step, spline = add_to_index(spline, discrete, y, points.weights, steps=10)
    tangent = Tangent.of(spline, discrete, y, points.clusters)
    weighted = tangent.scores * spline.weights[:, None]
    gains = weighted @ np.linalg.pinv(weighted.T @ tangent.scores, hermitian=True)
    carried = -(gains.T * spline.derivative) @ points.x
    return Shifts(start + step + tangent.residuals @ gains, gains * tangent.left_out[:, None], carried, overlap)


def horizontal_shifts(index: Floats, discrete: Floats, cells: Ints, y: Floats, weights: Floats) -> Floats | None:
    """Regress on the discrete predictors the index at which each cell's curve reaches each of many heights.

    Averaging these positions over a range of heights is Horowitz and Härdle's integral of the clipped curve.
    The result is None where the heights that the cells share cannot tell all the coefficients.
    """
    sizes = np.bincount(cells)
    members = np.split(np.argsort(cells, kind="stable"), np.cumsum(sizes)[:-1])
    members = [rows for rows in members if len(rows) >= LEAST_CELL_ROWS]
    curves = [_rising_curve(index[rows], y[rows], weights[rows]) for rows in members]
    heights = np.quantile([curve for _, curve in curves], (np.arange(_N_HEIGHTS) + 0.5) / _N_HEIGHTS)
    positions = np.array([np.interp(heights, curve, grid, left=np.nan, right=np.nan) for grid, curve in curves])

    counts = np.isfinite(positions) * np.array([weights[rows].sum() for rows in members])[:, None]
    levels = discrete[[rows[0] for rows in members]]
    mean_levels = counts.T @ levels / np.maximum(counts.sum(axis=0), np.finfo(float).tiny)[:, None]
    contrasts = (levels[:, None] - mean_levels)[counts > 0]
    if np.linalg.matrix_rank(contrasts, tol=1e-8) < discrete.shape[1]:
        return None
    return -least_squares(contrasts, positions[counts > 0], counts[counts > 0])


def _rising_curve(index: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """A cell's curve on an even grid, sorted so that it rises. Sorting leaves the integral of a clipped curve alone."""
    order = np.argsort(index)
    low, high = np.quantile(index, [0.02, 0.98])
    grid = np.linspace(low, high, _CURVE_POINTS)
    return grid, np.sort(np.interp(grid, index[order], fit_spline(index, y, weights).fitted[order]))


def _unplaced(discrete: Floats, cells: Ints) -> Ints:
    """The columns whose coefficients the large cells cannot tell apart."""
    _, first, sizes = np.unique(cells, return_index=True, return_counts=True)
    levels = discrete[first[sizes >= LEAST_CELL_ROWS]] / np.ptp(discrete, axis=0)
    contrasts = levels - levels[:1]
    spreads, axes = np.linalg.eigh(contrasts.T @ contrasts)
    return np.flatnonzero(np.any(np.abs(axes[:, spreads < 1e-9]) > 1e-6, axis=1))
