"""From rows to a fitted single index, with a spline link, with a kernel link, or around given coefficients."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from indexspan.errors import InputError
from indexspan.families import Gaussian
from indexspan.index.kernel import KernelEngine
from indexspan.index.normalisation import Bandwidth, Normalisation
from indexspan.index.options import IndexOptions, KernelOptions
from indexspan.index.outcome import KernelOutcome, Outcome
from indexspan.index.preparation import Prepared
from indexspan.index.record import Link
from indexspan.index.recording import Slopes, mean_bounds, predict
from indexspan.index.rows import Rows
from indexspan.index.search import Search, prepare_and_search
from indexspan.index.spline_fit import SplineFit
from indexspan.numerics.arrays import Floats
from indexspan.numerics.blocks import Blocks, InMemory, alone


def fit_index(raw: Blocks[Rows], names: Sequence[str], options: IndexOptions) -> tuple[Outcome, Search, Prepared]:
    prepared, direction, search = prepare_and_search(raw, names, options)
    if isinstance(options.normalize, int) and options.normalize in prepared.whitening.omitted:
        raise InputError(f"normalize names {names[options.normalize]!r}, which is constant or follows from the others")
    if options.kernel is not None:
        spline = SplineFit(raw, prepared, replace(options, family=options.family or Gaussian()), direction, turn=True)
        return _fit_kernel(spline, direction, options.kernel, options), search, prepared
    spline = SplineFit(raw, prepared, options, direction, turn=True)
    outcome = spline.outcome(spline.orientation(spline.predictor))
    loss, null_loss = spline.losses(spline.link, spline.predictor, spline.refit)
    record = replace(outcome.record, loss=loss, held_out_loss=loss, null_loss=null_loss)
    return replace(outcome, record=record), search, prepared


def fit_around(raw: Blocks[Rows], prepared: Prepared, slopes: Slopes, options: IndexOptions) -> Outcome:
    """Complete a fit whose coefficients and their covariance were found in another way. Its own loss is left blank."""
    scales = np.sqrt(np.diag(prepared.covariance))
    direction = np.linalg.lstsq(prepared.whitening.parts[0] * scales[:, None], slopes.index * scales)[0]
    spline = SplineFit(raw, prepared, options, direction / np.linalg.norm(direction), turn=False)
    link = spline.predictor
    outcome = spline.outcome(
        float(np.sign(link.coef[1]) or 1) if link.is_straight else spline.orientation(link), slopes
    )
    null_loss = spline.losses(spline.link, spline.predictor, None)[1]
    return replace(outcome, record=replace(outcome.record, null_loss=null_loss))


def _fit_kernel(spline: SplineFit, searched: Floats, kernel: KernelOptions, options: IndexOptions) -> Outcome:
    """The kernel estimate. Its covariance is the spline fit's, plus the square of the gap between the two.

    A kernel fit chooses its direction and its bandwidth on the same rows, so its own sandwich takes noise that it has
    fitted for signal.
    """
    prepared, family, rows = spline.prepared, spline.engine.family, spline.choice.fit.block.rows
    (to_index, to_linear), response = prepared.whitening.parts, prepared.response
    normalisation = Normalisation.named(options.normalize, prepared.covariance)
    given = None if kernel.bandwidth is None else Bandwidth.given(kernel.bandwidth, normalisation, prepared.whitening)
    moments = response.mean, float(np.var(rows.y)) or response.variance
    engine = KernelEngine(family, kernel, given, options.clustered, spline.n_rows, *moments, spline.raw.n_jobs)
    # Klein and Spady's criterion is of the 0s and 1s themselves, with no prior.
    blocks, rows = (
        (spline.blocks, spline.tuning) if family.scale and not kernel.refine else (spline.engine.blocks, rows)
    )
    start = spline.predictor.direction if kernel.refine else searched
    fit = engine.finish(blocks, engine.tune(rows, start, spline.predictor.linear))
    predictor, sign = fit.predictor, spline.orientation(fit.predictor)

    reference = spline.outcome(sign if predictor.direction @ spline.predictor.direction >= 0 else -sign)
    index, bounds = to_index @ predictor.direction, mean_bounds(family, response, options)
    coef, linear = normalisation.apply(index, sign), to_linear @ predictor.linear + 0.0
    fixed = normalisation.metric @ coef * to_index.any(axis=1)
    scale, gap = float(1 / (fixed @ index)), coef + linear - reference.record.coef - reference.record.linear_coef
    held_width = replace(engine, given=Bandwidth(fit.bandwidth, np.eye(len(start))))

    def refit(training: Rows, held: Rows) -> Floats:
        # Not from the kernel's own direction, which has followed the noise of the held rows too.
        near = spline.refitted(training)
        begun = held_width.flat_start(alone(training), near.direction, near.linear, fit.bandwidth)
        found = held_width.finish(alone(training), begun, 0.3).predictor
        return predict(Link(family.name, found.link, bounds), found, held)

    held_out, null_loss = spline.losses(Link(family.name, predictor.link, bounds), predictor, refit)
    in_memory = Rows.join(spline.blocks.blocks) if isinstance(spline.blocks, InMemory) else spline.tuning
    record = replace(
        reference.record,
        link=Link(family.name, predictor.link.rescaled(scale), bounds),
        coef=coef,
        linear_coef=linear,
        covariance=reference.record.covariance + np.outer(gap, gap),
        fixed=fixed,
        index_scale=abs(scale),
        bandwidth=kernel.bandwidth or abs(scale) * fit.bandwidth,
        loss=engine.criterion_at(fit, in_memory) if options.binary or not family.scale else held_out,
        null_loss=null_loss,
        held_out_loss=held_out,
    )
    own = KernelOutcome(held_width, fit, reference.record, gap)
    return replace(
        reference, record=record, options=options, oriented=index * sign, converged=fit.converged, kernel=own
    )
