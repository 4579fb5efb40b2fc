"""The adaptive span: an average over structures of the error covariance, weighted by their evidence.

UPFRR takes the span from the mean alone, and is always consistent. Where the span separates the errors into two
uncorrelated blocks, the errors locate it too, often far more sharply. Each candidate span is scored by Laplace's
approximation to its marginal likelihood, so that a weak signal spreads the weight and does not settle on a wrong block.
"""

import numpy as np

from indexspan.models.reduction.blocks import block_hypotheses
from indexspan.models.reduction.hypotheses import Hypotheses
from indexspan.models.reduction.regression import Regression, Span
from indexspan.models.reduction.unstructured import unstructured_hypotheses

# Beyond this ratio of variances, the blocks' directions, which mix the responses, are lost in rounding.
_MOST_VARIANCE_RATIO = 1e12


def adapt(regression: Regression, dimension: int) -> tuple[Span, Hypotheses]:
    """The span that is closest on average to the candidates, for a dimension from 1 to min(q, r − 1)."""
    hypotheses = unstructured_hypotheses(regression, dimension)
    variances = np.diag(regression.total)
    if variances.max() < _MOST_VARIANCE_RATIO * variances.min():
        hypotheses = hypotheses.join(block_hypotheses(regression, hypotheses.bases[hypotheses.log_odds.argmax()]))
    # Dividing by the risk minimises the expected error relative to the least that the true structure allows.
    shares = hypotheses.probabilities / (hypotheses.risks + 1e-30)
    roots = np.sqrt(shares / shares.sum())[:, None, None]
    bases, scorings = np.hstack(roots * hypotheses.bases), np.hstack(roots * hypotheses.scorings)
    basis = np.linalg.svd(bases, full_matrices=False)[0][:, :dimension]
    span = Span.oblique(basis, scorings @ (bases.T @ basis), next(iter(hypotheses.by_structure())))
    return span.on_principal_axes(regression), hypotheses
