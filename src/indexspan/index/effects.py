"""An index's changes in the mean over a block of rows, and their gradient in its parameters."""

import numpy as np

from indexspan.index.engine import Predictor
from indexspan.index.fitted import Fitted
from indexspan.index.record import IndexFit
from indexspan.inference.effects import Case, End, ends_of, logarithm_of
from indexspan.numerics.arrays import Floats, Ints


class Block:
    """Some `rows` of a case under a `predictor`. A change moves few columns, so the index is only updated."""

    def __init__(self, fitted: Fitted, predictor: Predictor, record: IndexFit, case: Case, rows: Ints) -> None:
        self._fitted, self._predictor, self._record, self._case, self._rows = fitted, predictor, record, case, rows
        to_index, to_linear = fitted.whitening.parts
        self._coef, self._linear = to_index @ predictor.direction, to_linear @ predictor.linear
        self._x = np.asfortranarray(case.x[rows])
        self._centred = self._x - fitted.whitening.centre
        self._index = self._centred @ self._coef
        self._beside = self._centred @ self._linear + (0 if case.offset is None else case.offset[rows])

    def effects(self, shares: Floats) -> tuple[Floats, Floats]:
        """Each change's effect on each row, (n, k), and the gradients (q, k) of their sums times the `shares`."""
        changes, predictor = self._case.changes, self._predictor
        effects = np.zeros((len(shares), len(changes)), order="F")
        gradients = np.zeros((predictor.n_columns + len(predictor.coef), len(changes)))
        for k, change in enumerate(changes):
            for end in ends_of(change, self._x, self._rows, self._record.scales):
                values, gradient = self._at(end, shares * end.factor)
                effects[:, k] += end.factor * values
                gradients[:, k] += gradient
        return effects, gradients

    def _at(self, end: End, shares: Floats) -> tuple[Floats, Floats]:
        predictor, family, columns = self._predictor, self._fitted.weighting.family, end.columns
        movement = end.values - self._x[:, columns]
        index, beside = self._index + np.dot(movement, self._coef[columns]), self._beside + end.shift
        if len(predictor.linear):
            beside += np.dot(movement, self._linear[columns])
        heights, slopes = predictor.link.evaluate(index)
        mean = family.mean(heights[:, 0] + beside)
        values = np.clip(mean, *self._record.link.bounds)
        rates = shares * family.slope(mean) * (values == mean)
        if self._case.logarithm:
            values, rates = logarithm_of(values), rates / values

        def along_columns(weights: Floats, matrix: Floats) -> Floats:
            sums = weights @ self._centred
            sums[columns] += weights @ movement
            return sums @ matrix

        to_index, to_linear = self._fitted.whitening.parts
        turn = along_columns(rates * slopes, to_index)
        parts = [
            turn - predictor.direction * (turn @ predictor.direction),
            along_columns(rates, to_linear) if len(predictor.linear) else np.zeros(0),
            rates @ predictor.basis.evaluate(index)[0],
        ]
        return values, np.concatenate(parts)
