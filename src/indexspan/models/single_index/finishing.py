"""The passes over all the rows: the final coefficients, the link that predicts, and the leave-one-out loss."""

from dataclasses import dataclass, replace

import numpy as np

from indexspan.models.single_index.criterion import Criterion, bernoulli_loss, squared_error
from indexspan.models.single_index.normalisation import Bandwidth
from indexspan.models.single_index.rows import Blocks, InMemory, Rows
from indexspan.models.single_index.scoring import Solution, smooth, solve
from indexspan.models.single_index.settings import Settings
from indexspan.models.single_index.tuning import working_criterion
from indexspan.models.single_index.working import Mean, Odds, Working, log_odds_curve
from indexspan.numerics.curve import Curve

_LINK_KNOTS_PER_NODE = 12
_TURNS_WITH_LINEAR_PART = 3


@dataclass(frozen=True)
class Finisher:
    """`tolerance` is in standard errors."""

    blocks: Blocks[Rows]
    settings: Settings
    n_index: int
    given: Bandwidth | None
    tolerance: float = 0.02

    def coefficients(self, mean: Mean, working: Working, turn: bool = True) -> Solution:
        """The root of the score equations or the criterion's minimum, with the scores there in either case."""
        if turn and not self.settings.refine:
            for _ in range(_TURNS_WITH_LINEAR_PART - 1 if self.n_index < len(mean.direction) else 0):
                mean = self.coefficients(self._minimise(mean, working), working, turn=False).mean
            mean = self._minimise(mean, working)
        turn = turn and self.settings.refine
        return solve(self.blocks, mean, working, self.n_index, self.tolerance, turn=turn, given=self.given)

    def link(self, blocks: Blocks[Rows], mean: Mean, odds: Odds | None) -> Curve:
        """The user's smoother, with the user's weights alone, so that the link estimates the mean."""
        working = Working(odds if self.settings.refine else None)
        linearised = blocks.derive(lambda rows: working.linearise(rows, mean))
        link = smooth(linearised, self.settings.smoother, mean.bandwidth, per_node=_LINK_KNOTS_PER_NODE)[0]
        if odds is None:
            return link
        return link.clip(-odds.limit, odds.limit) if self.settings.refine else log_odds_curve(link, odds.margin)

    def losses(self, tuning: Rows, mean: Mean, odds: Odds | None) -> tuple[float, float]:
        """The leave-one-out criterion and that of a constant. The tuning rows stand in for rows not in memory."""

        def project(rows: Rows) -> Rows:
            return replace(rows, x=rows.x @ np.column_stack([mean.direction, mean.linear]))

        rows = Rows.join(self.blocks.map(project)) if isinstance(self.blocks, InMemory) else project(tuning)
        projected = replace(mean, direction=np.array([1.0, 0.0]), linear=np.array([0.0, mean.linear.any()]))
        loss = self._criterion(rows, projected, Working(odds)).value(rows.x[:, 0], mean.bandwidth)
        constant = np.average(rows.y, weights=rows.w)
        return loss, (bernoulli_loss if odds else squared_error)(rows.y, rows.w)(np.array([constant]))[0]

    def _criterion(self, rows: Rows, mean: Mean, working: Working) -> Criterion:
        groups, smoother, n_jobs = rows.groups(self.settings.clustered), self.settings.smoother, self.blocks.n_jobs
        if working.odds is None or self.settings.refine:
            return working_criterion(rows, groups, mean, working, smoother, n_jobs)
        # Klein and Spady's own criterion smooths the 0s and 1s themselves.
        return Criterion(rows.y, rows.w, groups, smoother, bernoulli_loss(rows.y, rows.w), n_jobs)

    def _minimise(self, mean: Mean, working: Working) -> Mean:
        rows, index, given = Rows.join(self.blocks.blocks), slice(self.n_index), self.given
        criterion, z = self._criterion(rows, mean, working), np.ascontiguousarray(rows.x[:, index])
        start, tolerance = mean.direction[index], self.tolerance**2 / (10 * len(z))
        if given is None:
            found = criterion.minimise_jointly(z, start, min(mean.bandwidth, 1.0), tolerance)
        else:
            found = criterion.descend(z, start, given.value, tolerance, given.metric[index, index])
        direction = np.append(found.direction, mean.direction[self.n_index :])
        return replace(mean, direction=direction, bandwidth=found.bandwidth)
