"""The choices made on a subsample: a first estimate, its bandwidth and the weighting of the rows."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtri, expit

from indexspan.models.single_index.criterion import Criterion, bernoulli_loss, narrowest_bandwidth, squared_error
from indexspan.models.single_index.noise import Noise, fit_huber, fit_spread
from indexspan.models.single_index.normalisation import Bandwidth
from indexspan.models.single_index.rows import Rows, alone
from indexspan.models.single_index.scoring import Solution, leverage, smooth, solve
from indexspan.models.single_index.search import search_bandwidth
from indexspan.models.single_index.working import Mean, Odds, Working, log_odds_curve
from indexspan.numerics.arrays import Floats
from indexspan.numerics.curve import Curve
from indexspan.numerics.leave_out import Groups
from indexspan.numerics.smoother import Smoother

_FLAT = Curve(np.array([0.0, 1.0]), np.zeros((2, 1)), np.zeros((2, 1)), 1.0)
_ROUGH = 0.3
# The charge for wiggles picks the right dip in the criterion, but lands on its wide side.
_UNDERSMOOTHING = 0.85


def working_criterion(
    rows: Rows, groups: Groups, mean: Mean, working: Working, smoother: Smoother, n_jobs: int | None = 1
) -> Criterion:
    """The criterion for the working response at `mean`."""
    block = working.linearise(rows, mean)
    if working.odds is None:
        loss = squared_error(block.response, block.weights)
    else:
        bernoulli, offset = bernoulli_loss(rows.y, rows.w), mean.offset(rows.x)

        def loss(fitted: Floats) -> tuple[float, Floats]:
            p = expit(fitted + offset)
            value, pull = bernoulli(p)
            return value, pull * p * (1 - p)

    return Criterion(block.response, block.weights, groups, smoother, loss, n_jobs)


@dataclass(frozen=True)
class Tuner:
    """Fits to whitened `rows` whose wild responses are tamed. Unless it may `turn`, the direction is fixed."""

    rows: Rows
    groups: Groups
    n_index: int
    smoother: Smoother
    given: Bandwidth | None
    turn: bool
    clustered: bool

    def start(self, direction: Floats, linear: Floats, odds: Odds | None) -> Mean:
        bandwidth = self.given.in_deviations(direction) if self.given else search_bandwidth(self.groups.count)
        mean = Mean(direction, linear, _FLAT, bandwidth)
        if odds is None:
            return mean
        block = Working().linearise(self.rows, replace(mean, linear=0 * linear))
        rough = smooth(alone(block), Smoother(1), max(bandwidth, 0.5))[0]
        margin = min(odds.rate, 1 - odds.rate) / 10
        return Mean(direction, 0 * linear, log_odds_curve(rough, margin), bandwidth if self.given else 2 * bandwidth)

    def refit(self, mean: Mean, working: Working) -> Solution:
        return solve(alone(self.rows), mean, working, self.n_index, _ROUGH, turn=self.turn, given=self.given)

    def rechoose_bandwidth(self, mean: Mean, working: Working) -> Mean:
        if self.given:
            return mean
        criterion = working_criterion(self.rows, self.groups, mean, working, self.smoother)
        chosen = criterion.choose_bandwidth(self.rows.x @ mean.direction, mean.bandwidth)
        return replace(mean, bandwidth=max(_UNDERSMOOTHING * chosen, narrowest_bandwidth(self.groups.count)))

    def settle(self, mean: Mean, working: Working) -> Solution:
        """Choose the coefficients and the bandwidth together, by turns."""
        if working.odds is None:
            mean = self.rechoose_bandwidth(mean, working)
        solution = self.refit(mean, working)
        return replace(solution, mean=self.rechoose_bandwidth(solution.mean, working))

    def for_rows(self, mean: Mean, n_rows: int) -> Mean:
        """The estimate with its bandwidth narrowed, at the usual rate, for all `n_rows` rows."""
        growth = n_rows / len(self.rows.y)
        bandwidth = max(mean.bandwidth * growth**-0.2, narrowest_bandwidth(round(self.groups.count * growth)))
        return mean if self.given else replace(mean, bandwidth=bandwidth)

    def weigh(self, pilot: Solution, weighting: str, may_clip: bool) -> tuple[Mean, Working, Noise]:
        """Model the errors of a least-squares pilot, and choose the weighting: "auto" takes what clearly helps."""
        mean = pilot.mean
        criterion = working_criterion(self.rows, self.groups, mean, Working(), self.smoother)
        residuals = (
            self.rows.y - mean.offset(self.rows.x) - criterion.fitted(self.rows.x @ mean.direction, mean.bandwidth)
        )
        # Leave-one-out errors are large wherever rows are sparse, which would pass for a larger variance.
        scores, block = pilot.scores, pilot.scores.blocks.blocks[0]
        errors = scores.at(block)[1] / np.sqrt(1 - leverage(block, scores.curves, scores.kernels))
        spread, varies = fit_spread(self.rows, self.groups, errors, mean.direction)
        noise = Noise.of(self.rows, residuals, spread if varies else None)
        if weighting == "efficient":
            return mean, Working(spread=spread), noise
        if weighting == "equal":
            return mean, Working(), noise
        huber = fit_huber(errors / spread(self.rows.x) if varies else errors) if may_clip else None
        candidate = Working(spread=noise.spread, huber=huber)
        if varies or huber:
            trial = self.refit(mean, candidate)
            if _improves(trial, pilot, self.clustered):
                return trial.mean, candidate, noise
        return mean, Working(), noise


def _improves(trial: Solution, pilot: Solution, clustered: bool) -> bool:
    """Whether the trial is more precise, and passes Hausman's test of estimating the same thing as the pilot.

    Where the model is not quite right, other weights give another average, and users expect the plain one. The
    linear part is tested by itself, since a treatment's effect is the likeliest to vary.
    """
    before, after = (fit.scores.unit_influence(fit.scores.blocks.blocks[0], clustered) for fit in (pilot, trial))
    if not np.sum(after**2) < 0.95 * np.sum(before**2):
        return False
    direction = pilot.mean.direction
    gap = trial.mean.direction - direction + trial.mean.linear - pilot.mean.linear
    differences = (after - before) @ (np.eye(len(gap)) - np.outer(direction, direction))
    n_index, covariance = pilot.scores.n_index, differences.T @ differences
    return all(
        gap[part] @ np.linalg.pinv(covariance[part, part], rcond=1e-10, hermitian=True) @ gap[part] < chdtri(df, 0.01)
        for part, df in ((np.s_[:n_index], n_index - 1), (np.s_[n_index:], len(gap) - n_index))
        if df
    )
