"""Sandwich standard errors: the engine's for each term's score, carried through the regression on the terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from indexspan.families import Gaussian
from indexspan.index.engine import Predictor, Solution, inverse_root
from indexspan.index.evidence import Candidate
from indexspan.index.fitted import Fitted
from indexspan.index.normalisation import Normalisation
from indexspan.index.record import Uncertainty
from indexspan.index.recording import slopes_of
from indexspan.index.selection import Choice
from indexspan.index.trimming import Trimming
from indexspan.index.weighting import Weighting, pearson_residuals
from indexspan.inference.sandwich import Sandwich, Scores, effective_units, sum_by, variance_shares
from indexspan.inference.variance import fit_spread
from indexspan.models.reduced_index.backfitting import Score, curved, regressors_of
from indexspan.models.reduced_index.recording import Presentation, ReducedTraining, term_sizes
from indexspan.models.reduced_index.result import Component, ComponentErrors, StandardErrors
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.subspaces import quadratic_forms


def overfitting(wald: float, own: float, other: float) -> float:
    """By what factor errors grow when a term of rank one, with `own` parameters, was also fitted in `other` ones.

    For a true signal θ, such a fit has the statistic (θ + own)(θ + other) / θ, and errors 1 + other / θ times those
    that it would have with the other side known.
    """
    least = np.sqrt(max(own * other, 1))
    half = max((wald - own - other) / 2, least)
    return float(1 + other / (half + np.sqrt(max(half * half - least * least, 0))))


@dataclass(frozen=True)
class TermFit:
    """A term as the single index of the `score` that no other term moves, and the `covariance` of its parameters.

    `size` turns the term's values into the score's units. Its errors grow by `inflation`, because its loading and the
    metric were fitted to the same rows, and its loading's grow by `loading_inflation`.
    """

    score: Score
    fitted: Fitted
    size: float
    covariance: Floats
    coef: StandardErrors
    inflation: float
    loading_inflation: float

    @classmethod
    def of(cls, training: ReducedTraining, k: int, n_jobs: int | None) -> "TermFit":
        fit, whitening = training.fit, training.prepared.whitening
        data, terms, precision = fit.data.in_metric(fit.metric), fit.terms, fit.precisions[k]
        score = Score.of_term(data, terms, k, regressors_of(terms, data), dual=True).weighed(precision)
        tuning, engine = replace(score, rows=score.rows.take(fit.chosen)).engine, score.in_blocks(n_jobs)
        pilot = Candidate.fit(tuning, score.start)
        rows, errors = pilot.block.rows, pearson_residuals(pilot, Gaussian())
        z, units = rows.x[:, : data.z.shape[1]], data.take(fit.chosen).units
        spread = fit_spread(errors, pilot.left_out, z, rows.w, units, pilot.reliability)
        if spread.coef is not None:
            spread = replace(spread, coef=np.pad(spread.coef, (0, len(score.start.linear))))
        weighting = Weighting(Gaussian(), 0.0, 0.0, pilot.predictor, spread, float(precision is not None))
        # The covariates are none of the user's columns.
        to_index = whitening.parts[0]
        fitted = Fitted.of(
            replace(whitening, matrix=np.pad(to_index, [(0, 0), (0, len(score.start.linear))])),
            Trimming(),
            Choice(weighting, tuning, pilot, pilot),
            Solution(score.start, engine.equations(score.start), True),
            data.clustered,
        )
        slopes, covariance = slopes_of(fitted, engine.blocks)

        amplitude, optimism = fitted.amplitude(), fit.metric.optimism
        wald = 1 / (optimism**2 * float(amplitude @ covariance @ amplitude) + 1e-300)
        sides = data.z.shape[1] + fitted.link_freedom - 3, data.y.shape[1] - len(terms)
        inflation, columns = optimism * overfitting(wald, *sides), whitening.index_columns
        metric, unwhitening = np.zeros((len(to_index), len(to_index))), np.linalg.inv(to_index[columns])
        metric[np.ix_(columns, columns)] = unwhitening.T @ unwhitening
        carried = Normalisation(metric).carry(slopes.index, inflation**2 * slopes.covariance, slopes.index, columns)
        coef = StandardErrors(np.sqrt(np.maximum(carried.diagonal(), 0)), slopes.n_units)
        size = float(np.linalg.norm(score.start.coef) / np.linalg.norm(terms[k].coef))
        return cls(score, fitted, size, inflation**2 * covariance, coef, inflation, overfitting(wald, *sides[::-1]))

    @property
    def predictor(self) -> Predictor:
        return self.fitted.predictor

    @property
    def own(self) -> Ints:
        """The parameters that are the term's own: its turns and its link's coefficients."""
        first = self.predictor.n_columns
        return np.r_[: len(self.predictor.direction), first : first + len(self.predictor.coef)]

    def products(self, weighted: Floats) -> Floats:
        """The sums (own parameters, c) of the derivatives of the term's values, times `weighted` columns (n, c)."""

        def sums(rows: slice | Ints) -> tuple[Floats]:
            return (self.predictor.tangent(self.score.rows.take(rows))[1].T @ weighted[rows],)

        return self.score.positions(1).total(sums)[0][self.own] / self.size

    @cached_property
    def influence(self) -> Floats:
        """Each row's share of the error in the term's own parameters."""
        sandwich, own = self.fitted.sandwich, self.own
        influence, inverse = np.empty((len(self.score.rows.y), len(own))), sandwich.root @ sandwich.root[own].T
        for rows in self.score.positions(1).blocks:
            scores = self.fitted.scores(self.score.rows.take(rows))
            influence[rows] = scores.design @ inverse * sandwich.corrected(scores)[:, None]
        return influence

    def link_errors(
        self, training: ReducedTraining, shown: Presentation, part: Component
    ) -> tuple[Floats, Uncertainty]:
        """The link's standard errors on its grid, about its mean, and its uncertainty in the user's units."""
        predictor, data, k = self.predictor, training.fit.data, shown.position
        height = shown.loading * float(np.linalg.norm(training.fit.mean.slopes[k] * training.y_scale)) / self.size
        basis, n_index = predictor.basis.rescaled(shown.index, height), len(predictor.direction)
        information = self.fitted.information[predictor.n_columns :, predictor.n_columns :]
        basis = replace(basis, values=basis.values - height * information[0] / information[0, 0])
        turning = (np.eye(n_index) - np.outer(predictor.direction, predictor.direction)) * shown.index
        to_user = np.zeros((len(part.coef) + len(predictor.coef), len(self.own)))
        to_user[: len(part.coef), :n_index] = training.prepared.whitening.parts[0] @ turning * (data.z.shape[1] > 1)
        to_user[len(part.coef) :, n_index:] = np.eye(len(predictor.coef))
        covariance = to_user @ self.covariance[np.ix_(self.own, self.own)] @ to_user.T
        variances = quadratic_forms(basis.evaluate(part.grid)[0], covariance[len(part.coef) :, len(part.coef) :])
        return np.sqrt(np.maximum(variances, 0)), Uncertainty(basis, covariance, self.fitted.bending * height**2 / 3)


