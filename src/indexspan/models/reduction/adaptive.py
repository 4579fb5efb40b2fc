"""The adaptive span: an average over structures of the error covariance, weighted by their evidence.

UPFRR takes the span from the mean alone, and is always consistent. Where the span separates the errors into two
uncorrelated blocks, the errors locate it too, often far more sharply. Each candidate span is scored by Laplace's
approximation to its marginal likelihood, so that a weak signal spreads the weight and does not settle on a wrong block.
"""

import numpy as np

from indexspan.models.reduction.blocks import block_candidates
from indexspan.models.reduction.candidates import CandidateModels
from indexspan.models.reduction.regression import Regression, Span
from indexspan.models.reduction.unstructured import free_candidates, standardised_candidate
from indexspan.numerics.arrays import Floats

# Beyond this ratio of variances, the blocks' directions, which mix the responses, are lost in rounding.
_MOST_VARIANCE_RATIO = 1e12


def adapt(regression: Regression, dimension: int, frame: Floats | None = None) -> tuple[Span, CandidateModels]:
    """The span that is closest on average to the candidates, for a dimension from 1 to min(q, r − 1).

    With the `frame` (r, k) that the regression is within, both are in the responses' own coordinates.
    """
    candidates, effects = free_candidates(regression, dimension), regression.effects
    variances = np.diag(regression.total)
    if variances.max() < _MOST_VARIANCE_RATIO * variances.min():
        candidates = candidates.join(block_candidates(regression, candidates.bases[candidates.log_odds.argmax()]))
    if frame is not None:
        candidates, effects = candidates.mapped(frame), effects @ frame.T
        if regression.unseen:
            candidates = candidates.join(standardised_candidate(regression, dimension, frame))
    # Dividing by the risk minimises the expected error relative to the least that the true structure allows.
    shares = candidates.probabilities / (candidates.risks + 1e-30)
    roots = np.sqrt(shares / shares.sum())[:, None, None]
    bases, scorings = np.hstack(roots * candidates.bases), np.hstack(roots * candidates.scorings)
    basis = np.linalg.svd(bases, full_matrices=False)[0][:, :dimension]
    span = Span.oblique(basis, scorings @ (bases.T @ basis), next(iter(candidates.by_structure())))
    return span.on_principal_axes(effects), candidates
