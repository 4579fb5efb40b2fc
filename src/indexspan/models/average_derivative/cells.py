"""Discrete predictors, after Horowitz and Härdle (1996).

A derivative needs a continuous predictor, so δ is averaged within cells: the combinations of the discrete ones.
Every cell has the same link, moved along the index by its discrete predictors' share, which these shifts reveal.
"""

from dataclasses import replace

import numpy as np

from indexspan.families import Gaussian
from indexspan.index.engine import Engine, Predictor
from indexspan.index.evidence import Penalties, bend
from indexspan.index.rows import Rows
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.blocks import alone

_LEAST_CELL_ROWS = 20
_MOST_LEVELS = 6
_GLANCE_ROWS = 200
_CURVE_POINTS = 64
_N_HEIGHTS = 32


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
        in_large_cells = np.mean(np.bincount(cells)[cells] >= _LEAST_CELL_ROWS)
        if in_large_cells > 0.9 and _rank_of_large(x[:, candidates], cells) == len(candidates):
            return candidates
    return two_valued


def code_cells(discrete: Floats) -> Ints:
    cells = np.zeros(len(discrete), np.int64)
    for column in discrete.T:
        levels, codes = np.unique(column, return_inverse=True)
        cells = np.unique(cells * len(levels) + codes, return_inverse=True)[1]
    return cells


def curve_along(index: Floats, y: Floats, weights: Floats) -> tuple[Engine, Predictor, Penalties]:
    """The engine for a least-squares curve of one variable, a flat start, and the penalties to choose from."""
    rows = Rows(index[:, None], y, weights, np.zeros(len(y), np.int64))
    engine = Engine(alone(rows), Gaussian(), turn=False)
    start = bend(Predictor.line(np.ones(1), np.zeros(0), float(y.mean()), 0.0), rows)
    return engine, start, Penalties(start, engine.equations(start))


def smooth(index: Floats, y: Floats, weights: Floats) -> Floats:
    """The fitted values of the likeliest spline."""
    index = (index - index.mean()) / (index.std() or 1)
    engine, start, penalties = curve_along(index, y, weights)
    start = replace(start, penalty=min(penalties.likeliest()[0], 1e100))
    # The loss is quadratic, so the first step is exact.
    return engine.solve(start, 1e50).predictor.link(index)


def linear_shifts(index: Floats, discrete: Floats, y: Floats, weights: Floats) -> Floats:
    """The shifts that a straight link would imply."""
    coef = _least_squares(np.column_stack([np.ones(len(y)), index, discrete]), y, weights)
    return coef[2:] / coef[1] if coef[1] else np.zeros(discrete.shape[1])


def horizontal_shifts(index: Floats, discrete: Floats, cells: Ints, y: Floats, weights: Floats) -> tuple[Floats, bool]:
    """Regress on the discrete predictors the index at which each cell's curve reaches each of many heights.

    Averaging these positions over a range of heights is Horowitz and Härdle's integral of the clipped curve.
    Only large cells have a curve. The flag says whether the heights that they share tell all that their levels could.
    """
    sizes = np.bincount(cells)
    members = np.split(np.argsort(cells, kind="stable"), np.cumsum(sizes)[:-1])
    members = [rows for rows in members if len(rows) >= _LEAST_CELL_ROWS]
    if len(members) < 2:
        return np.zeros(discrete.shape[1]), True
    curves = [_rising_curve(index[rows], y[rows], weights[rows]) for rows in members]
    heights = np.quantile([curve for _, curve in curves], (np.arange(_N_HEIGHTS) + 0.5) / _N_HEIGHTS)
    positions = np.array([np.interp(heights, curve, grid, left=np.nan, right=np.nan) for grid, curve in curves])

    counts = np.isfinite(positions) * np.array([weights[rows].sum() for rows in members])[:, None]
    levels = discrete[[rows[0] for rows in members]]
    mean_levels = counts.T @ levels / np.maximum(counts.sum(axis=0), np.finfo(float).tiny)[:, None]
    contrasts = (levels[:, None] - mean_levels)[counts > 0]
    overlap = len(contrasts) > 0 and np.linalg.matrix_rank(contrasts, tol=1e-8) >= _rank_of_large(discrete, cells)
    return -_least_squares(contrasts, positions[counts > 0], counts[counts > 0]), bool(overlap)


def _rising_curve(index: Floats, y: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """A cell's curve on an even grid, sorted so that it rises. Sorting leaves the integral of a clipped curve alone."""
    order = np.argsort(index)
    low, high = np.quantile(index, [0.02, 0.98])
    grid = np.linspace(low, high, _CURVE_POINTS)
    return grid, np.sort(np.interp(grid, index[order], smooth(index, y, weights)[order]))


def _rank_of_large(discrete: Floats, cells: Ints) -> int:
    """How many coefficients the large cells can tell apart."""
    _, first, sizes = np.unique(cells, return_index=True, return_counts=True)
    levels = discrete[first[sizes >= _LEAST_CELL_ROWS]] / (np.ptp(discrete, axis=0) + 1e-300)
    return int(np.linalg.matrix_rank(levels - levels[:1], tol=1e-8))


def _least_squares(columns: Floats, target: Floats, weights: Floats) -> Floats:
    root = np.sqrt(weights)
    return np.linalg.lstsq(columns * root[:, None], target * root, rcond=1e-8)[0].astype(np.float64)
