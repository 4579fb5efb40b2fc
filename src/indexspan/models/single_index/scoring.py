"""The efficient score of the index: Newton's method on it, and the sandwich covariance from it.

With s_i = (g′(v_i) (z_i − E[z|v_i]), linear columns − their means given v_i), the estimate solves Σ w_i s_i e_i = 0.
That is the criterion's first-order condition without the noise that differentiating the smoother adds to it.
"""

from dataclasses import dataclass

import numpy as np

from indexspan.models.single_index.normalisation import Bandwidth
from indexspan.models.single_index.rows import Blocks, Rows
from indexspan.models.single_index.working import Linearised, Mean, Working
from indexspan.numerics.arrays import Floats
from indexspan.numerics.curve import Curve
from indexspan.numerics.kernel_sums import Grid, merge, spread
from indexspan.numerics.smoother import Smoother

SCORE_SMOOTHER = Smoother(2, ridge=8.0)
_LONGEST_STEP = 0.3
_MOST_STEPS = 40


def score_bandwidth(mean: Mean) -> float:
    """The quadratic has less bias than the link's smoother, and spends that on a wider window."""
    return min(max(1.9 * mean.bandwidth, 0.015), 5.0)


def smooth(
    blocks: Blocks[Linearised], smoother: Smoother, bandwidth: float, *, predictors: bool = False, per_node: int = 2
) -> tuple[Curve, Floats]:
    """The response's curve, followed by each predictor's if asked, and the equivalent kernels at the knots."""

    def spread_block(block: Linearised) -> tuple[Grid, float, float] | None:
        if not len(block.index):
            return None
        values = np.empty((len(block.index), 2 + (block.rows.x.shape[1] if predictors else 0)))
        values[:, 0], values[:, 1] = block.weights, block.weights * block.response
        if predictors:
            np.multiply(block.rows.x, block.weights[:, None], out=values[:, 2:])
        return spread(block.index / bandwidth, values), block.index.min(), block.index.max()

    grids, lows, highs = zip(*filter(None, blocks.map(spread_block)), strict=True)
    return smoother.tabulate(merge(grids), bandwidth, (min(lows), max(highs)), per_node)


def leverage(block: Linearised, curves: Curve, kernels: Floats) -> Floats:
    """Each row's weight in its own fit, capped so that an isolated row's residual is not blown up."""
    at_zero = np.ascontiguousarray(kernels[:, :1])
    return np.minimum(block.weights * Curve(curves.knots, at_zero, 0 * at_zero, 1.0)(block.index), 0.8)


@dataclass(frozen=True)
class Scores:
    """The score equations, linearised at one estimate. `bread` inverts their Jacobian over the free directions."""

    blocks: Blocks[Linearised]
    curves: Curve
    kernels: Floats
    n_index: int
    bread: Floats

    def at(self, block: Linearised) -> tuple[Floats, Floats]:
        """The rows' s_i, (n, p), and their residuals."""
        return _score_rows(block, self.curves, self.n_index)[:2]

    def influence(self, block: Linearised, clustered: bool) -> tuple[Floats, Floats]:
        """Each row's share of the estimate's error, (n, p), and its residual as if it had been left out.

        Plain residuals are too small by the leverage of the link and of the coefficients, so both are undone.
        """
        scores, residuals = self.at(block)
        residuals /= 1 - leverage(block, self.curves, self.kernels)
        levers = (scores @ self.bread) * block.weights[:, None]
        shift = levers * residuals[:, None]
        if clustered:
            shift = sum_by_cluster(shift, block.rows.local_group)[block.rows.local_group]
        residuals += np.einsum("ij,ij->i", scores, shift)
        return levers * residuals[:, None], residuals

    def unit_influence(self, block: Linearised, clustered: bool) -> Floats:
        """The share of each independent unit: a cluster, or a row."""
        influence = self.influence(block, clustered)[0]
        return sum_by_cluster(influence, block.rows.local_group) if clustered else influence

    def covariance(self, clustered: bool) -> Floats:
        def meat(block: Linearised) -> Floats:
            units = self.unit_influence(block, clustered)
            return units.T @ units

        return np.sum(self.blocks.map(meat), axis=0)


def sum_by_cluster(values: Floats, clusters: np.ndarray) -> Floats:
    """Column sums of `values` (n, k) within clusters that are coded 0, 1, …."""
    return np.column_stack([np.bincount(clusters, column) for column in values.T])


@dataclass(frozen=True)
class NewtonStep:
    """A step for (direction, linear), with its length and that of the link's change in standard errors."""

    scores: Scores
    step: Floats
    length: float


