"""Average marginal effects on every response."""

from collections.abc import Sequence

import numpy as np

from indexspan.inference.effects import Change
from indexspan.models.reduced_index.result import ReducedIndex
from indexspan.numerics.arrays import Floats, Ints


def average_effects(x: Floats, changes: Sequence[Change], rows: Ints, fit: ReducedIndex, weights: Floats) -> Floats:
    """Each change's effect on each response, (r × changes,), averaged over some `rows` of x with their `weights`."""

    def in_rows(values: Floats) -> Floats:
        return values if len(values) == 1 else values[rows]

    effects, x = np.zeros((len(fit.y_mean), len(changes))), x[rows]
    for part in fit.components:
        coef = fit.matrix @ part.direction
        index = (x - fit.centre) @ coef
        slopes = part.link.evaluate(index)[1]
        for j, change in enumerate(changes):
            own = coef[change.columns]
            if change.before is None:
                moves = slopes * (in_rows(change.after) @ own)
            else:
                rest = index - x[:, change.columns] @ own
                moves = part.link(rest + in_rows(change.after) @ own) - part.link(rest + in_rows(change.before) @ own)
            effects[:, j] += np.average(moves, weights=weights) * part.loading
    return effects.ravel()
