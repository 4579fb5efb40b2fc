"""The sandwich covariance of any fit that solves estimating equations, with its small-sample corrections.

There are three. Residuals are enlarged by their row's or cluster's leverage. A row's squared residual is moderated
towards the variance that a model expects, as far as few rows stand behind it. And each estimate has Satterthwaite's
degrees of freedom, from the number of rows or clusters that it rests on.
"""

from dataclasses import dataclass

import numpy as np

from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.parallel import compiled

_MOST_LEVERAGE, _FITTED_EXACTLY = 1 - 1e-6, 0.99
_MOST_TERMS = 40


@dataclass(frozen=True)
class Scores:
    """A block's estimating equations Σ `score` × `design` = 0, whose derivative is Σ `information` × design designᵀ.

    `expected` is each score's variance under a model, and `clusters` are codes 0, 1, … within the block, in
    each of which the model has this `correlation`.
    """

    design: Floats
    score: Floats
    information: Floats
    expected: Floats
    clusters: Ints | None = None
    correlation: float = 0.0


@dataclass(frozen=True)
class Sandwich:
    """R Rᵀ is the inverse of the equations' derivative, for the matrix `root`.

    Residuals are divided by one minus the leverage to the `power` ½, as in HC2 and CR2, or 1, as in HC3 and CR3.
    `kurtosis` is that of the standardised scores, and the model of their variance is `exact` for a binary response.
    """

    root: Floats
    power: float
    kurtosis: float
    exact: bool = False

    def sums(self, scores: Scores, contrasts: Floats) -> tuple[Floats, Floats, Floats]:
        """A block's share of the parameters' covariance, and of the `effective_units` of `contrasts` (q, k)."""
        whitened, corrected, beside = self._errors(scores)
        shares = variance_shares(whitened @ (self.root.T @ contrasts), scores)
        return self.root @ _meat(whitened, corrected, beside, scores.clusters) @ self.root.T, *shares

    def contrast_sums(self, scores: Scores, contrasts: Floats, own: Floats) -> tuple[Floats, Floats, Floats]:
        """`sums` with the covariance that of the contrasts, to whose error each row also adds its `own` (n, k)."""
        whitened, corrected, beside = self._errors(scores)
        levers = whitened @ (self.root.T @ contrasts)
        influence = levers * corrected[:, None] + own
        units = influence if scores.clusters is None else sum_by(scores.clusters, influence)
        return units.T @ units + (levers.T * beside) @ levers, *variance_shares(levers, scores)

    def corrected(self, scores: Scores) -> Floats:
        """The scores with their corrections built in, for an estimator that has levers of its own."""
        _, corrected, beside = self._errors(scores)
        return corrected if scores.clusters is not None else np.copysign(np.sqrt(corrected**2 + beside), corrected)

    def _errors(self, scores: Scores) -> tuple[Floats, Floats, Floats]:
        """The design times the root, and for each row its corrected score and the variance that it has beside."""
        whitened = scores.design @ self.root
        leverage = np.minimum(scores.information * np.einsum("ij,ij->i", whitened, whitened), _MOST_LEVERAGE)
        # A row's residual stands among about 1 / leverage others. A model that may be wrong is used only for rows
        # that are more alone than most, and only to raise their variance.
        loneliness = leverage if self.exact else np.maximum(leverage - leverage.sum() / max(len(leverage), 1), 0)
        doubt = loneliness * max(self.kurtosis - 1, 0)
        share = doubt / (1 + doubt)
        if scores.clusters is None:
            # A row that is fitted exactly has only the iterations' leftover for a residual, which must not be enlarged.
            corrected = scores.score * (leverage < _FITTED_EXACTLY) / (1 - leverage) ** self.power
            expected = scores.expected / np.maximum(1 - leverage, 0.5) ** (2 * self.power - 1)
            share = share if self.exact else share * (corrected**2 < expected)
            return whitened, corrected * np.sqrt(1 - share), share * expected
        order = np.argsort(scores.clusters, kind="stable")
        starts = np.flatnonzero(np.diff(scores.clusters[order], prepend=-1, append=-1))
        corrected = _undo_leverage(whitened, scores.score, scores.information, leverage, order, starts, self.power)
        # A model of independent rows says nothing of how they vary together, so it may only add.
        return whitened, corrected, share * share * scores.expected


def effective_units(shares: Floats, squared_shares: Floats) -> Floats:
    """How many rows or clusters of equal weight would give a variance as noisy; 0 for what does not vary."""
    return np.divide(shares**2, squared_shares, out=np.zeros(len(shares)), where=squared_shares > 0)


def pair_products(values: Floats, units: Ints) -> float:
    """The sum of products over the pairs of different rows in one unit."""
    return float(np.sum(np.bincount(units, values) ** 2) - values @ values)


def _meat(whitened: Floats, corrected: Floats, beside: Floats, clusters: Ints | None) -> Floats:
    if clusters is None:
        whitened = whitened * np.sqrt(corrected**2 + beside)[:, None]
        return whitened.T @ whitened
    units = sum_by(clusters, whitened * corrected[:, None])
    return units.T @ units + (whitened.T * beside) @ whitened


def variance_shares(levers: Floats, scores: Scores) -> tuple[Floats, Floats]:
    """The sums of the units' expected shares of each variance, and of their squares."""
    shares = levers * levers * scores.expected[:, None]
    if scores.clusters is not None:
        together = sum_by(scores.clusters, levers * np.sqrt(scores.expected)[:, None]) ** 2
        shares = (1 - scores.correlation) * sum_by(scores.clusters, shares) + scores.correlation * together
    return shares.sum(axis=0), np.einsum("ij,ij->j", shares, shares)


@compiled
def sum_by(codes: Ints, values: Floats) -> Floats:
    """The sums of the rows of `values` (n, k) for each of the codes 0, 1, …."""
    sums = np.zeros((codes.max() + 1 if len(codes) else 0, values.shape[1]))
    for i in range(len(codes)):
        for j in range(values.shape[1]):
            sums[codes[i], j] += values[i, j]
    return sums


@compiled
def _undo_leverage(
    whitened: Floats, score: Floats, information: Floats, leverage: Floats, order: Ints, starts: Ints, power: float
) -> Floats:
    """Each cluster's scores times (I − H) to minus the `power`, for its block H of the hat matrix.

    The binomial series needs no matrix for any cluster, and stays finite where a parameter rests on one alone.
    """
    corrected, pull = score.copy(), np.empty(whitened.shape[1])
    term = score.copy()
    for cluster in range(len(starts) - 1):
        rows = order[starts[cluster] : starts[cluster + 1]]
        bound, total = 1.0, 0.0
        for i in rows:
            total += leverage[i]
        for k in range(_MOST_TERMS):
            pull[:] = 0
            for i in rows:
                for j in range(len(pull)):
                    pull[j] += whitened[i, j] * term[i]
            for i in rows:
                along = 0.0
                for j in range(len(pull)):
                    along += whitened[i, j] * pull[j]
                term[i] = information[i] * along * (power + k) / (k + 1)
                corrected[i] += term[i]
            bound *= min(total, 1.0)
            if bound * total < 1e-4:
                break
    return corrected
