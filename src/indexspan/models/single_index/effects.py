"""Average marginal effects, with errors from the link, the coefficients and the sampling of the predictors."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from scipy.special import expit

from indexspan.inference.estimates import Estimates
from indexspan.models.single_index.training import PlainLink, Training
from indexspan.numerics.arrays import Floats
from indexspan.numerics.kernel_sums import spread
from indexspan.numerics.parallel import map_threads

_THREADED_ROWS = 20_000


class Change(Protocol):
    """Some columns' values before and after, or with no `before`, their derivative. Shapes are (n or 1, k)."""

    @property
    def name(self) -> str: ...
    @property
    def columns(self) -> list[int]: ...
    @property
    def before(self) -> Floats | None: ...
    @property
    def after(self) -> Floats: ...


def marginal_effects(training: Training, x: Floats, changes: Sequence[Change], n_jobs: int | None) -> Estimates:
    """The average effect of each change on the mean, over the training rows x in the user's units."""
    link, own_influence = training.plain_link(1.0, widest=0.8), training.influence
    units = training.independent_sums(own_influence)
    # Zero, unless the coefficients' covariance is not simply that of the rows' influence.
    excess = training.fit.covariance - units.T @ units if training.given_influence is not None else 0 * units.T @ units
    slopes = link.curve.evaluate(link.block.index)[1]

    def estimate_one(change: Change) -> tuple[float, float]:
        estimate, influence, gradient = _average_effect(training, link, slopes, x, change)
        total = training.independent_sums((influence + own_influence @ gradient)[:, None])
        return estimate, max(float(np.sum(total**2) + gradient @ excess @ gradient), 0) ** 0.5

    figures = map_threads(estimate_one, changes, n_jobs if len(x) > _THREADED_ROWS else 1)
    return Estimates(tuple(change.name for change in changes), *np.transpose(figures) * training.fit.whitening.y_scale)


def _average_effect(
    training: Training, link: PlainLink, own_slopes: Floats, x: Floats, change: Change
) -> tuple[float, Floats, Floats]:
    """The effect, the rows' influence on it at fixed coefficients, and its gradient in the coefficients."""
    z, mean, block = training.rows.x, training.mean, link.block
    matrix = training.fit.whitening.matrix[change.columns]
    shares, offset = training.rows.w / training.rows.w.sum(), mean.offset(z)
    effects, knot_pull = np.zeros(len(z)), np.zeros(len(link.curve.knots))
    # The rows' pull on the direction and on the linear part, and that of the shifts.
    pulls, shift_pulls = np.zeros((2, len(z))), np.zeros((2, len(matrix)))
    for weight, shift in _counterfactuals(training, link, x, change):
        index = block.index + shift.dot(matrix @ mean.direction)
        heights, slopes = link.curve.evaluate(index)
        value = heights[:, 0] + offset + shift.dot(matrix @ mean.linear)
        pull = weight * shares
        if training.fit.binary:
            value = expit(value)
            pull = pull * value * (1 - value)
        effects += weight * value
        for part, row_pull in enumerate((pull * slopes, pull)):
            pulls[part] += row_pull
            shift_pulls[part] += row_pull @ shift
        knot_pull += link.curve.share_out(index, pull)

    # The link is linear in the working responses, with these weights. They also say how it moves with β.
    polynomials = (knot_pull[:, None] * link.kernels)[:, None, :]
    row_weights = spread(link.curve.knots / link.bandwidth, polynomials).gather(block.index / link.bandwidth, 0)
    row_weights = row_weights[:, 0, 0] * block.weights
    pulls[0] -= row_weights * own_slopes
    pulls[1] -= row_weights
    along, plain = pulls @ z + shift_pulls @ matrix
    gradient = np.where(np.arange(z.shape[1]) < training.fit.whitening.n_index, along, plain)
    estimate = float(shares @ effects)
    return estimate, row_weights * link.residuals + shares * (effects - estimate), gradient


def _counterfactuals(training: Training, link: PlainLink, x: Floats, change: Change) -> list[tuple[float, Floats]]:
    """Two shifts of the columns, with the weights that make their difference the effect."""

    def per_row(values: Floats) -> Floats:
        values = np.broadcast_to(values, (len(x), len(change.columns)))
        return values if training.kept.all() else values[training.kept]

    after = per_row(change.after)
    if change.before is not None:
        current = per_row(x[:, change.columns])
        return [(1.0, after - current), (-1.0, per_row(change.before) - current)]
    matrix = training.fit.whitening.matrix[change.columns]
    movement = np.sqrt(np.sum(change.after.T @ change.after * (matrix @ matrix.T)) / len(change.after))
    step = 0.02 * link.bandwidth / (movement or 1)
    return [(0.5 / step, step * after), (-0.5 / step, -step * after)]
