"""The spline fit to all the rows, from the choices made on a subsample to its record and its held-out error."""

from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from indexspan.index.engine import Predictor, Solution
from indexspan.index.evidence import ROUGH, Penalties, bend
from indexspan.index.fitted import Fitted
from indexspan.index.levels import one_outcome_columns
from indexspan.index.normalisation import Normalisation, orientation
from indexspan.index.options import IndexOptions
from indexspan.index.outcome import Outcome
from indexspan.index.preparation import Prepared
from indexspan.index.record import Link
from indexspan.index.recording import (
    Slopes,
    make_link,
    make_record,
    predict,
    reaching_far_rows,
    scoring_family,
    slopes_of,
)
from indexspan.index.rows import Rows
from indexspan.index.search import search
from indexspan.index.selection import Selector
from indexspan.index.trimming import trim
from indexspan.index.validation import Refit, assign_folds, held_out_loss
from indexspan.numerics.arrays import Floats
from indexspan.numerics.blocks import Blocks, alone

# In standard errors.
_TOLERANCE = 0.05
# The log evidence, on all the rows, for a curve that the subsample was too small to show.
_LATE_GAIN = 10.0


class SplineFit:
    """Fits from the whitened `direction`, which is kept unless it may `turn`.

    `blocks` are the `n_rows` whitened rows that trimming leaves, and `tuning` is their subsample.
    """

    def __init__(
        self, raw: Blocks[Rows], prepared: Prepared, options: IndexOptions, direction: Floats, turn: bool
    ) -> None:
        self.raw, self.prepared, self.options = raw, prepared, options
        trimming, self.blocks, self.tuning = trim(prepared, direction, options.trim)
        self.n_rows, self.units = sum(self.blocks.map(lambda rows: len(rows.y))), self.tuning.units(options.clustered)
        choice = Selector(self.tuning, self.units, prepared.response, self.n_rows, options, direction, turn).choose()
        # Only a fit that may choose its own weights may also winsorise.
        fences = choice.weighting.fences if options.weighting == "auto" else None
        self.choice = replace(choice, weighting=replace(choice.weighting, fences=fences))
        self.engine = replace(choice.engine, blocks=self.blocks.derive(self.choice.weighting))
        self.solution = self._finish(choice.fit.predictor)
        self.predictor = self.solution.predictor
        self.fitted = Fitted.of(prepared.whitening, trimming, self.choice, self.solution, options.clustered)
        self.link = self._whole_link()

    def _finish(self, start: Predictor) -> Solution:
        growth = self.n_rows / len(self.tuning.y)
        if self.options.clustered:
            # More rows from the same clusters say little more about the link.
            start = replace(start, penalty=start.penalty * growth)
        elif growth > 1 and start.is_straight:
            bent = bend(start, self.tuning)
            equations = self.engine.equations(bent)
            penalty, gain = Penalties(bent, equations).likeliest()
            if gain > _LATE_GAIN:
                return self.engine.solve(replace(bent, penalty=penalty), _TOLERANCE, equations)
        return self.engine.solve(start, _TOLERANCE)

    def _whole_link(self) -> Link:
        lows, highs = zip(*self.blocks.map(self.predictor.span), strict=True)
        link = make_link(self.predictor.link, (min(lows), max(highs)), self.engine.family, self.prepared, self.options)
        if self.prepared.n_far and self.options.trim != 0:
            return reaching_far_rows(link, self.predictor, self.raw, self.prepared, scoring_family(self.options))
        return link

    def outcome(self, sign: float, given: Slopes | None = None) -> Outcome:
        """With the index oriented by `sign`, and any `given` coefficients in place of its own. The losses are blank."""
        fitted, prepared, options = self.fitted, self.prepared, self.options
        own, parameters = slopes_of(fitted, self.engine.blocks)
        # Where nothing bounds the mean, a level has one outcome if it stays at the least or the greatest response.
        ends = prepared.response.low, prepared.response.high
        one_outcome = one_outcome_columns(self.raw, prepared.raw_tuning.x, options.levels, ends)
        slopes = given or own
        slopes = replace(slopes, n_units=np.where(np.isin(np.arange(len(own.index)), one_outcome), 1.0, slopes.n_units))
        normalisation, n_index = Normalisation.named(options.normalize, prepared.covariance), prepared.whitening.n_index
        wald = 1 / (fitted.amplitude() @ parameters @ fitted.amplitude() + 1e-300)
        return Outcome(
            record=make_record(fitted, self.choice, prepared, options, self.link, slopes, parameters, sign),
            fitted=fitted,
            options=options,
            normalisation=normalisation,
            slopes=slopes,
            oriented=prepared.whitening.parts[0] @ self.predictor.direction * sign,
            n_trimmed=prepared.n_rows - self.n_rows,
            converged=self.solution.converged,
            signal=float(chdtrc(n_index, wald)) if self.predictor.is_straight else 0.0,
            looseness=normalisation.looseness(slopes.index, slopes.covariance, n_index),
            one_outcome=one_outcome,
        )

    def orientation(self, predictor: Predictor) -> float:
        """The sign that makes a line or a monotone link rise, and any other link rise where it has a clear trend."""
        if predictor.is_straight or self.options.monotone:
            return -1.0 if predictor.is_straight and predictor.coef[1] < 0 else 1.0
        rows = self.choice.fit.block.rows
        return orientation(predictor.direction, rows, self._less_linear_part(rows, predictor), self.prepared)

    def _less_linear_part(self, rows: Rows, predictor: Predictor) -> Floats:
        return rows.y if self.engine.family.scale else rows.y - predictor.beside(rows)

    def refitted(self, training: Rows) -> Predictor:
        """The direction and the link from some of the subsample's rows, with the subsample's choices."""
        # Well within a standard error, or the start would keep some of what the other rows taught it.
        return replace(self.choice.engine, blocks=alone(training)).solve(self.choice.fit.predictor, ROUGH / 2).predictor

    def refit(self, training: Rows, held: Rows) -> Floats:
        """The means of the `held` rows. A curve that was a close call has to be found and chosen again."""
        if self.choice.is_fragile:
            z, y = (
                training.x[:, : len(self.predictor.direction)].copy(),
                self._less_linear_part(training, self.predictor),
            )
            direction = search(z, y, training.w, self.options.random_state, thorough=False)[0]
            rest = self.prepared.response, self.n_rows, self.options, direction
            predictor = Selector(training, training.units(self.options.clustered), *rest).rechoose_link(self.choice)
        else:
            predictor = self.refitted(training)
        link = make_link(predictor.link, predictor.span(training), self.engine.family, self.prepared, self.options)
        return predict(link, predictor, held)

    def losses(self, link: Link, predictor: Predictor, refit: Refit | None) -> tuple[float, float]:
        """A fit's cross-validated loss or, without a way to `refit` it, its loss in the sample; and a constant's."""
        scoring, mean = scoring_family(self.options), np.array([self.prepared.response.mean])

        def sums(rows: Rows) -> tuple[Floats, ...]:
            means = predict(link, predictor, rows)
            return rows.w @ scoring.loss(rows.y, means), rows.w @ scoring.loss(rows.y, mean), rows.w.sum()

        loss, null_loss, weight = map(float, self.blocks.total(sums))
        loss, n_tuning = loss / weight, len(self.tuning.y)
        if refit is not None:
            folds, (own, _, own_weight) = assign_folds(n_tuning, self.units), sums(self.tuning)
            excess = held_out_loss(self.choice.fit.block.rows, self.tuning.y, folds, refit, scoring) - own / own_weight
            # The subsample's excess is its folds' error plus this fit's, and each falls as 1 / n.
            loss += float(excess) * (1 if self.options.clustered else 2 * n_tuning / (n_tuning + self.n_rows))
        return loss, null_loss / weight
