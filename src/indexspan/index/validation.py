"""Held-out error, from refits of the direction and the link on five folds."""

from collections.abc import Callable

import numpy as np

from indexspan.families import Family
from indexspan.index.rows import Rows
from indexspan.numerics.arrays import Floats, Ints

FOLDS = 5

# From the rows to fit and the rows to predict, to the means of the latter.
Refit = Callable[[Rows, Rows], Floats]


def assign_folds(n_rows: int, units: Ints | None) -> Ints:
    """Deal shuffled rows, or their units in order of first appearance, into the folds in turn."""
    if units is None:
        return np.arange(n_rows) % FOLDS
    _, first, codes = np.unique(units, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[codes] % FOLDS


def held_out_loss(rows: Rows, y: Floats, folds: Ints, refit: Refit, scoring: Family) -> float:
    """The mean loss of `scoring` for the responses y, each predicted from the other folds' `rows`."""
    means = np.empty(len(y))
    for fold in range(folds.max() + 1):
        held = folds == fold
        means[held] = refit(rows.take(~held), rows.take(held))
    return float(np.average(scoring.loss(y, means), weights=rows.w))
