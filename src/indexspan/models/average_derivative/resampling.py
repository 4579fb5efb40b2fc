"""The slope under reweighted rows, for the bootstrap."""

from dataclasses import replace

import numpy as np

from indexspan.models.average_derivative.correction import solve
from indexspan.models.average_derivative.derivatives import unit
from indexspan.models.average_derivative.estimation import Differentiator
from indexspan.models.average_derivative.pilot import Pilot
from indexspan.models.average_derivative.propagation import shifting_pilot, shifting_step, shifts_of
from indexspan.numerics.arrays import Floats


class Resampler:
    """Refits at a fixed bandwidth, with any link as smooth as it was.

    Each draw's distance from the estimate is rescaled, so that the draws count the quadratic term of the variance as
    often as the fit does.
    """

    def __init__(self, differentiator: Differentiator, bandwidth: float, order: int) -> None:
        coordinates, settings, derivatives = (
            differentiator.coordinates,
            differentiator.settings,
            differentiator.differentiate(bandwidth, order),
        )
        self._differentiator, self._bandwidth, self._order = differentiator, bandwidth, order
        self._pilot = differentiator.pilot() if settings.instrumental else None
        self._instrument = np.zeros(0) if self._pilot is None else derivatives.slope_instrument()
        self._centre, q = self._refit(np.ones(len(coordinates.y))), len(coordinates.continuous)
        # Reweighting the pairs counts that term three times; reweighting the rows of a fixed instrument, once.
        before, after = 3 if self._pilot is None else 1, 1 if settings.small_bandwidth else 2
        self._recount = np.eye(len(self._centre))
        self._recount[:q, :q] = differentiator.leading(derivatives).recounting(
            coordinates.points.clusters, before, after
        )
        self._shifting: Pilot | None = None
        if self._pilot is not None:
            # Reweighted residuals are too small by the share of the rows that the fit has used up.
            self._recount /= np.sqrt(max(1 - (len(self._centre) + 2) / len(coordinates.y), 0.1))
        elif len(coordinates.discrete):
            self._shifting = shifting_pilot(coordinates, unit(self._centre))

    def __call__(self, multipliers: Floats) -> tuple[Floats, float]:
        """A multiple of the coefficients (p,), in the user's units, and how much longer it is than the estimate."""
        coordinates = self._differentiator.coordinates
        multipliers = multipliers[coordinates.order]
        slope = self._centre + (self._refit(multipliers) - self._centre) @ self._recount
        growth = float(np.linalg.norm(slope) / (np.linalg.norm(self._centre) + 1e-300))
        direction = unit(slope)
        if self._shifting is not None:
            rows = replace(self._shifting.rows, x=coordinates.rows(coordinates.points.x @ direction[:, None]).x)
            direction = np.append(direction, shifts_of(shifting_step(replace(self._shifting, rows=rows), multipliers)))
        return coordinates.to_user() @ direction, growth

    def _refit(self, multipliers: Floats) -> Floats:
        if self._pilot is not None:
            return solve(self._pilot, self._instrument, multipliers).slope[0]
        coordinates = self._differentiator.coordinates
        points = replace(coordinates.points, weights=coordinates.points.weights * multipliers)
        derivatives = self._differentiator.differentiate(self._bandwidth, self._order, points)
        if self._differentiator.settings.instrumental:
            return coordinates.y @ derivatives.slope_instrument()
        return coordinates.y @ derivatives.instrument() / derivatives.mean_weight()
