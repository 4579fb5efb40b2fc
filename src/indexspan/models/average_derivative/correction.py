"""Taking the smoothing bias out of the instrumental-variable slope's direction.

At any bandwidth the average derivative is linear in the response. Applied to a pilot's noise-free fitted values, it
shows the error that smoothing makes on these very predictors, whatever their distribution. The corrected direction is
the one at which the data and the fitted values have the same average derivative across the index.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from indexspan.models.average_derivative.cells import first_shifts
from indexspan.models.average_derivative.derivatives import unit
from indexspan.models.average_derivative.design import Design
from indexspan.models.average_derivative.spline import Spline, Tangent, add_to_index, fit_spline, resist_outliers
from indexspan.numerics.arrays import Floats

# The pilot takes up to this many rounds of this many Gauss–Newton steps, and chooses its knots afresh after each.
_ROUNDS, _STEPS = 2, 3


@dataclass(frozen=True)
class Correction:
    """A `direction` (q,) of about unit length, what each row adds to its error (n, q), and the dummies' steps (d,)."""

    direction: Floats
    influence: Floats
    shifts: Floats


@dataclass(frozen=True)
class Pilot:
    """A rough single-index fit. The continuous part of its index is the unit vector `direction` (q,).

    The `tangent` is for turning it towards each of the axes `across` (q, q − 1), and then for the dummies' shifts.
    """

    design: Design
    direction: Floats
    link: Spline
    across: Floats
    tangent: Tangent

    @classmethod
    def at(cls, design: Design, direction: Floats, link: Spline) -> "Pilot":
        across, columns = _turns(design, direction)
        return cls(design, direction, link, across, Tangent.of(link, columns, design.y, design.points.clusters))

    def reweighted(self, multipliers: Floats) -> "Pilot":
        link = fit_spline(self.link.index, self.design.y, self.link.weights * multipliers, self.link.basis.size)
        return Pilot.at(self.design, self.direction, link)

    def step(self, instrument: Floats) -> Correction:
        """One Newton step, from the slope's `instrument` (n, q). To first order, the pilot's own error drops out."""
        tangent, n_turns = self.tangent, self.across.shape[1]
        gains = tangent.spline.blind(instrument @ self.across)
        gains = np.hstack([gains, tangent.scores[:, n_turns:] * tangent.spline.weights[:, None]])
        inverse = np.linalg.pinv(gains.T @ tangent.scores)
        step = inverse @ (tangent.residuals @ gains)
        gains *= tangent.left_out[:, None]
        influence = gains @ (self.across @ inverse[:n_turns]).T
        return Correction(self.direction + self.across @ step[:n_turns], influence, step[n_turns:])

    def correct(self, instrument: Floats) -> Correction:
        """Two steps. At the pilot itself, which was fitted to the noise, the standard errors would be too small."""
        design, link = self.design, self.link
        direction, shifts = attrgetter("direction", "shifts")(self.step(instrument))
        index = link.index + design.points.x @ (direction - self.direction) + design.dummies @ shifts
        link = fit_spline(index / np.linalg.norm(direction), design.y, link.weights, link.basis.size)
        return Pilot.at(design, unit(direction), link).step(instrument)


def fit_pilot(design: Design, starts: Iterable[Floats]) -> Pilot:
    """Least squares against a spline, from the best of these directions."""
    points, y, q = design.points, design.y, len(design.continuous)
    fits = ((start, first_shifts(points, start, design.dummies, y)[1]) for start in starts)
    direction, link = min(fits, key=lambda fit: fit[1].loss)
    link, weights = resist_outliers(link, y, points.weights)
    for _ in range(_ROUNDS):
        across, columns = _turns(design, direction)
        step, moved = add_to_index(link, columns, y, weights, _STEPS)
        turned, size = direction + across @ step[: q - 1], link.basis.size
        direction, link = unit(turned), fit_spline(moved.index / np.linalg.norm(turned), y, weights)
        # A better direction can show bends that the first one blurred, and those can turn it again.
        if link.basis.size <= size:
            break
    return Pilot.at(design, direction, link)


def _turns(design: Design, direction: Floats) -> tuple[Floats, Floats]:
    """Axes across the direction, and the columns that can be added to its index: those axes', then the dummies."""
    across = np.linalg.svd(direction[None])[2][1:].T
    return across, np.hstack([design.points.x @ across, design.dummies])
