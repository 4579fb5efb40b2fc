"""Smooth functions of one variable, stored as values and slopes at knots."""

from dataclasses import dataclass

import numpy as np

from indexspan.numerics.arrays import Floats
from indexspan.numerics.parallel import compiled


@dataclass(frozen=True)
class Curve:
    """Cubic Hermite interpolants that share at least two sorted `knots`; `values` and `slopes` are (knots, curves).

    Beyond the knots a curve leaves with its last slope. With a finite `reach`, it levels off within about that.
    """

    knots: Floats
    values: Floats
    slopes: Floats
    reach: float = np.inf

    def evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        """Every curve's values, (points, curves), and the first curve's slopes, (points,)."""
        heights = np.empty((len(points), self.values.shape[1]))
        return heights, self.evaluate_into(points, heights)

    def evaluate_into(self, points: Floats, matrix: Floats) -> Floats:
        """`evaluate`, with the values written into the last columns of a `matrix`."""
        return _evaluate(self.knots, self.values, self.slopes, self.reach, points, matrix)

    def __call__(self, points: Floats) -> Floats:
        return self.evaluate(points)[0][:, 0]

    def combine(self, coef: Floats) -> "Curve":
        """The one curve that is the sum of these, each times its coefficient."""
        return Curve(self.knots, self.values @ coef[:, None], self.slopes @ coef[:, None], self.reach)

    def rescaled(self, across: float, up: float = 1.0, shift: float = 0.0) -> "Curve":
        """`shift` plus `up` times the curves, as functions of `across` times the variable."""
        order = slice(None, None, 1 if across > 0 else -1)
        knots, values, slopes = across * self.knots[order], up * self.values[order], self.slopes[order] * (up / across)
        return Curve(knots, values + shift, slopes, self.reach * abs(across))

    def first(self) -> "Curve":
        return Curve(self.knots, self.values[:, :1].copy(), self.slopes[:, :1].copy(), self.reach)

    def clip(self, low: Floats | float, high: Floats | float) -> "Curve":
        inside = (self.values > low) & (self.values < high)
        return Curve(self.knots, np.clip(self.values, low, high), self.slopes * inside, self.reach)


@compiled
def _interval(knots: Floats, point: float) -> int:
    """Bisection, written so that it compiles without branches."""
    left, size = 0, len(knots) - 1
    while size > 1:
        half = size >> 1
        left += half * (knots[np.uint64(left + half)] <= point)
        size -= half
    return left


@compiled
def _evaluate(knots: Floats, values: Floats, slopes: Floats, reach: float, points: Floats, matrix: Floats) -> Floats:
    first_slopes, last, count = np.empty(len(points)), len(knots) - 1, np.uint64(values.shape[1])
    skipped = np.uint64(matrix.shape[1]) - count
    for i in range(len(points)):
        point = points[i]
        if not knots[0] <= point < knots[last]:
            end = 0 if point < knots[0] else last
            bend = np.tanh((point - knots[end]) / reach)
            run = reach * bend if reach < np.inf else point - knots[end]
            for curve in range(count):
                matrix[i, skipped + curve] = values[end, curve] + slopes[end, curve] * run
            first_slopes[i] = slopes[end, 0] * (1 - bend * bend)
            continue
        left = _interval(knots, point)
        a, b = np.uint64(left), np.uint64(left + 1)
        width = knots[b] - knots[a]
        t = (point - knots[a]) / width
        rise, leave, arrive = t * t * (3 - 2 * t), width * t * (1 - t) ** 2, width * t * t * (t - 1)
        for curve in range(count):
            start = values[a, curve]
            matrix[i, skipped + curve] = (
                start + rise * (values[b, curve] - start) + leave * slopes[a, curve] + arrive * slopes[b, curve]
            )
        chord = (values[b, 0] - values[a, 0]) / width
        first_slopes[i] = (
            6 * t * (1 - t) * chord + (1 - t) * (1 - 3 * t) * slopes[a, 0] + t * (3 * t - 2) * slopes[b, 0]
        )
    return first_slopes
