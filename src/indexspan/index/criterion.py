"""The leave-one-out criterion of a single index, and its minimisation over the direction and the bandwidth."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from indexspan.numerics.arrays import Floats
from indexspan.numerics.leave_out import BLOCK_ROWS, Groups, LeaveOutSums
from indexspan.numerics.parallel import map_threads, row_blocks
from indexspan.numerics.quasi_newton import minimise
from indexspan.numerics.smoother import Smoother

# Bandwidths are in standard deviations of the index.
WIDEST_BANDWIDTH = 3.0
_GRID_RATIO = 1.4
_DF_CHARGE = 4.0
_SMOOTH_ROWS = 5000

Loss = Callable[[Floats], tuple[float, Floats]]


def narrowest_bandwidth(n_groups: int) -> float:
    """Below this the criterion has spurious dips, where a few rows happen to predict each other."""
    return 0.14 * n_groups**-0.2


def squared_error(y: Floats, weights: Floats) -> Loss:
    """The weighted mean squared error of fitted values, and its derivatives."""
    shares = weights / weights.sum()

    def loss(fitted: Floats) -> tuple[float, Floats]:
        errors = fitted - y
        pull = shares * errors
        return float(pull @ errors), 2 * pull

    return loss


def bernoulli_loss(y: Floats, weights: Floats) -> Loss:
    """The weighted mean of minus the log-likelihood of fitted probabilities, kept half a row from 0 and 1."""
    shares, margin = weights / weights.sum(), 0.5 / len(y)

    def loss(fitted: Floats) -> tuple[float, Floats]:
        p = np.clip(fitted, margin, 1 - margin)
        value = -shares @ (y * np.log(p) + (1 - y) * np.log1p(-p))
        return float(value), shares * (p - y) / (p * (1 - p)) * (p == fitted)

    return loss


@dataclass(frozen=True)
class Optimum:
    """A unit direction in whitened coordinates, with its bandwidth and its criterion."""

    direction: Floats
    bandwidth: float
    loss: float


class Criterion:
    """`loss` of the fits that `smoother` makes of `response` on an index, each without the row's own group."""

    def __init__(
        self, response: Floats, weights: Floats, groups: Groups, smoother: Smoother, loss: Loss, n_jobs: int | None = 1
    ) -> None:
        self._values = np.column_stack([weights, weights * response])
        self.groups, self._smoother, self._loss, self._n_jobs = groups, smoother, loss, n_jobs

    def fitted(self, index: Floats, bandwidth: float) -> Floats:
        sums = self._sums(index / bandwidth).sums
        blocks = row_blocks(len(index), BLOCK_ROWS)
        fits = map_threads(lambda rows: self._smoother.fit(sums[rows], bandwidth).values, blocks, self._n_jobs)
        return np.concatenate(fits)[:, 0]

    def value(self, index: Floats, bandwidth: float) -> float:
        return self._loss(self.fitted(index, bandwidth))[0]

    def with_gradient(self, positions: Floats, bandwidth: float) -> tuple[float, Floats]:
        """The criterion and its exact gradient in the `positions`, which are the index over the bandwidth."""
        sums = self._sums(positions)
        fit = self._smoother.fit(sums.sums, bandwidth)
        value, pull = self._loss(fit.values[:, 0])
        return value, sums.gradient(pull[:, None, None] * fit.partials)

    def _sums(self, positions: Floats) -> LeaveOutSums:
        return LeaveOutSums(positions, self._values, self.groups, self._smoother.order, self._n_jobs)

    def descend(
        self,
        z: Floats,
        start: Floats,
        bandwidth: float,
        tolerance: float,
        metric: Floats | None = None,
        arrived: Callable[[Floats], bool] = lambda direction: False,
    ) -> Optimum:
        """The nearest minimum at a fixed bandwidth, which applies to directions of unit length in `metric`."""

        def objective(direction: Floats) -> tuple[float, Floats]:
            normal = direction if metric is None else metric @ direction
            square = direction @ normal
            scale = 1 / (bandwidth * np.sqrt(square))
            value, pull = self.with_gradient(
                z @ (direction * scale), float(1 / (scale * np.sqrt(direction @ direction)))
            )
            gradient = (pull @ z) * scale
            return value, gradient - normal * (gradient @ direction / square)

        direction, loss = minimise(objective, start, tolerance, arrived)
        direction = direction / np.linalg.norm(direction)
        return Optimum(
            direction, bandwidth * (1 if metric is None else float(direction @ metric @ direction) ** 0.5), loss
        )

    def minimise_jointly(self, z: Floats, start: Floats, bandwidth: float, tolerance: float) -> Optimum:
        """The minimum in the direction and the bandwidth together, from a start and a bandwidth that suits it.

        With the direction free, dips appear at wider bandwidths than they do otherwise, so the floor is higher.
        Near it the criterion of a small sample is rough, and is descended from several points.
        """
        narrowest = narrowest_bandwidth(self.groups.count)
        floor = float(np.clip(bandwidth / 1.5, narrowest, 2 * narrowest))
        optima = [self._descend_jointly(z, start, bandwidth, floor, tolerance)]
        if len(z) < _SMOOTH_ROWS and z.shape[1] > 1:
            tries = [self.descend(z, start, share * floor, 1000 * tolerance) for share in (1, 1.25, 1.6)]
            narrow = min(tries, key=lambda optimum: optimum.loss)
            if narrow.loss < optima[0].loss:
                optima.append(self._descend_jointly(z, narrow.direction, narrow.bandwidth, floor, tolerance))
        return min(optima, key=lambda optimum: optimum.loss)

    def _descend_jointly(self, z: Floats, start: Floats, bandwidth: float, floor: float, tolerance: float) -> Optimum:
        low, high = np.log([floor, WIDEST_BANDWIDTH])
        middle, half_range = (low + high) / 2, (high - low) / 2

        def unpack(point: Floats) -> tuple[Floats, float]:
            return point[:-1] / np.linalg.norm(point[:-1]), float(np.exp(middle + half_range * np.sin(2 * point[-1])))

        def objective(point: Floats) -> tuple[float, Floats]:
            direction, width = unpack(point)
            value, pull = self.with_gradient(z @ (direction / width), bandwidth)
            gradient = pull @ z / width
            radial = gradient @ direction
            tangent = (gradient - radial * direction) / np.linalg.norm(point[:-1])
            return value, np.append(tangent, -radial * 2 * half_range * np.cos(2 * point[-1]))

        angle = np.arcsin(np.clip((np.log(bandwidth) - middle) / half_range, -0.98, 0.98)) / 2
        point, loss = minimise(objective, np.append(start, angle), tolerance)
        return Optimum(*unpack(point), loss)

    def choose_bandwidth(self, index: Floats, start: float) -> float:
        """Walk a geometric grid from `start` until two steps each way fail to improve, then interpolate."""
        count = self.groups.count
        charge = _DF_CHARGE / np.sqrt(count * len(index))
        low, high = narrowest_bandwidth(count), WIDEST_BANDWIDTH
        grid = low * (high / low) ** np.linspace(0, 1, 1 + round(np.log(high / low) / np.log(_GRID_RATIO)))
        scores: dict[int, float] = {}
        best = int(np.argmin(np.abs(np.log(grid / start))))
        while pending := [k for k in range(max(best - 1, 0), min(best + 3, len(grid))) if k not in scores]:
            for k in pending:
                # The direction has already been fitted to any wiggles, so each degree of freedom is charged again.
                scores[k] = self.value(index, float(grid[k])) * (1 + charge / grid[k])
            best = min(scores, key=scores.__getitem__)
        if best in (0, len(grid) - 1):
            return (low, high)[best > 0]
        below, at, above = scores[best - 1], scores[best], scores[best + 1]
        shift = (below - above) / (2 * (below - 2 * at + above) or 1)
        return float(grid[best] * (grid[1] / grid[0]) ** shift)
