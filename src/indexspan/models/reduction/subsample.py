"""A bounded sample of the rows, which merges across chunks as the moments do."""

from dataclasses import dataclass

import numpy as np

from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.fingerprints import fingerprints

_MOST_CELLS = 1_000_000
_LEAST_ROWS, _MOST_ROWS = 1000, 10_000


@dataclass(frozen=True)
class Subsample:
    """The distinct rows with the lowest `tickets`, each with its copies' count, weights and squared weights summed.

    A ticket is a hash of the row, so the sample does not depend on the rows' order or on how they were split.
    """

    tickets: Ints
    x: Floats
    y: Floats
    counts: Floats
    weights: Floats
    squared_weights: Floats

    @classmethod
    def of_rows(
        cls, x: Floats, y: Floats, weights: Floats | None = None, frequencies: Floats | None = None
    ) -> "Subsample":
        counts = np.ones(len(x)) if frequencies is None else frequencies
        sums = (counts, counts) if weights is None else (counts * weights, counts * weights**2)
        return cls(tickets_of(x, y), x, y, counts, *sums)._lowest()

    def merge(self, other: "Subsample") -> "Subsample":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Subsample(*map(np.concatenate, pairs))._lowest()

    def take(self, rows: np.ndarray) -> "Subsample":
        return Subsample(*(values[rows] for values in vars(self).values()))

    def _lowest(self) -> "Subsample":
        ordered = np.sort(self.tickets)
        distinct = ordered[np.append(ordered[:-1] != ordered[1:], True)]
        low = np.flatnonzero(self.tickets <= distinct[: capacity(self.x.shape[1] + self.y.shape[1])][-1])
        tickets, first, copies = np.unique(self.tickets[low], return_index=True, return_inverse=True)
        sums = (np.bincount(copies, values[low]) for values in (self.counts, self.weights, self.squared_weights))
        return Subsample(tickets, self.x[low[first]], self.y[low[first]], *(s.astype(np.float64) for s in sums))


def capacity(width: int) -> int:
    """How many rows of this width are kept."""
    return min(max(_MOST_CELLS // width, _LEAST_ROWS), _MOST_ROWS)


def tickets_of(x: Floats, y: Floats) -> Ints:
    return fingerprints(x) + 3 * fingerprints(y)
