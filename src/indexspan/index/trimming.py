"""Which rows estimate the coefficients. The choice rests on the predictors alone, so it adds no bias."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from indexspan.index.preparation import Prepared, Whitening
from indexspan.index.rows import Rows
from indexspan.numerics.arrays import Floats
from indexspan.numerics.blocks import Blocks
from indexspan.numerics.fences import Fences


@dataclass(frozen=True)
class IndexRange:
    """Limits on a first estimate of the index, which stay fixed while the coefficients move."""

    direction: Floats
    low: float
    high: float

    def holds(self, whitened: Rows) -> NDArray[np.bool_]:
        index = whitened.x[:, : len(self.direction)] @ self.direction
        return (index >= self.low) & (index <= self.high)

    def select(self, whitened: Rows) -> Rows:
        return whitened.take(self.holds(whitened))


@dataclass(frozen=True)
class Trimming:
    fences: Fences | None = None
    ends: IndexRange | None = None

    def keep(self, rows: Rows, whitening: Whitening) -> NDArray[np.bool_]:
        """Which of these rows, in the user's units, are kept."""
        kept = np.ones(len(rows.y), dtype=bool) if self.fences is None else self.fences.enclose(rows.x)
        return kept if self.ends is None else kept & self.ends.holds(whitening.whiten(rows))


def trim(prepared: Prepared, direction: Floats, share: float | None) -> tuple[Trimming, Blocks[Rows], Rows]:
    """The trimming for `IndexOptions.trim`, with all the rows and the tuning rows that it keeps."""
    if share == 0:
        return Trimming(), prepared.everything, prepared.tuning
    fences = prepared.fences if prepared.n_far else None
    if share is None:
        return Trimming(fences), prepared.near, prepared.tuning
    low, high = np.quantile(prepared.tuning.x[:, : len(direction)] @ direction, [share / 2, 1 - share / 2])
    ends = IndexRange(direction, float(low), float(high))
    return Trimming(fences, ends), prepared.near.derive(ends.select), ends.select(prepared.tuning)
