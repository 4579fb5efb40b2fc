"""Forward selection of the optional terms of a basis, from moments alone."""

from dataclasses import dataclass

import numpy as np

from indexspan.models.reduction.dimension import wilks_p_value
from indexspan.models.reduction.heteroscedasticity import SubsampleTerms
from indexspan.models.reduction.regression import LEAST_UNEXPLAINED, floored_residual, inverse_root
from indexspan.numerics.arrays import Floats

# A candidate that the terms in use explain this well adds nothing that can be estimated.
_LEAST_NEW_SHARE = 1e-6
_ROWS_FOR_A_TERM = 4


@dataclass(frozen=True)
class CandidateTerms:
    """The joint covariance of the terms and then the responses, from `size` rows.

    The evidence for each term is divided by its `caution`, and by the `design_effect` of clustering or,
    if that is more, by the effect of heteroscedasticity that the `subsample` shows.
    """

    covariance: Floats
    caution: Floats
    size: float
    design_effect: float
    subsample: SubsampleTerms | None

    @property
    def n_terms(self) -> int:
        return len(self.caution)

    def extend(self, used: list[int], frame: Floats, level: float, least: int = 0) -> list[int]:
        """Add the best term while it is significant for the responses' combinations in the columns of `frame`.

        `level` is the chance of adding any term in vain. Terms are added regardless until there are `least`.
        """
        used, m = list(used), self.n_terms
        covariance = self.covariance[:m, :m]
        cross = self.covariance[:m, m:] @ frame
        total = frame.T @ self.covariance[m:, m:] @ frame
        while len(used) < m and self._has_room(len(used), frame.shape[1], least):
            root = inverse_root(covariance[np.ix_(used, used)])
            overlaps, effects = root @ covariance[used], root @ cross[used]
            variances = np.diag(covariance) - (overlaps**2).sum(axis=0)
            new = np.flatnonzero(variances > _LEAST_NEW_SHARE * np.diag(covariance))
            if not len(new):
                break
            whiten = inverse_root(floored_residual(total - effects.T @ effects, total))
            gains = (cross[new] - overlaps[:, new].T @ effects) @ whiten.T
            shares = np.minimum((gains**2).sum(axis=1) / variances[new], 1 - LEAST_UNEXPLAINED)
            plain = -np.log1p(-shares)
            log_ratios, checked = plain / (self.caution[new] * self.design_effect), set()
            # Heteroscedasticity can only weaken a term, so only the best so far needs to be checked for it.
            while True:
                best = int(np.argmax(log_ratios >= (1 - 1e-9) * log_ratios.max()))
                p_value = wilks_p_value(log_ratios[best], frame.shape[1], 1, self.size - 2 - len(used))
                if len(used) >= least and p_value * len(new) > level:
                    return used
                if best in checked:
                    break
                checked.add(best)
                inflation = self._inflation([*used, int(new[best])], frame @ (whiten.T @ gains[best]))
                log_ratios[best] = min(log_ratios[best], plain[best] / inflation)
            used.append(int(new[best]))
        return used

    def _inflation(self, used: list[int], responses: Floats) -> float:
        """The effect of heteroscedasticity on the last term's slope, for a combination of the `responses`."""
        if self.subsample is None:
            return 1.0
        root = inverse_root(self.covariance[np.ix_(used, used)])
        residuals = self.subsample.residuals(used, root, root @ self.covariance[used, self.n_terms :], self.size)
        return residuals.inflation(np.eye(len(used))[-1], responses)

    def _has_room(self, n_used: int, n_responses: int, least: int) -> bool:
        spare = self.size - 2 - n_used - n_responses
        return spare >= 0 if n_used < least else spare >= 2 and (n_used + 1) * _ROWS_FOR_A_TERM <= self.size
