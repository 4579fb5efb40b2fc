"""The held-out error of a fit whose direction is an average derivative."""

from dataclasses import replace

import numpy as np

from indexspan.index.evidence import ROUGH
from indexspan.index.outcome import Outcome
from indexspan.index.preparation import Prepared
from indexspan.index.recording import make_link, predict
from indexspan.index.rows import Rows
from indexspan.index.validation import assign_folds
from indexspan.numerics.arrays import Floats
from indexspan.numerics.blocks import Blocks, alone
from indexspan.numerics.moments import moments_of
from indexspan.numerics.subspaces import quadratic_forms


def cross_validated(outcome: Outcome, prepared: Prepared, raw: Blocks[Rows], drawn: Rows, left_out: Floats) -> Outcome:
    """With the mean squared error over five folds of the shuffled rows `drawn` from `raw`.

    `left_out` (m, p) is what the slope would lose without each of them. A fold's rows are taken out of the direction by
    that, which needs no sums over pairs, and the link is fitted again.
    """
    fitted, record, whitening = outcome.fitted, outcome.record, outcome.fitted.whitening
    kept = fitted.trimming.keep(drawn, whitening)
    drawn, share = drawn.take(kept), len(kept) / prepared.n_rows
    rows, folds = fitted.weighting(whitening.whiten(drawn)), assign_folds(len(drawn.y), drawn.units(fitted.clustered))
    to_whitened = np.linalg.pinv(whitening.matrix * record.scales[:, None]) * record.scales
    slope, losses = to_whitened @ outcome.slopes.index, left_out[kept] @ to_whitened.T / share
    sign, means = np.sign(slope @ fitted.predictor.direction), np.empty(len(rows.y))
    information = _information(rows)
    leverage = rows.w * (1 / rows.w.sum() + quadratic_forms(rows.x, np.linalg.pinv(information).astype(np.float64)))
    scores = losses @ information * np.maximum(1 - leverage, 0)[:, None]
    for fold in range(folds.max() + 1):
        held = folds == fold
        # The rows of a fold add to each other's leverage, as they would in least squares.
        rest = _information(training := rows.take(~held))
        direction = sign * np.linalg.lstsq(rest, rest @ slope - scores[held].sum(axis=0), rcond=1e-10)[0]
        start = replace(fitted.predictor, direction=direction / (np.linalg.norm(direction) or 1))
        predictor = fitted.engine(alone(training)).solve(start, 2 * ROUGH).predictor
        link = make_link(predictor.link, predictor.span(training), fitted.weighting.family, prepared, outcome.options)
        means[held] = predict(link, predictor, rows.take(held))
    loss = float(np.average((drawn.y - means) ** 2, weights=drawn.w))

    def sums(part: Rows) -> tuple[Floats, Floats]:
        part = part.take(fitted.trimming.keep(part, whitening))
        return part.w @ (part.y - record.mean(part.x)) ** 2, part.w.sum()

    if share < 1:
        # What cross-validation adds to the fit's own loss falls as 1 / n, unless more rows bring no more clusters.
        own, overall = np.divide(*sums(drawn)), np.divide(*raw.total(sums))
        loss = float(overall + (loss - own) * (1 if fitted.clustered else share))
    return replace(outcome, record=replace(record, loss=loss, held_out_loss=loss))


def _information(rows: Rows) -> Floats:
    return moments_of(rows.x, weights=rows.w).covariance * rows.w.sum()
