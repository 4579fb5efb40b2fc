"""Responses that outnumber the rows: their coordinates in the span of the rows, and what is missing of them."""

from dataclasses import dataclass

import numpy as np

from indexspan.errors import InputError
from indexspan.models.reduction.missing import distinct_patterns
from indexspan.numerics.arrays import Floats

_ROUNDING = 1e-13
_FEW_RESPONSES = 50
_MOST_WORK = 2e9
_MOST_FACTORS = 10
_ROUNDS = 3


@dataclass(frozen=True)
class RowSpan:
    """The responses' `mean` (r,), orthonormal `axes` (r, k) that hold all their variation, and the `scores` (n, k)."""

    mean: Floats
    axes: Floats
    scores: Floats

    @classmethod
    def of(cls, y: Floats, weights: Floats | None) -> "RowSpan":
        centred = y - y[0]
        offset = np.average(centred, axis=0, weights=weights)
        centred -= offset
        if not np.abs(centred).max() < 1e150:
            raise InputError("the values are too large for their squares to be summed; rescale the data")
        axes, sizes, scores = np.linalg.svd(centred.T, full_matrices=False)
        k = max(min(np.count_nonzero(sizes > _ROUNDING * sizes[0]), len(y) - 1), 1)
        return cls(y[0] + offset, axes[:, :k] * centred.any(axis=0)[:, None], scores[:k].T * sizes[:k])


def suits_likelihood(y: Floats) -> bool:
    """Whether the rows can estimate an unstructured covariance of the incomplete responses y, in reasonable time."""
    n, r = y.shape
    if r <= _FEW_RESPONSES or r > 0.75 * n:
        return r <= _FEW_RESPONSES
    patterns = distinct_patterns(~np.isnan(y))[0]
    return len(patterns) * float((~patterns).sum(axis=1).max()) ** 3 + n * r**2 <= _MOST_WORK


def impute(x: Floats, y: Floats, weights: Floats | None) -> Floats:
    """y with each NaN filled in from its column's regression on x and on the responses' leading components."""
    seen, w = ~np.isnan(y), np.ones(len(y)) if weights is None else weights
    columns, filled = np.flatnonzero(~seen.all(axis=0)), np.where(seen, y, np.nanmean(y, axis=0))
    masses, n_factors = seen[:, columns].T * w, min(_MOST_FACTORS, seen.sum(axis=0).min() // 5)
    for _ in range(_ROUNDS):
        standard = _standardise(filled)
        factors = np.linalg.svd(standard, full_matrices=False)[0][:, :n_factors] * np.sqrt(len(y))
        design = np.column_stack([np.ones(len(y)), _standardise(x), factors])
        ridge = 1e-6 * w.sum() * np.diag(np.arange(design.shape[1]) > 0)
        for column, mass in zip(columns, masses, strict=True):
            weighted = design.T * mass
            fitted = design @ np.linalg.solve(weighted @ design + ridge, weighted @ filled[:, column])
            filled[:, column] = np.where(seen[:, column], y[:, column], fitted)
    return filled


def _standardise(values: Floats) -> Floats:
    centred = values - values[0]
    centred -= centred.mean(axis=0)
    return centred / (centred.std(axis=0) + 1e-300)
