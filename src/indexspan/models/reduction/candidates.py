"""Candidate spans, each scored under one structure of the error covariance."""

from dataclasses import dataclass, fields, replace

import numpy as np

from indexspan.models.reduction.regression import Regression
from indexspan.numerics.arrays import Floats

# Laplace's approximation is overconfident when signals are weak, so log evidence is divided by this.
_TEMPERATURE = 1.4


@dataclass(frozen=True)
class CandidateModels:
    """m candidates: orthonormal `bases` (m, r, d), and `scorings` (m, r, d) whose columns are their weights.

    `log_odds` (m,) is the log posterior up to a constant, and `risks` (m,) the expected sum of squared sines between
    each span and the truth, if its structure holds. The scores' errors have `optimism` (m,) times the variance in new
    rows that they have in those which chose their weights.
    """

    structures: tuple[str, ...]
    bases: Floats
    scorings: Floats
    log_odds: Floats
    risks: Floats
    optimism: Floats

    @property
    def probabilities(self) -> Floats:
        odds = np.exp(self.log_odds - self.log_odds.max())
        return odds / odds.sum()

    def by_structure(self) -> dict[str, float]:
        """The probability of each structure, most probable first."""
        totals = dict.fromkeys(self.structures, 0.0)
        for name, probability in zip(self.structures, self.probabilities.tolist(), strict=True):
            totals[name] += probability
        return dict(sorted(totals.items(), key=lambda item: -item[1]))

    def join(self, other: "CandidateModels") -> "CandidateModels":
        arrays = (np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)[1:])
        return CandidateModels(self.structures + other.structures, *arrays)

    def free(self) -> "CandidateModels":
        """Those that assume nothing of the errors but shrink their covariance."""
        kept = [j for j, name in enumerate(self.structures) if "blocks" not in name]
        arrays = (getattr(self, f.name)[kept] for f in fields(self)[1:])
        return CandidateModels(tuple(self.structures[j] for j in kept), *arrays)

    def mapped(self, frame: Floats) -> "CandidateModels":
        """With their bases and scorings multiplied by `frame`."""
        return replace(self, bases=frame @ self.bases, scorings=frame @ self.scorings)

    def mean_effects(self, effects: Floats) -> Floats:
        """The average over the candidates of the part of `effects` (q, r) that each keeps."""
        return np.einsum("m,mqr->qr", self.probabilities, effects @ self.scorings @ self.bases.mT)


def tempered(evidence: Floats, regression: Regression, score_noise: Floats) -> Floats:
    """The log `evidence` (m,) of the errors and the span, with the scores' slopes integrated out, and tempered.

    The slopes have a flat prior in the units of the responses, so the integral grows with the eigenvalues
    `score_noise` (m, d) of the scores' error covariance: a faint signal in a quiet direction is more likely a fluke.
    """
    slopes = regression.n_terms / 2 * np.log(score_noise).sum(axis=1)
    return (evidence + slopes) / (_TEMPERATURE * regression.design_effect)
