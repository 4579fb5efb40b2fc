"""The choice of terms: straight ones as far as their rank beats chance, and each curve by the engine's evidence."""

import math
from dataclasses import dataclass, replace

import numpy as np

from indexspan.index.engine import Predictor
from indexspan.index.evidence import LEAST_GAIN, Candidate, Errors, Penalties, bend, choose_link, log_bayes_factor
from indexspan.index.selection import fit_line
from indexspan.models.reduced_index.backfitting import (
    Score,
    Terms,
    backfit,
    curved,
    indices_of,
    own_part,
    reduced_rank,
    regressors_of,
    with_straight,
)
from indexspan.models.reduced_index.data import Data, Metric
from indexspan.models.reduced_index.proposals import Proposal, proposals
from indexspan.numerics.arrays import Floats
from indexspan.numerics.subspaces import eigen_descending

MOST_TERMS, MOST_CURVED = 20, 8
# In standard errors.
_ROUGH = 1.0
_TWINS = 0.97
# Among too many directions of the responses, some combination would have any shape at all.
_MOST_SEARCHED, _ROWS_PER_SEARCHED = 30, 16
# Without noise every flaw of a spline is significant, so a term must also explain this share of the variance.
_LEAST_SHARE = 1e-5


def chance_gain(rows: float, columns: float) -> float:
    """What a fit of rank one gains on noise once in a few hundred tries, by Tracy and Widom's law."""
    first, second = np.sqrt(max(rows, 1)), np.sqrt(max(columns, 1))
    return float((first + second) ** 2 + 2 * (first + second) * (1 / first + 1 / second) ** (1 / 3))


@dataclass(frozen=True)
class Stage:
    """Terms, and the rows in the `metric` of the `errors` that are left by the curved ones and all the predictors."""

    terms: Terms
    metric: Metric
    data: Data
    errors: Floats