@dataclass(frozen=True)
class Figures:
    """A function of each response's mean, by its gradients: (columns, r) in that response's coefficients in a
    `TermRegression`, and (own parameters, r) in each term per unit of loading, if it has any beside."""

    on_columns: Floats
    on_terms: Sequence[Floats] = ()


@dataclass(frozen=True)
class TermRegression:
    """The responses on a constant, the adjusted covariates and the terms, in that order.

    Where it is `unreduced`, all of z takes the straight terms' place, so nothing rests on the number that was chosen.
    """

    training: ReducedTraining
    terms: Sequence[TermFit]
    unreduced: bool

    @property
    def n_terms(self) -> int:
        return len(curved(self.training.fit.terms)) if self.unreduced else len(self.terms)

    @cached_property
    def design(self) -> Floats:
        data, terms = self.training.fit.data, self.training.fit.terms[: self.n_terms]
        values = data.centred(regressors_of(terms, data)[:, : len(terms)])
        return np.hstack([np.ones((len(values), 1)), data.adjusted, values, *[data.z] * self.unreduced])

    @cached_property
    def root(self) -> Floats:
        gram = (self.design.T * self.training.fit.data.w) @ self.design
        return inverse_root(gram + 1e-10 * np.diag(gram.diagonal()) + 1e-200 * np.eye(len(gram)))

    @cached_property
    def excess(self) -> Floats:
        """The coefficients (columns, r) of the fit's own residuals."""
        fit = self.training.fit
        return self.root @ (self.root.T @ ((self.design.T * fit.data.w) @ fit.residuals))

    @cached_property
    def scores(self) -> Floats:
        """The weighted residuals (n, r), with the sandwich's corrections."""
        data = self.training.fit.data
        residuals = self.training.fit.residuals - self.design @ self.excess
        squares = data.mean(residuals**2) + 1e-300
        kurtoses = data.mean((residuals**2 / squares) ** 2)
        variances = squares / max(1 - len(self.root) / len(data.w), 0.05)
        for j, errors in enumerate(residuals.T):
            # As for a single index, a fit that chose its curves is flattered by more than its leverage shows.
            sandwich = Sandwich(self.root, 1.0 if self.n_terms else 0.5, kurtoses[j])
            residuals[:, j] = sandwich.corrected(self._scores(errors, variances[j]))
        return residuals

    @cached_property
    def _products(self) -> list[Floats]:
        weighted = self.design * self.training.fit.data.w[:, None]
        return [term.products(weighted) for term in self.terms[: self.n_terms]]

    def _scores(self, errors: Floats, variance: float) -> Scores:
        data = self.training.fit.data
        clusters = data.group if data.clustered else None
        return Scores(self.design, data.w * errors, data.w, data.w**2 * variance, clusters)

    def influence(self, figures: Figures, scores: Floats, loadings: Floats) -> tuple[Floats, Floats]:
        """Each row's share (n, c) of the figures' errors, and the units that they rest on, for c combinations of the
        responses that have these `scores` and `loadings` (d, c)."""
        solved = self.root @ (self.root.T @ figures.on_columns)
        levers = self.design @ solved
        influence = levers * scores
        for k, products in enumerate(self._products):
            # The regression makes up for part of any error in a term.
            term, moved = self.terms[k], -products @ solved
            moved = (moved + figures.on_terms[k]) * term.inflation if figures.on_terms else moved
            influence += term.influence @ moved * loadings[k]
        n_units = effective_units(*variance_shares(levers, self._scores(np.ones(1), 1.0)))
        return influence, np.broadcast_to(n_units, scores.shape[1]).copy()

    def std_errors(self, influence: Floats) -> Floats:
        data = self.training.fit.data
        return np.linalg.norm(sum_by(data.group, influence) if data.clustered else influence, axis=0)

    def errors(self, figures: Figures, sampling: Floats | float = 0.0) -> StandardErrors:
        """The errors (r,) of the fit's own figures: this regression's, with the gap between the two.

        `sampling` (n, r) is what each row adds to them by being in an average.
        """
        influence, n_units = self.influence(figures, self.scores, self.training.fit.mean.slopes)
        gaps = np.sum(figures.on_columns * self.excess, axis=0)
        return StandardErrors(np.hypot(self.std_errors(influence + sampling), gaps), n_units)


