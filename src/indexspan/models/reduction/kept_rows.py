"""A bounded sample of the rows, which merges across chunks as the moments do."""

from dataclasses import dataclass

import numpy as np

from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.fingerprints import fingerprints

_MOST_CELLS = 1_000_000
_LEAST_ROWS, _MOST_ROWS = 1000, 10_000


@dataclass(frozen=True)
class KeptRows:
    """The distinct rows with the lowest `tickets`, each with the total weight of its copies.

    A ticket is a hash of the row, so the sample does not depend on the rows' order or on how they were split.
    """

    tickets: Ints
    x: Floats
    y: Floats
    weights: Floats

    @classmethod
    def of_rows(cls, x: Floats, y: Floats, weights: Floats | None = None) -> "KeptRows":
        tickets = fingerprints(x) + 3 * fingerprints(y)
        return cls(tickets, x, y, np.ones(len(x)) if weights is None else weights)._lowest()

    def merge(self, other: "KeptRows") -> "KeptRows":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return KeptRows(*map(np.concatenate, pairs))._lowest()

    def _lowest(self) -> "KeptRows":
        size = min(max(_MOST_CELLS // (self.x.shape[1] + self.y.shape[1]), _LEAST_ROWS), _MOST_ROWS)
        ordered = np.sort(self.tickets)
        last = ordered[np.append(ordered[:-1] != ordered[1:], True)][:size][-1]
        low = np.flatnonzero(self.tickets <= last)
        tickets, first, copies = np.unique(self.tickets[low], return_index=True, return_inverse=True)
        weights = np.bincount(copies, self.weights[low]).astype(np.float64)
        return KeptRows(tickets, self.x[low[first]], self.y[low[first]], weights)
