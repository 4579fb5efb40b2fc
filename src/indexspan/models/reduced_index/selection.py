"""The choice of terms: start with straight ones, and add or bend one at a time while that beats chance."""

from dataclasses import dataclass, replace

import numpy as np

from indexspan.index.kernel import SCORE_SMOOTHER, Targets, smooth
from indexspan.index.search import search_bandwidth
from indexspan.models.reduced_index.alternation import Ridge, Terms, alternate, rechoose_bandwidths
from indexspan.models.reduced_index.data import Data
from indexspan.models.reduced_index.proposals import Proposal, proposals
from indexspan.numerics.arrays import Floats
from indexspan.numerics.blocks import alone
from indexspan.numerics.error_spread import ErrorSpread
from indexspan.numerics.subspaces import eigen_descending, independent_columns, orthonormal

MOST_TERMS, MOST_CURVED = 20, 8
_ROUGH = 1.0
_LEAST_GAIN = 4.0
_TWINS = 0.97
_LEAST_EFFICIENCY = 1.25
# A link can reach out to an outlier or two, so a change must pay without the rows that it helps most.
_LUCKY_ROWS = 2
# Without noise every flaw of the smoother is significant, so a term must also explain this share of the variance.
_LEAST_SHARE = 1e-5


def chance_gain(rows: float, columns: float) -> float:
    """What a fit of rank one gains on noise once in a few hundred tries, by Tracy and Widom's law."""
    first, second = np.sqrt(max(rows, 1)), np.sqrt(max(columns, 1))
    return float((first + second) ** 2 + 2 * (first + second) * (1 / first + 1 / second) ** (1 / 3))


@dataclass(frozen=True)
class Stage:
    """Terms, and the rows in the `metric` of the errors that are left by the curved ones and all of z."""

    terms: Terms
    metric: Floats
    data: Data
    errors: Floats


