"""From rows to a fitted single index: search and choose on a subsample, then finish on all the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import chdtrc

from indexspan.errors import InputError
from indexspan.families import Gaussian
from indexspan.index.engine import Engine, Predictor, Solution
from indexspan.index.evidence import ROUGH, Penalties, bend
from indexspan.index.fitted import Fitted
from indexspan.index.kernel import KernelEngine, KernelFit
from indexspan.index.levels import one_outcome_columns
from indexspan.index.normalisation import Bandwidth, Normalisation, orientation
from indexspan.index.options import IndexOptions, KernelOptions
from indexspan.index.preparation import Prepared
from indexspan.index.record import IndexFit, Link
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
from indexspan.index.search import Search, prepare_and_search
from indexspan.index.selection import Choice, Selector
from indexspan.index.trimming import trim
from indexspan.index.validation import Refit, assign_folds, held_out_loss
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.blocks import Blocks, InMemory, alone

# In standard errors.
_TOLERANCE = 0.05
# The log evidence, on all the rows, for a curve that the subsample was too small to show.
_LATE_GAIN = 10.0


@dataclass(frozen=True)
class KernelOutcome:
    """A kernel estimate, and the `gap` (p,) from the coefficients of the `reference` spline fit to its own."""

    engine: KernelEngine
    fit: KernelFit
    reference: IndexFit
    gap: Floats


@dataclass(frozen=True)
class Outcome:
    """A `record` with what further inference and the warnings need. It holds no rows.

    `oriented` are the index coefficients with the sign that they have unless a column's is fixed.
    `signal` is the p-value of the hypothesis that the index explains nothing, and `looseness` the normalisation's.
    """

    record: IndexFit
    fitted: Fitted
    options: IndexOptions
    normalisation: Normalisation
    slopes: Slopes
    oriented: Floats
    n_trimmed: int
    converged: bool
    signal: float
    looseness: float
    one_outcome: Ints
    kernel: KernelOutcome | None = None

    def renormalised(self, normalisation: Normalisation, sign: float) -> tuple[Floats, Floats]:
        """The index coefficients under another rule, or with the other `sign`, and their variances."""
        coef, index = normalisation.apply(self.oriented, sign), self.slopes.index
        reference = normalisation.apply(index, 1 if index @ normalisation.metric @ coef >= 0 else -1)
        covariance = normalisation.carry(index, self.slopes.covariance, reference, self.record.index_columns)
        return coef, covariance.diagonal() + (coef - reference) ** 2


def fit_index(raw: Blocks[Rows], names: Sequence[str], options: IndexOptions) -> tuple[Outcome, Search, Prepared]:
    prepared, direction, search = prepare_and_search(raw, names, options)
    if isinstance(options.normalize, int) and options.normalize in prepared.whitening.omitted:
        raise InputError(f"normalize names {names[options.normalize]!r}, which is constant or follows from the others")
    job = _Job(
        raw,
        prepared,
        options if options.kernel is None else replace(options, family=options.family or Gaussian()),
        direction,
        turn=True,
    )
    return (
        job.spline_outcome() if options.kernel is None else job.kernel_outcome(options.kernel, options),
        search,
        prepared,
    )


def fit_around(raw: Blocks[Rows], prepared: Prepared, slopes: Slopes, options: IndexOptions) -> Outcome:
    """Complete a fit whose coefficients and their covariance were found in another way. The losses are left blank.

    With no family to bound the response, a level has one outcome if it stays at the least or the greatest value.
    """
    scales, ends = np.sqrt(np.diag(prepared.covariance)), (prepared.response.low, prepared.response.high)
    direction = np.linalg.lstsq(prepared.whitening.parts[0] * scales[:, None], slopes.index * scales)[0]
    one_outcome = one_outcome_columns(raw, prepared.raw_tuning.x, options.levels, ends)
    slopes.n_units[one_outcome] = 1.0
    job = _Job(raw, prepared, options, direction / np.linalg.norm(direction), turn=False)
    sign = 1.0 if job.fitted.predictor.is_straight else job._orientation(job.fitted.predictor)
    return replace(job.spline_outcome(slopes, towards=sign * direction), one_outcome=one_outcome)


class _Job:
    def __init__(
        self, raw: Blocks[Rows], prepared: Prepared, options: IndexOptions, direction: Floats, turn: bool
    ) -> None:
        self.raw, self.prepared, self.options, self.direction = raw, prepared, options, direction
        trimming, self.blocks, self.tuning = trim(prepared, direction, options.trim)
        self.n_rows, self.units = sum(self.blocks.map(lambda rows: len(rows.y))), self.tuning.units(options.clustered)
        self.choice: Choice = Selector(
            self.tuning, self.units, prepared.response, self.n_rows, options, direction, turn
        ).choose()
        weighting = self.choice.weighting
        # Only a fit that may choose its own weights may also winsorise.
        weighting = weighting if options.weighting == "auto" else replace(weighting, fences=None)
        self.engine = replace(self.choice.engine, blocks=self.blocks.derive(weighting))
        self.solution = self._finish(self.engine, self.choice.fit.predictor)
        self.fitted = Fitted.of(
            prepared.whitening, trimming, replace(self.choice, weighting=weighting), self.solution, options.clustered
        )

    def _finish(self, engine: Engine, start: Predictor) -> Solution:
        growth = self.n_rows / len(self.tuning.y)
        if growth == 1:
            return engine.solve(start, _TOLERANCE)
        if self.options.clustered:
            # More rows from the same clusters say little more about the link.
            return engine.solve(replace(start, penalty=start.penalty * growth), _TOLERANCE)
        if start.is_straight:
            bent = bend(start, self.tuning)
            equations = engine.equations(bent)
            penalty, gain = Penalties(bent, equations).likeliest()
            if gain > _LATE_GAIN:
                return engine.solve(replace(bent, penalty=penalty), _TOLERANCE, equations)
        return engine.solve(start, _TOLERANCE)

    def spline_outcome(self, given: Slopes | None = None, towards: Floats | None = None) -> Outcome:
        """With `given` coefficients in place of the fit's own, or with the index oriented `towards` a direction."""
        fitted, predictor, prepared, options = self.fitted, self.fitted.predictor, self.prepared, self.options
        link = self._whole_link(predictor)
        loss, null_loss = self._mean_losses(link, predictor)
        own, parameters = slopes_of(fitted, self.engine.blocks)
        slopes, bounds = given or own, fitted.weighting.family.bounds
        one_outcome = one_outcome_columns(self.raw, prepared.raw_tuning.x, options.levels, bounds)
        slopes.n_units[one_outcome] = 1.0
        if towards is not None:
            sign = float(np.sign(towards @ predictor.direction) or 1)
        else:
            sign = (
                1.0
                if options.monotone
                else np.sign(predictor.coef[1]) or 1.0
                if predictor.is_straight
                else self._orientation(predictor)
            )
        record = make_record(fitted, self.choice, prepared, options, link, slopes, parameters, sign)
        if towards is None:
            held_out = self._held_out(self._refit_spline, link, predictor, loss)
            record = replace(record, loss=held_out, held_out_loss=held_out)
        amplitude, n_index = fitted.amplitude(), prepared.whitening.n_index
        wald = 1 / (amplitude @ parameters @ amplitude + 1e-300)
        normalisation = Normalisation.named(options.normalize, prepared.covariance)
        looseness = normalisation.looseness(slopes.index, slopes.covariance, n_index)
        signal, n_trimmed = float(chdtrc(n_index, wald)) * predictor.is_straight, prepared.n_rows - self.n_rows
        return Outcome(
            replace(record, null_loss=null_loss),
            fitted,
            options,
            normalisation,
            slopes,
            prepared.whitening.parts[0] @ predictor.direction * sign,
            n_trimmed,
            self.solution.converged,
            signal,
            looseness,
            one_outcome,
        )

    def kernel_outcome(self, kernel: KernelOptions, options: IndexOptions) -> Outcome:
        """The kernel estimate. Its covariance is the spline fit's, plus the square of the gap between the two.

        A kernel fit chooses its direction and its bandwidth on the same rows, so its own sandwich takes noise that
        it has fitted for signal.
        """
        prepared, reference, rows = self.prepared, self.fitted.predictor, self.choice.fit.block.rows
        whitening, response = prepared.whitening, prepared.response
        normalisation = Normalisation.named(options.normalize, prepared.covariance)
        given = None if kernel.bandwidth is None else Bandwidth.given(kernel.bandwidth, normalisation, whitening)
        family, variance = self.engine.family, float(np.var(rows.y)) or response.variance
        engine = KernelEngine(
            family, kernel, given, options.clustered, self.n_rows, response.mean, variance, self.raw.n_jobs
        )
        # The published criterion is of the responses themselves.
        published = not (kernel.refine or isinstance(family, Gaussian))
        blocks, rows = (self.blocks, self.tuning) if published else (self.engine.blocks, rows)
        start = reference.direction if kernel.refine else self.direction
        fit = engine.finish(blocks, engine.tune(rows, start, reference.linear))
        predictor, sign = fit.predictor, self._orientation(fit.predictor)

        spline = self.spline_outcome(towards=sign * predictor.direction)
        bounds = make_link(reference.link, (-1, 1), family, prepared, options).bounds
        index = whitening.parts[0] @ predictor.direction
        coef, linear = normalisation.apply(index, sign), whitening.parts[1] @ predictor.linear + 0.0
        fixed = normalisation.metric @ coef * whitening.parts[0].any(axis=1)
        scale = float(1 / (fixed @ index))
        gap = coef + linear - spline.record.coef - spline.record.linear_coef
        fixed_width = replace(engine, given=Bandwidth(fit.bandwidth, np.eye(len(start))))

        def refit(training: Rows, held: Rows) -> Floats:
            near = (
                replace(self.choice.engine, blocks=alone(training))
                .solve(self.choice.fit.predictor, 2 * ROUGH)
                .predictor
            )
            begun = fixed_width.flat_start(alone(training), near.direction, near.linear, fit.bandwidth)
            found = fixed_width.finish(alone(training), begun, 0.3).predictor
            return predict(Link(family.name, found.link, bounds), found, held)

        link = Link(family.name, predictor.link, bounds)
        in_memory = Rows.join(self.blocks.blocks) if isinstance(self.blocks, InMemory) else self.tuning
        criterion = engine.criterion_at(fit, in_memory)
        held_out = self._held_out(refit, link, predictor, self._mean_losses(link, predictor)[0])
        record = replace(
            spline.record,
            link=replace(link, curve=link.curve.rescaled(scale)),
            coef=coef,
            linear_coef=linear,
            covariance=spline.record.covariance + np.outer(gap, gap),
            fixed=fixed,
            index_scale=abs(scale),
            bandwidth=kernel.bandwidth or abs(scale) * fit.bandwidth,
            loss=criterion if options.binary or not family.scale else held_out,
            held_out_loss=held_out,
        )
        outcome = KernelOutcome(fixed_width, fit, spline.record, gap)
        return replace(
            spline, record=record, options=options, oriented=index * sign, converged=fit.converged, kernel=outcome
        )

    def _orientation(self, predictor: Predictor) -> float:
        rows = self.choice.fit.block.rows
        response = rows.y if self.engine.family.scale else rows.y - predictor.beside(rows)
        return orientation(predictor.direction, rows, response, self.prepared)

    def _whole_link(self, predictor: Predictor) -> Link:
        lows, highs = zip(*self.blocks.map(predictor.span), strict=True)
        link = make_link(predictor.link, (min(lows), max(highs)), self.engine.family, self.prepared, self.options)
        if self.prepared.n_far and self.options.trim != 0:
            return reaching_far_rows(link, predictor, self.raw, self.prepared, scoring_family(self.options))
        return link

    def _mean_losses(self, link: Link, predictor: Predictor) -> tuple[float, float]:
        """The fit's loss on all the rows, and a constant's."""
        scoring, mean = scoring_family(self.options), np.array([self.prepared.response.mean])

        def sums(rows: Rows) -> tuple[Floats, ...]:
            return (
                rows.w @ scoring.loss(rows.y, predict(link, predictor, rows)),
                rows.w @ scoring.loss(rows.y, mean),
                rows.w.sum(),
            )

        loss, null_loss, weight = self.blocks.total(sums)
        return float(loss / weight), float(null_loss / weight)

    def _refit_spline(self, training: Rows, held: Rows) -> Floats:
        engine = replace(self.choice.engine, blocks=alone(training))
        predictor = engine.solve(self.choice.fit.predictor, 2 * ROUGH).predictor
        link = make_link(predictor.link, predictor.span(training), engine.family, self.prepared, self.options)
        return predict(link, predictor, held)

    def _held_out(self, refit: Refit, link: Link, predictor: Predictor, loss: float) -> float:
        """The cross-validated loss. On a subsample, what it adds to the `loss` of the fit is taken to fall as 1 / n."""
        rows, scoring, y = self.choice.fit.block.rows, scoring_family(self.options), self.tuning.y
        held_out = held_out_loss(rows, y, assign_folds(len(y), self.units), refit, scoring)
        if len(y) == self.n_rows:
            return held_out
        own = np.average(scoring.loss(y, predict(link, predictor, rows)), weights=rows.w)
        return loss + float(held_out - own) * (1 if self.options.clustered else 2 * len(y) / (len(y) + self.n_rows))
