"""Miscoded values: one of them would otherwise decide a least-squares fit."""

from dataclasses import dataclass, replace

import numpy as np

from indexspan.inputs.sample import Sample
from indexspan.models.reduction.subsample import Subsample, tickets_of
from indexspan.numerics.arrays import Floats, Ints
from indexspan.numerics.fences import WIDTH, Fences

_FENCE_ROWS = 2000
# A wild value is this many times as far out as any that is not. The tail of a skewed variable has no such gap.
_GAP = 3
_NORMAL_TAIL = 2.9


@dataclass(frozen=True)
class WildValues:
    """The numbers of the `rows` that hold a wild value, and for each its column among the predictors and then the
    responses. Unless they were `kept`, a wild predictor cost its row, and a wild response counts as missing."""

    rows: Ints
    columns: Ints
    kept: bool


def screen(sample: Sample, subsample: Subsample, trim: bool) -> tuple[Sample, Subsample, WildValues | None]:
    """The rows and their subsample, with `trim` less the wild values. `sample` must hold the most extreme rows."""
    fences = fences_of(subsample)
    far = np.flatnonzero(extremity(sample, fences) > 1 / _GAP)
    if not len(far):
        return sample, subsample, None
    x, y, p = sample.x[far], sample.y[far], sample.x.shape[1]
    distances = np.hstack([fences[0].distances(x), fences[1].distances(y)])
    wild = _beyond_a_gap(distances)
    wild[:, :p] &= _unheeded(x, y, distances)[:, None]
    left_out = np.any(wild[:, :p], axis=1)
    if wild[:, p:].any():
        tickets = tickets_of(x, y)
        others = subsample.take(~np.isin(subsample.tickets, tickets))
        # Setting a real response aside would bias the mean, so a long tail moves its fence out.
        wild[:, p:] &= distances[:, p:] > _tail_lengths(fences[1].distances(subsample.y[:_FENCE_ROWS]))
        wild[:, p:] &= _alone(y, distances, p) & ~left_out[:, None]
        wild[~left_out, p:] &= _unexplained(x[~left_out], y[~left_out], others, np.any(wild[:, p:], axis=0))
    rows, columns = np.nonzero(wild)
    if not len(rows):
        return sample, subsample, None
    numbers = np.arange(len(sample.x)) if sample.row_numbers is None else sample.row_numbers
    found = WildValues(numbers[far[rows]], columns, not trim)
    if not trim:
        return sample, subsample, found
    cleaned = sample.y.copy()
    cleaned[far] = np.where(wild[:, p:], np.nan, y)
    left_out |= np.isnan(cleaned[far]).all(axis=1)
    sample, changed = replace(sample, y=cleaned), wild.any(axis=1)
    subsample = subsample.take(~np.isin(subsample.tickets, tickets_of(x[changed], y[changed])))
    if (changed & ~left_out).any():
        mended = sample.take(far[changed & ~left_out])
        subsample = subsample.merge(Subsample.of_rows(mended.x, mended.y, mended.weights, mended.frequencies))
    return sample.take(np.delete(np.arange(len(cleaned)), far[left_out])), subsample, found


def extremity(sample: Sample, fences: tuple[Fences, Fences]) -> Floats:
    """How far out each row's farthest value is, where its fence is at 1."""
    return np.maximum(fences[0].farthest(sample.x), fences[1].farthest(sample.y))


def fences_of(subsample: Subsample) -> tuple[Fences, Fences]:
    """Those of the predictors and of the responses."""
    return Fences.around(subsample.x[:_FENCE_ROWS]), Fences.around(subsample.y[:_FENCE_ROWS])


def _beyond_a_gap(distances: Floats) -> np.ndarray:
    """Which `distances` are past the fence, and past a gap in their column."""
    ordered = np.sort(distances, axis=0)
    below = np.vstack([np.zeros(ordered.shape[1]), ordered[:-1]])
    return distances >= np.where((ordered > 1) & (ordered > _GAP * below), ordered, np.inf).min(axis=0)


def _tail_lengths(distances: Floats) -> Floats:
    """For each column of `distances`, the 95th percentile over the median, where a normal variable has 1."""
    medians = np.ma.median(np.ma.masked_equal(distances, 0), axis=0).filled(np.inf)
    return 1 / (WIDTH * medians * _NORMAL_TAIL)


def _unheeded(x: Floats, y: Floats, distances: Floats) -> np.ndarray:
    """Which rows have only ordinary responses, bar copies of a code. A real far predictor takes some of them along."""
    codes = y == np.take_along_axis(x, distances[:, : x.shape[1]].argmax(axis=1)[:, None], axis=1)
    return np.where(codes, 0, distances[:, x.shape[1] :]).max(axis=1) < 1 / _GAP


def _alone(y: Floats, distances: Floats, p: int) -> np.ndarray:
    """Which responses are far beyond all else in their row, bar copies of the same code.

    A row that is far out in several values is more likely real: a steep curve moves all the responses at once.
    """
    same = y == np.take_along_axis(y, distances[:, p:].argmax(axis=1)[:, None], axis=1)
    rest = np.hstack([distances[:, :p], np.where(same, 0, distances[:, p:])]).max(axis=1, keepdims=True)
    return same & (distances[:, p:].max(axis=1, keepdims=True) > _GAP * rest)


def _unexplained(x: Floats, y: Floats, others: Subsample, suspect: np.ndarray) -> np.ndarray:
    """Which values of the `suspect` responses are mostly residual, and not the large effect of a small group."""
    every_x, every_y = np.vstack([x, others.x]), np.vstack([y, others.y])
    centred = every_x - every_x.mean(axis=0)
    design = np.column_stack([np.ones(len(centred)), centred / (np.abs(centred).max(axis=0) + 1e-300)])
    unexplained = np.zeros(y.shape, dtype=bool)
    for column in np.flatnonzero(suspect):
        values = every_y[:, column] - np.nanmedian(every_y[:, column])
        seen = ~np.isnan(values)
        residuals = values - design @ np.linalg.lstsq(design[seen], values[seen])[0]
        unexplained[:, column] = (np.abs(residuals) > np.abs(values) / _GAP)[: len(y)]
    return unexplained