@dataclass(frozen=True)
class Selector:
    """Selection on shuffled rows with standardised responses. `count` is the number of terms, if that is given.

    The rows of `reduction` (m, r) span the mean as response reduction sees it.
    """

    data: Data
    reduction: Floats
    count: int | None
    random_state: int | None

    def select(self) -> Stage:
        p, r = self.data.z.shape[1], self.data.y.shape[1]
        stage = self._with_straight(self._stage(Terms((), np.empty((0, p)))))
        for _ in range(2 * MOST_CURVED):
            if len(stage.terms.curved) == min(self.count or r, MOST_CURVED) or not (grown := self._grow(stage)):
                break
            grown = self._pruned(grown)
            if len(grown.terms.curved) <= len(stage.terms.curved) and self._advantage(grown, stage) < _LEAST_GAIN:
                break
            stage = grown
        return stage

    def reweigh(self, stage: Stage) -> tuple[Stage, ErrorSpread | None]:
        """Select again with each row weighed by its precision, if the errors of `stage` vary enough to repay that.

        Where the model is not quite right, weights neglect the noisy rows. That shows in the unweighted fit.
        """
        sizes = np.sqrt(np.mean(stage.errors**2, axis=1, keepdims=True))
        spread = self.data.spread_of(sizes, stage.terms.curved_directions)
        if spread is None:
            return stage, None
        variances = spread(self.data.z) ** 2
        if np.mean(variances) * np.mean(1 / variances) < _LEAST_EFFICIENCY:
            return stage, None
        weighted = replace(self, data=self.data.weighed(spread)).select()
        if self._gain(stage, self._stage(weighted.terms)) > self._price(stage.terms):
            return stage, None
        return weighted, spread

    def _stage(self, terms: Terms) -> Stage:
        regressors = np.column_stack([terms.values(self.data.z)[:, : len(terms.curved)], self.data.z])
        errors = self.data.residuals(regressors, self.data.y)
        metric = self.data.error_metric(errors, 1 + regressors.shape[1])
        return Stage(terms, metric, self.data.in_metric(metric), errors @ metric)

    def _with_straight(self, stage: Stage, rank: int | None = None) -> Stage:
        """The reduced-rank regression on z beside the curved terms: of this `rank`, or the one that is supported."""
        data, curved = stage.data, stage.terms.curved
        z = data.residuals(stage.terms.values(data.z)[:, : len(curved)], data.z)
        if rank is None and self.count is not None:
            rank = self.count - len(curved)
        if rank is None:
            rank = self._supported_rank(stage, z, data.y)
            if rank and curved:
                rank = min(rank, self._supported_rank(stage, z, data.y - _tilts(stage, z)))
        directions = _reduced_rank(data, z, data.y)[0]
        return replace(stage, terms=replace(stage.terms, straight=orthonormal(directions[:rank].T).T))

    def _supported_rank(self, stage: Stage, z: Floats, y: Floats) -> int:
        """How many straight terms of y beat chance. `z` is what the curved terms leave of the predictors."""
        data, p, r = stage.data, z.shape[1], y.shape[1]
        directions, sizes, loadings = _reduced_rank(data, z, y)
        most = min(p, min(r, MOST_TERMS) - len(stage.terms.curved))
        for rank in range(most):
            index = z @ directions[rank]
            gain = len(z) * sizes[rank] ** 2 / data.design_effect(index, stage.errors, loadings[rank], p)
            share = np.mean(np.linalg.solve(stage.metric.T, (index * data.w) @ y / len(z)) ** 2)
            if gain < chance_gain(r - rank, p - rank) or share < _LEAST_SHARE:
                return rank
        return most

    def _grow(self, stage: Stage) -> Stage | None:
        """The first trial with one more curved term that is worth its price."""
        needed = len(stage.terms) < (self.count or 0)
        residuals = replace(stage.data, y=stage.errors)
        indices = np.vstack([stage.terms.straight, stage.terms.curved_directions])
        for proposal in proposals(residuals, self._span(stage), indices, self.random_state):
            if needed or proposal.gain > _LEAST_GAIN + proposal.hunted:
                trial = self._try(stage, proposal)
                if needed or (self._advantage(trial, stage) > 0 and not _has_twins(trial)):
                    return trial
        return None

    def _span(self, stage: Stage) -> Floats:
        """The reduction's span, the terms' loadings, and the two widest directions of the errors, the widest last."""
        errors = self.data.standardised(stage.errors @ np.linalg.inv(stage.metric))
        widest = errors @ eigen_descending(self.data.covariance(errors))[1][:, :2]
        regressors = self.data.standardised(widest)
        loadings = stage.data.slopes(stage.terms.values(self.data.z), stage.data.y)
        known = np.vstack([stage.data.slopes(regressors, stage.errors), loadings, self.reduction @ stage.metric])
        return orthonormal(known[independent_columns(known @ known.T)].T)[:, ::-1]

    def _try(self, stage: Stage, proposal: Proposal) -> Stage:
        """The proposal as the bend in one of the straight terms or, if that is not enough, as a term of its own."""
        data, rank = stage.data, len(stage.terms.straight)
        index, bend = data.z @ proposal.direction, stage.errors @ proposal.loading
        others = data.residuals(stage.terms.values(data.z)[:, : len(stage.terms.curved)], data.y @ proposal.loading)
        response, bandwidth = bend + index * data.slopes(index[:, None], others), 2 * search_bandwidth(len(index))
        block = Targets(index, response[:, None], data.w)
        ridge = Ridge(proposal.direction, smooth(alone(block), SCORE_SMOOTHER, bandwidth)[0], bandwidth)
        start = self._stage(replace(stage.terms, curved=(*stage.terms.curved, ridge)))
        if self.count is not None:
            return self._settle(self._with_straight(start))
        trial = self._settle(self._with_straight(start, max(rank - 1, 0)))
        # Bending can turn back to the straight term that it replaced, and so lose a proposal that pays for itself.
        spare = proposal.gain - self._price(start.terms) + self._price(stage.terms)
        is_lost = spare > 0 and self._advantage(trial, stage) < spare / 2
        if rank and (rank <= len(trial.terms.straight) or is_lost):
            trials = trial, self._settle(self._with_straight(start, rank))
            return max(trials, key=lambda it: (not _has_twins(it), self._advantage(it, stage)))
        return trial

    def _settle(self, stage: Stage) -> Stage:
        terms = rechoose_bandwidths(stage.data, alternate(stage.data, stage.terms, 2 * _ROUGH))
        stage = self._with_straight(self._stage(terms))
        return replace(stage, terms=alternate(stage.data, stage.terms, _ROUGH))

    def _pruned(self, stage: Stage) -> Stage:
        """Without the first of the earlier curved terms whose bend the newest has made needless, if there is one."""
        data, curved = stage.data, stage.terms.curved
        links = data.standardised(stage.terms.values(data.z)[:, : len(curved)])
        for k, ridge in enumerate(curved[:-1]):
            bend = data.residuals(np.column_stack([np.delete(links, k, axis=1), data.z]), links[:, k])
            gain = np.sum(((bend * data.w) @ data.y) ** 2) / (data.w @ bend**2 + 1e-300)
            if gain < self._price_of_bend(ridge, len(stage.terms)) + 2 * data.y.shape[1]:
                fewer = self._stage(replace(stage.terms, curved=curved[:k] + curved[k + 1 :]))
                fewer = self._settle(self._with_straight(fewer))
                if len(fewer.terms) >= (self.count or 0) and self._advantage(fewer, stage) > 0:
                    return fewer
        return stage

    def _advantage(self, trial: Stage, stage: Stage) -> float:
        return self._gain(trial, stage) - self._price(trial.terms) + self._price(stage.terms)

    def _gain(self, trial: Stage, stage: Stage) -> float:
        """The gain in fit, on the scale of a likelihood ratio."""
        data = self.data
        before, after = (data.residuals(it.terms.values(data.z), data.y) for it in (stage, trial))
        if np.mean(data.w @ (before - after) ** 2) < _LEAST_SHARE * len(after):
            return 0.0
        gains = [data.w * np.sum((before @ it.metric) ** 2 - (after @ it.metric) ** 2, axis=1) for it in (stage, trial)]
        counted = np.ones(len(after))
        counted[np.argpartition(np.abs(gains[1]), -_LUCKY_ROWS)[-_LUCKY_ROWS:]] = 0
        # The likelihood ratio lies between the gains in the two metrics.
        first, second = gains @ counted
        gain = np.sign(first) * np.sqrt(max(first * second, 0))
        change, errors = (before - after) @ trial.metric * counted[:, None], after @ trial.metric
        loading = eigen_descending(change.T @ change)[1][:, 0]
        change = change @ loading
        effect = data.design_effect(change, errors, loading, abs(self._price(trial.terms) - self._price(stage.terms)))
        # A link that has fitted the noise of a few rows hides it from their residuals, but other rows foretell it.
        spread = data.spread_of((np.sqrt(data.w) * (errors @ loading))[:, None], trial.terms.curved_directions[-1:])
        if spread is not None:
            effect = max(effect, np.average(spread(data.z)[:, 0] ** 2, weights=data.w * change**2 + 1e-300))
        return float(gain / effect)

    def _price(self, terms: Terms) -> float:
        """What the terms could gain on noise."""
        p, r = self.data.z.shape[1], self.data.y.shape[1]
        straight = sum(chance_gain(r - k, p - k) for k in range(len(terms)))
        return straight + sum(self._price_of_bend(ridge, len(terms)) for ridge in terms.curved)

    def _price_of_bend(self, ridge: Ridge, count: int) -> float:
        """A bend can hunt for noise within the span of `count` terms and, as far as no trend holds it, everywhere."""
        p, r = self.data.z.shape[1], self.data.y.shape[1]
        index = self.data.z @ ridge.direction
        covariance = self.data.covariance(np.column_stack([index, ridge.link(index)]))
        loose = 1 - covariance[0, 1] ** 2 / (covariance[0, 0] * covariance[1, 1] + 1e-300)
        responses, predictors = (min(count, size) * (1 - loose) + size * loose for size in (r, p))
        shapes = ridge.freedom + (predictors - 1) * (1 + np.log1p(ridge.freedom))
        return ridge.freedom + chance_gain(responses, shapes) - loose * chance_gain(r - 1, p - 1)


