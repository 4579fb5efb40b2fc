"""Average marginal effects, as changes in a model's own predictions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from indexspan.errors import InputError
from indexspan.inference.estimates import Estimates
from indexspan.numerics.arrays import Floats, Ints

# For a derivative, in standard deviations of the columns.
_STEP = 1e-4


class Change(Protocol):
    """Some columns' values before and after, or with no `before`, their derivative. Shapes are (n or 1, k).

    `shifts` add to the offset in the same way. With no columns, the figure is the mean itself.
    """

    @property
    def name(self) -> str: ...
    @property
    def columns(self) -> list[int]: ...
    @property
    def before(self) -> Floats | None: ...
    @property
    def after(self) -> Floats: ...
    @property
    def shifts(self) -> tuple[Floats, Floats]: ...


class Case(Protocol):
    """The training rows at the predictors x, with the weights of an average of changes in the mean or its logarithm."""

    @property
    def x(self) -> Floats: ...
    @property
    def offset(self) -> Floats | None: ...
    @property
    def weights(self) -> Floats: ...
    @property
    def changes(self) -> Sequence[Change]: ...
    @property
    def logarithm(self) -> bool: ...


@dataclass(frozen=True)
class Effects(Estimates):
    """Each is for a rise of `steps` in its variable, or is a derivative, whose step is 0.

    A derivative times its `spans`, the variable's standard deviation, is a typical change. Each of the `ties` names a
    column and then those that it was computed from. `notes` say in words what was moved.
    """

    steps: Floats | None = None
    spans: Floats | None = None
    ties: tuple[tuple[str, ...], ...] = ()
    notes: tuple[str, ...] = ()


class End(NamedTuple):
    """Predictions with `values` (n or 1, k) in some `columns` and a `shift` in the offset, times `factor` (n or 1,)."""

    columns: list[int]
    values: Floats
    shift: Floats
    factor: Floats

    def moved(self, x: Floats) -> Floats:
        moved = x.copy()
        moved[:, self.columns] = self.values
        return moved


def in_rows(values: Floats, rows: Ints) -> Floats:
    return values if len(values) == 1 else values[rows]


def ends_of(change: Change, x: Floats, rows: Ints, scales: Floats) -> Iterator[End]:
    """The predictions whose sum is the change's effect on the `rows`, whose predictors are x."""
    columns, after, shifts = change.columns, in_rows(change.after, rows), [in_rows(it, rows) for it in change.shifts]
    if not columns:
        yield End(columns, after, shifts[1], np.ones(1))
    elif change.before is None:
        movement = np.abs(after / np.where(scales[columns] > 0, scales[columns], np.inf)).max(axis=1)
        half = _STEP / np.where(movement > 0, movement, 1)
        for step in (-half, half):
            yield End(columns, x[:, columns] + after * step[:, None], shifts[1] * step, 0.5 / step)
    else:
        yield End(columns, in_rows(change.before, rows), shifts[0], -np.ones(1))
        yield End(columns, after, shifts[1], np.ones(1))


def logarithm_of(mean: Floats) -> Floats:
    if np.any(mean <= 0):
        raise InputError(
            "an elasticity needs every predicted mean to be positive; fit with family='poisson', or in logs"
        )
    return np.log(mean)


def row_effects(
    mean: Callable[[Floats, Floats | None], Floats], case: Case, change: Change, rows: Ints, scales: Floats
) -> Floats:
    """The effect on each of the `rows`, (n, r), for any function from predictors and offsets to means."""
    x, total = case.x[rows], np.zeros((1, 1))
    for end in ends_of(change, x, rows, scales):
        means = mean(end.moved(x), None if case.offset is None else case.offset[rows] + end.shift).reshape(len(x), -1)
        total = total + end.factor[:, None] * (logarithm_of(means) if case.logarithm else means)
    return total