def newton_step(blocks: Blocks[Rows], mean: Mean, working: Working, n_index: int, turn: bool = True) -> NewtonStep:
    """One step from `mean`. Unless it may `turn` the direction, only the linear part moves."""
    linearised, bandwidth = blocks.derive(lambda rows: working.linearise(rows, mean)), score_bandwidth(mean)
    curves, kernels = smooth(linearised, SCORE_SMOOTHER, bandwidth, predictors=True)

    def accumulate(block: Linearised) -> tuple[Floats, Floats, Floats]:
        scores, residuals, slopes = _score_rows(block, curves, n_index)
        pull = block.weights * residuals
        drift = block.response - residuals - mean.link(block.index) if working.iterative else 0 * residuals
        totals = np.array([len(pull), pull @ residuals, block.information @ drift**2, block.weights @ slopes**2])
        return scores.T @ (scores * block.information[:, None]), pull @ scores, totals

    jacobian, score, totals = (np.sum(parts, axis=0) for parts in zip(*linearised.map(accumulate), strict=True))
    count, squares, drift, slope_squares = totals
    variance, in_index = squares / count + 1e-24, np.arange(len(score)) < n_index
    bread = _invert(jacobian, np.eye(len(score)) - np.outer(mean.direction, mean.direction))
    step = (bread if turn else _invert(jacobian, np.diag(1.0 - in_index))) @ score
    length = np.sqrt(max(step @ jacobian @ step + drift / max(count / 100, 4), 0) / variance)

    # Noise in the fitted slope adds to the Jacobian as if it were signal. The constant is ∫ K′² of the smoother.
    slope_noise = 0.485 * variance * len(curves.knots) * (curves.knots[1] - curves.knots[0]) / bandwidth**3
    inflation = np.where(in_index, np.sqrt(1 + min(slope_noise / (slope_squares + 1e-300), 3)), 1)
    if working.spread is not None:
        # Weights fitted to the residuals flatter them, by a share that grows with the weights' parameters.
        inflation = inflation * (1 + 3 * (len(score) + 4) / count) ** 0.25
    scores = Scores(linearised, curves, kernels, n_index, bread * np.outer(inflation, inflation))
    return NewtonStep(scores, step, float(length))


def _score_rows(block: Linearised, curves: Curve, n_index: int) -> tuple[Floats, Floats, Floats]:
    """The rows' s_i, (n, p), their residuals, and the link's slope."""
    heights, slopes = curves.evaluate(block.index)
    scores = block.rows.x - heights[:, 1:]
    scores[:, :n_index] *= slopes[:, None]
    return scores, block.response - heights[:, 0], slopes


def _invert(jacobian: Floats, projection: Floats) -> Floats:
    """The inverse within a subspace. A direction that the rows say nothing about gets a huge variance."""
    identity = np.eye(len(jacobian))
    size = np.trace(jacobian) / len(jacobian) + 1e-30
    padded = projection @ jacobian @ projection + size * (identity - projection + 1e-13 * identity)
    return projection @ np.linalg.solve(padded, projection)


@dataclass(frozen=True)
class Solution:
    mean: Mean
    scores: Scores
    converged: bool


def solve(
    blocks: Blocks[Rows],
    mean: Mean,
    working: Working,
    n_index: int,
    tolerance: float,
    *,
    turn: bool = True,
    given: Bandwidth | None = None,
) -> Solution:
    """Step until the estimate is within about `tolerance` standard errors of the root."""
    last_step, last_length, pace = np.zeros_like(mean.direction), 0.0, 1.0
    for _ in range(_MOST_STEPS):
        newton = newton_step(blocks, mean, working, n_index, turn)
        # What is left of the last step shows whether it fell short or overshot.
        if square := last_step @ last_step:
            pace = float(np.clip(pace / max(float(1 - newton.step @ last_step / square), 0.5), 0.1, 1.6))
        move = newton.step * pace
        move *= _LONGEST_STEP / max(_LONGEST_STEP, float(np.linalg.norm(move[:n_index])))
        mean = _moved(mean, move, newton.scores, working, given)
        contraction = min(1.0, newton.length / last_length) if last_length else 1.0
        if newton.length * contraction < tolerance and newton.length < 30 * tolerance:
            return Solution(mean, newton.scores, True)
        last_step, last_length = newton.step, newton.length
    return Solution(mean, newton.scores, newton.length < 1)


def _moved(mean: Mean, move: Floats, scores: Scores, working: Working, given: Bandwidth | None) -> Mean:
    in_index = np.arange(len(move)) < scores.n_index
    direction = mean.direction + move * in_index
    direction /= np.linalg.norm(direction)
    link, shift = scores.curves.first(), move * ~in_index
    if shift.any():
        # The link gives up whatever part of the linear step is a function of the index.
        link.values[:, 0] -= scores.curves.values[:, 1:] @ shift
        link.slopes[:, 0] -= scores.curves.slopes[:, 1:] @ shift
    if working.odds is not None:
        # Newton's method overshoots where a few rows contradict a nearly certain fit.
        before, limit = mean.link(link.knots)[:, None], working.odds.limit
        link = link.clip(np.maximum(before - 2, -limit), np.minimum(before + 2, limit))
    return Mean(
        direction, mean.linear + shift, link, mean.bandwidth if given is None else given.in_deviations(direction)
    )
