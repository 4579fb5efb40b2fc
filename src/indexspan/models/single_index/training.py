"""The training rows seen through a finished fit, for the inference that is computed on demand."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from indexspan.models.single_index.result import IndexFit
from indexspan.models.single_index.rows import Rows, alone
from indexspan.models.single_index.scoring import (
    SCORE_SMOOTHER,
    Scores,
    leverage,
    newton_step,
    score_bandwidth,
    smooth,
    sum_by_cluster,
)
from indexspan.models.single_index.working import Linearised, Mean, Working
from indexspan.numerics.arrays import Floats
from indexspan.numerics.curve import Curve


@dataclass(frozen=True)
class PlainLink:
    """The link by a local quadratic near the link's own bandwidth, whose bias is small beside its noise.

    It uses the user's weights alone. `residuals` are as if each row had been left out.
    """

    block: Linearised
    curve: Curve
    kernels: Floats
    bandwidth: float
    residuals: Floats


@dataclass(frozen=True)
class Training:
    """The whitened `rows` that `kept` selects from the training rows.

    `given_influence` (rows, p) holds the rows' shares of the whitened direction's error, where it was not
    found from the score equations.
    """

    fit: IndexFit
    rows: Rows
    kept: np.ndarray
    clustered: bool
    given_influence: Floats | None = None

    @classmethod
    def of(cls, fit: IndexFit, rows: Rows, clustered: bool) -> "Training":
        kept = fit.trimming.keep(rows, fit.whitening)
        return cls(fit, fit.whitening.whiten(rows if kept.all() else rows.take(kept)), kept, clustered)

    @property
    def mean(self) -> Mean:
        return replace(self.fit.mean, link=self.fit.score_link)

    def scores(self, working: Working) -> tuple[Scores, Linearised]:
        scores = newton_step(alone(self.rows), self.mean, working, self.fit.whitening.n_index).scores
        return scores, scores.blocks.blocks[0]

    @cached_property
    def influence(self) -> Floats:
        if self.given_influence is not None:
            return self.given_influence
        scores, block = self.scores(self.fit.working)
        return scores.influence(block, self.clustered)[0]

    def plain_link(self, share: float, widest: float) -> PlainLink:
        """At a `share` of the score's bandwidth, but never so wide that its intervals would assume a straight link."""
        block = Working(self.fit.working.odds).linearise(self.rows, self.mean)
        bandwidth = min(share * score_bandwidth(self.mean), widest)
        curve, kernels = smooth(alone(block), SCORE_SMOOTHER, bandwidth, per_node=4)
        residuals = (block.response - curve(block.index)) / (1 - leverage(block, curve, kernels))
        return PlainLink(block, curve, kernels, bandwidth, residuals)

    def independent_sums(self, values: Floats) -> Floats:
        """Values (rows, k) summed over each unit that is independent of the others: a cluster, or a row."""
        return sum_by_cluster(values, self.rows.group) if self.clustered else values
