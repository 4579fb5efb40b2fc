"""Limits beyond which a value is wild."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from indexspan.numerics.arrays import Floats
from indexspan.numerics.parallel import compiled

WIDTH = 10


@dataclass(frozen=True)
class Fences:
    """For each column, a `reach` ten times as far from its `middle` as all but 5% of its other values."""

    middle: Floats
    reach: Floats

    @classmethod
    def around(cls, values: Floats) -> "Fences":
        """From `values` (n, k), in which NaN is passed over."""
        columns, seen = np.arange(values.shape[1]), np.count_nonzero(~np.isnan(values), axis=0)
        middle = np.sort(values, axis=0)[seen // 2, columns]
        distances = np.sort(np.abs(values - middle), axis=0)
        # Values at the median are passed over, since a column may be mostly one value.
        others = np.count_nonzero(distances > 0, axis=0)
        typical = distances[seen - 1 - np.minimum(1 + others // 20, others), columns]
        return cls(middle, np.where(others >= 10, WIDTH * typical, np.inf))

    def distances(self, values: Floats) -> Floats:
        """How far each value is from the middle, where the fence is at 1. NaN gives 0."""
        return np.fmax(np.abs(values - self.middle) / self.reach, 0)

    def farthest(self, values: Floats) -> Floats:
        """The greatest of each row's `distances`."""
        return _farthest(values, self.middle, 1 / self.reach)

    def enclose(self, values: Floats) -> NDArray[np.bool_]:
        return self.farthest(values) <= 1

    def clip(self, values: Floats) -> Floats:
        """The values, winsorised."""
        return np.clip(values, self.middle - self.reach, self.middle + self.reach)


@compiled
def _farthest(values: Floats, middle: Floats, steps: Floats) -> Floats:
    farthest = np.zeros(len(values))
    for i in range(len(values)):
        most = 0.0
        for j in range(values.shape[1]):
            distance = abs(values[i, j] - middle[j]) * steps[j]
            most = distance if distance > most else most
        farthest[i] = most
    return farthest