def component_errors(
    training: ReducedTraining, terms: Sequence[TermFit], parts: Sequence[Component]
) -> tuple[ComponentErrors, ...]:
    if not terms:
        return ()
    regression, fit, errors = TermRegression(training, terms, unreduced=False), training.fit, []
    columns, slopes = np.eye(len(regression.root))[:, 1 + fit.data.adjusted.shape[1] :], fit.mean.slopes[: len(terms)]
    shares = _share_errors(regression, columns)
    for shown, part in zip(training.shown, parts, strict=True):
        k, term = shown.position, terms[shown.position]
        length = float(np.linalg.norm(slopes[k] * training.y_scale)) + 1e-300
        # A loading of unit length moves only at right angles to itself.
        scaled = (it * (training.y_scale / length) for it in (regression.scores, slopes))
        scores, loadings = (it - np.outer(it @ part.loading, part.loading) for it in scaled)
        influence, n_units = regression.influence(Figures(columns[:, [k]]), scores, loadings)
        values = regression.std_errors(influence) * term.loading_inflation * (len(part.loading) > 1)
        link, uncertainty = term.link_errors(training, shown, part)
        loading, curve = StandardErrors(values, n_units), uncertainty if part.curved else None
        errors.append(ComponentErrors(term.coef, loading, link, float(shares[k]), curve))
    return tuple(errors)


def _share_errors(regression: TermRegression, columns: Floats) -> Floats:
    """By the delta method, from the errors of the terms' sizes."""
    fit, d = regression.training.fit, columns.shape[1]
    slopes, values = fit.mean.slopes[:d], regression.design @ columns
    sizes = term_sizes(fit.data, fit.mean, values)
    variances, shares = fit.data.mean(values**2) + 1e-300, fit.data.w[:, None] / len(values)
    # A term's own parameters change its size through its variance, as well as through its loading.
    growth = [term.products(shares * values / variances) * np.eye(d)[k] for k, term in enumerate(regression.terms)]
    moves = regression.influence(Figures(columns, growth), regression.scores @ slopes.T, slopes @ slopes.T)[0]
    moves = 2 * variances * moves + sizes * (values**2 / variances - 1) * shares
    return regression.std_errors(moves - np.outer(moves.sum(axis=1), sizes / sizes.sum())) / sizes.sum() * (d > 1)