@dataclass(frozen=True)
class TermSelector:
    """Selection on shuffled rows with standardised responses. `count` is the number of terms, if that is given."""

    data: Data
    count: int | None
    random_state: int | None

    def select(self) -> Stage:
        stage, most = self._settle(()), min(self.count or self.data.y.shape[1], MOST_CURVED)
        for _ in range(2 * MOST_CURVED):
            if len(curved(stage.terms)) == most or not (grown := self._grow(stage)):
                break
            stage = grown
        return stage

    def _stage(self, terms: Terms) -> Stage:
        regressors = np.hstack([regressors_of(curved(terms), self.data), self.data.z])
        errors = self.data.residuals(regressors, self.data.y)
        metric = self.data.error_metric(errors, 1 + regressors.shape[1])
        return Stage(terms, metric, self.data.in_metric(metric), errors @ metric.matrix)

    def _settle(self, links: Terms) -> Stage:
        """Fit these curved terms together with as many straight ones as are supported."""
        stage, rank = self._stage(links), None
        for is_last in (False, False, False, True):
            # Until it has settled, a link's tilt would pass for a straight term along the same index.
            found = self._rank(stage, indices_of(curved(stage.terms), self.data.z))
            if found == rank or is_last:
                break
            stage, rank = self._fit(stage, found), found
            if not links:
                return stage
        if (found := self._rank(stage, np.empty((len(self.data.w), 0)))) != rank:
            stage = self._fit(stage, found)
        return stage

    def _fit(self, stage: Stage, rank: int) -> Stage:
        terms = with_straight(stage.data, stage.terms, rank)
        return self._stage(backfit(stage.data, terms, _ROUGH)[0]) if curved(terms) else replace(stage, terms=terms)

    def _rank(self, stage: Stage, beside: Floats, spare: int = 0) -> int:
        """How many straight terms beat chance, given the curved ones, the columns `beside`, and `spare` terms more."""
        data, links = stage.data, curved(stage.terms)
        (n, p), r = data.z.shape, data.y.shape[1]
        most = min(p, (self.count or min(r, MOST_TERMS)) - len(links) - spare)
        if self.count is not None or not most:
            return most
        held = np.hstack([regressors_of(links, data), beside])
        directions, sizes, loadings = reduced_rank(data, held)
        for rank, index in enumerate(data.residuals(held, data.z @ directions[:most].T).T):
            gain = n * sizes[rank] ** 2 / data.design_effect(index, stage.errors, loadings[rank], p)
            share = np.mean(self.data.mean(index[:, None] * self.data.y) ** 2)
            if gain < chance_gain(r - rank, p - rank) or share < _LEAST_SHARE:
                return rank
        return most

    def _grow(self, stage: Stage) -> Stage | None:
        """The stage with the first proposal that earns its curve, or that is needed to make up the number."""
        needed = len(stage.terms) < (self.count or 0)
        residuals, directions = replace(stage.data, y=stage.errors), [term.direction for term in stage.terms]
        span = self._span(stage)
        for proposal in proposals(residuals, span, np.array(directions), self.random_state):
            score = self._score_of(stage, proposal)
            link = _forced_curve(score) if needed else self._earned_curve(score, span.shape[1])
            if link is None:
                continue
            trial = self._settle((*curved(stage.terms), link))
            if needed:
                return trial
            if _has_twins(trial) or self._gain(trial, stage) < 2 * LEAST_GAIN + self._chance(
                trial, stage, span.shape[1]
            ):
                continue
            # A curve may take the place of another, but then it has to fit better.
            trial = self._reviewed(trial)
            if len(curved(trial.terms)) > len(curved(stage.terms)) or self._gain(trial, stage) > 2 * LEAST_GAIN:
                return trial
        return None

    def _span(self, stage: Stage) -> Floats:
        """Orthonormal directions (r, m) of the responses to look in: the loadings, and the errors' widest, last."""
        data = self.data
        errors = data.standardised(stage.errors @ np.linalg.inv(stage.metric.matrix))
        variances, axes = eigen_descending(data.covariance(errors))
        count = np.clip(data.groups.count // _ROWS_PER_SEARCHED, 2, _MOST_SEARCHED)
        widest = errors @ axes[:, : min(np.count_nonzero(variances > 1e-9), count) or 1]
        loadings = data.slopes(regressors_of(stage.terms, data), stage.data.y)[: len(stage.terms)]
        return np.linalg.qr(np.vstack([data.slopes(widest, stage.errors), loadings]).T)[0][:, ::-1]

    def _score_of(self, stage: Stage, proposal: Proposal) -> Score:
        """The proposal's score, beside the curved terms and the straight ones that its index leaves over."""
        data, index = stage.data, stage.data.z @ proposal.direction[:, None]
        held = regressors_of(curved(stage.terms), data)
        directions = reduced_rank(data, np.hstack([held, index]))[0]
        directions = directions[: min(self._rank(stage, index, spare=1), data.z.shape[1] - 1)]
        directions -= np.outer(directions @ proposal.direction, proposal.direction)
        response, start = data.y @ proposal.loading, Predictor.line(proposal.direction, np.empty(0), 0.0, 0.0)
        return Score.of(data, response, np.hstack([held, data.z @ directions.T]), start)

    def _earned_curve(self, score: Score, searched: int = 1) -> Predictor | None:
        """The score's curved link, if the evidence pays for it, and for a loading from `searched` dimensions."""
        engine, units = score.engine, self.data.units
        line = fit_line(engine, score.start.direction)
        curve = choose_link(engine, line, [score.start], units)
        if curve is line:
            return None
        # As with the direction: a larger term pins its loading down more sharply, so it has chosen among more.
        turns, trend = searched - 1, max(_size(line, score) - self.data.z.shape[1], 0)
        widest = turns / math.e + 1e-300
        charge = turns / 2 * max(np.log(_size(curve, score) + widest) - np.log(trend + widest), 0)
        evidence = log_bayes_factor(curve, line, Errors.of(curve, line, units))
        return own_part(curve.predictor) if evidence > LEAST_GAIN + charge else None

    def _reviewed(self, stage: Stage) -> Stage:
        """Choose each link again beside all the others, and drop any curve that they have made needless."""
        terms = list(stage.terms)
        for k in range(len(curved(stage.terms))):
            score = Score.of_term(stage.data, tuple(terms), k, regressors_of(tuple(terms), stage.data))
            if (link := self._earned_curve(score)) is not None:
                terms[k] = link
            elif len((fewer := self._settle(curved((*terms[:k], *terms[k + 1 :])))).terms) >= (self.count or 0):
                return self._reviewed(fewer)
        return self._settle(curved(tuple(terms))) if curved(stage.terms) else stage

    def _gain(self, trial: Stage, stage: Stage) -> float:
        """The fall in the sum of squares, plus what chance would give to a term that is dropped.

        An index of p predictors can set about p / log n rows apart from the others, and a link can then reach out to
        them. So both fits are made again without the rows, or the clusters, that gain most.
        """
        (_, p), r, groups = self.data.z.shape, self.data.y.shape[1], self.data.groups

        def errors(data: Data) -> list[Floats]:
            return [data.residuals(regressors_of(it.terms, data), data.y) for it in (stage, trial)]

        before, after = errors(self.data)
        if np.mean(self.data.mean((before - after) ** 2)) < _LEAST_SHARE:
            return 0.0
        gains = np.bincount(groups.labels, self.data.w * _fall(before, after, stage.metric))
        n_lucky = min(2 + int(p / np.log(groups.count + 1)), groups.count // 4)
        rest = self.data.take(np.flatnonzero(~np.isin(groups.labels, np.argsort(-gains)[:n_lucky])))
        before, after = errors(rest)
        # The likelihood ratio lies between the gains in the two metrics.
        first, second = (float(rest.w @ _fall(before, after, it.metric)) for it in (stage, trial))
        dropped = sum(chance_gain(r - k, p - k) for k in range(len(trial.terms), len(stage.terms)))
        return float(np.sign(first) * np.sqrt(max(first * second, 0)) + dropped)

    def _chance(self, trial: Stage, stage: Stage, searched: int) -> float:
        """What chance could gain from a further, curved term."""
        if len(trial.terms) <= len(stage.terms):
            return 0.0
        data, p = trial.data, self.data.z.shape[1]
        before, after = (data.residuals(regressors_of(it.terms, data), data.y) for it in (stage, trial))
        # A curve has hunted among more shapes than a straight term: it both turns its index and bends its link.
        loading, chance = eigen_descending(data.covariance(before - after))[1][:, 0], chance_gain(searched, 2 * p + 2)
        return chance * data.design_effect((before - after) @ loading, trial.errors, loading, chance)


def _fall(before: Floats, after: Floats, metric: Metric) -> Floats:
    return np.sum((before @ metric.matrix) ** 2 - (after @ metric.matrix) ** 2, axis=1)


def _size(fit: Candidate, score: Score) -> float:
    """The sum of squares of the fit's own term, in the errors' variance."""
    rows = score.rows
    values = fit.predictor.link(fit.predictor.index(rows))
    return float(rows.w @ (values - np.average(values, weights=rows.w)) ** 2 / fit.dispersion)


def _forced_curve(score: Score) -> Predictor | None:
    start, engine = bend(score.start, score.rows), replace(score.engine, turn=False)
    equations = engine.equations(start)
    if not (penalties := Penalties(start, equations)).can_bend:
        return None
    start = replace(start, penalty=min(penalties.likeliest()[0], penalties.allowing(1.0)))
    return own_part(engine.solve(start, _ROUGH, equations).predictor)


def _has_twins(stage: Stage) -> bool:
    """Whether two curved terms share both their index and their loading, so that one only mends the other."""
    terms, data = stage.terms, stage.data
    loadings = data.slopes(regressors_of(terms, data), data.y)[: len(curved(terms))]
    loadings /= np.linalg.norm(loadings, axis=1, keepdims=True) + 1e-300
    directions = np.array([term.direction for term in curved(terms)])
    alike = np.minimum(np.abs(directions @ directions.T), np.abs(loadings @ loadings.T))
    return bool(np.triu(alike, 1).max() > _TWINS)
