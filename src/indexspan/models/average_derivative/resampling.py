"""The slope under reweighted rows, for the bootstrap."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from indexspan.models.average_derivative.cells import estimate_shifts
from indexspan.models.average_derivative.correction import Pilot
from indexspan.models.average_derivative.derivatives import unit
from indexspan.models.average_derivative.design import Design
from indexspan.models.average_derivative.estimation import Problem
from indexspan.numerics.arrays import Floats


@dataclass(frozen=True)
class Resampler:
    """Refits at a fixed bandwidth. Each draw's distance from the estimate `centre` is multiplied by the matrix
    `recount`, so that the draws count the quadratic term of the variance as often as the fit does.
    """

    design: Design
    refit: Callable[[Design, Floats], Floats]
    centre: Floats
    recount: Floats

    @classmethod
    def of(cls, problem: Problem, bandwidth: float, order: int) -> "Resampler":
        design, settings, derivatives = problem.design, problem.settings, problem.differentiate(bandwidth, order)
        pilot = problem.pilot() if settings.instrumental else None
        # Reweighting the pairs counts that term three times; reweighting the rows of a fixed instrument, once.
        if pilot is None:
            refit, before = partial(_from_pairs, problem, bandwidth, order), 3
        else:
            refit, before = partial(_from_instrument, pilot, derivatives.slope_instrument()), 1
        after = 1 if settings.small_bandwidth else 2
        recount = problem.leading(derivatives).recounting(design.points.clusters, before, after)
        return cls(design, refit, refit(design, np.ones(len(design.y))), recount)

    def __call__(self, multipliers: Floats) -> tuple[Floats, float]:
        """A multiple of the coefficients (p,), in the user's units, and how much longer it is than the estimate."""
        multipliers = multipliers[self.design.order]
        points = replace(self.design.points, weights=self.design.points.weights * multipliers)
        design = replace(self.design, points=points)
        slope = self.centre + (self.refit(design, multipliers) - self.centre) @ self.recount
        direction, growth = unit(slope), float(np.linalg.norm(slope) / (np.linalg.norm(self.centre) + 1e-300))
        if points.cells is not None:
            direction = np.append(direction, estimate_shifts(points, direction, design.dummies, design.y).coef)
        return design.to_user() @ direction, growth


def _from_pairs(problem: Problem, bandwidth: float, order: int, design: Design, _: Floats) -> Floats:
    derivatives = problem.differentiate(bandwidth, order, design.points)
    if problem.settings.instrumental:
        return design.y @ derivatives.slope_instrument()
    return design.y @ derivatives.instrument() / derivatives.mean_weight()


def _from_instrument(pilot: Pilot, instrument: Floats, design: Design, multipliers: Floats) -> Floats:
    direction = pilot.reweighted(multipliers).correct(instrument * multipliers[:, None]).direction
    # As in the fit, the direction points the way of the slope.
    return direction * np.copysign(1, design.y @ instrument @ pilot.direction)
