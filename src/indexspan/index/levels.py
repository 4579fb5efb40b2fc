"""Levels in which the response never leaves its least or its greatest value."""

from collections.abc import Sequence

import numpy as np

from indexspan.index.rows import Rows
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.blocks import Blocks


def one_outcome_columns(
    raw: Blocks[Rows], drawn: Floats, factors: Sequence[Sequence[int]], bounds: tuple[float, float]
) -> Ints:
    """Two-valued columns with such a level, and all the dummies of any of the `factors` whose baseline is one.

    `drawn` is a subsample of the predictors, which rules out the columns with more values.
    """
    low, high = drawn.min(axis=0), drawn.max(axis=0)
    columns = np.flatnonzero(np.all((drawn == low) | (drawn == high), axis=0))
    if not len(columns):
        return columns[:0]

    def count(rows: Rows) -> tuple[Floats, Floats]:
        x = rows.x[:, columns]
        baselines = [~rows.x[:, list(factor)].any(axis=1) for factor in factors]
        members = np.column_stack([x == low[columns], x != low[columns], *baselines]).astype(np.float64)
        return members.sum(axis=0), np.array([rows.y > bounds[0], rows.y < bounds[1]]) @ members

    sizes, off_bounds = raw.total(count)
    stuck = (sizes > 0) & (off_bounds == 0).any(axis=0)
    own = columns[stuck[: 2 * len(columns)].reshape(2, -1).any(axis=0)]
    baselines = [factor for factor, is_stuck in zip(factors, stuck[2 * len(columns) :], strict=True) if is_stuck]
    return np.unique(np.concatenate([own, *baselines])).astype(np.int64)