def _has_twins(stage: Stage) -> bool:
    """Whether a curved term shares both its index and its loading with another, which only mends its smoothing."""
    terms, data = stage.terms, stage.data
    loadings = data.slopes(data.standardised(terms.values(data.z)), data.y)
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True) + 1e-300
    directions = np.vstack([terms.curved_directions, terms.straight])
    alike = np.minimum(np.abs(directions @ directions.T), np.abs(loadings @ loadings.T))
    return bool(np.triu(alike, 1).max() > _TWINS)


def _reduced_rank(data: Data, z: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    """The regression of y on z as terms of rank one, the largest first: their directions, sizes and loadings."""
    variances, axes = np.linalg.eigh(data.covariance(z))
    root = axes / np.sqrt(np.maximum(variances, 1e-6))
    left, sizes, right = np.linalg.svd(root.T @ (z.T * data.w) @ y / len(z), full_matrices=False)
    return (root @ left).T, sizes, right


def _tilts(stage: Stage, z: Floats) -> Floats:
    """The fit from tilting each link, which mends the smoother's bias and would pass for a straight term."""
    data, curved = stage.data, stage.terms.curved
    links = stage.terms.values(data.z)[:, : len(curved)]
    loadings = data.slopes(np.column_stack([links, data.z]), data.y)[: len(curved)]
    indices = z @ stage.terms.curved_directions.T
    weighted = indices.T * data.w
    gram, pulls = (weighted @ indices) * (loadings @ loadings.T), np.sum(weighted @ data.y * loadings, axis=1)
    return indices * np.linalg.lstsq(gram, pulls)[0] @ loadings
