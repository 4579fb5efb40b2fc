"""Weighted means and covariances from one pass over the rows, in a form that merges across chunks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.parallel import map_threads, row_blocks

_BLOCK_CELLS = 2**16
_MOST_TASKS = 8
_ORIGIN_ROWS = 15


@dataclass(frozen=True)
class Moments:
    """The first two moments of k columns. `covariance` is (k, k), with the total weight as its divisor.

    The mean is held as a data value, `origin`, plus a small `offset`, so that columns far from zero lose no digits
    and a constant column has a variance of exactly 0.
    """

    n_rows: int
    weight: float
    squared_weight: float
    origin: Floats
    offset: Floats
    covariance: Floats

    @property
    def mean(self) -> Floats:
        return self.origin + self.offset

    @property
    def size(self) -> float:
        """Kish's effective sample size, which without weights is the number of rows."""
        return self.weight * (self.weight / self.squared_weight)

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows together."""
        weight = self.weight + other.weight
        share = other.weight / weight
        gap = (other.origin - self.origin) + (other.offset - self.offset)
        within = (1 - share) * self.covariance + share * other.covariance
        return Moments(
            self.n_rows + other.n_rows,
            weight,
            self.squared_weight + other.squared_weight,
            self.origin,
            self.offset + share * gap,
            within + share * (1 - share) * np.outer(gap, gap),
        )

    def select(self, columns: Ints) -> "Moments":
        covariance = self.covariance[np.ix_(columns, columns)]
        return replace(self, origin=self.origin[columns], offset=self.offset[columns], covariance=covariance)


def moments_of(
    *matrices: Floats, weights: Floats | None = None, frequencies: Floats | None = None, n_jobs: int | None = 1
) -> Moments:
    """The moments of matrices of shape (n, k_i), side by side, without a copy of any.

    >>> moments_of(1e8 + np.array([[1.0], [3.0]])).covariance
    array([[1.]])
    """
    return moments_of_blocks(
        lambda rows: [matrix[rows] for matrix in matrices], len(matrices[0]), weights, n_jobs, frequencies
    )


def moments_of_blocks(
    columns_at: Callable[[slice], Sequence[Floats]],
    n_rows: int,
    weights: Floats | None,
    n_jobs: int | None,
    frequencies: Floats | None = None,
) -> Moments:
    """The moments of the matrices that `columns_at` builds for each block of rows.

    `weights` are relative, and `frequencies` count repeated rows.
    """
    totals = row_weights(weights, frequencies)
    origin = typical_row(np.hstack(columns_at(spread_rows(n_rows))))
    blocks = row_blocks(n_rows, max(_BLOCK_CELLS // len(origin), 1024))

    def sum_products(task: slice) -> Floats:
        return sum(
            _products(columns_at(rows), origin, None if totals is None else totals[rows]) for rows in blocks[task]
        )  # type: ignore[return-value]

    tasks = row_blocks(len(blocks), max(16, -(-len(blocks) // _MOST_TASKS)))
    products = np.sum(map_threads(sum_products, tasks, n_jobs), axis=0)
    weight = float(n_rows if totals is None else totals.sum())
    offset = products[-1, :-1] / weight
    covariance = products[:-1, :-1] / weight - np.outer(offset, offset)
    count = n_rows if frequencies is None else int(frequencies.sum())
    squared_weight = weight if weights is None else float(weights @ totals)  # type: ignore[operator]
    return Moments(count, weight, squared_weight, origin, offset, covariance)


def row_weights(weights: Floats | None, frequencies: Floats | None) -> Floats | None:
    """Each row's weight over all its copies, or None where all are 1."""
    if weights is None or frequencies is None:
        return frequencies if weights is None else weights
    return weights * frequencies


def spread_rows(n_rows: int) -> slice:
    """A few rows from all through the data."""
    return slice(0, n_rows, max(1, n_rows // _ORIGIN_ROWS))


def typical_row(rows: Floats) -> Floats:
    """Each column's upper median, which is a value that occurs."""
    return np.sort(rows, axis=0)[len(rows) // 2]


def _products(matrices: Sequence[Floats], origin: Floats, weights: Floats | None) -> Floats:
    """The weighted cross-products of the shifted columns and a last column of ones."""
    block = np.empty((len(matrices[0]), len(origin) + 1))
    np.concatenate(matrices, axis=1, out=block[:, :-1])
    block[:, -1] = 1.0
    block -= np.append(origin, 0.0)
    if weights is not None:
        block *= np.sqrt(weights)[:, None]
    return block.T @ block
