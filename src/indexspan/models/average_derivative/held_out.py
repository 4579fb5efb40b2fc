"""The held-out error of a fit whose direction is an average derivative."""

from dataclasses import replace

import numpy as np

from indexspan.index.evidence import ROUGH
from indexspan.index.outcome import Outcome
from indexspan.index.preparation import Prepared
from indexspan.index.recording import make_link, predict
from indexspan.index.rows import Rows
from indexspan.index.validation import FOLDS, assign_folds
from indexspan.numerics.arrays import Floats
from indexspan.numerics.blocks import Blocks, alone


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
    for fold in range(folds.max() + 1):
        held = folds == fold
        # With a whole fold gone, each of its rows has that much more to answer for.
        direction = sign * (slope - losses[held].sum(axis=0) * FOLDS / (FOLDS - 1))
        start = replace(fitted.predictor, direction=direction / (np.linalg.norm(direction) or 1))
        predictor = fitted.engine(alone(training := rows.take(~held))).solve(start, 2 * ROUGH).predictor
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
