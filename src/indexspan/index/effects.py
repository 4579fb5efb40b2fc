"""An index's changes in the mean over a block of rows, and their gradient in its parameters."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from indexspan.index.engine import Predictor
from indexspan.index.fitted import Fitted
from indexspan.index.record import IndexFit
from indexspan.inference.effects import Case, Change, ends_of, in_rows, logarithm_of
from indexspan.numerics.arrays import Floats, Ints

# For the second derivatives, on an index of unit variance and as a share of the predictor's spread.
_STEP = 1e-5


class _State(NamedTuple):
    """Each row's mean, or its logarithm, and its derivatives in the index, the linear part and the link's `coef`."""

    values: Floats
    by_index: Floats
    by_linear: Floats
    by_coef: Floats


class Block:
    """Some `rows` of a case under a `predictor`. A change moves few columns, so the index is only updated."""

    def __init__(self, fitted: Fitted, predictor: Predictor, record: IndexFit, case: Case, rows: Ints) -> None:
        self._fitted, self._predictor, self._record, self._case, self._rows = fitted, predictor, record, case, rows
        to_index, to_linear = fitted.whitening.parts
        self._coef, self._linear = to_index @ predictor.direction, to_linear @ predictor.linear
        self._x = case.x[rows]
        self._centred = self._x - fitted.whitening.centre
        self._index = self._centred @ self._coef
        self._beside = self._centred @ self._linear + (0 if case.offset is None else case.offset[rows])

    def effects(self, shares: Floats) -> tuple[Floats, Floats]:
        """Each change's effect on each row, (n, k), and the gradients (q, k) of their sums times the `shares`."""
        found = [
            self._derivative(change, shares)
            if change.columns and change.before is None
            else self._difference(change, shares)
            for change in self._case.changes
        ]
        effects, gradients = zip(*found, strict=True)
        return np.array(effects).T, np.array(gradients).T

    def _difference(self, change: Change, shares: Floats) -> tuple[Floats, Floats]:
        effects, gradients = [], []
        for columns, values, shift, factor in ends_of(change, self._x, self._rows, self._record.scales):
            movement, weights = values - self._x[:, columns], shares * factor
            if movement.any() or shift.any():
                state = self._state(
                    np.dot(movement, self._coef[columns]), np.dot(movement, self._linear[columns]) + shift
                )
            else:
                state = self._unmoved
            effects.append(factor * state.values)
            gradients += [self._gradient(state, weights), self._through(columns, movement, state, weights)]
        return sum(effects[1:], effects[0]), np.sum(gradients, axis=0)

    def _derivative(self, change: Change, shares: Floats) -> tuple[Floats, Floats]:
        """By the chain rule, so that all the variables share a few evaluations of the link."""
        columns, rates, state = change.columns, in_rows(change.after, self._rows), self._unmoved
        of_index = np.dot(rates, self._coef[columns])
        of_linear = np.dot(rates, self._linear[columns]) + in_rows(change.shifts[1], self._rows)
        effect = of_index * state.by_index
        gradient = self._through(columns, rates, state, shares) + self._gradient(self._along_index, shares * of_index)
        if of_linear.any():
            effect += of_linear * state.by_linear
            gradient += self._gradient(self._along_linear, shares * of_linear)
        return effect, gradient

    @cached_property
    def _unmoved(self) -> _State:
        return self._state(0.0, 0.0)

    @cached_property
    def _along_index(self) -> _State:
        return self._rate(self._state(_STEP, 0.0), _STEP)

    @cached_property
    def _along_linear(self) -> _State:
        step = _STEP * (np.ptp(self._predictor.link.values) or 1.0)
        return self._rate(self._state(0.0, step), step)

    def _rate(self, moved: _State, step: float) -> _State:
        # A row that crosses a bound within the step has a kink there, not a second derivative.
        factor = ((moved.by_linear != 0) & (self._unmoved.by_linear != 0)) / step
        return _State(*(((after - before).T * factor).T for after, before in zip(moved, self._unmoved, strict=True)))

    def _state(self, to_index: Floats | float, to_linear: Floats | float) -> _State:
        predictor, family, index = self._predictor, self._fitted.weighting.family, self._index + to_index
        heights, slopes = predictor.link.evaluate(index)
        mean = family.mean(heights[:, 0] + self._beside + to_linear)
        values = np.clip(mean, *self._record.link.bounds)
        rates = family.slope(mean) * (values == mean)
        if self._case.logarithm:
            values, rates = logarithm_of(values), rates / values
        basis = predictor.basis.evaluate(index)[0]
        basis *= rates[:, None]
        return _State(values, rates * slopes, rates, basis)

    def _gradient(self, state: _State, weights: Floats) -> Floats:
        """That of the weighted sum of the state's values, at the unmoved columns."""
        linear = (weights * state.by_linear) @ self._centred if len(self._predictor.linear) else 0 * self._linear
        return self._in_parameters((weights * state.by_index) @ self._centred, linear, weights @ state.by_coef)

    def _through(self, columns: list[int], movement: Floats, state: _State, weights: Floats) -> Floats:
        """What the movement of some columns adds to that gradient."""
        sums, movement = np.zeros((2, len(self._coef))), np.broadcast_to(movement, (len(weights), len(columns)))
        sums[:, columns] = [np.einsum("i,i,ij->j", weights, it, movement) for it in (state.by_index, state.by_linear)]
        return self._in_parameters(sums[0], sums[1], np.zeros(len(self._predictor.coef)))

    def _in_parameters(self, by_coef: Floats, by_linear_coef: Floats, by_link: Floats) -> Floats:
        (to_index, to_linear), direction = self._fitted.whitening.parts, self._predictor.direction
        turn = by_coef @ to_index
        return np.concatenate([turn - direction * (turn @ direction), by_linear_coef @ to_linear, by_link])
