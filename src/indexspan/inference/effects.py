"""Average marginal effects, as changes in a model's own predictions."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from indexspan.numerics.arrays import Floats, Ints

# From predictors (n, p) and weights (n,), to the means (n,) and the gradient (q,) of their weighted sum.
Predict = Callable[[Floats, Floats], tuple[Floats, Floats]]

# For a derivative, in standard deviations of the columns.
_STEP = 1e-4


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


def average_changes(
    predict: Predict, shares: Floats, x: Floats, rows: Ints, changes: Sequence[Change], scales: Floats
) -> tuple[Floats, Floats]:
    """Each change's effect (n, k) on the `rows` whose predictors are x, and the gradients (q, k) of their sums."""
    effects, gradients, moved = [], [], x.copy()
    for change in changes:
        columns = change.columns
        after, size = change.after if len(change.after) == 1 else change.after[rows], np.ones(1)
        if change.before is None:
            movement = np.abs(after / np.where(scales[columns] > 0, scales[columns], np.inf)).max(axis=1)
            size = 2 * _STEP / np.where(movement > 0, movement, 1)
            before, after = x[:, columns] - after * size[:, None] / 2, x[:, columns] + after * size[:, None] / 2
        else:
            before = change.before if len(change.before) == 1 else change.before[rows]
        ends = []
        for values in (before, after):
            moved[:, columns] = values
            ends.append(predict(moved, shares / size))
        moved[:, columns] = x[:, columns]
        effects.append((ends[1][0] - ends[0][0]) / size)
        gradients.append(ends[1][1] - ends[0][1])
    return np.column_stack(effects), np.column_stack(gradients)
